//! The words for each cause and its way out, which summaries, comments and checks share.

use std::collections::BTreeSet;

use super::markdown::{clip, code, codes, count, list, name, person, prose, sentence};
use crate::{
    common::ids::{LayerName, Oid},
    layers::{GuardMatch, Opening},
    owners::Owner,
    policy::{
        ApprovalRule, Approver, Awaits, Blocker, ChangeKey, MissingApproval, Note, Renewal, Row, Status, Stop,
        StopKind, Successor,
    },
    report::public,
    run::{Cause, Caution, CheckResult, Counts, Failure, StateLock},
};

/// How many characters of an error stand beside a status.
const LONGEST_GIST: usize = 120;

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

/// The way out of something that holds up a whole pull request or issue.
pub fn stop(stop: &Stop) -> Advice {
    let place = |line: &Option<u32>| line.map_or("The error".to_owned(), |line| format!("Line {line}"));
    match stop {
        Stop::Conflict(files) => advice(
            "Resolve the merge conflict",
            format!("Nothing is planned while this conflicts with the base branch in {}.", codes(files)),
        ),
        Stop::Untrusted => advice(
            "Have someone with write access comment `terrace plan`",
            "This comes from a fork or from someone without write access. Planning runs its code, so read the code \
             first. Each push needs a new `terrace plan`.",
        ),
        Stop::BrokenRules { line, message } => advice(
            "Repair `.terrace.yml` on the default branch",
            format!("Nothing is applied until it can be read. {}: {}", place(line), sentence(message)),
        ),
        Stop::BreaksRules { line, message } => advice(
            "Correct `.terrace.yml`",
            format!("{}: {} `terrace check` tests it on your machine.", place(line), sentence(message)),
        ),
        Stop::Discovery(error) => advice(
            "Correct the layers",
            format!(
                "Terrace cannot tell which layers there are: {} `terrace layers` shows this on your machine.",
                sentence(error)
            ),
        ),
        Stop::Unreadable(error) => advice(
            "Wait for GitHub",
            format!("Terrace cannot read this change, and keeps trying. The last error: {}", sentence(error)),
        ),
    }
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

/// A few words that follow `blocked`.
pub fn blocked(blocker: &Blocker, stop: Option<StopKind>) -> String {
    match blocker {
        Blocker::Stopped => stopped(stop).into(),
        Blocker::Draft => "while the pull request is a draft".into(),
        Blocker::NewPowers(_) => "until a second person gives the go-ahead to plan it".into(),
        Blocker::Denied { by } => format!("by a `deny` from {}", person(by)),
        Blocker::ChangesRequested { by } => format!("as {} asked for changes", person(by)),
        Blocker::Locked { by } => format!("by the lock of #{by}"),
        Blocker::SiblingLocked { layer, by } => format!("by the lock of #{by} on {}", code(layer)),
        Blocker::Frozen { .. } => "by a freeze".into(),
        Blocker::Removed => "as its code is gone but its resources remain".into(),
        // A fault gives its cause, and after a semicolon the fix.
        Blocker::Fault(fault) => format!("as {}", prose(fault.split("; ").next().unwrap_or(fault))),
        Blocker::CheckFailed => "by a failed check".into(),
        Blocker::Guard(found) => format!("by a guard that forbids the change to {}", guarded_resources(found)),
        Blocker::DestroysImported(_) => "as it would destroy something that another layer imports".into(),
        Blocker::MovesBothWays(other) => format!("as resources move both to and from {}", code(other)),
        Blocker::CannotApprove { owner, .. } => format!("as {} {}", name(owner), why_no_approver(owner)),
        Blocker::NoLinkedIssue => "until an issue is linked".into(),
        Blocker::OpenThreads(threads) => format!("by {}", count(*threads, "open conversation")),
        Blocker::ChecksNotPassed(_) => "until the other checks pass".into(),
        Blocker::CostTooHigh { .. } => "as it costs more than `max_monthly_increase` allows".into(),
        Blocker::CostUnknown { .. } => "as its cost is unknown".into(),
        Blocker::NoSuchOwner { owner, .. } => format!("as {} is unknown", name(owner)),
        Blocker::NoSuchEnvironment(environment) => format!("as the environment {} is unknown", code(environment)),
        Blocker::BranchNotAllowed { environment, .. } => {
            format!("by the branch policy of the environment {}", code(environment))
        }
        Blocker::MissingPermission(permission) => format!("as the App lacks the permission {}", code(permission)),
    }
}

fn stopped(stop: Option<StopKind>) -> &'static str {
    match stop {
        Some(StopKind::Conflict) => "until the merge conflict is resolved",
        Some(StopKind::Untrusted) => "until someone with write access comments `terrace plan`",
        Some(StopKind::BrokenRules) => "until `.terrace.yml` on the default branch is repaired",
        Some(StopKind::BreaksRules) => "until the error in `.terrace.yml` is corrected",
        Some(StopKind::Discovery) => "until Terrace can tell which layers there are",
        Some(StopKind::Unreadable) => "until GitHub answers again",
        None => "until Terrace can read its code",
    }
}

