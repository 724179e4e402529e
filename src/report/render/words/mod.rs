//! The words for each cause and its way out, which summaries, comments and checks share.

mod approvals;
mod blockers;
mod failures;

pub use self::{approvals::*, blockers::*, failures::*};
use super::markdown::{code, codes, list, prose};
use crate::{
    common::{
        ids::{LayerName, Oid},
        text::count,
    },
    layers::{GuardMatch, Opening},
    policy::{Awaits, ChangeKey, Note, Renewal, Row, Status, Successor},
    run::{Caution, Counts},
};

/// Something for the reader to do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Advice {
    /// Terrace's own words alone, in the imperative.
    pub title: &'static str,
    pub detail: String,
}

pub fn advice(title: &'static str, detail: impl Into<String>) -> Advice {
    Advice { title, detail: detail.into() }
}

/// The commit's first seven digits. Eight would read as a plan id.
pub fn short(commit: &Oid) -> &str {
    commit.get(..7).unwrap_or(commit)
}

/// The layer as it is typed in a command.
pub fn selector(layer: &LayerName) -> String {
    if layer.contains(char::is_whitespace) { format!("\"{layer}\"") } else { layer.to_string() }
}

pub fn command(verb: &str, layer: &LayerName) -> String {
    code(&format!("{verb} {}", selector(layer)))
}

pub fn note(note: &Note) -> String {
    match note {
        Note::RulesChangeAfterMerge => "The edit to `.terrace.yml` is valid. It takes effect after the merge.".into(),
        Note::UnreadCode(files) => format!(
            "No layer reads {}, so Terrace has planned nothing for that code. `terrace layers` lists the layers.",
            codes(files)
        ),
        Note::ReadersElsewhere(readers) => format!(
            "This changes outputs that are read by {} in other repositories. After the apply, each that has something to \
             do gets an issue in its own repository.",
            count(*readers, "layer")
        ),
        Note::CheckingReaders(readers) => {
            format!("Outputs changed, so Terrace is planning {} that may be affected.", count(*readers, "other layer"))
        }
    }
}

fn guarded_resources(found: &GuardMatch) -> String {
    let more = (found.more > 0).then(|| format!("{} more", found.more));
    found.resources.iter().map(|address| code(address)).chain(more).collect::<Vec<_>>().join(", ")
}

/// The time on the window's own clock, and in UTC if that differs.
pub fn opening(Opening { at, time_zone }: &Opening) -> String {
    let local = at.with_timezone(time_zone).format("%a %Y-%m-%d %H:%M");
    match *time_zone {
        chrono_tz::UTC => format!("{local} UTC"),
        zone => format!("{local} in {} ({} UTC)", code(zone.name()), at.format("%H:%M")),
    }
}

/// A few words that follow `ready` or `waiting`.
pub fn awaits(awaits: &Awaits) -> String {
    match awaits {
        Awaits::CommentOrMerge => "to apply on `terrace apply` or on merge".into(),
        Awaits::Merge => "to apply on merge".into(),
        Awaits::MergeForEnvironment(environment) => {
            format!("to apply on merge, by the branch policy of the environment {}", code(environment))
        }
        Awaits::WaitTimer { environment, until } => format!(
            "for the wait timer of the environment {}, until {}",
            code(environment),
            until.format("%Y-%m-%d %H:%M UTC")
        ),
        Awaits::Window(next) => format!("for its apply window, until {}", opening(next)),
        Awaits::ApplyElsewhere => "for another repository to apply a layer whose outputs it reads".into(),
        Awaits::PlansOfImports(layers) => format!("for the plan of {}, which has new imports", codes(layers)),
        Awaits::MergeThenComment => "to apply on `terrace apply` after the merge".into(),
        Awaits::Comment => "to apply on `terrace apply`".into(),
        Awaits::Nothing => "for review only, as the rules say `apply: never`".into(),
        Awaits::Layers(layers) => format!("for {} to be applied", codes(layers)),
        Awaits::Apply(ChangeKey::Pull(number)) => format!("for an apply in #{number}"),
        Awaits::Apply(_) => "for an apply of merged code".into(),
        Awaits::Activity => "for `terrace plan`, as its plan is out of date".into(),
        Awaits::Pusher => "for GitHub to report who pushed, because that person's approval does not count".into(),
        Awaits::StateLock(lock) => format!("once {} is free", state_lock(lock)),
        Awaits::Pool { name, .. } => format!("for a runner of the pool {}", code(name)),
    }
}

