use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{add_history, applied, assert_holds, newest_run, script_of};
use crate::kit::{
    http::{self, CLIENT, Reply},
    prelude::*,
};

#[test]
fn pages_and_exports_hold_each_run_once_and_filters_narrow_them() {
    let world = World::create();
    applied(&world);
    add_history(&world, 1200);
    let get = script_of(&world, RITA);

    let (mut paged, mut next) = (Vec::new(), json!("/repos/acme/infra/runs?limit=400&kind=plan"));
    while let Some(url) = next.as_str() {
        let page = get(url).json();
        paged.extend(page["items"].as_array().unwrap().clone());
        next = page["next"].clone();
    }
    assert_eq!(paged.iter().map(|run| run["id"].as_str()).collect::<BTreeSet<_>>().len(), 1201);
    assert_eq!(get("/repos/acme/infra/runs.json?kind=plan").json(), json!(paged));
    assert_eq!(get("/repos/acme/infra/runs.csv").text().lines().count(), 1 + 1202);

    let count = |query: &str| get(&format!("/repos/acme/infra/{query}")).json().as_array().unwrap().len();
    assert_eq!(count("runs.json?layer=old/7"), 30);
    assert_eq!(count("runs.json?result=applied&change=%231"), 1);
    assert_eq!(count("audit.json?layer=envs/prod/app&event=approved&since=2000-01-01"), 1);
    assert_eq!(count("audit.json?until=2000-01-01"), 0);
    assert_holds(&get("/repos/acme/infra/audit.csv?event=apply_started").text(), &["approved by bob"]);
    for query in ["runs?change=one", "runs.csv?layer=old", "audit.json?since=yesterday", "audit?before=x"] {
        let refusal = get(&format!("/repos/acme/infra/{query}"));
        assert!(refusal.status == 400 && refusal.json()["message"].is_string(), "{query}");
    }
}

#[test]
fn every_described_path_answers_with_the_described_fields() {
    let world = World::create();
    applied(&world);
    let get = script_of(&world, RITA);
    let description = get("/openapi.json").json();
    let run = newest_run(&world, "apply");
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 18);
    for (path, item) in paths {
        let reply = get(&path
            .replace("{owner}/{name}", "acme/infra")
            .replace("{id}", &run)
            .replace("{layer}", "envs/prod/app")
            .replace("/resources", "/resources?q=main"));
        let (media_type, content) =
            item["get"]["responses"]["200"]["content"].as_object().unwrap().iter().next().unwrap();
        assert!(reply.status == 200 && reply.header("content-type").unwrap().starts_with(media_type), "{path}");
        if media_type == "application/json" {
            assert_fields(&description, &content["schema"], &reply.json());
        }
    }
    assert_eq!(get(&format!("/runs/{run}")).json()["plan"]["approvals"][0]["by"], "bob");
    let log = get(&format!("/runs/{run}/log")).json();
    assert_eq!((&log["complete"], &log["text"]), (&json!(true), &json!(get(&format!("/runs/{run}/log.txt")).text())));
    assert_eq!(get(&format!("/runs/{run}/log?after={}", log["position"])).json()["text"], "");
}

/// Holds the `state pull` that follows an apply, and returns the path of that apply's log.
fn applied_but_not_backed_up(world: &World) -> (Gate, String) {
    let hook = world.gate("hook");
    let rule = format!("{{match: app, after_apply: [[curl, --noproxy, '*', '{}']]}}", hook.url());
    let pull = ALICE.opens(&world.repo(layer("app", "v1") + rules([rule.as_str()])), layer("app", "v2"));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    hook.wait_arrivals(1);
    let backup = world.backend.trap("GET", "app", 1);
    hook.open();
    pull.wait_status("app", "applied");
    backup.wait_arrivals(1);
    (backup, format!("/runs/{}/log", newest_run(world, "apply")))
}

