//! The queues' own rules, on a real database with no server, where a test can choose the order of events.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use sqlx::PgPool;
use terrace::{
    common::ids::{ChangeId, LayerName, Oid, RepoId, RunId, StateKey, WorkerId},
    run::{Cause, Failure, Job, Outcome, PlanOptions, Priority, RunSpec, Source},
    store::{
        attempts::{self, Abandoned, Attempt},
        changes,
        runs::{self, NewRun},
        tasks::{self, Claim, Ending, Kind, Task},
        workers,
    },
};
use uuid::Uuid;

use crate::kit::{postgres::Database, wait::block_on};

const TASK: Task = Task::Notify(1);
const HOUR: Duration = Duration::from_secs(3600);

fn with_queue(test: impl AsyncFnOnce(&PgPool, WorkerId)) {
    let database = Database::create();
    block_on(sqlx::migrate!().run(&database.pool)).unwrap();
    let rows = "INSERT INTO repos (id, installation_id, full_name) VALUES (1, 1, 'acme/infra');
                INSERT INTO changes (repo_id, kind, key, fetched) VALUES (1, 'pull', 'pull/1', 1)";
    database.execute(rows).unwrap();
    let worker = WorkerId(Uuid::new_v4());
    block_on(workers::renew(&database.pool, worker, HOUR)).unwrap();
    block_on(test(&database.pool, worker));
}

async fn claim_task(db: &PgPool, worker: WorkerId) -> Option<Claim> {
    tasks::claim(db, worker, &[(Kind::Notify, 9)]).await.unwrap().pop()
}

async fn enqueue(db: &PgPool, job: Job, priority: Priority) -> RunId {
    let source = Source { base: Oid::new("a"), head: None, rules: Oid::new("a") };
    let spec = RunSpec {
        layer: LayerName::new("app"),
        dir: "app".into(),
        environment: None,
        source,
        job,
        removed_in: None,
        go_aheads: Default::default(),
        wants_preview: false,
        timeout: None,
        start_by: None,
    };
    let (id, state_key) = (RunId(Uuid::new_v4()), StateKey::new("app"));
    runs::enqueue(db, NewRun { id, repo_id: RepoId(1), change_id: ChangeId(1), state_key, priority, spec, pool: None })
        .await
        .unwrap();
    id
}

fn plan() -> Job {
    Job::Plan { options: PlanOptions::default(), changed: Vec::new() }
}

async fn claim_run(db: &PgPool, worker: WorkerId) -> Option<Attempt> {
    attempts::claim(db, worker, None).await.unwrap().map(|claimed| claimed.attempt)
}

async fn end(db: &PgPool, attempt: Attempt, outcome: &Outcome) -> bool {
    attempts::end(&mut db.acquire().await.unwrap(), attempt, outcome, None).await.unwrap()
}

async fn outcome(db: &PgPool, run: RunId) -> Option<Outcome> {
    runs::progress(db, &[run]).await.unwrap().remove(0).outcome
}

#[test]
fn a_task_that_is_wanted_while_it_runs_is_done_once_more() {
    with_queue(async |db, worker| {
        tasks::schedule(db, TASK).await.unwrap();
        let first = claim_task(db, worker).await.unwrap();
        tasks::schedule(db, TASK).await.unwrap();
        tasks::schedule(db, TASK).await.unwrap();
        assert!(claim_task(db, worker).await.is_none());

        tasks::finish(db, &first, Ending::Done(None)).await.unwrap();
        tasks::finish(db, &claim_task(db, worker).await.unwrap(), Ending::Done(None)).await.unwrap();
        assert_eq!(tasks::next_due(db, &[Kind::Notify]).await.unwrap(), None);
    });
}

#[test]
fn a_timer_outlasts_its_workers_death_and_the_old_claim_is_fenced() {
    with_queue(async |db, worker| {
        for offset in [1, -1, 2] {
            tasks::schedule_at(db, TASK, Utc::now() + TimeDelta::hours(offset)).await.unwrap();
        }
        let old = claim_task(db, worker).await.unwrap();
        tasks::release(db, worker, &[]).await.unwrap();
        let new = claim_task(db, worker).await.unwrap();

        tasks::finish(db, &old, Ending::Done(None)).await.unwrap();
        assert_eq!((old.holds(db).await.unwrap(), new.holds(db).await.unwrap()), (false, true));
    });
}

