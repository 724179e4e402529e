//! Carries out the two kinds of run that start from code in git: a plan, and the release of a state lock. (An apply
//! starts from a saved plan instead.) A run that is stopped, or held up by GitHub or by a busy folder, is handed back
//! to the queue.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Result;
use serde_bytes::ByteBuf;
use tokio::task::spawn_blocking;
use tokio_util::sync::DropGuard;

use super::{Ending, Execution, log::Log, powers::Clearance};
use crate::{
    dispatch::{
        Target,
        code::{GetLayer, ListUnreadFiles},
        results::Attachment,
    },
    layers::{Layer, Mode},
    run::{Outcome, PlanOptions},
    runner::{self, PlanRequest, Planned, Purpose, Setup, Workspace},
    settings::Phase,
    store::attempts::Abandoned,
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
        let Some(workspace) = self.wait_for_folder(&self.assignment.folder, WAIT_FOR_FOLDER, workspace_ready).await?
        else {
            // In the queue the run takes no slot, and another machine may have it sooner.
            self.end(Ending::Requeued(Abandoned::Postponed(self.postponement().max(WAIT_FOR_FOLDER)))).await;
            return Ok(());
        };
        let mut log = Log::new(&self.server, workspace.log());
        let check_out = async {
            let layer = self.server.call(&GetLayer(Target::Own)).await?;
            self.check_out(&Target::Own, &workspace).await.map(|()| layer)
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
        let outage = OnceLock::new();
        let setup = self.setup((&Target::Own, layer), workspace, Phase::of(&self.spec().job), &outage).await?;
        let result = match job {
            JobOnCode::Plan { options, changed } => self.plan(workspace, setup, options, changed).await?,
            JobOnCode::ForceUnlock { lock_id } => {
                let unlocked = self.executor.runner.force_unlock(workspace, setup, lock_id).await;
                unlocked.map(|()| Ending::Ended(Outcome::Unlocked, Attachment::Nothing))
            }
        };
        Ok(match (result, outage.get()) {
            (Ok(ending), _) => ending,
            (Err(runner::Error::Stopped), _) => Ending::Requeued(Abandoned::HandedBack),
            (Err(_), Some(outage)) => self.unprepared(outage),
            (Err(failed), None) => Ending::Ended(failed.into(), Attachment::Nothing),
        })
    }

    async fn plan<'a>(
        &'a self,
        workspace: &Workspace,
        mut setup: Setup<'a>,
        options: &'a PlanOptions,
        changed: &'a [String],
    ) -> Result<Result<Ending, runner::Error>> {
        setup.read_modules = match self.clear(&Target::Own, workspace, &setup).await? {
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
        let unread_files = self.server.call(&ListUnreadFiles).await?;
        let purpose = Purpose::Apply { fingerprint_key: &self.assignment.fingerprint_key, unread_files };
        let request = self.plan_request(setup, options, changed, purpose).await?;
        Ok(self.executor.runner.plan(workspace, request).await.map(|Planned { summary, text, bundle }| {
            Ending::Ended(Outcome::of_plan(summary), Attachment::Plan { text, bundle: Arc::new(ByteBuf::from(bundle)) })
        }))
    }

    pub(super) async fn plan_request<'a>(
        &self,
        setup: Setup<'a>,
        options: &'a PlanOptions,
        changed: &'a [String],
        purpose: Purpose<'a>,
    ) -> Result<PlanRequest<'a>> {
        let (apply_credentials, new_powers) =
            (self.apply_credentials(setup.layer).await?, self.new_powers(setup.layer));
        Ok(PlanRequest { setup, options, changed, purpose, apply_credentials, new_powers })
    }
}
