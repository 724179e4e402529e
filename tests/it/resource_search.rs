//! `terrace find`, and the index behind it.

use std::fs;

use serde_json::Value;
use terrace::{
    common::ids::RepoId,
    store::resources::{self, CloudIds, Readable, Window},
};

use crate::kit::{prelude::*, tools, wait::block_on};

const APP: &str = "envs/prod/app";
const DB: &str = "envs/prod/db";

/// A layer with a `terraform_data` of each name and input.
fn code(dir: &str, resources: &[(&str, &str)]) -> Files {
    let start = file(&format!("{dir}/main.tf"), hcl::backend(dir));
    resources.iter().fold(start, |files, (name, input)| files.with(hcl::resource(name, &hcl::quoted(input))))
}

#[track_caller]
fn approved(world: &World, repo: &Repo, layer: &str, files: Files, status: &str) -> Pull {
    let pull = ALICE.opens(repo, files);
    pull.wait_status(layer, "needs approval");
    BOB.approves(&pull);
    pull.wait_status(layer, status);
    world.settle();
    pull
}

#[track_caller]
fn merged(world: &World, repo: &Repo, layer: &str, files: Files) {
    ALICE.merges(&approved(world, repo, layer, files, "applied"));
    world.settle();
}

#[track_caller]
fn find(server: &Server, query: &str) -> Vec<Value> {
    server.run(&["find", "--json", query]).json()["items"].as_array().unwrap().clone()
}

/// A line for each resource: its layer, its address, the number of its last change, and its flags.
#[track_caller]
fn lines(server: &Server, query: &str) -> String {
    let line = |item: &Value| {
        let flags: String =
            ["outdated", "retired"].iter().filter(|it| item[it] == true).map(|it| format!(" {it}")).collect();
        let [layer, address] = ["layer", "address"].map(|field| item[field].as_str().unwrap());
        format!("{layer} {address} {}{flags}\n", item["last_change"]["number"])
    };
    find(server, query).iter().map(line).collect()
}

