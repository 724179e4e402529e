//! The routes by which runners make their calls. `dispatch/` answers the calls. This file finds out who is calling, and
//! reads no body before it knows.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::to_bytes,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
    routing::post,
};
use tokio::{sync::Semaphore, time::timeout};
use tracing::{Instrument as _, Span, info_span, warn};
use uuid::Uuid;

use crate::{
    common::ids::{Digest, WorkerId},
    dispatch::{Call, Dispatcher, Run, code, credentials, neighbours, powers, queue, queue::Member, results},
    pools::{
        CALLS_PATH, PROTOCOL_HEADER, RUNNER_HEADER, Refusal,
        tokens::{Purpose, Ticket},
    },
    server::{
        outage::{Unavailable, is_outage, retry_after},
        wakeups::Wakeups,
    },
    store::{self, attempts::AttemptState},
};

/// A larger body waits for its turn, so that a few saved plans or states at once cannot use up the memory.
const LARGE_BODY: usize = 8 << 20;
static LARGE_BODIES: Semaphore = Semaphore::const_new(2);
const BODY_TIMEOUT: Duration = Duration::from_secs(5 * 60);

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

async fn answer<C: Call<Caller: Caller>>(dispatcher: Arc<Dispatcher>, request: Request) -> anyhow::Result<Vec<u8>> {
    let (head, body) = request.into_parts();
    let caller = C::Caller::identify(dispatcher, &head.headers, C::ALLOWED_WHILE).await?;
    let length = text(&head.headers, header::CONTENT_LENGTH.as_str()).and_then(|length| length.parse().ok());
    let length = length.unwrap_or(C::MAX_BYTES);
    if length > C::MAX_BYTES {
        return Err(Refusal::TooLarge.into());
    }
    let _turn = if length > LARGE_BODY { Some(LARGE_BODIES.acquire().await?) } else { None };
    let body = timeout(BODY_TIMEOUT, to_bytes(body, length)).await.ok().and_then(Result::ok);
    let call: C = rmp_serde::from_slice(&body.ok_or_else(|| Unavailable::new("the request did not arrive whole"))?)?;
    Ok(rmp_serde::to_vec_named(&call.answer(&caller).instrument(caller.span()).await?)?)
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
        let Ticket { run, attempt } =
            Ticket::verify(token, Purpose::Job, &server.fingerprint_key).ok_or(Refusal::Token)?;
        let id = runner_id(token, runner);
        match store::pools::of_attempt(&server.db, run, attempt).await? {
            Some((pool, holder)) if holder.is_none_or(|holder| holder == id) => {
                Ok(Self { dispatcher, id, pool: Some(pool), only: Some((run, attempt)) })
            }
            _ => Err(Refusal::Token.into()),
        }
    }

    fn span(&self) -> Span {
        info_span!("runner", runner.id = %self.id, pool.name = self.pool)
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
}
