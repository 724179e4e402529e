//! Private modules, submodules and Git LFS.

use super::{APP, apply, logs, planned};
use crate::kit::{files::submodule, http, prelude::*};

fn world() -> (World, Repo) {
    let world = World::create();
    world.server().config("module_repos: [acme/tf-*]").start();
    let repo = world.deployed(layer(APP, "v1"));
    (world, repo)
}

fn library(world: &World, name: &str, files: Files) -> Repo {
    let repo = world.create_repo(name, files);
    world.github.set_installed(repo.id, true);
    repo
}

fn calling(source: &str) -> Files {
    hcl::root(APP, APP, "module.part.value").with(hcl::uses("part", source))
}

fn mounted(path: &str, address: &str, of: &Repo) -> Files {
    submodule(path, &of.tip("main"))
        + file(".gitmodules", format!("\u{feff}[submodule \"x\"]\r\n\tURL = {address} ; ours\r\npath=\"{path}/\"\r\n"))
}

#[track_caller]
fn failure(pull: &Pull) -> String {
    pull.wait_status(APP, "failed");
    pull.summary().lines().find(|line| line.starts_with("cannot fetch")).unwrap().to_owned()
}

#[test]
fn a_private_module_follows_its_default_branch_and_needs_no_token_in_the_run() {
    let (world, repo) = world();
    let modules = library(&world, "acme/tf-net", hcl::module("part", "older"));
    let source = format!("git::{}/acme/tf-net.git//part", world.github.url());
    let pull = ALICE.opens(&repo, calling(&source));
    pull.wait_showing(APP, "needs approval", "older");

    ALICE.pushes_to(&modules, "a-branch", hcl::module("part", "elsewhere"));
    ALICE.pushes_to(&modules, "main", hcl::module("part", "newer"));
    ALICE.commands(&pull, "terrace plan");
    pull.wait_showing(APP, "needs approval", "newer");
    apply(&pull);

    assert_eq!(world.state(APP).value(), Some("newer"));
    assert!(!world.github.tokens().iter().any(|token| logs(&world).contains(token)));
}

#[test]
fn a_private_module_may_be_named_with_any_ssh_user_also_by_another_module() {
    let (world, repo) = world();
    let address = |user, part| format!("git::ssh://{user}@127.0.0.1/acme/tf-net.git//{part}");
    let calls_inner = hcl::uses("inner", &address("org-123", "inner")) + &hcl::output("value", "module.inner.value");
    library(&world, "acme/tf-net", file("outer/main.tf", calls_inner) + hcl::module("inner", "from-the-module"));

    let pull = planned(&repo, calling(&address("acme", "outer")));

    assert!(pull.summary().contains("from-the-module"));
}

#[test]
fn a_submodule_comes_with_its_own_submodules_and_large_files() {
    let (world, repo) = world();
    let inner = library(&world, "acme/tf-inner", file("README.md", ""));
    ALICE.pushes_to(&inner, "main", inner.large_file("word.txt", b"from-deep-down"));
    let part = file("main.tf", hcl::output("value", r#"file("${path.module}/inner/word.txt")"#));
    let outer = library(&world, "acme/tf-outer", part + mounted("inner", "git@127.0.0.1:acme/tf-inner.git", &inner));

    apply(&planned(&repo, calling("../../../vendor") + mounted("vendor", "../tf-outer.git", &outer)));

    assert_eq!(world.state(APP).value(), Some("from-deep-down"));
}

#[test]
fn a_submodule_that_is_not_listed_or_on_another_host_fails_the_plan_and_is_never_asked_for() {
    let (world, repo) = world();
    let payroll = library(&world, "acme/payroll", hcl::module(".", "salaries"));
    let pull = ALICE.opens(&repo, calling("../../../vendor") + mounted("vendor", "../payroll", &payroll));
    assert_snapshot!(failure(&pull), @"cannot fetch the submodule `vendor`: `module_repos` in the server's TERRACE_CONFIG does not list acme/payroll");

    let (ask, asked) = std::sync::mpsc::channel();
    let host = http::serve(move |request| {
        ask.send(request.path).unwrap();
        http::Reply::new(404, "")
    });
    let address = format!("{}/acme/tf-net", host.url.replace("127.0.0.1", "localhost"));
    let pull = DAVE.opens(&repo, calling("../../../vendor") + mounted("vendor", &address, &payroll));
    assert!(failure(&pull).contains("Terrace fetches from nowhere else"));
    assert_eq!(asked.try_recv().ok(), None);
}

#[test]
fn a_large_file_is_planned_by_its_content_or_not_at_all() {
    let (world, repo) = world();
    let reading = || hcl::root(APP, APP, r#"file("${path.module}/word.txt")"#);
    let unread = repo.large_file("envs/prod/app/diagram.png", b"lost");
    repo.look(|repository| repository.large_files.clear());
    world.github.fail("POST .*/info/lfs/", 1, Fault::Refuse(503));
    let pull = planned(&repo, reading() + repo.large_file("envs/prod/app/word.txt", b"large-content") + unread);
    assert!(pull.summary().contains("large-content"));

    let altered = repo.large_file("envs/prod/app/word.txt", b"as-it-was-stored");
    repo.look(|repository| repository.large_files.values_mut().for_each(|content| content.reverse()));
    ALICE.pushes(&pull, altered);
    assert_snapshot!(failure(&pull), @"cannot fetch the Git LFS file `envs/prod/app/word.txt`: what GitHub sent is not what its pointer names");
}
