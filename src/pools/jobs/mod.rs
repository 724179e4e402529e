//! Keeps one Kubernetes Job for each attempt at a run of a `kubernetes` pool.
//!
//! The run stays queued until the Job's pod claims it, as any runner would. So all that is left to do here is to make
//! Jobs, to say why a pod does not start or has died, and to remove the Jobs that have done their work.

mod manifest;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, anyhow};
use chrono::{TimeDelta, Utc};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Pod, Secret},
};
use kube::{
    Api, ResourceExt as _,
    api::{DeleteParams, ListParams, PostParams},
};
use tokio::sync::OnceCell;
use tracing::{info, warn};

use self::{
    manifest::Manifest,
    status::{Death, Status},
};
use crate::{
    run::{Cause, Failure},
    server::Server,
    settings::{Kubernetes, Phase},
    store::{self, attempts::Abandoned, pools::OpenRun, tasks::Task},
};

/// How often Jobs are looked at while there are any.
const LOOK_EVERY: TimeDelta = TimeDelta::seconds(1);

static CLIENT: OnceCell<kube::Client> = OnceCell::const_new();

/// `runs` has all runs that have not ended, as they were before the Jobs are listed.
pub async fn sync(server: &Server, runs: &[OpenRun]) -> Result<()> {
    let pools = || server.platform.pools.iter().filter_map(|pool| Some((&pool.name, pool.kubernetes()?)));
    let mut is_busy = false;
    for name in BTreeSet::from_iter(pools().map(|(_, settings)| settings.namespace.clone())) {
        let settings_of =
            |run: &OpenRun| pools().find(|(pool, it)| run.pool.as_ref() == Some(pool) && it.namespace == name);
        let runs: Vec<_> = runs.iter().filter_map(|run| Some((run, settings_of(run)?.1))).collect();
        let synced = async { Namespace::open(server, &name).await?.sync(&runs).await }.await;
        is_busy |= !runs.is_empty() || synced.as_ref().is_ok_and(|has_jobs| *has_jobs);
        if let Err(error) = synced {
            let cause = format!("Terrace cannot manage Jobs in the namespace `{name}`: {error:#}");
            let news: Vec<_> =
                runs.iter().filter(|(run, _)| run.is_queued && run.delayed_by.as_ref() != Some(&cause)).collect();
            if runs.is_empty() || !news.is_empty() {
                warn!("{cause}");
            }
            for (run, _) in news {
                note_delay(server, run, &cause).await?;
            }
        }
    }
    if is_busy {
        store::tasks::schedule_at(&server.db, Task::SyncPools, Utc::now() + LOOK_EVERY).await?;
    }
    Ok(())
}

async fn note_delay(server: &Server, run: &OpenRun, cause: &str) -> Result<()> {
    if run.delayed_by.as_deref() != Some(cause) {
        store::pools::set_delay(&server.db, run.attempt, cause).await?;
    }
    Ok(())
}

struct Namespace<'a> {
    server: &'a Server,
    jobs: Api<Job>,
    pods: Api<Pod>,
    secrets: Api<Secret>,
}

impl<'a> Namespace<'a> {
    async fn open(server: &'a Server, name: &str) -> Result<Self> {
        let client =
            CLIENT.get_or_try_init(kube::Client::try_default).await.context("there is no Kubernetes to talk to")?;
        Ok(Self {
            server,
            jobs: Api::namespaced(client.clone(), name),
            pods: Api::namespaced(client.clone(), name),
            secrets: Api::namespaced(client.clone(), name),
        })
    }

