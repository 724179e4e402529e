//! `make demo`: one change to `examples/layered`, from the pull request to the applied state.
#![expect(clippy::unwrap_used, reason = "a panic is how the demo fails")]

#[path = "../kit/mod.rs"]
pub mod kit;
mod screen;

use std::time::Instant;

use kit::{prelude::*, tools};
use terrace::runner::sandbox;

const LAYERS: [&str; 4] = ["envs/staging/10_base", "envs/staging/20_app", "envs/prod/10_base", "envs/prod/20_app"];
const STAGING: &str = LAYERS[1];
const PROD: &str = LAYERS[3];
const MODULE: &str = "modules/service/main.tf";

fn main() {
    let start = Instant::now();
    screen::title("Terrace, from a pull request to the applied state");
    screen::aside(&format!(
        "The server, {} and PostgreSQL are real. GitHub and the state backend are stand-ins on this machine.",
        tools::default_engine()
    ));

    let world = World::create();
    if !sandbox::is_possible(tools::TERRACE.as_ref()) {
        screen::aside("This machine cannot confine runs, so the demo sets TERRACE_SANDBOX=off.");
        world.server().env("TERRACE_SANDBOX", "off").start();
    }
    let example = Files::read(&tools::project("examples/layered")).replace("http://127.0.0.1:4681", hcl::BACKEND);
    let repo = world.create_repo("acme/infra", example);
    repo.deploy(&LAYERS);
    let repo = world.install(repo);

    screen::step(1, "acme/infra has four layers, which Terrace finds with no configuration.");
    screen::command("terrace layers", &repo.checkout("main").terrace(&["layers"]).succeeds().stdout);
    show_state(&world);

    screen::step(2, "Alice opens a pull request that changes the image in a shared module.");
    let upgrade = file(MODULE, repo.read("main", MODULE).unwrap() + "\n").replace("shop:1.0", "shop:1.1");
    let pull = ALICE.proposes(&repo, upgrade, Proposal { title: "Upgrade the shop", ..Proposal::default() });
    pull.wait_statuses([(STAGING, "needs approval"), (PROD, "needs approval")]);
    world.settle();
    screen::comment("Terrace", &pull.summary());
    show_checks(&pull);

    screen::step(3, "Alice cannot approve her own change.");
    say(&world, &pull, ALICE, "approve");

    screen::step(4, "Carol, of @acme/dev, owns the module and staging. Production needs its own owners too.");
    say(&world, &pull, CAROL, "approve");
    pull.wait_statuses([(STAGING, "applied"), (PROD, "needs approval")]);
    show_table(&pull);
    show_state(&world);

    screen::step(5, "Bob, of @acme/sre, approves. Terrace applies the very plan that he read.");
    say(&world, &pull, BOB, "approve prod");
    pull.wait_check("terrace/apply", "success");
    show_table(&pull);
    show_checks(&pull);

    screen::step(6, "Alice merges. What is live is what is on main.");
    ALICE.merges_by(&pull, MergeMethod::Squash);
    world.settle();
    show_state(&world);

    for layer in [STAGING, PROD] {
        assert_eq!((image(&world, layer).as_str(), world.plans(layer), world.applies(layer)), ("shop:1.1", 1, 1));
    }
    println!();
    screen::title(&format!("Two layers planned once and applied once, in {} s.", start.elapsed().as_secs()));
    screen::aside("`make run` starts a server for your own repositories.");
}

fn say(world: &World, pull: &Pull, person: Person, words: &str) {
    let said = person.says(pull, words);
    screen::comment(person.0, words);
    said.reply();
    world.settle();
    said.replies().iter().for_each(|reply| screen::comment("Terrace", reply));
}

fn show_table(pull: &Pull) {
    screen::comment("Terrace, editing its summary", pull.summary().split("<details").next().unwrap());
}

fn show_checks(pull: &Pull) {
    for name in ["terrace/plan", "terrace/apply"] {
        let run = pull.check(name).unwrap();
        screen::check(name, run.outcome(), &run.title);
    }
}

fn show_state(world: &World) {
    screen::aside(&format!("   Live: staging runs {}, production runs {}.", image(world, STAGING), image(world, PROD)));
}

fn image(world: &World, layer: &str) -> String {
    let state = world.state(layer).0;
    let service = state["resources"].as_array().unwrap().iter().find(|resource| resource["name"] == "service").unwrap();
    service["instances"][0]["attributes"]["input"]["value"]["image"].as_str().unwrap().to_owned()
}