/// The way out of one layer's blocker. None for those whose way out is given by the change's stop or the layer's status.
pub fn unblock(blocker: &Blocker, layer: &LayerName) -> Option<Advice> {
    let lock = |by| format!("Merge or close #{by}, or have an owner comment `terrace unlock` there.");
    Some(match blocker {
        Blocker::Stopped | Blocker::CheckFailed => return None,
        Blocker::CannotApprove { owner, named_in } => advice(
            "Name an owner who can approve",
            format!(
                "{} {}, and so can never approve. Name a person or a team with write access in {}.",
                name(owner),
                why_no_approver(owner),
                place_of(named_in)
            ),
        ),
        Blocker::Draft => advice("Mark this pull request ready for review", "A draft is planned, but not applied."),
        Blocker::NewPowers(_) => super::go_ahead::unblock(),
        Blocker::Denied { by } => advice(
            "Settle the denial",
            format!("{0} commented `deny`. That holds until {0} comments `approve`.", person(by)),
        ),
        Blocker::ChangesRequested { by } => advice(
            "Settle the review",
            format!("{} asked for changes. That stands until they approve, or the review is dismissed.", person(by)),
        ),
        Blocker::Locked { by } => advice(
            "Wait for the lock",
            format!("#{by} has begun to apply this layer, and keeps it locked until it is merged. {}", lock(by)),
        ),
        Blocker::SiblingLocked { layer, by } => advice(
            "Wait for the lock",
            format!("A pull request locks all of its layers or none, and #{by} holds {}. {}", code(layer), lock(by)),
        ),
        Blocker::Frozen { by, reason } => advice(
            "Wait for the freeze to end",
            format!(
                "{} froze it, with this reason: {} Anyone whom the server lists under `emergency` can lift that with \
                 `terrace unfreeze <layer>`.",
                person(by),
                sentence(reason)
            ),
        ),
        Blocker::Removed => advice(
            "Decide about the removed layer",
            format!(
                "Its code is gone, but its resources remain. Comment {} to plan their destruction, or put the code \
                 back. If the folder only moved, destroy nothing. Write the backend's whole address in the code or in \
                 `backend_config`, and Terrace will see that it is the same layer.",
                command("terrace plan --destroy", layer)
            ),
        ),
        Blocker::Guard(found) => advice(
            "Take the forbidden change out",
            format!(
                "The guard {} forbids the change to {}, and no approval lifts that. To apply it all the same, someone \
                 whom the server lists under `emergency` comments {}.",
                code(&found.guard),
                guarded_resources(found),
                code(&format!("terrace override {} <reason>", selector(layer)))
            ),
        ),
        Blocker::DestroysImported(objects) => advice(
            "Add a `removed` block, so that nothing is destroyed",
            format!(
                "This plan destroys {}, which {} imports. The block to add is with this layer's plan. It has the layer \
                 forget the resource and leave it in place.",
                list(objects.iter().map(|it| code(&it.address)), "and"),
                list(BTreeSet::from_iter(objects.iter().map(|it| code(&it.imported_by))).into_iter(), "or"),
            ),
        ),
        Blocker::MovesBothWays(_) => advice(
            "Move the resources in two pull requests",
            "A resource is imported before its old layer forgets it. Here each layer would wait for the other, so move \
             them in one direction first.",
        ),
        Blocker::Fault(fault) => advice("Correct the layer's set-up", sentence(fault)),
        Blocker::NoLinkedIssue => {
            advice("Link an issue", "The rules ask for one. Write `Closes #<number>` in the description.")
        }
        Blocker::OpenThreads(threads) => advice(
            "Resolve the review conversations",
            format!("The rules ask for all of them to be resolved. Still open: {threads}."),
        ),
        Blocker::ChecksNotPassed(names) => {
            advice("Get the other checks to pass", format!("The rules wait for {}.", codes(names)))
        }
        Blocker::CostTooHigh { increase, limit, currency } => advice(
            "Lower the cost",
            format!(
                "It rises by {increase:.2} {} a month, and `max_monthly_increase` allows {limit:.2}. Change the code, \
                 or raise the limit on the default branch.",
                prose(currency)
            ),
        ),
        Blocker::CostUnknown { limit } => advice(
            "Get a cost estimate",
            format!(
                "`max_monthly_increase` is {limit:.2}, and there is no estimate. Make the `infracost` check work, then \
                 comment `terrace plan`."
            ),
        ),
        Blocker::NoSuchOwner { owner, named_in } => advice(
            "Correct an owner's name",
            format!("GitHub does not know {}. Correct the name in {}.", name(owner), place_of(named_in)),
        ),
        Blocker::NoSuchEnvironment(environment) => advice(
            "Create the GitHub environment",
            format!("Add {} in the repository's settings, or correct `github_environment`.", code(environment)),
        ),
        Blocker::BranchNotAllowed { environment, branch } => advice(
            "Let the branch deploy to the environment",
            format!(
                "The branch policy of {} does not admit {}. An admin can change the policy in the repository's \
                 settings, or protect the branch if the policy asks for that.",
                code(environment),
                code(branch)
            ),
        ),
        Blocker::MissingPermission(permission) => advice(
            "Give the App a permission",
            format!("A rule cannot be checked without {}. An admin grants it in the App's settings.", code(permission)),
        ),
    })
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

fn why_no_approver(owner: &Owner) -> &'static str {
    match owner {
        Owner::Email(_) => "is only an e-mail address",
        Owner::User(_) => "has no write access",
        Owner::Team { .. } => "has no member with write access",
    }
}

