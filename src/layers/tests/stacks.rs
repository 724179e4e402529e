//! The units that Terragrunt's stacks generate.

use super::*;

const ROOT: &str =
    "remote_state {\n  backend = \"s3\"\n  config = { bucket = \"b\", key = path_relative_to_include() }\n}\n";

fn component(kind: &str, name: &str, source: &str, values: &str) -> String {
    format!("{kind} \"{name}\" {{\n  source = \"{source}\"\n  path = \"{name}\"\n  values = {{ {values} }}\n}}\n")
}

fn catalog() -> Repo {
    let unit = "include {\n  path = find_in_parent_folders(\"root.hcl\")\n}\nterraform {\n  source = \"${get_repo_root()}/modules/any\"\n}\n";
    let reader = format!("{unit}dependency \"net\" {{\n  config_path = values.net\n}}\n");
    let units = component("unit", "net", "${get_repo_root()}/units/net", "")
        + &component("unit", "app", "${get_repo_root()}/units/app", "net = values.base");
    repo()
        .file("root.hcl", ROOT)
        .file("units/net/terragrunt.hcl", unit)
        .file("units/app/terragrunt.hcl", reader)
        .file("stacks/shop/terragrunt.stack.hcl", units)
        .files("modules/any/main.tf")
}

#[test]
fn the_units_of_nested_stacks_are_layers_that_read_the_files_that_they_are_copied_from() {
    let repo =
        catalog().file("prod/terragrunt.stack.hcl", component("stack", "shop", "../stacks/shop", "base = \"../net\""));
    let [net, app] = ["net", "app"].map(|name| format!("prod/.terragrunt-stack/shop/.terragrunt-stack/{name}"));

    assert_eq!(repo.order(), [format!("{app} < {net}")]);
    assert_eq!(repo.names(), [&*net, &*app]);
    assert_eq!(
        repo.reads(&net),
        "prod/terragrunt.stack.hcl root.hcl stacks/shop/terragrunt.stack.hcl units/net/terragrunt.hcl"
    );
    let layer = repo.layer(&net);
    assert_eq!((layer.environment.as_deref(), &layer.faults[..]), (Some("prod"), &[][..]));
    assert!(layer.checkout(&repo.tree).contains(&"units/app/terragrunt.hcl".to_owned()), "generating needs all units");
}

#[test]
fn a_unit_from_elsewhere_is_a_layer_that_reads_what_it_may_include() {
    let repo = repo()
        .file("root.hcl", ROOT)
        .file("prod/terragrunt.stack.hcl", component("unit", "db", "git::https://example.com/a.git//db", ""));

    assert_eq!(repo.reads("prod/.terragrunt-stack/db"), "prod/terragrunt.stack.hcl root.hcl");
    assert_eq!(repo.layer("prod/.terragrunt-stack/db").faults, []);
}

#[test]
fn a_stack_that_generates_itself_ends() {
    let again = component("stack", "again", "${get_repo_root()}/loop", "");
    let repo =
        repo().root("app", "").file("live/terragrunt.stack.hcl", &again).file("loop/terragrunt.stack.hcl", &again);

    assert_eq!(repo.names(), ["app"]);
}
