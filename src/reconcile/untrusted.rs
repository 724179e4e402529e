//! Judges a pull request from a fork or an outsider before a writer has asked for its plan. Anyone can open one, so none
//! of its files is parsed. Their paths alone tell which layers it is likely to affect, or that it affects none.

use std::sync::Arc;

use anyhow::Result;

use super::{Reconciler, code::OwnFiles};
use crate::{
    git::{self, Merged},
    layers::{Cache, Catalog, Entry, Kind, Layer, Tree, rule_files},
    policy::{self, Change, ChangeKey, Code, CommandComment, PullState, Stop},
    run::Source,
    server::code,
    store::changes::CachedFacts,
};

/// Each is asked for again whenever a layer's record changes.
static ESTIMATES: Cache<Source, Estimate> = Cache::new(20_000);

/// Whether a pull request's code may be parsed.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Trusted,
    Untrusted,
}

#[derive(Clone, Default)]
struct Estimate {
    own_files: OwnFiles,
    likely_layers: Vec<Arc<Layer>>,
    /// None if the pull request can affect no layer and no rule, and so passes unread.
    stop: Option<Stop>,
}

impl Reconciler<'_> {
    /// `cached` gains the answers that it takes to tell.
    pub async fn trust(
        &self,
        key: ChangeKey,
        change: &Change,
        commands: &[CommandComment],
        cached: &mut CachedFacts,
    ) -> Result<Trust> {
        let Some(pull) = cached.pull.as_ref().filter(|pull| pull.state == PullState::Open) else {
            return Ok(Trust::Trusted);
        };
        loop {
            match policy::may_read_code(change, pull, commands, &cached.answers) {
                Ok(may_read) => return Ok(if may_read { Trust::Trusted } else { Trust::Untrusted }),
                Err(questions) => self.answer(questions, key, &pull.head, &mut cached.answers).await?,
            }
        }
    }

    /// Adds to `code`, which stays the base branch's, what the paths in the pull request tell. `base` has its files.
    pub(super) async fn estimate_into(&self, code: &mut Code, base: &Tree, source: Source) -> Result<()> {
        let estimate = match ESTIMATES.get(&source) {
            Some(known) => known,
            None => match self.estimate(&code.base, base, &source).await {
                // A writer who asks is told of the limit.
                Err(error) if matches!(error.downcast_ref(), Some(git::Error::TooManyFiles)) => {
                    stopped(Stop::Untrusted)
                }
                estimate => estimate?,
            },
        };
        ESTIMATES.put(source, estimate.clone(), estimate.own_files.len() + 20 * estimate.likely_layers.len() + 10);
        (code.own_files, code.likely_layers, code.stop) = (estimate.own_files, estimate.likely_layers, estimate.stop);
        Ok(())
    }

    async fn estimate(&self, on_base: &Arc<Catalog>, base: &Tree, source: &Source) -> Result<Estimate> {
        code::fetch_missing(self.server, &self.repo, source).await?;
        // Git would go through all files of the head to merge it, however many there are.
        self.git.tree(source.commit()).await?;
        let merged = match self.git.merge(&source.base, source.commit()).await? {
            Merged::Tree(id) => self.git.tree(&id).await?,
            Merged::Conflict(paths) => return Ok(stopped(Stop::Conflict(paths))),
        };
        let own_files = self.own_files(source, base, &merged).await?;

        // A layer may read a new file by a pattern, so discovery gets the base's code with the new files, all empty.
        let new_files: Vec<_> = own_files.keys().filter(|path| base.get(path).is_none()).collect();
        let catalog = if new_files.is_empty() {
            on_base.clone()
        } else {
            let (mut tree, empty) = (base.clone(), Entry { kind: Kind::File, oid: self.git.empty_blob().await? });
            for path in new_files {
                tree.insert(path, empty.clone());
            }
            let config = self.git.config(&source.rules).await?.unwrap_or_default();
            match self.git.discover(Arc::new(tree), &config, &self.server.platform.rules_for(&self.repo)).await? {
                Ok(catalog) => Arc::new(catalog),
                Err(_) => return Ok(stopped(Stop::Untrusted)),
            }
        };

        let is_affected = |layer: &&Arc<Layer>| layer.inputs.paths().any(|path| own_files.contains_key(path));
        let likely_layers: Vec<_> = catalog.layers().iter().filter(is_affected).cloned().collect();
        let rules = [base, &merged].map(|tree| rule_files(tree, &catalog));
        let may_matter = |path: &String| {
            let is_link_or_submodule = merged.get(path).is_some_and(|entry| !entry.kind.is_file());
            is_link_or_submodule || rules.iter().any(|files| files.contains(path))
        };
        let is_harmless = likely_layers.is_empty()
            && !own_files.keys().any(may_matter)
            && !catalog.may_be_reshaped_by(&own_files.keys().map(String::as_str).collect());
        Ok(Estimate { own_files, likely_layers, stop: (!is_harmless).then_some(Stop::Untrusted) })
    }
}

fn stopped(stop: Stop) -> Estimate {
    Estimate { stop: Some(stop), ..Estimate::default() }
}
