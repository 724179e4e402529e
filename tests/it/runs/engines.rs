//! The table of what each engine takes, tried on real binaries: at least one for each row that conda-forge has.

use super::OWNERS;
use crate::kit::{prelude::*, tools};

/// A server whose default engine is one of the releases in `scripts/engines`.
fn serve(world: &World, release: &str) -> Server {
    let engine = if release.starts_with("terraform") { "terraform" } else { "tofu" };
    world.server().env("TERRACE_ENGINE", engine).env("PATH", tools::path_with(release)).start()
}

fn backup_of(world: &World, server: &Server) -> serde_json::Value {
    world.settle();
    server.run(&["state", "get", "acme/infra", "app"]).json()
}

/// Needs no provider, not even the built-in one that older engines lack.
fn outputs_only(blocks: &[String]) -> Files {
    blocks.iter().fold(file("app/main.tf", hcl::backend("app")), Files::with)
}

#[test]
fn every_engine_applies_and_backs_up_what_it_planned_with_a_var_file_that_outranks_the_default_one() {
    let releases = ["terraform-0.12.31", "terraform-0.13.7", "terraform-1.9.8", "terraform-1.10.0", "terraform-1.14.9"];
    for release in releases.into_iter().chain(["terraform-1.15.5", "opentofu-1.9.1", "opentofu-1.11.5"]) {
        let world = World::create();
        let server = serve(&world, release);
        // Flags that suit an apply by hand, and that older engines refuse beside a saved plan.
        let flags = "{TF_CLI_ARGS_plan: -var zone=b, TF_CLI_ARGS_apply: -var zone=b}";
        let repo =
            world.repo(owners(OWNERS) + rules([&format!("{{match: app, var_files: [big.tfvars], env: {flags}}}")]));
        let variables = "variable \"size\" {}\n\nvariable \"zone\" {}\n".to_owned();
        let code = outputs_only(&[variables, hcl::output("value", "\"${var.size.cores[1]} in ${var.zone}\"")]);
        let defaults = file("app/terraform.tfvars", "size = { cores = [1, 2] }\nzone = \"a\"\n");
        let pull = ALICE.opens(&repo, code + defaults + file("app/big.tfvars", "size = { cores = [true, 0.1] }\n"));
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        assert_eq!(world.state("app").value(), Some("0.1 in b"), "{release}");
        assert_eq!(backup_of(&world, &server)["outputs"]["value"]["value"], "0.1 in b", "{release}");
    }
}

#[test]
fn opentofu_gets_the_key_of_an_encrypted_state_from_a_var_file_for_every_command() {
    for (release, targets) in [
        ("opentofu-1.9.1", &["state"][..]),
        ("opentofu-1.9.1", &["state", "plan"]),
        ("opentofu-1.11.5", &["state", "plan"]),
    ] {
        let world = World::create();
        let server = serve(&world, release);
        let keys = file("app/terraform.tfvars", "passphrase = \"not the one that is meant\"\n")
            + file("app/key.tfvars", format!("passphrase = \"{}\"\n", hcl::PASSPHRASE));
        let code = |value| layer("app", value).with(hcl::encryption(targets));
        let repo = world.repo(code("v1") + keys + owners(OWNERS) + rules(["{match: app, var_files: [key.tfvars]}"]));
        let pull = ALICE.opens(&repo, code("v2"));
        assert!(pull.wait_status("app", "needs approval").counts.starts_with("+1 ~0 -0"));

        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        assert!(world.state("app").0["encrypted_data"].is_string(), "{release}");
        assert_eq!(backup_of(&world, &server)["outputs"]["value"]["value"], "v2", "{release}");
        world.backend.lock("app", "left-behind");
        BOB.commands(&pull, "terrace force-unlock app left-behind");
        pull.wait_message("is released");
    }
}

