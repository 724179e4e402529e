//! The words for what blocks a layer or stops a change, and for the way out.

use std::collections::BTreeSet;

use super::{Advice, advice, command, guarded_resources, selector};
use crate::{
    common::{ids::LayerName, text::count},
    owners::Owner,
    policy::{ApprovalRule, Blocker, Stop, StopKind},
    report::render::{
        go_ahead,
        markdown::{code, codes, list, name, person, prose, sentence},
    },
};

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
        Blocker::NewPowers(_) => go_ahead::unblock(),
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
                "This plan destroys {}, which {} imports. Copy the `removed` block that is shown with this layer's \
                 plan. It takes the resource out of this layer's state, and does not destroy it.",
                list(objects.iter().map(|it| code(&it.address)), "and"),
                list(BTreeSet::from_iter(objects.iter().map(|it| code(&it.imported_by))).into_iter(), "or"),
            ),
        ),
        Blocker::MovesBothWays(_) => advice(
            "Move the resources in two pull requests",
            "A resource is imported before its old layer forgets it. Here each layer would wait for the other, so move \
             them in one direction first.",
        ),
        Blocker::Fault(fault) => advice("Correct the layer's set-up", capitalized(&sentence(fault))),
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

fn capitalized(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn why_no_approver(owner: &Owner) -> &'static str {
    match owner {
        Owner::Email(_) => "is only an e-mail address",
        Owner::User(_) => "has no write access",
        Owner::Team { .. } => "has no member with write access",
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
