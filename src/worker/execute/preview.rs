//! Makes a preview beside a slow plan: a second plan, without the refresh or the checks, in a folder of its own and in a
//! slot that no other run wants. Whatever goes wrong with a preview leaves the plan alone.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Result, bail};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Execution, powers::Clearance};
use crate::{
    layers::Layer,
    run::PlanOptions,
    runner::{PlanRequest, Purpose, Workspace},
    settings::Phase,
    store::attempts,
    worker::{
        Worker, catch_panic,
        credentials::{self, Holder},
    },
};

/// A layer is known to be slow if its last plan took this many times `TERRACE_PREVIEW_SECONDS`.
const SLOW_FACTOR: u32 = 3;

impl Execution {
    /// Awaits `plan`, and makes its preview meanwhile if one is wanted. The preview is dropped when the plan ends.
    pub(super) async fn with_preview<T>(&self, options: &PlanOptions, plan: impl Future<Output = T>) -> T {
        let plan_ended = self.stop.child_token();
        let plan = async {
            let _cancels_when_dropped = plan_ended.clone().drop_guard();
            Box::pin(plan).await
        };
        let preview = async {
            if self.claimed.spec.wants_preview
                && let Err(error) = catch_panic(Box::pin(self.preview_when_due(options, &plan_ended))).await
            {
                info!("the plan gets no preview: {error:#}");
            }
            self.spare_slot.give_up(&self.worker.wakeups.runs);
        };
        tokio::join!(biased; plan, preview).0
    }

    /// Starts over whenever the slot is recalled for another run.
    async fn preview_when_due(&self, options: &PlanOptions, plan_ended: &CancellationToken) -> Result<()> {
        let after = self.worker.server.settings.preview_after;
        let is_known_as_slow = self.claimed.last_plan_took.is_some_and(|took| took >= SLOW_FACTOR * after);
        plan_ended.run_until_cancelled(sleep(if is_known_as_slow { Duration::ZERO } else { after })).await;
        while plan_ended.run_until_cancelled(self.spare_slot.borrow(&self.worker.wakeups.runs)).await.is_some() {
            let workspace = self.worker.runner.workspace_beside(&self.folder_name())?;
            let result = tokio::select! {
                result = self.preview(options, &workspace) => Some(result),
                () = self.spare_slot.recalled() => None,
                () = plan_ended.cancelled() => None,
            };
            spawn_blocking(move || drop(workspace)).await?;
            if let Some(result) = result {
                return result;
            }
        }
        Ok(())
    }

    async fn preview(&self, options: &PlanOptions, workspace: &Workspace) -> Result<()> {
        let Worker { server, runner, .. } = &*self.worker;
        let layer = self.own_layer().await?;
        let mut without_checks = Layer::clone(&layer);
        without_checks.settings.checks.clear();
        self.check_out(&layer, &self.claimed.spec.source, workspace).await?;
        let outage = OnceLock::new();
        let mut setup = self.setup(&layer, workspace, Phase::Plan, &outage).await?;
        setup.read_modules = match self.clear_own_layer(workspace, &setup).await?? {
            Clearance::Given(modules) => modules,
            Clearance::AwaitsGoAhead(_) => bail!("its code waits for a go-ahead"),
        };
        setup.layer = &without_checks;

        let apply_credentials = credentials::compare_phases(server, Holder::of_run(&self.claimed));
        let purpose = Purpose::Preview { fingerprint_key: &server.fingerprint_key };
        let new_powers = self.new_powers(&layer);
        let request = PlanRequest { setup, options, changed: &[], purpose, apply_credentials, new_powers };
        let preview = runner.plan(workspace, request).await?;
        Ok(attempts::set_preview(&server.db, self.claimed.attempt, &preview.summary, &preview.text).await?)
    }
}
