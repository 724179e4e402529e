//! Writes a case out: its files, its environment and its rule.

use std::{collections::BTreeMap, fmt};

use serde_json::json;

use super::{
    case::{Case, Role, Source, Unit, VarFiles, Variable, Workspace},
    values::Value,
};
use crate::kit::{
    files::Entry,
    hcl::{self, quoted},
    prelude::*,
};

pub const WORKSPACE: &str = "blue";
/// The two sides have the same files, and each gives the backend its own database by `PG_CONN_STR`.
pub const BACKEND: &str = "terraform {\n  backend \"pg\" {}\n}\n";
/// Each side has its own folder, so only what does not depend on that is compared. `folder` must not change, though.
const PATHS: &str = r#"resource "terraform_data" "paths" {
  input = [
    file("${path.module}/note.txt"),
    file(abspath("note.txt")),
    fileexists("${path.cwd}/note.txt"),
    abspath(path.root) == path.cwd,
  ]
}

resource "terraform_data" "folder" {
  input = [path.cwd, abspath(path.module)]
}
"#;

impl Case {
    /// Holds all of the case's files.
    fn name(&self) -> String {
        format!("case{}", self.seed)
    }

    pub fn dir(&self) -> String {
        format!("{}/live", self.name())
    }

    /// As the summary shows it.
    pub fn layer(&self) -> String {
        if self.var_files == VarFiles::Discovered { format!("{}:prod", self.dir()) } else { self.dir() }
    }

