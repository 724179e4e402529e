//! Takes the address of a resource apart, and matches it against the globs in `guards` and `routine`.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use wildmatch::WildMatch;

const KEY: &str = r#"\[(?:\d+|"(?:\\.|[^"\\])*")\]"#;

static KEYS: LazyLock<Regex> = LazyLock::new(|| Regex::new(KEY).expect("it is a constant"));
static MODULE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"^module\.[^.\[]+(?:{KEY})?\.")).expect("it is a constant"));

/// Where each module's part of the address ends, with its dot.
fn module_ends(address: &str) -> impl Iterator<Item = usize> {
    let next = |start: usize| MODULE.find(&address[start..]).map(|module| start + module.end());
    std::iter::successors(next(0), move |end| next(*end))
}

/// Splits `module.a["b.c"].data.d.e` before `data`.
pub fn split_module(address: &str) -> (&str, &str) {
    address.split_at(module_ends(address).last().unwrap_or(0))
}

pub fn resource_type(address: &str) -> &str {
    let (_, local) = split_module(address);
    local.strip_prefix("data.").unwrap_or(local).split('.').next().unwrap_or_default()
}

/// `module.a.b.c` for `module.a["x"].b.c[0]`, as the code names it.
pub fn without_keys(address: &str) -> Cow<'_, str> {
    KEYS.replace_all(address, "")
}

/// Globs in which only `*` and `?` are special, since brackets and quotes are part of addresses.
pub struct ResourceGlobs(Vec<WildMatch>);

impl ResourceGlobs {
    pub fn new(globs: &[String]) -> Self {
        Self(globs.iter().map(|glob| WildMatch::new(glob)).collect())
    }

    /// Whether a glob matches the resource's type, its address, or a module around it. Instances' keys may be left out.
    /// With no glob, every resource matches.
    pub fn cover(&self, address: &str) -> bool {
        let matches = |name: &str| self.0.iter().any(|glob| glob.matches(name));
        let covers = |address: &str| matches(address) || module_ends(address).any(|end| matches(&address[..end - 1]));
        self.0.is_empty() || matches(resource_type(address)) || covers(address) || covers(&without_keys(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_covers_a_type_an_address_or_a_module() {
        let address = r#"module.vault["eu.module.x"].module.db.aws_db_instance.main[0]"#;
        for (glob, covers) in [
            ("aws_db_*", true),
            ("aws_db_instance", true),
            ("aws_db", false),
            ("module.vault.*", true),
            ("module.vault", true),
            ("module.vaul", false),
            ("module.db.*", false),
            ("module.vault.module.db.aws_db_instance.main", true),
            (r#"module.vault["eu.module.x"]"#, true),
            (r#"module.vault["us"].*"#, false),
            ("*.aws_db_instance.main[0]", true),
            ("*.aws_db_instance.main[1]", false),
        ] {
            assert_eq!(ResourceGlobs::new(&[glob.to_owned()]).cover(address), covers, "{glob}");
        }
    }
}
