//! Makes a preview beside a slow plan: a second plan, without the refresh or the checks, in a folder of its own and in a
//! slot that no other run wants. Whatever goes wrong with a preview leaves the plan alone.

use std::sync::OnceLock;

use anyhow::{Result, bail};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Execution, powers::Clearance};
use crate::{
    common::panics::catch_panic,
    dispatch::{Target, code::GetLayer, results::StorePreview},
    layers::Layer,
    run::PlanOptions,
    runner::{Planned, Purpose, Workspace},
    settings::Phase,
};

impl Execution {
    /// Awaits `plan`, and makes its preview meanwhile if one is wanted. The preview is dropped when the plan ends.
    pub(super) async fn with_preview<T>(&self, options: &PlanOptions, plan: impl Future<Output = T>) -> T {
        let plan_ended = self.stop.child_token();
        let plan = async {
            let _cancels_when_dropped = plan_ended.clone().drop_guard();
            Box::pin(plan).await
        };
        let preview = async {
            if self.spec().wants_preview
                && let Err(error) = catch_panic(Box::pin(self.preview_when_due(options, &plan_ended))).await
            {
                info!("the plan gets no preview: {error:#}");
            }
            self.spare_slot.give_up(&self.executor.wakeup);
        };
        tokio::join!(biased; plan, preview).0
    }

    /// Starts over whenever the slot is recalled for another run.
    async fn preview_when_due(&self, options: &PlanOptions, plan_ended: &CancellationToken) -> Result<()> {
        plan_ended.run_until_cancelled(sleep(self.assignment.preview_after)).await;
        while plan_ended.run_until_cancelled(self.spare_slot.borrow(&self.executor.wakeup)).await.is_some() {
            let workspace = self.executor.runner.workspace_beside(&self.assignment.folder)?;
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
        let layer = self.server.call(&GetLayer(Target::Own)).await?;
        let mut without_checks = Layer::clone(&layer);
        without_checks.settings.checks.clear();
        self.check_out(&Target::Own, workspace).await?;
        let outage = OnceLock::new();
        let mut setup = self.setup((&Target::Own, &layer), workspace, Phase::Plan, &outage).await?;
        setup.read_modules = match self.clear(&Target::Own, workspace, &setup).await?? {
            Clearance::Given(modules) => modules,
            Clearance::AwaitsGoAhead(_) => bail!("its code waits for a go-ahead"),
        };
        setup.layer = &without_checks;

        let purpose = Purpose::Preview { fingerprint_key: &self.assignment.fingerprint_key };
        let request = self.plan_request(setup, options, &[], purpose).await?;
        let Planned { summary, text, .. } = self.executor.runner.plan(workspace, request).await?;
        self.server.call(&StorePreview { summary, text }).await
    }
}
