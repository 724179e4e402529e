//! What the policy has to ask GitHub, and GitHub's answers.
//!
//! The policy asks only when a decision turns on the answer. So a gate that no rule sets costs no call, and a gate that
//! is set costs the same for any number of layers.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};

use crate::{common::ids::Person, owners::Owner};

/// Names in questions are in lower case, as GitHub ignores their case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// Whether this login has write access.
    Writes(String),
    /// Who is in this team.
    Members { org: String, slug: String },
    /// Whether the pull request links an issue.
    LinkedIssue,
    /// How many review threads are unresolved.
    OpenThreads,
    /// Which checks of the commit, besides Terrace's own, have not passed.
    OtherChecks,
    /// What the protection rules of this GitHub environment are.
    Environment(String),
}

/// GitHub's answer to one question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lookup<T> {
    Found(T),
    Missing,
    /// The App lacks this permission.
    Forbidden(String),
    /// The thing exists, and GitHub answered 404 all the same.
    Unknown,
}

impl<T> Lookup<T> {
    /// False for an answer that a later call may replace, although nobody has changed anything in the repository.
    fn is_conclusive(&self) -> bool {
        matches!(self, Self::Found(_) | Self::Missing)
    }
}

/// Whether a person may write to the repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Write,
    NoWrite,
    /// GitHub does not say. Such a person can allow nothing, but what they have forbidden stays forbidden.
    Unknown,
}

/// The answers so far. `writes` is keyed by login in lower case, and `environments` by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answers {
    pub writes: BTreeMap<String, Lookup<bool>>,
    /// The logins in each `org/slug`.
    pub members: BTreeMap<String, Lookup<BTreeSet<String>>>,
    pub environments: BTreeMap<String, Lookup<Environment>>,
    pub gates: Gates,
}

impl Answers {
    /// Whether GitHub has left a question open, or the App lacked the permission to ask it.
    pub fn are_inconclusive(&self) -> bool {
        !(self.writes.values().all(Lookup::is_conclusive)
            && self.members.values().all(Lookup::is_conclusive)
            && self.environments.values().all(Lookup::is_conclusive))
    }

    /// Drops the answers that may have changed without a webhook, so that the policy asks again.
    pub fn forget_volatile(&mut self) {
        self.writes.retain(|_, answer| answer.is_conclusive());
        self.members.retain(|_, answer| answer.is_conclusive());
        self.environments.clear();
        self.gates = Gates::default();
    }
}

/// The answers that can change without a webhook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gates {
    pub linked_issue: Option<Lookup<bool>>,
    pub open_threads: Option<Lookup<usize>>,
    /// The names of the checks that have failed or not finished.
    pub other_checks: Option<Lookup<Vec<String>>>,
}

/// The protection rules of a GitHub environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    pub reviewers: Vec<Owner>,
    pub prevents_self_review: bool,
    pub branch_policy: BranchPolicy,
    pub wait_minutes: u32,
}

/// Which branches may deploy to a GitHub environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BranchPolicy {
    #[default]
    Any,
    /// Only protected branches may, and these are their names.
    Protected(BTreeSet<String>),
    /// Only branches whose name matches one of these patterns may.
    Patterns(Vec<String>),
}

/// Reads the answers, and notes each question that has none yet. Such a question reads as `Missing` for the moment. The
/// decision is then thrown away, and made again once GitHub has answered.
pub struct Inquiry<'a> {
    answers: &'a Answers,
    open: RefCell<BTreeSet<Question>>,
}

