//! Finds the powers in the settings of providers, backends and key providers: the hosts that they reach, the programs
//! that they sign in with, and the files that they read. Terrace has no schema of these, so it goes by their names.

use super::{Inspector, calls::Reach, entries_of, site::Site, trace::Trace};
use crate::{
    common::ids::Digest,
    layers::{
        eval::{Value, WILDCARD, value::Shape},
        hcl::{Block, Expr},
        path,
        powers::{PowerKind, hosts_in},
    },
};

/// The last words of the names of settings that hold a host.
const HOST_WORDS: [&str; 15] = [
    "addr",
    "address",
    "addresses",
    "domain",
    "endpoint",
    "endpoints",
    "host",
    "hostname",
    "hosts",
    "proxy",
    "server",
    "servers",
    "uri",
    "url",
    "urls",
];
/// The last words of the names of settings that hold a path.
const PATH_WORDS: [&str; 6] = ["credentials", "dir", "file", "files", "path", "paths"];
/// Settings that name a file in which a program can be configured, such as a kubeconfig.
const CONFIG_FILES: [&str; 5] =
    ["config_path", "config_paths", "shared_config_files", "shared_credentials_file", "shared_credentials_files"];
/// Settings that hold further settings, and so may hide a host or a program if their value is not known.
const GROUPS: [&str; 3] = ["config", "kubernetes", "remote_state"];

/// What the name of a setting, and the names around it, say about its value.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Host,
    Path,
    Program,
    /// Tags and the like, where a URL is only text.
    Text,
    Other,
}

impl Meaning {
    /// The meaning of the setting `name` within a group that has this meaning.
    fn of_member(self, name: &str) -> Self {
        let last_word = name.rsplit('_').next().unwrap_or(name);
        match name {
            _ if self == Self::Text => self,
            "exec" => Self::Program,
            "no_proxy" | "scopes" => Self::Text,
            "conn_str" => Self::Host,
            "for_each" | "iterator" => Self::Other,
            _ if matches!(last_word, "tags" | "labels") => Self::Text,
            _ if HOST_WORDS.contains(&last_word) || self == Self::Host => Self::Host,
            _ if PATH_WORDS.contains(&last_word) => Self::Path,
            _ => Self::Other,
        }
    }
}

/// One setting whose value is being looked through.
struct Setting<'t, 'e> {
    /// Whose setting it is, such as "the backend".
    owner: &'t str,
    code: &'e Expr,
    site: &'t Site<'e>,
}

