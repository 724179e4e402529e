//! Works out which change last touched each resource of a state.
//!
//! The applied plan's text is the best evidence, since two backups also differ in what a refresh found or someone did by
//! hand. The difference between the backups decides how far an unfinished apply got, and stands in for a text that is no
//! longer kept. Where the evidence leaves doubt, no change is named.

use std::{collections::HashMap, sync::LazyLock};

use chrono::{DateTime, Utc};
use regex::Regex;

use super::Resource;
use crate::{common::ids::ChangeId, run::Counts, runner::planfile::text::ADDRESS};

/// The engine's heading above a resource that is in the state after the apply.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let event = format!(
        "(?<created>will be created)\
         |(?<altered>will be updated in-place|will be replaced.*|(?:is tainted, so (?:it )?)?must be replaced)\
         |will be imported|has moved to (?<new_address>{ADDRESS})"
    );
    Regex::new(&format!("(?m)^ ? # (?<address>{ADDRESS}) (?:{event})$")).expect("the pattern is valid")
});

/// A resource, with the change that last touched it if that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub resource: Resource,
    pub touch: Option<Touch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub change: ChangeId,
    /// When the apply ended.
    pub at: DateTime<Utc>,
}

/// An apply that may have changed the state.
pub struct Apply {
    pub touch: Touch,
    pub progress: Progress,
    pub planned: Planned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Finished,
    /// The apply failed, was cancelled or was interrupted, so any part of its plan may be live.
    Unfinished,
}

/// The resources that a plan was to create, alter, import or move.
pub struct Planned {
    listed: HashMap<String, Event>,
    /// False if the plan's text is gone, was cut, or has masked addresses.
    is_complete: bool,
    /// At most how many there are, listed or not.
    most: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    /// The resource is new at its address: created, imported or moved there.
    Arrives,
    /// The resource is updated or replaced.
    Alters,
}

impl Planned {
    /// `text` is empty if it is no longer kept.
    pub fn read(text: &str, counts: Counts) -> Self {
        let (mut listed, mut added_or_changed) = (HashMap::new(), 0);
        for heading in HEADING.captures_iter(text) {
            let address = heading.name("new_address").map_or(&heading["address"], |address| address.as_str());
            if !address.contains("***") {
                let alters = heading.name("altered").is_some();
                listed.insert(address.to_owned(), if alters { Event::Alters } else { Event::Arrives });
                added_or_changed += usize::from(alters || heading.name("created").is_some());
            }
        }
        let [add, change, import, moved] = [counts.add, counts.change, counts.import, counts.moved].map(|n| n as usize);
        let is_complete = added_or_changed >= add + change && listed.len() >= import.max(moved);
        Self { listed, is_complete, most: add + change + import + moved }
    }
}

/// How a resource compares with the backup before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Comparison {
    Same,
    Differs,
    NoEarlierBackup,
}

/// What the evidence says of one apply and one resource.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Touched,
    Untouched,
    Doubtful,
}

/// Gives each of a backup's resources its last touch. `earlier` is the result for the backup before, if there is one.
/// `applies` are those since then, oldest first: more than one if some of them left no backup.
pub fn with_last_touches(resources: Vec<Resource>, earlier: Option<&[Entry]>, applies: &[Apply]) -> Vec<Entry> {
    let entries = || earlier.unwrap_or_default().iter();
    let by_digest: HashMap<_, _> = entries().map(|entry| (&entry.resource.digest, entry)).collect();
    let by_address: HashMap<_, _> = entries().map(|entry| (&entry.resource.address, entry)).collect();
    let differing = resources.iter().filter(|resource| !by_digest.contains_key(&resource.digest)).count();
    let explains_difference = matches!(applies, [only] if differing <= only.planned.most);

    let last_touch = |resource: &Resource| {
        let same = by_digest.get(&resource.digest);
        let comparison = match (earlier, same) {
            (None, _) => Comparison::NoEarlierBackup,
            (Some(_), None) => Comparison::Differs,
            (Some(_), Some(_)) => Comparison::Same,
        };
        let verdicts = applies.iter().map(|it| (it, it.verdict(&resource.address, comparison, explains_difference)));
        let mut candidates = verdicts.rev().filter(|(_, verdict)| *verdict != Verdict::Untouched);
        if let Some((last, verdict)) = candidates.next() {
            // What an unfinished apply seems to have done may be the work of an earlier one.
            let is_sure = last.progress == Progress::Finished || candidates.next().is_none();
            return (verdict == Verdict::Touched && is_sure).then_some(last.touch);
        }
        // Another id at the same address is another object, which no change of Terrace's has touched.
        let before = same.or_else(|| by_address.get(&resource.address))?;
        let is_replaced = matches!((&before.resource.cloud_id, &resource.cloud_id), (Some(a), Some(b)) if a != b);
        before.touch.filter(|_| !is_replaced)
    };
    resources.into_iter().map(|resource| Entry { touch: last_touch(&resource), resource }).collect()
}

impl Apply {
    /// `explains_difference` says that this is the only apply between the backups, and that no more resources differ
    /// than it was to touch.
    fn verdict(&self, address: &str, comparison: Comparison, explains_difference: bool) -> Verdict {
        use Comparison::{Differs, NoEarlierBackup, Same};
        use Progress::{Finished, Unfinished};

        match (self.planned.listed.get(address), self.progress, comparison) {
            (Some(_), Finished, _) | (Some(_), Unfinished, Differs) => Verdict::Touched,
            (Some(Event::Arrives), Unfinished, NoEarlierBackup) => Verdict::Touched,
            (Some(Event::Alters), Unfinished, NoEarlierBackup) => Verdict::Doubtful,
            (_, _, Same) => Verdict::Untouched,
            (None, ..) if self.planned.is_complete => Verdict::Untouched,
            (None, _, Differs) | (None, Finished, NoEarlierBackup) if explains_difference => Verdict::Touched,
            (None, ..) => Verdict::Doubtful,
        }
    }
}
