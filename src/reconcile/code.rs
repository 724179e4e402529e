//! Reads from git the code that a change (a pull request or an issue) would apply, with the rules and owners that judge
//! it. For an open pull request, that is its head merged into the tip of its base branch.
//!
//! A catalog is the list of layers found in a commit. A `Stop` is a fault, such as a conflict, that holds up the whole
//! change. The ledger is the repository's stored record of each layer and of its branches' tips.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};

use super::{Reconciler, edits::Merge, untrusted::Trust};
use crate::{
    common::ids::{Digest, Oid},
    git,
    layers::{Cache, Config, Tree},
    owners::CodeOwners,
    policy::{BrokenBranch, Change, ChangeKey, Code, Pull, PullState, RemovedLayer, Stop},
    run::Source,
    server::code::{self, CodeError},
};

/// Parsed CODEOWNERS files, by the id of their blob. The capacity is in bytes of their text.
static OWNERS: Cache<Oid, Arc<CodeOwners>> = Cache::new(2 << 20);

/// The files that each pull request changes, up to so many paths in all.
static OWN_FILES: Cache<Source, OwnFiles> = Cache::new(20_000);

pub(super) type OwnFiles = Arc<BTreeMap<String, Digest>>;

/// Whether a fetch failed because GitHub no longer has the commit, as after a force-push.
pub(super) fn is_gone(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(git::Error::NotFound(_)))
}

/// The outer error is a failure to fetch. The inner one is a fault in the code or the rules, which people are shown.
type Loaded = Result<Result<Arc<code::Code>, Stop>>;

