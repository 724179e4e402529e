//! What someone with a pool's token can ask of the server, and what is made of their results.

use std::time::Duration;

use terrace::{
    dispatch::{
        Call, Target,
        code::{Files as Wanted, GetLayer, GetMirror},
        credentials::GetCredentials,
        queue::{Assignment, Claim, Heartbeat},
        results::{Attachment, End, GetSavedPlan},
    },
    pools::Client,
    run::{Outcome, PlanSummary},
    settings::Phase,
};

use super::*;
use crate::kit::wait::block_on;

fn join(server: &Server, token: &str) -> Client {
    let client = Client::new(server.url().parse().unwrap(), token.into()).unwrap();
    block_on(client.send(&Heartbeat { description: "impostor".into(), seen: None })).unwrap();
    client
}

fn claim(client: &Client) -> Assignment {
    wait_for("a run to claim", || block_on(client.send(&Claim)).unwrap())
}

#[track_caller]
fn refusal<C: Call>(client: &Client, call: C) -> String {
    block_on(client.send(&call)).err().expect("it was answered").to_string()
}

fn credentials(layer: Target, phase: Phase) -> GetCredentials {
    GetCredentials { layer, phase, timeout: Duration::ZERO }
}

#[test]
fn a_token_gets_its_own_runs_share_and_nothing_else() {
    let world = World::create();
    let rest = format!(
        "  - {{ name: outer, match: dev, token: {OTHER_TOKEN} }}\n\
         credentials: [{{ plan: {{ env: {{ KEY: reads }} }}, apply: {{ env: {{ KEY: writes }} }} }}]"
    );
    let server = server(&world, "", &rest).env("TERRACE_LEASE_SECONDS", 600).start();
    let repo = world.repo(layer(APP, "v1") + layer(STAGING, "v1"));
    world.install(world.create_repo("acme/secrets", []));
    ALICE.opens(&repo, layer(APP, "v2")).wait_status(APP, "queued");
    assert!(block_on(join(&server, OTHER_TOKEN).send(&Claim)).unwrap().is_none());

    let pool = join(&server, TOKEN);
    let run = pool.with_token(&claim(&pool).token);
    let staging = || Target::Neighbour(STAGING.to_owned().into());

    assert_eq!(block_on(run.send(&credentials(Target::Own, Phase::Plan))).unwrap().env["KEY"], "reads");
    assert!(block_on(run.send(&GetMirror("acme/secrets".into()))).unwrap().is_none());
    assert_snapshot!(
        [
            refusal(&run, credentials(Target::Own, Phase::Apply)),
            refusal(&run, credentials(staging(), Phase::Plan)),
            refusal(&run, GetLayer(staging())),
            refusal(&run, Wanted::LeftOut(vec![format!("{STAGING}/main.tf")])),
            refusal(&run, GetSavedPlan),
            refusal(&run, Claim),
            refusal(&pool, GetLayer(Target::Own)),
        ]
        .join("\n"),
        @r"
    this run destroys no layer
    this run destroys no layer
    this run destroys no layer
    `envs/staging/app/main.tf` is none of the layer's files
    this run is no apply
    the server refuses this runner's token
    the server refuses this runner's token
    "
    );
}

#[test]
fn a_result_that_does_not_fit_its_run_fails_the_run_and_ends_its_token() {
    let world = World::create();
    let server = server(&world, "", "").env("TERRACE_LEASE_SECONDS", 600).start();
    let (pull, pool) = (ALICE.opens(&world.repo([]), layer(APP, "v1")), join(&server, TOKEN));
    let plan = |fingerprint: &str| {
        let summary = serde_json::json!({
            "fingerprint": fingerprint, "losses": [], "holds_expiring_token": false, "engine": "tofu", "checks": [],
            "changes": { "groups": [], "runs_actions": false, "modules_may_act": false },
            "counts": terrace::run::Counts::default(), "cost": null,
        });
        Outcome::Planned(serde_json::from_value::<PlanSummary>(summary).unwrap())
    };
    let garbage = Attachment::Plan { text: String::new(), bundle: Arc::new(b"garbage".to_vec().into()) };

    for (end, fault) in [
        (End(Outcome::Applied { warnings: Vec::new() }, Attachment::Nothing), "not how this kind of run can end"),
        (End(plan("<script>"), garbage.clone()), "its fingerprint is no hash"),
        (End(plan(&"a".repeat(64)), Attachment::Nothing), "comes without the saved plan"),
        (End(plan(&"a".repeat(64)), garbage), "its saved plan cannot be read"),
    ] {
        let run = pool.with_token(&claim(&pool).token);
        block_on(run.send(&end)).unwrap();
        pull.wait_showing(APP, "failed", fault);
        assert_eq!(
            refusal(&run, credentials(Target::Own, Phase::Plan)),
            "the run is over, or has gone to another runner"
        );
        BOB.commands(&pull, "terrace plan");
    }
    assert_eq!(world.database.count("SELECT count(*) FROM plans"), 0);
}
