//! `make test-cloud`: the main job with the real AWS provider and the `s3` backend, against moto on loopback.
//! Runs sign in as the roles that `terrace credentials aws` makes there.
//!
//! `infra/` has a network layer and an application layer that reads it, each in two environments. Every plan and apply
//! starts a provider of over a gigabyte, so this is one story with as few runs as it can have.
#![expect(clippy::unwrap_used, reason = "a panic is how the test fails")]

mod gateway;
mod iam;
#[path = "../kit/mod.rs"]
pub mod kit;
mod moto;
mod printed;
mod quick_start;

use std::{collections::BTreeMap, time::Instant};

use gateway::{Call, Gateway, Phase};
use kit::{prelude::*, tools};
use moto::Moto;
use printed::Providers;

const PUBLIC_URL: &str = "https://terrace.acme.example";
const BUCKET: &str = "acme-state";
const NETWORK_STAGING: &str = "network:staging";
const NETWORK_PROD: &str = "network:prod";
const APP_STAGING: &str = "app:staging";
const APP_PROD: &str = "app:prod";

fn main() {
    let (start, moto, providers) = (Instant::now(), Moto::start(), Providers::installed());
    let passed = |step: &str| println!("{:4} s  {step}", start.elapsed().as_secs());
    moto.create_bucket(BUCKET);
    printed::validate("azure", &providers);
    printed::validate("google", &providers);
    passed("The code for Azure and Google Cloud is valid.");
    let credentials = printed::apply_for_aws(&moto, &providers);
    passed("The code for AWS made the trust and both roles.");

    let gateway = Gateway::before(&moto);
    let world = World::create();
    let server = gateway.variables().into_iter().fold(world.server(), |server, (name, value)| server.env(name, value));
    let server = server.env("TERRACE_PASS_ENV", "AWS_*").env("TF_CLI_CONFIG_FILE", providers.cli_config());
    server.env("TERRACE_PUBLIC_URL", PUBLIC_URL).config(&credentials).start();
    let repo = world.repo(owners("* @acme/sre"));

    create_both_environments(&repo, &moto);
    passed("A pull request created both environments.");
    revert_drift_in_production(&repo, &moto);
    passed("Drift in production was found and reverted.");
    destroy_staging(&repo, &moto);
    passed("A pull request destroyed staging.");

    world.settle();
    assert_eq!(gateway.denied(), [""; 0]);
    assert_plans_read_with_their_own_role(&gateway.allowed());
    assert_applies_wrote_under_the_lock(&gateway.allowed());
    let states = ["prod/app.tfstate", "prod/network.tfstate", "staging/app.tfstate", "staging/network.tfstate"];
    assert_eq!(moto.keys_in(BUCKET), states, "no lock is left");
    assert_eq!(world.database.count("SELECT count(*) FROM backups"), 7, "each apply left a backup");
    passed("Plans only read, and each apply held its state's lock.");

    quick_start::a_hostile_draft_does_no_harm(&moto, &providers);
    passed("Under the quick start, a hostile draft deleted, wrote and showed nothing.");
}

fn create_both_environments(repo: &Repo, moto: &Moto) {
    let pull = ALICE.opens(repo, Files::read(&tools::project("tests/cloud/infra")));
    // The provider is new to the repository, so the plans wait for a go-ahead.
    pull.wait_check("terrace/plan", "action_required");
    BOB.commands(&pull, "terrace plan");
    wait_all(&pull, &[NETWORK_STAGING, NETWORK_PROD], "needs approval", "+1 ~0 -0");
    wait_all(&pull, &[APP_STAGING, APP_PROD], "waiting", "");
    assert_eq!((moto.vpc("staging"), moto.vpc("prod")), (None, None));
    assert_eq!(moto.keys_in(BUCKET), [""; 0]);

    BOB.approves(&pull);
    wait_all(&pull, &[APP_STAGING, APP_PROD], "needs approval", "+1 ~0 -0");
    assert_eq!((moto.security_group("app-staging"), moto.security_group("app-prod")), (None, None));
    BOB.approves(&pull);
    wait_all(&pull, &[NETWORK_STAGING, NETWORK_PROD, APP_STAGING, APP_PROD], "applied", "+1 ~0 -0");
    pull.wait_check("terrace/apply", "success");
    ALICE.merges(&pull);

    assert_exists(moto, "staging", "10.1.0.0/16", 8080);
    assert_exists(moto, "prod", "10.2.0.0/16", 443);
}

fn revert_drift_in_production(repo: &Repo, moto: &Moto) {
    moto.open_ssh_to_the_world(&moto.security_group("app-prod").unwrap());
    ALICE.pushes_to(repo, "main", rules([&format!("{{match: '{APP_PROD}', drift: '*/30 * * * * *'}}")]));

    let issue = repo.wait_issue(APP_PROD);
    wait_all(&issue, &[APP_PROD], "needs approval", "+0 ~1 -0");
    assert!(issue.issue().labels.contains("drift") && issue.summary().contains("0.0.0.0/0"));
    assert_eq!(moto.security_group("app-prod").unwrap().open_ports, [22, 443]);

    BOB.approves(&issue);
    issue.wait_closed();
    ALICE.pushes_to(repo, "main", removed(".terrace.yml"));
    assert_exists(moto, "prod", "10.2.0.0/16", 443);
}

