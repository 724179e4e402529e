//! Judges whether a layer's plan could run, read or reach something that the default branch's could not, and that has
//! had no go-ahead. `layers::powers` makes the judgement. This file gathers what that needs, the cheapest first, so that
//! an ordinary change costs no process and no download.
//!
//! Modules are downloaded where the run is, with its credentials and its network. So the answer may be a list of modules,
//! which the run fetches before it asks again (`execution/powers.rs`).

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Call, Run, Target};
use crate::{
    common::ids::{Oid, RepoId},
    git::Fetched,
    layers::{
        Cache, Layer,
        powers::{Analysis, Comparison, Download, Hosts, Import, Known, Place, Power},
    },
    run::Source,
    runner::ReadModule,
    server::code::Code,
};

/// The powers of all layers at a commit of a default branch, without those of its downloaded modules.
static KNOWN: Cache<(RepoId, Oid), Arc<Known>> = Cache::new(100_000);

/// Any further powers are shown once these have had their go-ahead.
const MOST_POWERS: usize = 200;
/// How many of the default branch's layers have their modules fetched, to see what those could do already.
const MOST_PEERS: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct JudgePowers {
    pub layer: Target,
    /// Whether the run's machine gives credentials to every plan.
    pub machine_has_credentials: bool,
    pub fetched: Fetched,
    /// The optional downloads that have failed.
    pub unavailable: BTreeSet<Download>,
}

#[derive(Serialize, Deserialize)]
pub enum Judgement {
    Fetch(Wanted),
    Done(Findings),
}

/// What to download, each with the place where the code names it.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    pub downloads: Vec<(Download, Place)>,
    /// Set for the default branch's modules. One that is gone must not hold up the change that replaces it.
    pub is_optional: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    /// The new powers. One that stands for a file with a syntax error comes with that file.
    pub powers: Vec<(Power, Option<Unparsed>)>,
    /// Whether there are more than those.
    pub has_more: bool,
    /// The modules that were read, which the plan has to install as they were.
    pub modules: Vec<ReadModule>,
}

#[derive(Serialize, Deserialize)]
pub enum Unparsed {
    InRepository(String),
    Downloaded(Oid),
}

/// Which of a layer's imports are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Imports {
    New,
    All,
    OfDefaultBranch,
}

impl Call for JudgePowers {
    type Caller = Run;
    type Answer = Judgement;
    const NAME: &'static str = "powers";
    const MAX_BYTES: usize = 256 << 20;

    async fn answer(&self, run: &Run) -> Result<Judgement> {
        let (source, layer) = run.find(&self.layer).await?;
        let is_deployed = matches!(self.layer, Target::Own) && run.claimed.spec.go_aheads.is_deployed_code;
        if is_deployed || !layer.rules.go_ahead || *source == source.default_branch() {
            return Ok(Judgement::Done(Findings::default()));
        }
        let comparison = self.first_comparison(run, &layer)?;
        Judge { run, call: self, source, comparison }.judge(&layer).await
    }
}

impl JudgePowers {
    /// At first the comparison knows only what has had a go-ahead.
    fn first_comparison(&self, run: &Run, layer: &Layer) -> Result<Comparison> {
        let server = run.server();
        let has_credentials =
            self.machine_has_credentials || server.platform.grants_plan_credentials(run.subject_of(layer), layer);
        let hosts = if has_credentials { Hosts::Count } else { Hosts::Ignore };
        let mut comparison = Comparison::new(hosts, &server.settings.github.urls.web().parse()?);
        let given = run.claimed.spec.go_aheads.given.get(&layer.name);
        comparison.add(given.into_iter().flatten().cloned().collect::<Known>());
        Ok(comparison)
    }
}

struct Judge<'a> {
    run: &'a Run,
    call: &'a JudgePowers,
    source: &'a Source,
    comparison: Comparison,
}

