//! Which state a layer has, its lock, and the way back when the backend refuses one.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use super::{ENGINES, OWNERS};
use crate::kit::{
    Output,
    http::{self, Reply, Service},
    lock,
    prelude::*,
};

/// A layer whose backend gets its address from the environment.
fn at_servers_address(dir: &str) -> Files {
    file(&format!("{dir}/main.tf"), "terraform {\n  backend \"http\" {}\n}\n").with(hcl::resource("main", "1"))
}

/// Starts a server that gives each layer the state beside it, and deploys the first of the layers by hand.
fn deployed_at(world: &World, states: &[(&str, &str)], files: Files) -> Repo {
    let address = |state: &str| hcl::state_address(state).replace(hcl::BACKEND, world.backend.url());
    let entry = |(layer, state): &(&str, &str)| {
        format!(
            "{{match: {layer}, plan: {{env: {{TF_HTTP_ADDRESS: '{0}'}}}}, apply: {{env: {{TF_HTTP_ADDRESS: '{0}'}}}}}}",
            address(state)
        )
    };
    world.server().config(&format!("credentials: [{}]", Vec::from_iter(states.iter().map(entry)).join(", "))).start();
    for (layer, state) in states.iter().filter(|(layer, _)| files.0.contains_key(&format!("{layer}/main.tf"))) {
        Checkout::new(at_servers_address(layer)).env("TF_HTTP_ADDRESS", &address(state)).apply(layer);
    }
    world.repo(files + owners(OWNERS))
}

#[test]
fn the_old_name_of_a_layer_is_not_destroyed_in_however_many_steps_it_moved() {
    let (old, new) = (at_servers_address("old"), at_servers_address("new"));
    let (in_one_step, in_two) = ((old.clone(), removed("old") + new.clone()), (old + new, removed("old")));
    for (base, edits) in [in_one_step, in_two] {
        let world = World::create();
        let pull = ALICE.opens(&deployed_at(&world, &[("old", "app"), ("new", "app")], base), edits);
        pull.wait_showing("old", "blocked", "If the folder only moved, destroy nothing");

        ALICE.commands(&pull, "terrace plan --destroy old");

        pull.wait_showing("old", "failed", "its state is the one that `new` lives on");
    }
}

#[test]
fn a_state_that_was_copied_is_destroyed_only_once_the_copy_has_none_of_its_resources() {
    let world = World::create();
    let repo = world.deployed(layer("old", "v1") + layer("new", "v1") + owners(OWNERS));
    let copy = repo.checkout("main");
    copy.write(file("new/copy", world.state("old").0.to_string()));
    for arguments in [&["init"][..], &["state", "push", "-force", "copy"]] {
        Output::of(copy.command("tofu").arg("-chdir=new").args(arguments)).succeeds();
    }
    let pull = ALICE.opens(&repo, removed("old"));
    pull.wait_status("old", "blocked");
    ALICE.commands(&pull, "terrace plan --destroy old");
    pull.wait_showing("old", "failed", "or a copy of it");

    repo.by_hand("new", &["state", "rm", "terraform_data.main"]).succeeds();
    ALICE.commands(&pull, "terrace plan --destroy old");

    pull.wait_status("old", "needs approval");
}

#[test]
fn a_destroy_that_is_planned_already_stops_once_another_layer_takes_its_state_over() {
    let world = World::create();
    let repo = deployed_at(&world, &[("old", "app"), ("new", "app")], at_servers_address("old"));
    let pull = ALICE.opens(&repo, removed("old"));
    pull.wait_status("old", "blocked");
    ALICE.commands(&pull, "terrace plan --destroy old");
    pull.wait_status("old", "needs approval");
    DAVE.pushes_to(&repo, "main", at_servers_address("new"));
    world.settle();

    BOB.commands(&pull, "approve old");

    pull.wait_showing("old", "failed", "its state is the one that `new` lives on");
    assert_eq!(world.state("app").resources(), ["terraform_data.main"]);
}

#[test]
fn a_removed_layer_is_destroyed_although_another_has_the_same_code() {
    let world = World::create();
    let files = at_servers_address("gone") + at_servers_address("kept");
    let pull = ALICE.opens(&deployed_at(&world, &[("gone", "gone"), ("kept", "kept")], files), removed("gone"));
    pull.wait_status("gone", "blocked");
    ALICE.commands(&pull, "terrace plan --destroy gone");
    pull.wait_status("gone", "needs approval");

    BOB.commands(&pull, "approve gone");

    pull.wait_status("gone", "applied");
    assert_eq!([world.state("gone").resources().len(), world.state("kept").resources().len()], [0, 1]);
}

