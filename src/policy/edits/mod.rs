//! Edits that are no layer's code, and need an approval before the pull request may merge. An edit to the rules is
//! one: whoever could merge it alone could then apply anything.
//!
//! Such an edit starts no run. It only keeps the check `terrace/apply` from passing. `effects.rs` works out what an edit
//! to the rules does to each layer, and `review.rs` whose approval is still missing.

mod effects;
pub(super) mod review;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::effects::{KeyChange, LayerEffect, Rulebook, Weight, effects_of_rules};
use super::{Blocker, MissingApproval, PublicationKey};
use crate::common::ids::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    /// To `.terrace.yml`, CODEOWNERS, or the policies and settings of checks.
    Rules,
}

/// The files of one kind that an open pull request adds, alters or deletes.
#[derive(Debug)]
pub struct FileEdit {
    pub kind: EditKind,
    /// Each path, with a hash of what the pull request's head has there. Never empty.
    pub files: BTreeMap<String, Digest>,
    pub effects: Vec<LayerEffect>,
}

impl FileEdit {
    /// A hash that changes with every push which changes the edit.
    fn digest(&self) -> Digest {
        Digest::of(self.files.iter().flat_map(|(path, content)| [path.as_str(), content]))
    }
}

/// What the summary shows of an edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EditReview {
    pub kind: EditKind,
    pub files: Vec<String>,
    pub effects: Vec<LayerEffect>,
    /// Only approvals that come after the summary first showed this key count.
    pub publication_key: PublicationKey,
    pub status: EditStatus,
    pub blockers: Vec<Blocker>,
    pub missing: Vec<MissingApproval>,
    pub approved_by: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditStatus {
    /// An approval is missing, or something blocks.
    Unapproved,
    /// The approvals would do, but GitHub has yet to say who pushed the head, and that may be one of the approvers.
    AwaitsPusher,
    Approved,
}
