//! `terrace layers`, `terrace check` and `terrace owners` in someone's checkout.

use std::{fs, path::Path};

use insta::assert_snapshot;
use serde_json::json;

use crate::kit::{
    checkout::Checkout,
    files::{Files, config, file, owners, removed},
    hcl::{layer, root},
};

fn example() -> Checkout {
    Checkout::new(Files::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/layered")))
}

#[test]
fn the_example_is_listed_in_order_from_any_of_its_folders() {
    let checkout = example();
    let listing = checkout.terrace(&["layers"]);

    assert_snapshot!(listing, @r"
    LAYER                 ENVIRONMENT  ORDER  AFTER                 FOUND BY
    envs/prod/10_base     prod         10                           code
    envs/prod/20_app      prod         20     envs/prod/10_base     code
    envs/staging/10_base  staging      10                           code
    envs/staging/20_app   staging      20     envs/staging/10_base  code
    ");
    assert_eq!(checkout.terrace_in("modules", &["layers"]).stdout, listing.stdout);
    assert_snapshot!(checkout.terrace_in("modules", &["layers", "../envs/prod", "--affected-by", "modules/service"]), @"
    LAYER             ENVIRONMENT  ORDER  AFTER              FOUND BY
    envs/prod/20_app  prod         20     envs/prod/10_base  code
      modules/service/main.tf → module modules/service → envs/prod/20_app
    ");

    fs::remove_dir_all(checkout.path().join(".git")).unwrap();
    let outside_git = checkout.env("GIT_CEILING_DIRECTORIES", env!("CARGO_TARGET_TMPDIR"));
    assert_eq!(outside_git.terrace(&["layers"]).stdout, listing.stdout);
}

#[test]
fn since_compares_the_files_as_they_are_now_with_the_merge_base() {
    let layers = ["edited", "added", "deleted", "ignored", "upstream", "gone"].map(|name| layer(name, "v1"));
    let checkout = Checkout::new(Files::from_iter(layers) + file("deleted/old.tf", "") + file(".gitignore", "mine.tf"));
    checkout.git(&["branch", "work"]);
    checkout.commit(layer("upstream", "v2"));
    checkout.git(&["switch", "--quiet", "work"]);
    checkout.write(layer("edited", "v2") + [("added/new.tf", ""), ("ignored/mine.tf", "")]);
    checkout.write(removed("deleted/old.tf") + removed("gone") + layer("added/.terraform/modules/copy", "v1"));
    let status = checkout.git(&["status", "--short"]);

    assert_snapshot!(checkout.terrace(&["layers", "--since", "main"]), @r"
    LAYER    FOUND BY
    added    code
      added/new.tf → added
    deleted  code
      deleted/old.tf → deleted
    edited   code
      edited/main.tf → edited
    --- stderr
    warning: `gone` was removed, but its resources remain until someone destroys them
    ");
    assert_eq!(checkout.git(&["status", "--short"]), status);
    assert!(checkout.terrace(&["layers", "--since", "mian"]).fails().stderr.contains("`mian`"));
}

#[test]
fn a_file_that_does_not_exist_yet_affects_the_layers_whose_patterns_match_it() {
    let checkout = Checkout::new(root("my äpp", "app", r#"fileset("../users", "*.yml")"#) + layer("dns", "v1"));

    let expected = json!([{
        "name": "my äpp", "dir": "my äpp", "environment": null, "workspace": null, "var_files": [],
        "backend_config": [], "order": null, "after": [], "evidence": ["code"], "problems": [],
        "reasons": ["users/ana.yml → fileset() in my äpp/main.tf → my äpp"],
    }]);
    assert_eq!(checkout.terrace(&["layers", "--json", "--affected-by", "users/ana.yml"]).json(), expected);
    assert_eq!(checkout.terrace(&["layers", "--json", "--affected-by", "users/README.md"]).json(), json!([]));
}

#[test]
fn check_warns_of_what_would_be_blocked_and_refuses_a_bad_file() {
    let checkout = Checkout::new(layer("app", "v1") + root("copy", "app", "1") + config("rules: [{match: ap}]"));
    assert_snapshot!(checkout.terrace(&["check"]), @r"
    .terrace.yml is valid. Found 2 layers.
    --- stderr
    note: `ap`, in the rule at line 1 of .terrace.yml, selects no layer; did you mean `app`?
    warning: app: it is blocked: it would share one state with `copy`; give each its own backend key, backend config or workspace
    warning: copy: it is blocked: it would share one state with `app`; give each its own backend key, backend config or workspace
    ");

    checkout.write(config("rules:\n  - match: app\n    aprovals: 2"));
    assert_snapshot!(checkout.terrace(&["check"]), @"
    --- stderr
    error: .terrace.yml, line 3: unknown key `aprovals`; did you mean `approvals`?
    --- exit 1
    ");
    checkout.terrace(&["layers"]).fails();
}

#[test]
fn owners_come_from_the_first_file_that_github_would_read() {
    let checkout =
        Checkout::new(layer("app", "v1") + owners("/app/ @acme/dev\n* sre") + file("CODEOWNERS", "* @other"));

    assert_snapshot!(checkout.terrace(&["owners", "app", "README.md"]), @"
    app        @acme/dev  (.github/CODEOWNERS:1)
    README.md  no owner
    --- stderr
    warning: .github/CODEOWNERS, line 2 is skipped: `sre` is not an owner; write `@login` or `@org/team`
    ");
    assert_eq!(checkout.terrace_in("app", &["owners", "--json", "new.tf"]).json(), json!({"new.tf": ["@acme/dev"]}));
    checkout.write(owners("* @acme/sre\n/new/ @acme/dev"));
    assert_eq!(checkout.terrace(&["owners", "--json", "new/"]).json(), json!({"new/": ["@acme/dev"]}));
}

#[test]
fn since_lists_the_new_powers_and_not_the_old() {
    let reading =
        |name: &str| file(&format!("app/{name}.tf"), crate::kit::hcl::output(name, &format!("file(\"/{name}\")")));
    let checkout = Checkout::new(layer("app", "v1") + reading("old"));
    checkout.write(reading("new") + file("app/helm.tf", "\nprovider \"helm\" {}\n"));

    assert_snapshot!(checkout.terrace(&["layers", "--since", "main"]), @r"
    LAYER  FOUND BY
    app    code
      app/helm.tf → app
      app/new.tf → app
      new power at app/helm.tf:2: the provider `hashicorp/helm`
      new power at app/new.tf:2: `file()` reads `/new`, which lies outside the repository
    ");
    let listed = checkout.terrace(&["layers", "--since", "main", "--json"]).json();
    assert_eq!(listed[0]["new_powers"][1]["kind"], "read");
}

const EMPTY_BACKEND: &str = "terraform {\n  backend \"s3\" {}\n}\n";

fn unsettled() -> Files {
    root("spaces", "spaces", "terraform.workspace") + file("partial/main.tf", EMPTY_BACKEND) + layer("sound", "v1")
}

#[test]
fn problems_are_shown_with_their_layers_and_fail_only_a_strict_check() {
    let checkout = Checkout::new(unsettled());

    assert_snapshot!(checkout.terrace(&["layers"]), @r"
    LAYER    FOUND BY
    partial  code
      problem: its backend lacks `bucket`, `key`; unless the server supplies that, add a `backend_config` rule to .terrace.yml
    sound    code
    spaces   code
      problem: its code depends on the workspace, and nothing says which workspaces it has; list them under `layers` in .terrace.yml, with `workspace: default` if that is the only one
    ");
    assert_eq!(checkout.terrace(&["layers", "--json", "sound"]).json()[0]["problems"], json!([]));
    checkout.terrace(&["check"]).succeeds();
    assert!(checkout.terrace(&["check", "--strict"]).fails().stderr.contains("2 of 3 layers"));
}

#[test]
fn check_fails_on_a_file_that_one_environment_lacks() {
    let layers = "layers: [{dir: app, environment: dev}, {dir: app, environment: prod}]\n";
    let checkout = Checkout::new(layer("app", "v1") + file("app/dev.tfvars", ""));

    for (setting, missing) in
        [("var_files: '{environment}.tfvars'", "app/prod.tfvars"), ("before_init: [[./fill.sh]]", "app/fill.sh")]
    {
        checkout.write(config(&format!("{layers}rules: [{{match: app, {setting}}}]")));
        assert!(checkout.terrace(&["check"]).fails().stderr.contains(&format!("error: a setting names `{missing}`")));
    }
}

#[test]
fn init_writes_the_open_questions_and_another_tools_rules_and_overwrites_nothing() {
    let told = "
        automerge: true
        delete_source_branch_on_merge: true
        projects: [{dir: sound, terraform_version: v1.9.8, apply_requirements: [approved, mergeable], workflow: loud}]
        workflows: {loud: {apply: {steps: [apply, {run: ./ring.sh}]}}}
    ";
    let checkout = Checkout::new(unsettled() + file("atlantis.yaml", told) + file("sound/old.tfvars", "gone = 1"));
    let printed = checkout.terrace(&["init", "--stdout"]).succeeds();
    assert_snapshot!(printed, @r#"
    # Terrace's settings. It finds 3 layers without them, as `terrace layers` shows, so only the rest belongs here.
    # Folders, workspaces, var files and order are read from atlantis.yaml. Before you delete that file, list under
    # `layers` whatever `terrace layers` shows no longer without it.

    # Entries here replace all that Terrace finds in their folder. Complete them, and take away the `#`.
    layers:
      # spaces: its code depends on the workspace, and nothing says which workspaces it has; list them under `layers` in
      # .terrace.yml, with `workspace: default` if that is the only one
      # - { dir: spaces, environment: <name>, workspace: <name> }
      # No layer reads sound/old.tfvars.
      # - { dir: sound, environment: old, var_files: [old.tfvars] }

    rules:
      - { match: "**", automerge: merge }
      - { match: sound, engine: terraform }
      - { match: sound, require: [checks_passed] }
      - { match: sound, version: "1.9.8" }
      # partial: its backend lacks `bucket`, `key`; unless the server supplies that, add a `backend_config` rule to
      # .terrace.yml
      # - { match: partial, backend_config: ["bucket=<value>", "key=<value>"] }

    # Not carried over. In place of a step there are `before_init`, `after_apply` and `checks`; who may approve is
    # up to CODEOWNERS and `approvers`.
    # - atlantis.yaml: `delete_source_branch_on_merge`
    # - atlantis.yaml: the reviews that `mergeable` takes from branch protection; set `approvals` if they are more than
    # one
    # - atlantis.yaml: the workflow `loud` runs `./ring.sh`
    "#);

    checkout.terrace_in("sound", &["init"]).succeeds();
    assert_eq!(fs::read_to_string(checkout.path().join(".terrace.yml")).unwrap(), printed.stdout);
    checkout.terrace(&["check"]).succeeds();

    checkout.write(config("# Ours"));
    checkout.terrace(&["init"]).fails();
    assert_eq!(fs::read_to_string(checkout.path().join(".terrace.yml")).unwrap().trim(), "# Ours");
}

#[test]
fn init_asks_for_no_fewer_approvals_than_terrateam_did() {
    let told = "apply_requirements: {checks: [{tag_query: prod, approved: {enabled: true, count: 2}}, {approved: {enabled: false}}]}";
    let checkout = Checkout::new(layer("app", "v1") + file(".terrateam/config.yml", told));

    assert!(checkout.terrace(&["init", "--stdout"]).stdout.contains("\n  - { match: \"**\", approvals: 2 }\n"));
}

#[test]
fn outside_a_repository_each_command_says_so_in_one_line() {
    let checkout = Checkout::new(file("notes.txt", "")).env("GIT_CEILING_DIRECTORIES", env!("CARGO_TARGET_TMPDIR"));
    fs::remove_dir_all(checkout.path().join(".git")).unwrap();

    for command in [&["layers"][..], &["check"], &["init"], &["owners", "a"], &["plan"], &["outdated"]] {
        let refusal = checkout.terrace(command).fails().stderr;
        assert_eq!(refusal, "error: `[checkout]` is not in a git repository; run this in a clone of yours\n");
    }
}
