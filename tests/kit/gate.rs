//! A place where a plan, an apply or a request stops until the test lets it go on.

use std::sync::{Arc, Condvar, Mutex};

use super::{
    hcl,
    http::{Caller, Request},
    lock, wait_until,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Position {
    #[default]
    Holding,
    Open,
    Failing,
}

#[derive(Debug, Default)]
struct Traffic {
    position: Position,
    arrived: usize,
    held: Vec<Caller>,
}

/// A new gate holds whatever arrives.
#[derive(Clone, Debug)]
pub struct Gate {
    name: String,
    shared: Arc<(Mutex<Traffic>, Condvar)>,
}

impl Gate {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), shared: Arc::default() }
    }

    /// A data source that passes the gate in each plan, and in no apply. Terraform passes twice, OpenTofu once.
    pub fn in_plan(&self) -> String {
        hcl::remote_state(&self.name, &self.url())
    }

    /// A resource whose creation passes the gate.
    pub fn in_apply(&self) -> String {
        let (name, url) = (&self.name, self.url());
        format!(
            r#"resource "terraform_data" "{name}" {{
  provisioner "local-exec" {{
    command = "curl --fail --silent --show-error --noproxy '*' {url}"
  }}
}}
"#
        )
    }

    /// For use in a committed file.
    pub fn url(&self) -> String {
        format!("{}/gate/{}", hcl::BACKEND, self.name)
    }

    pub fn hold(&self) {
        self.turn(Position::Holding);
    }

    /// Those who wait, and all who come later, succeed.
    pub fn open(&self) {
        self.turn(Position::Open);
    }

    /// Those who wait, and all who come later, fail.
    pub fn fail(&self) {
        self.turn(Position::Failing);
    }

    fn turn(&self, position: Position) {
        let mut traffic = lock(&self.shared.0);
        traffic.position = position;
        if position != Position::Holding {
            traffic.held.clear();
        }
        self.shared.1.notify_all();
    }

    pub fn arrivals(&self) -> usize {
        lock(&self.shared.0).arrived
    }

    /// Those who were killed or gave up meanwhile do not count.
    pub fn waiting(&self) -> usize {
        lock(&self.shared.0).held.iter().filter(|caller| caller.is_connected()).count()
    }

    #[track_caller]
    pub fn wait_arrivals(&self, count: usize) {
        wait_until(&format!("arrival {count} at the gate {}", self.name), || self.arrivals() >= count);
    }

    /// Blocks while the gate holds, and tells whether to succeed.
    pub fn pass(&self, request: &Request) -> bool {
        let mut traffic = lock(&self.shared.0);
        traffic.arrived += 1;
        if traffic.position == Position::Holding {
            traffic.held.push(request.caller.clone());
        }
        let traffic = self.shared.1.wait_while(traffic, |traffic| traffic.position == Position::Holding).unwrap();
        traffic.position == Position::Open
    }
}
