use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::assert_holds;
use crate::kit::{prelude::*, tools};

#[test]
fn it_outlasts_crashes_is_shared_and_stops_with_its_last_user() {
    let (world, scratch) = (World::create(), tools::scratch());
    // Too long for a socket, awkward for a shell, and below a folder that only its owner can enter.
    let data_dir = scratch.path().join("a \"long\" $name ".repeat(10)).join("data");
    let launch = || {
        world.server().without(&["DATABASE_URL", "TERRACE_ENCRYPTION_KEY"]).env("TERRACE_DATA_DIR", data_dir.display())
    };
    let postmaster = || {
        let file = fs::read_to_string(data_dir.join("postgres/cluster/postmaster.pid")).ok()?;
        file.lines().next()?.parse::<i32>().ok()
    };
    let server = launch().role("web").start();
    let (first, key) = (postmaster().unwrap(), fs::read(data_dir.join("encryption.key")).unwrap());

    assert_holds(&server.run(&["doctor"]).stdout, &["ok       database"]);
    assert_eq!(postmaster(), Some(first));

    kill(Pid::from_raw(first), Signal::SIGKILL).unwrap();
    let first = wait_for("PostgreSQL to be started again", || postmaster().filter(|pid| *pid != first));
    wait_until("the server to reach it", || server.get("/readyz").status == 200);

    kill(Pid::from_raw(server.pid()), Signal::SIGKILL).unwrap();
    server.wait_exit();
    server.restart();
    assert_eq!(postmaster(), Some(first), "it takes over the one that is still running");

    let other = launch().role("web").start();
    server.stop();
    assert_eq!(other.get("/readyz").status, 200);
    other.stop();
    assert_eq!(postmaster(), None);

    server.restart();
    server.kill();
    server.restart();
    server.stop();
    assert_eq!((postmaster(), fs::read(data_dir.join("encryption.key")).unwrap()), (None, key));
}
