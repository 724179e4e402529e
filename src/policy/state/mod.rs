//! What the policy remembers: one [`Change`] for each pull request or issue, and one [`Ledger`] for each repository.
//!
//! These types keep their fields private, and offer a named transition for each thing that can happen to them. All are
//! stored as JSON, so a change of shape needs a migration.

mod apply;
mod baseline;
mod change;
mod change_layer;
mod elsewhere;
mod freeze;
mod key;
mod ledger;
mod notified;
mod phase;
mod plan;
mod record;
mod request;
mod stale_readers;
mod verdict;

pub(super) use self::{
    apply::{Apply, ApplyProgress, ForceUnlock, Handover, ResultingBaseline},
    baseline::{Baseline, OutputVersions},
    change_layer::{ApplyEnd, ChangeLayer, CodeVersion, Joined, SelfApproval},
    notified::Notified,
    phase::{Phase, PlanRun},
    plan::{Generations, Plan, PlanBasis},
    record::{Handling, OutputsOwner, Tip},
    request::Request,
    verdict::{SelectedLayer, Stance, Verdict},
};
pub use self::{
    change::Change,
    elsewhere::WriterElsewhere,
    freeze::Freeze,
    key::ChangeKey,
    ledger::{AffectedChanges, BrokenBranch, Ledger, RepoState},
    phase::Successor,
    record::{LastApply, LayerRecord, Lock, LockEnd},
    request::RequestKind,
};
