use std::time::Duration;

use super::*;

fn with_rule(keys: &str) -> Layer {
    repo().root("envs/prod/app", "").config(&format!("rules:\n  - match: prod\n    {keys}\n")).layer("envs/prod/app")
}

#[test]
fn every_key_reaches_the_layer() {
    let layer = with_rule(
        r#"engine: tofu
    version: 1.10
    backend_config: ["/backends/{environment}.hcl", "key={dir}"]
    var_files: a.tfvars
    workspace: "{environment}"
    env: { COUNT: 1, HOME: "${HOME}" }
    before_init: [[sleep, 1]]
    after_apply: [[./tell]]
    order: -1
    branch: release
    apply: manual
    approvals: 2
    approvers: "@acme/sre"
    self_approval: true
    go_ahead: false
    preview: false
    require: [linked_issue, checks_passed]
    reviewers: ["@ana"]
    approval_issue: true
    public_plans: true
    github_environment: aws-{environment}
    automerge: squash
    mode: refresh-only
    checks: [fmt, { name: tflint, blocking: false, args: [-f] }, { name: own, command: [make, lint] }]
    max_monthly_increase: 99.5
    drift: { cron: "0 9 * * 1-5", time_zone: Europe/Paris }
    max_plan_age: 90m
    timeout: 10s"#,
    );
    let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
    let check = |name: &str, tool, blocking, args| Check { name: name.into(), tool, blocking, args: words(args) };

    assert_eq!(layer.order, Some(-1));
    let settings = RunSettings {
        engine: Some(Engine::Tofu),
        wrapped_engine: None,
        version: Some("1.10".into()),
        backend_config: words("../../../backends/prod.hcl key=envs/prod/app"),
        var_files: words("a.tfvars"),
        workspace: Some("prod".into()),
        env: [("COUNT".into(), "1".into()), ("HOME".into(), "${HOME}".into())].into(),
        before_init: vec![words("sleep 1")],
        after_apply: vec![words("./tell")],
        mode: Mode::RefreshOnly,
        checks: vec![
            check("fmt", Tool::Fmt, true, ""),
            check("tflint", Tool::Tflint, false, "-f"),
            check("own", Tool::Command(words("make lint")), true, ""),
        ],
        timeout: Duration::from_secs(10),
    };
    assert_eq!(layer.settings, settings);
    let rules = Rules {
        branch: Some("release".into()),
        apply: Trigger::Manual,
        approvals: 2,
        approvers: vec!["@acme/sre".parse().unwrap()],
        self_approval: true,
        go_ahead: false,
        preview: false,
        require: vec![Requirement::LinkedIssue, Requirement::ChecksPassed],
        reviewers: vec!["@ana".parse().unwrap()],
        approval_issue: true,
        public_plans: true,
        github_environment: Some("aws-prod".into()),
        automerge: Some(MergeMethod::Squash),
        max_monthly_increase: Some(99.5),
        drift: Some(Schedule { cron: "0 9 * * 1-5".into(), time_zone: chrono_tz::Europe::Paris }),
        max_plan_age: Some(Duration::from_secs(90 * 60)),
        ..Rules::default()
    };
    assert_eq!(layer.rules, rules);
    let friday_noon = "2026-07-03T12:00:00Z".parse().unwrap();
    assert_eq!(rules.drift.unwrap().next_after(friday_noon), "2026-07-06T07:00:00Z".parse().ok());
}

#[test]
fn the_last_match_wins_and_the_platform_comes_last() {
    let config = Config::parse(
        b"rules: [{match: '**', approvals: 3, drift: '0 9 * * *'}, {match: app, approvals: 0, drift: false}]",
    );
    let platform =
        ServerRules { rules: parse_yaml(b"[{repos: acme/*, approvals: 2}]").unwrap(), ..ServerRules::default() };
    let repo = repo().root("app", "");
    let catalog = discover(&repo.tree, &config.unwrap(), &platform, &mut |oid| Ok(repo.blobs[oid].clone())).unwrap();

    assert_eq!(catalog.layers()[0].rules, Rules { approvals: 2, ..Rules::default() });
    assert!(platform.rules[0].covers("Acme/infra") && !platform.rules[0].covers("other/infra"));
}

