//! `make bench-scale`: a large provider, a large plan and a slow refresh, beside the bare engine; and resource search.
#![expect(clippy::unwrap_used, reason = "a panic is how the benchmark fails")]

mod common;
#[path = "../tests/kit/mod.rs"]
pub mod kit;
#[path = "at_scale/resource_search.rs"]
mod resource_search;
#[path = "at_scale/slow_refresh.rs"]
mod slow_refresh;

use std::{env, fs, time::Duration};

use common::{default_server, durable_world, in_parallel, timed, twice_the_cores};
use kit::{
    Output,
    mirror::{Mirror, unpacked},
    prelude::*,
    tools,
    wait::wait_up_to,
};

const AWS: &str = ".tools/aws/plugins/registry.terraform.io/hashicorp/aws";
const AWS_LAYERS: usize = 16;

/// A plan that only creates asks AWS nothing, and these settings keep the provider from asking who it is.
const PARAMETERS: &str = r#"provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "none"
  secret_key                  = "none"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints {
    ssm = "http://127.0.0.1:9"
  }
}

resource "aws_ssm_parameter" "some" {
  count = 10
  name  = "/bench/${count.index}"
  type  = "String"
  value = "value"
}
"#;

struct Planned {
    time: Duration,
    /// The most that were in progress at once, and the most memory of their own that their processes had, in MB.
    runs: i64,
    memory: f64,
}

/// From opening a pull request until all its plans show.
fn terrace(world: &World, server: &Server, repo: &Repo, files: Files) -> Planned {
    let (mut runs, mut memory) = (0, 0.0_f64);
    let time = timed(|| {
        let pull = ALICE.opens(repo, files);
        let check = wait_up_to(Duration::from_secs(3600), "the plans", || {
            runs = runs.max(world.database.count("SELECT count(*) FROM runs WHERE state = 'running'"));
            memory = memory.max(server.descendants().iter().filter_map(|process| process.memory("RssAnon")).sum());
            let ended = pull.check("terrace/plan").filter(|check| check.conclusion.is_some());
            // Looking takes processor time that the bare engine is not charged.
            ended.or_else(|| {
                std::thread::sleep(Duration::from_millis(75));
                None
            })
        });
        assert_eq!(check.outcome(), "success", "a plan failed");
    });
    Planned { time, runs, memory }
}

fn bare_engine(checkout: &Checkout, layers: usize) -> Duration {
    let plan = |number| {
        for arguments in [&["init", "-input=false"][..], &["plan", "-input=false", "-lock=false", "-out=plan"]] {
            let mut engine = checkout.command("terraform");
            Output::of(engine.current_dir(checkout.path().join(format!("app{number}"))).args(arguments)).succeeds();
        }
    };
    timed(|| in_parallel(twice_the_cores(), layers, plan))
}

fn layers(count: usize, code: &str) -> Files {
    (0..count).map(|number| layer(&format!("app{number}"), "v1").with(code)).collect()
}

fn large_provider() {
    let (world, mirror, folder) = (durable_world(), Mirror::with(AWS, "6.0.0"), tools::scratch());
    let server = default_server(&world).env("TERRACE_ENGINE", "terraform").env("TERRACE_CONCURRENCY", AWS_LAYERS);
    let server = server.env("TF_CLI_CONFIG_FILE", mirror.config()).start();
    let repo = world.repo(owners("* @acme/sre"));
    let Planned { time, runs, memory } = terrace(&world, &server, &repo, layers(AWS_LAYERS, PARAMETERS));

    let (config, plugins) = (folder.path().join("cli.tfrc"), tools::project(".tools/aws/plugins"));
    fs::write(&config, format!("provider_installation {{\n  filesystem_mirror {{ path = {plugins:?} }}\n}}\n"))
        .unwrap();
    let checkout = Checkout::with_backend(world.backend.url(), layers(AWS_LAYERS, PARAMETERS));
    let bare = bare_engine(&checkout.env("TF_CLI_CONFIG_FILE", config.to_str().unwrap()), AWS_LAYERS);

    println!("{AWS_LAYERS} layers with the AWS provider, on a cold cache: no failure");
    println!("  {time:.0?}, bare engine {bare:.0?}, ratio {:.2}", time.div_duration_f64(bare));
    println!("  {runs} runs at once in {memory:.0} MB; copies unpacked: {}", unpacked(&server.data_dir()).len());
}

fn large_plan(resources: usize) {
    let code = format!("resource \"terraform_data\" \"many\" {{\n  count = {resources}\n  input = count.index\n}}\n");
    let world = durable_world();
    let server = default_server(&world).env("TERRACE_ENGINE", "terraform").start();
    let repo = world.repo(owners("* @acme/sre"));
    // The first plan of a server also reads the engine from the disk, and asks for its version.
    terrace(&world, &server, &repo, layer("warm-up", "v1"));
    let Planned { time, memory, .. } = terrace(&world, &server, &repo, layers(1, &code));
    let bare = bare_engine(&Checkout::with_backend(world.backend.url(), layers(1, &code)), 1);

    println!(
        "A plan of {resources} resources: {time:.1?}, bare engine {bare:.1?}, ratio {:.2}",
        time.div_duration_f64(bare)
    );
    println!("  engine {memory:.0} MB, server {:.0} MB at its peak", server.memory("VmHWM").unwrap_or_default());
}

fn main() {
    let wants = |part: &str| env::var("BENCH_ONLY").map_or(true, |only| only == part);
    if wants("plan") {
        [1_000, 10_000].into_iter().for_each(large_plan);
    }
    if wants("provider") {
        large_provider();
    }
    if wants("preview") {
        slow_refresh::preview();
    }
    if wants("search") {
        resource_search::search();
    }
}
