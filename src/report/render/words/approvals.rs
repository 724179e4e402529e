//! The words for who still has to approve, and why.

use super::guarded_resources;
use crate::{
    owners::Owner,
    policy::{ApprovalRule, Approver, MissingApproval},
    report::render::markdown::{code, list, name},
};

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