fn id_of(world: &World, state: &str, name: &str) -> String {
    let state = world.state(state).0;
    let block = state["resources"].as_array().unwrap().iter().find(|block| block["name"] == name).unwrap();
    block["instances"][0]["attributes"]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_resource_is_found_by_any_of_its_names_as_people_type_them() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.deployed(code(APP, &[("back_orders", "old")]) + layer(DB, "v1"));
    let keyed = "resource \"terraform_data\" \"zone\" {\n  for_each = toset([\"Zürich 100%\"])\n}\n";
    merged(&world, &repo, APP, code(APP, &[("back_orders", "old"), ("orders", "an-attribute")]).with(keyed));
    let id = id_of(&world, APP, "orders");

    for query in ["terraform_data.orders", &id, &format!("  {}\n", id.to_uppercase()), &id[4..20]] {
        assert_eq!(lines(&server, query), format!("{APP} terraform_data.orders 1\n"), "{query}");
    }
    for query in ["%", "ZÜRICH", "zone[\"zürich 100%\"]"] {
        assert_eq!(lines(&server, query), format!("{APP} terraform_data.zone[\"Zürich 100%\"] 1\n"), "{query}");
    }
    for query in ["an-attribute", "ord_rs", "o%s", "\\", "'", "orders\nterraform_data"] {
        assert_eq!(lines(&server, query), "", "{query}");
    }
    let steady = regex::Regex::new(r"[0-9a-f-]{36}|\d{4}-\d\d-\d\d").unwrap();
    let table = server.run(&["find", "Orders"]).succeeds().stdout;
    assert_snapshot!(steady.replace_all(&table, |found: &regex::Captures| "x".repeat(found[0].len())), @r"
    REPOSITORY  LAYER          ADDRESS                     ID                                    LAST CHANGE
    acme/infra  envs/prod/app  terraform_data.orders       xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx  #1 by alice on xxxxxxxxxx: Change things
    acme/infra  envs/prod/app  terraform_data.back_orders  xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx  not known
    ");
    let second = server.run(&["find", "terraform_data", "--limit", "1", "--offset", "1"]).succeeds();
    assert!(second.stdout.contains("data.orders") && second.stdout.lines().count() == 2, "{second}");
    assert_snapshot!(second.stderr, @"note: more resources match; narrow the search, or add --offset 2");
    assert_snapshot!(server.run(&["find", "main"]).succeeds().stderr, @r"
    No resource matches.
    note: 1 layer could not be searched; a layer's resources are known once Terrace has applied it
    ");
    assert_snapshot!([" ", &"x".repeat(3000)].map(|query| server.run(&["find", query]).fails().stderr).concat(), @r"
    error: there is nothing to search for; give a resource's address, type, name or cloud id, or a part of one
    error: a search can be up to 2048 bytes long; give a part of the address or the cloud id
    ");
}

#[test]
fn search_follows_what_is_live_and_names_only_the_change_that_touched_a_resource() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.repo(code(APP, &[]));
    merged(&world, &repo, APP, code(APP, &[("kept", "1"), ("updated", "1"), ("dropped", "1"), ("old_name", "1")]));
    repo.tamper(
        APP,
        code(APP, &[("kept", "1"), ("updated", "1"), ("dropped", "1"), ("old_name", "1"), ("by_hand", "1")]),
    );
    let moved = "moved {\n  from = terraform_data.old_name\n  to   = terraform_data.new_name\n}\n";
    let second = [("kept", "1"), ("updated", "2"), ("new_name", "1"), ("by_hand", "1")];
    merged(&world, &repo, APP, code(APP, &second).with(moved));
    DAVE.opens(&repo, code(APP, &[("only_planned", "1")])).wait_status(APP, "needs approval");
    world.settle();

    assert_snapshot!(lines(&server, "terraform_data"), @r"
    envs/prod/app terraform_data.by_hand null
    envs/prod/app terraform_data.kept 1
    envs/prod/app terraform_data.new_name 2
    envs/prod/app terraform_data.updated 2
    ");
}

#[test]
fn a_failed_apply_counts_for_what_it_got_done_even_if_the_backend_refuses_the_state() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.repo(code(APP, &[]));
    merged(&world, &repo, APP, code(APP, &[("late", "1")]));
    let gate = world.gate("breaks");
    gate.fail();
    let late = "resource \"terraform_data\" \"late\" {\n  input = terraform_data.breaks.id\n}\n";
    world.backend.trap("POST", APP, usize::MAX).fail();

    approved(&world, &repo, APP, code(APP, &[("early", "1")]).with(gate.in_apply()).with(late), "apply failed");

    assert_snapshot!(lines(&server, "terraform_data"), @r"
    envs/prod/app terraform_data.breaks 2
    envs/prod/app terraform_data.early 2
    envs/prod/app terraform_data.late 1
    ");
}

#[test]
fn a_removed_layer_keeps_its_resources_until_they_are_destroyed() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.repo(code(APP, &[]) + code(DB, &[]));
    merged(&world, &repo, APP, code(APP, &[("orders", "1")]));
    let removal = ALICE.opens(&repo, removed(APP));
    removal.wait_check("terrace/plan", "success");
    ALICE.merges(&removal);
    world.settle();
    assert_eq!(lines(&server, "orders"), format!("{APP} terraform_data.orders 1\n"));

    ALICE.commands(&removal, &format!("terrace plan --destroy {APP}"));
    removal.wait_status(APP, "needs approval");
    BOB.commands(&removal, &format!("approve {APP}"));
    removal.wait_status(APP, "applied");
    world.settle();
    assert_eq!(lines(&server, "orders"), "");

    // As if the destroy had left no backup.
    forget_index(&world, &server, "DELETE FROM backups WHERE id = 2");
    assert_eq!((world.database.count("SELECT count(*) FROM resources"), &*lines(&server, "orders")), (1, ""));
}

#[test]
fn a_resource_follows_its_layer_to_another_folder_and_to_another_state() {
    let world = World::create();
    let server = world.server().start();
    let repo = world.repo(code(APP, &[]));
    merged(&world, &repo, APP, layer(APP, "v1"));

    ALICE.pushes_to(&repo, "main", removed(APP) + hcl::root("shop", APP, "\"v1\""));
    world.settle();
    assert_eq!(lines(&server, "main"), "shop terraform_data.main 1\n");

    let copy = tools::scratch();
    let copy = copy.path().join("copy.tfstate");
    fs::write(&copy, world.state(APP).0.to_string()).unwrap();
    ALICE.pushes_to(&repo, "main", hcl::root("shop", "elsewhere", "\"v2\""));
    let issue = repo.wait_issue("shop");
    issue.wait_status("shop", "needs approval");
    world.settle();
    assert_eq!(lines(&server, "main"), "shop terraform_data.main 1 retired\n");

    repo.by_hand("shop", &["state", "push", copy.to_str().unwrap()]);
    ALICE.commands(&issue, "terrace plan");
    issue.wait_showing("shop", "needs approval", "\"v1\" -> \"v2\"");
    BOB.approves(&issue);
    world.wait_value("elsewhere", "v2");
    world.settle();
    assert_eq!(lines(&server, "main"), format!("shop terraform_data.main {}\n", issue.number));
}

#[test]
fn no_secret_and_no_other_attribute_reaches_the_index() {
    let world = World::create();
    let server = world.server().start();
    let marked = hcl::resource("copy", "sensitive(terraform_data.marked.id)");
    let random = "resource \"random_string\" \"token\" {\n  length  = 20\n  special = false\n}\n";
    let files = code(APP, &[("plain", "an-attribute"), ("marked", "1")]).with(marked).with(random);
    merged(&world, &world.repo(code(APP, &[])), APP, files);

    let index = format!("{:?}", world.database.rows("SELECT * FROM resources")).to_lowercase();
    assert!(index.contains(&id_of(&world, APP, "plain")) && index.contains("random_string.token"));
    for value in ["an-attribute".to_owned(), id_of(&world, APP, "marked"), id_of(&world, APP, "token")] {
        assert!(!index.contains(&value.to_lowercase()), "{value} is in {index}");
    }
    assert_eq!(find(&server, "marked")[0]["id"], Value::Null);
}

#[test]
fn a_viewer_gets_only_their_repositories_and_cannot_search_ids_that_are_hidden_from_them() {
    let world = World::create();
    let repo = world.repo(code(APP, &[]));
    merged(&world, &repo, APP, code(APP, &[("a", "1"), ("b", "1")]));
    let (db, id, window) = (&world.database.pool, id_of(&world, APP, "a"), Window { offset: 0, limit: 1 });
    let readable = |id, cloud_ids| Readable { repo: RepoId(id), cloud_ids };
    let ids = |repo, text: &str| {
        let matches = block_on(resources::search(db, &[repo], &text.parse().unwrap(), window)).unwrap();
        Vec::from_iter(matches.items.into_iter().map(|found| found.cloud_id))
    };

    assert_eq!(ids(readable(repo.id, CloudIds::Shown), &id), [Some(id.clone())]);
    assert_eq!(ids(readable(repo.id + 1, CloudIds::Shown), &id), []);
    assert_eq!(ids(readable(repo.id, CloudIds::Hidden), &id), []);
    assert_eq!(ids(readable(repo.id, CloudIds::Hidden), "data.a"), [None]);

    let state = world.database.rows("SELECT state_key FROM layers").remove(0);
    let list = |state| block_on(resources::of_layer(db, readable(repo.id, CloudIds::Hidden), state, window)).unwrap();
    let (known, unknown) = (list(state["state_key"].as_str().unwrap()), list("other"));
    assert_eq!((known.total, known.items.len(), &known.items[0].cloud_id), (2, 1, &None));
    assert_eq!((known.as_of.is_some(), unknown.as_of, unknown.total), (true, None, 0));
}

/// Empties the index, makes an edit, and has a new worker read the backups again.
#[track_caller]
fn forget_index(world: &World, server: &Server, edit: &str) {
    server.stop();
    world.database.execute(&format!("DELETE FROM indexed_states; {edit}")).unwrap();
    server.restart();
    wait_until("the index", || world.database.count("SELECT count(*) FROM indexed_states") == 1);
}

#[test]
fn the_index_is_made_again_from_whatever_backups_and_plans_are_left() {
    let (world, folder) = (World::create(), tools::scratch());
    let server = world.server().config(&format!("state_backups: file://{}", folder.path().display())).start();
    let repo = world.repo(code(APP, &[]));
    merged(&world, &repo, APP, code(APP, &[("a", "1"), ("b", "1")]));
    merged(&world, &repo, APP, code(APP, &[("a", "1"), ("b", "2")]));
    merged(&world, &repo, APP, code(APP, &[("a", "1"), ("b", "2"), ("c", "1")]));
    wait_until("the backups to move", || world.database.count("SELECT count(location) FROM backups") == 3);
    let whole = format!("{APP} terraform_data.a 1\n{APP} terraform_data.b 2\n{APP} terraform_data.c 3\n");
    assert_eq!(lines(&server, "terraform_data"), whole);

    forget_index(
        &world,
        &server,
        "CREATE TABLE texts AS SELECT id, plan_text FROM runs; UPDATE runs SET plan_text = NULL",
    );
    assert_eq!(lines(&server, "terraform_data"), whole, "from the backups alone");

    let only_the_newest = "UPDATE runs SET plan_text = texts.plan_text FROM texts WHERE texts.id = runs.id;
        CREATE TABLE late AS SELECT * FROM backups WHERE id < 3; DELETE FROM backups WHERE id < 3";
    forget_index(&world, &server, only_the_newest);
    assert_eq!(lines(&server, "terraform_data"), whole, "from the newest backup and the plans");

    let arrive_late = format!(
        "INSERT INTO backups (run_id, size, errored, header, location) SELECT run_id, size, errored, header, location FROM late;
         INSERT INTO tasks (kind, subject) VALUES ('index_resources', {})
         ON CONFLICT (kind, subject) DO UPDATE SET wanted = tasks.wanted + 1; NOTIFY terrace, 'tasks'",
        repo.id
    );
    world.database.execute(&arrive_late).unwrap();
    world.settle();
    assert_eq!(lines(&server, "terraform_data"), whole, "after older backups have arrived");

    forget_index(&world, &server, "UPDATE backups SET location = location || '.lost' WHERE id = 3");
    assert_snapshot!(lines(&server, "terraform_data"), @r"
    envs/prod/app terraform_data.a 1 outdated
    envs/prod/app terraform_data.b 2 outdated
    ");
    assert!(server.log().contains("resource search leaves out a backup of envs/prod/app"));
    assert_snapshot!(server.run(&["find", "data.c"]).succeeds().stderr, @r"
    No resource matches.
    note: the newest state backup of 1 layer has not been read yet; if this lasts, see the workers' log
    ");
}
