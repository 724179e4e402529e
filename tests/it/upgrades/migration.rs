//! The migrations, run on rows that release 0.1.0 wrote.

use std::collections::BTreeSet;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use terrace::{
    common::ids,
    layers::Inputs,
    policy, run,
    store::{self, connect::MIGRATOR},
};

use crate::kit::{postgres::Database, wait::block_on};

/// Each line is a column and one value that it held. Together they have every field and variant that the tests wrote.
const STORED: &str = include_str!("stored-by-0.1.0.txt");
/// One repository, in which `app` reads `base`, and the apply of `base` ended while `.terrace.yml` was broken.
pub const OUTPUTS_NOT_PASSED_ON: &str = include_str!("outputs-not-passed-on.sql");
pub const SCHEMA_OF_RELEASE: i64 = 7;

fn database_of_release() -> Database {
    let database = Database::create();
    block_on(MIGRATOR.run_to(SCHEMA_OF_RELEASE, &database.pool)).unwrap();
    database
}

fn migrate(database: &Database) {
    block_on(MIGRATOR.run(&database.pool)).unwrap();
}

/// Stores the value in a repository and a change of its own, which both have the id `id`.
fn store_as_release(database: &Database, id: usize, column: &str, json: &str) {
    let value = format!("$json${json}$json$");
    let statement = match column.split_once('.').unwrap() {
        ("changes", field) => format!("UPDATE changes SET {field} = {value} WHERE id = {id}"),
        ("repos", field) => format!("UPDATE repos SET {field} = {value} WHERE id = {id}"),
        ("commands", _) => format!("INSERT INTO commands (change_id, key, said) VALUES ({id}, '', {value})"),
        ("outbox", _) => format!("INSERT INTO outbox (change_id, action) VALUES ({id}, {value})"),
        ("layers", _) => {
            format!("INSERT INTO layers (repo_id, state_key, name, record) VALUES ({id}, '', '', {value})")
        }
        _ => return,
    };
    let statements = format!(
        "INSERT INTO repos (id, installation_id, full_name) VALUES ({id}, 1, '');
         INSERT INTO changes (id, repo_id, kind, key) OVERRIDING SYSTEM VALUE VALUES ({id}, {id}, 'pull', 'pull/1');
         {statement}"
    );
    database.execute(&statements).unwrap();
}

/// None for a column that no migration converts.
fn migrated(database: &Database, id: usize, column: &str) -> Option<Value> {
    let (field, table, key) = match column.split_once('.').unwrap() {
        ("changes", field) => (field, "changes", "id"),
        ("repos", _) => ("repo_state", "repos", "id"),
        ("commands", _) => ("comment", "commands", "change_id"),
        ("outbox", _) => ("action", "outbox", "change_id"),
        ("layers", _) => ("record", "layers", "repo_id"),
        _ => return None,
    };
    Some(database.rows(&format!("SELECT {field} AS value FROM {table} WHERE {key} = {id}"))[0]["value"].take())
}

/// The value as this version writes it after reading it.
fn rewritten(column: &str, value: &Value) -> serde_json::Result<Value> {
    fn through<T: Serialize + DeserializeOwned>(value: &Value) -> serde_json::Result<Value> {
        serde_json::to_value(T::deserialize(value)?)
    }
    match column {
        "changes.facts" => through::<store::changes::CachedFacts>(value),
        "changes.report" => through::<policy::Report>(value),
        "changes.state" => through::<policy::Change>(value),
        "check_runs.written" => through::<store::check_runs::Written>(value),
        "commands.said" => through::<policy::CommandComment>(value),
        "layers.record" => through::<policy::LayerRecord>(value),
        "notifications.message" => through::<store::notifications::Message>(value),
        "outbox.action" => through::<policy::Action>(value),
        "paces.pace" => through::<store::publishing::Pace>(value),
        "pushes.pusher" => through::<ids::Person>(value),
        "repos.standing" => through::<policy::RepoState>(value),
        "runs.outcome" => through::<run::Outcome>(value),
        "runs.spec" => through::<run::RunSpec>(value),
        _ => panic!("{column} is no column"),
    }
}