pub fn one_of(owners: &[Owner]) -> String {
    list(owners.iter().map(name), "or")
}

pub fn approver(approver: &Approver) -> String {
    match approver {
        Approver::OneOf(owners) => one_of(owners),
        Approver::Writers(1) => "someone with write access".into(),
        Approver::Writers(writers) => format!("{writers} people with write access"),
    }
}

fn approval_rule(rule: &ApprovalRule) -> String {
    match rule {
        ApprovalRule::ChangedInput { line, path } => {
            format!("CODEOWNERS line {line} makes them the owners of {}", code(path))
        }
        ApprovalRule::LayerOwner { line, .. } => format!("CODEOWNERS line {line} makes them the layer's owners"),
        ApprovalRule::Approvals(approvals) => format!("the rules say `approvals: {approvals}`"),
        ApprovalRule::Approvers => "the rules name them under `approvers`".into(),
        ApprovalRule::Guard(found) => {
            format!("the guard {}, set off by {}", code(&found.guard), guarded_resources(found))
        }
        ApprovalRule::Environment(environment) => {
            format!("they are required reviewers of the GitHub environment {}", code(environment))
        }
        ApprovalRule::Destroy => "a destroy plan needs an `approve` that names its layer or its plan id".into(),
        ApprovalRule::SecondPerson => "whoever opened the pull request or pushed the edit cannot approve it".into(),
        ApprovalRule::NewSettings => {
            "the var files, backend config, workspace or variables have changed, which always needs an `approve`".into()
        }
        ApprovalRule::Unasked => "Terrace proposes this by itself, so it always needs an `approve`".into(),
    }
}