#[test]
fn a_platform_rule_names_repositories_as_credentials_do_and_an_emptied_list_names_none() {
    let covers = |yaml: &str| parse_yaml::<Rule>(yaml.as_bytes()).map(|rule| rule.covers("acme/infra-prod")).ok();

    assert_eq!(covers("repos: '*-prod'"), Some(true));
    assert_eq!(covers("repos: acme/other, acme/infra-prod"), Some(true));
    assert_eq!(covers("repos:\n  # - acme/legacy\napprovals: 0"), Some(false));
    assert_eq!(covers("repos: acme/{net,infra-prod}"), Some(true));
    assert_eq!(covers("repos: acme"), None);
}

#[test]
fn what_people_write_by_habit_works_or_gets_a_note() {
    assert_eq!(with_rule("branch: refs/heads/release").rules.branch.as_deref(), Some("release"));
    assert!(with_rule("workspace: '{env}'").has_note("only `{environment}` and `{dir}`"));
    assert_eq!(repo().root("2024", "").config("rules: [{match: 2024, order: 7}]").layer("2024").order, Some(7));
}

#[test]
fn a_mistake_is_named_with_its_line_and_what_was_probably_meant() {
    let cases = [
        ("aprovals: 2", "did you mean `approvals`?"),
        ("apply: mrege", "did you mean `merge`?"),
        ("approvals: -1", "whole number"),
        ("approvers: [ana]", "\"@login\""),
        ("approvers: [@ana]", "quotes"),
        ("after: [**]", "quotes"),
        ("checks: [fmt, tflnt]", "did you mean `tflint`?"),
        ("before_init: [make all]", "list of its words"),
        ("drift: '0 0 30 2 *'", "never comes"),
        ("drift: {cron: '0 9 * * *', time_zone: Europe/Pari}", "Europe/Paris"),
        ("timeout: 10", "`30m`"),
        ("inputs: ['a[']", "not a valid pattern"),
        ("repos: acme/*", "server's own file"),
    ];
    for (line, words) in cases {
        let error =
            Config::parse(format!("\u{feff}rules:\r\n  - match: app\r\n    {line}\r\n").as_bytes()).unwrap_err();
        assert!(error.line == 3 && error.message.contains(words), "{line}: {error}");
    }
    assert!(Config::parse(b"rules: [{approvals: 0}]").unwrap_err().message.contains("no `match`"));
    assert!(Config::parse(b"# Nothing yet\n").is_ok() && Config::parse(b"rules:\n").is_ok());
}

#[test]
fn a_selector_is_a_name_a_folder_a_glob_or_an_environment() {
    let layer = Layer::new(LayerName::new("apps/shop:prod"), "apps/shop", Some("prod"));
    for word in ["apps/shop:prod", "./apps/shop/", "PROD", "apps/*", "apps/shop/**", "**", "*", "apps/*:prod"] {
        assert!(Selector::parse(word).matches(&layer), "{word}");
    }
    for word in ["apps", "shop", ".", "", "apps/*:dev", "[", "a*"] {
        assert!(!Selector::parse(word).matches(&layer), "{word}");
    }
    let notes = repo().root("prod/app", "").config("rules: [{match: prdo}]").discover().unwrap().notes;
    assert!(notes[0].contains("did you mean `prod`?"));
}

#[test]
fn the_shipped_schema_is_current() {
    let shipped = include_str!("../../../terrace.schema.json");
    assert!(shipped == Config::schema(), "run `cargo run -- check --schema > terrace.schema.json`");
}

#[test]
fn a_setting_that_quietly_does_less_than_it_seems_to_gets_a_note() {
    let with = |yaml: &str| repo().root("app", "").files("app/env/prod.tfvars").config(yaml);
    let notes = |yaml: &str| with(yaml).layer("app:prod").notes.join("\n");

    assert!(notes("rules: [{match: prod, branch: 'release/*'}]").contains("taken literally"));
    assert!(
        notes("rules: [{match: prod, env: {TF_CLI_ARGS_plan: -var-file=x.tfvars}}]").contains("as a `var_files` rule")
    );
    assert!(notes("layers: [{dir: app, environment: prod}]").contains("does not read `env/prod.tfvars`"));
    assert_eq!(notes("layers: [{dir: app, environment: prod, var_files: [env/prod.tfvars]}]"), "");
    let idle = with("ignore: [sandbx, app/env]").discover().unwrap().notes;
    assert_eq!(idle, ["`sandbx`, under `ignore` in .terrace.yml, covers no folder"]);
}