#[test]
fn a_key_that_is_set_up_only_for_the_commands_that_people_type_also_opens_the_plan_and_the_state() {
    let flag = "-var-file=key.tfvars";
    let env = format!("{{TF_CLI_ARGS_init: {flag}, TF_CLI_ARGS_plan: {flag}, TF_CLI_ARGS_apply: {flag}}}");
    let unit = "terraform {\n  extra_arguments \"key\" {\n    commands           = [\"init\", \"plan\", \"apply\"]\n    \
                required_var_files = [\"key.tfvars\"]\n  }\n}\n";
    let by_flag = format!("arguments          = [\"-var\", \"passphrase={}\"]", hcl::PASSPHRASE);
    let by_flag = unit.replace("required_var_files = [\"key.tfvars\"]", &by_flag);
    let units = [unit, &by_flag].map(|unit| file("app/terragrunt.hcl", unit));
    for set_up in units.into_iter().chain([rules([&format!("{{match: app, env: {env}}}")])]) {
        let world = World::create();
        let server = serve(&world, "opentofu-1.11.5");
        let code = |value| layer("app", value).with(hcl::encryption(&["state", "plan"]));
        let key = file("app/key.tfvars", format!("passphrase = \"{}\"\n", hcl::PASSPHRASE));
        let pull = ALICE.opens(&world.repo(code("v1") + key + set_up + owners(OWNERS)), code("v2"));
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        assert_eq!(backup_of(&world, &server)["outputs"]["value"]["value"], "v2");
        world.backend.lock("app", "left-behind");
        BOB.commands(&pull, "terrace force-unlock app left-behind");
        pull.wait_message("is released");
    }
}

#[test]
fn terraform_gets_a_const_variable_for_every_command_that_loads_modules() {
    let world = World::create();
    let server = serve(&world, "terraform-1.15.5");
    let chooses = "variable \"kind\" {\n  type  = string\n  const = true\n}\n";
    let code = |value| layer("app", value).with(chooses).with(hcl::uses("chosen", "../modules/${var.kind}"));
    let rest = hcl::module("modules/queue", "queued") + file("app/prod.tfvars", "kind = \"queue\"\n") + owners(OWNERS);
    let repo = world.repo(code("v1") + rest + rules(["{match: app, var_files: [prod.tfvars]}"]));
    let pull = ALICE.opens(&repo, code("v2"));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "applied");
    assert!(backup_of(&world, &server).to_string().contains("queued"));
    world.backend.lock("app", "left-behind");
    BOB.commands(&pull, "terrace force-unlock app left-behind");
    pull.wait_message("is released");
}

#[test]
fn only_the_outputs_that_differ_from_the_state_are_changes_before_terraform_0_14() {
    let world = World::create();
    serve(&world, "terraform-0.13.7");
    let code = |remark: &str, outputs: &[(&str, &str)]| {
        let blocks = outputs.iter().map(|(name, value)| hcl::output(name, value));
        outputs_only(&[remark.to_owned()].into_iter().chain(blocks).collect::<Vec<_>>())
    };
    let applied = [("same", "[1]"), ("unset", "null"), ("changed", "1"), ("dropped", "1")];
    let pull = ALICE.opens(&world.repo(owners(OWNERS)), code("# First.\n", &applied));
    pull.wait_showing("app", "needs approval", "| +0 ~0 -0, 3 outputs |");
    BOB.approves(&pull);
    pull.wait_status("app", "applied");
    ALICE.merges(&pull);
    world.settle();

    DAVE.opens(&pull.repo, code("# Only a remark.\n", &applied)).wait_status("app", "no changes");
    let edited = DAVE.opens(&pull.repo, code("# Edited.\n", &[("same", "[1]"), ("changed", "2")]));
    edited.wait_showing("app", "needs approval", "| +0 ~0 -0, 2 outputs |");
}

#[test]
fn an_engine_that_is_too_old_is_named() {
    let world = World::create();
    serve(&world, "terraform-0.11.14");

    let pull = ALICE.opens(&world.repo(owners(OWNERS)), layer("app", "v1"));

    pull.wait_showing("app", "failed", "terraform 0.11.14 is too old: Terrace needs Terraform 0.12 or later");
}

