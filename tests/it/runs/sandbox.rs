//! What a run can reach. Every file that it tries is one that the test made.

use std::{
    fs,
    os::unix::{fs::symlink, net::UnixListener},
};

use super::{OWNERS, script, wrap};
use crate::kit::{machine::Machine, prelude::*, tools};

#[test]
fn a_run_has_no_capabilities_and_reads_neither_hidden_files_nor_the_servers_environment() {
    let (world, shelf, outbox) = (World::create(), tools::scratch(), tools::scratch());
    let (shelf, report) = (shelf.path(), outbox.path().join("report"));
    fs::write(shelf.join("open"), "").unwrap();
    fs::write(shelf.join("config.yml"), "credentials: [{repos: '**', match: app, apply: {env: {ROLE: granted}}}]")
        .unwrap();
    symlink(shelf.join("config.yml"), shelf.join("link")).unwrap();
    let server = world
        .server()
        .env("TERRACE_SANDBOX_PATHS", format!("{},{}:rw", shelf.display(), outbox.path().display()))
        .env("TERRACE_CONFIG", shelf.join("config.yml").display())
        .env("TERRACE_DATA_DIR", shelf.join("data").display())
        .start();
    fs::create_dir_all(shelf.join("data")).unwrap();
    fs::write(shelf.join("data/file"), "").unwrap();
    let probe = format!(
        "exec >{report}; cd {shelf}
        for f in open config.yml link data/file /proc/{pid}/environ $HOME/../../log; do cat $f >/dev/null && echo read $f; done
        (echo x >open) && echo written; kill -0 {pid} && echo signalled
        grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo $ROLE $OWN; [ $HOME != / ] || echo moved",
        report = report.display(),
        shelf = shelf.display(),
        pid = server.pid()
    );
    let repo = world
        .repo(layer("app", "v1") + owners(OWNERS) + rules(["{match: app, env: {ROLE: mine, OWN: kept, HOME: /}}"]));
    let pull = ALICE.opens(&repo, layer("app", "v2").with(script("probe", &probe)));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "applied");
    assert_eq!(
        fs::read_to_string(report).unwrap(),
        "read open\nCapEff:\t0000000000000000\nNoNewPrivs:\t1\ngranted kept\n"
    );
}

#[test]
fn links_that_a_run_plants_travel_as_links_and_are_never_followed() {
    let (world, folder) = (World::create(), tools::scratch());
    let private = folder.path().join("private");
    fs::create_dir(&private).unwrap();
    fs::write(private.join("secret"), "for the server only").unwrap();
    let plant = format!(
        r#"real "$@" || exit
        [ $1 = plan ] || exit 0
        ln -s {private} folder; ln -s {private}/secret file; mkfifo pipe; echo kept >../../beside; echo lost >$HOME/login
        if grep -q swap main.tf; then ln -sf {private}/secret $HOME/terrace.tfplan; fi"#,
        private = private.display()
    );
    world.server().env("PATH", wrap(&folder.path().join("bin"), "tofu", &plant)).start();
    let repo = world.repo(layer("app", "v1") + layer("dns", "v1") + owners(OWNERS));
    let look = "test -L folder && test -L file && ! cat file && test ! -e pipe && test -f ../../beside && test ! -e $HOME/login";
    let pull = ALICE.opens(&repo, layer("app", "v2").with(script("looks", look)) + layer("dns", "swap"));
    pull.wait_statuses([("app", "needs approval"), ("dns", "failed")]);

    BOB.commands(&pull, "approve app");

    pull.wait_status("app", "applied");
    assert!(repo.published().contains("leaves the run's folder") && !repo.published().contains("for the server only"));
}

#[test]
fn providers_do_without_tls_only_where_no_run_can_reach_a_socket_outside_its_folder() {
    let (world, outside, outbox) = (World::create(), tools::scratch(), tools::scratch());
    let (socket, report) = (outside.path().join("socket"), outbox.path().join("report"));
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    world.server().env("TERRACE_SANDBOX_PATHS", format!("{}:rw", outbox.path().display())).start();
    let probe = format!(
        "curl -s -m 1 --unix-socket {} http://localhost/; echo $? $TF_DISABLE_PLUGIN_TLS >{}",
        socket.display(),
        report.display()
    );
    let repo = world.repo(layer("app", "v1") + owners(OWNERS));
    let pull = ALICE.opens(&repo, layer("app", "v2").with(script("probe", &probe)));
    pull.wait_status("app", "needs approval");

    BOB.approves(&pull);

    pull.wait_status("app", "applied");
    // To curl, 28 is a server that does not answer, and 7 one that cannot be reached.
    let expected = if listener.accept().is_ok() { "28\n" } else { "7 1\n" };
    assert_eq!(fs::read_to_string(report).unwrap(), expected);
}

#[test]
fn a_sandbox_path_with_ro_is_the_same_as_one_without() {
    let parse = |text: &str| text.parse::<terrace::settings::SandboxPath>().unwrap();

    assert_eq!(parse("/opt/tools:ro"), parse("/opt/tools"));
}

#[test]
fn a_machine_that_cannot_confine_runs_takes_them_only_with_the_sandbox_off() {
    for machine in [Machine::WithoutLandlock, Machine::WithoutSeccomp] {
        let world = World::create();
        let said = world.server().on(machine).run(&["serve"]).fails().stderr;
        assert!(said.contains("TERRACE_SANDBOX=off"), "{said}");

        world.server().on(machine).role("web").start();
        let worker = world.server().on(machine).role("worker").env("TERRACE_SANDBOX", "off").start();
        let pull = ALICE.opens(&world.repo(layer("app", "v1") + owners(OWNERS)), layer("app", "v2"));
        pull.wait_status("app", "needs approval");
        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        assert!(worker.log().contains("TERRACE_SANDBOX is off"));
    }
}

#[test]
fn network_rules_that_cannot_be_enforced_stop_the_start_even_with_the_sandbox_off() {
    let world = World::create();
    let server = world.server().on(Machine::WithoutSeccomp).env("TERRACE_SANDBOX", "off");

    let said = server.config("network: [{ plan: { allow: [] } }]").run(&["serve"]).fails().stderr;

    assert!(said.contains("`network` rules, which this machine cannot enforce"), "{said}");
}
