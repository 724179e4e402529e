use std::{fs, path::Path};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{Masks, Origin, Secrets, VariableSources, declared};
use crate::runner::{log::Log, planfile};

fn secrets(texts: &[&str]) -> Secrets {
    let mut secrets = Secrets::default();
    texts.iter().for_each(|text| secrets.add(text));
    secrets
}

fn masked(secrets: &Secrets, text: &str) -> String {
    let mut masks = Masks::default();
    masks.add(secrets);
    masks.apply(text)
}

/// What a log holds after `write`.
fn logged(write: impl FnOnce(&Log)) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    write(&Log::create(&path).unwrap());
    fs::read_to_string(path).unwrap()
}

#[test]
fn a_secret_is_hidden_however_it_is_printed() {
    let cases = [
        ("hunter-two", "a hunter-two b HUNTER-TWO", "a *** b ***"),
        (r#"say "${it}""#, r#"x = "say \"$${it}\"""#, r#"x = "***""#),
        ("two words", "wrapped two\n  words", "wrapped ***\n  ***"),
        ("one\ntwo\n}", "  - one\n  - two\n  - }\n}", "  - ***\n  - ***\n  - ***\n}"),
        ("first-line\nsecond-line", "only the second-line", "only the ***"),
        ("p@ss/word", "?p=p%40ss%2Fword cEBzcy93b3Jk", "?p=*** ***"),
        ("postgres://app:s%40fe-word@db/main", "as s@fe-word on db/main", "as *** on db/main"),
        (r#"{"region":"eu-west-1","password":"inner"}"#, "inner in eu-west-1", "*** in eu-west-1"),
        ("deploy:tulip-Zq81-anvil", "deploy has tulip-Zq81-anvil", "deploy has ***"),
        ("test", r"latest test, line\ntest", r"latest ***, line\n***"),
    ];
    for (secret, text, expected) in cases {
        assert_eq!(masked(&secrets(&[secret]), text), expected, "{secret}");
    }
}

#[test]
fn what_any_text_holds_is_never_masked() {
    let text = "true, 1 or abc\n";
    assert_eq!(masked(&secrets(&["", " \n", "true", "1", "abc"]), text), text);
}

#[test]
fn credentials_are_told_from_harmless_settings() {
    let (server, user) = (Origin::Server, Origin::User);
    let cases = [
        ("AWS_SECRET_ACCESS_KEY", "/starts/like+a/path", server, "***"),
        ("AWS_ACCESS_KEY_ID", "AKIAEXAMPLE", server, "***"),
        ("TF_TOKEN_registry_example_name", "plainword", server, "***"),
        ("CLOUD_LOGIN", "correct-horse-battery", server, "***"),
        ("DB_PASSWORD", "123456", user, "***"),
        ("ANYTHING", "tulip-Zq81-anvil", user, "***"),
        ("HTTPS_PROXY", "http://me:open-sesame@proxy:3128", server, "http://me:***@proxy:3128"),
        ("ALERT_URL", "https://chat.test/hooks/T0aB1cD2eF3gH4", server, "https://chat.test/hooks/***"),
        (
            "TF_CLI_ARGS_init",
            "-upgrade -backend-config=token=open-sesame",
            server,
            "-upgrade -backend-config=token=***",
        ),
    ];
    let harmless = [
        ("AWS_REGION", "eu-north-1"),
        ("WHERE", "europe-west4-a"),
        ("ARM_USE_OIDC", "true"),
        ("ARM_USE_AKS_WORKLOAD_TOKEN", "false"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/Route53Admin"),
        ("ARM_SUBSCRIPTION_ID", "0b1f6471-1bf0-4dda-aec3-111122223333"),
        ("AWS_PROFILE", "acme-production"),
        ("AWS_MAX_ATTEMPTS", "1000"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/dev/null"),
        ("SECRET_NAME", "prod/database"),
        ("TF_VAR_size", "db.t3.medium"),
        ("TF_CLI_ARGS", "-parallelism=20 -backend-config=key=prod/app"),
    ];
    for (name, value, origin, expected) in cases.into_iter().chain(harmless.map(|(name, it)| (name, it, server, it))) {
        let mut secrets = Secrets::default();
        secrets.add_variable(name, value, origin);
        assert_eq!(masked(&secrets, value), expected, "{name}");
    }
}

#[test]
fn the_credentials_in_a_file_that_a_variable_names_are_masked() {
    let cases = [
        ("AWS_SHARED_CREDENTIALS_FILE", "[default]\nregion = eu-west-1\naws_secret_access_key = HUSH\n"),
        ("TF_CLI_CONFIG_FILE", "credentials \"registry.test\" {\n  token = \"HUSH\"\n}\n"),
        ("GOOGLE_APPLICATION_CREDENTIALS", r#"{"project_id": "acme-prod", "private_key": "HUSH"}"#),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "HUSH\n"),
    ];
    for (name, content) in cases {
        let (file, mut secrets) = (tempfile::NamedTempFile::new().unwrap(), Secrets::default());
        fs::write(&file, content).unwrap();
        secrets.add_variable(name, file.path().to_str().unwrap(), Origin::Server);
        assert_eq!(masked(&secrets, content), content.replace("HUSH", "***"), "{name}");
    }
}

fn declared_in(files: &[(&str, &str)], environment: &[(&str, &str)]) -> Vec<String> {
    let run = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = run.path().join("code").join(path);
        fs::create_dir_all(path.parent().unwrap_or(Path::new(""))).unwrap();
        fs::write(path, content).unwrap();
    }
    let sources = VariableSources::from_environment(environment.iter().copied());
    declared::search(run.path(), &run.path().join("code/app"), &sources).iter().map(String::from).collect()
}

#[test]
fn a_sensitive_variable_is_found_in_every_source() {
    let code = "variable \"it\" {\n sensitive = true\n default = \"a-default\"\n}\nvariable \"plain\" {}\n";
    let files = [
        ("app/main.tf", code),
        ("app/more.tf.json", r#"{"variable": {"brief": {"ephemeral": true}}}"#),
        ("app/terraform.tfvars", "\u{feff}plain = \"shown\"\r\nit = { users = [{ pin = 4711 }], on = true }\r\n"),
        ("app/a.auto.tfvars.json", r#"{"it": "b-json", "plain": "shown"}"#),
        ("app/broken.auto.tfvars", "it = \"c-unclosed\n"),
        ("app/env/prod.tfvars", "it = <<-EOT\n  d-heredoc\nEOT\n"),
        ("root.hcl", "locals {\n key = \"e-input\"\n}\ninputs = merge({ plain = \"shown\" }, { it = local.key })\n"),
    ];
    let flags = "-var-file=env/prod.tfvars -var 'it=f flag' --var=plain=shown";
    let found = declared_in(&files, &[("TF_CLI_ARGS_plan", flags), ("TF_VAR_brief", r#"["g-list"]"#)]);

    let expected =
        ["4711", r#"["g-list"]"#, "a-default", "b-json", "c-unclosed", "d-heredoc", "e-input", "f flag", "g-list"];
    assert_eq!(found, expected);
}

#[test]
fn what_feeds_a_modules_sensitive_variable_or_the_function_is_sensitive_too() {
    let root = r#"
        variable "settings" {}
        locals {
          login = { user = "shown", password = var.settings.password }
          loop  = local.loop.again
          token = sensitive(true ? "b-marked" : local.loop)
        }
        module "db" {
          source = "../db"
          login  = local.login
          name   = "shown"
        }"#;
    let files = [
        ("app/main.tf", root),
        ("app/terraform.tfvars", "settings = { password = \"a-passed\", size = \"shown\" }\n"),
        (
            "app/.terraform/modules/modules.json",
            r#"{"Modules": [{"Key": "db", "Dir": "../db"}, {"Key": "db.user", "Dir": "../user"}]}"#,
        ),
        ("db/main.tf", "module \"user\" {\n source = \"../user\"\n password = var.login.password\n}\n"),
        ("user/main.tf", "variable \"password\" {\n sensitive = true\n}\n"),
    ];
    assert_eq!(declared_in(&files, &[]), ["a-passed", "b-marked"]);
}

#[test]
fn a_state_gives_what_it_marks_and_what_is_secret_by_its_name() {
    let step = |kind: &str, value: serde_json::Value| serde_json::json!({"type": kind, "value": value});
    let key = step("index", serde_json::json!({"value": "keys", "type": "string"}));
    let state = serde_json::json!({
        "resources": [
            {"mode": "managed", "type": "terraform_data", "instances": [{
                "attributes": {"input": {"value": {"keys": ["a-marked"], "name": "shown"}, "type": ["object", {}]}},
                "sensitive_attributes": [[step("get_attr", "input".into()), key]],
            }]},
            {"mode": "data", "type": "aws_ssm_parameter", "instances": [{"attributes": {"name": "shown", "value": "b-payload"}}]},
            {"mode": "managed", "type": "aws_db_instance", "instances": [{"attributes": {"id": "shown", "password": "c-named"}}]},
        ],
        "outputs": {
            "plain": {"value": "shown"},
            "whole": {"value": {"name": "shown-too", "login": "d-output"}, "sensitive": true},
        },
    });
    let secrets = planfile::secrets_in_state(state.to_string().as_bytes(), &Default::default());
    assert_eq!(Vec::from_iter(secrets.iter()), ["a-marked", "b-payload", "c-named", "d-output"]);
}

#[test]
fn no_secret_hides_what_happens_to_a_resource() {
    let plan = "  # aws_db.main[\"main\"] will be destroyed\n  - resource \"aws_db\" \"main\" {\n      - user = \"main\"\n    }\n\n\
                Plan: 0 to add, 0 to change, 1 to destroy.";
    let secrets = secrets(&["main", "will be destroyed", "1 to destroy"]);

    let shown = planfile::text::mask_values(plan, |values| masked(&secrets, values));

    assert_eq!(shown, plan.replace("[\"main\"]", "[\"***\"]").replace("= \"main\"", "= \"***\""));
}

#[test]
fn a_held_log_shows_progress_at_once_and_the_rest_when_the_secrets_are_known() {
    let log = logged(|log| {
        log.hold();
        log.note("$ tofu plan");
        log.printed("tofu plan", "a.b[\"hunter-two\"]: Refreshing state... [id=hunter-two]\ndata.c.d: Reading...\n");
        log.printed("tofu plan", "a.b (local-exec): hunter-two: Creating...\n");
        log.hide(&secrets(&["hunter-two"]));
        log.release();
    });
    insta::assert_snapshot!(log, @r#"
    $ tofu plan
    a.b[…]: Refreshing state...
    data.c.d: Reading...

    [Output of `tofu plan`]
    a.b["***"]: Refreshing state... [id=***]
    a.b (local-exec): ***: Creating...
    "#);
}

/// Secrets of capitals, digits and awkward characters. The text around them has none of the first two, so any that is
/// left is a leak.
const SECRET: &str = r#"[A-F0-9]{4}([A-F0-9]{1,30}[ \n"\\$%{<&/é]{1,2}){0,6}[A-F0-9]{4}"#;
const AROUND: &str = "[x-z =\n]{0,20}";

fn has_part_of_secret(text: &str) -> bool {
    text.contains(|character: char| character.is_ascii_digit() || character.is_ascii_uppercase())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_of_a_secret_is_left_in_any_form(all in prop::collection::vec(SECRET, 1..4), before in AROUND, after in AROUND) {
        let secrets = secrets(&Vec::from_iter(all.iter().map(String::as_str)));
        for secret in &all {
            let quoted = serde_json::to_string(secret).unwrap();
            let forms = [
                secret.clone(),
                secret.replace(' ', "\n  "),
                secret.replace('\n', "\n    - "),
                secret.replace('\n', "\nx.y (local-exec): "),
                serde_json::to_string(&quoted).unwrap(),
                quoted.replace("${", "$${").replace("%{", "%%{"),
                url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
                BASE64_STANDARD.encode(secret),
            ];
            for form in forms {
                let shown = masked(&secrets, &format!("{before}{form}{after}"));
                prop_assert!(!has_part_of_secret(&shown), "{form:?} became {shown:?}");
                prop_assert!(shown.starts_with(&before) && shown.ends_with(&after), "{shown:?}");
            }
        }
    }

    #[test]
    fn a_password_is_found_in_the_base64_of_any_login(user in "[a-z]{0,9}", secret in "[A-F0-9]{12,40}") {
        let header = BASE64_STANDARD.encode(format!("{user}:{secret}\n"));
        let shown = masked(&secrets(&[&secret]), &header);
        prop_assert!(shown.len() <= (user.len() + 1) * 4 / 3 + 10, "{header} became {shown}");
    }

    #[test]
    fn of_a_secret_that_comes_in_two_parts_at_most_five_characters_show(secret in "[A-F0-9]{8,200}", cut in any::<prop::sample::Index>()) {
        let (first, second) = secret.split_at(cut.index(secret.len()));
        let log = logged(|log| {
            log.hide(&secrets(&[&secret]));
            for part in [first, second] {
                log.printed("apply", &format!("x.y (local-exec): {part}\n"));
            }
        });
        let shown = log.chars().filter(|it| has_part_of_secret(&it.to_string())).count();
        prop_assert!(shown <= 5, "{log}");
    }

    #[test]
    fn text_without_a_secret_stays_as_it_is(secret in SECRET, text in "[g-z =\"\\\\\n\t│é+-]{0,200}") {
        prop_assert_eq!(masked(&secrets(&[&secret]), &text), text);
    }
}
