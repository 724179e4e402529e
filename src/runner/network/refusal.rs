//! What the network rules kept a run from, and the words for it.

use std::{collections::BTreeMap, fmt, net::SocketAddr, sync::Mutex};

use serde::{Deserialize, Serialize};

use crate::{
    run::Failure,
    runner::{Error, lock},
};

/// How many refusals a failure names. The log has the others.
const MOST_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Refusal {
    pub attempt: Attempt,
    pub ground: Ground,
}

/// In the order in which they are likely to explain a failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Attempt {
    Tcp(SocketAddr),
    Lookup(String),
    Udp(SocketAddr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ground {
    Denied,
    NotAllowed,
    Metadata,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.attempt {
            Attempt::Tcp(address) => write!(f, "a connection to {address}"),
            Attempt::Lookup(name) => write!(f, "a lookup of {name}"),
            Attempt::Udp(address) => write!(f, "UDP to {address}"),
        }?;
        f.write_str(match self.ground {
            Ground::Denied => ", which a `deny` lists",
            Ground::NotAllowed => ", which no `allow` lists",
            Ground::Metadata => {
                ", a cloud's metadata service, which a plan reaches only if an `allow` has that address"
            }
        })
    }
}

/// What was refused to one run, each with its words, which are masked.
#[derive(Default)]
pub struct Refusals(Mutex<BTreeMap<Refusal, String>>);

impl Refusals {
    pub fn add(&self, refusal: Refusal, masked_words: String) {
        lock(&self.0).insert(refusal, masked_words);
    }

    /// Names the refusals in the failure, since a program that was refused seldom says why, or even where.
    pub fn explain(&self, failure: &mut Failure) {
        let refusals = lock(&self.0);
        if refusals.is_empty() {
            return;
        }
        let mut list: String = refusals.values().take(MOST_NAMED).map(|words| format!("- {words}\n")).collect();
        if refusals.len() > MOST_NAMED {
            list += "- more, which the run's log lists\n";
        }
        failure.message = format!(
            "{}\n{list}If the run needs that, change `network` in the server's TERRACE_CONFIG.\n\n{}",
            Failure::REFUSALS,
            failure.message
        );
    }

    pub fn explain_error(&self, mut error: Error) -> Error {
        if let Error::Failed(failure) = &mut error {
            self.explain(failure);
        }
        error
    }
}
