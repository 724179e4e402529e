//! A change's life, as the people on it see it.

mod approvals;
mod cancelling;
mod commands;
mod drift;
mod emergencies;
mod github_habits;
mod go_ahead;
mod guards;
mod intent;
mod locks;
mod order;
mod other_repositories;
mod planning;
mod previews;
mod readers;
mod recipes;
mod removal;
mod replanning;
mod routine;
mod rule_edits;
mod shared_heads;
mod splitting;
mod timing;
mod tracked_branch;
mod unplanned;
mod windows;
mod workflows;

use regex::Regex;

use crate::kit::prelude::*;

const APP: &str = "envs/prod/app";
const DB: &str = "envs/prod/db";
const STAGING: &str = "envs/staging/app";
/// These two are in order by their numbers.
const FIRST: &str = "envs/prod/10_network";
const SECOND: &str = "envs/prod/20_service";

const PLAN: &str = "terrace/plan";
const APPLY: &str = "terrace/apply";

const EMERGENCY: &str = "emergency: ['@acme/on-call']";

/// Another version plans as a replacement.
fn database(version: u32) -> String {
    format!("resource \"terraform_data\" \"database\" {{\n  triggers_replace = {version}\n}}\n")
}

fn layers(dirs: &[&str], value: &str) -> Files {
    dirs.iter().map(|dir| layer(dir, value)).collect()
}

/// These layers are live at `v1`, and `@acme/sre` owns everything, unless `more` says otherwise.
#[track_caller]
fn live(world: &World, dirs: &[&str], more: impl Into<Files>) -> Repo {
    world.deployed(layers(dirs, "v1") + owners("* @acme/sre") + more)
}

/// Like `live`, and Alice proposes `v2` for all of them. Returns once the plans are on show.
#[track_caller]
fn proposed(world: &World, dirs: &[&str], more: impl Into<Files>) -> Pull {
    planned(world, ALICE.opens(&live(world, dirs, more), layers(dirs, "v2")))
}

#[track_caller]
fn planned(world: &World, pull: Pull) -> Pull {
    pull.wait_check(PLAN, "success");
    world.settle();
    pull
}

/// `FIRST` and `SECOND` are approved, and the apply of the first has reached the gate.
#[track_caller]
fn applying_the_first(world: &World, gate: &Gate) -> Pull {
    let repo = live(world, &[FIRST, SECOND], []);
    let pull = planned(world, ALICE.opens(&repo, layer(FIRST, "v2").with(gate.in_apply()) + layer(SECOND, "v2")));
    BOB.approves(&pull);
    gate.wait_arrivals(1);
    pull
}

/// Once Terrace has done all that it is going to, the table holds exactly these rows.
#[track_caller]
fn assert_shows<const N: usize>(world: &World, on: &Conversation, statuses: [(&str, &str); N]) {
    on.wait_statuses(statuses);
    world.settle();
    let rows = on.rows();
    let shown: Vec<_> = rows.iter().map(|(layer, row)| (layer.as_str(), row.status.as_str())).collect();
    assert!(shown.len() == N && statuses.iter().all(|row| shown.contains(row)), "it went on to show {shown:?}");
}

/// Once Terrace has done all that it is going to, the state holds this value, after so many applies.
#[track_caller]
fn assert_live(world: &World, state: &str, value: &str, applies: usize) {
    world.settle();
    assert_eq!((world.state(state).value(), world.applies(state)), (Some(value), applies), "the state of {state}");
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The conversation for a snapshot, without the engine's own words, which change with its version.
fn transcript(world: &World, on: &Conversation) -> String {
    world.settle();
    let fenced = Regex::new(r"(?ms)^```+\w*\n.*?^```+$").unwrap();
    steady(&fenced.replace_all(&on.issue().transcript(), "[the engine's output]"))
}
