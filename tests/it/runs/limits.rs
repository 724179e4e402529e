//! What one plan may take from its machine. Each script takes a bounded amount.

use super::{OWNERS, script};
use crate::kit::{machine::Machine, prelude::*, server::Process};

const PREPARES: &str = "{match: '**', before_init: [[sh, prepare.sh]]}";

fn small_server(world: &World) -> Server {
    let limits = [("MEMORY", "256MiB"), ("PROCESSES", "150"), ("DISK", "16MiB")];
    let server = world.server().on(Machine::WithoutNamespaces);
    limits
        .into_iter()
        .fold(server, |server, (name, value)| server.env(&format!("TERRACE_PLAN_MAX_{name}"), value))
        .start()
}

/// Layers that each run a script before `init`, and a change to all of them.
fn open_pull(world: &World, scripts: &[(&str, String)]) -> Pull {
    let (mut before, mut change) = (owners(OWNERS) + rules([PREPARES]), layer(scripts[0].0, "v2"));
    for (name, script) in scripts {
        before = before + layer(name, "v1") + file(&format!("{name}/prepare.sh"), script);
        change = change + layer(name, "v2");
    }
    ALICE.opens(&world.repo(before), change)
}

#[test]
fn a_plan_past_a_limit_is_stopped_with_all_its_processes_wherever_it_hides_what_it_takes() {
    let world = World::create();
    let server = small_server(&world);
    let detached = |script: &str| format!("(setsid env -i PATH=$PATH sh -c '{script}' &)");
    let holds = detached("head -c 80M /dev/zero | tail -c 80M | sleep 600");
    let write = "head -c 10M /dev/urandom";
    let greedy = [
        ("together", "MEMORY", format!("for n in 1 2 3 4; do {holds}; done; sleep 600")),
        ("detached", "PROCESSES", format!("for n in $(seq 160); do {}; done; sleep 600", detached("exec sleep 600"))),
        ("spread", "DISK", format!("{write} >$HOME/a; {write} >$TMPDIR/b; sleep 600")),
        ("deleted", "DISK", format!("exec 3>a 4>b; rm a b; {write} >&3; {write} >&4; sleep 600")),
        ("reserved", "DISK", "fallocate -l 32M a".to_owned()),
        ("quick", "DISK", format!("{write} >a; {write} >b; exit 1")),
    ];

    let pull = open_pull(&world, &greedy.clone().map(|(name, _, script)| (name, script)));

    for (name, limit, _) in greedy {
        pull.wait_showing(name, "failed", &format!("raise TERRACE_PLAN_MAX_{limit}"));
    }
    assert!(pull.summary().contains("The plan was stopped because it took more than 256MiB of memory."));
    wait_until("the plans' processes to end", || server.descendants().is_empty());
}

#[test]
fn a_plan_within_its_limits_passes_and_an_apply_has_none() {
    let world = World::create();
    small_server(&world);
    // The shell's forks share its memory, and the file has no content.
    let shares = "big=$(head -c 30M /dev/zero | tr '\\0' x); for n in $(seq 12); do (sleep 1; :) & done; wait";
    let prepare = file("app/prepare.sh", format!("truncate -s 1G $HOME/hole; {shares}"));
    let repo = world.repo(layer("app", "v1") + prepare + owners(OWNERS) + rules([PREPARES]));
    let greedy = "fallocate -l 32M a; for n in $(seq 160); do sleep 1 & done; wait";
    let pull = ALICE.opens(&repo, layer("app", "v2").with(script("greedy", greedy)));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "applied");
}

#[test]
fn a_plan_ends_with_its_worker_since_nobody_would_hold_it_to_its_limits() {
    let world = World::create();
    let server = world.server().start();
    open_pull(&world, &[("app", "(setsid env -i PATH=$PATH sleep 600 &); sleep 600".to_owned())]);
    let sleeping = || Vec::from_iter(server.descendants().into_iter().filter(|process| process.name == "sleep"));
    let sleeping = wait_for("both processes", || Some(sleeping()).filter(|found| found.len() == 2));

    server.crash();

    wait_until("them to end", || sleeping.iter().all(|process| Process::read(process.pid).is_none()));
}
