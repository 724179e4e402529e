//! Tells which of a layer's powers are new: those that no layer of the default branch has, and nobody has allowed.

use std::{collections::HashSet, sync::Arc};

use url::Url;

use super::{Analysis, Import, Power, PowerKind, hosts_in};
use crate::common::ids::Digest;

/// Every module that these serve is public, and fetching one sends no credentials.
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.opentofu.org", "registry.terraform.io"];

/// The ids of the powers and imports that need no go-ahead.
#[derive(Debug, Default)]
pub struct Known(HashSet<Digest>);

impl Known {
    pub fn of(analyses: &[Analysis]) -> Self {
        let ids = |analysis: &'_ Analysis| -> Vec<Digest> {
            let imports = analysis.imports.iter().map(|import| &import.id);
            analysis.powers.keys().chain(&analysis.locked_providers).chain(imports).cloned().collect()
        };
        analyses.iter().flat_map(ids).collect()
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<Digest> for Known {
    fn from_iter<I: IntoIterator<Item = Digest>>(ids: I) -> Self {
        Self(ids.into_iter().collect())
    }
}

/// Whether reaching a new host is a power. It is only if the plan has credentials to take there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hosts {
    Count,
    Ignore,
}

/// What one layer is compared with. More can be added as it is worked out.
pub struct Comparison {
    known: Vec<Arc<Known>>,
    hosts: Hosts,
}

impl Comparison {
    /// At first, only the public registries and `github` are known.
    pub fn new(hosts: Hosts, github: &Url) -> Self {
        // Over SSH, GitHub has the same name and another port.
        let github = hosts_in(github.as_str()).into_iter().chain(github.host_str().map(String::from));
        let known = github.chain(PUBLIC_REGISTRIES.map(String::from)).map(|host| PowerKind::Host.id_of([host]));
        Self { known: vec![Arc::new(known.collect())], hosts }
    }

    pub fn add(&mut self, known: impl Into<Arc<Known>>) {
        self.known.push(known.into());
    }

    /// In the order of their files and lines.
    pub fn new_powers<'a>(&self, analysis: &'a Analysis) -> Vec<&'a Power> {
        let counts = |power: &&Power| power.kind != PowerKind::Host || self.hosts == Hosts::Count;
        let mut new: Vec<_> = analysis.powers.values().filter(counts).filter(|it| !self.knows(&it.id)).collect();
        new.sort_by_key(|power| (&power.called_at, &power.place, power.kind, &power.what));
        new
    }

    /// Whether the imported code has to be read to tell what it adds.
    pub fn is_new(&self, import: &Import) -> bool {
        !self.knows(&import.id)
    }

    /// False for code at a new host, which is not fetched before the go-ahead.
    pub fn may_fetch(&self, import: &Import) -> bool {
        self.hosts == Hosts::Ignore || import.host.as_ref().is_none_or(|host| self.knows(host))
    }

    /// Whether the layer has neither a new power nor an import that could hide one.
    pub fn knows_all_of(&self, analysis: &Analysis) -> bool {
        self.new_powers(analysis).is_empty() && !analysis.imports.iter().any(|import| self.is_new(import))
    }

    fn knows(&self, id: &Digest) -> bool {
        self.known.iter().any(|known| known.0.contains(id))
    }
}

impl PowerKind {
    /// The id of the power of this kind that `words` describe.
    pub(in crate::layers) fn id_of(self, words: impl IntoIterator<Item = String>) -> Digest {
        Digest::of([format!("{self:?}")].into_iter().chain(words))
    }
}