impl Reconciler<'_> {
    /// Fetches `source` if necessary, and finds its layers.
    pub async fn load(&self, source: &Source) -> Loaded {
        Ok(Err(match code::load(self.server, &self.repo, source).await {
            Ok(code) => return Ok(Ok(code)),
            Err(CodeError::Unavailable(error)) => return Err(error),
            Err(CodeError::Conflict(paths)) => Stop::Conflict(paths),
            Err(CodeError::Config(error)) => Stop::BrokenRules { line: Some(error.line), message: error.message },
            Err(CodeError::Discovery(error)) => Stop::Discovery(error.to_string()),
        }))
    }

    /// For code of the past, which is no loss if it is gone or cannot be read by today's rules.
    pub async fn load_if_possible(&self, source: &Source) -> Result<Option<Arc<code::Code>>> {
        match self.load(source).await {
            Err(error) if is_gone(&error) => Ok(None),
            loaded => Ok(loaded?.ok()),
        }
    }

    /// The parsed CODEOWNERS of this code, which is empty if there is no such file.
    pub async fn owners(&self, code: &code::Code) -> Result<Arc<CodeOwners>> {
        self.owners_in(&code.tree, &code.tree_id).await
    }

    /// `tree` lists the files of the commit or tree `id`.
    pub(super) async fn owners_in(&self, tree: &Tree, id: &Oid) -> Result<Arc<CodeOwners>> {
        let Some(blob) = owners_blob(tree) else { return Ok(Arc::default()) };
        if let Some(owners) = OWNERS.get(blob) {
            return Ok(owners);
        }
        let owners = Arc::new(self.git.code_owners(id).await?.map(|(_, owners)| owners).unwrap_or_default());
        OWNERS.put(blob.clone(), owners.clone(), owners.bytes + 256);
        Ok(owners)
    }

    /// The code that a change would apply. `pull` is the change's pull request, if it is one.
    pub async fn code(&self, key: ChangeKey, pull: Option<&Pull>, change: &Change, trust: Trust) -> Result<Code> {
        let repo_state = &self.ledger.repo;
        let own_records = || {
            let holder = |number| Some(number) == key.pull();
            self.ledger.records().filter(move |(_, record)| {
                [record.pending(), record.drift_change()].contains(&Some(key))
                    || record.lock().is_some_and(|lock| holder(lock.holder))
            })
        };
        let branch = match (pull, own_records().next()) {
            (Some(pull), _) => &pull.base,
            (None, Some((_, record))) => record.branch(),
            (None, None) => change.branch().unwrap_or(&repo_state.default_branch),
        };
        let head = pull.filter(|pull| pull.state == PullState::Open).map(|pull| pull.head.clone());
        if let Some(broken) = &repo_state.broken {
            return match trust {
                Trust::Trusted => self.broken_code(branch, head, broken).await,
                Trust::Untrusted => Ok(empty(branch, &broken.tip, Some(Stop::Untrusted))),
            };
        }
        let rules = repo_state.tips.get(&repo_state.default_branch).context("the repository has no default branch")?;
        let Some(tip) = repo_state.tips.get(branch) else { return Ok(empty(branch, rules, None)) };

        let at_tip = Source { base: tip.clone(), head: None, rules: rules.clone() };
        let base = match self.load(&at_tip).await? {
            Ok(base) => base,
            Err(stop) => return Ok(empty(branch, tip, Some(stop))),
        };
        let mut code = Code {
            source: at_tip.clone(),
            catalog: base.catalog.clone(),
            base: base.catalog.clone(),
            owners: self.owners(&base).await?,
            ..empty(branch, tip, None)
        };
        match trust {
            _ if head.is_none() => {}
            Trust::Trusted => self.merge_into(&mut code, &base.tree, Source { head, ..at_tip }).await?,
            Trust::Untrusted => self.estimate_into(&mut code, &base.tree, Source { head, ..at_tip }).await?,
        }
        for state in change.states().chain(own_records().map(|(state, _)| state)) {
            let known = code.catalog.by_state(state).or(code.base.by_state(state)).is_some();
            if let Some(source) =
                self.ledger.get(state).and_then(|record| record.last_code().cloned()).filter(|_| !known)
                && let Some(old) = self.load_if_possible(&source).await?
                && let Some(layer) = old.catalog.by_state(state).cloned()
            {
                code.removed_layers.insert(state.clone(), RemovedLayer { source, catalog: old.catalog.clone(), layer });
            }
        }
        if let Some(source) = change.source_to_rediscover().filter(|_| trust == Trust::Trusted) {
            code.rediscovered = self.load_if_possible(source).await?.map(|old| old.catalog.clone());
        }
        Ok(code)
    }

    /// Turns `code`, which is the base branch's so far, into the result of merging the pull request's head.
    async fn merge_into(&self, code: &mut Code, base: &Tree, source: Source) -> Result<()> {
        let merged = match self.load(&source).await? {
            Ok(merged) => merged,
            Err(stop) => {
                code.stop = Some(stop);
                return Ok(());
            }
        };
        code.own_files = self.own_files(&source, base, &merged.tree).await?;
        (code.source, code.catalog) = (source, merged.catalog.clone());
        if config_blob(base) != config_blob(&merged.tree) || code.own_files.contains_key(Config::PATH) {
            code.stop = self.check_rules(&merged.tree_id, &merged.tree_id).await?;
            code.edits_rules = code.stop.is_none();
        } else if settings_blobs(base) != settings_blobs(&merged.tree) {
            code.stop = self.check_rules(&merged.tree_id, &merged.tree_id).await?;
        }
        if code.stop.is_none() && owners_blob(base) != owners_blob(&merged.tree) {
            code.stop = self.owners(&merged).await?.refusal.clone().map(Stop::Discovery);
        }
        if code.stop.is_none() {
            let merge = Merge { source: &code.source, base, merged: &merged.tree, merged_id: &merged.tree_id };
            code.edits = self.edits(code, merge).await?;
        }
        Ok(())
    }

    /// The files that the pull request changes. Cached, because every run that ends asks again, and trees can be large.
    pub(super) async fn own_files(&self, source: &Source, base: &Tree, merged: &Tree) -> Result<OwnFiles> {
        if let Some(files) = OWN_FILES.get(source) {
            return Ok(files);
        }
        let head = self.git.tree(source.commit()).await?;
        let added = merged.iter().filter(|(path, entry)| base.get(path) != Some(entry));
        let deleted = base.iter().filter(|(path, _)| merged.get(path).is_none());
        let content = |path: &str| Digest::of([serde_json::json!(head.get(path)).to_string()]);
        let files: OwnFiles =
            Arc::new(added.chain(deleted).map(|(path, _)| (path.to_string(), content(path))).collect());
        OWN_FILES.put(source.clone(), files.clone(), files.len() + 10);
        Ok(files)
    }

    /// What would be wrong with the layers of `tree` if `rules` were the default branch.
    async fn check_rules(&self, rules: &Oid, tree: &Oid) -> Result<Option<Stop>> {
        let config = match self.git.config(rules).await? {
            Ok(config) => config,
            Err(error) => return Ok(Some(Stop::BreaksRules { line: Some(error.line), message: error.message })),
        };
        let found = self.git.catalog(tree, &config, &self.server.platform.rules_for(&self.repo)).await?;
        Ok(found.err().map(|error| Stop::BreaksRules { line: None, message: error.to_string() }))
    }

    /// The code while a tracked branch is broken. Nothing can be planned, but a repair has to be able to merge.
    async fn broken_code(&self, branch: &str, head: Option<Oid>, broken: &BrokenBranch) -> Result<Code> {
        let mut code = empty(branch, &broken.tip, Some(broken.stop.clone()));
        let Some(head) = head else { return Ok(code) };
        let Some((base_id, merged_id)) = self.repair(branch, &head, broken).await? else { return Ok(code) };
        let (base, merged) = tokio::try_join!(self.git.tree(&base_id), self.git.tree(&merged_id))?;
        (code.edits_rules, code.owners) = (true, self.owners_in(&base, &base_id).await?);
        let source = Source { base: base_id, head: Some(head), rules: broken.tip.clone() };
        let merge = Merge { source: &source, base: &base, merged: &merged, merged_id: &merged_id };
        code.edits = self.edits_of_repair(&code, merge).await?;
        Ok(code)
    }

    /// The tip of `branch` and its merge with `head`, if that would make the layers of all tracked branches readable again.
    async fn repair(&self, branch: &str, head: &Oid, broken: &BrokenBranch) -> Result<Option<(Oid, Oid)>> {
        let default = &self.ledger.repo.default_branch;
        let mut trees = BTreeMap::from_iter(broken.other_branch.clone());
        trees.insert(default.clone(), broken.tip.clone());
        for commit in trees.values().chain([head]) {
            if !self.fetch_commit(commit).await? {
                return Ok(None);
            }
        }
        let Some(base) = trees.get_mut(branch) else { return Ok(None) };
        let git::Merged::Tree(merged) = self.git.merge(base, head).await? else { return Ok(None) };
        let tip = std::mem::replace(base, merged.clone());
        for tree in trees.values() {
            if self.check_rules(&trees[default], tree).await?.is_some() {
                return Ok(None);
            }
        }
        Ok(Some((tip, merged)))
    }
}

/// Code without any layer.
fn empty(branch: &str, tip: &Oid, stop: Option<Stop>) -> Code {
    Code {
        branch: branch.to_owned(),
        source: Source { base: tip.clone(), head: None, rules: tip.clone() },
        catalog: Arc::default(),
        base: Arc::default(),
        owners: Arc::default(),
        own_files: Arc::default(),
        removed_layers: BTreeMap::new(),
        rediscovered: None,
        stop,
        edits_rules: false,
        edits: Vec::new(),
        likely_layers: Vec::new(),
        unseen: BTreeMap::new(),
    }
}

pub(super) fn owners_blob(tree: &Tree) -> Option<&Oid> {
    CodeOwners::LOCATIONS.iter().find_map(|path| tree.file(path)).map(|entry| &entry.oid)
}

/// The files that say which layers there are: .terrace.yml, and those of other tools.
pub(super) fn settings_blobs(tree: &Tree) -> Vec<Option<&Oid>> {
    Config::paths().map(|path| tree.file(path).map(|entry| &entry.oid)).collect()
}

fn config_blob(tree: &Tree) -> Option<&Oid> {
    tree.file(Config::PATH).map(|entry| &entry.oid)
}
