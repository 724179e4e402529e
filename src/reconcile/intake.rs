//! Works through the stored webhook deliveries. It notes who pushed and which commands were given, and marks the
//! repositories and changes (pull requests and Terrace's issues) concerned as due for a decision. Nothing is decided
//! here.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use sqlx::{Acquire, PgConnection};
use tracing::{debug, warn};

use super::events::{CheckEvent, CommentEvent, Envelope, Event, Issue, PullEvent, Push};
use crate::{
    common::ids::{ChangeId, LayerName, Person, Repo},
    github::{Comment, Identity},
    policy::{Command, CommandComment},
    run::PlanOptions,
    server::Server,
    store::{self, deliveries::Waiting, storable, tasks::Task},
};

const BATCH: i64 = 50;
/// The actions of a `pull_request` event that can alter a decision.
const PULL_STATE_CHANGES: [&str; 8] =
    ["opened", "reopened", "closed", "synchronize", "edited", "ready_for_review", "converted_to_draft", "stacked"];

/// Handles one batch of stored deliveries, and returns how many there were.
pub async fn intake(server: &Server) -> Result<usize> {
    if !store::deliveries::any_waiting(&server.db).await? {
        return Ok(0);
    }
    let app = server.github().await;
    let identity = app.identity().await?;
    let mut tx = server.db.begin().await?;
    let deliveries = store::deliveries::take(&mut *tx, BATCH).await?;
    let account_names = store::account_names::all(&mut *tx).await?;
    let (mut repos, mut installations_changed) = (BTreeSet::new(), false);
    for delivery in &deliveries {
        debug!(delivery.id = delivery.guid, delivery.event, "taking in a delivery");
        let parsed = Event::parse(&delivery.event, &delivery.payload)
            .and_then(|event| Ok((event, serde_json::from_slice::<Envelope>(&delivery.payload)?)));
        let (event, envelope) = match parsed {
            Ok((Some(event), envelope)) => (event, envelope),
            Ok((None, _)) => continue,
            Err(error) => {
                warn!(delivery.id = delivery.guid, delivery.event, %error, "ignored a delivery that lacks what it should hold");
                continue;
            }
        };
        installations_changed |= matches!(event, Event::Installation);
        let repo = envelope.repo().map(|repo| account_names.complete(repo));
        let Some(repo) = repo.filter(|repo| server.settings.serves(repo, &identity.owner)) else { continue };
        let intake = Intake { identity, delivery, envelope: &envelope, repo: &repo };
        if !intake.is_relevant(&event) {
            continue;
        }
        // A savepoint, so that one delivery which the database cannot hold does not stop all those after it.
        let mut attempt = tx.begin().await?;
        let taken = async {
            installations_changed |= store::repos::register_from_webhook(&mut *attempt, &repo).await?;
            // Later names come from `sync_installations` alone, which reads them from GitHub's API.
            if repo.account_names.is_empty() {
                store::account_names::record(&mut *attempt, &repo).await?;
            }
            intake.take(&mut attempt, event).await
        };
        match taken.await {
            Ok(()) => attempt.commit().await?,
            Err(error) if storable::is_refusal(&error) => {
                warn!(delivery.id = delivery.guid, %error, "ignored a delivery that cannot be stored");
                attempt.rollback().await?;
            }
            Err(error) => return Err(error.into()),
        }
        repos.insert(repo.id);
    }
    for task in repos.into_iter().map(Task::Reconcile).chain(installations_changed.then_some(Task::SyncInstallations)) {
        store::tasks::schedule(&mut *tx, task).await?;
    }
    tx.commit().await?;
    Ok(deliveries.len())
}

