//! What an earlier release stored opens whole in this one.

mod migration;
mod resource_search;

use terrace::{
    common::ids::{Digest, LayerName},
    layers::Layer,
};

use crate::kit::{Output, postgres::Database, prelude::*, tools};

#[test]
fn what_an_earlier_discovery_found_is_read_anew_and_makes_no_pending_change() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.deployed(layer("app", "v1"));
    world.settle();
    server.stop();
    let records = || world.database.rows("SELECT record FROM layers");
    let found = records();
    let earlier = r#"UPDATE repos SET repo_state = repo_state || '{"platform_rules": null}', surveyed = 'other';
        UPDATE layers SET record = replace(record::text, record #>> '{live,baseline,digest}', 'other')::jsonb"#;
    world.database.execute(earlier).unwrap();

    server.restart();

    wait_until("the layer to be read anew", || records() == found);
    world.settle();
    assert_eq!((repo.issues("").len(), world.plans("app")), (0, 0));
}

#[test]
fn a_plan_and_its_approval_outlast_a_discovery_that_finds_more_inputs() {
    let world = World::create();
    let server = world.server().start();
    let pull = ALICE.opens(&world.deployed(layer("app", "v1")), layer("app", "v2"));
    pull.wait_status("app", "needs approval");
    world.settle();
    BOB.reviews(&pull, Verdict::Approved);
    pull.wait_status("app", "ready");
    world.settle();
    server.stop();
    // An earlier edition listed other inputs, so it stored other hashes. They are worked out here as it would have.
    let stored = &world.database.rows("SELECT state #> '{layers,app,phase,planned,basis}' AS basis FROM changes")[0];
    let [inputs, settings] = ["inputs", "settings"].map(|hash| stored["basis"][hash].as_str().unwrap());
    let earlier_settings = Layer::new(LayerName::new("app"), "app", None).plan_digest_for(&Digest::new("fewer"));
    let earlier = format!(
        r#"UPDATE changes SET wanted = wanted + 1, state = jsonb_set(
               replace(replace(state::text, '{inputs}', 'fewer'), '{settings}', '{earlier_settings}')::jsonb,
               '{{discovered,edition}}', '"earlier"')"#
    );
    world.database.execute(&earlier).unwrap();

    server.restart();
    ALICE.commands(&pull, "terrace apply");

    pull.wait_status("app", "applied");
    assert_eq!(world.plans("app"), 1);
}

#[test]
fn a_dump_that_is_restored_elsewhere_goes_on_from_its_saved_plans() {
    let (world, restored, folder) = (World::create(), Database::create(), tools::scratch());
    let server = world.server().start();
    let pull = ALICE.opens(&world.deployed(layer("app", "v1")), layer("app", "v2"));
    pull.wait_status("app", "needs approval");
    world.settle();
    let dump = folder.path().join("terrace.dump");
    let run = |program: &str, arguments: [&str; 3]| {
        let program = tools::find("initdb").canonicalize().unwrap().with_file_name(program);
        Output::of(tools::command(program.to_str().unwrap()).args(arguments).arg(&dump)).succeeds();
    };
    run("pg_dump", ["--format=custom", &format!("--dbname={}", world.database.url), "--file"]);
    server.stop();

    run("pg_restore", ["--no-owner", "--dbname", &restored.url]);
    world.server().env("DATABASE_URL", &restored.url).start();
    BOB.approves(&pull);

    pull.wait_status("app", "applied");
    assert_eq!(restored.count("SELECT count(*) FROM runs WHERE kind = 'plan'"), 1);
}
