//! A plan that could run, read or reach something new waits for a second person.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use super::*;
use crate::kit::http::{self, Reply};

const PREPARED: &str = "{match: '**', before_init: [[sh, prepare.sh]]}";
const CREDENTIALS: &str =
    "credentials: [{ plan: { env: { TF_HTTP_USERNAME: reader, TF_HTTP_PASSWORD: may-only-read } } }]";

/// Each layer runs its `prepare.sh` before `init`, so a change to that script is a new power.
fn prepared(world: &World, dirs: &[&str]) -> Repo {
    let scripts: Files = dirs.iter().map(|dir| file(&format!("{dir}/prepare.sh"), "true\n")).collect();
    world.repo(layers(dirs, "v1") + scripts + owners("* @acme/sre") + rules([PREPARED]))
}

/// An open gate that counts how often the script of `calling` has run.
fn counter(world: &World) -> Gate {
    let gate = world.gate("program");
    gate.open();
    gate
}

fn calling(gate: &Gate, remark: &str) -> Files {
    file(&format!("{APP}/prepare.sh"), format!("# {remark}\ncurl --silent --noproxy '*' {}\n", gate.url()))
}

#[track_caller]
fn held(world: &World, pull: Pull) -> Pull {
    pull.wait_check(PLAN, "action_required");
    pull.wait_status(APP, "blocked");
    world.settle();
    pull
}

#[test]
fn a_layer_with_a_new_power_runs_nothing_until_another_writer_gives_the_go_ahead() {
    let world = World::create();
    let (repo, program) = (prepared(&world, &[APP, DB]), counter(&world));
    let pull = held(&world, ALICE.opens(&repo, calling(&program, "new") + layer(DB, "v2")));
    ALICE.says(&pull, &format!("terrace plan {APP}")).reply();
    assert_snapshot!(transcript(&world, &pull));
    assert_eq!((program.arrivals(), world.backend.requests("GET", APP).len()), (0, 0));

    DAVE.commands(&pull, &format!("terrace plan {APP}"));
    pull.wait_status(APP, "needs approval");
    assert!(program.arrivals() > 0 && world.applies(APP) == 0);
}

#[test]
fn a_go_ahead_holds_until_the_power_changes_and_its_pusher_cannot_give_one() {
    let world = World::create();
    let (repo, program) = (prepared(&world, &[APP]), counter(&world));
    let pull = held(&world, ALICE.opens(&repo, calling(&program, "new")));
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status(APP, "needs approval");
    DAVE.pushes(&pull, layer(APP, "ordinary"));
    pull.wait_showing(APP, "needs approval", "ordinary");

    let runs = program.arrivals();
    ERIN.pushes(&pull, calling(&program, "changed"));
    let pull = held(&world, pull);
    assert_holds(&ERIN.says(&pull, "terrace plan").reply(), "pushed this code");
    assert_eq!(program.arrivals(), runs);

    DAVE.commands(&pull, "terrace plan");
    pull.wait_status(APP, "needs approval");
}

#[test]
fn the_comment_that_admits_a_fork_is_no_go_ahead() {
    let world = World::create();
    let (repo, program) = (prepared(&world, &[APP]), counter(&world));
    let pull = RITA.proposes(&repo, calling(&program, "new"), Proposal { from_fork: true, ..Proposal::default() });
    pull.wait_status(APP, "blocked");

    BOB.commands(&pull, "terrace plan");
    pull.wait_showing(APP, "blocked", "prepare.sh:1");
    assert_eq!(program.arrivals(), 0);

    BOB.commands(&pull, "terrace plan");
    pull.wait_status(APP, "needs approval");
}

#[test]
fn only_the_default_branch_turns_the_go_ahead_off() {
    let world = World::create();
    let (repo, program) = (prepared(&world, &[APP]), counter(&world));
    let turned_off = || rules([PREPARED, "{match: '**', go_ahead: false}"]);
    let pull = held(&world, ALICE.opens(&repo, calling(&program, "new") + turned_off()));

    ALICE.pushes_to(&repo, "main", turned_off());
    pull.wait_status(APP, "needs approval");
}

#[test]
fn a_destroy_reads_no_state_with_code_that_awaits_a_go_ahead() {
    let world = World::create();
    let (repo, program) = (prepared(&world, &[APP, DB]), counter(&world));
    repo.deploy(&[DB]);
    let pull = held(&world, ALICE.opens(&repo, calling(&program, "new") + removed(DB)));

    ALICE.commands(&pull, &format!("terrace plan --destroy {DB}"));
    pull.wait_status(DB, "needs approval");
    assert_eq!((program.arrivals(), world.backend.requests("GET", APP).len()), (0, 0));
}

#[test]
fn a_file_that_the_engine_cannot_parse_either_fails_the_plan() {
    let world = World::create();
    let pull = ALICE.opens(&world.repo(layer(APP, "v1")), file(&format!("{APP}/more.tf"), "resource {\n"));
    pull.wait_showing(APP, "failed", "more.tf");

    // HCL's JSON form may be a list, which Terrace does not read.
    ALICE.pushes(&pull, removed(&format!("{APP}/more.tf")) + file(&format!("{APP}/more.tf.json"), "[{}]"));
    pull.wait_showing(APP, "blocked", "more.tf.json:1");
}

#[test]
fn a_downloaded_module_is_read_first_and_one_that_it_calls_at_a_new_host_is_not_fetched() {
    let world = World::create();
    world.server().config(&format!("module_repos: [acme/tf-*]\n{CREDENTIALS}")).start();
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let elsewhere = http::serve(move |_| {
        counted.fetch_add(1, Ordering::SeqCst);
        Reply::new(404, "")
    });
    let reading = |value: &str| hcl::module("part", value).with(hcl::output("outside", r#"fileexists("/nowhere")"#));
    let library = world.create_repo("acme/tf-net", reading("first"));
    world.github.set_installed(library.id, true);
    let at = |commit: &str| {
        let source = format!("git::{}/acme/tf-net.git//part?ref={commit}", world.github.url());
        hcl::root(APP, APP, "module.part.value").with(hcl::uses("part", &source))
    };
    let repo = world.repo(at(&library.tip("main")));

    let pull = ALICE.opens(&repo, at(&ALICE.pushes_to(&library, "main", reading("ordinary"))));
    pull.wait_showing(APP, "needs approval", "ordinary");

    let far = reading("far").with(hcl::uses("far", &format!("{}/far.zip", elsewhere.url)));
    ALICE.pushes(&pull, at(&ALICE.pushes_to(&library, "main", far)));
    let pull = held(&world, pull);
    assert_holds(&pull.summary(), "part/main.tf");
    assert_eq!(calls.load(Ordering::SeqCst), 0);

    BOB.commands(&pull, "terrace plan");
    pull.wait_showing(APP, "failed", "cannot be fetched");
    assert!(calls.load(Ordering::SeqCst) > 0);
}