    pub fn workspace_name(&self) -> &'static str {
        if self.workspace == Workspace::Default { "default" } else { WORKSPACE }
    }

    /// The var files that a person names, in order.
    pub fn named_var_files(&self) -> [&'static str; 2] {
        match self.var_files {
            VarFiles::Discovered => ["env/common.tfvars", "env/prod.tfvars.json"],
            VarFiles::ByRule => ["sizes.tfvars", "../shared values.tfvars.json"],
        }
    }

    pub fn rule(&self) -> serde_json::Value {
        // The code is not aligned as `fmt` wants it.
        let mut rule = json!({"match": self.dir(), "engine": self.toolchain.engine.program(), "checks": [], "env": self.env_rule()});
        // The cases are about what runs do, and some have a module whose source only the plan can know.
        rule["go_ahead"] = json!(false);
        if self.var_files == VarFiles::ByRule {
            rule["var_files"] = json!(self.named_var_files());
        }
        if self.workspace != Workspace::Default {
            rule["workspace"] = json!(WORKSPACE);
        }
        // Terrace cannot see which module these sources choose, and its manual asks for a rule then.
        let is_unseen = |source| self.values_from(source).iter().any(|(name, _)| *name == "flavour");
        if [Source::Credentials, Source::CliArgs, Source::UnitArguments].into_iter().any(is_unseen) {
            rule["inputs"] = json!([format!("{}/**", self.name())]);
        }
        rule
    }

    pub fn env_rule(&self) -> BTreeMap<String, String> {
        let mut env = self.tf_vars(Source::EnvRule);
        let flag = |(name, value): (&str, &Value)| format!("-var '{name}={}'", value.word().replace('\'', r#"'"'"'"#));
        let flags = Vec::from_iter(self.values_from(Source::CliArgs).into_iter().map(flag)).join(" ");
        if !flags.is_empty() {
            env.extend(self.commands_with_variables().iter().map(|it| (format!("TF_CLI_ARGS_{it}"), flags.clone())));
        }
        env
    }

    pub fn tf_vars(&self, source: Source) -> BTreeMap<String, String> {
        self.values_from(source).into_iter().map(|(name, value)| (format!("TF_VAR_{name}"), value.word())).collect()
    }

    /// Whether `init` needs the variables.
    pub fn evaluates_early(&self) -> bool {
        self.variables.iter().any(|it| it.role.is_needed_by_init())
    }

    fn commands_with_variables(&self) -> &'static [&'static str] {
        if self.evaluates_early() { &["init", "plan", "apply"] } else { &["plan", "apply"] }
    }

    /// `revision` is an output, so that each revision has something to apply.
    pub fn files(&self, revision: u32) -> Files {
        let [first, second] = self.named_var_files();
        let var_files = [
            (Source::Tfvars, "terraform.tfvars"),
            (Source::TfvarsJson, "terraform.tfvars.json"),
            (Source::AutoTfvars, "z.auto.tfvars"),
            (Source::AutoTfvarsJson, "a.auto.tfvars.json"),
            (Source::UnitRequiredFile, "required.tfvars"),
            (Source::UnitOptionalFile, "optional.tfvars"),
        ];
        let var_files = var_files.into_iter().filter(|(source, _)| !self.values_from(*source).is_empty());
        let var_files = var_files.chain([(Source::FirstVarFile, first), (Source::SecondVarFile, second)]);
        let mut files: Files = var_files.map(|(source, name)| self.var_file(source, name)).collect();

        let has_source = self.unit.is_some_and(|unit| unit.has_source);
        let root = if has_source { format!("{}/modules/service", self.name()) } else { self.dir() };
        files = files + self.root_module(&root, revision);
        if !self.unit.is_some_and(|unit| unit.generates_backend) {
            files = files + file(&format!("{root}/backend.tf"), BACKEND);
        }
        files + self.unit.map(|unit| self.unit_files(unit)).unwrap_or_default()
    }

    /// Alters an input of the layer, and nothing that it does.
    pub fn remark(&self) -> Files {
        file(&format!("{}/remark.tf", self.dir()), "# Only a remark.\n")
    }

    fn var_file(&self, source: Source, name: &str) -> Files {
        let values = self.values_from(source).into_iter();
        let text = if name.ends_with(".json") {
            let entries = Vec::from_iter(values.map(|(name, value)| format!("\"{name}\": {}", value.json())));
            format!("{{{}}}\n", entries.join(", "))
        } else {
            values.map(|(name, value)| format!("{name} = {}\n", value.hcl())).collect()
        };
        file(&joined(&self.dir(), name), text)
    }

    fn root_module(&self, root: &str, revision: u32) -> Files {
        let mut blocks = vec![hcl::output("revision", &format!("\"{revision} in ${{terraform.workspace}}\""))];
        let mut files = Files::default();
        // Terragrunt copies only the unit's folder and its source.
        let modules = if self.unit.is_some() { "./modules" } else { "../modules" };
        let module = |name: &str| hcl::module(&joined(root, &format!("{modules}/{name}")), name);
        for variable in &self.variables {
            blocks.push(self.declaration(variable));
            let (name, value) = (&variable.name, format!("var.{}", variable.name));
            match variable.role {
                Role::Plain | Role::Sensitive => {
                    blocks.push(hcl::resource(name, &format!("{{ value = {value} }}")));
                    // As text too, since a JSON reader rounds long numbers.
                    blocks.push(hcl::output(name, &format!("jsonencode({value})\n  sensitive = true")));
                }
                Role::Ephemeral => blocks.push(records(name, revision)),
                Role::ChoosesModule => {
                    blocks.push(hcl::uses("chosen", &format!("{modules}/${{{value}}}")));
                    files = files + module("sweet") + module("sour");
                }
                Role::EncryptionKey => {
                    blocks.push(hcl::encryption(self.encrypted).replace(&hcl::variable(name), ""));
                    blocks.push(records(name, revision));
                }
            }
        }
        if self.has_module {
            blocks.push(hcl::uses("fixed", &format!("{modules}/fixed")));
            files = files + module("fixed");
        }
        if self.uses_paths {
            blocks.push(PATHS.to_owned());
            files = files + file(&format!("{root}/note.txt"), format!("Revision {revision}\n"));
        }
        files + file(&format!("{root}/main.tf"), blocks.join("\n"))
    }

    fn declaration(&self, variable: &Variable) -> String {
        let mut lines = vec![format!("type = {}", variable.kind.constraint())];
        lines.extend(variable.value_from(Source::Default).map(|value| format!("default = {}", value.hcl())));
        match variable.role {
            Role::Sensitive => lines.push("sensitive = true".to_owned()),
            Role::Ephemeral => lines.push("ephemeral = true".to_owned()),
            Role::ChoosesModule if !self.toolchain.engine.is_tofu() => lines.push("const = true".to_owned()),
            _ => {}
        }
        format!("variable \"{}\" {{\n  {}\n}}\n", variable.name, lines.join("\n  "))
    }

    fn unit_files(&self, unit: Unit) -> Files {
        let mut terraform = self.extra_arguments(unit);
        if unit.has_source {
            terraform += "  source = \"${get_terragrunt_dir()}/../modules/service\"\n";
        }
        let inputs = self.values_from(Source::UnitInputs).into_iter();
        let inputs: String = inputs.map(|(name, value)| format!("  {name} = {}\n", value.hcl())).collect();
        let mut settings = format!("terraform {{\n{terraform}}}\n\ninputs = {{\n{inputs}}}\n");
        if unit.generates_backend {
            settings += &format!(
                "\ngenerate \"backend\" {{\n  path = \"backend.tf\"\n  if_exists = \"overwrite\"\n  contents = {}\n}}\n",
                quoted(BACKEND)
            );
        }
        let own = format!("{}/terragrunt.hcl", self.dir());
        if unit.has_include {
            file(&own, "include \"root\" {\n  path = find_in_parent_folders(\"root.hcl\")\n}\n")
                + file(&format!("{}/root.hcl", self.name()), settings)
        } else {
            file(&own, settings)
        }
    }

    fn extra_arguments(&self, unit: Unit) -> String {
        let flag = |(name, value): (&str, &Value)| {
            let assignment = format!("{name}={}", value.word());
            if unit.has_two_word_flags {
                format!("\"-var\", {}", quoted(&assignment))
            } else {
                quoted(&format!("-var={assignment}"))
            }
        };
        let arguments = Vec::from_iter(self.values_from(Source::UnitArguments).into_iter().map(flag)).join(", ");
        let has_required_file = !self.values_from(Source::UnitRequiredFile).is_empty();
        format!(
            r#"  extra_arguments "variables" {{
    commands = {commands:?}
    arguments = [{arguments}]
    required_var_files = [{required}]
    optional_var_files = ["${{get_terragrunt_dir()}}/optional.tfvars"]
  }}
"#,
            commands = self.commands_with_variables(),
            required = if has_required_file { "\"required.tfvars\"" } else { "" },
        )
    }
}

