//! Var files, backend files and workspaces that are found by their content and by the code.

use super::*;

const SIZE: &str = "size = \"small\"\n";

fn state(key: &str) -> String {
    format!("bucket = \"states\"\nkey = \"{key}\"\n")
}

impl Repo {
    fn with_values(self, paths: &str) -> Self {
        paths.split_whitespace().fold(self, |repo, path| repo.file(path, SIZE))
    }

    fn with_states(self, paths: &str) -> Self {
        paths.split_whitespace().fold(self, |repo, path| repo.file(path, state(path)))
    }
}

#[test]
fn files_are_paired_by_name_wherever_they_lie_and_whatever_their_extension() {
    let app = || repo().open_root("app");
    assert_eq!(
        app()
            .with_values("app/dev.tfvars app/prod.tfvars")
            .with_states("app/dev.tfbackend app/state.production")
            .found(),
        ["app:dev dev.tfvars | dev.tfbackend", "app:prod prod.tfvars | state.production"]
    );
    assert_eq!(
        app()
            .with_values("app/tfvars/acme-blue.tfvars app/tfvars/acme-green.tfvars")
            .with_states("b-blue.hcl b-green.hcl")
            .found(),
        ["app:blue tfvars/acme-blue.tfvars | ../b-blue.hcl", "app:green tfvars/acme-green.tfvars | ../b-green.hcl"]
    );
    assert_eq!(
        app().with_values("app/env/staging/terraform.tfvars").with_states("app/env/stage/backend.hcl").found(),
        ["app:staging env/staging/terraform.tfvars | env/stage/backend.hcl"]
    );
}

#[test]
fn a_tree_of_values_serves_the_roots_that_its_files_are_named_after() {
    let repo = repo()
        .open_root("stacks/chat")
        .open_root("stacks/chat-search")
        .with_values("vars/test/chat.tfvars vars/test/chat-search.tfvars vars/prod/chat.tfvars vars/prod/gone.tfvars")
        .with_values("vars/prod/common.tfvars")
        .file("vars/variables.tf", VARIABLE)
        .with_states("vars/test/chat.conf vars/test/chat-search.conf vars/prod/chat.conf");

    assert_eq!(
        repo.found(),
        [
            "stacks/chat-search ../../vars/test/chat-search.tfvars | ../../vars/test/chat-search.conf",
            "stacks/chat:prod ../../vars/prod/common.tfvars ../../vars/prod/chat.tfvars | ../../vars/prod/chat.conf",
            "stacks/chat:test ../../vars/test/chat.tfvars | ../../vars/test/chat.conf",
        ]
    );
    assert_eq!(Vec::from_iter(repo.discover().unwrap().unread.values.keys()), ["vars/prod/gone.tfvars"]);
}

#[test]
fn a_file_above_roots_serves_those_of_its_environment_that_need_it() {
    let repo = repo()
        .root("envs/dev/app", VARIABLE)
        .root("envs/prod/app", VARIABLE)
        .root("envs/prod/dns", "")
        .root("envs/prod/web", VARIABLE)
        .with_values("envs/prod/web/own.tfvars values/dev.tfvars values/prod.tfvars");

    assert_eq!(
        repo.found(),
        [
            "envs/dev/app ../../../values/dev.tfvars |",
            "envs/prod/app ../../../values/prod.tfvars |",
            "envs/prod/dns |",
            "envs/prod/web own.tfvars |"
        ]
    );
}

#[test]
fn files_that_do_not_fit_or_are_not_deployed_belong_to_nobody() {
    let repo = repo()
        .root("app", VARIABLE)
        .file("app/image.tfvars", "image = 1\nsize = 1\ndisk = 1\n")
        .file("app/encrypted.tfvars", b"\0GITCRYPT\0")
        .file("app/nginx.conf", "key = \"value\"\n")
        .with_values("app/tests/case.tfvars app/test/case.tfvars app/prod.sample.tfvars examples/demo.tfvars");

    assert_eq!(repo.found(), ["app |"]);
    let unread = repo.discover().unwrap().unread.values;
    assert_eq!(Vec::from_iter(unread.keys()), ["app/encrypted.tfvars", "app/image.tfvars"]);
    assert_eq!(unread["app/image.tfvars"].entry(), "{ dir: app, environment: image, var_files: [image.tfvars] }");
}

