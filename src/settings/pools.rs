//! `pools` in `TERRACE_CONFIG`: which runs go to runners in place of the workers, and how those runners come about.

use serde::Deserialize;

use super::{Kubernetes, Phase, Subject};
use crate::{
    common::ids::{Digest, Repo},
    layers::{LayerPools, List, RepoPatterns, Selector, Text, present},
    run::RunSpec,
};

const SHORTEST_TOKEN: usize = 32;
/// As much as a Kubernetes label holds.
const LONGEST_NAME: usize = 63;

#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Option<Vec<Pool>>")]
pub struct Pools(Vec<Pool>);

#[derive(Clone, Deserialize)]
#[serde(try_from = "Written")]
pub struct Pool {
    pub name: String,
    repos: Option<RepoPatterns>,
    selectors: Option<List<Text<Selector>>>,
    phases: Vec<Phase>,
    runners: Runners,
}

#[derive(Clone)]
enum Runners {
    /// People start them, with one of the tokens that have these hashes.
    WithToken(Vec<Digest>),
    /// Terrace starts one for each run.
    Jobs(Box<Kubernetes>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Written {
    name: String,
    #[serde(default, deserialize_with = "present")]
    repos: Option<RepoPatterns>,
    #[serde(rename = "match", default, deserialize_with = "present")]
    selectors: Option<List<Text<Selector>>>,
    #[serde(default, deserialize_with = "present")]
    phases: Option<List<Phase>>,
    #[serde(default)]
    token: List<String>,
    kubernetes: Option<Box<Kubernetes>>,
}

impl Written {
    fn into_pool(self, runners: Runners) -> Pool {
        let phases = self.phases.map_or(Phase::ALL.to_vec(), |phases| phases.to_vec());
        Pool { name: self.name, repos: self.repos, selectors: self.selectors, phases, runners }
    }
}

impl TryFrom<Written> for Pool {
    type Error = String;

    fn try_from(mut written: Written) -> Result<Self, String> {
        let name = &written.name;
        let is_plain = name.trim_matches(['-', '_', '.']) == name
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
            return Err(format!(
                "{name:?} cannot be a pool's name; write up to {LONGEST_NAME} letters, digits and dashes"
            ));
        }
        if written.phases.as_ref().is_some_and(|phases| phases.is_empty()) {
            return Err(format!("the pool `{name}` has no phase; leave `phases` out to give it plans and applies"));
        }
        let tokens = written.token.iter().map(|token| token.trim());
        tokens
            .clone()
            .try_for_each(check_token)
            .map_err(|fault| format!("the pool `{name}` has a bad token: {fault}"))?;
        let runners = match (written.kubernetes.take(), written.token.is_empty()) {
            (Some(kubernetes), true) => Runners::Jobs(kubernetes),
            (None, false) => Runners::WithToken(tokens.map(|token| Digest::of([token])).collect()),
            _ => return Err(format!("the pool `{name}` needs either a `token` or `kubernetes`, and not both")),
        };
        Ok(written.into_pool(runners))
    }
}

/// The error never quotes the token.
pub(super) fn check_token(token: &str) -> Result<(), String> {
    match token.len() >= SHORTEST_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(()),
        false => Err(format!(
            "a token has at least {SHORTEST_TOKEN} characters and no space; `openssl rand -hex 32` makes one"
        )),
    }
}

impl TryFrom<Option<Vec<Pool>>> for Pools {
    type Error = String;

    fn try_from(pools: Option<Vec<Pool>>) -> Result<Self, String> {
        let pools = pools.unwrap_or_default();
        for (index, pool) in pools.iter().enumerate() {
            for earlier in &pools[..index] {
                if earlier.name.eq_ignore_ascii_case(&pool.name) {
                    return Err(format!("two pools are named `{}`", pool.name));
                }
                if pool.tokens().iter().any(|token| earlier.tokens().contains(token)) {
                    return Err(format!(
                        "the pools `{}` and `{}` share a token; give each its own",
                        earlier.name, pool.name
                    ));
                }
            }
        }
        Ok(Self(pools))
    }
}

