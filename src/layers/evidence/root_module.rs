//! What a root module's code asks of its var files and backend files: the variables that it declares, and the settings
//! that its `backend` block leaves out.

use std::{collections::BTreeSet, rc::Rc};

use super::label::Label;
use crate::layers::{
    backend_keys, environments,
    hcl::{Format, TOP},
    module::{Module, is_automatic_var_file},
    path,
    sources::Sources,
};

/// The names that a var file or backend file sets.
pub type Keys = BTreeSet<String>;

pub struct RootModule {
    pub module: Rc<Module>,
    /// The words of the root's folder.
    pub label: Label,
    /// The type of the backend. Empty if there is none.
    pub backend: String,
    /// The settings that the backend needs, and that its block lacks.
    pub lacking: Vec<&'static str>,
    /// Those, and the optional settings that the block leaves for a backend file to give.
    pub open: Vec<&'static str>,
}

impl RootModule {
    pub fn new(module: Rc<Module>) -> Self {
        let backend = module.backend();
        let kind = backend.as_ref().map_or("", |backend| backend.kind).to_owned();
        let is_unset = |key: &&str| {
            backend.as_ref().and_then(|backend| backend.settings.get(key)).is_none_or(|it| it.text() == Some(""))
        };
        let lacking: Vec<_> = backend_keys::required(&kind).iter().copied().filter(is_unset).collect();
        let open = lacking.iter().chain(backend_keys::optional(&kind)).copied().filter(is_unset).collect();
        Self { label: Label::of(&module.dir), backend: kind, lacking, open, module }
    }

    pub fn dir(&self) -> &str {
        &self.module.dir
    }

    /// The environment that the root's folder names, as in `envs/prod/app`.
    pub fn environment(&self) -> Option<Label> {
        environments::from_path(self.dir()).map(Label::of)
    }

    /// How many of the keys are variables of the module.
    pub fn declared_among(&self, keys: &Keys) -> usize {
        keys.iter().filter(|key| self.declares(key)).count()
    }

    pub fn declares(&self, variable: &str) -> bool {
        self.module.index_of(&format!("variable.{variable}")).is_some()
    }

    /// The variables that have no default.
    pub fn required_variables(&self) -> Keys {
        let variables = self.module.of_kind("variable").map(|(_, block)| block);
        variables.filter(|block| block.get("default").is_none()).map(|block| block.label().to_owned()).collect()
    }

    /// The var files that the engine reads unasked.
    pub fn automatic_var_files<'t>(&self, sources: &Sources<'t>) -> Vec<&'t str> {
        sources.tree.children(self.dir()).filter(|file| is_automatic_var_file(path::name(file))).collect()
    }

    /// Whether the code alone leads to no state, so that the root cannot have been deployed as it stands. The address
    /// of an `http` or `pg` backend mostly comes from the server.
    pub fn names_no_state(&self) -> bool {
        let has_several_workspaces = self.module.backend().is_some_and(|backend| backend.has_several_workspaces());
        self.backend.is_empty()
            || has_several_workspaces
            || (!self.lacking.is_empty() && !matches!(&*self.backend, "http" | "pg"))
    }

    /// Whether the code or the backend block shows that the root is deployed to workspaces.
    pub fn expects_workspaces(&self) -> bool {
        let has_prefix = self.module.backend().is_some_and(|it| it.settings.get("workspace_key_prefix").is_some());
        (has_prefix || self.module.uses_workspace) && !self.names_workspace()
    }

    /// Whether the backend block itself names the one workspace, as a `cloud` block may.
    pub fn names_workspace(&self) -> bool {
        self.module.backend().is_some_and(|backend| backend.names_workspace())
    }
}

/// The names that a var file sets. None if the file cannot be read, as when it is encrypted.
pub fn variables_in(file: &str, sources: &mut Sources<'_>) -> Option<Keys> {
    keys_in(file, if file.ends_with(".json") { Format::Json } else { Format::Hcl }, sources)
}

/// The names that a backend file sets. None for any other kind of file.
pub fn settings_in(file: &str, sources: &mut Sources<'_>) -> Option<Keys> {
    keys_in(file, if file.ends_with(".json") { Format::Json } else { Format::BackendConfig }, sources)
}

fn keys_in(file: &str, format: Format, sources: &mut Sources<'_>) -> Option<Keys> {
    let source = sources.parse(file, format);
    let mut keys = Keys::new();
    match source.value() {
        Some(json) => keys.extend(json.entries().into_iter().map(|(key, _)| key.to_owned())),
        None => {
            for block in &source.blocks {
                // The engines refuse a file with a reference or a labelled block.
                if !block.labels.is_empty() || !block.attributes.iter().all(|it| it.value.is_value()) {
                    return None;
                }
                match &*block.kind {
                    TOP => keys.extend(block.attributes.iter().map(|attribute| attribute.name.clone())),
                    kind => keys.extend([kind.to_owned()]),
                }
            }
        }
    }
    source.problem.is_none().then_some(keys)
}