#[test]
fn where_files_compete_for_one_state_none_is_read_and_the_layer_says_so() {
    let two = repo().root("app", VARIABLE).with_values("app/blue.tfvars app/green.tfvars");
    let beside_automatic = repo().root("app", VARIABLE).with_values("app/terraform.tfvars app/blue.tfvars");
    for repo in [&two, &beside_automatic] {
        assert_eq!(repo.found(), ["app |"]);
        assert!(repo.layer("app").problems.iter().any(|it| it.to_string().contains("`app/blue.tfvars`")));
    }

    let apart = two.config("rules: [{match: app, workspace: '{environment}'}]");
    assert_eq!(apart.found(), ["app:blue blue.tfvars | @blue", "app:green green.tfvars | @green"]);
}

#[test]
fn a_root_with_no_state_of_its_own_has_a_blocked_layer_for_each_environment() {
    let repo = repo().open_root("app").with_values("environments/dev/dev.tfvars environments/prod/prod.tfvars");

    let layer = repo.layer("app:prod");
    assert_eq!(layer.faults, [Fault::SharedState { with: vec![LayerName::new("app:dev")] }]);
    assert_eq!(layer.problems, [Problem::IncompleteBackend(vec!["bucket", "key"])]);
}

#[test]
fn one_backend_file_names_the_state_of_one_root_only() {
    let two = repo().open_root("app").open_root("dns");
    assert_eq!(two.clone().with_states("backend.hcl").found(), ["app |", "dns |"]);

    let parts = two.file("backend.hcl", "bucket = \"states\"").file("app/key.tfbackend", "key = \"app\"");
    assert_eq!(parts.found(), ["app | ../backend.hcl key.tfbackend", "dns | ../backend.hcl"]);
}

#[test]
fn a_backend_file_without_a_name_is_a_state_of_its_own_beside_the_named_ones() {
    let repo = repo().open_root("app").with_states("app/backend.hcl app/backend-dev.hcl").with_values("app/qa.tfvars");

    assert_eq!(repo.found(), ["app | backend.hcl", "app:dev | backend-dev.hcl"]);
}

#[test]
fn the_parts_of_one_environment_are_read_together() {
    let repo = repo()
        .file("app/main.tf", format!("{EMPTY_BACKEND}{VARIABLE}variable \"zone\" {{}}\n"))
        .with_values("app/live/prod/compute.tfvars")
        .file("app/live/prod/network.tfvars", "zone = \"a\"")
        .with_states("app/live/prod/backend.hcl");

    assert_eq!(repo.found(), ["app live/prod/compute.tfvars live/prod/network.tfvars | live/prod/backend.hcl"]);
}

#[test]
fn what_is_newly_found_leaves_a_layer_its_name_and_its_state() {
    let from_the_server = "terraform {\n  backend \"pg\" {}\n}\n";
    for code in [backend("app"), from_the_server.to_owned()] {
        let bare = repo().file("app/main.tf", code + VARIABLE);
        let (before, after) = (bare.layer("app"), bare.with_values("app/prod.tfvars").layer("app"));

        assert_eq!(after.settings.var_files, ["prod.tfvars"]);
        assert_eq!((after.state, after.environment), (before.state, before.environment));
    }
    assert_eq!(repo().root("app", "").with_states("app/staging.tfbackend").found(), ["app |"]);
}

#[test]
fn rules_outrank_what_files_suggest() {
    let repo =
        repo().open_root("app").with_values("app/dev.tfvars app/prod.tfvars").with_states("app/dev.hcl app/prod.hcl");

    let ruled = repo.clone().config("rules: [{match: app, var_files: prod.tfvars, backend_config: prod.hcl}]");
    assert_eq!(ruled.found(), ["app prod.tfvars | prod.hcl"]);
    assert_eq!(ruled.layer("app").evidence[0], ".terrace.yml");
    assert_eq!(repo.config("rules: [{match: app, before_init: [[make, backend]]}]").found(), ["app |"]);
}

#[test]
fn layers_in_an_environments_folder_stay_in_that_environment() {
    let repo = repo().open_root("prod/app").with_states("prod/app/eu.tfbackend prod/app/us.tfbackend");

    assert_eq!(repo.layer("prod/app:eu").environment.as_deref(), Some("prod"));
}

