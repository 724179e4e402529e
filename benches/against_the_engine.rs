//! `make bench`: Terrace and the bare engine do the same work in turns, so that only ratios within one run matter.
#![expect(clippy::unwrap_used, reason = "a panic is how the benchmark fails")]

mod common;
#[path = "../tests/kit/mod.rs"]
pub mod kit;

use std::{
    env,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use common::{default_server, durable_world, in_parallel, timed, twice_the_cores};
use kit::{
    Output,
    github::{Delivery, WEBHOOK_SECRET},
    http, lock,
    prelude::*,
    tools,
};

const LAYERS: usize = 200;
/// Of those, how many use the module that changes.
const AFFECTED: usize = 12;

fn dir(number: usize) -> String {
    format!("envs/e{}/service{number:04}", number % 4)
}

/// The first `affected` layers use `modules/shared`.
fn repository(layers: usize, affected: usize) -> Files {
    let one = |number| {
        let source = if number < affected { "../../../modules/shared" } else { "../../../modules/other" };
        layer(&dir(number), "v1").with(hcl::uses("part", source))
    };
    (0..layers).map(one).collect::<Files>() + hcl::module("modules/shared", "v1") + hcl::module("modules/other", "v1")
}

/// With a real provider, since starting one is much of a small plan's time.
fn shared_module(round: usize) -> Files {
    let resource = format!("resource \"random_id\" \"main\" {{\n  byte_length = {}\n}}\n", 4 + round);
    hcl::module("modules/shared", "v1").with(resource)
}

#[derive(Clone, Copy)]
struct Times {
    first_plan: Duration,
    all_plans: Duration,
    push: Duration,
    applies: Duration,
}

/// `init`, `plan -out` and `apply` on files that are already there, as many at once as Terrace runs. No git, no GitHub.
/// The engine has the two variables by which Terrace speeds it up, so that the ratio is Terrace's own cost.
fn bare_engine(backend: &kit::backend::Backend, round: usize) -> Times {
    let checkout = Checkout::with_backend(backend.url(), repository(AFFECTED, AFFECTED) + shared_module(round));
    let engine = |number, arguments: &[&str]| {
        let mut command = checkout.command(tools::default_engine());
        command.env("GOGC", "200").env("TF_DISABLE_PLUGIN_TLS", "1");
        Output::of(command.current_dir(checkout.path().join(dir(number))).args(arguments)).succeeds();
    };
    let (threads, start, first) = (twice_the_cores(), Instant::now(), Mutex::new(None));
    let plan = |number| {
        engine(number, &["init", "-input=false"]);
        engine(number, &["plan", "-input=false", "-lock=false", "-out=plan"]);
        lock(&first).get_or_insert(start.elapsed());
    };
    let all_plans = timed(|| in_parallel(threads, AFFECTED, plan));
    let push = timed(|| plan(0));
    let applies = timed(|| in_parallel(threads, AFFECTED, |number| engine(number, &["apply", "-input=false", "plan"])));
    Times { first_plan: lock(&first).unwrap(), all_plans, push, applies }
}

#[track_caller]
fn wait_rows(pull: &Pull, status: &str, count: usize) {
    wait_until(status, || pull.rows().values().filter(|row| row.status == status).count() >= count);
}

/// Each clock runs from what someone does on GitHub until the summary shows the result.
fn terrace(world: &World, repo: &Repo, round: usize) -> Times {
    let opening = Instant::now();
    let pull = ALICE.opens(repo, shared_module(round));
    wait_rows(&pull, "needs approval", 1);
    let first_plan = opening.elapsed();
    wait_rows(&pull, "needs approval", AFFECTED);
    let all_plans = opening.elapsed();
    world.settle();

    let text = format!("pushed in round {round}");
    let push = timed(|| {
        ALICE.pushes(&pull, file(&format!("{}/more.tf", dir(0)), hcl::resource("more", &hcl::quoted(&text))));
        pull.wait_showing(&dir(0), "needs approval", &text);
    });
    world.settle();

    let approval = world.github.holding(|| drop(BOB.says(&pull, "approve")));
    let applies = timed(|| {
        world.github.deliver(approval);
        wait_rows(&pull, "applied", AFFECTED);
    });
    ALICE.merges(&pull);
    world.settle();
    Times { first_plan, all_plans, push, applies }
}

fn start_world() -> (World, Server) {
    let world = durable_world();
    let server = default_server(&world).start();
    (world, server)
}

fn flow(world: &World, rounds: usize) {
    let repo = world.repo(repository(LAYERS, AFFECTED));
    let backend = kit::backend::Backend::start();
    let times: Vec<_> = (0..rounds).map(|round| [terrace(world, &repo, round), bare_engine(&backend, round)]).collect();
    let row = |name: &str, figure: fn(&Times) -> Duration| {
        let [ours, bare] =
            [0, 1].map(|side| times.iter().map(|round| figure(&round[side])).min().unwrap().as_secs_f64());
        println!("| {name} | {ours:.2} s | {bare:.2} s | {:.2} |", ours / bare);
    };
    println!("| Best of {rounds} rounds | Terrace | Tuned engine | Ratio |\n|---|---|---|---|");
    row("Opened, until the first plan shows", |times| times.first_plan);
    row("Opened, until all 12 plans show", |times| times.all_plans);
    row("Push to 1 of the 12, until its plan shows", |times| times.push);
    row("Approved, until all 12 are applied", |times| times.applies);
    let plans = world.database.count("SELECT count(*) FROM runs WHERE kind = 'plan' AND started_at IS NOT NULL");
    println!("\nPlans from opening to merging: {:.1}", plans as f64 / rounds as f64);
}

/// From opening a pull request until all its plans show.
fn api_calls(layers: usize) -> usize {
    let (world, _) = start_world();
    let repo = world.repo(repository(layers, layers));
    let calls = || world.github.calls("/api/v3/(repos|orgs)/|/api/graphql").len();
    let before = calls();
    wait_rows(&ALICE.opens(&repo, hcl::module("modules/shared", "v2")), "needs approval", layers);
    world.settle();
    calls() - before
}

/// The calls and the plans that one pull request's apply and merge cost, while so many others are open on its layer.
fn merge_among(open: usize) -> (usize, i64) {
    let (world, _) = start_world();
    let repo = world.deployed(layer("app", "v1"));
    let adds = |number| file(&format!("app/r{number}.tf"), hcl::resource(&format!("r{number}"), "1"));
    let pulls: Vec<_> = (0..=open).map(|number| ALICE.opens(&repo, adds(number))).collect();
    pulls.iter().for_each(|pull| wait_rows(pull, "needs approval", 1));
    world.settle();
    let spent = || (world.github.calls("/api/v3/(repos|orgs)/|/api/graphql").len(), world.plans("app"));
    let before = spent();
    BOB.approves(&pulls[open]);
    wait_rows(&pulls[open], "applied", 1);
    ALICE.merges(&pulls[open]);
    world.settle();
    (spent().0 - before.0, spent().1 - before.1)
}

fn burst(world: &World, server: &Server) {
    const DELIVERIES: usize = 2000;
    let sample = world.github.deliveries().into_iter().rfind(|attempt| attempt.delivery.event == "issue_comment");
    let payload = sample.unwrap().delivery.payload;
    let stored = || world.database.count("SELECT count(*) FROM deliveries") as usize;
    let (url, before, waits) = (format!("{}/webhook", server.url()), stored(), Mutex::new(Vec::new()));
    in_parallel(16, DELIVERIES, |_| {
        let request = Delivery::new("issue_comment", (*payload).clone()).request(&url, WEBHOOK_SECRET);
        let wait = timed(|| assert_eq!(http::send(request).status, 202));
        lock(&waits).push(wait);
    });
    let mut waits = waits.into_inner().unwrap();
    waits.sort();
    let (lost, p99) = (DELIVERIES.saturating_sub(stored() - before), waits[DELIVERIES * 99 / 100].as_millis());
    println!("{DELIVERIES} deliveries, 16 at once: {lost} lost, 99 in 100 acknowledged within {p99} ms");
    world.settle();
}

fn discovery(layers: usize, rounds: usize) -> f64 {
    let checkout = Checkout::new(repository(layers, AFFECTED));
    let list = || assert_eq!(checkout.terrace(&["layers", "--json"]).json().as_array().unwrap().len(), layers);
    (0..rounds).map(|_| timed(list)).min().unwrap().as_secs_f64()
}

fn main() {
    let rounds = env::var("BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
    let version = Output::of(tools::command(tools::default_engine()).arg("version")).stdout;
    println!("{}, {} cores\n", version.lines().next().unwrap(), thread::available_parallelism().unwrap());

    let (world, server) = start_world();
    let idle = server.memory("VmRSS");
    flow(&world, rounds);
    burst(&world, &server);
    if let Some((idle, peak)) = idle.zip(server.memory("VmHWM")) {
        println!("Server memory: {idle:.0} MB idle, {peak:.0} MB at the peak");
    }
    drop(world);

    let (few, many) = (api_calls(12), api_calls(100));
    println!("GitHub API calls: {few} for 12 layers, {many} for 100, ratio {:.2}", many as f64 / few as f64);
    let (calls, plans) = merge_among(100);
    println!("An apply and its merge, with 100 other pull requests open on the layer: {calls} calls, {plans} plans");
    let (small, large) = (discovery(200, rounds), discovery(2000, rounds));
    println!("`terrace layers`: {small:.2} s for 200 layers, {large:.2} s for 2,000, ratio {:.1}", large / small);
}