/// Where an owner is named.
fn place_of(rule: &ApprovalRule) -> String {
    match rule {
        ApprovalRule::ChangedInput { line, .. } | ApprovalRule::LayerOwner { line, .. } => {
            format!("CODEOWNERS line {line}")
        }
        ApprovalRule::Approvers => "the rule `approvers`".into(),
        ApprovalRule::Guard(found) => format!("the guard {}", code(&found.guard)),
        ApprovalRule::Environment(name) => format!("the required reviewers of the GitHub environment {}", code(name)),
        _ => "CODEOWNERS".into(),
    }
}

/// Such as "from `@acme/sre` and `@acme/dev`".
pub fn from_whom(missing: &[MissingApproval]) -> String {
    format!("from {}", list(missing_approvers(missing).into_iter().map(|(who, _)| who), "and"))
}

/// Who still has to approve, each with the rules that say so. What one approval satisfies is one item, so that it does
/// not read as two.
fn missing_approvers(missing: &[MissingApproval]) -> Vec<(String, Vec<&MissingApproval>)> {
    let (named, counted): (Vec<_>, Vec<_>) = missing.iter().partition(|need| matches!(need.from, Approver::OneOf(_)));
    let mut items: Vec<(String, Vec<&MissingApproval>)> = Vec::new();
    for need in &named {
        let who = approver(&need.from);
        match items.iter_mut().find(|(known, _)| *known == who) {
            Some((_, needs)) => needs.push(need),
            None => items.push((who, vec![need])),
        }
    }
    // Any owner is a writer too, and the largest number covers the smaller ones.
    match counted.iter().map(|need| &need.from).max() {
        Some(Approver::Writers(people @ 2..)) if !named.is_empty() => {
            items.push((format!("{people} people in all, those named included"), counted));
        }
        Some(most) if named.is_empty() => items.push((approver(most), counted)),
        _ => {}
    }
    items
}

/// Who still has to approve, and why.
pub fn needs(missing: &[MissingApproval]) -> Vec<String> {
    needs_with_approvers(missing).into_iter().map(|(_, text)| text).collect()
}

pub fn needs_with_approvers(missing: &[MissingApproval]) -> Vec<(&Approver, String)> {
    let reason = |need: &MissingApproval| {
        let earlier = if need.earlier { ", as it was before the merge changed the rules" } else { "" };
        format!("{}{earlier}", approval_rule(&need.rule))
    };
    let items = missing_approvers(missing).into_iter().filter_map(|(who, needs)| {
        Some((&needs.first()?.from, format!("{who} ({})", list(needs.into_iter().map(reason), "and"))))
    });
    items.collect()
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
        Awaits::Nothing => "to read, but never applied (`apply: never`)".into(),
        Awaits::Layers(layers) => format!("for {} to be applied", codes(layers)),
        Awaits::Apply(ChangeKey::Pull(number)) => format!("for an apply in #{number}"),
        Awaits::Apply(_) => "for an apply of merged code".into(),
        Awaits::Activity => "for `terrace plan`, as its plan is out of date".into(),
        Awaits::Pusher => "for GitHub to report who pushed, since they cannot approve".into(),
        Awaits::StateLock(lock) => format!("once {} is free", state_lock(lock)),
        Awaits::Pool { name, .. } => format!("for a runner of the pool {}", code(name)),
    }
}

/// "the state lock `7c1f0a52` of `dave@laptop`", with as much of that as the backend told.
pub fn state_lock(lock: &StateLock) -> String {
    let id = lock.id.as_ref().map(|id| format!(" {}", code(id))).unwrap_or_default();
    let holder = lock.holder.as_ref().map(|holder| format!(" of {}", code(holder))).unwrap_or_default();
    format!("the state lock{id}{holder}")
}

