use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use super::{APP, apply, planned};
use crate::kit::prelude::*;

#[test]
fn what_is_old_goes_and_what_is_still_needed_stays() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.deployed(layer(APP, "v1") + layer("net", "v1"));
    let merged = planned(&repo, layer(APP, "v2"));
    apply(&merged);
    ALICE.merges(&merged);
    let (open, closed) = (DAVE.opens(&repo, layer("net", "v2")), CAROL.opens(&repo, layer("net", "v3")));
    closed.wait_status("net", "needs approval");
    open.wait_status("net", "needs approval");
    CAROL.closes(&closed);
    world.settle();
    server.stop();

    let older = "
        UPDATE deliveries SET received_at = now() - interval '9 days';
        UPDATE delivery_cursor SET read_up_to = now() + interval '1 day';
        UPDATE logs SET written_at = now() - interval '31 days';
        UPDATE changes SET updated_at = now() - interval '2 days';
        WITH more AS (
            INSERT INTO runs (id, repo_id, change_id, state_key, layer, kind, spec, priority, state, outcome, ended_at)
            SELECT gen_random_uuid(), repo_id, change_id, state_key, layer, 'force_unlock', spec, 0, state, outcome, now()
            FROM runs, generate_series(1, 12) WHERE kind = 'apply' RETURNING id)
        INSERT INTO backups (run_id, size, errored, header, sealed) SELECT more.id, size, false, header, sealed FROM more, backups;
        UPDATE backups SET taken_at = now() - interval '31 days', errored = id = 1;
        UPDATE backups SET sealed = NULL, location = 'file:///dev/null/cannot-be-deleted' WHERE id = 3";
    world.database.execute(older).unwrap();
    let audit = world.database.count("SELECT count(*) FROM audit");
    let unused = server.data_dir().join("git/1");
    fs::create_dir(&unused).unwrap();
    File::open(&unused).unwrap().set_modified(SystemTime::now() - Duration::from_secs(31 * 24 * 3600)).unwrap();
    server.restart();

    let count = |table: &str| world.database.count(&format!("SELECT count(*) FROM {table}"));
    wait_until("a backup and a cache to go", || count("backups") < 13 && !unused.exists());
    assert_eq!(["deliveries", "logs", "plans", "backups", "audit"].map(count), [0, 0, 1, 12, audit]);
    wait_until("a warning", || server.log().contains("an expired state backup stays"));
    assert!(server.data_dir().join(format!("git/{}", repo.id)).exists());
    BOB.approves(&open);
    open.wait_status("net", "applied");
    assert_eq!(world.plans("net"), 2);
}
