//! Resource search starts from the backups that release 0.1.0 stored.

use serde_json::json;
use terrace::{common::secrets::Keyring, store::connect::MIGRATOR};

use super::migration::{OUTPUTS_NOT_PASSED_ON, SCHEMA_OF_RELEASE};
use crate::kit::{prelude::*, wait::block_on, world::ENCRYPTION_KEY};

/// The apply of `base` in the release's rows. Its plan updates `terraform_data.main` and creates `terraform_data.slow`.
const APPLY: &str = "a8ca1664-3d98-483f-8138-50e13a92a4f8";

#[test]
fn the_releases_backups_are_searched_after_the_upgrade_without_an_apply() {
    let world = World::create();
    block_on(MIGRATOR.run_to(SCHEMA_OF_RELEASE, &world.database.pool)).unwrap();
    world.database.execute(OUTPUTS_NOT_PASSED_ON).unwrap();
    let block = |name: &str| {
        let instance = json!({"attributes": {"id": format!("id-of-{name}")}});
        json!({"mode": "managed", "type": "terraform_data", "name": name, "instances": [instance]})
    };
    let blocks = ["main", "older", "slow"].map(block);
    let state = json!({"version": 4, "resources": blocks}).to_string();
    let keyring: Keyring = ENCRYPTION_KEY.parse().unwrap();
    let sealed = keyring.seal(&format!("backup 1018 {APPLY}"), &zstd::encode_all(state.as_bytes(), 0).unwrap());
    let [header, sealed] = [keyring.current_prefix(), &sealed].map(hex::encode);
    let backup = format!(
        r"INSERT INTO backups (run_id, size, errored, header, sealed) VALUES ('{APPLY}', 1, false, '\x{header}', '\x{sealed}')"
    );
    world.database.execute(&backup).unwrap();
    let before = world.server().run(&["find", "terraform_data"]).succeeds();
    assert!(before.stderr.contains("the newest state backup of 1 layer has not been read yet"), "{before}");

    let server = world.server().start();

    wait_until("the index", || world.database.count("SELECT count(*) FROM indexed_states") == 1);
    server.stop();
    // This test's GitHub does not have the release's repository.
    world.database.execute("UPDATE repos SET installed = true").unwrap();
    assert_snapshot!(server.run(&["find", "terraform_data"]).succeeds().stdout, @r"
    REPOSITORY  LAYER  ADDRESS               ID           LAST CHANGE
    acme/infra  base   terraform_data.main   id-of-main   #1 by alice on 2026-12-31: change-1
    acme/infra  base   terraform_data.older  id-of-older  not known
    acme/infra  base   terraform_data.slow   id-of-slow   #1 by alice on 2026-12-31: change-1
    ");
}