#[test]
fn the_keys_that_the_workspace_picks_from_are_workspaces() {
    let map = "{ dev = 1, prod = 2 }";
    let codes = [
        format!("locals {{\n  sizes = {map}\n}}\n") + &uses("local.sizes[terraform.workspace]"),
        format!("variable \"sizes\" {{\n  default = {map}\n}}\n") + &uses("lookup(var.sizes, terraform.workspace, 0)"),
        format!("locals {{\n  env = terraform.workspace\n  all = {{ sizes = {map} }}\n}}\n")
            + &uses("local.all.sizes[local.env]"),
        "locals {\n  all = yamldecode(file(\"config/${terraform.workspace}.yml\"))\n}\n".to_owned(),
    ];
    for code in codes {
        let repo = repo().root("app", &code).files("app/config/dev.yml app/config/prod.yml");
        assert_eq!(repo.found(), ["app:dev | @dev", "app:prod | @prod"], "{code}");
        assert_eq!(repo.layer("app:dev").problems, []);
    }

    let with_default = repo().root("app", &uses("{ default = 1, eu = 2 }[terraform.workspace]"));
    assert_eq!(with_default.found(), ["app |", "app:eu | @eu"]);
    assert_eq!(with_default.layer("app").problems, []);
    assert_eq!(repo().root("app", &uses("terraform.workspace")).layer("app").problems, [Problem::UnknownWorkspace]);
}

#[test]
fn var_files_go_with_the_workspaces_of_their_names() {
    let code = VARIABLE.to_owned() + &uses("{ stage = 1, prod = 2 }[terraform.workspace]");
    let repo = repo().root("app", &code).with_values("app/staging.tfvars app/prod.tfvars app/old.tfvars");

    assert_eq!(repo.found(), ["app:prod prod.tfvars | @prod", "app:stage staging.tfvars | @stage"]);
}

fn choosing_unit(dir: &str, choice: &str, key: &str) -> Repo {
    let unit = format!(
        "locals {{\n  stage = {choice}\n  all = read_terragrunt_config(\"${{get_repo_root()}}/settings/${{local.stage}}.hcl\")\n}}\n\
         remote_state {{\n  backend = \"s3\"\n  config = {{ bucket = \"states\", key = \"{key}\" }}\n}}\n"
    );
    let repo = repo().file(&format!("{dir}/terragrunt.hcl"), unit).files(&format!("{dir}/main.tf"));
    repo.files("settings/dev.hcl settings/prod.hcl settings/common.hcl")
}

#[test]
fn the_files_that_get_env_could_choose_are_environments() {
    let repo = choosing_unit("app", "get_env(\"STAGE\")", "${local.stage}");
    assert_eq!(repo.names(), ["app:dev", "app:prod"]);
    assert_eq!(repo.reads("app:prod"), "app/terragrunt.hcl settings/prod.hcl");
    assert_eq!(
        repo.clone().config("rules: [{match: app, env: {A: b}}]").layer("app:prod").settings.env["STAGE"],
        "prod"
    );
    assert_eq!(repo.config("rules: [{match: app, env: {STAGE: dev}}]").names(), ["app"]);

    assert_eq!(choosing_unit("app", "get_env(\"STAGE\", \"dev\")", "${local.stage}").names(), ["app", "app:prod"]);
    assert_eq!(choosing_unit("prod/app", "get_env(\"STAGE\")", "app").layer("prod/app").settings.env["STAGE"], "prod");
    let one_state = choosing_unit("app", "get_env(\"STAGE\")", "app").layer("app");
    assert_eq!(one_state.problems, [Problem::UnsetEnvironmentVariable("STAGE".into())]);
}

#[test]
fn code_cannot_have_a_variable_set_that_steers_the_run() {
    for name in ["LD_PRELOAD", "TF_CLI_ARGS", "AWS_PROFILE", "BASH_ENV", "https_proxy"] {
        let layer = choosing_unit("app", &format!("get_env(\"{name}\")"), "${local.stage}").layer("app");
        assert!(layer.settings.env.is_empty(), "{name}");
    }
}

#[test]
fn a_folder_that_is_only_called_or_linked_to_is_no_layer() {
    let provider = "provider \"aws\" {}\n";
    let repo = repo()
        .root(
            "stacks/app",
            &calls("queue", "${local.shelf}/queue", "")
                .replace("module", "locals {\n shelf = \"../../library\"\n}\nmodule"),
        )
        .root("stacks/dns", &(calls("any", "../../kinds/${var.kind}", "") + "variable \"kind\" {}\n"))
        .file("library/queue/main.tf", provider)
        .file("kinds/public/main.tf", provider)
        .file("common/providers.tf", provider)
        .files("common/unused.tf common/tags.auto.tfvars")
        .link("stacks/app/providers.tf", "../../common/providers.tf")
        .link("stacks/app/tags.auto.tfvars", "../../common/tags.auto.tfvars");

    assert_eq!(repo.names(), ["stacks/app", "stacks/dns"]);
}