/// All that it takes to understand a failure, and to repeat it.
impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "=== DIFFERENTIAL_SEED={} make differential", self.seed)?;
        writeln!(out, "{:?}, workspace {:?}", self.toolchain, self.workspace)?;
        writeln!(out, "rule: {}\ncredentials: {:?}", self.rule(), self.tf_vars(Source::Credentials))?;
        for (path, entry) in self.files(1).0 {
            if let Entry::File(text) = entry {
                write!(out, "--- {path}\n{}", String::from_utf8_lossy(&text))?;
            }
        }
        Ok(())
    }
}

/// `relative` may start with one `./` or `../`.
fn joined(dir: &str, relative: &str) -> String {
    match (relative.strip_prefix("../"), dir.rsplit_once('/')) {
        (Some(rest), Some((parent, _))) => format!("{parent}/{rest}"),
        _ => format!("{dir}/{}", relative.trim_start_matches("./")),
    }
}

/// A resource that writes the value that a variable has during the apply to a file in the folder `RECORDS`.
fn records(variable: &str, revision: u32) -> String {
    format!(
        r#"resource "terraform_data" "{variable}" {{
  triggers_replace = {revision}

  provisioner "local-exec" {{
    command = "printenv VALUE > $RECORDS/{variable}"
    environment = {{ VALUE = var.{variable} }}
  }}
}}
"#
    )
}
