//! Lets a run use modules from private repositories without a token. Terrace fetches those repositories itself, and git
//! inside the run is pointed at the copies, the mirrors.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write as _,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use futures_util::future::BoxFuture;
use regex::{Captures, Regex};
use url::{Position, Url};
use walkdir::WalkDir;

use super::{Error, Session, files::read_within, sandbox::Grant};

const FILE_LIMIT: u64 = 8 << 20;

/// Takes `owner/name`, brings its bare mirror up to date and gives its path. None if the repository is not allowed.
pub type Fetch<'a> = dyn Fn(String) -> BoxFuture<'a, anyhow::Result<Option<PathBuf>>> + Send + Sync + 'a;

/// How a run gets at private modules.
pub struct Private<'a> {
    /// `TERRACE_GITHUB_URL`
    pub github: Url,
    /// Called once for each repository that the code, or a module that it downloads, names.
    pub fetch: Box<Fetch<'a>>,
}

/// The repositories that one run has met.
#[derive(Default)]
pub(super) struct Mirrors {
    /// By `owner/name`, as the run spelled it. None for a repository that has no mirror.
    paths: BTreeMap<String, Option<PathBuf>>,
    mentions: BTreeSet<Mention>,
}

/// An address on GitHub that the code names.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mention {
    repository: String,
    /// Not always `git`: a ghe.com tenant has its own name there, and an organisation with SSH certificates `org-<id>`.
    /// Like `port`, this has its separator, or is empty.
    user: String,
    port: String,
}

impl Mention {
    /// The addresses by which git may be asked for the repository, since engines turn one form into another.
    fn spellings(&self, github: &Url) -> Vec<String> {
        let (Self { repository, user, port }, host) = (self, github.host_str().unwrap_or_default());
        let by_ssh =
            |user| [format!("ssh://{user}{host}/"), format!("ssh://{user}{host}{port}/"), format!("{user}{host}:")];
        let prefixes =
            ["git@", user].into_iter().flat_map(by_ssh).chain([format!("{}/", &github[..Position::BeforePath])]);
        prefixes.flat_map(|prefix| ["", ".git"].map(|end| format!("{prefix}{repository}{end}"))).collect()
    }
}

impl Mirrors {
    /// Looks through the code, and the modules that were downloaded so far. True if there is a new mirror to use.
    pub async fn extend(&mut self, private: &Private<'_>, session: &mut Session<'_>) -> Result<bool, Error> {
        let address = address_pattern(&private.github).context("TERRACE_GITHUB_URL")?;
        let named = session.workspace.visit(move |run| Ok(named_in(run, &address))).await.context("reading modules")?;
        let mut extended = false;
        for mention in named {
            let repository = &mention.repository;
            if !self.paths.contains_key(repository) {
                // A mention may be no module at all. If it is one, the engine says that it is missing.
                let mirror =
                    session.unless_halted((private.fetch)(repository.clone())).await?.unwrap_or_else(|error| {
                        session.log(&format!("[Terrace could not fetch {repository}: {error:#}]"));
                        None
                    });
                session.grants.extend(mirror.iter().map(Grant::read));
                self.paths.insert(repository.clone(), mirror);
            }
            let has_mirror = self.paths[repository].is_some();
            extended |= self.mentions.insert(mention) && has_mirror;
        }
        if self.paths.values().any(Option::is_some) {
            let config = session.workspace.give("gitconfig", self.git_config(&private.github).as_bytes());
            session.set("GIT_CONFIG_GLOBAL", config.context("writing git's configuration")?);
        }
        Ok(extended)
    }

    /// A git configuration that rewrites each spelling of a repository's address to its mirror.
    fn git_config(&self, github: &Url) -> String {
        let mut config = String::from("[protocol \"file\"]\n\tallow = always\n");
        let addresses = self.mentions.iter().flat_map(|mention| {
            mention.spellings(github).into_iter().map(|address| (address, &self.paths[&mention.repository]))
        });
        for (address, mirror) in addresses.collect::<BTreeMap<_, _>>() {
            let mirror = mirror.as_ref().and_then(|path| Url::from_file_path(path).ok());
            // Git rewrites the longest prefix, so `acme/net` would capture an `acme/network` that had no entry.
            let target = mirror.as_ref().map_or(address.as_str(), Url::as_str);
            let _ = writeln!(config, "[url \"{target}\"]\n\tinsteadOf = {address}");
        }
        config
    }
}

/// Matches `https://host/owner/name`, `user@host:owner/name`, `ssh://user@host/owner/name` and `host/owner/name`.
fn address_pattern(github: &Url) -> Result<Regex, regex::Error> {
    let host = regex::escape(github.host_str().unwrap_or_default());
    let repository = "[A-Za-z0-9][A-Za-z0-9_-]*/[A-Za-z0-9_][A-Za-z0-9_.-]*";
    Regex::new(&format!(
        r#"(?:"|::|://|(?<user>[A-Za-z0-9_.+~-]*@)){host}(?<port>:[0-9]+)?[:/](?<repository>{repository})"#
    ))
}

/// The addresses on GitHub that appear in the run's code.
fn named_in(run: &Path, address: &Regex) -> BTreeSet<Mention> {
    let is_code = |name: &str| [".tf", ".tofu", ".hcl", ".tf.json", ".tofu.json"].iter().any(|end| name.ends_with(end));
    let mut named = BTreeSet::new();
    for entry in WalkDir::new(run.join("code")).into_iter().flatten() {
        if entry.file_name().to_str().is_some_and(is_code)
            && let Ok(content) = read_within(run, entry.path(), FILE_LIMIT)
        {
            named.extend(mentions(&String::from_utf8_lossy(&content), address));
        }
    }
    named
}

fn mentions(code: &str, address: &Regex) -> Vec<Mention> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with(['#', '/']));
    let mention = |found: Captures| {
        let part = |name| found.name(name).map_or("", |part| part.as_str());
        let repository = part("repository").strip_suffix(".git").unwrap_or(part("repository"));
        Mention { repository: repository.into(), user: part("user").into(), port: part("port").into() }
    };
    lines.flat_map(|line| address.captures_iter(line)).map(mention).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_repository_by_any_of_its_addresses() {
        let code = r#"
            source = "git::https://github.com/acme/tf-a.git//vpc?ref=v1"
            source = "git@github.com:acme/tf-b.git"
            source = "git::ssh://git@github.com/Acme/tf.c?ref=main"
            source = "github.com/acme/tf-d//part"
            source = "git::https://notgithub.com/acme/elsewhere.git"
            # See https://github.com/acme/docs
        "#;
        let address = address_pattern(&"https://github.com".parse().unwrap()).unwrap();

        let repositories: Vec<_> = mentions(code, &address).into_iter().map(|mention| mention.repository).collect();
        assert_eq!(repositories, ["acme/tf-a", "acme/tf-b", "Acme/tf.c", "acme/tf-d"]);
    }

    #[test]
    fn an_ssh_address_is_rewritten_whatever_its_user_and_port() {
        let github = "https://acme.ghe.com".parse().unwrap();
        for address in [
            "ssh://acme@acme.ghe.com/acme/net.git",
            "ssh://org-123@acme.ghe.com:22/acme/net",
            "ssh://acme.ghe.com/acme/net.git",
            "acme@acme.ghe.com:acme/net.git",
            "git@acme.ghe.com:2024/net",
        ] {
            let found = mentions(&format!("source = \"git::{address}//part\""), &address_pattern(&github).unwrap());
            assert!(found[0].spellings(&github).contains(&address.to_owned()), "{address}");
        }
    }
}
