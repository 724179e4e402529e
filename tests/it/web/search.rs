//! The search for resources, on the dashboard and in the API.

use serde_json::{Value, json};

use super::{assert_holds, page_for, public::publicize, script_of, titled};
use crate::kit::prelude::*;

const SHOP: &str = "envs/prod/shop";

#[test]
fn a_resource_is_found_with_its_layer_and_its_last_change_by_those_who_may_know() {
    let world = World::create();
    let repo = world.repo(layer(SHOP, "v1") + layer("dns", "v1"));
    let pull = ALICE.proposes(&repo, layer(SHOP, "v1").with(hcl::resource("orders", "1")), titled("Take orders"));
    pull.wait_status(SHOP, "needs approval");
    BOB.approves(&pull);
    pull.wait_status(SHOP, "applied");
    world.settle();
    let get = script_of(&world, RITA);
    let items = |answer: Value| answer["items"].as_array().unwrap().clone();

    let orders = items(get("/resources?q=+ORDERS&utm_source=chat").json()).remove(0);
    assert_eq!(
        [&orders["address"], &orders["layer"], &orders["last_change"]["title"], &orders["last_change"]["number"]],
        [&json!("terraform_data.orders"), &json!(SHOP), &json!("Take orders"), &json!(1)]
    );
    let id = orders["id"].as_str().unwrap();
    assert_holds(
        &page_for(&world, RITA, &format!("/resources?q={id}")),
        &[
            &format!("terraform_data.orders {id} {SHOP} acme/infra Take orders #1 by alice"),
            "1 layer could not be searched",
        ],
    );
    assert_holds(&page_for(&world, RITA, &format!("/repos/acme/infra/layers/{SHOP}")), &["Resources 2", id]);
    assert_holds(&page_for(&world, RITA, "/resources?q=nothing"), &["No live resource matches"]);
    assert_eq!((get("/resources").status, get(&format!("/resources?q={}", "a".repeat(5000))).status), (400, 400));

    let first = get("/resources?q=terraform_data&limit=1").json();
    let second = get(first["next"].as_str().unwrap()).json();
    assert_eq!((&second["items"], &second["next"]), (&json!([orders]), &Value::Null));
    let first = get(&format!("/repos/acme/infra/layers/{SHOP}?limit=1")).json();
    assert_eq!(get(first["resources"]["next"].as_str().unwrap()).json()["resources"]["items"], json!([orders]));

    repo.grant(DAVE, Role::None);
    assert!(items(script_of(&world, DAVE)("/resources?q=orders").json()).is_empty());
    publicize(&repo);
    repo.grant(CAROL, Role::Read);
    let outsider = script_of(&world, CAROL);
    assert!(items(outsider(&format!("/resources?q={id}")).json()).is_empty());
    for path in ["/resources?q=orders", &format!("/repos/acme/infra/layers/{SHOP}")] {
        let seen = outsider(path).text() + &page_for(&world, CAROL, path);
        assert!(seen.contains("terraform_data.orders") && !seen.contains(id), "{seen}");
        assert_holds(&script_of(&world, BOB)(path).text(), &[id]);
    }
}
