//! The real linters in the server's sandbox, where a pull request cannot choose what judges it.

use std::{
    io::{Cursor, Write as _},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::tflint_config;
use crate::kit::{
    checkout::write,
    files::{executable, file, link, rules},
    hcl::{resource, uses, variable},
    http::{Reply, Service, serve},
    prelude::*,
    tools,
};

fn checked_by(checks: &str) -> Files {
    layer("app", "v1") + rules([&format!("{{match: '**', checks: [{checks}]}}")])
}

/// `path:line title` of each annotation on the failed check.
#[track_caller]
fn marks(pull: &Pull) -> Vec<String> {
    let notes = pull.wait_check("terrace/plan", "failure").annotations;
    let mark = |note: &serde_json::Value| format!("{}:{} {}", note["path"], note["start_line"], note["title"]);
    notes.iter().map(|note| mark(note).replace('"', "")).collect()
}

#[test]
fn tflint_follows_the_nearest_config_of_the_default_branch() {
    let world = World::create();
    let config = file("lint/rules.hcl", tflint_config(true)) + link(".tflint.hcl", "lint/rules.hcl");
    let repo = world.repo(checked_by("tflint") + config);

    let weakened = file("lint/rules.hcl", tflint_config(false)) + file("app/.tflint.hcl", tflint_config(false));
    let pull = ALICE.opens(&repo, file("app/unused.tf", "locals {\n  unused = 1\n}\n") + weakened);

    assert_eq!(marks(&pull), ["app/unused.tf:2 tflint: terraform_unused_declarations"]);
}

/// It borrows the engine's own provider, so `init` passes and the plan fails. Scanners need no provider.
const QUEUE: &str = "\nresource \"aws_sqs_queue\" \"jobs\" {\n  provider = terraform\n}\n";

/// Serves a module that holds the queue, and counts the requests.
fn module_server() -> (Service, Arc<AtomicUsize>) {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("remote.tf", zip::write::SimpleFileOptions::DEFAULT).unwrap();
    zip.write_all(QUEUE.as_bytes()).unwrap();
    let (zip, requests) = (zip.finish().unwrap().into_inner(), Arc::<AtomicUsize>::default());
    let counted = requests.clone();
    let service = serve(move |request| {
        counted.fetch_add(usize::from(request.method == "GET"), Ordering::SeqCst);
        Reply::new(200, zip.clone())
    });
    (service, requests)
}

/// With a module from the repository, a downloaded one, and a var file outside the layer's folder.
fn scanned(check: &str, on_main: Files, exceptions: Files) -> (Vec<String>, String) {
    let (world, (remote, requests)) = (World::create(), module_server());
    // With a go-ahead, Terrace itself would download the module once more.
    let rule = format!("{{match: '**', go_ahead: false, checks: [{check}], var_files: [/vars/on.tfvars]}}");
    let app =
        layer("app", "v1") + file("app/variables.tf", variable("mode")) + file("vars/on.tfvars", "mode = \"on\"\n");
    let repo = world.repo(app + rules([&rule]) + on_main);

    let own = "resource \"aws_sqs_queue\" \"own\" {\n  provider = terraform\n  sqs_managed_sse_enabled = var.mode == \"on\"\n}\n";
    let calls =
        file("app/calls.tf", uses("jobs", "../modules/jobs")).with(uses("far", &format!("{}/m.zip", remote.url)));
    let pull = ALICE.opens(&repo, calls.with(own) + file("modules/jobs/main.tf", QUEUE) + exceptions);

    let marks = marks(&pull);
    world.settle();
    assert_eq!(requests.load(Ordering::SeqCst), 1);
    (marks, repo.published())
}

#[test]
fn trivy_looks_into_modules_and_heeds_no_exception_of_the_pull_request() {
    let exceptions = file("app/.trivyignore", "AVD-AWS-0096\nAWS-0096\n") + file("app/trivy.yaml", "severity: [LOW]\n");
    let (marks, published) =
        scanned("trivy", file("trivy.yaml", "quiet: true\noutput: a.txt\nformat: table\n"), exceptions);

    assert_eq!(marks, ["modules/jobs/main.tf:2 trivy: AWS-0096"]);
    assert!(published.contains("remote.tf, line 2"), "{published}");
}

#[test]
fn trivy_heeds_the_default_branchs_exceptions_and_passes_nothing_that_it_cannot_parse() {
    let (marks, published) = scanned("trivy", file(".trivyignore", "AWS-0096\n"), file("app/Dockerfile", "FROM\n"));

    assert_eq!(marks, [""; 0]);
    assert!(published.contains("trivy cannot parse the code"), "{published}");
}

#[test]
fn checkov_looks_into_modules_and_heeds_only_the_default_branchs_config() {
    let exceptions = file("app/.checkov.yaml", "skip-path: [modules]\nsoft-fail: true\n");
    let (marks, published) =
        scanned("checkov", file(".checkov.yaml", "check: [CKV_AWS_27]\noutput: [cli]\n"), exceptions);

    assert_eq!(marks, ["modules/jobs/main.tf:2 checkov: CKV_AWS_27"]);
    assert!(published.contains("remote.tf, line 2"), "{published}");
}

#[test]
fn conftest_judges_the_plan_by_the_default_branch_and_shows_no_secret() {
    let policy = "package acme\ndeny contains m if {\n some r in input.resource_changes\n r.name == \"db\"\n \
                  m := sprintf(\"%v is weak\", [r.change.after.input])\n}\nwarn contains \"mind the gap\" if true\n";
    let world = World::create();
    let repo = world.repo(checked_by("conftest") + file("policy/db.rego", policy));
    let pull = ALICE.opens(&repo, layer("app", "v2"));
    pull.wait_showing("app", "needs approval", "mind the gap");

    let weakened = file("policy/db.rego", "package acme\ndeny contains \"x\" if false\n")
        + file("policy/more.rego", "package acme\nexception contains [\"\"] if true\n")
        + file("app/conftest.toml", "no-fail = true\nignore = \".*\"\n");
    ALICE.pushes(&pull, file("app/db.tf", resource("db", "sensitive(\"hunter2two\")")) + weakened);

    pull.wait_showing("app", "failed", "is weak");
    assert!(!repo.published().contains("hunter2two"));
}

#[test]
fn a_commands_script_comes_from_the_default_branch_and_cannot_disturb_the_plan() {
    let script = "#!/bin/sh\nrm ../../../run/code/app/*.tf\n! grep -h TODO *.tf && rm *.tf\n";
    let world = World::create();
    let repo = world.repo(checked_by("{name: todos, command: [../ci/check]}") + executable("ci/check", script));
    let pull = ALICE.opens(&repo, layer("app", "second"));
    pull.wait_showing("app", "needs approval", "second");

    ALICE.pushes(&pull, file("app/a.tf", "# TODO encrypt\n") + executable("ci/check", "#!/bin/sh\n"));
    pull.wait_status("app", "blocked");
    BOB.commands(&pull, "terrace plan");

    pull.wait_showing("app", "failed", "TODO encrypt");
}

#[test]
fn a_linter_can_download_nothing() {
    let (world, (remote, requests), bin) = (World::create(), module_server(), tools::scratch());
    let script = format!("#!/bin/sh\ncurl --silent {}\necho \"curl gave $?\"\n", remote.url);
    write(bin.path(), executable("tfsec", &script));
    world.server().env("PATH", format!("{}:{}", bin.path().display(), tools::environment()["PATH"])).start();

    let pull = ALICE.opens(&world.repo(checked_by("tfsec")), layer("app", "v2"));

    pull.wait_showing("app", "failed", "curl gave 7");
    assert_eq!(requests.load(Ordering::SeqCst), 0);
}

#[test]
fn code_that_has_passed_is_not_checked_again_until_it_changes() {
    let world = World::create();
    let counter = format!("{{name: count, command: [curl, --silent, --data, x, '{}']}}", hcl::state_address("checks"));
    let pull = ALICE.opens(&world.repo(checked_by(&counter)), layer("app", "first"));
    pull.wait_showing("app", "needs approval", "first");

    ALICE.commands(&pull, "terrace plan");
    world.settle();
    assert_eq!((world.plans("app"), world.backend.writes("checks").len()), (2, 1));

    ALICE.pushes(&pull, layer("app", "second"));
    pull.wait_showing("app", "needs approval", "second");
    assert_eq!(world.backend.writes("checks").len(), 2);
}

#[test]
fn a_command_finds_the_default_branchs_data_under_policy() {
    let world = World::create();
    let script = executable("ci/check", "#!/bin/sh\ngrep -q strict ../policy/data.json\n");
    let repo =
        world.repo(checked_by("{name: own, command: [../ci/check]}") + script + file("policy/data.json", "\"strict\""));

    let pull = ALICE.opens(&repo, layer("app", "v2") + file("policy/data.json", "\"lenient\""));
    pull.wait_status("app", "blocked");
    BOB.commands(&pull, "terrace plan");

    pull.wait_status("app", "needs approval");
}
