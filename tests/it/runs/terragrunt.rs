//! Runs of Terragrunt units: their inputs, their own arguments, and what an `errors` block may not do to an apply.

use super::{OWNERS, script};
use crate::kit::{prelude::*, tools};

fn approved(world: &World, errors: &str, resource: String) -> Pull {
    let unit = layer("app", "v1").with(resource) + file("app/terragrunt.hcl", format!("errors {{\n{errors}}}\n"));
    let pull = ALICE.opens(&world.repo(owners(OWNERS)), unit);
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull
}

#[test]
fn an_apply_whose_error_is_ignored_has_still_failed() {
    let world = World::create();
    let ignore = "  ignore \"all\" {\n    ignorable_errors = [\".*\"]\n  }\n";

    let pull = approved(&world, ignore, script("fails", "exit 1"));

    pull.wait_status("app", "apply failed");
}

#[test]
fn an_apply_is_not_retried() {
    let world = World::create();
    let created = world.gate("created");
    created.open();
    world.backend.trap("POST", "app", usize::MAX).fail();
    let retry = "  retry \"all\" {\n    retryable_errors   = [\".*\"]\n    max_attempts       = 3\n    sleep_interval_sec = 1\n  }\n";

    let pull = approved(&world, retry, created.in_apply());

    pull.wait_status("app", "apply failed");
    assert_eq!(created.arrivals(), 1);
}

/// The unit `app`, whose output `value` is its input `size`.
fn unit(configuration: &str) -> Files {
    let source = hcl::root("service", "app", "var.size").with(hcl::variable("size"));
    source + file("app/terragrunt.hcl", configuration) + file(".terrace.yml", "ignore: [service]\n")
}

fn terraform_block(settings: &str) -> String {
    format!("terraform {{\n  source = \"../service\"\n{settings}}}\n\ninputs = {{ size = \"small\" }}\n")
}

fn extra_arguments(commands: &str, arguments: &str) -> String {
    format!("  extra_arguments \"own\" {{\n    commands  = {commands}\n    arguments = {arguments}\n  }}\n")
}

fn opened(world: &World, configuration: &str) -> Pull {
    ALICE.opens(&world.repo(unit("") + owners(OWNERS)), unit(configuration))
}

#[test]
fn inputs_are_applied_as_they_were_planned() {
    let differs_each_time = terraform_block("").replace("\"small\"", "\"made-${uuid()}\"");
    let only_for_plan = terraform_block(&extra_arguments(r#"["plan", "apply"]"#, r#"["-var=size=large"]"#));
    for (configuration, start) in [(differs_each_time, "made-"), (only_for_plan, "large")] {
        let world = World::create();
        let pull = opened(&world, &configuration);
        pull.wait_status("app", "needs approval");
        let shown = pull.summary();

        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        let state = world.state("app");
        assert!(state.value().is_some_and(|value| value.starts_with(start) && shown.contains(value)), "{state:?}");
    }
}

#[test]
fn an_apply_gets_the_units_own_variables_if_they_are_ephemeral_or_written_as_two_words() {
    let arguments = r#"["-var", "size=large", "-var-file", "token.tfvars"]"#;
    let in_place = format!("terraform {{\n{}}}\n", extra_arguments(r#"["plan", "apply"]"#, arguments));
    let code = hcl::root("app", "app", "var.size").with(hcl::variable("size"));
    let code = code.with("variable \"token\" {\n  ephemeral = true\n}\n");
    let files = code + file("app/token.tfvars", "token = \"secret\"\n") + file("app/terragrunt.hcl", in_place);
    for release in ["terragrunt-0.79.3", "opentofu-1.11.5"] {
        let world = World::create();
        world.server().env("PATH", tools::path_with(release)).start();
        let pull = ALICE.opens(&world.repo(owners(OWNERS)), files.clone());
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        world.wait_value("app", "large");
    }
}

#[test]
fn variables_that_a_saved_plan_cannot_be_applied_with_are_refused_before_the_approval() {
    for (commands, arguments, cause) in [
        (r#"["plan", "apply"]"#, r#"["-var", "size=large"]"#, "its value as two words"),
        (r#"["apply"]"#, r#"["-var=size=large"]"#, "give variables to `apply` and none to `plan`"),
    ] {
        let world = World::create();
        world.server().env("PATH", tools::path_with("opentofu-1.9.1")).start();

        opened(&world, &terraform_block(&extra_arguments(commands, arguments))).wait_showing("app", "failed", cause);
    }
}

#[test]
fn a_unit_that_saves_its_own_plan_finds_it_where_it_expects() {
    for out in ["${get_terragrunt_dir()}/kept.plan", "kept.plan"] {
        let world = World::create();
        let hook = format!(
            "  after_hook \"scan\" {{\n    commands = [\"plan\"]\n    execute  = [\"test\", \"-s\", \"{out}\"]\n  }}\n"
        );
        let pull =
            opened(&world, &terraform_block(&(extra_arguments("[\"plan\"]", &format!("[\"-out={out}\"]")) + &hook)));
        pull.wait_status("app", "blocked");
        BOB.commands(&pull, "terrace plan");
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        world.wait_value("app", "small");
    }
}

#[test]
fn a_file_of_the_source_that_a_hook_rewrote_while_planning_is_applied_as_the_hook_left_it() {
    let world = World::create();
    let hook = "  before_hook \"build\" {\n    commands = [\"plan\"]\n    execute  = [\"sh\", \"-c\", \"echo built >artifact\"]\n  }\n";
    let source =
        file("service/artifact", "placeholder") + file("service/uses.tf", script("uses", "grep built artifact"));
    let pull = ALICE.opens(&world.repo(unit("") + source + owners(OWNERS)), unit(&terraform_block(hook)));
    pull.wait_status("app", "blocked");
    BOB.commands(&pull, "terrace plan");
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "applied");
}

#[test]
fn a_unit_that_saves_its_plan_outside_the_run_is_told_why_not() {
    let world = World::create();

    let pull = opened(&world, &terraform_block(&extra_arguments("[\"plan\"]", r#"["-out", "/var/plan"]"#)));

    pull.wait_showing("app", "failed", "`-out=/var/plan`, which lies outside the run's folder");
}

#[test]
fn an_older_terragrunt_works_or_is_named_as_too_old() {
    let (world, older) = (World::create(), World::create());
    world.server().env("PATH", tools::path_with("terragrunt-0.79.3")).start();
    older.server().env("PATH", tools::path_with("terragrunt-0.67.16")).start();

    opened(&older, &terraform_block("")).wait_showing("app", "failed", "too old: Terrace needs 0.77.22 or later");
    let pull = opened(&world, &terraform_block(""));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    world.wait_value("app", "small");
}
