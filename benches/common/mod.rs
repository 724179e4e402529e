//! What both benchmarks measure with.

use std::{
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use crate::kit::{
    lock,
    postgres::{Cluster, Database, Durability},
    prelude::*,
    server::Launch,
};

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// Shares the numbers below `count` among so many threads.
pub fn in_parallel(threads: usize, count: usize, work: impl Fn(usize) + Sync) {
    let left = Mutex::new(0..count);
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(|| lock(&left).next()).for_each(&work));
        }
    });
}

/// As many runs as Terrace has at once by default.
pub fn twice_the_cores() -> usize {
    2 * thread::available_parallelism().unwrap().get()
}

/// Its commits wait for the disk.
pub fn durable_world() -> World {
    World::on(Database::on(Cluster::create(Durability::Real)))
}

pub fn default_server(world: &World) -> Launch<'_> {
    world.server().without(&["TERRACE_CONCURRENCY", "TERRACE_SWEEP_SECONDS", "TERRACE_PREVIEW_SECONDS"])
}
