//! Modules from elsewhere, before and after they are downloaded.

use super::*;
use crate::layers::powers::{Content, Download, Package};

/// Files that have been downloaded, with their blobs.
#[derive(Default)]
struct Library {
    downloads: Downloads,
    blobs: HashMap<Oid, Vec<u8>>,
}

fn source(version: &str) -> String {
    format!("git::https://git.acme.example/acme/net.git//part?ref={version}")
}

fn package(version: &str) -> Download {
    let address = format!("git::https://git.acme.example/acme/net.git?ref={version}");
    Download::Package(Package { address, version: None })
}

impl Library {
    fn with(mut self, download: Download, files: Repo) -> Self {
        self.downloads.insert(download, Content { files: files.tree, root: String::new() });
        self.blobs.extend(files.blobs);
        self
    }

    fn compare(&self, mut default: Repo, mut change: Repo) -> String {
        default.blobs.extend(self.blobs.clone());
        change.blobs.extend(self.blobs.clone());
        describe(&default.as_default_branch(&self.downloads), &change.analyses(&self.downloads))
    }
}

#[test]
fn a_module_has_to_be_read_if_it_or_its_arguments_change() {
    let calling = |version, arguments, more: &str| app(&(calls("m", &source(version), arguments) + more));
    let default = calling("v1", "size = 1", "").as_default_branch(&Downloads::default());
    let is_read = |change: Repo| !default.knows_all_of(&change.analyses(&Downloads::default())[0]);

    assert!(!is_read(calling("v1", "size = 1", &uses("2"))));
    assert!(is_read(calling("v2", "size = 1", "")));
    assert!(is_read(calling("v1", "size = 2", "")));
    assert!(is_read(calling("v1", "size = 1", "").files("app/script.sh")));
}

#[test]
fn a_source_names_a_package_and_a_folder_in_it() {
    let wanted = |change: Repo| change.analyses(&Downloads::default()).remove(0).imports.remove(0).download;
    let in_registry = Download::Package(Package { address: "acme/net/aws".into(), version: Some("1.0".into()) });
    let unit = "terraform {\n source = \"tfr:///acme/net/aws//part?version=1.0\"\n}\n";

    assert_eq!(wanted(app(&calls("m", &source("v1"), ""))), package("v1"));
    assert_eq!(wanted(app(&calls("m", "acme/net/aws//part", "version = \"1.0\""))), in_registry);
    assert_eq!(wanted(repo().file("app/terragrunt.hcl", unit)), in_registry);
}

#[test]
fn a_downloaded_module_is_judged_by_what_the_default_branchs_version_could_not_do() {
    let part = |more: &str, script| {
        let code = external(r#"["sh", "${path.module}/a.sh"]"#) + "output \"a\" {\n value = file(var.path)\n}\n" + more;
        repo().file("part/main.tf", code).file("part/a.sh", script)
    };
    let library = Library::default()
        .with(package("v1"), part("", "old"))
        .with(package("ordinary"), part(&uses("1"), "old"))
        .with(package("script"), part("", "new"))
        .with(package("deeper"), part(&calls("inner", &source("helm"), ""), "old"))
        .with(package("far"), part(&calls("inner", "git::https://evil.example/a.git", ""), "old"))
        .with(package("helm"), repo().file("part/helm.tf", "provider \"helm\" {}\n"));
    let calling = |version, path: &str| app(&calls("m", &source(version), &format!("path = \"{path}\"")));
    let sourcing =
        |version| repo().file("app/terragrunt.hcl", format!("terraform {{\n source = \"{}\"\n}}\n", source(version)));
    let from_v1 = |change| library.compare(calling("v1", "a"), change);

    assert_eq!(from_v1(calling("ordinary", "b")), "");
    assert_eq!(from_v1(calling("script", "a")), "Program part/a.sh:1");
    assert_eq!(from_v1(calling("v1", "/x")), "Read part/main.tf:5");
    assert_eq!(from_v1(calling("deeper", "a")), "Provider part/helm.tf:1");
    assert_eq!(from_v1(calling("far", "a")), "Host part/main.tf:7");
    assert_eq!(library.compare(sourcing("v1"), sourcing("ordinary")), "");
    assert_eq!(library.compare(sourcing("v1"), sourcing("script")), "Program part/a.sh:1");
}

#[test]
fn a_submodule_is_read_like_a_downloaded_module() {
    let mounted =
        |commit: &str| app(&calls("m", "../vendor/part", "")).entry("vendor", Kind::Submodule, commit.as_bytes());
    let wanted = |commit| mounted(commit).analyses(&Downloads::default()).remove(0).imports.remove(0).download;
    let library = Library::default()
        .with(wanted("old"), repo().file("part/main.tf", ""))
        .with(wanted("new"), repo().file("part/main.tf", uses("file(\"/x\")")));

    assert_eq!(library.compare(mounted("old"), mounted("new")), "Read vendor/part/main.tf:2");
}
