//! Accepts connections and serves the routes on them, within limits that no caller can get round by stalling.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{Router, serve::Listener};
use hyper::{
    server::conn::http1,
    service::{Service as _, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
    service::TowerToHyperService,
};
use nix::sys::resource::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;

/// A connection is closed if a request's headers take longer, or if it is idle for as long.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(25);
/// What one connection may buffer, and so the most that a request's headers may take.
const BUFFER_BYTES: usize = 32 << 10;
const MOST_CONNECTIONS: u64 = 1024;

/// A connection can take two open files, and half of those that the process may have are left for runs and the database.
static CONNECTIONS: LazyLock<Allowance> = LazyLock::new(|| {
    let open_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
    Allowance::new(MOST_CONNECTIONS.min(open_files / 4) as usize)
});

/// Returns once `finished` is cancelled and the requests in progress are answered.
pub async fn serve(mut listener: TcpListener, routes: Router, finished: CancellationToken) {
    let (mut http, open) = (http1::Builder::new(), GracefulShutdown::new());
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS_TIMEOUT).max_buf_size(BUFFER_BYTES);
    // axum's `accept` waits out errors, such as a lack of open files.
    while let Some((stream, _)) = finished.run_until_cancelled(Listener::accept(&mut listener)).await {
        let (share, routes) = (Arc::new(CONNECTIONS.share()), TowerToHyperService::new(routes.clone()));
        share.grow(1);
        let own_share = share.clone();
        // A proxy keeps its connections for long, so a connection counts as only as old as its latest request.
        let service = service_fn(move |request| {
            own_share.renew();
            routes.call(request)
        });
        let connection = open.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move { share.unless_revoked(connection).await });
    }
    drop(listener);
    open.shutdown().await;
}