impl Pools {
    /// Another process's pools, of which only the runs that each takes are known.
    pub(super) fn without_runners(written: Vec<Written>) -> Self {
        Self(written.into_iter().map(|pool| pool.into_pool(Runners::WithToken(Vec::new()))).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pool> {
        self.0.iter()
    }

    pub fn names(&self) -> Vec<&str> {
        self.iter().map(|pool| pool.name.as_str()).collect()
    }

    /// Hashes are compared, so the time that this takes tells nothing of a token.
    pub fn with_token(&self, token: &str) -> Option<&Pool> {
        let hash = Digest::of([token]);
        self.iter().find(|pool| pool.tokens().contains(&hash))
    }

    /// The first pool that matches. None leaves the run to the workers.
    pub fn for_run(&self, repo: &Repo, spec: &RunSpec) -> Option<&Pool> {
        self.find(Subject::of_run(repo, spec), Phase::of(&spec.job))
    }

    pub fn name_for(&self, subject: Subject<'_>, phase: Phase) -> Option<&str> {
        self.find(subject, phase).map(|pool| pool.name.as_str())
    }

    fn find(&self, subject: Subject<'_>, phase: Phase) -> Option<&Pool> {
        self.iter().find(|pool| pool.phases.contains(&phase) && subject.fits(&pool.repos, &pool.selectors))
    }

    /// The pools that can take this repository's runs.
    pub fn serving<'a>(&'a self, repo: &'a Repo) -> impl Iterator<Item = &'a Pool> {
        self.iter().filter(|pool| pool.repos.as_ref().is_none_or(|repos| repo.names().any(|name| repos.matches(&name))))
    }
}

impl Pool {
    pub fn kubernetes(&self) -> Option<&Kubernetes> {
        match &self.runners {
            Runners::Jobs(kubernetes) => Some(kubernetes),
            Runners::WithToken(_) => None,
        }
    }

    /// The pool in the form that discovery takes.
    pub(super) fn for_discovery(&self) -> (Option<Vec<Selector>>, LayerPools) {
        let selectors = self.selectors.as_ref().map(|list| list.iter().map(|selector| selector.0.clone()).collect());
        let [plan, apply] = Phase::ALL.map(|phase| self.phases.contains(&phase).then(|| self.name.clone()));
        (selectors, LayerPools { plan, apply })
    }

    fn tokens(&self) -> &[Digest] {
        match &self.runners {
            Runners::WithToken(hashes) => hashes,
            Runners::Jobs(_) => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Platform;

    const A: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    const B: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";

    #[test]
    fn the_first_pool_that_matches_a_phase_takes_it() {
        let file = format!(
            "pools: [{{name: inner, match: prod, phases: apply, token: {A}}}, {{name: rest, repos: acme/*, token: [{B}]}}]"
        );
        let pools = Platform::parse(file.as_bytes()).unwrap().pools;
        let pool = |repo, environment, phase| {
            pools.name_for(Subject { repo, account_names: &[], layer: "app", dir: "app", environment }, phase)
        };

        assert_eq!(pool("acme/infra", Some("prod"), Phase::Apply), Some("inner"));
        assert_eq!(pool("acme/infra", Some("prod"), Phase::Plan), Some("rest"));
        assert_eq!(pool("other/infra", None, Phase::Apply), None);
        assert_eq!(pools.with_token(B).map(|pool| &*pool.name), Some("rest"));
        assert!(pools.with_token("").is_none());
    }

    #[test]
    fn a_pool_that_cannot_work_is_refused_without_quoting_its_token() {
        let jobs =
            |more: &str| format!("{{name: a, kubernetes: {{namespace: n, pod_template: {{spec: {{{more}}}}}}}}}");
        for (pools, fault) in [
            ("{name: a, token: hunter2}".to_owned(), "at least 32 characters"),
            ("{name: a}".to_owned(), "either a `token` or `kubernetes`"),
            (format!("{{name: 'a b', token: {A}}}"), "cannot be a pool's name"),
            (format!("{{name: a, phases: [], token: {A}}}"), "has no phase"),
            (format!("{{name: a, token: {A}}}, {{name: A, token: {B}}}"), "two pools are named"),
            (format!("{{name: a, token: {A}}}, {{name: b, token: [{B}, {A}]}}"), "share a token"),
            (jobs("containers: []"), "needs a container with an `image`"),
            (jobs("containers: [{name: c, image: i, resorces: {limits: {}}}]"), "`spec.containers.resorces`"),
        ] {
            let message = Platform::parse(format!("pools: [{pools}]").as_bytes()).err().unwrap().message;
            assert!(message.contains(fault) && !message.contains(A) && !message.contains("hunter2"), "{message}");
        }
    }
}
