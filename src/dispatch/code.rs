//! The calls by which a run gets its layer, its files from git, and its private modules.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::{
    sync::{Mutex, watch},
    time::timeout_at,
};

use super::{Call, Run, Target, checkout::Checkout};
use crate::{
    common::ids::Oid,
    git,
    layers::{Entry, Kind, Layer, trusted::trusted_paths},
    pools::archive,
    run::Source,
    server::{
        code::{self, Code, CodeError},
        outage::FetchFailed,
    },
};

/// How long a run keeps its slot while it waits for a fetch.
const WAIT_FOR_FETCH: Duration = Duration::from_secs(5);

/// The fetches that one repository's runs are waiting for.
#[derive(Default)]
pub(super) struct Fetches {
    turn: Arc<Mutex<()>>,
    /// When the fetch began that is under way.
    began: watch::Sender<Option<Instant>>,
}

#[derive(Serialize, Deserialize)]
pub struct GetLayer(pub Target);

impl Call for GetLayer {
    type Caller = Run;
    type Answer = Arc<Layer>;
    const NAME: &'static str = "layer";

    async fn answer(&self, run: &Run) -> Result<Self::Answer> {
        if let Target::Own = self.0 {
            run.fetch_code().await?;
        }
        Ok(run.find(&self.0).await?.1)
    }
}

/// Asks for the files that the run is given in case it needs them, and that its layer is not known to read.
#[derive(Serialize, Deserialize)]
pub struct ListUnreadFiles;

impl Call for ListUnreadFiles {
    type Caller = Run;
    type Answer = Vec<String>;
    const NAME: &'static str = "unread-files";

    async fn answer(&self, run: &Run) -> Result<Self::Answer> {
        let (source, layer) = run.find(&Target::Own).await?;
        let mut files = layer.checkout(&run.code(source).await?.tree);
        files.retain(|file| !layer.inputs.contains(file));
        Ok(files)
    }
}

/// Files of the repository. As a call, it is answered with an archive of them.
#[derive(Serialize, Deserialize)]
pub enum Files {
    Code(Target),
    /// The settings of the layer's checks, from the default branch.
    Trusted(Target),
    /// What the saved plan has left out of the layer's code.
    LeftOut(Vec<String>),
    /// A submodule of the layer's commit, or of the default branch.
    Submodule {
        of: Target,
        path: String,
        commit: Oid,
    },
}

impl Call for Files {
    type Caller = Run;
    type Answer = ByteBuf;
    const NAME: &'static str = "files";
    const HAS_LARGE_ANSWER: bool = true;
    const MAX_BYTES: usize = 8 << 20;

    async fn answer(&self, run: &Run) -> Result<ByteBuf> {
        let folder = archive::scratch(run.server().settings.data_dir())?;
        run.export(self, folder.path()).await?;
        archive::pack(folder.path()).await
    }
}

/// Asks for an archive of the bare repository `owner/name`. None if the run may not have it, or the App cannot read it.
#[derive(Serialize, Deserialize)]
pub struct GetMirror(pub String);

impl Call for GetMirror {
    type Caller = Run;
    type Answer = Option<ByteBuf>;
    const NAME: &'static str = "mirror";
    const HAS_LARGE_ANSWER: bool = true;

    async fn answer(&self, run: &Run) -> Result<Self::Answer> {
        match run.mirror(&self.0, Instant::now()).await? {
            Some(_) => run.dispatcher.mirrors.pack(&self.0).await.map(Some),
            None => Ok(None),
        }
    }
}