#[test]
fn an_event_shortens_a_backoff_but_not_a_rate_limit() {
    with_queue(async |db, worker| {
        tasks::schedule(db, TASK).await.unwrap();
        tasks::finish(db, &claim_task(db, worker).await.unwrap(), Ending::Failed(HOUR)).await.unwrap();
        assert!(claim_task(db, worker).await.is_none());
        tasks::schedule(db, TASK).await.unwrap();
        let second = claim_task(db, worker).await.unwrap();
        assert_eq!(second.failures, 1);

        tasks::finish(db, &second, Ending::HeldBack(HOUR)).await.unwrap();
        tasks::schedule(db, TASK).await.unwrap();
        assert!(claim_task(db, worker).await.is_none());
        assert!(tasks::next_due(db, &[Kind::Notify]).await.unwrap() > Some(HOUR / 2));
    });
}

#[test]
fn runs_go_by_priority_to_live_workers_and_an_apply_waits_for_news_to_be_read() {
    with_queue(async |db, worker| {
        let background = enqueue(db, plan(), Priority::Background).await;
        let wanted = enqueue(db, plan(), Priority::Wanted).await;
        let apply = enqueue(db, Job::Apply { plan: wanted }, Priority::Apply).await;
        assert_eq!(claim_run(db, WorkerId(Uuid::new_v4())).await, None);

        sqlx::query("UPDATE changes SET heard = heard + 1").execute(db).await.unwrap();
        assert_eq!(claim_run(db, worker).await.unwrap().run, wanted);
        sqlx::query("UPDATE changes SET fetched = heard").execute(db).await.unwrap();
        assert_eq!(claim_run(db, worker).await.unwrap().run, apply);
        assert_eq!(claim_run(db, worker).await.unwrap().run, background);
    });
}

#[test]
fn a_queued_apply_waits_for_the_decision_that_a_freeze_elsewhere_calls_for() {
    with_queue(async |db, worker| {
        let wake = async || changes::wake(db, RepoId(1), &["pull/1".parse().unwrap()]).await.unwrap();
        let planned = enqueue(db, plan(), Priority::Wanted).await;
        wake().await;
        assert!(!changes::due(db, RepoId(1), 1).await.unwrap()[0].needs_refresh, "a plan needs no call to GitHub");
        assert_eq!(claim_run(db, worker).await.unwrap().run, planned);

        enqueue(db, Job::Apply { plan: planned }, Priority::Apply).await;
        wake().await;

        assert_eq!(claim_run(db, worker).await, None);
    });
}

#[test]
fn a_plan_that_kills_its_workers_fails_in_the_end_and_handing_it_back_does_not_count() {
    with_queue(async |db, worker| {
        let run = enqueue(db, plan(), Priority::Wanted).await;
        for why in [[Abandoned::HandedBack; 4], [Abandoned::WorkerDied; 4]].concat() {
            let attempt = claim_run(db, worker).await.unwrap();
            attempts::abandon(db, attempt, why, None).await.unwrap();
            assert!(!end(db, attempt, &Outcome::Unlocked).await);
        }
        assert!(
            matches!(outcome(db, run).await, Some(Outcome::Failed(failure)) if failure.message.contains("4 workers"))
        );
    });
}

#[test]
fn an_abandoned_apply_is_never_queued_again_and_takes_one_late_result_of_any_text() {
    with_queue(async |db, worker| {
        let run = enqueue(db, Job::Apply { plan: enqueue(db, plan(), Priority::Wanted).await }, Priority::Apply).await;
        let attempt = claim_run(db, worker).await.unwrap();
        attempts::abandon(db, attempt, Abandoned::HandedBack, None).await.unwrap();
        assert_eq!(outcome(db, run).await, Some(Outcome::Interrupted { cause: None }));

        let failed = |message| Outcome::Failed(Failure::new(Cause::Engine, message));
        assert!(end(db, attempt, &failed("\0 \\u0000 \\\0")).await);
        assert!(!end(db, attempt, &Outcome::Stale).await);
        assert_eq!(outcome(db, run).await, Some(failed("\u{fffd} \\u0000 \\\u{fffd}")));
    });
}