pub fn caution(caution: &Caution) -> String {
    match caution {
        Caution::EmptyState => "**The state is empty,** so this plan creates everything anew. That is right for a new \
            layer. Otherwise check the backend's key and the workspace."
            .into(),
        Caution::UndoesDrift { addresses } => format!(
            "**Undoes drift** in {}. That was changed by hand or by another tool, and not by this code. To keep what is \
             live, put it in the code.",
            codes(addresses)
        ),
        Caution::KeepsPlanVariable { name } => format!(
            "**Applies with the plan's value of {}:** a saved plan keeps its variables, so the value among the apply's \
             credentials is not used. Declare the variable with `ephemeral = true`.",
            code(name)
        ),
        Caution::ApplyLacksVariable { name } => format!(
            "**The apply may lack {}:** the variable is ephemeral, and only the plan's credentials set it. Unless a var \
             file sets it too, add it to `apply` under `credentials` in TERRACE_CONFIG before approving.",
            code(name)
        ),
        Caution::KeepsPlanToken { data_source, ephemeral_resource } => format!(
            "**Applies with the plan's identity:** a saved plan keeps the token that {} fetched, so whatever uses that \
             token does not get the apply's credentials. {}",
            code(&format!("data \"{data_source}\"")),
            match ephemeral_resource {
                Some(resource) => format!("Use {} instead.", code(&format!("ephemeral \"{resource}\""))),
                None => "Use an ephemeral resource instead, or let the provider sign in by itself.".to_owned(),
            }
        ),
    }
}

/// Why a layer is planned again, as words that follow "as".
pub fn renewal(renewal: Renewal) -> &'static str {
    match renewal {
        Renewal::Pushed => "a push changed the layer",
        Renewal::BaseMoved => "the base branch changed the layer",
        Renewal::SettingsChanged => "the layer's settings changed",
        Renewal::StateMoved => "its state, or one that it depends on, changed",
        Renewal::TooOld => "the last plan was past `max_plan_age`",
        Renewal::Asked => "someone commented `terrace plan`",
        Renewal::Drifted => "what is live changed again",
        Renewal::DiffersFromPreview => "the full plan differs from the preview",
    }
}

/// The words that follow the row's status.
pub fn status_note(row: &Row) -> String {
    let distinct = |mut items: Vec<String>| {
        let mut seen = std::collections::HashSet::new();
        items.retain(|item| seen.insert(item.clone()));
        list(items, "and")
    };
    match row.status {
        Status::NeedsApproval if !row.missing.is_empty() => from_whom(&row.missing),
        Status::Blocked => distinct(row.blockers.iter().map(|blocker| blocked(blocker, row.stopped_by)).collect()),
        Status::Queued if row.awaits.is_some() => row.awaits.as_ref().map(awaits).unwrap_or_default(),
        Status::Ready | Status::Waiting | Status::Applying => row.awaits.as_ref().map(awaits).unwrap_or_default(),
        Status::Failed | Status::ApplyFailed => row.failure.as_ref().map(cause).unwrap_or_default(),
        Status::Queued | Status::Planning if row.plan.as_ref().is_some_and(|plan| plan.preview) => {
            "· a preview is shown meanwhile".into()
        }
        Status::Queued | Status::Planning => row.renewal.map(|why| format!("as {}", renewal(why))).unwrap_or_default(),
        Status::Superseded => match row.superseded_by {
            Some(Successor::Change(ChangeKey::Pull(number))) => format!("by #{number}"),
            _ => "by a later change".into(),
        },
        _ => String::new(),
    }
}

pub fn counts(counts: &Counts) -> String {
    let Counts { add, change, destroy, import, moved, forget, read, refresh, outputs } = *counts;
    let others =
        [(import, "imported"), (moved, "moved"), (forget, "forgotten"), (read, "read"), (refresh, "refreshed")];
    let mut text = format!("+{add} ~{change} -{destroy}");
    text.extend(others.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}")));
    if outputs > 0 {
        text += &format!(", {}", count(outputs as usize, "output"));
    }
    text
}

pub fn money(difference: f64, currency: &str) -> String {
    format!("{difference:+.2} {}", prose(currency))
}
