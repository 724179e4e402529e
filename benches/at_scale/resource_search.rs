//! Resource search over 100,000 resources, beside the round trip of a trivial query.

use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};
use terrace::{
    common::ids::{ChangeId, Digest, RepoId},
    resources::{Entry, Touch, read_state},
    store::{
        connect::{self, MIGRATOR},
        resource_index::{self, Version},
        resources::{self, CloudIds, Readable, Window},
    },
};

use crate::{
    common::timed,
    kit::{
        postgres::{Cluster, Database, Durability},
        wait::block_on,
    },
};

const REPOS: i64 = 20;
const LAYERS: i64 = 1_000;
const RESOURCES_PER_LAYER: usize = 100;
const ROUNDS: usize = 21;
const TARGET: Duration = Duration::from_millis(200);
const PAGE: Window = Window { offset: 0, limit: 100 };
const TYPES: [&str; 5] =
    ["aws_iam_role_policy_attachment", "aws_instance", "aws_route53_record", "aws_s3_bucket", "aws_security_group"];

fn cloud_id(layer: i64, number: usize) -> String {
    let hash = Digest::of([format!("{layer} {number}")]);
    format!("arn:aws:service:eu-west-1:123456789012:resource/{}", &hash[..17])
}

fn state(layer: i64) -> Value {
    let block = |number: usize| {
        json!({
            "module": format!("module.service_{layer}.module.part_{}", number / 10),
            "mode": "managed",
            "type": TYPES[number % TYPES.len()],
            "name": format!("resource_{number}"),
            "instances": [{"index_key": "eu-west-1a", "attributes": {"id": cloud_id(layer, number)}}],
        })
    };
    json!({"version": 4, "resources": Vec::from_iter((0..RESOURCES_PER_LAYER).map(block))})
}

/// Stores each state as a worker does.
fn fill(database: &Database) {
    block_on(MIGRATOR.run(&database.pool)).unwrap();
    let rows = format!(
        "INSERT INTO repos (id, installation_id, full_name) SELECT n, 1, 'acme/infra-' || n FROM generate_series(1, {REPOS}) n;
         INSERT INTO changes (id, repo_id, kind, key, number) OVERRIDING SYSTEM VALUE
         SELECT n, n % {REPOS} + 1, 'pull', 'pull/' || n, n FROM generate_series(1, {LAYERS}) n;
         INSERT INTO layers (repo_id, state_key, name, record)
         SELECT n % {REPOS} + 1, repeat(md5(n::text), 2), 'envs/prod/service-' || n, '{{}}' FROM generate_series(1, {LAYERS}) n"
    );
    database.execute(&rows).unwrap();
    for layer in 1..=LAYERS {
        let (version, touch) =
            (Version { seq: layer, taken_at: Utc::now() }, Touch { change: ChangeId(layer), at: Utc::now() });
        let found = read_state(state(layer).to_string().as_bytes(), b"key").unwrap();
        let entries = Vec::from_iter(found.into_iter().map(|resource| Entry { resource, touch: Some(touch) }));
        let (repo, key) = (RepoId(layer % REPOS + 1), state_key(database, layer));
        block_on(resource_index::replace(&database.pool, repo, &key, version, &entries)).unwrap();
    }
}

fn state_key(database: &Database, layer: i64) -> String {
    let row =
        database.rows(&format!("SELECT state_key FROM layers WHERE name = 'envs/prod/service-{layer}'")).remove(0);
    row["state_key"].as_str().unwrap().to_owned()
}

/// The median and the slowest of the rounds.
fn measure(work: impl Fn()) -> (Duration, Duration) {
    let mut times = Vec::from_iter((0..ROUNDS).map(|_| timed(&work)));
    times.sort();
    (times[ROUNDS / 2], times[ROUNDS - 1])
}

pub fn search() {
    let database = Database::on(Cluster::create(Durability::Real));
    let filling = timed(|| fill(&database));
    let (db, total) = (&database.pool, database.count("SELECT count(*) FROM resources"));
    let repos = Vec::from_iter((1..=REPOS).map(|id| Readable { repo: RepoId(id), cloud_ids: CloudIds::Shown }));
    let (trivial, _) = measure(|| block_on(connect::ping(db)).unwrap());
    println!(
        "Search over {total} resources in {LAYERS} layers, indexed in {filling:.1?}; `SELECT 1` takes {trivial:.2?}"
    );
    let report = |what: &str, (median, slowest): (Duration, Duration)| {
        let (ratio, verdict) = (median.div_duration_f64(trivial), if median <= TARGET { "within" } else { "OVER" });
        println!(
            "  {what}: {median:.1?}, at worst {slowest:.1?}, ratio {ratio:.0}, {verdict} the target of {TARGET:?}"
        );
    };

    for (what, text, expected) in [
        ("a cloud id", &*cloud_id(LAYERS / 2, 7), 1),
        ("a part of an address", "module.service_500.module.part_3", 10),
        ("a type that a fifth of them have", "aws_instance", 100),
        ("a letter that all of them have", "a", 100),
        ("a text that none has", "no-such-resource", 0),
    ] {
        let query = text.parse().unwrap();
        let find = || block_on(resources::search(db, &repos, &query, PAGE)).unwrap().items.len();
        report(what, measure(|| assert_eq!(find(), expected)));
    }
    let key = state_key(&database, REPOS);
    let list = || block_on(resources::of_layer(db, repos[0], &key, PAGE)).unwrap().items.len();
    report("the list of one layer", measure(|| assert_eq!(list(), RESOURCES_PER_LAYER)));
}
