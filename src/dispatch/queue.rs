//! The calls by which a worker or a runner takes runs from the queue and gives them back, and a runner keeps its lease.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{Call, Dispatcher};
use crate::{
    common::ids::{Digest, RunId, WorkerId},
    pools::{
        Refusal,
        tokens::{Purpose, Ticket},
    },
    server::Server,
    store::{
        self,
        attempts::{self, Abandoned, Attempt, Claimed, Held},
    },
};

/// A layer is known to be slow if its last plan took this many times `TERRACE_PREVIEW_SECONDS`.
const SLOW_FACTOR: u32 = 3;
/// Shorter than the time that a web process gives its requests at a shutdown.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(4);
const LONGEST_DESCRIPTION: usize = 100;

/// A worker, or a runner of a pool.
pub struct Member {
    pub dispatcher: Arc<Dispatcher>,
    pub id: WorkerId,
    /// None for a worker.
    pub pool: Option<String>,
    /// For the runner in a Kubernetes Job: the one attempt that it may claim, as the run and the attempt's number.
    pub only: Option<(RunId, i32)>,
}

/// A run that has just been claimed, with all that its process has to know from the start.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub claimed: Claimed,
    /// The bearer token of the run's calls, if a runner has the run.
    pub token: String,
    /// The name of the layer's folder, which is the same on every machine.
    pub folder: String,
    pub fingerprint_key: Vec<u8>,
    /// How long a plan runs before its preview starts.
    pub preview_after: Duration,
    /// `TERRACE_GITHUB_URL`
    pub github: Url,
}

#[derive(Serialize, Deserialize)]
pub struct Claim;

impl Call for Claim {
    type Caller = Member;
    type Answer = Option<Assignment>;
    const NAME: &'static str = "claim";

    async fn answer(&self, member: &Member) -> Result<Self::Answer> {
        let server = &member.dispatcher.server;
        let github = server.settings.github.urls.web().parse()?;
        if !server.standing.may_work() {
            return Ok(None);
        }
        let Some(claimed) = attempts::claim(&server.db, member.id, member.only).await? else {
            // The answer to this Job's first claim was lost, and it would otherwise wait for its run for ever.
            if let Some((run, number)) = member.only
                && attempts::find(&server.db, run, number).await?.is_some()
            {
                return Err(Refusal::RunIsOver.into());
            }
            return Ok(None);
        };
        let (Attempt { run, number, .. }, after) = (claimed.attempt, server.settings.preview_after);
        let is_known_as_slow = claimed.last_plan_took.is_some_and(|took| took >= SLOW_FACTOR * after);
        Ok(Some(Assignment {
            token: Ticket { run, attempt: number }.sign(Purpose::Run, &server.fingerprint_key),
            folder: folder_name(server, &claimed),
            fingerprint_key: fingerprint_key(server, &claimed),
            preview_after: if is_known_as_slow { Duration::ZERO } else { after },
            github,
            claimed,
        }))
    }
}

/// The server's key keeps two installations on one machine apart, and the path unguessable.
pub(super) fn folder_name(server: &Server, run: &Claimed) -> String {
    let (key, repo) = (&server.fingerprint_key, run.repo.id.to_string());
    let digest = Digest::of([b"run folder", &key[..], repo.as_bytes(), run.spec.layer.as_bytes()]);
    format!("layer-{}", &digest[..16])
}

/// The server's own key also signs tokens, so a runner gets one that is good for its pool's plans of this repository.
fn fingerprint_key(server: &Server, run: &Claimed) -> Vec<u8> {
    let Some(pool) = &run.pool else { return server.fingerprint_key.clone() };
    let repo = run.repo.id.to_string();
    Digest::of([b"fingerprints", &server.fingerprint_key[..], pool.as_bytes(), repo.as_bytes()]).as_bytes().to_vec()
}

/// Asks which runs the database lists as the member's.
#[derive(Serialize, Deserialize)]
pub struct ListHeld;

#[derive(Serialize, Deserialize)]
pub struct Holdings {
    pub running: Vec<Held>,
    pub interrupted_to_stop: Vec<Attempt>,
}

impl Call for ListHeld {
    type Caller = Member;
    type Answer = Holdings;
    const NAME: &'static str = "held";

    async fn answer(&self, member: &Member) -> Result<Self::Answer> {
        let db = &member.dispatcher.server.db;
        let (running, interrupted_to_stop) =
            tokio::try_join!(attempts::held_by(db, member.id), attempts::interrupted_to_stop(db, member.id))?;
        Ok(Holdings { running, interrupted_to_stop })
    }
}

/// Asks whether a run is waiting that the member could take.
#[derive(Serialize, Deserialize)]
pub struct IsAnyQueued;

impl Call for IsAnyQueued {
    type Caller = Member;
    type Answer = bool;
    const NAME: &'static str = "queued";

    async fn answer(&self, member: &Member) -> Result<bool> {
        Ok(member.only.is_none() && attempts::any_queued(&member.dispatcher.server.db, member.pool.as_deref()).await?)
    }
}

/// Gives up a run without a result. Does nothing if the run is not the member's.
#[derive(Serialize, Deserialize)]
pub struct Abandon(pub Attempt, pub Abandoned);

impl Call for Abandon {
    type Caller = Member;
    type Answer = ();
    const NAME: &'static str = "abandon";

    async fn answer(&self, member: &Member) -> Result<()> {
        let db = &member.dispatcher.server.db;
        if attempts::held_by(db, member.id).await?.iter().any(|held| held.attempt == self.0) {
            attempts::abandon(db, self.0, self.1, None).await?;
        }
        Ok(())
    }
}

/// Renews a runner's lease. The answer waits for a moment, or until the pool's runs differ from what the runner has
/// `seen`. It is a hash of those runs, for the next heartbeat.
#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    /// The runner's machine and version, for people.
    pub description: String,
    pub seen: Option<String>,
}

impl Call for Heartbeat {
    type Caller = Member;
    type Answer = String;
    const NAME: &'static str = "heartbeat";

    async fn answer(&self, member: &Member) -> Result<String> {
        let Dispatcher { server, queue_changes, .. } = &*member.dispatcher;
        let (pool, lease) = (member.pool.as_deref().unwrap_or_default(), server.settings.lease);
        let description: String =
            self.description.chars().filter(|c| !c.is_control()).take(LONGEST_DESCRIPTION).collect();
        store::pools::renew(&server.db, member.id, lease, pool, &description).await?;

        let (deadline, mut changes) = (Instant::now() + LONGEST_HEARTBEAT.min(lease / 5), queue_changes.subscribe());
        loop {
            let runs = store::pools::digest_of_runs(&server.db, pool, member.only.map(|(run, _)| run)).await?;
            if self.seen.as_ref() != Some(&runs) || timeout_at(deadline, changes.changed()).await.is_err() {
                return Ok(runs);
            }
        }
    }
}

/// Ends the member's lease, and frees the runs that it still holds.
#[derive(Serialize, Deserialize)]
pub struct Leave;

impl Call for Leave {
    type Caller = Member;
    type Answer = ();
    const NAME: &'static str = "leave";

    async fn answer(&self, member: &Member) -> Result<()> {
        let db = &member.dispatcher.server.db;
        attempts::abandon_all_of(db, member.id, Abandoned::HandedBack).await?;
        Ok(store::workers::remove(db, member.id).await?)
    }
}