impl<'a> Inquiry<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        Self { answers, open: RefCell::default() }
    }

    pub fn is_answered(&self) -> bool {
        self.open.borrow().is_empty()
    }

    pub fn into_open_questions(self) -> BTreeSet<Question> {
        self.open.into_inner()
    }

    /// Returns the `known` answer, or notes the question as open and returns `Missing`.
    fn ask<T>(&self, known: Option<&'a Lookup<T>>, question: impl FnOnce() -> Question) -> &'a Lookup<T> {
        known.unwrap_or_else(|| {
            self.open.borrow_mut().insert(question());
            &Lookup::Missing
        })
    }

    fn permission(&self, login: &str) -> &'a Lookup<bool> {
        let login = login.to_lowercase();
        self.ask(self.answers.writes.get(&login), || Question::Writes(login))
    }

    fn members(&self, org: &str, slug: &str) -> &'a Lookup<BTreeSet<String>> {
        let (org, slug) = (org.to_lowercase(), slug.to_lowercase());
        self.ask(self.answers.members.get(&format!("{org}/{slug}")), || Question::Members { org, slug })
    }

    /// A bot has no write access here, because only people may approve and give commands.
    pub fn access(&self, person: &Person) -> Access {
        if person.is_bot() {
            return Access::NoWrite;
        }
        match self.permission(&person.login) {
            Lookup::Found(true) => Access::Write,
            Lookup::Found(false) => Access::NoWrite,
            // A login is also missing once its account has been renamed.
            Lookup::Missing | Lookup::Forbidden(_) | Lookup::Unknown => Access::Unknown,
        }
    }

    pub fn can_write(&self, person: &Person) -> bool {
        self.access(person) == Access::Write
    }

    /// Whether it is certain that this owner's approval would not count: the owner is an e-mail address, a person
    /// without write access, or a team in which nobody has it.
    pub fn can_never_approve(&self, owner: &Owner) -> bool {
        match owner {
            Owner::Email(_) => true,
            Owner::User(login) => *self.permission(login) == Lookup::Found(false),
            Owner::Team { org, slug } => {
                matches!(self.members(org, slug), Lookup::Found(all) if self.nobody_writes(all))
            }
        }
    }

    /// Each person costs a call, and the first usually writes. So each round asks about as many as are known so far.
    fn nobody_writes(&self, logins: &BTreeSet<String>) -> bool {
        let (known, unknown): (Vec<_>, Vec<_>) = logins.iter().partition(|it| self.answers.writes.contains_key(*it));
        let is_ruled_out = |login: &&String| matches!(self.permission(login), Lookup::Found(false) | Lookup::Missing);
        known.iter().all(is_ruled_out)
            && unknown.iter().take(known.len().max(1)).all(is_ruled_out)
            && unknown.is_empty()
    }

    pub fn is_among(&self, person: &Person, owners: &[Owner]) -> bool {
        owners.iter().any(|owner| match owner {
            Owner::User(login) => login.eq_ignore_ascii_case(&person.login),
            Owner::Team { org, slug } => {
                matches!(self.members(org, slug), Lookup::Found(logins) if logins.contains(&person.login.to_lowercase()))
            }
            // GitHub's API does not say whom an e-mail address belongs to.
            Owner::Email(_) => false,
        })
    }

    /// Whether GitHub knows this person or team.
    pub fn find(&self, owner: &Owner) -> Lookup<()> {
        fn existence<T>(lookup: &Lookup<T>) -> Lookup<()> {
            match lookup {
                Lookup::Found(_) | Lookup::Unknown => Lookup::Found(()),
                Lookup::Missing => Lookup::Missing,
                Lookup::Forbidden(permission) => Lookup::Forbidden(permission.clone()),
            }
        }
        match owner {
            Owner::User(login) => existence(self.permission(login)),
            Owner::Team { org, slug } => existence(self.members(org, slug)),
            Owner::Email(_) => Lookup::Missing,
        }
    }

    pub fn environment(&self, name: &str) -> &'a Lookup<Environment> {
        self.ask(self.answers.environments.get(name), || Question::Environment(name.to_owned()))
    }

    pub fn linked_issue(&self) -> &'a Lookup<bool> {
        self.ask(self.answers.gates.linked_issue.as_ref(), || Question::LinkedIssue)
    }

    pub fn open_threads(&self) -> &'a Lookup<usize> {
        self.ask(self.answers.gates.open_threads.as_ref(), || Question::OpenThreads)
    }

    pub fn other_checks(&self) -> &'a Lookup<Vec<String>> {
        self.ask(self.answers.gates.other_checks.as_ref(), || Question::OtherChecks)
    }
}