fn holds_all_of(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| holds_all_of(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds_all_of(new, old))
        }
        _ => new == old,
    }
}

/// Every id, hash, name, time and number in the value, wherever it stands. Words such as `on_trial` are left out.
fn data_in(value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(fields) => fields.values().flat_map(data_in).collect(),
        Value::Array(items) => items.iter().flat_map(data_in).collect(),
        Value::String(text) if text.chars().all(|c| c.is_ascii_lowercase() || c == '_') => BTreeSet::new(),
        Value::String(_) | Value::Number(_) => BTreeSet::from([value.to_string()]),
        Value::Null | Value::Bool(_) => BTreeSet::new(),
    }
}

/// Compares what the order of fields cannot show: each layer's phase, and whether its plan can still be approved.
fn assert_same_phases(old: &Value, new: &Value) {
    let kind = |phase: &Value| phase.as_object().map_or(phase.clone(), |fields| json!(fields.keys().next()));
    for (name, item) in old["items"].as_object().unwrap() {
        let layer = &new["layers"][name];
        let expected = if kind(&item["phase"]) == "spent" { json!("apply_unsuccessful") } else { kind(&item["phase"]) };
        assert_eq!(kind(&layer["phase"]), expected);
        assert_eq!(layer["earlier_plan"]["used"].is_object(), item["plan"]["used"] == true);
        assert_eq!(layer["request"], item["request"]);
    }
    for apply in new["applies"].as_array().unwrap() {
        if let Some(baseline) = apply["resulting_baseline"].get("full") {
            let inputs: Inputs = serde_json::from_value(baseline["inputs"].clone()).unwrap();
            assert_eq!(baseline["digest"], inputs.digest().as_str());
        }
    }
}

#[test]
fn all_that_the_release_stored_is_read_whole_after_the_migrations() {
    let lines = || (1..).zip(STORED.lines().map(|line| line.split_once(' ').unwrap()));
    let database = database_of_release();
    for (number, (column, json)) in lines() {
        store_as_release(&database, number, column, json);
    }

    migrate(&database);

    for (number, (column, json)) in lines() {
        let mut old: Value = serde_json::from_str(json).unwrap();
        let stored = migrated(&database, number, column).unwrap_or_else(|| old.clone());
        let new = rewritten(column, &stored).unwrap_or_else(|error| panic!("line {number}: {error} in {stored}"));
        assert!(holds_all_of(&new, &stored), "line {number} was migrated to {stored}, and read as {new}");
        match column {
            "changes.state" => assert_same_phases(&old, &new),
            // This hash is dropped on purpose, so that the repository is read anew.
            "repos.standing" => old["platform_rules"] = Value::Null,
            "layers.record" => {
                let record: policy::LayerRecord = serde_json::from_value(stored).unwrap();
                assert_eq!(record.differs(), old["dirty"] == true || old["tip"] != old["baseline_digest"]);
                assert_eq!(new["outputs"]["version"], 0);
            }
            _ => {}
        }
        let lost = &data_in(&old) - &data_in(&new);
        assert!(lost.is_empty(), "line {number} lost {lost:?}");
    }
}

#[test]
fn outputs_that_the_release_had_yet_to_pass_on_are_ahead_of_their_reader() {
    let database = database_of_release();
    database.execute(OUTPUTS_NOT_PASSED_ON).unwrap();

    migrate(&database);

    let [app, base] = database.rows("SELECT state_key, record FROM layers ORDER BY name").try_into().unwrap();
    let version_read = &app["record"]["live"]["baseline"]["outputs_read"][base["state_key"].as_str().unwrap()];
    assert_eq!(*version_read, 0);
    assert_eq!(base["record"]["outputs"], json!({"version": 1, "changed_by": {"change": "pull/1", "branch": "main"}}));
    assert_eq!(app["record"]["outputs"]["version"], 0);
}

