//! A blocking HTTP server and client on loopback, which every fake is built on.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    sync::{Arc, LazyLock, Weak},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    http::{HeaderMap, HeaderName, Method, Uri},
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::task::{JoinHandle, spawn_blocking};

use super::wait::{RUNTIME, block_on};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// Still percent-encoded.
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
    pub caller: Caller,
}

/// Lives as long as the request's handler, which is dropped when the connection ends.
#[derive(Clone, Debug)]
pub struct Caller(Weak<()>);

impl Caller {
    pub fn is_connected(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl Request {
    pub fn segments(&self) -> Vec<String> {
        self.path.split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8_lossy().into()).collect()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        form(self.query.as_bytes()).remove(name)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The user and the password.
    pub fn basic_auth(&self) -> Option<(String, String)> {
        let (_, encoded) = self.header("authorization")?.split_once(' ')?;
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    }

    /// Null unless the body is JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub fn form(encoded: &[u8]) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(encoded).into_owned().collect()
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Bytes>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into() }
    }

    /// The connection breaks instead.
    pub fn none() -> Self {
        Self::new(0, "")
    }

    pub fn of_json(status: u16, body: &Value) -> Self {
        Self::new(status, body.to_string()).with_header("content-type", "application/json; charset=utf-8")
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.to_string().parse().unwrap());
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {} {}", self.status, self.text()))
    }
}

/// Listens until it is dropped.
pub struct Service {
    pub url: String,
    task: JoinHandle<()>,
}

/// Each request is answered on a thread of its own, so `answer` may block.
pub fn serve(answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> Service {
    serve_at(listener(), answer)
}

/// On loopback, or within `scripts/cluster` at the address that pods reach.
pub fn listener() -> TcpListener {
    TcpListener::bind((std::env::var("TEST_ADDRESS").unwrap_or("127.0.0.1".into()), 0)).unwrap()
}

pub fn serve_at(listener: TcpListener, answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> Service {
    let url = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let answer: Arc<dyn Fn(Request) -> Reply + Send + Sync> = Arc::new(answer);
    Service { url, task: RUNTIME.spawn(listen(listener, answer)) }
}

async fn listen(listener: TcpListener, answer: Arc<dyn Fn(Request) -> Reply + Send + Sync>) {
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
        let (path, query) = (uri.path().to_owned(), uri.query().unwrap_or_default().to_owned());
        let handling = Arc::new(());
        let caller = Caller(Arc::downgrade(&handling));
        let request = Request { method: method.to_string(), path, query, headers, body, at: Instant::now(), caller };
        let reply = spawn_blocking(move || answer(request)).await.unwrap();
        if reply.status == Reply::none().status {
            // Ends the connection's task, as a panic would, without the noise.
            std::panic::resume_unwind(Box::new(()));
        }
        let mut response = Response::builder().status(reply.status).body(Body::from(reply.body)).unwrap();
        *response.headers_mut() = reply.headers;
        response
    };
    let router = Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
    axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await.unwrap();
}

impl Drop for Service {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Follows no redirect, and keeps no connection to a server that a test may kill.
pub static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(reqwest::redirect::Policy::none());
    builder.pool_max_idle_per_host(0).timeout(Duration::from_secs(60)).user_agent("tests").build().unwrap()
});

pub fn attempt(request: reqwest::RequestBuilder) -> reqwest::Result<Reply> {
    block_on(async {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Reply { status, headers, body: response.bytes().await? })
    })
}

#[track_caller]
pub fn send(request: reqwest::RequestBuilder) -> Reply {
    attempt(request).unwrap()
}

#[track_caller]
pub fn get(url: &str) -> Reply {
    send(CLIENT.get(url))
}