    /// Returns whether the namespace had any Job of this installation.
    async fn sync(&self, runs: &[(&OpenRun, &Kubernetes)]) -> Result<bool> {
        let ours = ListParams::default().labels(&manifest::selector(self.server));
        let listed = self.jobs.list(&ours).await.map_err(plain)?;
        let mut jobs: BTreeMap<_, _> = listed.into_iter().map(|job| (job.name_any(), job)).collect();
        let has_jobs = !jobs.is_empty();
        let pods = if has_jobs { self.pods.list(&ours).await.map_err(plain)?.items } else { Vec::new() };
        let pod_of: BTreeMap<_, _> =
            pods.iter().filter_map(|pod| Some((pod.owner_references().first()?.uid.clone(), pod))).collect();
        let status = |job: &Job| Status::of(job, job.uid().and_then(|uid| pod_of.get(&uid).copied()));

        for (run, settings) in runs {
            let manifest = Manifest { server: self.server, settings, run };
            match jobs.remove(&manifest.name()) {
                Some(job) if run.is_queued => self.follow_start(&manifest, &job, status(&job)).await?,
                Some(job) => self.follow_run(run, status(&job)).await?,
                None if run.is_queued && !run.is_postponed => self.create(&manifest).await?,
                // A running attempt whose Job is gone keeps its run for as long as it renews its lease.
                None => {}
            }
        }
        for job in jobs.values() {
            // An apply's pod goes on after its run has ended, to deliver the state backup or a late result.
            if manifest::is_for_a_plan(job) || !matches!(status(job), Status::Running) {
                self.delete(job).await?;
            }
        }
        Ok(has_jobs)
    }

    async fn create(&self, manifest: &Manifest<'_>) -> Result<()> {
        match self.jobs.create(&PostParams::default(), &manifest.job()).await {
            Ok(job) => {
                info!(run.id = %manifest.run.attempt.run, job.name = job.name_any(), "a Job was made for a run");
                match self.give_token(manifest, &job).await? {
                    Some(refusal) => note_delay(self.server, manifest.run, &refusal).await,
                    None => Ok(()),
                }
            }
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            // A quota may have room later, and other runs may have another template.
            Err(kube::Error::Api(status)) => {
                note_delay(self.server, manifest.run, &format!("Kubernetes refuses its Job: {}", status.message)).await
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The Secret belongs to the Job, so Kubernetes removes the two together. A refusal, as by a quota, is returned as
    /// the cause of this one run's delay, so that the other Jobs are still seen to.
    async fn give_token(&self, manifest: &Manifest<'_>, job: &Job) -> Result<Option<String>> {
        match self.secrets.create(&PostParams::default(), &manifest.secret(job)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(None),
            Err(kube::Error::Api(status)) => Ok(Some(format!("Kubernetes refuses its Secret: {}", status.message))),
            created => Ok(created.map(|_| None)?),
        }
    }

    /// For a Job whose pod has not claimed its run yet.
    async fn follow_start(&self, manifest: &Manifest<'_>, job: &Job, status: Status) -> Result<()> {
        match status {
            Status::Running => Ok(()),
            // A Job that is deleted is made anew, which is how a mended template reaches a pod that is stuck.
            Status::Starting(_) | Status::Stuck(_) if !manifest.is_current(job) => self.delete(job).await,
            Status::Starting(None) => Ok(()),
            Status::Starting(Some(cause)) => note_delay(self.server, manifest.run, &cause).await,
            Status::Stuck(cause) => {
                // A worker may have died between making the Job and its Secret.
                let refusal = self.give_token(manifest, job).await?;
                note_delay(self.server, manifest.run, &refusal.unwrap_or(cause)).await
            }
            Status::Ended(death @ (Death::Evicted(_) | Death::Deleted)) => {
                note_delay(self.server, manifest.run, &death.to_string()).await?;
                self.delete(job).await
            }
            Status::Ended(death) => self.fail(manifest.run, &death).await,
        }
    }

    /// For a Job whose pod has claimed its run. Nothing is written if the run has ended meanwhile.
    async fn follow_run(&self, run: &OpenRun, status: Status) -> Result<()> {
        let Status::Ended(death) = status else { return Ok(()) };
        // Another pod would have no more memory.
        if matches!(death, Death::OutOfMemory(_)) && Phase::of(&run.spec.job) == Phase::Plan {
            return self.fail(run, &death).await;
        }
        Ok(store::attempts::abandon(&self.server.db, run.attempt, Abandoned::WorkerDied, Some(&death.to_string()))
            .await?)
    }

    async fn fail(&self, run: &OpenRun, death: &Death) -> Result<()> {
        Ok(store::pools::fail(&self.server.db, run, Failure::new(Cause::Setup, death.to_string())).await?)
    }

    async fn delete(&self, job: &Job) -> Result<()> {
        match self.jobs.delete(&job.name_any(), &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            deleted => deleted.map(drop).map_err(plain),
        }
    }
}

/// Leaves of the API server's refusal only its message.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!(status.message),
        error => error.into(),
    }
}
