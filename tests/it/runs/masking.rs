//! Secrets stay out of comments, checks, logs and the database, by whatever way they reach a run's output.

use super::{OWNERS, script};
use crate::kit::{prelude::*, tools};

/// Nothing in its shape says that it is a secret.
const SECRET: &str = "plain old words";
const PASSWORD: &str = "variable \"password\" {\n  type      = string\n  sensitive = true\n}\n";
const GENERATED: &str = "resource \"random_password\" \"db\" {\n  length  = 20\n  special = false\n}\n";

fn password(value: &str) -> Files {
    file("app/terraform.tfvars", format!("password = \"{value}\"\n"))
}

fn logs(world: &World) -> String {
    let chunks = world.database.rows("SELECT text FROM logs ORDER BY written_at, position");
    chunks.iter().map(|chunk| chunk["text"].as_str().unwrap()).collect()
}

/// Engines wrap their messages, so white space does not count.
#[track_caller]
fn assert_hidden(world: &World, repo: &Repo, secrets: &[&str]) {
    world.settle();
    let stored =
        ["runs", "changes"].map(|table| format!("{:?}", world.database.rows(&format!("SELECT * FROM {table}"))));
    let all = [repo.published(), logs(world), stored.concat(), world.servers()[0].log()].concat();
    let compact = |text: &str| text.replace("\\n", "").split_whitespace().collect::<String>();
    for secret in secrets {
        assert!(!compact(&all).contains(&compact(secret)), "`{secret}` shows in:\n{all}");
    }
}

fn generated_password(world: &World) -> String {
    let state = world.state("app").0;
    let resource = state["resources"].as_array().unwrap().iter().find(|it| it["type"] == "random_password").unwrap();
    resource["instances"][0]["attributes"]["result"].as_str().unwrap().to_owned()
}

#[test]
fn a_secret_that_changes_is_a_new_plan_which_shows_neither_value() {
    let world = World::create();
    let code = |value| layer("app", value).with(PASSWORD).with(hcl::resource("login", "{ secret = var.password }"));
    let repo = world.deployed(code("v1") + password(SECRET) + owners(OWNERS));
    let pull = ALICE.opens(&repo, code("shown") + password("the second one"));
    pull.wait_showing("app", "needs approval", "shown");
    let first = pull.plan_id("app");

    ALICE.pushes(&pull, password("the third one"));

    wait_until("a plan with another id", || pull.status("app") == "needs approval" && pull.plan_id("app") != first);
    assert_hidden(&world, &repo, &[SECRET, "the second one", "the third one"]);
    assert!(!logs(&world).contains("state pull") && !logs(&world).contains(" show "), "{}", logs(&world));
}

#[test]
fn another_layers_sensitive_output_is_masked_though_remote_state_drops_its_mark() {
    let world = World::create();
    let output = format!("output \"login\" {{\n  value     = \"{SECRET}\"\n  sensitive = true\n}}\n");
    let db = layer("db", "readable").with(output).with(hcl::output("admin_token", "\"by its name alone\""));
    let repo = world.deployed(db + owners(OWNERS));

    let all = hcl::resource("all", "data.terraform_remote_state.upstream.outputs");
    let pull = ALICE.opens(&repo, hcl::reader("app", "db").with(all));

    pull.wait_showing("app", "needs approval", "readable");
    BOB.approves(&pull);
    pull.wait_status("app", "applied");
    assert_hidden(&world, &repo, &[SECRET, "by its name alone"]);
}

#[test]
fn a_functions_error_shows_no_secret_of_a_variable_or_the_state_with_or_without_a_plan_file() {
    let fails = |name, value| hcl::resource(name, &format!("cidrhost({value}, 1)"));
    let copied = hcl::resource("copy", "random_password.db.result");
    for release in ["opentofu-1.11.5", "opentofu-1.9.1", "terraform-1.15.5"] {
        let world = World::create();
        let engine = if release.starts_with("terraform") { "terraform" } else { "tofu" };
        world.server().env("TERRACE_ENGINE", engine).env("PATH", tools::path_with(release)).start();
        let code = layer("app", "v1").with(PASSWORD).with(GENERATED).with(&copied);
        let pull = ALICE.opens(&world.repo(owners(OWNERS)), code.clone() + password(SECRET));
        pull.wait_status("app", "needs approval");
        BOB.approves(&pull);
        pull.wait_status("app", "applied");

        ALICE
            .pushes(&pull, code.clone().with(fails("a", "var.password")).with(fails("b", "random_password.db.result")));
        pull.wait_showing("app", "failed", "cidrhost");
        ALICE.pushes(&pull, file("app/terraform.tfvars", "password = [\"of another type\"]\n"));
        pull.wait_showing("app", "failed", "Invalid value for");

        assert_hidden(&world, &pull.repo, &[SECRET, &generated_password(&world), "of another type"]);
    }
}

