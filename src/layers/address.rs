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
pub struct ResourceGlobs<'a>(Vec<(&'a str, WildMatch)>);

impl<'a> ResourceGlobs<'a> {
    pub fn new(globs: &'a [String]) -> Self {
        Self(globs.iter().map(|glob| (glob.as_str(), WildMatch::new(glob))).collect())
    }

    /// Whether a glob matches the resource's type, its address, or a module around it. With no glob, every resource
    /// matches. A glob without a dot is for types, since the author of a change chooses the names in an address.
    pub fn cover(&self, address: &str) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|(text, glob)| match text.contains('.') {
                true => matches_address(glob, address),
                false => glob.matches(resource_type(address)),
            })
    }

    /// Like `cover`, and also wherever there is doubt: any glob is tried on the address, and a masked key may be any.
    pub fn may_cover(&self, address: &str) -> bool {
        let matches_any_key = |text| matches_address(&WildMatch::new(&without_keys(text)), address);
        self.cover(address)
            || self.0.iter().any(|(text, glob)| {
                matches_address(glob, address) || (address.contains("***") && matches_any_key(text))
            })
    }
}

/// Instances' keys may be left out of the glob.
fn matches_address(glob: &WildMatch, address: &str) -> bool {
    let matches =
        |address: &str| glob.matches(address) || module_ends(address).any(|end| glob.matches(&address[..end - 1]));
    matches(address) || matches(&without_keys(address))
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

    #[test]
    fn a_name_like_a_type_and_a_masked_key_are_in_doubt() {
        for (glob, address) in [("*_record", "aws_iam_policy.my_record"), (r#"db.main["orders"]"#, r#"db.main["***"]"#)]
        {
            let written = [glob.to_owned()];
            let globs = ResourceGlobs::new(&written);
            assert_eq!((globs.cover(address), globs.may_cover(address)), (false, true), "{glob}");
        }
    }
}
