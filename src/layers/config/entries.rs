//! Reads the entries of a rule's `guards`, `routine` and `windows`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    forms::{Checked, List, Text, Written, present},
    values::{Action, AttributeName, Count, Cron, Flag, Person, ResourceGlob, Span, Zone},
};
use crate::layers::{ChangeAction, ChangePattern, Guard, Schedule, Window};

pub type GuardEntry = Checked<WrittenGuard>;
pub type RoutineEntry = Checked<WrittenRoutine>;

/// Asks for more before a change that meets all of these conditions.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Guard")]
pub struct WrittenGuard {
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "Option<List<ChangeAction>>")]
    actions: Option<List<Text<Action>>>,
    /// Globs over a resource's type or address.
    #[serde(default, deserialize_with = "present")]
    resources: Option<List<Text<ResourceGlob>>>,
    /// Top-level attributes, any of which changes.
    #[serde(default, deserialize_with = "present")]
    attributes: Option<List<Text<AttributeName>>>,
    /// `@login` or `@org/team`. One of them must approve.
    approvers: Option<List<Text<Person>>>,
    /// How many people must approve. 1 if the guard asks for nothing else.
    #[schemars(with = "Option<u32>")]
    approvals: Option<Text<Count>>,
    /// Whether the change blocks the layer, so that only `terrace override` applies it.
    #[schemars(with = "Option<bool>")]
    deny: Option<Text<Flag>>,
}

/// A change that meets all of these conditions needs no approval.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Routine")]
pub struct WrittenRoutine {
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "Option<List<ChangeAction>>")]
    actions: Option<List<Text<Action>>>,
    /// Globs over a resource's type or address.
    #[serde(default, deserialize_with = "present")]
    resources: Option<List<Text<ResourceGlob>>>,
    /// Top-level attributes, besides which nothing changes.
    #[serde(default, deserialize_with = "present")]
    attributes: Option<List<Text<AttributeName>>>,
}

/// A time in which applies may start.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Window")]
pub struct WindowEntry {
    /// When the window opens: five fields, or six with seconds first.
    cron: Text<Cron>,
    /// How long it stays open, such as `7h`.
    duration: Text<Span>,
    /// Such as `Europe/Paris`. UTC by default.
    time_zone: Option<Text<Zone>>,
}

impl Written for WrittenRoutine {
    type Value = ChangePattern;

    fn check(self) -> Result<ChangePattern, String> {
        let pattern = ChangePattern {
            actions: condition("actions", self.actions, |action| action.0)?,
            resources: condition("resources", self.resources, |glob| glob.0.clone())?,
            attributes: condition("attributes", self.attributes, |name| name.0.clone())?,
        };
        match pattern == ChangePattern::default() {
            true => Err("this entry has no condition; give it `actions`, `resources` or `attributes`".into()),
            false => Ok(pattern),
        }
    }
}

impl Written for WrittenGuard {
    type Value = Guard;

    fn check(self) -> Result<Guard, String> {
        let Self { actions, resources, attributes, approvers, approvals, deny } = self;
        let pattern = WrittenRoutine { actions, resources, attributes }.check()?;
        let approvers: Vec<_> = approvers.unwrap_or_default().iter().map(|person| person.0.0.clone()).collect();
        let deny = deny.is_some_and(|flag| flag.0.0);
        let asks_for_nothing_else = approvers.is_empty() && !deny;
        match approvals.map_or(asks_for_nothing_else.into(), |count| count.0.0) {
            0 if asks_for_nothing_else => {
                Err("this guard asks for nothing; give it `approvers`, `approvals` above 0, or `deny: true`".into())
            }
            approvals => Ok(Guard { pattern, approvers, approvals, deny }),
        }
    }
}

/// An empty list is refused: with its last item commented out, a condition would otherwise come to match everything.
fn condition<W, T>(key: &str, list: Option<List<Text<W>>>, value: impl Fn(&W) -> T) -> Result<Vec<T>, String> {
    match list {
        Some(list) if list.is_empty() => Err(format!("`{key}` is empty; list something, or take the key out")),
        list => Ok(list.unwrap_or_default().iter().map(|item| value(item)).collect()),
    }
}

impl WindowEntry {
    pub fn window(&self) -> Window {
        let time_zone = self.time_zone.as_ref().map_or(chrono_tz::UTC, |zone| zone.0.0);
        Window { opens: Schedule { cron: self.cron.0.0.clone(), time_zone }, duration: self.duration.0.0 }
    }
}
