//! When a plan goes without `init`, and when it must not.

use super::{APP, apply, logs, planned};
use crate::kit::{files::link, prelude::*};

/// A layer whose backend has a file of its own.
fn split_layer(state: &str, value: &str) -> Files {
    let main = hcl::resource("main", &hcl::quoted(value)) + "\n" + &hcl::output("value", "terraform_data.main.input");
    file(&format!("{APP}/backend.tf"), hcl::backend(state)) + file(&format!("{APP}/main.tf"), main)
}

fn inits(world: &World) -> usize {
    logs(world).lines().filter(|line| line.starts_with("$ ") && line.contains(" init")).count()
}

#[test]
fn a_second_push_needs_no_init_and_its_plan_applies() {
    let world = World::create();
    let pull = planned(&world.repo(split_layer(APP, "v1")), split_layer(APP, "v2"));

    ALICE.pushes(&pull, split_layer(APP, "v3"));
    pull.wait_showing(APP, "needs approval", "v3");

    assert_eq!(inits(&world), 1);
    apply(&pull);
    assert_eq!(world.state(APP).value(), Some("v3"));
}

#[test]
fn a_new_module_or_provider_has_the_layer_initialised_again() {
    let world = World::create();
    let pull = planned(&world.repo(split_layer(APP, "v1")), split_layer(APP, "v2"));

    ALICE.pushes(
        &pull,
        hcl::module("modules/m", "inner") + file(&format!("{APP}/m.tf"), hcl::uses("m", "../../../modules/m")),
    );
    pull.wait_showing(APP, "needs approval", "module.m");
    ALICE.says(&pull, "terrace plan").accepted();
    world.settle();
    ALICE.pushes(&pull, file(&format!("{APP}/id.tf"), "resource \"random_id\" \"it\" {\n  byte_length = 2\n}\n"));
    pull.wait_showing(APP, "needs approval", "random_id.it");

    assert_eq!(inits(&world), 4);
    apply(&pull);
}

#[test]
fn another_backend_is_never_given_the_files_of_the_first() {
    let world = World::create();
    let repo = world.repo(split_layer(APP, "v1"));
    planned(&repo, split_layer("elsewhere", "v2"));

    apply(&planned(&repo, split_layer(APP, "v3")));

    assert_eq!((inits(&world), world.applies("elsewhere")), (2, 0));
    assert_eq!(world.state(APP).value(), Some("v3"));
}

#[test]
fn nothing_is_kept_from_code_whose_powers_were_not_judged() {
    let world = World::create();
    let repo = world.repo(split_layer(APP, "v1") + rules(["{match: '**', go_ahead: false}"]));
    planned(&repo, split_layer(APP, "v2"));

    planned(&repo, split_layer(APP, "v3"));

    assert_eq!(inits(&world), 2);
}

#[test]
fn a_link_to_another_module_is_followed() {
    let world = World::create();
    let modules = ["one", "two"].map(|name| hcl::module(&format!("{APP}/modules/{name}"), name));
    let current = |name| link(&format!("{APP}/modules/current"), name);
    let caller = file(&format!("{APP}/m.tf"), hcl::uses("m", "./modules/current"));
    let repo = world.repo(split_layer(APP, "v1") + modules.into_iter().collect::<Files>() + caller + current("one"));
    planned(&repo, split_layer(APP, "v2"));

    ALICE.opens(&repo, current("two")).wait_showing(APP, "needs approval", "\"two\"");

    assert_eq!(inits(&world), 2);
}

#[test]
fn flags_from_the_environment_may_name_any_file_so_init_always_runs() {
    let world = World::create();
    let flags = rules(["{match: '**', env: {TF_CLI_ARGS_init: -backend-config=more.hcl}}"]);
    let repo = world.repo(split_layer(APP, "v1") + file(&format!("{APP}/more.hcl"), "") + flags);
    planned(&repo, split_layer(APP, "v2"));

    planned(&repo, split_layer(APP, "v3"));

    assert_eq!(inits(&world), 2);
}
