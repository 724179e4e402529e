//! What a saved plan leaves out, and what its apply gets all the same.

use super::{APP, apply, planned, runs};
use crate::kit::prelude::*;

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut noise);
    noise
}

#[test]
fn a_large_file_that_the_layer_does_not_read_is_not_saved_and_still_there_for_a_script() {
    let world = World::create();
    let files =
        file(&format!("{APP}/recording.bin"), noise(6 << 20)) + file(&format!("{APP}/edited.bin"), noise(2 << 20));
    let hook = r#"{match: '**', before_init: [[sh, -c, 'for f in ed*; do echo edited > $f; done']]}"#;
    let repo = world.repo(layer(APP, "v1") + files + rules([hook]));
    let script = "test $(cat $(echo cmVjb3JkaW5nLmJpbg== | base64 -d) | wc -c) = 6291456 && grep -qx edited ed*";

    let pull = planned(&repo, layer(APP, "v2").with(runs(script)));

    assert!(world.database.count("SELECT max(length(sealed))::bigint FROM plans") < 1 << 20);
    apply(&pull);
}

#[test]
fn an_apply_does_not_go_on_without_a_left_out_file_that_git_lfs_has_lost() {
    let world = World::create();
    let repo = world.repo(layer(APP, "v1"));
    let pull = planned(&repo, layer(APP, "v2") + repo.large_file(&format!("{APP}/recording.bin"), &noise(2 << 20)));
    repo.look(|repository| repository.large_files.clear());

    apply(&pull);

    let outcomes = world.database.rows("SELECT outcome ->> 'kind' AS kind FROM runs ORDER BY seq");
    assert_eq!(Vec::from_iter(outcomes.iter().map(|run| &run["kind"])), ["planned", "stale", "planned", "applied"]);
}
