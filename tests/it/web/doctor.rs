use super::assert_holds;
use crate::kit::{
    github::{self, Delivery},
    prelude::*,
    server::Launch,
    tools,
};

#[test]
fn a_sound_installation_passes_and_each_fault_comes_with_its_fix() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    let server = world.servers().remove(0);
    let sound = server.run(&["doctor"]).succeeds().stdout;
    assert_holds(
        &sound,
        &["every permission and event", "repositories served: 1 of 1", "ok       engine", "Faults: 0."],
    );

    let with = |name, value: &str| world.server().env(name, value).run(&["doctor"]).fails().stdout;
    assert_holds(&with("TERRACE_APP_KEY", &github::another_key()), &["FAULT    app", "Set TERRACE_APP_ID"]);
    assert_holds(&with("TERRACE_ENCRYPTION_KEY", &"f".repeat(64)), &["FAULT    database", "ok       app"]);
    assert_holds(&with("TERRACE_WEBHOOK_SECRET", ""), &["FAULT    webhooks", "set TERRACE_WEBHOOK_SECRET"]);
    let nothing = tools::scratch();
    assert_holds(
        &with("PATH", &nothing.path().display().to_string()),
        &["FAULT    git", "no working tofu or terraform"],
    );

    repo.look(|repository| repository.has_issues = false);
    world.github.hub().app.permissions.remove("deployments");
    assert_holds(
        &server.run(&["doctor"]).succeeds().stdout,
        &["lacks the permission deployments (write), for the rule", "off in acme/infra, so no direct push"],
    );

    world.github.hub().app.permissions.insert("checks".into(), "read".into());
    world.github.hub().app.events.retain(|event| event != "push");
    world.github.hub().app.webhook_secret = "changed on GitHub".into();
    world.github.deliver([Delivery::new("ping", serde_json::json!({}))]);
    let faults = ["lacks the permission checks (write)", "lacks the event push", "to the same value", "Faults: 3."];
    assert_holds(&server.run(&["doctor"]).fails().stdout, &faults);
}

#[test]
fn credentials_that_plans_share_with_applies_are_pointed_out_by_name() {
    let world = World::create();
    let key = |launch: Launch, name| launch.env(name, "hunter2").run(&["doctor"]).stdout;

    let passed = key(world.server().env("TERRACE_PASS_ENV", "AWS_*"), "AWS_SECRET_ACCESS_KEY");
    let separate = key(world.server(), "TERRACE_APPLY_ENV_AWS_SECRET_ACCESS_KEY");

    assert_holds(&passed, &["warning  credentials  plans of unreviewed code get the same AWS_SECRET_ACCESS_KEY"]);
    assert_holds(&separate, &["ok       credentials  every apply gets AWS_SECRET_ACCESS_KEY"]);
    assert!(!separate.contains("warning  credentials") && !(passed + &separate).contains("hunter2"));
}
