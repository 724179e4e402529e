//! What a unit's `errors` block may not do to an apply.

use super::{OWNERS, script};
use crate::kit::prelude::*;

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
