//! Tells which repository on GitHub a submodule's address names.

use url::Url;

/// `owner/name`, if the address is on that GitHub. A relative address starts from the `parent` repository.
pub fn repository(address: &str, github: &Url, parent: &str) -> Option<String> {
    let url = if address.starts_with("../") || address.starts_with("./") {
        github.join(&format!("/{parent}/")).ok()?.join(address).ok()?
    } else if address.contains("://") {
        Url::parse(address).ok()?
    } else {
        let (host, path) = address.split_once(':')?;
        Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
    };
    if !url.host_str()?.eq_ignore_ascii_case(github.host_str()?) {
        return None;
    }
    let path = url.path().trim_matches('/');
    let name = path.strip_suffix(".git").unwrap_or(path);
    (name.split('/').count() == 2).then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_on_this_github_name_a_repository() {
        let named = |address| repository(address, &"https://github.com".parse().unwrap(), "acme/infra");
        for address in [
            "../tf-net.git",
            "../../acme/tf-net",
            "https://GitHub.com/acme/tf-net.git/",
            "git@github.com:acme/tf-net.git",
            "org-123@github.com:acme/tf-net.git",
            "ssh://git@github.com:22/acme/tf-net",
        ] {
            assert_eq!(named(address).as_deref(), Some("acme/tf-net"), "{address}");
        }
        for address in [
            "https://github.com.example/acme/tf-net",
            "https://github.com@example.com/acme/tf-net",
            "git@example.com:acme/tf-net",
            "https://github.com/acme/tf-net/more",
            "/srv/git/tf-net",
            "./inside",
        ] {
            assert_eq!(named(address), None, "{address}");
        }
    }
}
