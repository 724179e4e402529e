//! Reads the addresses of providers, modules and hosts, and gives each in one form, so that two can be compared.

use serde::{Deserialize, Serialize};

use std::sync::LazyLock;

use regex::Regex;

/// These run no program, read no file and reach no host. `docs/go-ahead.md` lists them too.
const HARMLESS_PROVIDERS: [&str; 5] =
    ["hashicorp/cloudinit", "hashicorp/null", "hashicorp/random", "hashicorp/time", "terraform.io/builtin/terraform"];

/// A provider's source, in lower case and without the host of a public registry, which the engines add by themselves.
pub fn provider_address(source: &str) -> String {
    let source = source.to_lowercase();
    let short = ["registry.terraform.io/", "registry.opentofu.org/"].iter().find_map(|host| source.strip_prefix(host));
    match short.unwrap_or(&source) {
        "terraform" => "terraform.io/builtin/terraform".to_owned(),
        name if !name.contains('/') => format!("hashicorp/{name}"),
        address => address.to_owned(),
    }
}

pub fn is_harmless_provider(address: &str) -> bool {
    HARMLESS_PROVIDERS.contains(&address)
}

/// What the engine downloads for a module: a repository, an archive, or a version from a registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Package {
    /// A module's `source`, without the `//folder`.
    pub address: String,
    pub version: Option<String>,
}

impl Package {
    /// The `source` of a folder within the package.
    pub fn source_of(&self, folder: &str) -> String {
        let (address, query) = split_query(&self.address);
        format!("{address}//{folder}{query}")
    }

    /// The place whose writers can change what this address gives. None for a commit, or a version from a registry.
    /// Anyone can push to the head of a pull request, so each of those is a place of its own.
    pub fn changeable_at(&self) -> Option<&str> {
        let (address, query) = split_query(&self.address);
        let reference = url::form_urlencoded::parse(query.trim_start_matches('?').as_bytes())
            .find_map(|(name, value)| (name == "ref").then_some(value))
            .unwrap_or_default();
        let is_commit = matches!(reference.len(), 40 | 64) && reference.chars().all(|c| c.is_ascii_hexdigit());
        let is_proposal = reference.split('/').any(|part| matches!(part, "pull" | "merge-requests"));
        (self.version.is_none() && !is_commit).then_some(if is_proposal { &self.address } else { address })
    }

    /// Whether a module's `source` names this package, at whatever version.
    pub fn is_named_by(&self, source: &str) -> bool {
        matches!(ModuleAddress::parse(source, None), ModuleAddress::Remote { package, .. }
            if split_query(&package.address).0 == split_query(&self.address).0)
    }
}

/// A `source` that is no folder of the repository.
#[derive(Debug, PartialEq, Eq)]
pub enum ModuleAddress {
    /// A path on the machine that runs the plan.
    Path,
    /// `host` is None for the engine's own public registry.
    Remote { package: Package, folder: String, host: Option<String> },
}

impl ModuleAddress {
    pub fn parse(source: &str, version: Option<&str>) -> Self {
        let (mut address, mut query) = split_query(source);
        let mut version = version;
        // Terragrunt writes a registry's module as `tfr://host/namespace/name/provider?version=1.2.3`.
        if let Some(in_registry) = address.strip_prefix("tfr://") {
            version = query.split(['?', '&']).find_map(|pair| pair.strip_prefix("version="));
            (address, query) = (in_registry.trim_start_matches('/'), "");
        }
        let after_scheme = address.find("://").map_or(0, |at| at + "://".len());
        let (address, folder) = match address[after_scheme..].find("//") {
            Some(at) => (&address[..after_scheme + at], &address[after_scheme + at + "//".len()..]),
            None => (address, ""),
        };

        let is_getter = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric());
        let (getter, location) = address.split_once("::").filter(|(name, _)| is_getter(name)).unwrap_or(("", address));
        if getter == "file" || location.starts_with(['/', '.', '~']) || location.to_lowercase().starts_with("file:") {
            return Self::Path;
        }
        let first = location.split('/').next().unwrap_or_default();
        let host = match location.split_once("://") {
            Some((_, rest)) => Some(host_at_start(rest)),
            // As in `git@example.com:acme/network.git`.
            None if first.contains('@') => first.split(':').next().map(host_at_start),
            None => first.contains(['.', ':']).then(|| host_at_start(first)),
        };
        let package = Package { address: format!("{address}{query}"), version: version.map(String::from) };
        Self::Remote { package, folder: folder.to_owned(), host }
    }
}

/// The query keeps its `?`.
fn split_query(address: &str) -> (&str, &str) {
    address.split_at(address.find('?').unwrap_or(address.len()))
}

/// The hosts of all URLs in a text, and of a connection string's `host=`. Without any, the text is taken for a host.
pub fn hosts_in(text: &str) -> Vec<String> {
    static HOST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"://([^/?#]*)|\bhost(?:addr)?\s*=\s*['"]?([^\s&'"]*)"#).expect("the pattern is a constant")
    });
    let named = HOST.captures_iter(text).filter_map(|found| Some(found.get(1).or(found.get(2))?.as_str()));
    let mut hosts: Vec<_> = named.map(host_at_start).collect();
    if hosts.is_empty() {
        hosts.push(host_at_start(text));
    }
    hosts.retain(|host| !host.is_empty());
    hosts
}

/// The host that a URL without its scheme starts with, and its port unless that is a usual one. Another port is another
/// service, which may be someone else's.
fn host_at_start(text: &str) -> String {
    let authority = text.split(['/', '?', '#']).next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default().trim().to_lowercase();
    [":443", ":80", ":22"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(&host).to_owned()
}
