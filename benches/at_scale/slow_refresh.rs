//! A layer of 1,000 AWS resources behind an API that takes 200 ms a call: how soon a push shows its diff.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use crate::{
    AWS,
    common::{default_server, durable_world, timed},
    kit::{Output, http, mirror::Mirror, moto::Moto, prelude::*, proxy, tools, wait::wait_up_to},
};

const RESOURCES: usize = 1_000;
const DELAY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1_800);

fn code(endpoint: &str, value: &str) -> Files {
    layer("app", value).with(format!(
        r#"provider "aws" {{
  region                      = "us-east-1"
  access_key                  = "none"
  secret_key                  = "none"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  endpoints {{
    ssm = "{endpoint}"
  }}
}}

resource "aws_ssm_parameter" "many" {{
  count = {RESOURCES}
  name  = "/bench/${{count.index}}"
  type  = "String"
  value = "value"
}}
"#
    ))
}

pub fn preview() {
    let (world, moto, is_slow) = (durable_world(), Moto::start(), Arc::new(AtomicBool::new(false)));
    let (url, delays) = (moto.url.clone(), is_slow.clone());
    let api = http::serve(move |request| {
        thread::sleep(if delays.load(Relaxed) { DELAY } else { Duration::ZERO });
        proxy::forward(&request, &url)
    });

    let (folder, plugins) = (tools::scratch(), tools::project(".tools/aws/plugins"));
    let config = folder.path().join("cli.tfrc");
    fs::write(&config, format!("provider_installation {{\n  filesystem_mirror {{ path = {plugins:?} }}\n}}\n"))
        .unwrap();
    let checkout = Checkout::with_backend(world.backend.url(), code(&api.url, "v1"));
    let checkout = checkout
        .env("TF_CLI_CONFIG_FILE", config.to_str().unwrap())
        .env("GOGC", "200")
        .env("TF_DISABLE_PLUGIN_TLS", "1");
    let engine = |arguments: &[&str]| {
        Output::of(checkout.command("terraform").current_dir(checkout.path().join("app")).args(arguments)).succeeds();
    };
    engine(&["init", "-input=false"]);
    engine(&["apply", "-input=false", "-auto-approve"]);
    is_slow.store(true, Relaxed);
    let bare = timed(|| engine(&["plan", "-input=false", "-lock=false", "-out=plan"]));

    let mirror = Mirror::with(AWS, "6.0.0");
    default_server(&world).env("TERRACE_ENGINE", "terraform").env("TF_CLI_CONFIG_FILE", mirror.config()).start();
    let repo = world.repo(code(&api.url, "v1"));
    let (opened, pull) = (Instant::now(), ALICE.opens(&repo, code(&api.url, "first")));
    let report = |title: &str, since: Instant, value: &str| {
        let wait = |is_enough: &dyn Fn(&str) -> bool| {
            wait_up_to(PATIENCE, "the diff", || {
                // Looking takes processor time that the bare engine is not charged.
                thread::sleep(Duration::from_millis(100));
                let row = pull.rows().remove("app")?;
                (pull.summary().contains(&hcl::quoted(value)) && is_enough(&row.status)).then(|| since.elapsed())
            })
        };
        let (diff, plan) = (wait(&|_| true), wait(&|status| status == "needs approval"));
        let [of_diff, of_plan] = [diff, plan].map(|time| time.div_duration_f64(bare));
        println!(
            "  {title}: a diff after {diff:.1?}, ratio {of_diff:.2}; the full plan after {plan:.1?}, ratio {of_plan:.2}"
        );
    };
    println!("{RESOURCES} AWS resources at {DELAY:?} a call: the bare engine's plan takes {bare:.1?}");
    report("The layer's first plan", opened, "first");
    let pushed = Instant::now();
    ALICE.pushes(&pull, code(&api.url, "second"));
    report("Once it is known to be slow", pushed, "second");
}
