//! The page of one layer.

use serde_json::json;

use super::{assert_holds, page_for, script_of, titled};
use crate::kit::prelude::*;

#[test]
fn a_layers_page_has_its_code_its_rules_its_neighbours_and_its_past() {
    let world = World::create();
    // The web role has no copy of the repository until a page needs one.
    world.server().role("web").config("emergency: ['@acme/on-call']").start();
    world.server().role("worker").config("emergency: ['@acme/on-call']").start();
    let network = |value| layer("network", value).with(hcl::uses("zones", "../modules/zones"));
    let governed = owners("* @acme/dev\n/network/ @acme/sre")
        + rules(["{match: network, max_plan_age: 2h, approvers: ['@bob'], env: {TF_VAR_unused: not-for-pages}}"]);
    let repo =
        world.repo(network("v1") + hcl::module("modules/zones", "a") + hcl::reader("shop", "network") + governed);
    let pull = ALICE.proposes(&repo, network("v2") + layer("new", "v1"), titled("Add a zone"));
    pull.wait_statuses([("network", "needs approval"), ("new", "needs approval")]);
    BOB.commands(&pull, "approve network");
    pull.wait_status("network", "applied");
    OLGA.commands(&pull, "terrace freeze network the sale is on");
    world.settle();

    let page = page_for(&world, RITA, "/repos/acme/infra/layers/network");
    assert_holds(
        &page,
        &[
            "Owners @acme/sre CODEOWNERS line 2",
            "modules/zones/main.tf through module modules/zones",
            "network/main.tf its own code",
            "Terrace found this layer by:",
            "approvers @bob max_plan_age 2h",
            "approvals 1 (default)",
            "Its outputs are read by shop",
            "by Add a zone #1 by alice . No other change can apply",
            "by olga: the sale is on",
            "Apply applied Add a zone",
            "terrace state get acme/infra network",
        ],
    );
    let get = script_of(&world, RITA);
    let network = get("/repos/acme/infra/layers/network").json();
    assert!(!(page + &network.to_string()).contains("not-for-pages"));
    let by_state = get(&format!("/repos/acme/infra/layers/{}", network["state"].as_str().unwrap())).json();
    assert_eq!((&by_state["name"], by_state["backups"].as_array().unwrap().len()), (&json!("network"), 1));
    assert_holds(&page_for(&world, RITA, "/repos/acme/infra/layers/shop"), &["It reads the outputs of network"]);
    assert_holds(&page_for(&world, RITA, "/repos/acme/infra/layers/new"), &["Not on main", "Add a zone #1 by alice"]);
    assert_eq!(get("/repos/acme/infra/layers/nothing").status, 404);
}

#[test]
fn a_layer_that_only_a_pull_request_has_gets_a_page_too() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    ALICE.proposes(&repo, layer("new", "v1"), titled("Start anew")).wait_status("new", "needs approval");

    let state = script_of(&world, RITA)("/attention").json()["items"][0]["state"].take();
    let page = page_for(&world, RITA, &format!("/repos/acme/infra/layers/{}", state.as_str().unwrap()));

    assert_holds(&page, &["new absent", "Start anew #1 by alice needs approval", "Plan planned"]);
}
