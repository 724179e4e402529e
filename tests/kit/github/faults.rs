//! GitHub on a bad day.

use regex::Regex;

use super::{GitHub, Hub, api::refusal, auth::Caller, model::now};
use crate::kit::{
    Gate,
    http::{Reply, Request},
};

#[derive(Clone, Debug)]
pub enum Fault {
    /// Answers with this status and does nothing.
    Refuse(u16),
    /// Does what was asked, and answers with this status all the same.
    Misreport(u16),
    /// A secondary rate limit, with its `Retry-After` in seconds.
    RateLimit(u64),
    /// The block on creating content, with its `Retry-After` in seconds if it has one.
    CreationBlock(Option<u64>),
    /// Gives this answer and does nothing.
    Answer(Reply),
    /// Does what was asked, and breaks the connection without an answer.
    HangUp,
    /// Waits at the gate first. If that fails it, the answer is 502.
    Pause(Gate),
    /// Does what was asked, and has the answer wait at the gate.
    Linger(Gate),
}

pub struct Injected {
    calls: Regex,
    times: usize,
    fault: Fault,
}

impl GitHub {
    /// Spoils the next `times` calls that match a regular expression such as `POST .*/comments$`.
    pub fn fail(&self, calls: &str, times: usize, fault: Fault) {
        self.hub().faults.push(Injected { calls: Regex::new(calls).unwrap(), times, fault });
    }

    /// Refuses new issues, comments and reactions until `recover`. Reads, edits and check runs go on.
    pub fn block_creation(&self, retry_after: Option<u64>) {
        self.fail("POST .*/(issues|comments|reactions)$", usize::MAX, Fault::CreationBlock(retry_after));
    }

    /// Holds the next matching call at the gate that is returned.
    pub fn pause(&self, calls: &str) -> Gate {
        let gate = Gate::new(calls);
        self.fail(calls, 1, Fault::Pause(gate.clone()));
        gate
    }

    /// Lets the next matching call take effect, and holds its answer at the gate that is returned.
    pub fn delay_answer(&self, calls: &str) -> Gate {
        let gate = Gate::new(calls);
        self.fail(calls, 1, Fault::Linger(gate.clone()));
        gate
    }

    /// Fails one call in ten, half of them after doing what was asked.
    pub fn fail_at_random(&self, seed: u64) {
        self.hub().dice = Some(fastrand::Rng::with_seed(seed));
    }

    pub fn recover(&self) {
        let mut hub = self.hub();
        hub.dice = None;
        for injected in hub.faults.drain(..) {
            if let Fault::Pause(gate) | Fault::Linger(gate) = injected.fault {
                gate.open();
            }
        }
    }

    pub fn expire_tokens(&self) {
        for caller in self.hub().tokens.values_mut() {
            if let Caller::Installation(token) = caller {
                token.expires_at = now();
            }
        }
    }
}

impl Hub {
    pub(super) fn fault_for(&mut self, request: &Request) -> Option<Fault> {
        let call = format!("{} {}", request.method, request.path);
        if let Some(injected) = self.faults.iter_mut().find(|fault| fault.times > 0 && fault.calls.is_match(&call)) {
            injected.times -= 1;
            return Some(injected.fault.clone());
        }
        match self.dice.as_mut()?.u8(..20) {
            0 => Some(Fault::Refuse(503)),
            1 => Some(Fault::Misreport(502)),
            _ => None,
        }
    }
}

impl Fault {
    pub(super) fn spoil(&self, request: &Request, answer: impl FnOnce() -> Reply) -> Reply {
        match self {
            Self::Refuse(status) => refusal(*status, "Server Error"),
            Self::Misreport(status) => {
                answer();
                refusal(*status, "Server Error")
            }
            Self::RateLimit(seconds) => {
                refusal(403, "You have exceeded a secondary rate limit").with_header("retry-after", seconds)
            }
            Self::CreationBlock(retry_after) => {
                let message = "You have exceeded a secondary rate limit and have been temporarily blocked from content \
                               creation.";
                retry_after.iter().fold(refusal(403, message), |reply, wait| reply.with_header("retry-after", wait))
            }
            Self::HangUp => {
                answer();
                Reply::none()
            }
            Self::Answer(reply) => reply.clone(),
            Self::Pause(gate) if gate.pass(request) => answer(),
            Self::Pause(_) => refusal(502, "Server Error"),
            Self::Linger(gate) => {
                let reply = answer();
                gate.pass(request);
                reply
            }
        }
    }
}