#[test]
fn the_log_of_an_apply_is_complete_only_after_its_backup() {
    let world = World::create();
    let (backup, log) = applied_but_not_backed_up(&world);
    let get = script_of(&world, RITA);
    let so_far = get(&log).json();
    assert_eq!((&so_far["ended"], &so_far["complete"]), (&json!(true), &json!(false)));

    backup.open();

    let whole = wait_for("the log's end", || Some(get(&log).json()).filter(|part| part["complete"] == true));
    assert_holds(whole["text"].as_str().unwrap(), &["Apply complete!", "state pull"]);
    assert_eq!(world.database.count("SELECT count(*) FROM backups"), 1);
}

#[test]
fn the_log_of_an_apply_ends_with_a_worker_that_dies_during_the_backup() {
    let world = World::create();
    world.server().role("web").start();
    let worker = world.server().role("worker").env("TERRACE_LEASE_SECONDS", 5).start();
    let (_backup, log) = applied_but_not_backed_up(&world);

    worker.kill();

    let get = script_of(&world, RITA);
    wait_until("the log's end", || get(&log).json()["complete"] == true);
    assert_eq!(get(log.trim_end_matches("/log")).json()["result"], "applied");
}

fn assert_fields(description: &Value, schema: &Value, value: &Value) {
    if let Some(reference) = schema["$ref"].as_str() {
        return assert_fields(description, description.pointer(&reference[1..]).unwrap(), value);
    }
    if let (Some(described), Some(fields)) = (schema["properties"].as_object(), value.as_object()) {
        assert_eq!(described.keys().collect::<BTreeSet<_>>(), fields.keys().collect());
        fields.iter().for_each(|(name, field)| assert_fields(description, &described[name], field));
    }
    schema["anyOf"].as_array().into_iter().flatten().for_each(|one| assert_fields(description, one, value));
    value.as_array().into_iter().flatten().for_each(|item| assert_fields(description, &schema["items"], item));
}

#[test]
fn a_slash_or_a_stray_parameter_is_harmless_and_every_error_is_json() {
    let world = World::create();
    applied(&world);
    let get = script_of(&world, RITA);
    for path in ["/", "/repos/", "/repos/acme/infra/", "/repos/acme/infra/applies.csv/?_=1", "/attention/?page=2"] {
        assert_eq!(get(path).status, 200, "{path}");
    }
    let page = get("/repos/acme/infra/runs/?utm_source=chat&kind=apply").json();
    assert_eq!((page["items"].as_array().unwrap().len(), &page["ignored"]), (1, &json!(["utm_source"])));

    let server = world.servers().remove(0);
    let errors = [
        (get("/nothing"), 404),
        (get("/runs/17"), 404),
        (get("/runs/%ff"), 400),
        (get(&format!("/runs/{}/log?after=x", newest_run(&world, "plan"))), 400),
        (server.get("/api/v2/repos"), 404),
        (http::send(CLIENT.delete(format!("{}/api/v1/repos", server.url()))), 405),
    ];
    for (reply, status) in errors {
        assert_eq!((reply.status, reply.header("content-type")), (status, Some("application/json")));
        assert!(reply.json()["message"].is_string());
    }
}

#[test]
fn a_token_that_github_does_not_accept_gets_401() {
    let world = World::create();
    let server = world.server().role("web").start();
    for path in ["", "/repos", "/repos/acme/absent"] {
        let reply = http::send(CLIENT.get(format!("{}/api/v1{path}", server.url())).bearer_auth("ghp_wrong"));
        assert_eq!((reply.status, reply.header("www-authenticate")), (401, Some("Bearer")), "{path}");
    }
}

#[test]
fn a_token_that_sees_a_repository_but_not_its_code_gets_no_plans() {
    let world = World::create();
    applied(&world);
    let refusal = Reply::of_json(403, &json!({"message": "Resource not accessible by personal access token"}));
    world.github.fail("GET .*/branches$", 1, Fault::Answer(refusal));

    assert_eq!(script_of(&world, RITA)("/repos/acme/infra/runs").status, 404);
}
