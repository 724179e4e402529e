//! What the policy asks a worker to run, and what comes of it. All of this is stored as JSON: add fields with a
//! default, and rename none.

mod changes;
mod checks;
mod outcome;
mod spec;
mod summary;

pub use self::{
    changes::{ChangeGroup, Changed, PlanChanges},
    checks::{CheckResult, Finding, Level},
    outcome::{Cause, Failure, Outcome, StateLock},
    spec::{GoAheads, Job, PlanOptions, Priority, RunSpec, Source},
    summary::{Caution, Cost, Counts, Loss, LossKind, PlanSummary},
};
