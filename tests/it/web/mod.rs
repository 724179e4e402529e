//! Starting the server, and everything that it answers over HTTP.

mod api;
mod applies;
mod attention;
mod chromium;
mod dashboard;
mod doctor;
mod in_a_browser;
mod layer_page;
mod pools;
mod private_postgres;
mod probes;
mod public;
mod scale;
mod search;
mod settings;
mod setup;
mod sign_in;
mod webhooks;

use std::collections::BTreeMap;

use regex::Regex;
use url::Url;

use crate::kit::{
    http::{self, CLIENT, Reply},
    prelude::*,
};

/// Keeps cookies and follows redirects, like a browser with no scripts.
#[derive(Default)]
struct Visitor {
    cookies: BTreeMap<String, String>,
}

impl Visitor {
    fn signed_in(world: &World, server: &Server, person: Person) -> Self {
        world.github.hub().browser_user = Some(person.0.to_owned());
        let mut visitor = Self::default();
        assert_eq!(visitor.get(&format!("{}/auth/login", server.url())).status, 200);
        visitor
    }

    fn get(&mut self, url: &str) -> Reply {
        let reply = self.send(CLIENT.get(url));
        match reply.header("location") {
            Some(location) => self.get(Url::parse(url).unwrap().join(location).unwrap().as_str()),
            None => reply,
        }
    }

    /// Follows no redirect.
    fn send(&mut self, request: reqwest::RequestBuilder) -> Reply {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = http::send(request.header("cookie", cookies.join("; ")));
        for line in reply.headers.get_all("set-cookie") {
            let (name, value) = line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        reply
    }
}

/// The words of a page, for someone who has just signed in.
fn page_for(world: &World, person: Person, path: &str) -> String {
    let server = &world.servers()[0];
    words(&Visitor::signed_in(world, server, person).get(&format!("{}{path}", server.url())))
}

/// Calls the API with this person's token. Takes a path below `/api/v1`, or a URL that the API gave.
fn script_of(world: &World, person: Person) -> impl Fn(&str) -> Reply + use<> {
    let (base, token) = (format!("{}/api/v1", world.servers()[0].url()), world.github.personal_token(person.0));
    move |path| http::send(CLIENT.get(format!("{base}{}", path.trim_start_matches(&base))).bearer_auth(&token))
}

fn titled(title: &str) -> Proposal<'_> {
    Proposal { title, ..Proposal::default() }
}

/// What a reader sees of a page, with single spaces.
fn words(page: &Reply) -> String {
    let text = Regex::new("<[^>]*>").unwrap().replace_all(&page.text(), " ").into_owned();
    unescaped(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn unescaped(html: &str) -> String {
    html.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// The id of the newest run of that kind.
#[track_caller]
fn newest_run(world: &World, kind: &str) -> String {
    let runs = world.database.rows(&format!("SELECT id FROM runs WHERE kind = '{kind}' ORDER BY seq DESC LIMIT 1"));
    runs[0]["id"].as_str().unwrap().to_owned()
}

/// A pull request that bob, who owns everything, has had applied.
fn applied(world: &World) -> Pull {
    let repo = world.repo(layer("envs/prod/app", "v1") + owners("* @acme/sre"));
    let pull = ALICE.opens(&repo, layer("envs/prod/app", "v2"));
    pull.wait_status("envs/prod/app", "needs approval");
    BOB.approves(&pull);
    pull.wait_status("envs/prod/app", "applied");
    world.settle();
    pull
}

/// Makes the history longer, with copies of the first plan and of the audit trail's entry about it.
fn add_history(world: &World, count: usize) {
    let statements = format!(
        "INSERT INTO runs (id, repo_id, change_id, state_key, layer, kind, spec, priority, state, outcome, started_at, ended_at)
         SELECT gen_random_uuid(), repo_id, change_id, md5((n % 40)::text), 'old/' || n % 40, kind, spec, priority, state,
                outcome, started_at, ended_at
         FROM (SELECT * FROM runs ORDER BY seq LIMIT 1) AS first, generate_series(1, {count}) AS n;
         INSERT INTO audit (repo_id, change_id, event, layer, run_id, details)
         SELECT repo_id, change_id, event, 'old/' || n % 40, gen_random_uuid(), details
         FROM (SELECT * FROM audit WHERE event = 'planned' LIMIT 1) AS first, generate_series(1, {count}) AS n;
         ANALYZE"
    );
    world.database.execute(&statements).unwrap();
}
