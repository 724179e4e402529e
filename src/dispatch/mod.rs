//! The server's side of a run: hands the run out, gives it its code and credentials, and stores what comes back.
//!
//! The process that carries a run out (`execution/`) gets all that it needs by [`Call`]s. A worker answers its own calls.
//! A runner sends them to the web role (`web/runners/`). No call remembers another, so any web process can answer any.

mod checkout;
pub mod code;
pub mod credentials;
mod mirrors;
mod missing_files;
pub mod neighbours;
pub mod powers;
pub mod queue;
pub mod results;
mod vetting;

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use tokio::sync::watch;
use tracing::{info, warn};

use self::mirrors::Mirrors;
use crate::{
    common::{
        ids::{LayerName, RepoId},
        slots::Slots,
    },
    pools::archive,
    runner::{Masks, Secrets},
    server::Server,
    store::attempts::{AttemptState, Claimed},
};

const TIDY_EVERY: Duration = Duration::from_secs(3600);
const UNUSED_REPOSITORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// Something that a run, or the process that has it, asks of the server.
pub trait Call: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Who may ask: a [`Run`], or a [`queue::Member`].
    type Caller: Send + Sync;
    type Answer: Serialize + DeserializeOwned + Send;

    /// The last segment of the call's URL.
    const NAME: &'static str;
    /// How large the call may be when it comes from a runner.
    const MAX_BYTES: usize = 1 << 20;
    /// Whether the answer holds files, so that only a few are put together at once.
    const HAS_LARGE_ANSWER: bool = false;
    /// For a run's call from a runner: the states of the attempt in which the call is answered.
    const ALLOWED_WHILE: &'static [AttemptState] = &[AttemptState::Running];

    fn answer(&self, caller: &Self::Caller) -> impl Future<Output = Result<Self::Answer>> + Send;
}

/// Bytes in a call. They are shared, since a call may be made again and a saved plan is large.
pub type Bytes = Arc<ByteBuf>;

/// What all runs that one process serves have in common.
pub struct Dispatcher {
    pub server: Arc<Server>,
    /// Announces that the queue of runs may have changed. Only a process that serves runners sends on it.
    pub queue_changes: watch::Sender<()>,
    mirrors: Mirrors,
    fetches: Slots<RepoId, code::Fetches>,
    /// The server's secrets. A runner does not know them, and so cannot mask them.
    masks: Masks,
}

/// One attempt at a run, as the server knows it.
pub struct Run {
    pub dispatcher: Arc<Dispatcher>,
    pub claimed: Claimed,
}

/// The layer that a call is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Own,
    /// A layer whose state the run reads before it destroys its own.
    Neighbour(LayerName),
}

impl Run {
    fn server(&self) -> &Server {
        &self.dispatcher.server
    }
}

impl Dispatcher {
    pub fn new(server: &Arc<Server>) -> Arc<Self> {
        let mut masks = Masks::default();
        masks.add(&Secrets::of_server(server.platform.masked(), &server.platform.given_variables()));
        Arc::new(Self {
            server: server.clone(),
            queue_changes: watch::Sender::default(),
            mirrors: Mirrors::new(server),
            fetches: Slots::default(),
            masks,
        })
    }

    /// Removes this process's copies of repositories that have long been unused. Never returns.
    pub async fn keep_tidy(self: Arc<Self>) {
        loop {
            let folders = [self.server.settings.data_dir().join("git"), self.mirrors.folder().to_owned()];
            let data_dir = self.server.settings.data_dir().to_owned();
            let tidy = move || {
                folders.iter().for_each(|folder| remove_unused(folder));
                archive::remove_abandoned(&data_dir);
            };
            let _ = tokio::task::spawn_blocking(tidy).await;
            tokio::time::sleep(TIDY_EVERY).await;
        }
    }
}

fn remove_unused(repositories: &Path) {
    for entry in fs::read_dir(repositories).into_iter().flatten().flatten() {
        let idle = entry.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
        if idle > Some(UNUSED_REPOSITORY) {
            // The folder is renamed first, so that nobody opens a half-deleted repository.
            let (path, doomed) = (entry.path(), entry.path().with_extension("unused"));
            match fs::rename(&path, &doomed).and_then(|()| fs::remove_dir_all(doomed)) {
                Ok(()) => info!(cache.path = %path.display(), "an unused repository was removed from the cache"),
                Err(error) => warn!(cache.path = %path.display(), %error, "cannot remove an unused repository"),
            }
        }
    }
}
