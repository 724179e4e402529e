//! What reading the code means for a pull request, where the server's settings or the real Terragrunt have a part.

use crate::kit::{postgres::Database, prelude::*};

const OWNERS: &str = "* @acme/sre";

fn in_postgres(dir: &str) -> Files {
    file(
        &format!("{dir}/main.tf"),
        format!("terraform {{\n  backend \"pg\" {{}}\n}}\n\n{}", hcl::resource("main", "1")),
    )
}

#[test]
fn pg_layers_that_inherit_one_connection_are_blocked_and_one_that_is_given_another_is_planned() {
    let (world, shared, own) = (World::create(), Database::create(), Database::create());
    let connection = |database: &Database| {
        let (path, socket) = database.url.rsplit_once("?host=").unwrap();
        format!("host={socket} dbname={} user=terrace sslmode=disable", path.rsplit('/').next().unwrap())
    };
    let (_, socket) = own.url.rsplit_once("?host=").unwrap();
    let grant = format!("{{ env: {{ PG_CONN_STR: '{}' }} }}", connection(&own));
    let config = format!("credentials: [{{ match: own, plan: {grant}, apply: {grant} }}]");
    let launch = world.server().env("PG_CONN_STR", connection(&shared)).env("TERRACE_PASS_ENV", "PG_*");
    launch.env("TERRACE_SANDBOX_PATHS", format!("{socket}:rw")).config(&config).start();

    let pull = ALICE.opens(&world.repo(owners(OWNERS)), in_postgres("a") + in_postgres("b") + in_postgres("own"));

    pull.wait_statuses([("a", "blocked"), ("b", "blocked"), ("own", "needs approval")]);
}

#[test]
fn a_live_unit_that_is_excluded_keeps_its_resources_and_its_outputs_are_still_read() {
    let world = World::create();
    let dependency =
        "dependency \"db\" {\n  config_path = \"../db\"\n}\n\ninputs = {\n  db = dependency.db.outputs.value\n}\n";
    let app = |prefix: &str| hcl::root("app", "app", &format!("\"{prefix}-${{var.db}}\"")).with(hcl::variable("db"));
    let repo = world.deployed(owners(OWNERS) + layer("db", "v1") + file("db/terragrunt.hcl", ""));
    let exclude = "exclude {\n  if      = true\n  actions = [\"all_except_output\"]\n}\n";

    let pull =
        ALICE.opens(&repo, file("db/terragrunt.hcl", exclude) + app("new") + file("app/terragrunt.hcl", dependency));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull.wait_status("app", "applied");
    BOB.merges(&pull);
    world.settle();

    assert_eq!(pull.layers(), ["app"]);
    world.wait_value("app", "new-v1");
    assert!(!world.state("db").resources().is_empty() && repo.issues("db").is_empty());
}

#[test]
fn the_unit_of_a_stack_is_generated_planned_and_applied() {
    let world = World::create();
    let stack = |value: &str| {
        let unit = format!(
            "unit \"queue\" {{\n  source = \"../units/queue\"\n  path = \"queue\"\n  values = {{ size = \"{value}\" }}\n}}\n"
        );
        file("live/terragrunt.stack.hcl", unit)
    };
    let unit =
        "terraform {\n  source = \"${get_repo_root()}/modules/queue\"\n}\n\ninputs = {\n  size = values.size\n}\n";
    let module = hcl::root("modules/queue", "queue", "var.size").with(hcl::variable("size"));
    let module = module + config("ignore: [modules]");
    let repo = world.repo(owners(OWNERS) + module + file("units/queue/terragrunt.hcl", unit) + stack("small"));

    let pull = ALICE.opens(&repo, stack("large"));
    pull.wait_status("live/.terragrunt-stack/queue", "needs approval");
    BOB.approves(&pull);

    world.wait_value("queue", "large");
}

#[test]
fn another_tools_file_counts_as_the_default_branch_has_it() {
    let world = World::create();
    let told = |name: &str| {
        let steps = format!("[init, {{plan: {{extra_args: [-var-file, ../values/{name}.tfvars]}}}}]");
        file("atlantis.yaml", format!("projects: [{{dir: app}}]\nworkflows: {{default: {{plan: {{steps: {steps}}}}}}}"))
    };
    let app = |suffix: &str| hcl::root("app", "app", &format!("\"${{var.size}}{suffix}\"")).with(hcl::variable("size"));
    let values = [("values/one.tfvars", "size = \"merged\"\n"), ("values/two.tfvars", "size = \"proposed\"\n")];
    let repo = world.repo(owners(OWNERS) + app("") + told("one") + values);

    let pull = ALICE.opens(&repo, app("!") + told("two"));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);

    world.wait_value("app", "merged!");
}