#[test]
fn variables_without_a_value_are_a_problem_unless_they_are_secrets() {
    let repo = repo().root("app", &format!("{VARIABLE}variable \"token\" {{\n  sensitive = true\n}}\n"));

    assert_eq!(repo.layer("app").problems, [Problem::UnsetVariables(vec!["size".into()])]);
    assert_eq!(repo.config("rules: [{match: app, env: {TF_VAR_size: s}}]").layer("app").problems, []);
}

#[test]
fn thousands_of_roots_of_one_name_each_find_their_own_file() {
    let repo = (0..1500).fold(repo(), |repo, n| {
        repo.file(&format!("accounts/a{n}/app/main.tf"), EMPTY_BACKEND.to_owned() + VARIABLE)
            .file(&format!("vars/a{n}/app.tfvars"), SIZE)
    });

    assert_eq!(repo.layer("accounts/a1234/app").settings.var_files, ["../../../vars/a1234/app.tfvars"]);
}

#[test]
fn no_guess_decides_the_values_of_a_root_that_works_without_it() {
    let app = || repo().root("app", VARIABLE);
    let rivals = app().with_values("app/prod.tfvars app/prod-old.tfvars");
    let ruled = app().with_values("app/dev.tfvars").config("rules: [{match: app, env: {TF_VAR_size: large}}]");
    let with_backend = (repo().open_root("app").with_values("app/dev.tfvars app/prod.tfvars"))
        .config("rules: [{match: app, backend_config: [bucket=b, key=k]}]");

    for repo in [rivals, ruled, with_backend] {
        let layer = repo.layer("app");
        assert_eq!(layer.settings.var_files, [""; 0]);
        assert!(layer.problems.iter().any(|it| matches!(it, Problem::SeveralVarFiles(_))), "{:?}", layer.problems);
    }
}

#[test]
fn a_file_that_is_named_after_a_launch_template_is_no_example() {
    let repo = repo().root("app", "").with_values("vars/launch-template.tfvars vars/prod.template.tfvars");
    assert_eq!(Vec::from_iter(repo.discover().unwrap().unread.values.keys()), ["vars/launch-template.tfvars"]);
}

#[test]
fn a_var_file_may_hold_operators() {
    let repo = repo().root("app", VARIABLE).file("app/prod.tfvars", "size = -1 * 2");
    assert_eq!(repo.found(), ["app prod.tfvars |"]);
}

#[test]
fn files_in_a_folder_of_workspaces_name_them_if_the_code_uses_workspaces() {
    let files = "app/workspaces/blue.tfvars app/workspaces/green.tfvars";
    let using = repo().root("app", &(uses("terraform.workspace") + VARIABLE)).with_values(files);

    assert_eq!(
        using.found(),
        ["app:blue workspaces/blue.tfvars | @blue", "app:green workspaces/green.tfvars | @green"]
    );
    assert_eq!(repo().root("app", VARIABLE).with_values(files).found(), ["app |"]);
}

#[test]
fn a_unit_whose_environment_has_no_file_reads_no_other_environments() {
    let unit = "locals {\n a = read_terragrunt_config(\"../../${get_env(\"STAGE\")}.hcl\")\n}\n";
    let repo = repo().root("sandbox/app", "").file("sandbox/app/terragrunt.hcl", unit).files("dev.hcl prod.hcl");

    assert_eq!(repo.reads("sandbox/app"), "sandbox/app/terragrunt.hcl");
    assert!(matches!(repo.layer("sandbox/app").problems[..], [Problem::NoFileForEnvironment { .. }]));
}

#[test]
fn a_backend_file_that_a_rule_names_is_read_even_without_a_backend_block() {
    let repo = repo().file("app/main.tf", "provider \"aws\" {}\n").with_states("app/a.tfbackend");
    assert_eq!(repo.config("rules: [{match: app, backend_config: [a.tfbackend]}]").reads("app"), "app/a.tfbackend");
}
