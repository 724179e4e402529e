//! The pools on the dashboard.

use serde_json::json;

use super::{assert_holds, page_for, script_of, titled};
use crate::kit::prelude::*;

const TOKEN: &str = "the-token-of-the-pool-named-inner";

#[test]
fn a_pool_shows_its_runners_and_its_queue_to_those_whose_repositories_it_serves() {
    let world = World::create();
    let pools = format!(
        "pools: [{{name: vault, repos: acme/payroll, token: {TOKEN}-2}}, {{name: inner, repos: acme/*, token: {TOKEN}}}]"
    );
    let server = world.server().config(&pools).start();
    let repo = world.repo(layer("app", "v1"));
    let payroll = world.install(world.create_repo("acme/payroll", layer("salaries", "v1")));
    payroll.grant(RITA, Role::None);
    ALICE.opens(&payroll, layer("salaries", "v2")).wait_status("salaries", "queued");
    let pull = ALICE.proposes(&repo, layer("app", "v2"), titled("Grow the app"));
    pull.wait_status("app", "queued");

    let (home, page) = (page_for(&world, RITA, "/"), page_for(&world, RITA, "/pools"));
    assert_holds(&home, &["inner no runner its runs wait 1 queued", "app queued for a runner of the pool inner"]);
    assert_holds(&page, &["No runner is connected", "app acme/infra plan queued Grow the app #1 by alice"]);
    let ritas = home + &page + &script_of(&world, RITA)("/pools").text();
    assert!(!["vault", "payroll", "salaries"].iter().any(|name| ritas.contains(name)), "{ritas}");
    assert_holds(&page_for(&world, BOB, "/pools"), &["vault", "salaries acme/payroll plan queued"]);

    world.runner(server.url(), TOKEN).spawn();
    pull.wait_status("app", "needs approval");

    let pool = script_of(&world, RITA)("/pools").json()[0].take();
    assert_eq!(["connected", "queued", "runs"].map(|field| &pool[field]), [&json!(1), &json!(0), &json!([])]);
    assert_holds(&page_for(&world, RITA, "/pools"), &["1 runner", pool["runners"][0].as_str().unwrap()]);

    // Anyone with an account can read a public repository, and is not told the names of hosts.
    super::public::publicize(&repo);
    payroll.grant(DAVE, Role::None);
    repo.grant(DAVE, Role::Read);
    let pool = script_of(&world, DAVE)("/pools").json()[0].take();
    assert_eq!((&pool["connected"], &pool["runners"]), (&json!(1), &json!([])));
}
