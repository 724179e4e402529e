//! Finds the providers that a module needs: those that it requires, and those that its blocks imply.

use std::collections::HashSet;

use super::{Inspector, blocks_of, site::Site, trace::Trace};
use crate::layers::{
    hcl::{Block, Expr, Format},
    path,
    powers::{PowerKind, is_harmless_provider, provider_address},
};

impl Inspector<'_, '_, '_> {
    pub(super) fn inspect_providers(&mut self, scope: usize) {
        let module = self.module(scope);
        // The names of the providers that are recorded.
        let mut names = HashSet::new();
        for (file, block) in blocks_of(&module).filter(|(_, block)| block.kind == "terraform") {
            for list in block.attributes.iter().filter(|attribute| attribute.name == "required_providers") {
                let site = Site::new(scope, file, list.line);
                for (name, entry) in list.value.entries().into_iter().filter(|(name, _)| *name != "//") {
                    names.insert(name);
                    let is_plain = match entry {
                        Expr::Object(entries) => entries.iter().all(|(key, _)| key.text().is_some()),
                        version => version.text().is_some(),
                    };
                    match entry.get("source").map_or(Some(name), Expr::text).filter(|_| is_plain) {
                        Some(source) => self.add_provider(source, &site),
                        None => self.add_unknown("a provider whose source is not plain text", entry, &site),
                    }
                }
            }
        }
        for (file, block) in blocks_of(&module) {
            for name in providers_used_by(block) {
                if !name.is_empty() && names.insert(name) {
                    self.add_provider(name, &Site::new(scope, file, block.line));
                }
            }
        }
    }

    pub(super) fn note_locked_providers(&mut self, root: usize) {
        for base in self.evaluator.scopes[root].bases.clone().iter() {
            let file = path::child(base, ".terraform.lock.hcl");
            if self.evaluator.tree.file(&file).is_some() {
                let lock = self.evaluator.sources.parse(&file, Format::Hcl);
                let providers = lock.blocks.iter().filter(|block| block.kind == "provider");
                let ids = providers.map(|block| PowerKind::Provider.id_of([provider_address(block.label())]));
                self.analysis.locked_providers.extend(ids);
            }
        }
    }

    fn add_provider(&mut self, source: &str, site: &Site) {
        let address = provider_address(source);
        if !is_harmless_provider(&address) {
            self.add(PowerKind::Provider, format!("the provider `{address}`"), site, Trace::of([address]));
        }
    }
}

/// The local names of the providers.
fn providers_used_by(block: &Block) -> Vec<&str> {
    match block.kind.as_str() {
        "provider" => vec![block.label()],
        "resource" | "data" | "ephemeral" | "action" => vec![provider_of(block.label(), block.get("provider"))],
        "import" => Vec::from_iter(block.get("provider").and_then(first_name)),
        "check" => {
            let sources = block.all("data").flat_map(Expr::entries);
            let named =
                sources.flat_map(|(kind, named)| named.entries().into_iter().map(move |(_, body)| (kind, body)));
            named.map(|(kind, body)| provider_of(kind, body.get("provider"))).collect()
        }
        _ => Vec::new(),
    }
}

/// The provider that a block's `provider` argument chooses, or else the one that its type starts with.
fn provider_of<'a>(kind: &'a str, chosen: Option<&'a Expr>) -> &'a str {
    chosen.and_then(first_name).or(kind.split('_').next()).unwrap_or(kind)
}

/// The `aws` of `aws.west`, which JSON gives as a string.
fn first_name(reference: &Expr) -> Option<&str> {
    match reference {
        Expr::Name(name) => Some(name),
        Expr::Steps(start, _) => first_name(start),
        Expr::Text(text) => text.split(['.', '[']).next(),
        _ => None,
    }
}
