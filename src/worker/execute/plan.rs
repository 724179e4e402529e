//! Carries out the two kinds of run that start from code in git: a plan, and the release of a state lock. (An apply
//! starts from a saved plan instead.) A run that is stopped, or held up by GitHub or by a busy folder, is handed back
//! to the queue.

use std::{sync::OnceLock, time::Duration};

use anyhow::Result;
use tokio::task::spawn_blocking;
use tokio_util::sync::DropGuard;

use super::{Ending, Execution, powers::Clearance};
use crate::{
    layers::{Layer, Mode},
    run::{Outcome, PlanOptions},
    runner::{self, PlanRequest, Planned, Purpose, Setup, Workspace},
    settings::Phase,
    store::attempts::Abandoned,
    worker::{
        Worker,
        credentials::{self, Holder},
        log::Log,
        record::{self, Attachment},
    },
};

/// Long enough for a plan that a push has just stopped to leave the layer's folder.
const WAIT_FOR_FOLDER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub(super) enum JobOnCode<'a> {
    Plan { options: &'a PlanOptions, changed: &'a [String] },
    ForceUnlock { lock_id: &'a str },
}

impl Execution {
    pub(super) async fn run_on_code(&self, job: JobOnCode<'_>, workspace_ready: DropGuard) -> Result<()> {
        let Some(workspace) = self.wait_for_folder(&self.folder_name(), WAIT_FOR_FOLDER, workspace_ready).await? else {
            // In the queue the run takes no slot, and another worker may have it sooner.
            self.end(Ending::Requeued(Abandoned::Postponed(self.postponement().max(WAIT_FOR_FOLDER)))).await;
            return Ok(());
        };
        let mut log = Log::new(&self.worker.server.db, self.claimed.attempt, workspace.log());
        let check_out = async {
            self.fetch_code().await?;
            let layer = self.own_layer().await?;
            self.check_out(&layer, &self.claimed.spec.source, &workspace).await.map(|()| layer)
        };
        let ending = match self.stop.run_until_cancelled(check_out).await {
            None => Ok(Ending::Requeued(Abandoned::HandedBack)),
            Some(Ok(layer)) => log.during(self.plan_or_unlock(job, &workspace, &layer)).await,
            Some(Err(error)) => Err(error),
        };
        self.unless_handed_back(log.copy()).await;
        self.end(ending.unwrap_or_else(|error| self.unprepared(&error))).await;
        Ok(spawn_blocking(move || drop(workspace)).await?)
    }

    async fn plan_or_unlock(&self, job: JobOnCode<'_>, workspace: &Workspace, layer: &Layer) -> Result<Ending> {
        // Releasing a state lock writes to the backend, which the plan's credentials should not be able to.
        let phase = if let JobOnCode::ForceUnlock { .. } = job { Phase::Apply } else { Phase::Plan };
        let outage = OnceLock::new();
        let setup = self.setup(layer, workspace, phase, &outage).await?;
        let result = match job {
            JobOnCode::Plan { options, changed } => self.plan(workspace, setup, options, changed).await?,
            JobOnCode::ForceUnlock { lock_id } => {
                let unlocked = self.worker.runner.force_unlock(workspace, setup, lock_id).await;
                unlocked.map(|()| Ending::Ended(Outcome::Unlocked, Attachment::Nothing))
            }
        };
        Ok(match (result, outage.get()) {
            (Ok(ending), _) => ending,
            (Err(runner::Error::Stopped), _) => Ending::Requeued(Abandoned::HandedBack),
            (Err(_), Some(outage)) => self.unprepared(outage),
            (Err(failed), None) => Ending::Ended(self.explain_missing_files(failed.into()).await, Attachment::Nothing),
        })
    }

    async fn plan<'a>(
        &'a self,
        workspace: &Workspace,
        mut setup: Setup<'a>,
        options: &'a PlanOptions,
        changed: &'a [String],
    ) -> Result<Result<Ending, runner::Error>> {
        let Worker { server, runner, .. } = &*self.worker;
        setup.read_modules = match self.clear_own_layer(workspace, &setup).await? {
            Ok(Clearance::Given(modules)) => modules,
            Ok(Clearance::AwaitsGoAhead(powers)) => {
                return Ok(Ok(Ending::Ended(Outcome::Held { powers }, Attachment::Nothing)));
            }
            Err(error) => return Ok(Err(error)),
        };
        if options.mode == Mode::Destroy
            && let Err(refusal) = self.check_destroy().await?
        {
            return Ok(Err(refusal));
        }
        let apply_credentials = credentials::compare_phases(server, Holder::of_run(&self.claimed));
        let unread_files = self.unread_files(setup.layer).await?;
        let purpose = Purpose::Apply { fingerprint_key: &server.fingerprint_key, unread_files };
        let new_powers = self.new_powers(setup.layer);
        let request = PlanRequest { setup, options, changed, purpose, apply_credentials, new_powers };
        match runner.plan(workspace, request).await {
            Ok(planned) => self.encrypt(planned).await.map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    /// Encrypts the saved plan, which holds secrets, so that it decrypts only for this run and layer.
    async fn encrypt(&self, Planned { summary, text, bundle }: Planned) -> Result<Ending> {
        let server = self.worker.server.clone();
        let context = record::binding(&self.claimed, self.claimed.attempt.run).context();
        let sealed = spawn_blocking(move || server.keyring.seal(&context, &bundle)).await?;
        Ok(Ending::Ended(Outcome::of_plan(summary), Attachment::Plan { text, sealed }))
    }
}