/// Gives the deliveries that are stored already a few milliseconds to be taken in. One push comes as several, and each
/// that is taken in after a fetch has begun costs another fetch.
pub(super) async fn wait_briefly(server: &Server) -> sqlx::Result<()> {
    for _ in 0..5 {
        if !store::deliveries::any_waiting(&server.db).await? {
            break;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

/// None if the comment is conversation, or a bot's. `slug` is the App's name in a mention.
pub(super) fn command_in(comment: &Comment, slug: &str) -> Option<CommandComment> {
    let by = comment.user.clone().filter(|user| !user.is_bot())?;
    let command = Command::parse(&storable::text(comment.body.as_ref()?), slug)?;
    Some(CommandComment { by, at: comment.created_at, id: Some(comment.id), approval_issue: None, command })
}

/// One delivery that is being taken in.
struct Intake<'a> {
    identity: &'a Identity,
    delivery: &'a Waiting,
    envelope: &'a Envelope,
    repo: &'a Repo,
}

impl Intake<'_> {
    fn is_sent_by_terrace(&self) -> bool {
        self.identity.is(self.envelope.sender.as_ref())
    }

    /// Whether the event needs any work. Most deliveries are conversation, or the echo of Terrace's own writes, and
    /// cost no query.
    fn is_relevant(&self, event: &Event) -> bool {
        let action = self.envelope.action.as_str();
        match event {
            Event::Comment(event) if action == "created" => command_in(&event.comment, &self.identity.slug).is_some(),
            // Someone has edited or deleted a bot's comment, which may be Terrace's summary and then has to be
            // restored.
            Event::Comment(event) => {
                !self.is_sent_by_terrace() && event.comment.user.as_ref().is_some_and(|it| it.is_bot())
            }
            Event::Issue(_) => {
                !self.is_sent_by_terrace() && matches!(action, "edited" | "closed" | "deleted" | "transferred")
            }
            Event::Check(check) if check.app.as_ref().is_some_and(|app| app.id == self.identity.id) => {
                action == "rerequested"
            }
            // The assignees of a coding agent's pull request are its authors.
            Event::Pull(event) if action == "assigned" => event.pull_request.user.as_ref().is_some_and(Person::is_bot),
            Event::Pull(_) => PULL_STATE_CHANGES.contains(&action),
            Event::Push(push) => push.reference.starts_with("refs/heads/"),
            Event::Repository | Event::Review(_) | Event::Check(_) | Event::MergeGroup(_) => true,
            Event::Installation => false,
        }
    }

    /// Stores what the event says, and marks what has to be read from GitHub again.
    async fn take(&self, conn: &mut PgConnection, event: Event) -> sqlx::Result<()> {
        let (repo, action) = (self.repo.id, self.envelope.action.as_str());
        match event {
            Event::Installation | Event::Repository => store::repos::request_refresh(conn, repo).await,
            Event::Push(push) => self.push(conn, &push).await,
            Event::Pull(event) => self.pull(conn, &event).await,
            Event::Review(event) => {
                store::changes::request_pull_refresh(conn, repo, event.pull_request.number).await.map(drop)
            }
            Event::Comment(event) if action == "created" => self.comment(conn, &event).await,
            Event::Comment(event) => store::publishing::invalidate_summary(conn, repo, event.issue.number).await,
            Event::Issue(event) => store::publishing::invalidate_summary(conn, repo, event.issue.number).await,
            Event::Check(check) if action == "rerequested" => self.rerun(conn, &check).await,
            Event::Check(check) => store::changes::wake_waiting_for_checks(conn, repo, &check.head_sha).await,
            Event::MergeGroup(group) => {
                let Some(number) = group.pull() else { return Ok(()) };
                let change = store::changes::request_pull_refresh(&mut *conn, repo, number).await?;
                match action {
                    "checks_requested" => {
                        store::changes::enter_queue(conn, change, &group.head_sha, group.formed_at()).await
                    }
                    _ => store::changes::leave_queue(conn, change, &group.head_sha).await,
                }
            }
        }
    }

    async fn push(&self, conn: &mut PgConnection, push: &Push) -> sqlx::Result<()> {
        let (repo, branch) = (self.repo.id, push.reference.trim_start_matches("refs/heads/"));
        if let Some(by) = self.envelope.sender.as_ref().filter(|_| !push.deleted) {
            let before = Some(&push.before).filter(|_| !push.created);
            store::pushes::insert(&mut *conn, repo, &push.reference, (before, &push.after), by).await?;
        }
        // A rule may have been waiting for a branch of this name.
        if push.created || store::repos::tracks(&mut *conn, repo, branch).await? {
            store::repos::request_refresh(&mut *conn, repo).await?;
        }
        for change in store::changes::by_head_branch(&mut *conn, repo, branch).await? {
            store::changes::request_refresh(&mut *conn, change).await?;
        }
        Ok(())
    }

    async fn pull(&self, conn: &mut PgConnection, event: &PullEvent) -> sqlx::Result<()> {
        let (pull, action) = (&event.pull_request, self.envelope.action.as_str());
        let change = store::changes::request_pull_refresh(&mut *conn, self.repo.id, pull.number).await?;
        let pusher = match action {
            "synchronize" => self.envelope.sender.as_ref(),
            "opened" | "reopened" => pull.user.as_ref(),
            _ => None,
        };
        if let Some(by) = pusher {
            let heads = (event.before.as_ref(), event.after.as_ref().unwrap_or(&pull.head.sha));
            store::pushes::insert(&mut *conn, self.repo.id, &format!("refs/pull/{}/head", pull.number), heads, by)
                .await?;
        }
        // A pull request in a stack gets another base when the one below it is merged, while the stack's base stays.
        if action == "reopened" || (event.changes.base.is_some() && pull.stack.is_none()) {
            store::changes::record_restart(conn, change, pull.updated_at).await?;
        }
        Ok(())
    }

    /// Stores the comment's command for the change whose pull request, issue or approval issue it is in.
    async fn comment(&self, conn: &mut PgConnection, event: &CommentEvent) -> sqlx::Result<()> {
        let (repo, number) = (self.repo.id, event.issue.number);
        let Some(mut command) = command_in(&event.comment, &self.identity.slug) else { return Ok(()) };
        let change = if event.issue.pull_request.is_some() {
            store::changes::request_pull_refresh(&mut *conn, repo, number).await?
        } else if let Some((change, layer)) = self.change_by_hidden_mark(&mut *conn, &event.issue).await? {
            command.approval_issue = layer.map(|layer| (number, layer));
            change
        } else if let Some((change, layer)) = store::publishing::approval_issue(&mut *conn, repo, number).await? {
            command.approval_issue = Some((number, layer));
            change
        } else if let Some(change) = store::changes::by_number(&mut *conn, repo, number).await? {
            change
        } else {
            return Ok(());
        };
        self.command(conn, change, &command).await
    }

    /// Finds the change and the layer of an issue that Terrace has opened, by the mark hidden in the issue's body. Someone
    /// can comment on the issue before GitHub has told Terrace its number.
    async fn change_by_hidden_mark(
        &self,
        conn: &mut PgConnection,
        issue: &Issue,
    ) -> sqlx::Result<Option<(ChangeId, Option<LayerName>)>> {
        let Some(body) = issue.body.as_ref().filter(|_| self.identity.is(issue.user.as_ref())) else { return Ok(None) };
        let marked = store::creations::marked_in(conn, self.repo.id, body).await?;
        Ok(marked.and_then(|(change, subject)| {
            let layer = subject.strip_prefix(store::creations::ISSUE)?;
            Some((change, (!layer.is_empty()).then(|| LayerName::new(layer))))
        }))
    }

    /// A check's re-run button counts as `terrace plan`, if the check is on a pull request's current head.
    async fn rerun(&self, conn: &mut PgConnection, check: &CheckEvent) -> sqlx::Result<()> {
        let Some(by) = self.envelope.sender.clone() else { return Ok(()) };
        let plan = Command::Plan { selectors: Vec::new(), options: PlanOptions::default() };
        let command =
            CommandComment { by, at: self.delivery.received_at, id: None, approval_issue: None, command: plan };
        let own = check.external_id.as_ref().and_then(|id| id.parse().ok()).map(ChangeId);
        for change in store::changes::by_commit(&mut *conn, self.repo.id, &check.head_sha).await? {
            if own.is_none_or(|own| own == change) {
                self.command(conn, change, &command).await?;
                store::publishing::invalidate_all(conn, change).await?;
            }
        }
        Ok(())
    }

    async fn command(&self, conn: &mut PgConnection, change: ChangeId, command: &CommandComment) -> sqlx::Result<()> {
        store::commands::insert(&mut *conn, change, command, &self.delivery.guid).await?;
        store::changes::request_refresh(conn, change).await
    }
}
