use regex::Regex;
use serde_json::Value;

use super::{Visitor, assert_holds, unescaped, words};
use crate::kit::{
    github,
    http::{self, CLIENT},
    prelude::*,
};

const APP: [&str; 5] =
    ["TERRACE_APP_ID", "TERRACE_APP_KEY", "TERRACE_WEBHOOK_SECRET", "TERRACE_CLIENT_ID", "TERRACE_CLIENT_SECRET"];

/// The server, and the link that it printed.
pub fn without_an_app(world: &World, role: &'static str) -> (Server, String) {
    let server = world.server().role(role).without(&APP).start();
    let pattern = Regex::new(r"http://\S+/setup\?token=\w{64}").unwrap();
    let link = wait_for("the set-up link", || Some(pattern.find(&server.log())?.as_str().to_owned()));
    (server, link)
}

/// Where the second page's form goes, and its manifest.
fn form(link: &str, answers: &str) -> (String, String) {
    let page = http::get(&format!("{link}&{answers}")).text();
    let found = Regex::new(r#"action="([^"]*)"><input type="hidden" name="manifest" value="([^"]*)""#).unwrap();
    let found = found.captures(&page).unwrap();
    (unescaped(&found[1]), unescaped(&found[2]))
}

fn way_back(action: &str, manifest: &str) -> String {
    http::send(CLIENT.post(action).form(&[("manifest", manifest)])).header("location").unwrap().to_owned()
}

#[test]
fn the_app_works_at_once_in_every_process_and_is_stored_encrypted() {
    let world = World::create();
    world.server().role("worker").without(&APP).start();
    let (web, link) = without_an_app(&world, "web");
    assert_holds(&words(&web.get("/")), &["not set up yet"]);

    let (action, manifest) = form(&link, "organisation=+%40acme");
    assert_holds(&action, &["/organizations/acme/settings/apps/new?state="]);
    assert_holds(&http::get(&way_back(&action, &manifest)).text(), &["/installations/new"]);

    let repo = world.repo(layer("app", "v1"));
    ALICE.opens(&repo, layer("app", "v2")).wait_status("app", "needs approval");
    web.restart();
    assert_holds(&words(&Visitor::signed_in(&world, &web, BOB).get(web.url())), &["acme/infra"]);
    let stored = world.database.rows("SELECT encode(sealed, 'escape') FROM secrets");
    assert!(!format!("{stored:?}{}", web.log()).contains(github::CLIENT_SECRET));
}

#[test]
fn the_manifest_writes_to_code_only_if_asked() {
    let world = World::create();
    let (server, link) = without_an_app(&world, "web");
    let manifest = |answers| serde_json::from_str::<Value>(&form(&link, answers).1).unwrap();
    assert_eq!(manifest("organisation=")["default_permissions"]["contents"], "read");
    assert_eq!(manifest("organisation=&automerge=on")["default_permissions"]["contents"], "write");
    assert_eq!(manifest("organisation=")["hook_attributes"]["url"], format!("{}/webhook", server.url()));
    assert!(form(&link, "organisation=").0.starts_with(&format!("{}/settings/apps/new", world.github.url())));
}

#[test]
fn the_app_is_public_only_if_asked_and_the_page_says_why_it_might_be() {
    let world = World::create();
    let (_, link) = without_an_app(&world, "web");
    let is_public = |answers| serde_json::from_str::<Value>(&form(&link, answers).1).unwrap()["public"].clone();

    assert_holds(&words(&http::get(&link)), &["Make it public Outside collaborators cannot sign in"]);
    assert_eq!([is_public("organisation=acme"), is_public("organisation=acme&public=on")], [false, true]);
}

#[test]
fn only_the_link_sets_up_and_only_once() {
    let world = World::create();
    let (server, link) = without_an_app(&world, "web");
    for path in ["/setup", "/setup?token=", "/setup?token=0&organisation=acme", "/setup/callback?code=1"] {
        assert_eq!(server.get(path).status, 403, "{path}");
    }
    let (action, manifest) = form(&link, "organisation=acme");
    assert_eq!(http::get(&way_back(&format!("{action}0"), &manifest)).status, 403);
    assert!(world.github.calls("conversions").is_empty());

    world.github.fail("conversions", 1, Fault::Refuse(502));
    assert_eq!(http::get(&way_back(&action, &manifest)).status, 502);
    let (first, second) = (way_back(&action, &manifest), way_back(&action, &manifest));
    assert_eq!([&first, &second, &link].map(|url| http::get(url).status), [200, 403, 403]);
}
