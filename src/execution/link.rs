//! How a process makes its calls to the server: within itself if it is a worker, and over HTTP if it is a runner.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::{
    dispatch::{
        Call, Run,
        code::{Files, GetMirror},
        queue::{Assignment, Member},
    },
    pools::{Client, archive},
    runner::DATA_LIMIT,
    server::{
        outage::{Unavailable, is_outage},
        wakeups::RETRY,
    },
};

/// Long enough to store the largest saved plan. A query whose connection falls silent, as in a failover, would otherwise
/// wait for ever.
const STORING_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Makes the calls of one caller: a [`Member`] of the queue, or a [`Run`].
pub enum Link<Caller> {
    Local(Arc<Caller>),
    Remote(Client),
}

impl<Caller: Send + Sync> Link<Caller> {
    pub async fn call<C: Call<Caller = Caller>>(&self, call: &C) -> Result<C::Answer> {
        match self {
            Self::Local(caller) => Box::pin(call.answer(caller)).await,
            Self::Remote(client) => Box::pin(client.send(call)).await,
        }
    }

    /// Like `call`, for a call that needs only the database.
    pub async fn call_in_time<C: Call<Caller = Caller>>(&self, call: &C) -> Result<C::Answer> {
        // A runner's client has a limit of its own for a call with files, which goes by their size.
        let has_files = C::HAS_LARGE_ANSWER || C::MAX_BYTES >= DATA_LIMIT;
        let limit = if has_files && matches!(self, Self::Remote(_)) { Duration::MAX } else { STORING_TIMEOUT };
        timeout(limit, self.call(call)).await.map_err(|_| Unavailable::new("there was no answer in time"))?
    }

    /// Makes the call until it is answered, however long the server or its database is away. This is for what cannot be
    /// done again, such as an apply.
    pub async fn insist<C: Call<Caller = Caller>>(&self, call: &C) -> Result<C::Answer> {
        let mut failures = 0u32;
        loop {
            match self.call_in_time(call).await {
                Err(error) if is_outage(&error) => {
                    if failures.is_multiple_of(60) {
                        warn!(call.name = C::NAME, "a run's call has failed; trying on: {error:#}");
                    }
                    failures += 1;
                    sleep(RETRY).await;
                }
                answer => return answer,
            }
        }
    }
}

impl Link<Member> {
    pub fn for_run(&self, assignment: &Assignment) -> Link<Run> {
        match self {
            Self::Local(member) => Link::Local(Arc::new(Run {
                dispatcher: member.dispatcher.clone(),
                claimed: assignment.claimed.clone(),
            })),
            Self::Remote(client) => Link::Remote(client.with_token(&assignment.token)),
        }
    }
}

/// A bare repository that a run may read. A runner's copy is removed when this is dropped.
pub struct Mirror {
    pub path: PathBuf,
    _copy: Option<TempDir>,
}

impl Link<Run> {
    /// Puts the files into `dest`.
    pub async fn export(&self, files: &Files, dest: &Path) -> Result<()> {
        match self {
            Self::Local(run) => Box::pin(run.export(files, dest)).await,
            Self::Remote(_) => archive::unpack(self.call(files).await?, dest).await,
        }
    }

    /// The repository `owner/name` as it was after `since`. None if the run may not have it, or the App cannot read it.
    pub async fn mirror(&self, full_name: &str, since: Instant, data_dir: &Path) -> Result<Option<Mirror>> {
        if let Self::Local(run) = self {
            return Ok(run.mirror(full_name, since).await?.map(|path| Mirror { path, _copy: None }));
        }
        let Some(packed) = self.call(&GetMirror(full_name.to_owned())).await? else { return Ok(None) };
        let copy = archive::scratch(data_dir)?;
        archive::unpack(packed, copy.path()).await?;
        Ok(Some(Mirror { path: copy.path().to_owned(), _copy: Some(copy) }))
    }
}
