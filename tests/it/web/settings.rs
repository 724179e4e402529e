use std::fs;

use super::assert_holds;
use crate::kit::{github, prelude::*, tools, world::ENCRYPTION_KEY};

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    let world = World::create();
    let bad = [
        ("DATABASE_URL", "mysql://user:hunter2@127.0.0.1/x"),
        ("TERRACE_APP_ID", "Iv23li"),
        ("TERRACE_APP_KEY", "hunter2"),
        ("TERRACE_APP_KEY", ""),
        ("TERRACE_CLIENT_SECRET_FILE", "missing.txt"),
        ("TERRACE_CONCURRENCY", "0"),
        ("TERRACE_CONFIG", "missing.yml"),
        ("TERRACE_DOWNLOADS", "maybe"),
        ("TERRACE_ENCRYPTION_KEY", "hunter2"),
        ("TERRACE_ENGINE", "pulumi"),
        ("TERRACE_GITHUB_URL", "127.0.0.1"),
        ("TERRACE_LEASE_SECONDS", "0"),
        ("TERRACE_LISTEN", "4680"),
        ("TERRACE_LOG_FORMAT", "xml"),
        ("TERRACE_PASS_ENV", "AWS_["),
        ("TERRACE_PASS_ENV", "AWS_* ARM_*"),
        ("TERRACE_PLAN_ENV_", "hunter2"),
        ("TERRACE_APPLY_ENV_HOME", "hunter2"),
        ("TERRACE_PLAN_MAX_DISK", "384"),
        ("TERRACE_PLAN_MAX_MEMORY", "plenty"),
        ("TERRACE_PLAN_MAX_PROCESSES", "0"),
        ("TERRACE_PUBLIC_URL", "http://127.0.0.1/terrace"),
        ("TERRACE_REPOS", "acme"),
        ("TERRACE_REPOS", "acme/a acme/b"),
        ("TERRACE_REPOS", "github.com/acme/*"),
        ("TERRACE_SANDBOX", "no"),
        ("TERRACE_SANDBOX_PATHS", "/opt/a:/opt/b"),
        ("TERRACE_SANDBOX_PATHS", "relative"),
        ("TERRACE_SWEEP_SECONDS", "soon"),
    ];
    for (name, value) in bad {
        let said = world.server().env(name, value).run(&["serve"]).fails().stderr;
        assert!(said.contains(name) && !said.contains("hunter2"), "{name}={value}: {said}");
    }
}

#[test]
fn secrets_can_come_from_files_and_an_empty_variable_is_no_setting() {
    let (world, folder) = (World::create(), tools::scratch());
    let secrets = [
        ("DATABASE_URL", world.database.url.clone()),
        ("TERRACE_APP_KEY", github::app_key().replace('\n', "\r\n")),
        ("TERRACE_ENCRYPTION_KEY", ENCRYPTION_KEY.to_uppercase()),
        ("TERRACE_WEBHOOK_SECRET", github::WEBHOOK_SECRET.to_owned()),
    ];
    let mut launch = world.server().env("TERRACE_CONCURRENCY", "");
    for (name, secret) in secrets {
        fs::write(folder.path().join(name), format!("\u{feff}{secret}\r\n")).unwrap();
        launch = launch.env(name, "").env(&format!("{name}_FILE"), folder.path().join(name).display());
    }
    launch.start();
    world.repo(layer("app", "v1"));
    assert!(world.github.deliveries().iter().all(|attempt| attempt.status == 202));
}

#[test]
fn an_email_address_among_the_emergency_people_is_pointed_out() {
    let world = World::create();
    let server = world.server().role("web").config("emergency: [olga@acme.example]").start();
    assert_holds(&server.log(), &["olga@acme.example, which matches nobody"]);
}

