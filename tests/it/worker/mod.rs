//! Workers that stop, die or lose their database, and what they hand to runs and keep of them.

mod agreement;
mod backups;
mod credentials;
mod earlier_init;
mod fairness;
mod faults;
mod fetching;
mod queue;
mod retention;
mod s3;
mod saved_plans;
mod setbacks;

use crate::kit::prelude::*;

const APP: &str = "envs/prod/app";

#[track_caller]
fn planned(repo: &Repo, files: Files) -> Pull {
    let pull = ALICE.opens(repo, files);
    pull.wait_status(APP, "needs approval");
    pull
}

#[track_caller]
fn apply(pull: &Pull) {
    BOB.approves(pull);
    pull.wait_status(APP, "applied");
}

/// A resource whose creation runs a shell command.
fn runs(command: &str) -> String {
    let provisioner = format!("  provisioner \"local-exec\" {{\n    command = {}\n  }}\n", hcl::quoted(command));
    format!("resource \"terraform_data\" \"runs\" {{\n{provisioner}}}\n")
}

fn logs(world: &World) -> String {
    let chunks = world.database.rows("SELECT text FROM logs ORDER BY written_at, position");
    chunks.iter().map(|chunk| chunk["text"].as_str().unwrap()).collect()
}