impl Run {
    /// Fetches the run's commits if this process lacks them. A slow fetch fails like an outage of GitHub, so that the run
    /// goes back to the queue. The fetch goes on meanwhile.
    async fn fetch_code(&self) -> Result<()> {
        let (server, repo, source) = (&self.dispatcher.server, &self.claimed.repo, &self.claimed.spec.source);
        if code::was_loaded(server, repo, source) {
            return Ok(());
        }
        let fetches = self.dispatcher.fetches.get(repo.id);
        // Once one fetch is known to be slow, the repository's other runs do not take a slot each to find that out.
        let deadline = fetches.began.borrow().unwrap_or_else(Instant::now) + WAIT_FOR_FETCH;
        let fetch = async {
            let turn = fetches.turn.clone().lock_owned().await;
            let (server, repo, source, fetches) = (server.clone(), repo.clone(), source.clone(), fetches.clone());
            tokio::spawn(async move {
                fetches.began.send_replace(Some(Instant::now()));
                let fetched = code::fetch_missing(&server, &repo, &source).await;
                fetches.began.send_replace(None);
                drop(turn);
                fetched
            })
            .await?
        };
        let fetched = timeout_at(deadline.into(), fetch).await;
        fetched.map_err(|_| git::Error::TimedOut("fetch".into())).context(FetchFailed)?
    }

    pub(super) async fn code(&self, source: &Source) -> Result<Arc<Code>> {
        code::load(self.server(), &self.claimed.repo, source).await.map_err(|error| match error {
            CodeError::Unavailable(error) => error,
            error => error.into(),
        })
    }

    /// The layer that the run is for.
    pub(super) async fn own_layer(&self) -> Result<Arc<Layer>> {
        let spec = &self.claimed.spec;
        let code = self.code(&spec.source).await?;
        // Credentials follow what the policy saw, so a worker with other rules must not run something else.
        let layer =
            code.catalog.get(&spec.layer).filter(|it| (&it.dir, &it.environment) == (&spec.dir, &spec.environment));
        layer.cloned().with_context(|| format!("there is no layer `{}` at {}", spec.layer, spec.source.commit()))
    }

    /// The layer that a call is about, and the code that it is of.
    pub(super) async fn find(&self, target: &Target) -> Result<(&Source, Arc<Layer>)> {
        match target {
            Target::Own => Ok((&self.claimed.spec.source, self.own_layer().await?)),
            Target::Neighbour(name) => Ok((self.surviving_code(), self.neighbour(name).await?)),
        }
    }

    pub async fn export(&self, files: &Files, dest: &Path) -> Result<()> {
        let mut checkout = Checkout::new(&self.dispatcher, &self.claimed.repo);
        match files {
            Files::Code(target) => {
                let (source, layer) = self.find(target).await?;
                let (code, is_input) = (self.code(source).await?, |path: &str| layer.inputs.contains(path));
                checkout.export(&code.tree_id, &layer.checkout(&code.tree), dest, &is_input).await
            }
            Files::Trusted(target) => {
                let (source, layer) = self.find(target).await?;
                let rules = self.server().git(self.claimed.repo.id).tree(&source.rules).await?;
                checkout.export(&source.rules, &trusted_paths(&layer, &rules), dest, &|_| true).await
            }
            Files::LeftOut(paths) => {
                let (source, layer) = self.find(&Target::Own).await?;
                let code = self.code(source).await?;
                let given = BTreeSet::from_iter(layer.checkout(&code.tree));
                if let Some(other) = paths.iter().find(|path| !given.contains(*path)) {
                    bail!("`{other}` is none of the layer's files");
                }
                checkout.export(&code.tree_id, paths, dest, &|_| true).await
            }
            Files::Submodule { of, path, commit } => {
                let (source, entry) = (self.find(of).await?.0, Entry { kind: Kind::Submodule, oid: commit.clone() });
                for source in [source.clone(), source.default_branch()] {
                    let code = self.code(&source).await?;
                    if code.tree.get(path) == Some(&entry) {
                        return checkout.export(&code.tree_id, std::slice::from_ref(path), dest, &|_| true).await;
                    }
                }
                bail!("there is no submodule `{path}` at {commit}")
            }
        }
    }

    /// The path of a bare copy of `owner/name` that was fetched after `since`. None as for [`GetMirror`].
    pub async fn mirror(&self, full_name: &str, since: Instant) -> Result<Option<PathBuf>> {
        let mirrors = &self.dispatcher.mirrors;
        if mirrors.allows(&self.claimed.repo, full_name) { mirrors.current(full_name, since).await } else { Ok(None) }
    }
}