fn destroy_staging(repo: &Repo, moto: &Moto) {
    let files = ["network", "app"]
        .map(|dir| removed(&format!("{dir}/env/staging.tfvars")) + removed(&format!("{dir}/env/staging.s3.tfbackend")));
    let pull = ALICE.opens(repo, Files::from_iter(files));
    pull.wait_statuses([(NETWORK_STAGING, "blocked"), (APP_STAGING, "blocked")]);

    ALICE.commands(&pull, &format!("terrace plan --destroy {NETWORK_STAGING} {APP_STAGING}"));
    wait_all(&pull, &[NETWORK_STAGING, APP_STAGING], "needs approval", "+0 ~0 -1");
    assert_exists(moto, "staging", "10.1.0.0/16", 8080);
    BOB.commands(&pull, &format!("approve {NETWORK_STAGING} {APP_STAGING}"));
    wait_all(&pull, &[NETWORK_STAGING, APP_STAGING], "applied", "+0 ~0 -1");
    ALICE.merges(&pull);

    assert_eq!((moto.vpc("staging"), moto.security_group("app-staging")), (None, None));
    assert_exists(moto, "prod", "10.2.0.0/16", 443);
}

/// Waits for these layers to show a status, and gives up as soon as any layer has failed.
#[track_caller]
fn wait_all(conversation: &Conversation, layers: &[&str], status: &str, counts: &str) {
    wait_until(&format!("{layers:?} to be `{status}`"), || {
        let rows = conversation.rows();
        assert!(rows.values().all(|row| !row.status.contains("failed")), "a layer failed");
        layers.iter().all(|layer| rows.get(*layer).is_some_and(|row| row.status == status))
    });
    layers.iter().for_each(|layer| assert_eq!(conversation.row(layer).counts, counts, "{layer}"));
}

#[track_caller]
fn assert_exists(moto: &Moto, environment: &str, cidr_block: &str, port: u16) {
    let vpc = moto.vpc(environment).expect("the VPC exists");
    let group = moto.security_group(&format!("app-{environment}")).expect("the security group exists");
    assert_eq!((vpc.cidr_block.as_str(), group.vpc_id, group.open_ports), (cidr_block, vpc.id, vec![port]));
}

/// The gateway would have denied a write, so what is left to show is that the backend, `terraform_remote_state` and the
/// provider all used the role for plans.
fn assert_plans_read_with_their_own_role(calls: &[Call]) {
    let plans_of_app = || calls.iter().filter(|call| call.caller.phase == Phase::Plan && call.caller.layer == APP_PROD);
    let states = ["app", "network"].map(|dir| format!("GET /{BUCKET}/prod/{dir}.tfstate"));
    for read in [&states[0], &states[1], "DescribeSecurityGroups"] {
        assert!(plans_of_app().any(|call| call.action == read), "no plan of {APP_PROD} called {read}");
    }
}

fn assert_applies_wrote_under_the_lock(calls: &[Call]) {
    let writes = || calls.iter().filter(|call| call.is_write());
    let mut writes_by_run = BTreeMap::<_, Vec<&str>>::new();
    for Call { caller, action } in writes() {
        writes_by_run.entry((&caller.layer, &caller.run)).or_default().push(action);
    }
    let applied: Vec<_> = writes_by_run.keys().map(|(layer, _)| layer.as_str()).collect();
    assert_eq!(applied, [APP_PROD, APP_PROD, APP_STAGING, APP_STAGING, NETWORK_PROD, NETWORK_STAGING, NETWORK_STAGING]);

    for ((layer, _), actions) in writes_by_run {
        let (dir, environment) = layer.split_once(':').unwrap();
        let state = format!("/{BUCKET}/{environment}/{dir}.tfstate");
        let [first, under_the_lock @ .., last] = actions.as_slice() else { panic!("{layer}: {actions:?}") };
        assert_eq!([*first, *last], [format!("PUT {state}.tflock"), format!("DELETE {state}.tflock")]);
        assert!(under_the_lock.contains(&format!("PUT {state}").as_str()), "{layer}: {actions:?}");
        assert!(under_the_lock.iter().all(|action| !action.ends_with(".tflock")), "{layer}: {actions:?}");
    }

    // AWS refuses to delete a VPC that still holds a security group, and moto does not.
    let deletions: Vec<_> = writes().map(|call| &call.action).filter(|action| action.starts_with("Delete")).collect();
    assert_eq!(deletions, ["DeleteSecurityGroup", "DeleteVpc"]);
}