impl Inspector<'_, '_, '_> {
    pub(super) fn inspect_terraform_block<'e>(&mut self, block: &'e Block, site: &Site<'e>) {
        for attribute in &block.attributes {
            let (name, value, site) = (attribute.name.as_str(), &attribute.value, site.on_line(attribute.line));
            match name {
                "backend" | "cloud" | "state_store" => self.inspect_backend("the backend", name, value, &site),
                "encryption" => self.inspect_encryption(value, &site),
                _ => {}
            }
        }
    }

    /// OpenTofu's `external` key providers and methods are programs.
    fn inspect_encryption<'e>(&mut self, encryption: &'e Expr, site: &Site<'e>) {
        for (role, kinds) in encryption.entries() {
            for (kind, named) in kinds.entries() {
                if kind == "external" || kind.contains('\\') {
                    for (name, body) in named.entries() {
                        let what = format!("the program of `{role}.external.{name}`");
                        self.add_program(&what, &body.entries(), site, Trace::default());
                    }
                } else if role == "key_provider" {
                    self.inspect_backend("a key provider", role, named, site);
                }
            }
        }
    }

    /// The backend config's files, and its `key=value` items unless those come from the default branch's rules.
    pub(super) fn inspect_backend_config(&mut self, root: usize) {
        let settings = self.evaluator.settings;
        if let Some(file) = self.layer.command_files().next() {
            for (name, value) in settings.backend_config.iter().filter_map(|item| item.split_once('=')) {
                let (name, code) = (name.trim(), Expr::Text(value.trim().trim_matches('"').to_owned()));
                let site = Site::new(root, &file.into(), 1);
                self.inspect_setting("the backend", name, Meaning::Other.of_member(name), &code, &site);
            }
        }
        for item in settings.backend_config.iter().filter(|item| !item.contains('=')) {
            let file = path::child(&self.evaluator.dir, item);
            let files = self.files_recorded_by(|evaluator| drop(evaluator.follow(&file, &None)));
            let Some(real) = self.evaluator.tree.resolve(&file).target.filter(|real| files.contains_key(&**real))
            else {
                continue;
            };
            let parsed = self.evaluator.sources.file(&real);
            if !parsed.problems.is_empty() {
                let mut trace = Trace::default();
                trace.write_files(files);
                let what = "a backend config that Terrace cannot parse, which may name any host".to_owned();
                self.add(PowerKind::Host, what, &Site::new(root, &real.into(), 1), trace);
            }
            for (file, block) in &parsed.blocks {
                let site = Site::new(root, file, block.line);
                match Meaning::Other.of_member(&block.kind) {
                    Meaning::Program => {
                        let what = "the `exec` program of the backend";
                        self.add_program(what, &entries_of(block), &site, Trace::default());
                    }
                    meaning => self.inspect_attributes("the backend", meaning, block, &site),
                }
            }
        }
    }

    pub(super) fn inspect_settings_of<'e>(&mut self, owner: &str, block: &'e Block, site: &Site<'e>) {
        self.inspect_attributes(owner, Meaning::Other, block, site);
    }

    /// `settings` is the argument or nested block `name`, which holds the settings of a backend.
    pub(super) fn inspect_backend<'e>(&mut self, owner: &str, name: &str, settings: &'e Expr, site: &Site<'e>) {
        self.inspect_setting(owner, name, Meaning::Other, settings, site);
    }

    pub(super) fn inspect_url<'e>(&mut self, owner: &str, url: &'e Expr, site: &Site<'e>) {
        self.inspect_setting(owner, "url", Meaning::Host, url, site);
    }

    fn inspect_attributes<'e>(&mut self, owner: &str, meaning: Meaning, block: &'e Block, site: &Site<'e>) {
        for attribute in &block.attributes {
            let (name, site) = (&attribute.name, site.on_line(attribute.line));
            self.inspect_setting(owner, name, meaning.of_member(name), &attribute.value, &site);
        }
    }

    /// Goes down the code as far as it spells out the settings, so that a power is described by its own setting alone.
    fn inspect_setting<'e>(&mut self, owner: &str, name: &str, meaning: Meaning, code: &'e Expr, site: &Site<'e>) {
        let site = &*site.within(name, code);
        match code {
            _ if meaning == Meaning::Text => {}
            Expr::Object(entries)
                if meaning != Meaning::Program && entries.iter().all(|(key, _)| key.text().is_some()) =>
            {
                for (name, code) in code.entries() {
                    self.inspect_setting(owner, name, meaning.of_member(name), code, site);
                }
            }
            // JSON may wrap a block in a list.
            Expr::List(items) if meaning != Meaning::Program && matches!(items[..], [Expr::Object(_), ..]) => {
                items.iter().for_each(|item| self.inspect_setting(owner, "", meaning, item, site));
            }
            _ => {
                let value = self.value(code, site);
                self.inspect_value(&Setting { owner, code, site }, name, meaning, &value);
            }
        }
    }

    fn inspect_value(&mut self, setting: &Setting, name: &str, meaning: Meaning, value: &Value) {
        let Setting { owner, code, site } = *setting;
        if meaning == Meaning::Program && !matches!(value, Value::Null) {
            return self.add_program(
                &format!("the `exec` program of {owner}"),
                &[("exec", code)],
                site,
                Trace::default(),
            );
        }
        for option in value.options() {
            match option {
                _ if meaning == Meaning::Text || !self.evaluator.spend(1) => {}
                Value::Null => {}
                Value::Group(group) => {
                    for (key, item) in &group.entries {
                        let is_list = matches!(group.shape, Shape::List | Shape::Unordered);
                        match key.known() {
                            _ if is_list => self.inspect_value(setting, name, meaning, item),
                            Some(key) => self.inspect_value(setting, &key, meaning.of_member(&key), item),
                            None => self.inspect_value(setting, name, meaning, &Value::Unknown),
                        }
                    }
                }
                Value::Text(text) if meaning == Meaning::Path && !text.contains("://") => {
                    self.inspect_path(setting, name, text);
                }
                Value::Text(text) if meaning == Meaning::Host || text.contains("://") => {
                    self.inspect_hosts(setting, text)
                }
                Value::Text(_) => {}
                _ if meaning == Meaning::Host => self.inspect_hosts(setting, &WILDCARD.to_string()),
                _ if CONFIG_FILES.contains(&name) => self.inspect_path(setting, name, &WILDCARD.to_string()),
                _ if GROUPS.contains(&name) => {
                    self.add_unknown(&format!("settings of {owner} that only the plan can know"), code, site);
                }
                _ => {}
            }
        }
    }

    fn inspect_path(&mut self, &Setting { owner, code, site }: &Setting, name: &str, text: &str) {
        let reader = format!("`{name}` of {owner}");
        match self.reach_of(text, site.scope) {
            Reach::Inside if CONFIG_FILES.contains(&name) => {
                let what = format!("{reader}, a file in which a program can be configured");
                self.add_program(&what, &[(name, code)], site, Trace::default());
            }
            // Such a name is as often used for a secret itself, or for a path on a server.
            Reach::Inside => {}
            Reach::Unknown if !CONFIG_FILES.contains(&name) && !text.starts_with(['/', '~']) => {}
            Reach::Unknown | Reach::Outside(_) => self.inspect_read_of(&Value::text(text), &reader, code, site),
        }
    }

    fn inspect_hosts(&mut self, &Setting { owner, code, site }: &Setting, text: &str) {
        if matches!(text, "true" | "false") {
            return;
        }
        // An unknown part before the path may end the host, or start another.
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next().unwrap_or_default();
        if text.starts_with(WILDCARD) || authority.contains(WILDCARD) {
            let trace = self.trace_of(code, site);
            self.add(PowerKind::Host, format!("{owner} reaches a host that only the plan can know"), site, trace);
        } else {
            hosts_in(text).into_iter().for_each(|host| drop(self.add_host(owner, host, code, site)));
        }
    }

    /// `code` is the expression that names the host.
    pub(super) fn add_host(&mut self, owner: &str, host: String, code: &Expr, site: &Site) -> Digest {
        let shown = if code.is_constant() { format!("`{host}`") } else { "a new host".to_owned() };
        let trace = self.trace_of_value(vec![host], code, site);
        self.add(PowerKind::Host, format!("{owner} reaches {shown}"), site, trace)
    }
}
