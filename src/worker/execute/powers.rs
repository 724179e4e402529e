//! Holds a layer back, before anything of it runs, if its plan could run, read or reach something that the default
//! branch's could not and that has had no go-ahead. `layers::powers` makes the judgement. This file gathers what that
//! needs, the cheapest first, so that an ordinary change costs no process and no download.

use std::sync::Arc;

use anyhow::Result;

use super::Execution;
use crate::{
    common::ids::{Oid, RepoId},
    git::Fetched,
    layers::{
        Cache, Layer, MAX_FILE_BYTES,
        powers::{Analysis, Comparison, Download, Hosts, Import, Known, Power},
    },
    run::{Cause, Source},
    runner::{Error, Fetcher, NewPowers, ReadModule, Setup, Workspace},
    server::code::Code,
    worker::checkout::Checkout,
    worker::credentials::Holder,
};

/// The powers of all layers at a commit of a default branch, without those of its downloaded modules.
static KNOWN: Cache<(RepoId, Oid), Arc<Known>> = Cache::new(100_000);

/// Any further powers are shown once these have had their go-ahead.
const MOST_POWERS: usize = 200;
const MOST_DOWNLOADS: usize = 300;
/// How many of the default branch's layers have their modules fetched, to see what those could do already.
const MOST_PEERS: usize = 4;

pub(super) enum Clearance {
    /// The plan may run, provided that it installs these modules as they were read.
    Given(Vec<ReadModule>),
    AwaitsGoAhead(Vec<Power>),
}

impl Execution {
    /// Like `clear`, for the layer that the run is for.
    pub(super) async fn clear_own_layer(
        &self,
        workspace: &Workspace,
        setup: &Setup<'_>,
    ) -> Result<Result<Clearance, Error>> {
        let spec = &self.claimed.spec;
        if spec.go_aheads.is_deployed_code {
            return Ok(Ok(Clearance::Given(Vec::new())));
        }
        self.clear(&spec.source, workspace, setup).await
    }

    /// For a layer that `clear_own_layer` has cleared.
    pub(super) fn new_powers(&self, layer: &Layer) -> NewPowers {
        let has_none = layer.rules.go_ahead && self.claimed.spec.go_aheads.given.is_empty();
        if has_none { NewPowers::None } else { NewPowers::Possible }
    }

    /// `workspace` holds the code of the layer that `setup` is for, which is of `source`. The inner error is a fault of
    /// that code, or the run's stop. The outer one means that GitHub or git failed.
    pub(super) async fn clear(
        &self,
        source: &Source,
        workspace: &Workspace,
        setup: &Setup<'_>,
    ) -> Result<Result<Clearance, Error>> {
        if !setup.layer.rules.go_ahead || *source == source.default_branch() {
            return Ok(Ok(Clearance::Given(Vec::new())));
        }
        match self.compare_powers(source, workspace, setup).await {
            Ok(clearance) => Ok(Ok(clearance)),
            Err(error) => error.downcast().map(Err),
        }
    }

    async fn compare_powers(&self, source: &Source, workspace: &Workspace, setup: &Setup<'_>) -> Result<Clearance> {
        let (code, layer) = (self.code(source).await?, Arc::new(setup.layer.clone()));
        let mut comparison = self.comparison_for(&layer)?;
        let analysis = self.analyse(&code, &layer, &Fetched::default()).await?;
        if comparison.knows_all_of(&analysis) {
            return Ok(Clearance::Given(Vec::new()));
        }
        let default = self.code(&source.default_branch()).await?;
        let earlier = default.catalog.get(&layer.name).or(default.catalog.by_state(&layer.state));
        if let Some(earlier) = earlier {
            comparison.add(Known::of(&[self.analyse(&default, earlier, &Fetched::default()).await?]));
        }
        if !comparison.new_powers(&analysis).is_empty() || earlier.is_none() {
            comparison.add(self.known_in(&default, &source.rules).await?);
        }
        if comparison.knows_all_of(&analysis) {
            return Ok(Clearance::Given(Vec::new()));
        }

        let scratch = self.worker.runner.scratch()?;
        let fetcher = self.worker.runner.fetcher(workspace, &scratch, setup).await?;
        let mut reader = Reader { run: self, fetcher, fetched: Fetched::default(), downloads: 0, comparison };
        let mut analysis = reader.read(&code, &layer, Imports::New).await?;
        if !reader.comparison.new_powers(&analysis).is_empty() && !analysis.imports.is_empty() {
            // Powers are only comparable where both sides have all their modules at hand.
            reader.comparison.add(self.known_in(&default, &source.rules).await?);
            let peers = default.catalog.layers().iter().filter(|other| shares_a_module(other, &analysis));
            let peers: Vec<_> = earlier.into_iter().chain(peers).take(MOST_PEERS).cloned().collect();
            for peer in peers {
                let known = Known::of(&[reader.read(&default, &peer, Imports::OfDefaultBranch).await?]);
                reader.comparison.add(known);
            }
            analysis = reader.read(&code, &layer, Imports::All).await?;
        }
        reader.conclude(&code, &analysis, workspace).await
    }

    /// At first the comparison knows only what has had a go-ahead.
    fn comparison_for(&self, layer: &Layer) -> Result<Comparison> {
        let server = &self.worker.server;
        let has_credentials =
            server.platform.plan_has_credentials(Holder::for_layer(&self.claimed, layer).layer, layer);
        let hosts = if has_credentials { Hosts::Count } else { Hosts::Ignore };
        let mut comparison = Comparison::new(hosts, &server.settings.github.urls.web().parse()?);
        let given = self.claimed.spec.go_aheads.given.get(&layer.name);
        comparison.add(given.into_iter().flatten().cloned().collect::<Known>());
        Ok(comparison)
    }

