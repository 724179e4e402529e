//! The little that Terrace needs to know of the engines' own configuration file, which it passes on unchanged.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Context as _;
use regex::Regex;
use walkdir::WalkDir;

use super::pattern;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"("(?:[^"\\]|\\.)*")|#.*|//.*|/\*(?s:.*?)\*/"#));
static MIRROR: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bfilesystem_mirror\b[^}]*?\bpath"?\s*[=:]\s*"([^"]+)""#));
static DOWNLOADS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\b(direct|network_mirror|oci_mirror)"?[\s=:]*[{\[]"#));
static CREDENTIALS: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bcredentials(_helper)?"?[\s=:]*["{]"#));

#[derive(Debug, Default, PartialEq)]
pub struct CliConfig {
    /// The folders of the file's `filesystem_mirror` blocks.
    pub mirrors: Vec<PathBuf>,
    /// Whether all providers come from `mirrors`.
    offline: bool,
    /// Whether the file has a `plugin_cache_dir`, whose folder the sandbox would refuse.
    pub sets_plugin_cache: bool,
    /// Whether the file gives the engine tokens for registries or remote backends.
    pub has_credentials: bool,
}

impl CliConfig {
    pub fn from_env() -> anyhow::Result<Self> {
        let Some(path) = std::env::var_os("TF_CLI_CONFIG_FILE").filter(|path| !path.is_empty()) else {
            return Ok(Self::default());
        };
        match std::fs::read_to_string(&path) {
            // The engines only warn of this too.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                tracing::warn!("TF_CLI_CONFIG_FILE names {}, which does not exist", path.display());
                Ok(Self::default())
            }
            read => {
                Ok(Self::parse(&read.with_context(|| format!("TF_CLI_CONFIG_FILE: cannot read {}", path.display()))?))
            }
        }
    }

    fn parse(text: &str) -> Self {
        let text = COMMENT.replace_all(text, "$1");
        let mirrors: Vec<PathBuf> = MIRROR.captures_iter(&text).map(|found| found[1].into()).collect();
        let offline = !mirrors.is_empty() && !DOWNLOADS.is_match(&text);
        Self {
            mirrors,
            offline,
            sets_plugin_cache: text.contains("plugin_cache_dir"),
            has_credentials: CREDENTIALS.is_match(&text),
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.mirrors.iter().cloned()
    }

    /// Whether all providers come unpacked from mirrors. The engine only links to such providers, so a cache would save
    /// nothing.
    pub fn has_only_unpacked_providers(&self) -> bool {
        let entries = self.mirrors.iter().flat_map(|mirror| WalkDir::new(mirror).max_depth(4)).flatten();
        self.offline && !entries.into_iter().any(|entry| entry.path().extension().is_some_and(|ending| ending == "zip"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_mirrors_but_not_those_in_comments() {
        let text = "provider_installation {\r\n  filesystem_mirror {\r\n    include = [\"a/*/*\"]\r\n    path = \"/srv/#1\"\r\n  }\r\n\
                    # direct {}\r\n /* filesystem_mirror { path = \"/old\" } */\r\n}\r\n";
        let offline = CliConfig { mirrors: vec!["/srv/#1".into()], offline: true, ..CliConfig::default() };

        assert_eq!(CliConfig::parse(text), offline);
        assert!(CliConfig::parse("credentials \"app.terraform.io\" { token = \"x\" }").has_credentials);
        assert_eq!(CliConfig::parse(&text.replace("# direct", "direct")), CliConfig { offline: false, ..offline });
    }
}
