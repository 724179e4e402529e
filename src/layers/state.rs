//! Works out from a backend's settings where a Terraform state is kept. Terrace uses that address to recognise a layer
//! (a root module with one state) after a rename, to notice two layers that share a state, and to find the layer whose
//! state a `terraform_remote_state` block reads.
//!
//! Two things are called a key here. An address's `key` is the state's name in its backend, such as an S3 object key. A
//! `StateKey` is the id under which Terrace stores a layer's locks and history.

use std::collections::HashMap;

use super::{
    BackendEnv, Layer,
    eval::{Value, WILDCARD, may_equal},
    location::Location,
    path,
};
use crate::common::ids::{Digest, StateKey};

/// Where a backend keeps a state, without credentials, regions or locking. Unknown parts are wildcards.
#[derive(Clone, Debug)]
pub struct Address {
    /// The backend's type, such as `s3`. Empty if it is not known.
    kind: String,
    /// What holds the state, such as a bucket, or a storage account and a container.
    store: Vec<String>,
    /// The state's name within the store, including the workspace as the backend would add it.
    key: String,
    /// Which server keeps the state. Stored state keys rest on the digest, so the location is no part of the digest.
    pub location: Option<Location>,
}

impl Address {
    /// Builds the address from a backend's type and settings. A setting that is not known, or is missing and has no
    /// default here, becomes `WILDCARD`, which stands for any text.
    pub fn new(kind: &str, settings: &Value, workspace: Option<&str>) -> Self {
        let text = |value: Value, default: &str| {
            value.pattern().filter(|text| !text.is_empty()).map_or(default.into(), |text| text.to_string())
        };
        let or = |name: &str, default: &str| text(settings.get(name), default);
        let get = |name: &str| or(name, &WILDCARD.to_string());
        let workspace = workspace.filter(|name| !matches!(*name, "" | "default"));
        let with_workspace = |key: String| workspace.map_or(key.clone(), |name| format!("{key} in {name}"));
        let (store, key) = match kind {
            "s3" | "oci" => {
                let prefix = workspace.map(|name| format!("{}/{name}/", or("workspace_key_prefix", "env:")));
                (vec![get("bucket")], prefix.unwrap_or_default() + &get("key"))
            }
            "gcs" => (vec![get("bucket")], with_workspace(or("prefix", "").trim_matches('/').to_owned() + "/")),
            "oss" | "cos" => (
                vec![get("bucket")],
                with_workspace(format!("{}/{}", or("prefix", ""), or("key", "terraform.tfstate"))),
            ),
            "azurerm" => {
                let suffix = workspace.map(|name| format!("env:{name}")).unwrap_or_default();
                (vec![get("storage_account_name"), get("container_name")], get("key") + &suffix)
            }
            "http" => (Vec::new(), with_workspace(without_credentials(&get("address")))),
            "pg" => {
                let table = format!("{}.{}", or("schema_name", "terraform_remote_state"), or("table_name", "states"));
                let server = without_credentials(&get("conn_str"));
                // A URL's query holds options, and may hold the password.
                let options = server.find('?').filter(|_| server.contains("://"));
                (vec![server[..options.unwrap_or(server.len())].to_owned()], with_workspace(table))
            }
            "consul" => (vec![get("address")], with_workspace(get("path"))),
            "kubernetes" => (
                vec![or("host", &get("config_context")), or("namespace", "default")],
                with_workspace(get("secret_suffix")),
            ),
            "local" => (Vec::new(), with_workspace(or("path", "terraform.tfstate"))),
            "remote" => {
                let workspaces = settings.get("workspaces");
                let chosen = text(workspaces.get("prefix"), "") + workspace.unwrap_or(&WILDCARD.to_string());
                (vec![get("organization")], text(workspaces.get("name"), &chosen))
            }
            _ => (Vec::new(), with_workspace(WILDCARD.to_string())),
        };
        Self { kind: kind.to_owned(), store, key, location: None }
    }

    /// Fills in `location`, the database or endpoint that keeps the state, from the backend's settings and a run's
    /// environment variables. Only the `pg`, `s3` and `gcs` backends can have one.
    pub fn located(self, settings: &Value, workspace: Option<&str>, env: &BackendEnv) -> Self {
        let location = match self.kind.as_str() {
            "pg" => Location::in_postgres(settings, workspace, env),
            "s3" | "gcs" if self.is_complete() => Location::in_bucket(&self.kind, self.digest(), settings, env),
            _ => None,
        };
        Self { location, ..self }
    }

    /// Whether the state would be a file in the checkout.
    pub fn is_local(&self) -> bool {
        // A path is in the checkout if it is relative, or starts with the evaluator's stand-in for the checkout's
        // folder. That stand-in is `/` and a private-use character, hence the test for a character that is not ASCII.
        self.kind == "local" && (!self.key.starts_with('/') || !self.key[1..].starts_with(|c: char| c.is_ascii()))
    }

    /// Whether the state is a hosted workspace's, whose name the backend's own settings give or leave open.
    pub fn is_hosted(&self) -> bool {
        self.kind == "remote"
    }

    /// Whether the address names exactly one state outside the checkout, with no unknown part.
    pub fn is_complete(&self) -> bool {
        !self.is_local() && self.store.iter().chain([&self.key]).all(|part| !part.contains(WILDCARD))
    }

