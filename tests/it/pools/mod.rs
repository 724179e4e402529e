//! Runners: which runs they get, what travels to them and back, and what happens when either side goes away.

mod faults;
mod impostor;
mod work;

use std::{
    collections::BTreeSet,
    sync::Arc,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::kit::{
    http::{self, CLIENT, Reply, Service},
    prelude::*,
    server::Launch,
};

const APP: &str = "envs/prod/app";
const STAGING: &str = "envs/staging/app";
const TOKEN: &str = "the-token-of-the-pool-named-inner";
const OTHER_TOKEN: &str = "the-token-of-the-pool-named-outer";

/// A server whose pool `inner` takes `prod`. `more` goes on with that pool's keys, and `rest` with the file.
fn server<'a>(world: &'a World, more: &str, rest: &str) -> Launch<'a> {
    let config = format!("pools:\n  - {{ name: inner, match: prod, token: {TOKEN}, {more} }}\n{rest}");
    world.server().env("TERRACE_LEASE_SECONDS", 5).config(&config)
}

/// A runner of `inner` whose runs sign in to the backend as `name`.
fn runner<'a>(world: &'a World, url: &str, name: &str) -> Launch<'a> {
    let runner = world.runner(url, TOKEN);
    runner.env("TERRACE_PLAN_ENV_TF_HTTP_USERNAME", name).env("TERRACE_APPLY_ENV_TF_HTTP_USERNAME", name)
}

/// Who has sent the backend such a request for the state.
fn who(world: &World, method: &str, state: &str) -> Vec<String> {
    let users =
        world.backend.requests(method, state).into_iter().map(|it| it.basic_auth().map_or("worker".into(), |it| it.0));
    Vec::from_iter(BTreeSet::from_iter(users))
}

#[track_caller]
fn planned(repo: &Repo, files: Files) -> Pull {
    let pull = ALICE.opens(repo, files);
    pull.wait_status(APP, "needs approval");
    pull
}

#[track_caller]
fn applying(world: &World, gate: &Gate) -> Pull {
    let pull = planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(gate.in_apply()));
    BOB.approves(&pull);
    gate.wait_arrivals(1);
    pull
}

#[track_caller]
fn wait_backups(world: &World, count: i64) {
    wait_until("the state backups", || world.database.count("SELECT count(*) FROM backups") == count);
}

/// A proxy before the server, which answers 502 while it is cut, and 413 to a body over its limit.
struct Ingress {
    service: Service,
    is_cut: Arc<AtomicBool>,
}

impl Ingress {
    fn before(server: &Server, max_body: usize) -> Self {
        let (url, is_cut) = (server.url().to_owned(), Arc::<AtomicBool>::default());
        let cut = is_cut.clone();
        let service = http::serve(move |request| match request.body.len() {
            _ if cut.load(Ordering::Relaxed) => Reply::new(502, "Bad Gateway"),
            size if size > max_body => Reply::new(413, "Too Large"),
            _ => {
                let onward = CLIENT.post(format!("{url}{}", request.path)).headers(request.headers).body(request.body);
                http::attempt(onward).unwrap_or(Reply::none())
            }
        });
        Self { service, is_cut }
    }

    fn url(&self) -> &str {
        &self.service.url
    }

    fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Ordering::Relaxed);
    }
}
