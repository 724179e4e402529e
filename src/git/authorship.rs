//! Reads whom commits name as their makers. A commit can name anyone, so these names must never grant anything.

use super::{Repository, Result};
use crate::common::ids::Oid;

/// A commit whose message has `Co-authored-by` lines.
pub struct CoAuthored {
    pub commit: Oid,
    /// The names and the e-mail addresses of the commit's author and of its committer.
    pub makers: Vec<String>,
    /// E-mail addresses, in lower case.
    pub co_authors: Vec<String>,
}

impl Repository {
    /// The co-authored commits that `head` has and `base` lacks. Both may be any revision.
    pub async fn co_authored(&self, base: &str, head: &str) -> Result<Vec<CoAuthored>> {
        let range = format!("{base}..{head}");
        let options = "log -z --regexp-ignore-case --grep=co-authored-by: --format=%H%n%an%n%ae%n%cn%n%ce%n%B";
        let args: Vec<_> = options.split(' ').chain(["--end-of-options", &range, "--"]).collect();
        let output = self.0.run(&args).await?;
        Ok(String::from_utf8_lossy(&output).split_terminator('\0').filter_map(parse).collect())
    }

    /// The name of the commit's committer.
    pub async fn committer(&self, commit: &Oid) -> Result<String> {
        let output = self.0.run(&["log", "-1", "--format=%cn", "--end-of-options", commit, "--"]).await?;
        Ok(String::from_utf8_lossy(&output).trim().to_owned())
    }
}

fn parse(entry: &str) -> Option<CoAuthored> {
    let address = |line: &str| {
        let line = line.trim().to_lowercase();
        let (address, _) = line.strip_prefix("co-authored-by:")?.rsplit_once('<')?.1.split_once('>')?;
        Some(address.trim().to_owned())
    };
    let mut lines = entry.lines();
    let commit = Oid::new(lines.next()?);
    let makers = lines.by_ref().take(4).map(str::to_owned).collect();
    Some(CoAuthored { commit, makers, co_authors: lines.filter_map(address).collect() })
}