#[test]
fn a_variable_that_the_apply_credentials_change_keeps_its_planned_value_and_the_summary_says_so() {
    let world = World::create();
    let phases = "plan: {env: {TF_VAR_role: reader}}, apply: {env: {TF_VAR_role: writer}}";
    world.server().config(&format!("credentials: [{{{phases}}}]")).start();
    let pull = ALICE.opens(
        &world.repo(super::with_known_backend()),
        hcl::root("app", "app", "var.role").with(hcl::variable("role")),
    );
    pull.wait_showing("app", "needs approval", "Applies with the plan's value of `role`");

    BOB.approves(&pull);

    world.wait_value("app", "reader");
}

#[test]
fn an_ephemeral_variable_that_only_the_plans_credentials_set_is_named_before_the_approval() {
    for (engine, release) in [("tofu", "opentofu-1.11.5"), ("terraform", "terraform-1.15.5")] {
        let world = World::create();
        let server = world.server().env("TERRACE_ENGINE", engine).env("PATH", tools::path_with(release));
        server.config("credentials: [{plan: {env: {TF_VAR_token: secret, TF_VAR_unused: other}}}]").start();
        let token = "variable \"token\" {\n  type      = string\n  ephemeral = true\n}\n";

        let pull = ALICE.opens(&world.repo(super::with_known_backend()), layer("app", "v1").with(token));

        pull.wait_showing("app", "needs approval", "The apply may lack `token`");
        assert!(!pull.summary().contains("unused"));
    }
}

#[test]
fn a_token_that_the_plan_keeps_is_named_only_where_the_phases_have_different_credentials() {
    // No provider that fetches such a token works offline, so the engine's answer gets one added.
    let token = r#"{"mode":"data","type":"aws_eks_cluster_auth"},"#;
    let script = format!(r#"if [ $1 = show ]; then real "$@" | sed 's/"resources":\[/&{token}/g'; else real "$@"; fi"#);
    for (apply_role, is_named) in [("writer", true), ("reader", false)] {
        let (world, folder) = (World::create(), tools::scratch());
        world.backend.put("outside", "read");
        let phases = format!("plan: {{env: {{ROLE: reader}}}}, apply: {{env: {{ROLE: {apply_role}}}}}");
        let server = world.server().env("PATH", super::wrap(folder.path(), "tofu", &script));
        server.config(&format!("credentials: [{{{phases}}}]")).start();
        let key = file("app/terraform.tfvars", format!("passphrase = \"{}\"\n", hcl::PASSPHRASE));
        let code = hcl::reader("app", "outside").with(hcl::encryption(&["plan"])) + key;

        let pull = ALICE.opens(&world.repo(super::with_known_backend()), code);

        pull.wait_status("app", "needs approval");
        assert_eq!(pull.summary().contains("Use `ephemeral \"aws_eks_cluster_auth\"` instead"), is_named);
    }
}

#[test]
fn a_phases_own_credentials_are_not_outranked_by_inherited_ones() {
    let world = World::create();
    let oidc = "{env: {AWS_ROLE_ARN: role}, oidc: {audience: sts, file_env: AWS_WEB_IDENTITY_TOKEN_FILE}}";
    let inherited = [("AWS_ACCESS_KEY_ID", "static"), ("AWS_SESSION_TOKEN", "static"), ("AWS_REGION", "eu-west-1")];
    let server = inherited.into_iter().fold(world.server(), |server, (name, value)| server.env(name, value));
    let own_key = "{env: {AWS_ACCESS_KEY_ID: own}}";
    let config = format!("credentials: [{{match: oidc, apply: {oidc}}}, {{match: key, apply: {own_key}}}]");
    server.env("TERRACE_PASS_ENV", "AWS_*").config(&config).start();
    let expecting = |dir, wanted: &str| {
        let seen = "${AWS_ACCESS_KEY_ID:--} ${AWS_SESSION_TOKEN:--} $AWS_REGION";
        layer(dir, "v1").with(super::script("signs_in", &format!("test \"{seen}\" = \"{wanted} eu-west-1\"")))
    };
    let layers = expecting("oidc", "- -") + expecting("key", "own -") + expecting("other", "static static");
    let pull = ALICE.opens(&world.repo(super::with_known_backend()), layers);
    pull.wait_statuses(["oidc", "key", "other"].map(|layer| (layer, "needs approval")));

    BOB.approves(&pull);

    pull.wait_statuses(["oidc", "key", "other"].map(|layer| (layer, "applied")));
}