#[test]
fn a_plan_against_an_empty_state_says_so() {
    let world = World::create();
    let repo = world.deployed(layer("app", "v1") + owners(OWNERS));

    let pull = ALICE.opens(&repo, layer("app", "v2") + hcl::root("api", "aap", "\"v1\""));

    pull.wait_statuses([("app", "needs approval"), ("api", "needs approval")]);
    assert!(pull.row("api").text.ends_with("· the state is empty |") && !pull.row("app").text.contains("empty"));
    assert_eq!(pull.summary().matches("**The state is empty,**").count(), 1);
}

/// As much of S3 as the backend needs. The access key `writer` may do anything, `reader` may read and list, and
/// `unlisting` may only read.
fn s3() -> Service {
    let objects = Arc::<Mutex<BTreeMap<String, Vec<u8>>>>::default();
    http::serve(move |request| {
        let is = |key: &str| request.header("authorization").is_some_and(|it| it.contains(&format!("={key}/")));
        let error = |status, code| Reply::new(status, format!("<Error><Code>{code}</Code></Error>"));
        let (key, mut objects) = (request.segments()[1..].join("/"), lock(&objects));
        let listing = request.parameter("list-type").is_some();
        match request.method.as_str() {
            "GET" if listing && is("unlisting") => error(403, "AccessDenied"),
            "GET" if listing => {
                let prefix = request.parameter("prefix").unwrap_or_default();
                let keys = objects.keys().filter(|key| key.starts_with(&prefix));
                let keys: String = keys.map(|key| format!("<Contents><Key>{key}</Key></Contents>")).collect();
                Reply::new(200, format!("<ListBucketResult>{keys}</ListBucketResult>"))
            }
            "GET" | "HEAD" => objects.get(&key).map_or(error(404, "NoSuchKey"), |it| Reply::new(200, it.clone())),
            "PUT" if is("writer") => {
                objects.insert(key, request.body.to_vec());
                Reply::new(200, "")
            }
            _ => error(403, "AccessDenied"),
        }
    })
}

fn s3_backend(s3: &Service) -> String {
    let skipped = ["credentials_validation", "metadata_api_check", "requesting_account_id", "s3_checksum"];
    let skipped: String = skipped.iter().map(|step| format!("skip_{step} = true\n")).collect();
    format!(
        "terraform {{\nbackend \"s3\" {{\nbucket = \"states\"\nkey = \"app\"\nregion = \"us-east-1\"\n\
         endpoints = {{ s3 = \"{}\" }}\nuse_path_style = true\n{skipped}}}\n}}\n",
        s3.url
    )
}

#[test]
fn adding_the_same_bucket_and_key_at_another_endpoint_does_not_get_round_a_layers_lock() {
    let (world, first, second) = (World::create(), s3(), s3());
    let key = "{env: {AWS_ACCESS_KEY_ID: writer, AWS_SECRET_ACCESS_KEY: secret}}";
    world.server().config(&format!("credentials: [{{plan: {key}, apply: {key}}}]")).start();
    let code = |dir, s3, value| file(&format!("{dir}/main.tf"), s3_backend(s3)).with(hcl::resource("main", value));
    let repo = world.repo(code("blog", &first, "1") + owners(OWNERS) + rules(["{match: '**', checks: []}"]));
    let holder = ALICE.opens(&repo, code("blog", &first, "2"));
    holder.wait_status("blog", "needs approval");
    BOB.approves(&holder);
    holder.wait_status("blog", "applied");

    let pull = DAVE.opens(&repo, code("blog", &first, "3") + code("shop", &second, "1"));

    pull.wait_status("blog", "blocked");
    assert!(!pull.summary().contains("nothing manages"));
}

