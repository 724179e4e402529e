//! What counts as a new power of a plan, and what does not.

mod forms;
mod kinds;
mod modules;
mod terragrunt;

use super::*;
use crate::layers::powers::{Analysis, Comparison, Downloads, Hosts, Known, Power, analyse};

fn external(program: &str) -> String {
    format!("data \"external\" \"lookup\" {{\n  program = {program}\n}}\n")
}

/// A repository whose layer `app` has this code beside its backend.
fn app(code: &str) -> Repo {
    repo().root("app", "").file("app/code.tf", code)
}

impl Repo {
    fn analyses(&self, downloads: &Downloads) -> Vec<Analysis> {
        let catalog = self.discover().unwrap();
        analyse(&self.tree, catalog.layers(), downloads, &mut |oid| Ok(self.blobs[oid].clone())).unwrap()
    }

    /// For a plan that has credentials.
    fn as_default_branch(&self, downloads: &Downloads) -> Comparison {
        let mut comparison = Comparison::new(Hosts::Count, &"https://git.acme.example".parse().unwrap());
        comparison.add(Known::of(&self.analyses(downloads)));
        comparison
    }

    /// Such as `Program app/code.tf:1`, for each new power of any layer, separated by commas.
    fn adds_to(&self, default: &Repo) -> String {
        let nothing = Downloads::default();
        describe(&default.as_default_branch(&nothing), &self.analyses(&nothing))
    }
}

fn describe(comparison: &Comparison, analyses: &[Analysis]) -> String {
    let new = analyses.iter().flat_map(|analysis| comparison.new_powers(analysis));
    new.map(|Power { kind, place, .. }| format!("{kind:?} {place}")).collect::<Vec<_>>().join(", ")
}

/// Each case has a name, the default branch, the change, and the new powers that are expected.
#[track_caller]
fn assert_new_powers<const N: usize>(cases: [(&str, Repo, Repo, &str); N]) {
    let wrong = cases.iter().map(|(name, default, change, expected)| (name, change.adds_to(default), expected));
    let wrong: Vec<_> = wrong.filter(|(_, found, expected)| found != *expected).collect();
    assert!(wrong.is_empty(), "the case, what was found, and what was expected: {wrong:#?}");
}
