//! What a run needs before the runner can start on a layer: its files from git, its credentials and its private modules.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio::{
    sync::{Mutex, watch},
    time::timeout_at,
};

use super::Execution;
use crate::{
    git,
    layers::{Layer, trusted::trusted_paths},
    run::Source,
    runner::{Setup, Workspace, modules},
    server::{
        code::{self, Code, CodeError},
        outage::{FetchFailed, is_outage},
    },
    settings::Phase,
    worker::{checkout::Checkout, credentials},
};

/// How long a run keeps its slot while it waits for a fetch.
const WAIT_FOR_FETCH: Duration = Duration::from_secs(5);

/// The fetches that one repository's runs are waiting for.
#[derive(Default)]
pub struct Fetches {
    turn: Arc<Mutex<()>>,
    /// When the fetch began that is under way.
    began: watch::Sender<Option<Instant>>,
}

impl Execution {
    /// Fetches the run's commits if this worker lacks them. A slow fetch fails like an outage of GitHub, so that the run
    /// goes back to the queue. The fetch goes on meanwhile.
    pub(super) async fn fetch_code(&self) -> Result<()> {
        let (server, repo, source) = (&self.worker.server, &self.claimed.repo, &self.claimed.spec.source);
        if code::was_loaded(server, repo, source) {
            return Ok(());
        }
        let fetches = self.worker.fetches.get(repo.id);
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
        code::load(&self.worker.server, &self.claimed.repo, source).await.map_err(|error| match error {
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

    /// Puts the layer's files in the workspace, and beside them its checks' settings from the default branch.
    pub(super) async fn check_out(&self, layer: &Layer, source: &Source, workspace: &Workspace) -> Result<()> {
        let (repo, code) = (&self.claimed.repo, self.code(source).await?);
        let mut checkout = Checkout::new(&self.worker, repo);
        let is_input = |path: &str| layer.inputs.contains(path);
        checkout.export(&code.tree_id, &layer.checkout(&code.tree), &workspace.code(), &is_input).await?;
        let rules = self.worker.server.git(repo.id).tree(&source.rules).await?;
        checkout.export(&source.rules, &trusted_paths(layer, &rules), &workspace.trusted(), &|_| true).await
    }

    /// The files that a run of the layer is given in case it needs them, and that the layer is not known to read.
    pub(super) async fn unread_files(&self, layer: &Layer) -> Result<Vec<String>> {
        let mut files = layer.checkout(&self.code(&self.claimed.spec.source).await?.tree);
        files.retain(|file| !layer.inputs.contains(file));
        Ok(files)
    }

    /// `outage` gets the error if GitHub is away when a private module is fetched. The runner would make a failure of
    /// that, where the run should be put off.
    pub(super) async fn setup<'a>(
        &'a self,
        layer: &'a Layer,
        workspace: &Workspace,
        phase: Phase,
        outage: &'a OnceLock<anyhow::Error>,
    ) -> Result<Setup<'a>> {
        let holder = credentials::Holder::for_layer(&self.claimed, layer);
        let credentials = credentials::grant(&self.worker.server, holder, workspace, phase, layer.settings.timeout);
        let (credentials, modules) = (credentials.await?, Some(self.private_modules(outage)?));
        Ok(Setup { layer, credentials, modules, read_modules: Vec::new(), stop: self.stop.clone() })
    }

    fn private_modules<'a>(&'a self, outage: &'a OnceLock<anyhow::Error>) -> Result<modules::Private<'a>> {
        let (mirrors, began) = (&self.worker.mirrors, Instant::now());
        let fetch = move |name: String| {
            async move {
                if !mirrors.allows(&self.claimed.repo, &name) {
                    return Ok(None);
                }
                match mirrors.current(&name, began).await {
                    Err(error) if is_outage(&error) => Err(anyhow!("{:#}", outage.get_or_init(|| error))),
                    mirror => mirror,
                }
            }
            .boxed()
        };
        Ok(modules::Private { github: self.worker.server.settings.github.urls.web().parse()?, fetch: Box::new(fetch) })
    }
}