#[test]
fn a_new_workspace_needs_only_read_access_and_a_live_one_that_cannot_be_listed_is_never_planned_as_empty() {
    for engine in ENGINES {
        let (world, s3) = (World::create(), s3());
        let phase = |key: &str| format!("{{env: {{AWS_ACCESS_KEY_ID: {key}, AWS_SECRET_ACCESS_KEY: secret}}}}");
        let serve = |plan_key| {
            let config = format!("credentials: [{{plan: {}, apply: {}}}]", phase(plan_key), phase("writer"));
            world.server().env("TERRACE_ENGINE", engine).config(&config).start()
        };
        let code = |value| file("app/main.tf", s3_backend(&s3)).with(hcl::resource("main", value));
        let server = serve("reader");
        let pull = ALICE.opens(
            &world.repo(owners(OWNERS) + rules(["{match: app, workspace: prod, checks: [], go_ahead: false}"])),
            code("1"),
        );
        pull.wait_status("app", "needs approval");
        BOB.approves(&pull);
        pull.wait_status("app", "applied");
        server.stop();
        serve("unlisting");

        ALICE.pushes(&pull, code("2"));

        pull.wait_showing("app", "failed", "allowed to list the bucket's workspaces");
        assert!(pull.summary().contains("has a state at `env:/prod/app`"), "{engine}");
    }
}

fn waiting_for_the_lock(world: &World, code: Files) -> Pull {
    let pull = ALICE.opens(&world.deployed(layer("app", "v0") + owners(OWNERS)), code);
    world.backend.lock("app", "7c1f0a52");
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull.wait_showing("app", "applying", "once the state lock `7c1f0a52` ");
    pull
}

#[test]
fn an_apply_names_the_state_lock_for_as_long_as_it_waits_for_it() {
    let world = World::create();
    let creating = world.gate("creating");
    let pull = waiting_for_the_lock(&world, layer("app", "v1").with(creating.in_apply()));
    assert!(pull.row("app").text.contains("`7c1f0a52` of `someone@laptop` is free"));

    world.backend.unlock("app");

    creating.wait_arrivals(1);
    wait_until("the summary to drop the lock", || !pull.summary().contains("7c1f0a52"));
    creating.open();
    pull.wait_status("app", "applied");
}

#[test]
fn an_apply_that_is_cancelled_at_the_state_lock_has_changed_nothing() {
    for engine in ENGINES {
        let world = World::create();
        world.server().env("TERRACE_ENGINE", engine).start();
        let pull = waiting_for_the_lock(&world, layer("app", "v1"));

        BOB.commands(&pull, "terrace cancel");

        pull.wait_status("app", "cancelled");
        world.settle();
        assert!(!pull.repo.published().contains("may be live"), "{engine}");
        BOB.commands(&pull, "terrace force-unlock app 7c1f0a52");
        pull.wait_message("is released");
    }
}

#[test]
fn an_apply_that_times_out_at_the_state_lock_says_that_nothing_was_changed() {
    let world = World::create();
    let pull = ALICE.opens(&world.repo(owners(OWNERS) + rules(["{match: app, timeout: 15s}"])), layer("app", "v1"));
    world.backend.lock("app", "7c1f0a52");
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    let message = pull.wait_message("as the state stayed locked. Nothing was changed.");
    assert!(message.contains("7c1f0a52") && message.contains("someone@laptop"), "{message}");
}

#[test]
fn the_backup_of_an_encrypted_state_that_the_backend_refused_is_one_that_state_push_takes() {
    let world = World::create();
    let server = world.server().start();
    let key = file("app/key.tfvars", format!("passphrase = \"{}\"\n", hcl::PASSPHRASE));
    let code = |value| layer("app", value).with(hcl::encryption(&["state", "plan"])) + key.clone();
    let pull = ALICE.opens(&world.repo(owners(OWNERS) + rules(["{match: app, var_files: [key.tfvars]}"])), code("v1"));
    pull.wait_status("app", "needs approval");
    BOB.approves(&pull);
    pull.wait_status("app", "applied");
    ALICE.pushes(&pull, code("rescued"));
    pull.wait_showing("app", "needs approval", "rescued");
    let refusal = world.backend.trap("POST", "app", usize::MAX);
    refusal.fail();
    BOB.approves(&pull);
    pull.wait_message("terrace state get acme/infra app");
    refusal.open();

    let backup = server.run(&["state", "get", "acme/infra", "app"]).succeeds().stdout;
    let checkout = Checkout::with_backend(world.backend.url(), code("rescued") + file("app/backup", backup));
    let tofu = |command: &[&str], last: &[&str]| {
        let mut tofu = checkout.command("tofu");
        Output::of(tofu.arg("-chdir=app").args(command).arg("-var-file=key.tfvars").args(last)).succeeds().stdout
    };
    tofu(&["init"], &[]);
    tofu(&["state", "push"], &["backup"]);

    assert_eq!(tofu(&["output", "-raw"], &["value"]), "rescued");
    assert!(world.state("app").0["encrypted_data"].is_string());
}
