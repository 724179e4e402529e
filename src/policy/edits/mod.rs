//! Edits that are no layer's code, and need an approval before the pull request may merge. An edit to the rules is
//! one: whoever could merge it alone could then apply anything. An edit to a var file that no layer reads is the other:
//! it looks like a change to infrastructure, and nothing plans it.
//!
//! Such an edit starts no run. It only keeps the check `terrace/apply` from passing. `effects.rs` works out what an edit
//! to the rules does to each layer, and `review.rs` whose approval is still missing.

mod effects;
pub(super) mod review;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::effects::{KeyChange, LayerEffect, Rulebook, Weight, effects_of_rules};
use super::{Blocker, MissingApproval, PublicationKey};
use crate::{common::ids::Digest, layers::UnreadValues};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    /// To `.terrace.yml`, another tool's file, CODEOWNERS, or the policies and settings of checks.
    Rules,
    /// To var files or backend files that no layer reads.
    UnreadValues,
}

/// What an approver has to know of an edit besides its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditDetails {
    Rules(Vec<LayerEffect>),
    UnreadValues(Vec<UnreadValues>),
}

impl EditDetails {
    pub fn kind(&self) -> EditKind {
        match self {
            Self::Rules(_) => EditKind::Rules,
            Self::UnreadValues(_) => EditKind::UnreadValues,
        }
    }

    pub fn effects(&self) -> &[LayerEffect] {
        match self {
            Self::Rules(effects) => effects,
            Self::UnreadValues(_) => &[],
        }
    }
}

/// The files of one kind that an open pull request adds, alters or deletes.
#[derive(Debug)]
pub struct FileEdit {
    /// Each path, with a hash of what the pull request's head has there. Never empty.
    pub files: BTreeMap<String, Digest>,
    pub details: EditDetails,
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
    pub files: Vec<String>,
    pub details: EditDetails,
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
