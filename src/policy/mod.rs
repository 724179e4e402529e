//! Makes every decision about a change, which is a pull request or the issue of a direct push, drift or the like: what
//! to plan, what may be applied, and what people are told. Does no I/O.
//!
//! [`follow_branch`] keeps the [`Ledger`] of a repository's layers in step with a tracked branch. [`decide`] takes one
//! [`Change`], the ledger and the [`Facts`], and returns what is to be stored, run and shown. Both are level-triggered:
//! they look at how things stand and never at the event that led there, so deciding a second time changes nothing.
//!
//! Start with `decide.rs`, which lists the passes of a decision in order. `docs/architecture.md` has a glossary.

mod branch;
mod commands;
mod decide;
mod draft;
mod edits;
mod facts;
mod gates;
mod output;
mod runs;
mod scope;
mod state;
#[cfg(test)]
mod tests;
mod view;

pub use branch::{
    Branch, BranchCommit, DiscoveryFailure, EarlierRules, Snapshot, follow_branch, record_direct_push,
    record_discovery_failure, schedule_drift, start_drift, tracked_branch,
};
pub use commands::{Command, CommandComment, Form};
pub use decide::{Decision, LookAgain, Undecided, decide};
pub use edits::{
    EditDetails, EditKind, EditReview, EditStatus, FileEdit, KeyChange, LayerEffect, Rulebook, Weight, effects_of_rules,
};
pub use facts::*;
pub use output::{action::*, audit::*, blockers::*, effects::*, report::*};
pub use scope::trust::may_read_code;
pub use state::{
    AffectedChanges, BrokenBranch, Change, ChangeKey, Freeze, LastApply, LayerRecord, Ledger, Lock, LockEnd, RepoState,
    RequestKind, Successor, WriterElsewhere,
};