    async fn analyse(&self, code: &Code, layer: &Arc<Layer>, fetched: &Fetched) -> Result<Analysis> {
        let git = self.worker.server.git(self.claimed.repo.id);
        Ok(git.powers(&code.tree, std::slice::from_ref(layer), fetched).await?.remove(0))
    }

    async fn known_in(&self, default: &Code, commit: &Oid) -> Result<Arc<Known>> {
        let key = (self.claimed.repo.id, commit.clone());
        if let Some(known) = KNOWN.get(&key) {
            return Ok(known);
        }
        let git = self.worker.server.git(self.claimed.repo.id);
        let known =
            Arc::new(Known::of(&git.powers(&default.tree, default.catalog.layers(), &Fetched::default()).await?));
        KNOWN.put(key, known.clone(), known.size().max(1_000));
        Ok(known)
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

/// Which of a layer's imports are fetched.
#[derive(Clone, Copy, PartialEq)]
enum Imports {
    New,
    All,
    /// All that can be had. One that is gone must not hold up the change that replaces it.
    OfDefaultBranch,
}

/// Fetches what layers import, and analyses them with it.
struct Reader<'a, 's> {
    run: &'a Execution,
    fetcher: Fetcher<'a, 's>,
    fetched: Fetched,
    downloads: usize,
    comparison: Comparison,
}

impl Reader<'_, '_> {
    /// Goes one level of modules deeper at a time, so that each module's host is judged before it is asked.
    async fn read(&mut self, code: &Code, layer: &Arc<Layer>, which: Imports) -> Result<Analysis> {
        let mut tried = Vec::new();
        loop {
            let (analysis, tried_before) = (self.run.analyse(code, layer, &self.fetched).await?, tried.len());
            for import in &analysis.imports {
                let is_wanted = match which {
                    Imports::New => self.comparison.may_fetch(import) && self.comparison.is_new(import),
                    Imports::All => self.comparison.may_fetch(import),
                    Imports::OfDefaultBranch => true,
                };
                if !is_wanted
                    || self.fetched.downloads.get(&import.download).is_some()
                    || tried.contains(&import.download)
                {
                    continue;
                }
                tried.push(import.download.clone());
                match self.fetch(code, import).await {
                    Err(error) if which != Imports::OfDefaultBranch || self.run.stop.is_cancelled() => {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            if tried.len() == tried_before {
                return Ok(analysis);
            }
        }
    }

    async fn fetch(&mut self, code: &Code, import: &Import) -> Result<()> {
        self.downloads += 1;
        if self.downloads > MOST_DOWNLOADS {
            let message =
                format!("Terrace reads at most {MOST_DOWNLOADS} downloaded modules for one plan. Split the layer.");
            return Err(Error::failed(Cause::Setup, message).into());
        }
        let (content, blobs) = match &import.download {
            Download::Package(package) => self.fetcher.package(package, &import.place).await?,
            Download::Submodule { path, .. } => {
                let (folder, mut checkout) =
                    (self.fetcher.new_folder(), Checkout::new(&self.run.worker, &self.run.claimed.repo));
                checkout.export(&code.tree_id, std::slice::from_ref(path), &folder, &|_| true).await?;
                self.fetcher.list(folder.join(path)).await?
            }
        };
        self.fetched.downloads.insert(import.download.clone(), content);
        self.fetched.blobs.extend(blobs);
        Ok(())
    }

    /// A file that the engine cannot parse either is no power, since nothing in it can run. Alone, it is left for the
    /// plan to fail on, which marks the line.
    async fn conclude(&self, code: &Code, analysis: &Analysis, workspace: &Workspace) -> Result<Clearance> {
        let (mut powers, mut syntax_error) = (Vec::new(), None);
        for power in self.comparison.new_powers(analysis).into_iter().take(MOST_POWERS) {
            let refusal = match analysis.unparsed.get(&power.id) {
                Some(file) => self.syntax_error(code, file, &power.place.file, workspace).await?,
                None => None,
            };
            match refusal {
                Some(error) => syntax_error = syntax_error.or(Some(error)),
                None => powers.push(power.clone()),
            }
        }
        let is_all = self.comparison.new_powers(analysis).len() <= MOST_POWERS;
        match syntax_error {
            Some(error) if !powers.is_empty() || !is_all => Err(Error::failed(Cause::Invalid, error).into()),
            _ if !powers.is_empty() => Ok(Clearance::AwaitsGoAhead(powers)),
            _ => {
                let read = analysis.imports.iter().filter_map(|import| {
                    let digests = self.fetched.downloads.get(&import.download)?.digests_when_installed();
                    Some(ReadModule { key: import.module_key.clone()?, digests })
                });
                Ok(Clearance::Given(read.collect()))
            }
        }
    }

    /// The repository's own file is taken from the run's folder, where Git LFS has given it its real content.
    async fn syntax_error(&self, code: &Code, file: &str, name: &str, workspace: &Workspace) -> Result<Option<String>> {
        let oid = self.fetched.downloads.added_to(&code.tree).file(file).map(|entry| entry.oid.clone());
        let content = match oid.and_then(|oid| self.fetched.blobs.get(&oid)) {
            Some(downloaded) => tokio::fs::read(downloaded).await,
            None => workspace.read(&workspace.code().join(file), MAX_FILE_BYTES as u64).await,
        };
        match content {
            Ok(content) => Ok(self.fetcher.syntax_error(name, content).await?),
            Err(_) => Ok(None),
        }
    }
}
