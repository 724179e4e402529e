//! The `Publish` task, which brings GitHub up to date with one change (a pull request or an issue). It writes the
//! summary and the checks from the policy's report, where they differ. Then it carries out the actions, such as
//! replies, that are queued in the change's outbox.

mod actions;
mod checks;
mod obstacles;
mod summaries;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{bail, ensure};

use super::{once::Once, pace, public::Audience, render};
use crate::{
    common::ids::ChangeId,
    github::{self, RepoClient},
    policy::{PublicationKey, Report},
    server::Server,
    store::{
        outbox::{self, Entry},
        publishing::{self, Change},
        tasks::{self, Claim, Task},
    },
};

/// One run of the task, for one change.
struct Publisher<'a> {
    server: &'a Server,
    /// This worker's hold on the task, which another worker can take over.
    claim: &'a Claim,
    id: ChangeId,
    change: &'a Change,
    github: RepoClient,
    app: &'a github::Identity,
    /// Keeps a retry from creating a comment, an issue or a deployment twice.
    once: Once<'a>,
    context: render::Context<'a>,
    /// Set once a write has been put off because of a 404, so that the task fails at its end and is tried again.
    met_lag: AtomicBool,
    /// The report and the actions are redacted for it already, and the plans' texts are not.
    audience: Audience,
}

/// The `Publish` task.
pub async fn publish(server: &Server, claim: &Claim) -> anyhow::Result<()> {
    let Task::Publish(id) = claim.task else { bail!("{:?} is no task to publish", claim.task) };
    let mut change = publishing::change(&server.db, id).await?;
    if !change.installed {
        return Ok(());
    }
    // Only the entries that were queued when the report was read. A later entry could mention what the summary does not
    // show yet, and leaving an entry out could close an issue before its last comment.
    let mut entries = match change.last_outbox_id {
        Some(last) => outbox::up_to(&server.db, id, last).await?,
        None => Vec::new(),
    };
    let audience = Audience::of(change.is_public, change.report.as_ref());
    change.report.iter_mut().for_each(|report| audience.redact_rows(&mut report.rows));
    entries.iter_mut().for_each(|entry| audience.redact_action(&mut entry.action));
    let app = server.github().await;
    let run_url = |run| server.run_url(run);
    let publisher = Publisher {
        server,
        claim,
        id,
        change: &change,
        github: app.repo(&change.repo),
        app: app.identity().await?,
        once: Once::load(&server.db, claim, id).await?,
        context: render::Context { repo: &change.repo.full_name, dashboard: &server.public_url, run_url: &run_url },
        met_lag: AtomicBool::new(false),
        audience,
    };
    let result = publisher.pass(&entries).await;
    if !claim.holds(&server.db).await? {
        // Another worker took over meanwhile, and a late write of this worker may have replaced a newer one.
        publishing::invalidate_all(&mut *server.db.acquire().await?, id).await?;
    }
    result?;
    ensure!(
        !publisher.met_lag.load(Ordering::Relaxed),
        github::Error::lagging("it answered 404 for what should exist")
    );
    Ok(())
}

impl Publisher<'_> {
    /// Publishes the report, unless `pace` puts the edit off to spare GitHub's rate limit, and carries out `entries`.
    async fn pass(&self, entries: &[Entry]) -> anyhow::Result<()> {
        let (db, change) = (&self.server.db, self.change);
        let Some(report) = &change.report else { return self.carry_out(entries, change.number).await };

        let plans: Vec<PublicationKey> =
            report.rows.iter().flat_map(|row| &row.plan).map(|plan| plan.publication_key.clone()).collect();
        let new_plan = publishing::any_unpublished(db, self.id, &plans).await?;
        let urgent = entries.iter().any(|entry| actions::is_urgent(&entry.action));
        let wait = change.pace.as_ref().and_then(|pace| pace::delay_until(pace, report, new_plan, change.now));
        if let Some(until) = wait.filter(|_| !urgent) {
            tasks::schedule_at(db, self.claim.task, until).await?;
            return self.carry_out(entries, change.number).await;
        }

        let mut summaries = self.summaries().await?;
        self.tolerate("summary", self.publish_summary(report, &mut summaries).await).await?;
        self.tolerate("checks", self.publish_checks(report).await).await?;
        self.tolerate("approval issues", self.publish_approval_issues(report, &mut summaries).await).await?;
        let pace = pace::after_edit(change.pace.as_ref(), report, new_plan, change.now);
        if pace != change.pace {
            publishing::set_pace(db, self.id, pace.as_ref()).await?;
        }
        self.carry_out(entries, summaries.get(summaries::OWN).map(|own| own.number).or(change.number)).await?;
        self.tolerate("closing of issues", self.close_issues(report, &mut summaries).await).await
    }

    /// Called before each write, so that a worker stops once another has taken over its task.
    async fn ensure_claim_held(&self) -> anyhow::Result<()> {
        ensure!(self.claim.holds(&self.server.db).await?, "another worker has taken over");
        Ok(())
    }

    fn report(&self) -> Option<&Report> {
        self.change.report.as_ref()
    }
}