/// Migrates a repository in which the open pull request 1 has changed the outputs of `base`, and the open pull request
/// 2 has applied `app` at this generation of `base`, whose last apply left it at 2. Returns the versions of those
/// outputs that the apply of `app` and its baseline have read.
fn versions_read_by_reader_applied_at(generation: u64) -> [Value; 2] {
    let database = database_of_release();
    database.execute(OUTPUTS_NOT_PASSED_ON).unwrap();
    let keys = database.rows("SELECT state_key FROM layers ORDER BY name");
    let [app, base] = [0, 1].map(|row| keys[row]["state_key"].as_str().unwrap());
    let statements = format!(
        r#"UPDATE changes SET state = state || '{{"stage": "open", "aftermaths": []}}' WHERE id = 1;
           INSERT INTO changes (id, repo_id, kind, key, number, active, state) OVERRIDING SYSTEM VALUE
           SELECT 9, repo_id, kind, 'pull/2', 3, true, state || jsonb_build_object('items', jsonb_build_object('app',
               jsonb_set(state #> '{{items,base}}' || '{{"state": "{app}"}}',
                         '{{phase,applied,generations}}', '{{"{base}": {generation}}}')))
           FROM changes WHERE id = 1;
           UPDATE layers SET pending = NULL, locked_by = CASE name WHEN 'base' THEN 'pull/1' ELSE 'pull/2' END"#
    );
    database.execute(&statements).unwrap();

    migrate(&database);

    let read = |column: &str, path: &str, row: &str| {
        database.rows(&format!("SELECT {column} #> '{{{path},outputs_read,{base}}}' AS read FROM {row}"))[0]["read"]
            .take()
    };
    let outputs = database.rows("SELECT record -> 'outputs' AS outputs FROM layers WHERE name = 'base'");
    assert_eq!(outputs[0]["outputs"], json!({"version": 1, "changed_by": {"change": "pull/1", "branch": "main"}}));
    [
        read("state", "layers,app,phase,applied,basis", "changes WHERE id = 9"),
        read("record", "live,baseline", "layers WHERE name = 'app'"),
    ]
}

/// An apply without a version has read version 0, and a baseline without one gets the current version.
#[test]
fn a_reader_that_another_pull_request_has_applied_is_stale_only_if_the_outputs_changed_afterwards() {
    assert_eq!(versions_read_by_reader_applied_at(0), [Value::Null, json!(0)]);
    assert_eq!(versions_read_by_reader_applied_at(2), [json!(1), Value::Null]);
}

/// Runs statements as a process of the release does: on a connection that declares no schema.
fn execute_as_release(database: &Database, statements: &str) -> Result<(), String> {
    block_on(async {
        let mut connection = PgConnection::connect(&database.url).await.unwrap();
        let result = sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await;
        result.map(drop).map_err(|error| error.to_string())
    })
}

#[test]
fn a_process_of_the_release_cannot_write_to_a_migrated_database() {
    let database = database_of_release();
    migrate(&database);

    // The last three of these are written only by triggers or by the migrator.
    let unfenced = ["logs", "run_totals", "delivery_totals", "_sqlx_migrations"];
    for table in database.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") {
        let table = table["tablename"].as_str().unwrap();
        let written = execute_as_release(&database, &format!("INSERT INTO {table} SELECT WHERE false"));
        let is_refused = written.is_err_and(|error| error.contains("a newer version of Terrace has migrated"));
        assert_eq!(is_refused, !unfenced.contains(&table), "{table}");
    }
}

#[test]
fn an_apply_that_the_release_is_running_during_the_migration_is_still_recorded() {
    let database = database_of_release();
    database.execute(OUTPUTS_NOT_PASSED_ON).unwrap();
    database.execute("UPDATE runs SET state = 'running', outcome = NULL").unwrap();
    migrate(&database);
    let end = |kind: &str| {
        let statements = format!(
            r#"BEGIN; UPDATE runs SET state = 'ended', outcome = '{{"kind": "cancelled"}}' WHERE kind = '{kind}';
               UPDATE changes SET wanted = wanted + 1; COMMIT"#
        );
        execute_as_release(&database, &statements)
    };

    assert!(end("plan").is_err());
    assert_eq!(end("apply"), Ok(()));

    let after_the_backup = "BEGIN; UPDATE runs SET backing_up = false WHERE kind = 'apply'; COMMIT; DELETE FROM outbox";
    assert!(execute_as_release(&database, after_the_backup).is_err(), "the exception ends with the transaction");
}
