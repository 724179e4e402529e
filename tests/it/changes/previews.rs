//! What a slow plan shows before it ends, and how drift is told from the pull request's own changes.

use std::{fs, io::Write as _, path::PathBuf};

use super::*;
use crate::kit::{machine::Machine, server::Launch, tools};

const CONTENT: &str = "as deployed";

/// A deployed `local_file`. While that is a named pipe, a refresh waits for it, and a plan without one does not.
struct LiveFile {
    folder: tempfile::TempDir,
}

impl LiveFile {
    fn new() -> Self {
        Self { folder: tools::scratch() }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("live")
    }

    fn server<'a>(&self, world: &'a World) -> Launch<'a> {
        let server = world.server().env("TERRACE_PREVIEW_SECONDS", 1);
        server.env("TERRACE_SANDBOX_PATHS", format!("{}:rw", self.folder.path().display()))
    }

    fn layer(&self, value: &str) -> Files {
        let (path, content) = (hcl::quoted(self.path().to_str().unwrap()), hcl::quoted(CONTENT));
        layer(APP, value)
            .with(format!("resource \"local_file\" \"live\" {{\n  filename = {path}\n  content  = {content}\n}}\n"))
    }

    fn hold_refreshes(&self) {
        fs::remove_file(self.path()).unwrap();
        nix::unistd::mkfifo(&self.path(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }

    /// Any other content than `CONTENT` is drift.
    fn let_refreshes_find(&self, content: &str) {
        let mut pipe = fs::File::options().read(true).write(true).open(self.path()).unwrap();
        let plain = self.folder.path().join("plain");
        fs::write(&plain, content).and_then(|()| fs::rename(&plain, self.path())).unwrap();
        pipe.write_all(content.as_bytes()).unwrap();
    }

    /// Returns once the preview of `v2` is on show.
    #[track_caller]
    fn previewed(&self, world: &World, more: impl Into<Files>) -> Pull {
        let repo = live(world, &[], self.layer("v1") + more);
        self.hold_refreshes();
        let pull = ALICE.opens(&repo, self.layer("v2"));
        pull.wait_showing(APP, "planning", "v2");
        pull
    }
}

#[test]
fn an_approval_of_the_preview_applies_the_full_plan_that_does_the_same() {
    let (world, file) = (World::create(), LiveFile::new());
    file.server(&world).start();
    let pull = file.previewed(&world, []);
    assert_snapshot!(steady(pull.summary().split("```").next().unwrap()));

    BOB.approves(&pull);
    let checks = [PLAN, APPLY].map(|name| pull.wait_check(name, "in_progress").conclusion);
    assert_eq!((pull.status(APP).as_str(), checks, world.applies(APP)), ("planning", [None, None], 0));
    file.let_refreshes_find(CONTENT);

    pull.wait_status(APP, "applied");
    assert_live(&world, APP, "v2", 1);
    assert_eq!(world.plans(APP), 1);
    assert!(!pull.summary().contains("drift") && !pull.summary().contains("preview"));
}

#[test]
fn an_approval_of_the_preview_does_not_cover_the_drift_that_the_refresh_finds() {
    let (world, file) = (World::create(), LiveFile::new());
    file.server(&world).on(Machine::WithoutNamespaces).start();
    let pull = file.previewed(&world, []);
    BOB.approves(&pull);

    file.let_refreshes_find("changed by hand");

    assert_shows(&world, &pull, [(APP, "needs approval")]);
    assert_snapshot!(steady(pull.summary().split("```").next().unwrap()));
    assert_live(&world, APP, "v1", 0);
    BOB.approves(&pull);
    pull.wait_status(APP, "applied");
}

#[test]
fn a_request_for_the_preview_ends_if_the_full_plan_differs() {
    let (world, file) = (World::create(), LiveFile::new());
    file.server(&world).start();
    let pull = file.previewed(&world, rules(["{match: '**', approvals: 0}"]));
    ALICE.commands(&pull, "terrace apply");

    file.let_refreshes_find("changed by hand");

    pull.wait_showing(APP, "ready", "differs from the preview");
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_request_for_the_preview_that_is_delivered_after_another_full_plan_starts_nothing() {
    let (world, file) = (World::create(), LiveFile::new());
    file.server(&world).start();
    let pull = file.previewed(&world, rules(["{match: '**', approvals: 0}"]));
    let held = world.github.holding(|| drop(ALICE.says(&pull, "terrace apply")));
    file.let_refreshes_find("changed by hand");
    pull.wait_status(APP, "ready");

    world.github.deliver(held);

    assert_shows(&world, &pull, [(APP, "ready")]);
    assert_live(&world, APP, "v1", 0);
}

#[test]
fn a_layer_that_was_slow_last_time_gets_its_preview_at_once() {
    let (world, file) = (World::create(), LiveFile::new());
    file.server(&world).env("TERRACE_PREVIEW_SECONDS", 3600).start();
    let pull = planned(&world, ALICE.opens(&live(&world, &[], file.layer("v1")), file.layer("v2")));
    world.database.execute("UPDATE runs SET started_at = ended_at - interval '3 hours'").unwrap();
    file.hold_refreshes();

    ALICE.pushes(&pull, file.layer("v3"));

    pull.wait_showing(APP, "planning", "v3");
}

#[test]
fn a_preview_gives_its_slot_to_a_plan_and_a_rule_turns_previews_off() {
    let world = World::create();
    world.server().env("TERRACE_PREVIEW_SECONDS", 1).env("TERRACE_CONCURRENCY", 3).start();
    let repo = live(&world, &[APP, DB, STAGING], rules([&*format!("{{match: {DB}, preview: false}}")]));
    let (quiet, slow) = (world.gate("quiet"), world.gate("slow"));
    // The older plan would get the one spare slot if it wanted it.
    ALICE.opens(&repo, layer(DB, "v2").with(quiet.in_plan()));
    quiet.wait_arrivals(1);
    ALICE.opens(&repo, layer(APP, "v2").with(slow.in_plan()));
    wait_until("the plan and its preview", || slow.waiting() == 2);

    DAVE.opens(&repo, layer(STAGING, "v2")).wait_status(STAGING, "needs approval");

    slow.wait_arrivals(3);
    wait_until("the first preview to be gone", || slow.waiting() == 2);
    assert_eq!(quiet.arrivals(), 1);
}
