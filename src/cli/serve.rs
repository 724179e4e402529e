//! `terrace serve`: opens the database, starts the HTTP server and the worker, and shuts them down in order.

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::FutureExt as _;
use tokio::{net::TcpListener, signal::unix::SignalKind};
use tokio_util::sync::CancellationToken;

use super::signals;
use crate::{
    dispatch::Dispatcher,
    runner::sandbox,
    server::{Database, Server, agreement::Membership},
    settings::{Role, Settings},
    web, worker,
};

/// How long requests in progress get to finish, after the worker has stopped.
const DRAIN: Duration = Duration::from_secs(5);
/// How long the start waits for stored data to be encrypted again with the newest key.
const REKEY: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// The part of the work that this process does
    #[arg(long, env = "TERRACE_ROLE", value_name = "TERRACE_ROLE", default_value = "all", ignore_case = true)]
    role: Role,

    #[command(flatten)]
    settings: Settings,
}

pub async fn run(Args { role, settings }: Args) -> anyhow::Result<ExitCode> {
    let shutdown = signals::cancel_on(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    let signalled = shutdown.clone().cancelled_owned();
    tokio::spawn(
        signalled.map(|()| tracing::info!("Terrace takes no more work, and stops once its applies have ended")),
    );
    let platform = settings.platform()?;
    if role != Role::Web {
        sandbox::require(settings.runs.containment.sandbox, platform.network.has_entries())?;
    }
    let listener = TcpListener::bind(settings.listen)
        .await
        .with_context(|| format!("cannot listen on TERRACE_LISTEN, {}", settings.listen))?;
    let listening = listener.local_addr()?;
    let mut database = Database::open_with_lease(&settings.storage, settings.lease).await?;
    let server = Arc::new(Server::new(settings, platform, &database, listening, shutdown).await?);
    // Operators take a server that answers as the sign that the old key can be removed, so the start waits for the
    // re-encryption. If that takes longer, it goes on in the background.
    let _ = tokio::time::timeout(REKEY, tokio::spawn(worker::rekey(server.clone()))).await;
    let membership = Membership::join(&server, role, listening).await;

    // Requests are answered until the last apply has ended, so that health checks go on passing and webhooks are still
    // stored.
    let finished = CancellationToken::new();
    let dispatcher = Dispatcher::new(&server);
    tokio::spawn(dispatcher.clone().keep_tidy());
    let routes = web::routes(&dispatcher, role);
    let http = tokio::spawn(web::serve(listener, routes, finished.clone()));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), ?role, "Terrace is listening on http://{listening}");

    let work = async {
        if role != Role::Worker {
            warn_of_missing_setup(&server).await?;
        }
        match role {
            Role::All | Role::Worker => worker::run(dispatcher).await,
            Role::Web => {
                server.shutdown.cancelled().await;
                Ok(())
            }
        }
    };
    let worked = tokio::select! {
        worked = work => worked,
        never = database.keep_running() => match never {},
    };
    membership.leave().await;
    finished.cancel();
    if tokio::time::timeout(DRAIN, http).await.is_err() {
        tracing::warn!("some requests were cut off");
    }
    worked.map(|()| ExitCode::SUCCESS)
}

async fn warn_of_missing_setup(server: &Server) -> anyhow::Result<()> {
    if let Some(link) = web::setup_link(server).await? {
        tracing::warn!("No GitHub App is configured. Create one with this link, which works once: {link}");
    } else if server.github().await.credentials.webhook_secret.is_none() {
        tracing::warn!("TERRACE_WEBHOOK_SECRET is not set, so every webhook is refused");
    }
    Ok(())
}
