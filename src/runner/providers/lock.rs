//! Reads `.terraform.lock.hcl`, and adds the hashes that let the engine accept a cached provider. Only engines write
//! the file, so it has one shape and regular expressions suffice.

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use regex::Regex;

use crate::runner::{files::read_within, pattern};

pub const FILE: &str = ".terraform.lock.hcl";
const SIZE_LIMIT: u64 = 8 << 20;

// Sources and versions become paths, so neither may hold `..`.
static PROVIDER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?m)^\W*provider\s+"(\w[\w.:-]*/[\w-]+/[\w-]+)"\s*\{\s*version\s*=\s*"(\d[\w.+-]*)"([^}]*)\}"#)
});
static HASH: LazyLock<Regex> = LazyLock::new(|| pattern(r#""((?:h1|zh):[^"]+)""#));

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// `host/namespace/type`
    pub source: String,
    pub version: String,
    pub hashes: BTreeSet<String>,
}

/// The text of the lock file in `dir`, if there is one.
pub fn text(run: &Path, dir: &Path) -> Option<String> {
    let bytes = read_within(run, &dir.join(FILE), SIZE_LIMIT).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The entries of the lock file in `dir`, if there is one.
pub fn read(run: &Path, dir: &Path) -> Vec<Entry> {
    entries(&text(run, dir).unwrap_or_default())
}

pub fn entries(lock: &str) -> Vec<Entry> {
    let entry = |found: regex::Captures| Entry {
        source: found[1].to_lowercase(),
        version: found[2].to_owned(),
        hashes: HASH.captures_iter(&found[3]).map(|hash| hash[1].to_owned()).collect(),
    };
    PROVIDER.captures_iter(lock).map(entry).collect()
}

/// Makes the lock file accept an unpacked package that was downloaded with the hashes `cached`, or None if the engine
/// has to judge the download itself.
///
/// A lock file made on another platform knows ours only by the hash of its zip (`zh:`). The engine cannot check an
/// unpacked package against that, and would add the hash of the content (`h1:`) after a download, as is done here.
pub fn admit(lock: String, entry: &Entry, cached: &BTreeSet<String>) -> Option<String> {
    let (content, zips): (Vec<_>, Vec<_>) = cached.iter().partition(|hash| hash.starts_with("h1:"));
    if entry.hashes.is_empty() || (!content.is_empty() && content.iter().all(|hash| entry.hashes.contains(*hash))) {
        return Some(lock);
    }
    let known = zips.first().filter(|_| zips.iter().all(|hash| entry.hashes.contains(*hash)))?;
    let added: String = content.iter().map(|hash| format!("\"{hash}\",\n    ")).collect();
    Some(lock.replace(&format!("\"{known}\""), &format!("{added}\"{known}\"")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCK: &str = "# Made by init.\r\n\r\nprovider \"example.test/acme/cloud\" {\r\n  version     = \"1.2.0\"\r\n  \
        constraints = \"~> 1.0\"\r\n  hashes = [\r\n    \"h1:mac\",\r\n    \"zh:a\",\r\n    \"zh:b\",\r\n  ]\r\n}\r\n";

    fn admitted(cached: &[&str]) -> Option<Vec<String>> {
        let cached = cached.iter().map(|hash| hash.to_string()).collect();
        let lock = admit(LOCK.to_owned(), &entries(LOCK)[0], &cached)?;
        Some(entries(&lock).remove(0).hashes.into_iter().collect())
    }

    #[test]
    fn a_lock_from_another_platform_learns_the_hash_of_a_download_that_it_vouches_for() {
        assert_eq!(admitted(&["h1:linux", "zh:a", "zh:b"]).unwrap(), ["h1:linux", "h1:mac", "zh:a", "zh:b"]);
        assert_eq!(admitted(&["h1:mac"]).unwrap(), ["h1:mac", "zh:a", "zh:b"]);
    }

    #[test]
    fn a_download_that_the_lock_does_not_vouch_for_is_not_admitted() {
        assert_eq!(admitted(&["h1:linux", "zh:a", "zh:replaced"]), None);
        assert_eq!(admitted(&["h1:linux"]), None);
    }

    #[test]
    fn no_entry_leads_out_of_a_folder() {
        assert_eq!(entries(&LOCK.replace("example.test", "..")), []);
        assert_eq!(entries(&LOCK.replace("1.2.0", "1/../..")), []);
    }
}