impl Judge<'_> {
    async fn judge(mut self, layer: &Arc<Layer>) -> Result<Judgement> {
        let (code, nothing) = (self.run.code(self.source).await?, Fetched::default());
        let analysis = self.analyse(&code, layer, &nothing).await?;
        if self.comparison.knows_all_of(&analysis) {
            return Ok(Judgement::Done(Findings::default()));
        }
        let default = self.run.code(&self.source.default_branch()).await?;
        let earlier = default.catalog.get(&layer.name).or(default.catalog.by_state(&layer.state));
        if let Some(earlier) = earlier {
            self.comparison.add(Known::of(&[self.analyse(&default, earlier, &nothing).await?]));
        }
        if !self.comparison.new_powers(&analysis).is_empty() || earlier.is_none() {
            self.comparison.add(self.known_in(&default).await?);
        }
        if self.comparison.knows_all_of(&analysis) {
            return Ok(Judgement::Done(Findings::default()));
        }

        let analysis = self.analyse(&code, layer, &self.call.fetched).await?;
        if let Some(wanted) = self.missing(&analysis, Imports::New) {
            return Ok(Judgement::Fetch(wanted));
        }
        if !self.comparison.new_powers(&analysis).is_empty() && !analysis.imports.is_empty() {
            // Powers are only comparable where both sides have all their modules at hand.
            self.comparison.add(self.known_in(&default).await?);
            let peers = default.catalog.layers().iter().filter(|other| shares_a_module(other, &analysis));
            let peers: Vec<_> = earlier.into_iter().chain(peers).take(MOST_PEERS).cloned().collect();
            for peer in peers {
                let theirs = self.analyse(&default, &peer, &self.call.fetched).await?;
                if let Some(wanted) = self.missing(&theirs, Imports::OfDefaultBranch) {
                    return Ok(Judgement::Fetch(wanted));
                }
                self.comparison.add(Known::of(&[theirs]));
            }
            if let Some(wanted) = self.missing(&analysis, Imports::All) {
                return Ok(Judgement::Fetch(wanted));
            }
        }
        Ok(Judgement::Done(self.findings(&code, &analysis)))
    }

    async fn analyse(&self, code: &Code, layer: &Arc<Layer>, fetched: &Fetched) -> Result<Analysis> {
        let git = self.run.server().git(self.run.claimed.repo.id);
        Ok(git.powers(&code.tree, std::slice::from_ref(layer), fetched).await?.remove(0))
    }

    async fn known_in(&self, default: &Code) -> Result<Arc<Known>> {
        let key = (self.run.claimed.repo.id, self.source.rules.clone());
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let git = self.run.server().git(key.0);
        let known =
            Arc::new(Known::of(&git.powers(&default.tree, default.catalog.layers(), &Fetched::default()).await?));
        KNOWN.put(key, known.clone(), known.size().max(1_000));
        Ok(known)
    }

    /// Each answer goes one level of modules deeper, so that a module's host is judged before it is asked.
    fn missing(&self, analysis: &Analysis, which: Imports) -> Option<Wanted> {
        let is_wanted = |import: &&Import| match which {
            Imports::New => self.comparison.may_fetch(import) && self.comparison.is_new(import),
            Imports::All => self.comparison.may_fetch(import),
            Imports::OfDefaultBranch => !self.call.unavailable.contains(&import.download),
        };
        let mut seen = BTreeSet::new();
        let downloads: Vec<_> = (analysis.imports.iter().filter(is_wanted))
            .filter(|import| {
                self.call.fetched.downloads.get(&import.download).is_none() && seen.insert(&import.download)
            })
            .map(|import| (import.download.clone(), import.place.clone()))
            .collect();
        (!downloads.is_empty()).then_some(Wanted { downloads, is_optional: which == Imports::OfDefaultBranch })
    }

    fn findings(&self, code: &Code, analysis: &Analysis) -> Findings {
        let (fetched, new) = (&self.call.fetched, self.comparison.new_powers(analysis));
        let tree = fetched.downloads.added_to(&code.tree);
        let unparsed = |file: &Arc<str>| match tree.file(file).filter(|entry| fetched.blobs.contains_key(&entry.oid)) {
            Some(entry) => Unparsed::Downloaded(entry.oid.clone()),
            None => Unparsed::InRepository(file.to_string()),
        };
        let with_file = |power: &&Power| ((*power).clone(), analysis.unparsed.get(&power.id).map(unparsed));
        let modules = analysis.imports.iter().filter_map(|import| {
            let digests = fetched.downloads.get(&import.download)?.digests_when_installed();
            Some(ReadModule { key: import.module_key.clone()?, digests })
        });
        Findings {
            powers: new.iter().take(MOST_POWERS).map(with_file).collect(),
            has_more: new.len() > MOST_POWERS,
            modules: modules.collect(),
        }
    }
}

fn shares_a_module(layer: &Layer, analysis: &Analysis) -> bool {
    let is_called = |import: &Import| match &import.download {
        Download::Package(package) => {
            layer.dependencies.modules.iter().any(|module| package.is_named_by(&module.source))
        }
        Download::Submodule { path, .. } => layer.inputs.contains(path),
    };
    analysis.imports.iter().any(is_called)
}
