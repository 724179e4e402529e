//! Tells whether an open change waits for the very person who looks at the dashboard.
//!
//! This only puts a list in order, from what was last read of GitHub. The policy decides whose approval counts.

use std::collections::BTreeSet;

use super::Scope;
use crate::{
    common::ids::Person,
    github::Access,
    owners::Owner,
    policy::{Approver, Lookup, MissingApproval},
    store::overview::ActiveChange,
};

/// The viewer's part in one change.
#[derive(Default)]
pub struct Part {
    /// In lower case. Empty for a token that is no person's.
    login: String,
    /// Whether they opened the pull request or made the direct push.
    pub is_author: bool,
    /// Whether they can write to the repository, and wrote none of the change.
    pub is_reviewer: bool,
    /// The `org/slug` of each team that the change needs and that they are in, in lower case.
    teams: BTreeSet<String>,
}

impl Part {
    pub fn of(viewer: Option<&Person>, scope: &Scope, change: &ActiveChange) -> Self {
        let Some(viewer) = viewer else { return Self::default() };
        let login = viewer.login.to_lowercase();
        let is_author = change.label.authors.iter().any(|author| author.eq_ignore_ascii_case(&login));
        let mut work = change.facts.iter().flat_map(|facts| &facts.pull).flat_map(|pull| {
            let pushes = pull.pushes.iter().map(|push| (push.by, &push.paths));
            pushes.chain(pull.contributions.iter().map(|contribution| (contribution.by, &contribution.paths)))
        });
        let has_written = work.any(|(by, paths)| by == viewer.id && paths.as_ref().is_none_or(|it| !it.is_empty()));
        let teams = change.facts.iter().flat_map(|facts| &facts.answers.members);
        let teams = teams.filter(|(_, members)| matches!(members, Lookup::Found(logins) if logins.contains(&login)));
        Self {
            teams: teams.map(|(team, _)| team.clone()).collect(),
            is_reviewer: scope.access == Access::Writer && !is_author && !has_written,
            is_author,
            login,
        }
    }

    /// Whether the viewer can give one of the `missing` approvals.
    pub fn can_approve(&self, missing: &[MissingApproval], approved_by: &[String]) -> bool {
        let can_give = |missing: &MissingApproval| match &missing.from {
            Approver::OneOf(owners) => owners.iter().any(|owner| self.is(owner)),
            Approver::Writers(_) => !approved_by.iter().any(|login| login.eq_ignore_ascii_case(&self.login)),
        };
        self.is_reviewer && missing.iter().any(can_give)
    }

    fn is(&self, owner: &Owner) -> bool {
        match owner {
            Owner::User(login) => login.eq_ignore_ascii_case(&self.login),
            Owner::Team { org, slug } => self.teams.contains(&format!("{org}/{slug}").to_lowercase()),
            Owner::Email(_) => false,
        }
    }
}
