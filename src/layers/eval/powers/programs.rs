//! Finds the programs that run while a layer is planned, and the data sources that read files. A program is one power,
//! described by its arguments. Each file that it names is another, so that a changed script is shown as what changed.

use super::{Files, Inspector, entries_of, site::Site, trace::Trace};
use crate::{
    common::ids::Digest,
    layers::{
        Tool,
        eval::{ScopeKind, Value},
        hcl::{Block, Expr, PathHint},
        path,
        powers::PowerKind,
    },
};

/// The data sources of well-known providers that run a program.
const PROGRAMS: [&str; 4] = ["external", "local_command", "shell_script", "toolbox_external"];
/// The data sources of well-known providers that read files, and the arguments and nested blocks that hold the paths.
const READERS: [&str; 6] =
    ["archive_file", "jsonnet_file", "local_file", "local_sensitive_file", "sops_file", "yaml_file"];
const PATH_ARGUMENTS: [&str; 3] = ["filename", "source_dir", "source_file"];
/// The engines and Terragrunt take providers, modules and backend settings from these folders as they find them.
const INSTALL_FOLDERS: [&str; 3] = [".terraform", ".terragrunt-cache", "terraform.d"];

impl Inspector<'_, '_, '_> {
    pub(super) fn inspect_data_source<'e>(
        &mut self,
        labels: &[String],
        arguments: &[(&str, &'e Expr)],
        site: &Site<'e>,
    ) {
        let [kind, name] = labels else { return };
        let source = format!("`data.{kind}.{name}`");
        // Labels are kept as they are written, and an escape in one could spell `external`.
        if PROGRAMS.contains(&kind.as_str()) || kind.contains('\\') {
            let mut with_overrides = Trace::default();
            with_overrides.refer_to(site.scope, &["data", kind, name]);
            self.add_program(&format!("the program of {source}"), arguments, site, with_overrides);
        } else if READERS.contains(&kind.as_str()) {
            for (_, path) in arguments.iter().filter(|(name, _)| PATH_ARGUMENTS.contains(name)) {
                self.inspect_read(&source, path, site);
            }
        } else if kind == "http" {
            for (_, url) in arguments.iter().filter(|(name, _)| *name == "url") {
                self.inspect_url(&source, url, site);
            }
        } else if kind == "terraform_remote_state" {
            let is_local = arguments.iter().any(|(name, value)| *name == "backend" && value.text() == Some("local"));
            for (name, config) in arguments.iter().filter(|(name, _)| *name == "config") {
                match config.get("path").filter(|_| is_local) {
                    Some(path) => self.inspect_read(&source, path, site),
                    None => self.inspect_backend(&source, name, config, site),
                }
            }
        } else {
            self.inspect_postrender(&source, arguments, site);
        }
    }

    /// A `check` block can hold data sources of its own.
    pub(super) fn inspect_check_block<'e>(&mut self, block: &'e Block, site: &Site<'e>) {
        for attribute in block.attributes.iter().filter(|attribute| attribute.name == "data") {
            for (kind, named) in attribute.value.entries() {
                for (name, body) in named.entries() {
                    let labels = [kind.to_owned(), name.to_owned()];
                    self.inspect_data_source(&labels, &body.entries(), &site.on_line(attribute.line));
                }
            }
        }
    }

    /// A resource's provisioners run only at an apply, but a test may be one.
    pub(super) fn inspect_resource<'e>(&mut self, block: &'e Block, site: &Site<'e>) {
        let resource = format!("`{}`", block.labels.join("."));
        if block.label().starts_with("helm_") {
            self.inspect_postrender(&resource, &entries_of(block), site);
        }
        if self.applied_by_tests.is_empty() || !self.is_applied_by_test(site.scope) {
            return;
        }
        for attribute in block.attributes.iter().filter(|attribute| attribute.name == "provisioner") {
            for (kind, body) in attribute.value.entries() {
                let mut trace = Trace::of([kind.to_owned()]);
                if body.contains(&|part| matches!(part, Expr::Name(name) if name == "self")) {
                    self.trace_block(site.scope, &site.file, block, &mut trace);
                }
                let what = format!("the provisioner of {resource}, which a test runs");
                self.add_program(&what, &body.entries(), &site.on_line(attribute.line), trace);
            }
        }
    }

    /// Helm passes a chart through this program when it renders one.
    fn inspect_postrender<'e>(&mut self, owner: &str, arguments: &[(&str, &'e Expr)], site: &Site<'e>) {
        for postrender in arguments.iter().filter(|(name, _)| *name == "postrender") {
            self.add_program(&format!("the `postrender` program of {owner}"), &[*postrender], site, Trace::default());
        }
    }

    /// The commands themselves come from the default branch's rules, so only the files that they name can be new.
    pub(super) fn inspect_commands_of_rules(&mut self, root: usize) {
        let (settings, folders) = (self.evaluator.settings, [self.evaluator.dir.clone()]);
        let mut commands: Vec<_> =
            settings.before_init.iter().map(|it| ("`before_init`".to_owned(), it.clone())).collect();
        for check in &settings.checks {
            if let Tool::Command(words) = &check.tool {
                commands.push((format!("the check `{}`", check.name), [&words[..], &check.args].concat()));
            }
        }
        for (rule, words) in commands {
            let command = Value::unordered(words.iter().map(|word| Value::text(word)));
            let files = self.files_named_in(&command, &folders);
            self.add_files_of_program(&Digest::of(&words), &rule, files, root);
        }
    }

    /// A run is given all files in its layer's folder, so a pull request could bring a provider's binary along.
    pub(super) fn inspect_installed_files(&mut self, root: usize) {
        let (tree, bases) = (self.evaluator.tree, self.evaluator.scopes[root].bases.clone());
        for folder in bases.iter().flat_map(|base| INSTALL_FOLDERS.map(|name| path::child(base, name))) {
            if tree.get(&folder).is_none() && !tree.is_folder(&folder) {
                continue;
            }
            let files = self.files_recorded_by(|evaluator| {
                evaluator.follow(&folder, &None).iter().for_each(|real| evaluator.follow_folder(real, &None));
            });
            let Some(first) = files.keys().next().cloned() else { continue };
            let mut trace = Trace::of(files.keys().map(|file| path::relative(&folder, file)));
            trace.write_files(files);
            let what = format!("providers or modules that are committed in `{}`", path::name(&folder));
            self.add(PowerKind::Program, what, &Site::new(root, &first, 1), trace);
        }
    }

    /// Records a program with these arguments, and the files that they name. `trace` holds what else describes it.
    pub(super) fn add_program<'e>(
        &mut self,
        what: &str,
        arguments: &[(&str, &'e Expr)],
        site: &Site<'e>,
        mut trace: Trace,
    ) {
        self.trace_arguments(arguments, site, &mut trace);
        self.generated_data.iter().for_each(|generated| trace.write(generated));
        // Terragrunt's functions put the unit's folder into commands, where a shell could read such a name as code.
        if !self.evaluator.dir.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
            trace.write(&self.evaluator.dir);
        }
        let id = self.add(PowerKind::Program, what.to_owned(), site, trace);

        // A unit's hooks run where its module does.
        let scopes = &self.evaluator.scopes;
        let root = scopes.iter().find(|scope| matches!(scope.kind, ScopeKind::Root(_)));
        let scope = &scopes[site.scope];
        let mut folders: Vec<_> = root.into_iter().chain([scope]).flat_map(|scope| scope.bases.to_vec()).collect();
        folders.extend((!self.applied_by_tests.is_empty()).then(|| scope.module.dir.clone()));
        let mut words = Vec::new();
        for (name, argument) in arguments.iter().filter(|(name, _)| !matches!(*name, "for_each" | "depends_on")) {
            let value = self.value(argument, site);
            if matches!(*name, "working_dir" | "working_directory") {
                let named = value.texts().into_iter().flat_map(|text| self.evaluator.candidate_paths(&text, &folders));
                folders = named.chain(folders.clone()).collect();
            } else {
                words.push(value);
            }
        }
        let files = self.files_named_in(&Value::unordered(words), &folders);
        let place = self.place_of(&site.file, site.line);
        self.add_files_of_program(&id, &format!("{what} in `{place}`"), files, site.scope);
    }

    fn add_files_of_program(&mut self, program: &Digest, what: &str, files: Files, scope: usize) {
        for (file, content) in files {
            let trace = Trace::of([program.to_string(), path::name(&file).to_owned(), content.to_string()]);
            self.add(PowerKind::Program, format!("a file that is used by {what}"), &Site::new(scope, &file, 1), trace);
        }
    }

    /// The files that any text within `value` names as a word of a command, and those that such scripts name in turn.
    pub(super) fn files_named_in(&mut self, value: &Value, folders: &[String]) -> Files {
        let (mut words, mut pending) = (Vec::new(), vec![value.clone()]);
        while let Some(value) = pending.pop() {
            for option in value.options() {
                match option {
                    Value::Group(_) => pending.extend(option.items()),
                    word => words.push(word.clone()),
                }
            }
        }
        self.files_recorded_by(|evaluator| {
            words.iter().for_each(|word| evaluator.follow_mentions(word, PathHint::Command, folders, &None));
        })
    }
}