    /// A note for the user if the address is not complete.
    pub fn advice(&self) -> Option<&'static str> {
        (!self.is_complete() && !self.is_local() && !self.kind.is_empty()).then_some(
            "its backend does not say in full where the state is; if no variable of the server does, add a `backend_config` rule to .terrace.yml",
        )
    }

    /// The key under which the layer's locks and history are stored. An incomplete address may stand for any state, so
    /// the key then stays the one that the layer's name gives.
    pub fn state_key(&self, layer: &Layer) -> StateKey {
        self.complete_key().unwrap_or_else(|| layer.state.clone())
    }

    /// The key of the state, if the address says in full where the state is.
    pub fn complete_key(&self) -> Option<StateKey> {
        self.is_complete().then(|| StateKey::new(self.digest().as_str()))
    }

    /// A second identity, by which a layer is recognised in another commit though its `StateKey` has changed. None if
    /// the address gives no such identity. There are two cases. If the state's name is known but not its store, the
    /// `StateKey` comes from the layer's name and changes when the layer moves; the identity is then the known parts
    /// and the environment, since each environment may have a store of its own. If the state is at a custom endpoint,
    /// the `StateKey` changes when a layer with the same address at another endpoint comes or goes; the identity is
    /// then the location.
    pub fn partial(&self, layer: &Layer) -> Option<Digest> {
        if self.is_complete() {
            return self.location.as_ref()?.custom_endpoint_digest();
        }
        let is_named = !self.key.contains(WILDCARD);
        is_named.then(|| Digest::of([self.digest().as_str(), layer.environment.as_deref().unwrap_or_default()]))
    }

    pub fn digest(&self) -> Digest {
        Digest::of([&self.kind, &self.key].into_iter().chain(&self.store))
    }

    /// Whether the two addresses could name one state. A backend whose kind is not known may be any.
    pub fn may_share_state_with(&self, other: &Self) -> bool {
        self.kind.is_empty() || other.kind.is_empty() || self.may_be(other)
    }

    /// Whether the backends are of one kind, and some filling of the wildcards makes the addresses equal.
    fn may_be(&self, other: &Self) -> bool {
        self.kind == other.kind
            && may_equal(&self.key, &other.key)
            && self.store.iter().zip(&other.store).all(|(a, b)| may_equal(a, b))
    }
}

/// Removes the user and password from a URL, or from a connection string of `name=value` pairs.
fn without_credentials(address: &str) -> String {
    let Some((scheme, rest)) = address.split_once("://") else {
        return address
            .split(' ')
            .filter(|pair| !pair.starts_with("password=") && !pair.starts_with("user="))
            .collect();
    };
    let (host, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{rest}", host.rsplit('@').next().unwrap_or(host))
}

/// The layers of a repository, by the addresses of their states.
pub struct StateIndex<'a> {
    layers: &'a [Layer],
    /// The index and address of each layer, by the state's name in its backend, where that name is fully known.
    by_key: HashMap<&'a str, Vec<(usize, &'a Address)>>,
    /// The layers that select a hosted workspace by tags, by the name of the layer's folder.
    by_folder: HashMap<&'a str, Vec<usize>>,
}

impl<'a> StateIndex<'a> {
    pub fn new(layers: &'a [Layer], addresses: impl Iterator<Item = Option<&'a Address>>) -> Self {
        let mut states = Self { layers, by_key: HashMap::new(), by_folder: HashMap::new() };
        for (index, address) in addresses.enumerate() {
            match address {
                Some(address) if address.is_local() => {}
                Some(address) if !address.key.contains(WILDCARD) => {
                    states.by_key.entry(&address.key).or_default().push((index, address))
                }
                Some(address) if address.kind == "remote" => {
                    states.by_folder.entry(path::name(&layers[index].dir)).or_default().push(index)
                }
                _ => {}
            }
        }
        states
    }

    /// The index of the layer whose state is at `wanted`, if there is exactly one. Adds the cost of the search to
    /// `steps`.
    pub fn find(&self, wanted: &Address, reader: &Layer, steps: &mut usize) -> Option<usize> {
        let mut candidates: Vec<_> = match wanted.key.contains(WILDCARD) {
            // With nothing of the key known, a match would be luck.
            true if !wanted.key.replace(".tfstate", "").contains(char::is_alphanumeric) => return None,
            true => self.by_key.values().flatten().collect(),
            false => self.by_key.get(&*wanted.key).into_iter().flatten().collect(),
        };
        *steps += candidates.len();
        candidates.retain(|(_, kept)| wanted.may_be(kept));
        if let Some(location) = &wanted.location {
            let is_there = |kept: &Address| kept.location.as_ref() == Some(location);
            let has_exact_match = candidates.iter().any(|(_, kept)| is_there(kept));
            candidates.retain(|(_, kept)| match has_exact_match {
                true => is_there(kept),
                false => !kept.location.as_ref().is_some_and(|kept| kept.is_on_another_server_than(location)),
            });
        }
        let mut found: Vec<_> = candidates.into_iter().map(|(index, _)| *index).collect();
        if found.is_empty() && wanted.kind == "remote" {
            // A workspace that is selected by tags is mostly named `<folder>` or `<folder>-<environment>`.
            let mut names = std::iter::successors(Some(&*wanted.key), |name| Some(name.rsplit_once('-')?.0));
            found.extend(names.find_map(|name| self.by_folder.get(name)).into_iter().flatten());
        }
        // Of several matches, the reader most likely means another layer of its own environment.
        if found.len() > 1 {
            let environment = |layer: &Layer| layer.environment.as_deref().map(str::to_lowercase);
            found.retain(|&index| {
                self.layers[index].name != reader.name && environment(&self.layers[index]) == environment(reader)
            });
        }
        if let [only] = found[..] { Some(only) } else { None }
    }
}
