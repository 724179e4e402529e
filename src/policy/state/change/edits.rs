//! Numbers the versions of a pull request's edits that need an approval of their own, such as an edit to the rules. An
//! approval is for one version, so a push that changes the edit ends it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Change;
use crate::{common::ids::Digest, policy::EditKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct SeenEdits {
    /// The hash and the number of each edit that the head makes.
    current: BTreeMap<EditKind, (Digest, u32)>,
    /// The highest number so far. None is used twice, although a force-push can bring back an earlier version.
    count: u32,
}

impl Change {
    pub(in crate::policy) fn edit_version(&self, kind: EditKind) -> Option<u32> {
        self.edits.current.get(&kind).map(|(_, version)| *version)
    }

    /// The head makes exactly these edits. Each that is new or altered gets the next number.
    pub(in crate::policy) fn see_edits(&mut self, digests: BTreeMap<EditKind, Digest>) {
        let SeenEdits { current, count } = &mut self.edits;
        current.retain(|kind, (digest, _)| digests.get(kind) == Some(digest));
        for (kind, digest) in digests {
            current.entry(kind).or_insert_with(|| {
                *count += 1;
                (digest, *count)
            });
        }
    }
}
