//! The routes by which runners make their calls. `dispatch/` answers the calls. This file finds out who is calling, and
//! reads no body before it knows.

mod limits;

use std::sync::Arc;

use axum::{
    Router,
    body::{Bytes, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::time::timeout;
use tracing::{Instrument as _, Span, info_span, warn};
use uuid::Uuid;

use self::limits::{Turns, ensure_few_values};
use crate::{
    common::ids::{Digest, WorkerId},
    dispatch::{Call, Dispatcher, Run, code, credentials, neighbours, powers, queue, queue::Member, results},
    pools::{
        CALLS_PATH, PROTOCOL_HEADER, RUNNER_HEADER, Refusal, time_for,
        tokens::{Purpose, Ticket, key_of_jobs},
    },
    server::{
        outage::{Unavailable, is_outage, retry_after},
        wakeups::Wakeups,
    },
    settings::Pool,
    store::{self, attempts::AttemptState},
};

pub fn routes<S>(dispatcher: &Arc<Dispatcher>) -> Router<S> {
    if dispatcher.server.platform.pools.iter().next().is_some() {
        tokio::spawn(announce_queue_changes(dispatcher.clone()));
    }
    let routes = [
        route::<queue::Heartbeat>,
        route::<queue::Claim>,
        route::<queue::ListHeld>,
        route::<queue::IsAnyQueued>,
        route::<queue::Abandon>,
        route::<queue::Leave>,
        route::<code::GetLayer>,
        route::<code::ListUnreadFiles>,
        route::<code::Files>,
        route::<code::GetMirror>,
        route::<credentials::GetCredentials>,
        route::<credentials::CompareCredentials>,
        route::<neighbours::ListNeighbours>,
        route::<powers::JudgePowers>,
        route::<results::GetSavedPlan>,
        route::<results::IsRunning>,
        route::<results::AppendLog>,
        route::<results::StorePreview>,
        route::<results::NoteAwaitedLock>,
        route::<results::End>,
        route::<results::StoreBackup>,
    ];
    routes.into_iter().fold(Router::new(), |router, route| route(router)).with_state(dispatcher.clone())
}

/// Passes the database's notifications on to the heartbeats that are waiting.
async fn announce_queue_changes(dispatcher: Arc<Dispatcher>) {
    let wakeups = Wakeups::default();
    tokio::join!(wakeups.listen(&dispatcher.server.db), async {
        loop {
            wakeups.runs.notified().await;
            dispatcher.queue_changes.send_replace(());
        }
    });
}

fn route<C: Call<Caller: Caller>>(router: Router<Arc<Dispatcher>>) -> Router<Arc<Dispatcher>> {
    router.route(&format!("{CALLS_PATH}/{}", C::NAME), post(handle::<C>))
}

async fn handle<C: Call<Caller: Caller>>(State(dispatcher): State<Arc<Dispatcher>>, request: Request) -> Response {
    let response = match answer::<C>(dispatcher, request).await {
        Ok(answer) => answer.into_response(),
        Err(error) => refuse(&error),
    };
    ([(HeaderName::from_static(PROTOCOL_HEADER), "1"), (header::CACHE_CONTROL, "no-store")], response).into_response()
}

async fn answer<C: Call<Caller: Caller>>(dispatcher: Arc<Dispatcher>, request: Request) -> anyhow::Result<Bytes> {
    let (head, body) = request.into_parts();
    let caller = C::Caller::identify(dispatcher, &head.headers, C::ALLOWED_WHILE).await?;
    let length = text(&head.headers, header::CONTENT_LENGTH.as_str()).and_then(|length| length.parse().ok());
    let length = length.unwrap_or(C::MAX_BYTES);
    if length > C::MAX_BYTES {
        return Err(Refusal::TooLarge.into());
    }
    let turns = Turns::of(caller.pool());
    let receiving = turns.to_transfer(length).await;
    let body = timeout(time_for(length), to_bytes(body, length)).await.ok().and_then(Result::ok);
    let body = body.ok_or_else(|| Unavailable::new("the request did not arrive whole"))?;
    ensure_few_values(&body)?;
    let call: C = rmp_serde::from_slice(&body)?;
    drop(body);
    let _building = if C::HAS_LARGE_ANSWER { turns.to_build().await } else { None };
    let answer = rmp_serde::to_vec_named(&call.answer(&caller).instrument(caller.span()).await?)?;
    drop((call, receiving));
    Ok(turns.hold_until_sent(answer).await)
}

fn refuse(error: &anyhow::Error) -> Response {
    match error.downcast_ref() {
        Some(Refusal::Token) => StatusCode::UNAUTHORIZED.into_response(),
        Some(Refusal::RunIsOver) => StatusCode::GONE.into_response(),
        Some(Refusal::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE.into_response(),
        None if is_outage(error) => {
            warn!("a runner's call cannot be answered just now: {error:#}");
            let wait = retry_after(error).map(|wait| [(header::RETRY_AFTER, wait.as_secs())]);
            (StatusCode::SERVICE_UNAVAILABLE, wait, "the server cannot reach GitHub or its database").into_response()
        }
        // The run fails with this text, as it would on a worker.
        None => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn bearer_token(headers: &HeaderMap) -> Result<&str, Refusal> {
    text(headers, header::AUTHORIZATION.as_str()).and_then(|value| value.strip_prefix("Bearer ")).ok_or(Refusal::Token)
}

trait Caller: Sized {
    fn identify(
        dispatcher: Arc<Dispatcher>,
        headers: &HeaderMap,
        allowed: &[AttemptState],
    ) -> impl Future<Output = anyhow::Result<Self>> + Send;

    fn span(&self) -> Span;

    fn pool(&self) -> Option<&str>;
}

/// A runner shows its pool's token, or in a Kubernetes Job the token of its one attempt.
impl Caller for Member {
    async fn identify(dispatcher: Arc<Dispatcher>, headers: &HeaderMap, _: &[AttemptState]) -> anyhow::Result<Self> {
        let (server, token) = (&dispatcher.server, bearer_token(headers)?);
        let runner = text(headers, RUNNER_HEADER).ok_or(Refusal::Token)?;
        if let Some(pool) = server.platform.pools.with_token(token) {
            let (id, pool) = (runner_id(&pool.name, runner), Some(pool.name.clone()));
            return Ok(Self { dispatcher, id, pool, only: None });
        }
        let signed_for = |pool: &Pool| {
            Some((
                pool.name.clone(),
                Ticket::verify(token, Purpose::Job, &key_of_jobs(&server.fingerprint_key, &pool.name))?,
            ))
        };
        let signed = server.platform.pools.iter().filter(|pool| pool.kubernetes().is_some()).find_map(signed_for);
        let (own_pool, Ticket { run, attempt }) = signed.ok_or(Refusal::Token)?;
        let id = runner_id(token, runner);
        match store::pools::of_attempt(&server.db, run, attempt).await? {
            Some((pool, holder)) if pool == own_pool && holder.is_none_or(|holder| holder == id) => {
                Ok(Self { dispatcher, id, pool: Some(pool), only: Some((run, attempt)) })
            }
            _ => Err(Refusal::Token.into()),
        }
    }

    fn span(&self) -> Span {
        info_span!("runner", runner.id = %self.id, pool.name = self.pool)
    }

    fn pool(&self) -> Option<&str> {
        self.pool.as_deref()
    }
}

/// A hash, so that a runner cannot choose the id of a worker, or of another pool's runner.
fn runner_id(scope: &str, runner: &str) -> WorkerId {
    WorkerId(Uuid::try_parse(&Digest::of([scope, runner])[..32]).expect("32 hex digits are a UUID"))
}

/// A run shows the token that came with its claim, so it can finish after its pool's token has been replaced.
impl Caller for Run {
    async fn identify(
        dispatcher: Arc<Dispatcher>,
        headers: &HeaderMap,
        allowed: &[AttemptState],
    ) -> anyhow::Result<Self> {
        let (server, token) = (&dispatcher.server, bearer_token(headers)?);
        let Ticket { run, attempt } =
            Ticket::verify(token, Purpose::Run, &server.fingerprint_key).ok_or(Refusal::Token)?;
        match store::attempts::find(&server.db, run, attempt).await? {
            Some((claimed, state)) if claimed.pool.is_some() && allowed.contains(&state) => {
                Ok(Self { dispatcher, claimed })
            }
            _ => Err(Refusal::RunIsOver.into()),
        }
    }

    fn span(&self) -> Span {
        let run = &self.claimed;
        info_span!("run", run.id = %run.attempt.run, repo.name = run.repo.full_name, layer.name = %run.spec.layer)
    }

    fn pool(&self) -> Option<&str> {
        self.claimed.pool.as_deref()
    }
}