pub fn while_locked(lock: &StateLock, layer: &LayerName) -> String {
    let id = lock.id.as_deref().unwrap_or("<lock id>");
    format!(
        "Nothing has been changed yet. The apply goes on by itself if {} is freed within 10 minutes. If its holder is \
         gone, comment `terrace cancel`, and then have an owner comment {}.",
        state_lock(lock),
        code(&format!("terrace force-unlock {} {id}", selector(layer))),
    )
}

pub fn after_lock_wait(layer: &LayerName) -> String {
    format!(
        "Nothing was changed. The error names the state lock's id and holder. If the holder is gone, an owner frees the \
         lock with {}. Then comment {}.",
        code(&format!("terrace force-unlock {} <lock id>", selector(layer))),
        command("terrace plan", layer)
    )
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
        Renewal::Asked => "someone asked for one",
        Renewal::Drifted => "what is live changed again",
        Renewal::DiffersFromPreview => "the full plan differs from the preview",
    }
}

/// A few words that follow `failed` or `apply failed`.
pub fn cause(Failure { cause, message, checks, .. }: &Failure) -> String {
    let gist = gist(message).map(|gist| format!(": {gist}")).unwrap_or_default();
    match cause {
        Cause::Setup => format!("to start{gist}"),
        Cause::Invalid => "as the code is not valid".into(),
        Cause::Engine => format!("with an error{gist}"),
        Cause::Check => {
            let failing =
                |check: &&CheckResult| check.blocking && (check.error.is_some() || !check.findings.is_empty());
            let names: Vec<_> = checks.iter().filter(failing).map(|check| code(&check.name)).collect();
            match names.len() {
                0 => "a check".into(),
                1 => format!("the check {}", names[0]),
                _ => format!("the checks {}", list(names, "and")),
            }
        }
        Cause::Timeout => "as it took longer than its `timeout`".into(),
        Cause::MemoryLimit => "as it took more memory than `TERRACE_PLAN_MAX_MEMORY` allows".into(),
        Cause::ProcessLimit => "as it ran more processes than `TERRACE_PLAN_MAX_PROCESSES` allows".into(),
        Cause::DiskLimit => "as it took more disk space than `TERRACE_PLAN_MAX_DISK` allows".into(),
        Cause::Killed => "as the engine was killed".into(),
        Cause::StateNotStored => "as the backend did not store the state".into(),
        Cause::StateLocked => "as the state stayed locked".into(),
    }
}

/// The title of the engine's first error, or else the first sentence of the message.
fn gist(message: &str) -> Option<String> {
    let lines = || message.lines().map(|line| line.trim_start_matches(['│', ' ']).trim_end());
    let title = lines().find_map(|line| line.strip_prefix("Error: "));
    let line = title.or(lines().find(|line| !line.is_empty())).filter(|_| !public::is_redacted(message))?;
    Some(prose(&clip(line.split(". ").next().unwrap_or(line).trim_end_matches(['.', ':']), LONGEST_GIST)))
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

pub fn after_interruption(layer: &LayerName) -> String {
    format!(
        "The machine that ran it stopped answering, so nobody knows how far the apply got. It is not retried. {}",
        take_stock(layer)
    )
}

pub fn after_kill(layer: &LayerName) -> String {
    format!("It ran out of memory or ignored an interrupt, and may not have saved its state. {}", take_stock(layer))
}

/// The advice after an apply that may have made resources without saving its state.
fn take_stock(layer: &LayerName) -> String {
    format!(
        "Look in the log and at the provider for resources that the state lacks. If the state is still locked, an owner \
         frees it with {}; the backend shows the id. Then comment {}.",
        code(&format!("terrace force-unlock {} <lock id>", selector(layer))),
        command("terrace plan", layer)
    )
}

pub fn after_lost_state(repo: &str, layer: &LayerName) -> String {
    format!(
        "The backend's state is out of date, and the true one (`errored.tfstate`) is now the layer's newest backup. \
         Print it on the server with {}, and store it with the engine's `state push` before anyone plans again. Do that \
         in the layer's folder after `init`, with the layer's backend config, variables and workspace.",
        command(&format!("terrace state get {repo}"), layer)
    )
}