#[test]
fn a_live_log_shows_a_plans_progress_and_nothing_that_may_yet_prove_secret() {
    let world = World::create();
    let gate = world.gate("plan");
    let hook = rules(["{match: app, before_init: [[cat, terraform.tfvars]]}"]);
    let repo = world.deployed(layer("app", "v1").with(PASSWORD) + password(SECRET) + hook + owners(OWNERS));
    let pull = ALICE.opens(&repo, layer("app", "v2").with(PASSWORD).with(gate.in_plan()));
    wait_until("the log to show progress", || logs(&world).contains("terraform_data.main: Refreshing state...\n"));
    assert!(!logs(&world).contains("password"));

    gate.open();

    pull.wait_status("app", "needs approval");
    assert!(logs(&world).contains("password = \"***\""), "{}", logs(&world));
    assert_hidden(&world, &repo, &[SECRET]);
}

#[test]
fn a_provisioner_shows_no_credential_or_variable_and_harmless_settings_stay() {
    let world = World::create();
    let config = "credentials: [{apply: {env: {CLOUD_LOGIN: given-in-the-file, AWS_REGION: '${REGION}'}}}]";
    let server = world.server().config(config).env("REGION", "eu-north-1").env("TERRACE_PASS_ENV", "AWS_*");
    server.env("AWS_SESSION_TOKEN", "inherited/one").env("AWS_PROFILE", "acme-production").start();
    let rule = rules(["{match: app, env: {API_TOKEN: given-by-a-rule}}"]);
    let blurts = script("blurts", "env; cat terraform.tfvars; printf 'plain old'; sleep 1; echo ' words'; exit 1");
    let repo = world.repo(password(SECRET) + rule + super::with_known_backend());
    let pull = ALICE.opens(&repo, layer("app", "v1").with(PASSWORD).with(blurts));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "apply failed");
    assert_hidden(&world, &repo, &[SECRET, "given-in-the-file", "inherited/one", "given-by-a-rule"]);
    for shown in ["AWS_REGION=eu-north-1", "AWS_PROFILE=acme-production", "API_TOKEN=***"] {
        assert!(logs(&world).contains(shown), "{shown} is not in:\n{}", logs(&world));
    }
}

#[test]
fn a_secret_that_the_apply_itself_generates_is_masked_in_its_log_and_its_error() {
    for (ending, status) in [("true", "applied"), ("false", "apply failed")] {
        let world = World::create();
        let copy = hcl::resource("copy", "random_password.db.result");
        let blurts = script("blurts", &format!("echo it is COPY; {ending}"))
            .replace("COPY", "${nonsensitive(random_password.db.result)}");
        let pull = ALICE.opens(&world.repo(owners(OWNERS)), layer("app", "v1").with(GENERATED).with(copy).with(blurts));
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        pull.wait_status("app", status);
        assert_hidden(&world, &pull.repo, &[&generated_password(&world)]);
        assert!(logs(&world).contains("it is ***"), "{}", logs(&world));
    }
}

#[test]
fn an_apply_that_is_killed_does_not_show_the_secret_that_it_generated() {
    let world = World::create();
    let blurts = script("blurts", "echo it is COPY; sleep 1; kill -9 $PPID")
        .replace("COPY", "${nonsensitive(random_password.db.result)}");
    let pull = ALICE.opens(&world.repo(owners(OWNERS)), layer("app", "v1").with(GENERATED).with(blurts));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "apply failed");
    assert_hidden(&world, &pull.repo, &["(local-exec): it is"]);
}

#[test]
fn a_plan_masks_the_credential_that_an_apply_has_left_in_the_state() {
    let world = World::create();
    world.server().env("TERRACE_APPLY_ENV_API_TOKEN", "only-for-applies").start();

    let pull = ALICE.opens(&world.repo(owners(OWNERS)), layer("app", "only-for-applies"));

    pull.wait_showing("app", "needs approval", "***");
    assert_hidden(&world, &pull.repo, &["only-for-applies"]);
}

#[test]
fn the_secrets_of_an_encrypted_plan_and_state_are_masked_too() {
    let world = World::create();
    world.server().env("TERRACE_ENGINE", "tofu").start();
    let key = file("app/key.auto.tfvars", format!("passphrase = \"{}\"\n", hcl::PASSPHRASE));
    let code = |input| layer("app", "v1").with(hcl::encryption(&["state", "plan"])).with(hcl::resource("login", input));
    let pull =
        ALICE.opens(&world.repo(key + owners(OWNERS)), code(r#"sensitive(join(" ", ["plain", "old", "words"]))"#));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull.wait_status("app", "applied");

    ALICE.pushes(&pull, code("\"in the open\""));

    pull.wait_showing("app", "needs approval", "terraform_data.login will be updated");
    assert_hidden(&world, &pull.repo, &[SECRET]);
}
