//! A benchmark: `cargo test --test it web::scale -- --ignored --nocapture`

use std::time::{Duration, Instant};

use super::{Visitor, add_history, applied, newest_run};
use crate::kit::prelude::*;

const ROUNDS: usize = 41;

/// Two installations are asked in turns, so that a busy machine slows both alike.
#[test]
#[ignore = "a benchmark"]
fn pages_with_100_000_runs_against_1_000() {
    let worlds = [World::create(), World::create()];
    let mut sides = [(&worlds[0], 1_000), (&worlds[1], 100_000)].map(|(world, runs)| {
        applied(world);
        let (server, run) = (world.servers().remove(0), newest_run(world, "apply"));
        add_history(world, runs);
        (Visitor::signed_in(world, &server, RITA), server, run)
    });
    let lists = [
        "",
        "/runs",
        "/runs?before=200",
        "/runs?kind=apply",
        "/runs?result=failed",
        "/runs?layer=envs/prod/app",
        "/runs?change=1",
        "/runs?layer=prod",
        "/applies",
        "/applies?actor=bob",
        "/layers/envs/prod/app",
        "/audit",
        "/audit?actor=bob",
        "/audit?event=approved",
        "/audit?layer=envs/prod/app",
        "/audit?until=2000-01-01",
    ];
    let paths = ["/", "/metrics", "/runs/ID"].map(String::from).into_iter();
    for path in paths.chain(lists.map(|list| format!("/repos/acme/infra{list}"))) {
        let mut times = [Vec::new(), Vec::new()];
        for side in (0..2).cycle().take(2 * ROUNDS) {
            let ((visitor, server, run), start) = (&mut sides[side], Instant::now());
            assert_eq!(visitor.get(&format!("{}{}", server.url(), path.replace("ID", run))).status, 200);
            times[side].push(start.elapsed());
        }
        let [few, many]: [Duration; 2] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
        println!("{:.2}  {few:>7.1?} {many:>7.1?}  {path}", many.div_duration_f64(few));
    }
}
