//! The words for why a run failed or cannot get its state, and for what to do afterwards.

use super::{command, selector};
use crate::{
    common::ids::LayerName,
    report::{
        public,
        render::markdown::{clip, code, list, prose},
    },
    run::{Cause, CheckResult, Failure, StateLock},
};

/// How many characters of an error stand beside a status.
const LONGEST_GIST: usize = 120;

/// A few words that follow `failed` or `apply failed`.
pub fn cause(Failure { cause, message, checks, .. }: &Failure) -> String {
    let gist = gist(message).map(|gist| format!(": {gist}")).unwrap_or_default();
    match cause {
        Cause::Setup => format!("to start{gist}"),
        Cause::Invalid => "as the code is not valid".into(),
        Cause::Engine => format!("with an error{gist}"),
        Cause::Check => {
            let failing =
                |check: &&CheckResult| check.blocking && (check.error.is_some() || !check.findings.is_empty());
            let names: Vec<_> = checks.iter().filter(failing).map(|check| code(&check.name)).collect();
            match names.len() {
                0 => "a check".into(),
                1 => format!("the check {}", names[0]),
                _ => format!("the checks {}", list(names, "and")),
            }
        }
        Cause::Timeout => "as it took longer than its `timeout`".into(),
        Cause::MemoryLimit => "as it took more memory than `TERRACE_PLAN_MAX_MEMORY` allows".into(),
        Cause::ProcessLimit => "as it ran more processes than `TERRACE_PLAN_MAX_PROCESSES` allows".into(),
        Cause::DiskLimit => "as it took more disk space than `TERRACE_PLAN_MAX_DISK` allows".into(),
        Cause::Killed => "as the engine was killed".into(),
        Cause::StateNotStored => "as the backend did not store the state".into(),
        Cause::StateLocked => "as the state stayed locked".into(),
    }
}

/// The title of the engine's first error, or else the first sentence of the message.
fn gist(message: &str) -> Option<String> {
    let lines = || message.lines().map(|line| line.trim_start_matches(['│', ' ']).trim_end());
    let title = lines().find_map(|line| line.strip_prefix("Error: "));
    let line = title.or(lines().find(|line| !line.is_empty())).filter(|_| !public::is_redacted(message))?;
    Some(prose(&clip(line.split(". ").next().unwrap_or(line).trim_end_matches(['.', ':']), LONGEST_GIST)))
}

/// "the state lock `7c1f0a52` of `dave@laptop`", with as much of that as the backend told.
pub fn state_lock(lock: &StateLock) -> String {
    let id = lock.id.as_ref().map(|id| format!(" {}", code(id))).unwrap_or_default();
    let holder = lock.holder.as_ref().map(|holder| format!(" of {}", code(holder))).unwrap_or_default();
    format!("the state lock{id}{holder}")
}

fn force_unlock(layer: &LayerName, lock_id: Option<&str>) -> String {
    code(&format!("terrace force-unlock {} {}", selector(layer), lock_id.unwrap_or("<lock id>")))
}

pub fn while_locked(lock: &StateLock, layer: &LayerName) -> String {
    format!(
        "Nothing has been changed yet. The apply goes on by itself if {} is freed within 10 minutes. If its holder is \
         gone, comment `terrace cancel`, and then have an owner comment {}.",
        state_lock(lock),
        force_unlock(layer, lock.id.as_deref()),
    )
}

pub fn after_lock_wait(layer: &LayerName) -> String {
    format!(
        "Nothing was changed. The error names the state lock's id and holder. If the holder is gone, an owner frees the \
         lock with {}. Then comment {}.",
        force_unlock(layer, None),
        command("terrace plan", layer)
    )
}

pub fn after_interruption(layer: &LayerName) -> String {
    format!(
        "The machine that ran it stopped answering, so nobody knows how far the apply got. It is not retried. {}",
        take_stock(layer)
    )
}

pub fn after_kill(layer: &LayerName) -> String {
    format!("It ran out of memory or ignored an interrupt, and may not have saved its state. {}", take_stock(layer))
}

/// The advice after an apply that may have made resources without saving its state.
fn take_stock(layer: &LayerName) -> String {
    format!(
        "Look in the log and at the provider for resources that the state lacks. If the state is still locked, an owner \
         frees it with {}; the backend shows the id. Then comment {}.",
        force_unlock(layer, None),
        command("terrace plan", layer)
    )
}

pub fn after_lost_state(repo: &str, layer: &LayerName) -> String {
    format!(
        "The backend's state is out of date, and the true one (`errored.tfstate`) is now the layer's newest backup. \
         Print it on the server with {}, and store it with the engine's `state push` before anyone plans again. Do that \
         in the layer's folder after `init`, with the layer's backend config, variables and workspace.",
        command(&format!("terrace state get {repo}"), layer)
    )
}
