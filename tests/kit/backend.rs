//! The engines' `http` state backend, which is how tests see what was really applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};

use super::{
    Gate,
    http::{self, Reply, Request, Service},
    lock,
};

/// The user as whom a test runs the engine itself.
pub const BY_HAND: &str = "by-hand";

pub struct Backend {
    store: Arc<Mutex<Store>>,
    service: Service,
}

#[derive(Default)]
struct Store {
    states: BTreeMap<String, Value>,
    locks: BTreeMap<String, Value>,
    gates: BTreeMap<String, Gate>,
    traps: Vec<Trap>,
    requests: Vec<Request>,
    /// The writes that were accepted, by state.
    writes: BTreeMap<String, Vec<Request>>,
}

struct Trap {
    method: String,
    state: String,
    times: usize,
    gate: Gate,
}

/// Null if nothing was ever stored.
#[derive(Clone, Debug)]
pub struct State(pub Value);

impl State {
    /// The output of a `layer()`, or None if it is not deployed.
    pub fn value(&self) -> Option<&str> {
        self.output("value").as_str()
    }

    pub fn output(&self, name: &str) -> &Value {
        &self.0["outputs"][name]["value"]
    }

    /// The addresses of the managed resources, without their indexes, in order.
    pub fn resources(&self) -> Vec<String> {
        let all = self.0["resources"].as_array().into_iter().flatten();
        let address = |resource: &Value| {
            ["module", "type", "name"].iter().filter_map(|part| resource[part].as_str()).collect::<Vec<_>>().join(".")
        };
        let addresses: BTreeSet<_> = all.filter(|resource| resource["mode"] == "managed").map(address).collect();
        addresses.into_iter().collect()
    }
}

impl Backend {
    pub fn start() -> Self {
        let store = Arc::<Mutex<Store>>::default();
        let shared = store.clone();
        Self { store, service: http::serve(move |request| answer(&shared, request)) }
    }

    pub fn url(&self) -> &str {
        &self.service.url
    }

    pub fn state(&self, name: &str) -> State {
        State(lock(&self.store).states.get(name).cloned().unwrap_or_default())
    }

    /// Stores a state with only the output `value`, as something outside the repository would.
    pub fn put(&self, name: &str, value: &str) {
        let mut state = empty_state();
        state["outputs"]["value"] = json!({"value": value, "type": "string"});
        lock(&self.store).states.insert(name.to_owned(), state);
    }

    /// How many of Terrace's applies wrote to the state. One apply writes under one lock.
    pub fn applies(&self, name: &str) -> usize {
        self.writes(name).iter().map(|write| write.parameter("ID")).collect::<BTreeSet<_>>().len()
    }

    /// Terrace's accepted writes to the state, oldest first.
    pub fn writes(&self, name: &str) -> Vec<Request> {
        lock(&self.store).writes.get(name).cloned().unwrap_or_default()
    }

    /// Terrace's requests of one kind: `GET`, `POST`, `LOCK` or `UNLOCK`.
    pub fn requests(&self, method: &str, name: &str) -> Vec<Request> {
        let store = lock(&self.store);
        store.requests.iter().filter(|seen| seen.method == method && state_of(seen) == name).cloned().collect()
    }

    pub fn lock_id(&self, name: &str) -> Option<String> {
        Some(lock(&self.store).locks.get(name)?["ID"].as_str()?.to_owned())
    }

    /// Takes the state lock, as someone's laptop would.
    pub fn lock(&self, name: &str, id: &str) {
        lock(&self.store).locks.insert(name.to_owned(), json!({"ID": id, "Who": "someone@laptop"}));
    }

    pub fn unlock(&self, name: &str) {
        lock(&self.store).locks.remove(name);
    }

    pub fn gate(&self, name: &str) -> Gate {
        lock(&self.store).gates.entry(name.to_owned()).or_insert_with(|| Gate::new(name)).clone()
    }

    /// Sends the next `times` such requests through a gate, which holds them. One that it fails gets a 500, which
    /// the engines try three times.
    pub fn trap(&self, method: &str, state: &str, times: usize) -> Gate {
        let number = lock(&self.store).traps.len();
        let gate = self.gate(&format!("{method} {state} {number}"));
        let trap = Trap { method: method.to_owned(), state: state.to_owned(), times, gate: gate.clone() };
        lock(&self.store).traps.push(trap);
        gate
    }

    /// How many are being held at gates.
    pub fn held(&self) -> usize {
        lock(&self.store).gates.values().map(Gate::waiting).sum()
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        lock(&self.store).gates.values().for_each(Gate::fail);
    }
}

fn empty_state() -> Value {
    json!({"version": 4, "serial": 1, "lineage": "outside", "outputs": {}, "resources": []})
}

fn state_of(request: &Request) -> String {
    request.segments()[1..].join("/")
}

fn answer(store: &Mutex<Store>, request: Request) -> Reply {
    let name = state_of(&request);
    if request.path.starts_with("/gate/") {
        let gate = lock(store).gates.get(&name).cloned();
        let passed = gate.is_some_and(|gate| gate.pass(&request));
        return if passed { Reply::of_json(200, &empty_state()) } else { Reply::new(400, "the gate failed it") };
    }
    let by_terrace = request.basic_auth().is_none_or(|(user, _)| user != BY_HAND);
    if by_terrace {
        let gate = lock(store).arrive(&request, &name);
        if gate.is_some_and(|gate| !gate.pass(&request)) {
            return Reply::new(500, "the gate failed it");
        }
    }
    let mut store = lock(store);
    let body = request.json();
    match (request.method.as_str(), store.locks.get(&name)) {
        ("GET", _) => return store.states.get(&name).map_or(Reply::new(404, ""), |state| Reply::of_json(200, state)),
        ("POST", _) => {
            store.writes.entry(name.clone()).or_default().extend(by_terrace.then_some(request));
            store.states.insert(name, body)
        }
        ("DELETE", _) => store.states.remove(&name),
        ("LOCK", Some(holder)) => return Reply::of_json(423, holder),
        ("LOCK", None) => store.locks.insert(name, body),
        // Terraform's `force-unlock` sends no id.
        ("UNLOCK", Some(holder)) if body["ID"].as_str().is_some_and(|id| !id.is_empty() && holder["ID"] != id) => {
            return Reply::of_json(409, holder);
        }
        ("UNLOCK", _) => store.locks.remove(&name),
        _ => return Reply::new(405, ""),
    };
    Reply::new(200, "")
}

impl Store {
    fn arrive(&mut self, request: &Request, name: &str) -> Option<Gate> {
        self.requests.push(request.clone());
        let mut traps = self.traps.iter_mut();
        let trap = traps.find(|trap| trap.times > 0 && trap.method == request.method && trap.state == name)?;
        trap.times -= 1;
        Some(trap.gate.clone())
    }
}