#[test]
fn a_fault_in_the_platform_file_names_its_line_and_no_secret() {
    let world = World::create();
    let faults = [
        "# ${IN_A_COMMENT}\ncredentials:\n  - plan:\n      env: { A: '$${LITERAL}', B: '${UNSET}' }",
        "rules:\n  - match: prod\n    aprovals: 2",
        "rules:\n  - match: prod\n    approvals: ${SECRET}",
        "\u{feff}emergency: ['@acme/sre']\r\nstate_backups: ftp://backups\r\n",
        "notify:\n  - url: ${SECRET}",
        "notify:\n  - events: [applied, aplied]",
        "module_repos:\n  - acme/*\n  - acme",
        "emergency: [on-call]",
    ];
    let said = faults.map(|yaml| {
        let said = world.server().config(yaml).env("SECRET", "hunter2").run(&["serve"]).fails().stderr;
        said.split_once("platform.yml, ").unwrap().1.to_owned()
    });
    assert_snapshot!(said.concat(), @r"
    line 4: the variable UNSET is not set
    line 3: unknown key `aprovals`; did you mean `approvals`?
    line 3: `${SECRET}` is not a count; write a whole number, such as `2`
    line 2: expected s3://bucket/prefix or file:///folder
    line 2: expected a URL that starts with https://
    line 2: unknown value `aplied`; did you mean `applied`?
    line 3: `acme` can match no repository; write owner/name, such as `acme/*`
    line 1: `on-call` is not an owner; write `@login` or `@org/team`
    ");
}

#[test]
fn what_a_variable_holds_is_never_read_as_yaml() {
    let world = World::create();
    let yaml = "jira: { url: 'http://127.0.0.1:9', project: OPS, user: bot, token: \"${TOKEN}\" }";
    let server = world.server().role("web").config(yaml).env("TOKEN", "\" }\nnot: [yaml ${UNSET}").start();
    assert_eq!(server.get("/healthz").status, 200);
}

#[test]
fn a_wrong_key_destroys_nothing_and_a_list_rotates() {
    let world = World::create();
    let (old, new) = (ENCRYPTION_KEY, "f".repeat(64));
    let with = |keys: &str| world.server().role("web").env("TERRACE_ENCRYPTION_KEY", keys);
    with(old).start().stop();
    let before = world.database.rows("SELECT * FROM secrets ORDER BY name");

    for wrong in [new.as_str(), ""] {
        assert_holds(&with(wrong).run(&["serve"]).fails().stderr, &["TERRACE_ENCRYPTION_KEY"]);
    }
    assert_eq!(world.database.rows("SELECT * FROM secrets ORDER BY name"), before);

    with(&format!("{new}, {old}")).start().stop();
    with(&new).start().stop();
    with(old).run(&["serve"]).fails();
}

#[test]
fn processes_that_start_together_on_an_empty_database_all_come_up() {
    let world = World::create();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| world.server().role("web").start());
        }
    });
    assert_eq!(world.servers().iter().filter(|server| server.get("/readyz").status == 200).count(), 4);
}

#[test]
fn every_setting_is_documented_and_completed() {
    let world = World::create();
    let help = world.server().run(&["serve", "--help"]).succeeds().stdout;
    let docs = fs::read_to_string(tools::project("docs/settings.md")).unwrap();
    let names: Vec<_> = help.split("[env: ").skip(1).map(|rest| rest.split(['=', ']']).next().unwrap()).collect();
    assert!(names.len() > 20 && !help.contains(github::WEBHOOK_SECRET));
    assert_holds(&docs, &names.iter().map(|name| name.trim_end_matches("_FILE")).collect::<Vec<_>>());
    assert_holds(&world.server().run(&["completions", "bash"]).succeeds().stdout, &["--database-url", "doctor"]);
}

#[test]
fn the_documented_platform_file_is_valid() {
    let docs = fs::read_to_string(tools::project("docs/settings.md")).unwrap();
    let yaml = docs.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let world = World::create();
    let launch = world.server().role("web").config(yaml).env("SLACK_WEBHOOK", "http://127.0.0.1:9");
    assert_eq!(launch.env("STATE_PASSWORD", "one").env("JIRA_TOKEN", "two").start().get("/healthz").status, 200);
}
