//! What the tests, the demo and the benchmark run Terrace against. `docs/development.md` is the guide.

pub mod backend;
pub mod checkout;
pub mod conversation;
pub mod files;
mod gate;
pub mod git;
pub mod github;
pub mod hcl;
pub mod http;
pub mod machine;
pub mod mirror;
pub mod moto;
pub mod people;
pub mod postgres;
pub mod proxy;
mod repo;
pub mod server;
pub mod summary;
pub mod tools;
pub mod wait;
pub mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use checkout::{Checkout, Output};
pub use conversation::{Conversation, Pull};
pub use files::Files;
pub use gate::Gate;
pub use hcl::layer;
pub use people::Person;
pub use repo::Repo;
pub use server::Server;
pub use wait::{wait_for, wait_until};
pub use world::World;

/// What most scenarios use.
pub mod prelude {
    pub use insta::assert_snapshot;

    pub use super::{
        Checkout, Conversation, Files, Gate, Person, Pull, Repo, Server, World,
        files::{config, file, owners, removed, rules},
        github::{
            Fault,
            model::{MergeMethod, Role, Verdict},
        },
        hcl::{self, layer},
        people::{ALICE, BOB, CAROL, DAVE, ERIN, OLGA, Proposal, RITA, wait_for_second_after},
        summary::{mentions, steady},
        wait_for, wait_until,
    };
}

/// A test that fails while it holds a lock must still be able to say why.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
