//! Layers that another tool's file declares.

use super::*;

fn app() -> Repo {
    repo().root("app", VARIABLE).root("net", "").file("app/x.tfvars", "size = 1").file("app/y.tfvars", "size = 2")
}

#[test]
fn atlantis_selects_a_workspace_and_adds_its_var_file_in_its_own_plan_step_only() {
    let told = "
        projects:
          - { dir: ./app/, workspace: live }
          - { dir: app, workspace: eu, workflow: by-hand }
          - { dir: net, workspace: 1, workflow: selecting }
        workflows:
          by-hand: { plan: { steps: [{ env: { name: F, command: 'echo x' } }, { run: 'terraform plan -var-file $F.tfvars -var a=$WORKSPACE' }] } }
          selecting: { plan: { steps: [{ run: 'terraform${ATLANTIS_TERRAFORM_VERSION} workspace select $WORKSPACE; terraform plan' }] } }
    ";
    let repo = app().files("app/env/live.tfvars app/env/eu.tfvars").file("atlantis.yaml", told);

    assert_eq!(repo.found(), ["app:live env/live.tfvars | @live", "app:x x.tfvars |", "net | @1"]);
    assert_eq!(repo.layer("app:x").settings.env["TF_VAR_a"], "eu");
    assert_eq!(repo.layer("net").evidence, ["atlantis.yaml"]);
}

#[test]
fn a_workflow_that_only_the_server_knows_is_completed_from_the_files() {
    let told = "projects: [{dir: app, workspace: dev, workflow: ours}, {dir: app, workspace: prod, workflow: ours}]";
    let repo = repo().open_root("app").file("atlantis.yaml", told);
    let repo =
        ["dev", "prod", "old"].iter().fold(repo, |repo, name| repo.file(&format!("app/{name}.tfvars"), "size = 1"));
    assert_eq!(repo.found(), ["app:dev dev.tfvars | @dev", "app:prod prod.tfvars | @prod"]);

    let with_states = ["dev", "prod"]
        .iter()
        .fold(repo, |repo, name| repo.file(&format!("app/{name}.hcl"), format!("bucket = \"b\"\nkey = \"{name}\"")));
    assert_eq!(with_states.found(), ["app:dev dev.tfvars | dev.hcl", "app:prod prod.tfvars | prod.hcl"]);
}

#[test]
fn each_tool_gives_var_files_workspaces_inputs_and_order() {
    let files = [
        (
            "atlantis.yaml",
            "\u{feff}projects:\r\n- {name: n, dir: net}\r\n- {dir: app, workspace: live, workflow: w, depends_on: [n], autoplan: {when_modified: ['../**/*.tf', '../charts/**', '!../charts/old.yml']}}\r\n\
             workflows: {w: {plan: {steps: [init, {plan: {extra_args: [-var-file, x.tfvars]}}]}}}",
        ),
        (
            "digger.yml",
            "projects:\n- {name: n, dir: net}\n- {name: a, dir: app, workspace: live, workflow: w, depends_on: [n], include_patterns: ['charts/**'], exclude_patterns: ['../charts/old.yml']}\n\
             workflows: {w: {plan: {steps: [init, {plan: null, extra_args: ['-var-file=x.tfvars']}]}}}",
        ),
        (
            ".terrateam/config.yml",
            "dirs:\n  'a*':\n    tags: [web]\n    workspaces: {live: {tags: [x]}}\n    when_modified: {depends_on: 'relative_dir:../net', file_patterns: ['${DIR}/*.tf', 'charts/*', '!charts/old.yml']}\n\
             workflows:\n- {tag_query: 'web and not x'}\n- {tag_query: '(db or web) app in dir', plan: [{type: env, name: F, cmd: [echo, x]}, {type: init}, {type: plan, extra_args: ['-var-file=${F}.tfvars']}]}",
        ),
    ];
    for (file, told) in files {
        let repo = app().files("charts/shop.yml charts/old.yml").file(file, told);
        assert_eq!(repo.found(), ["app x.tfvars | @live", "net |"], "{file}");
        assert_eq!(repo.reads("app"), "app/x.tfvars charts/shop.yml", "{file}");
        assert_eq!(repo.order(), ["app < net"], "{file}");
    }
}

#[test]
fn a_declared_folder_is_a_layer_and_one_that_is_left_out_stays_one() {
    let repo = app().files("bare/main.tf").file("atlantis.yaml", "projects: [{dir: bare}, {dir: gone}, {dir: ../up}]");

    assert_eq!(repo.names(), ["app", "bare", "net"]);
    assert_eq!(repo.config("ignore: [bare]").names(), ["app", "net"]);
}

#[test]
fn terrace_s_own_file_outranks_another_tool_s() {
    let repo = app().file("atlantis.yaml", "projects: [{dir: app, workspace: live}]");

    assert_eq!(repo.clone().config("layers: [{dir: app}]").found()[0], "app |");
    assert_eq!(repo.config("rules: [{match: app, var_files: y.tfvars}]").found()[0], "app y.tfvars | @live");
}

#[test]
fn hundreds_of_projects_may_share_one_anchor() {
    let projects: String = (0..300).map(|n| format!("- {{<<: *base, workspace: w{n}}}\n")).collect();
    let repo = repo().root("app", "").file("atlantis.yaml", format!("base: &base {{dir: app}}\nprojects:\n{projects}"));

    assert_eq!(repo.names().len(), 300);
}

#[test]
fn a_file_that_cannot_be_understood_is_a_note_and_hides_no_layer() {
    for text in ["projects: [", "just words", "\0"] {
        let catalog = repo().root("app", "").file("atlantis.yaml", text).discover().unwrap();
        assert!(catalog.get("app").is_some() && catalog.notes[0].contains("atlantis.yaml"), "{text}");
    }
    assert_eq!(repo().root("app", "").file("digger.yml", "projects: {a: [1]}\nworkflows: 3").names(), ["app"]);
}

#[test]
fn what_cannot_be_taken_over_from_a_workflow_is_a_problem() {
    let problems = |init: &str, plan: &str| {
        let steps = format!("[{{init: {{extra_args: [{init}]}}}}, {{plan: {{extra_args: [{plan}]}}}}]");
        let file = format!(
            "version: 3\nprojects: [{{dir: app, workflow: own}}]\nworkflows: {{own: {{plan: {{steps: {steps}}}}}}}"
        );
        let repo = repo().root("app", VARIABLE).file("app/terraform.tfvars", "size = 1").file("atlantis.yaml", file);
        repo.layer("app").problems
    };

    assert_eq!(problems("-backend-config=key=$BASE_REPO_NAME", ""), [Problem::IncompleteBackend(vec!["key"])]);
    assert_eq!(problems("", "-var, size=2"), [Problem::OutrankedVariables(vec!["size".into()])]);
}
