//! Translates the rules in another tool's file into Terrace's, and lists those that have no translation. No rule that is
//! written here asks for less approval than Terrace does by default, or than the other tool did.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::layers::{
    Catalog, Config, OtherTool, ToolFile, path,
    yaml::{entries, items, quoted, text, texts},
};

const EVERY_LAYER: &str = "**";

#[derive(Default)]
pub struct CarriedOver {
    /// Entries for `rules`, in YAML.
    pub rules: Vec<String>,
    /// The settings that have no counterpart, for people to read.
    pub left_behind: Vec<String>,
}

impl CarriedOver {
    pub fn from(files: &[ToolFile], catalog: &Catalog) -> Self {
        let folders = catalog.layers().iter().map(|layer| layer.dir.as_str()).collect();
        let mut reader = Reader { folders, ..Reader::default() };
        for file in files {
            reader.file = file.path;
            match (&file.content, file.tool) {
                (Err(why), _) => reader.leave(&format!("all of it, since it cannot be understood ({why})")),
                (Ok(content), OtherTool::Atlantis) => reader.atlantis(content),
                (Ok(content), OtherTool::Digger) => reader.digger(content),
                (Ok(content), OtherTool::Terrateam) => reader.terrateam(content),
            }
        }
        reader.finish()
    }
}

#[derive(Default)]
struct Reader<'a> {
    /// The folders of the layers.
    folders: BTreeSet<&'a str>,
    file: &'static str,
    /// The values that are asked for, by selector and key.
    settings: BTreeMap<(String, &'static str), BTreeSet<String>>,
    left_behind: BTreeSet<String>,
}

impl Reader<'_> {
    fn atlantis(&mut self, file: &Value) {
        self.automerge(&file["automerge"], "merge");
        for project in items(&file["projects"]) {
            let Some(dir) = self.folder_of(project) else { continue };
            let is_tofu = project["terraform_distribution"] == "opentofu";
            self.engine(&dir, is_tofu.then_some("tofu"), &project["terraform_version"]);
            self.requirements(&dir, &project["apply_requirements"]);
            if project["autoplan"]["enabled"] == false {
                self.leave("`autoplan.enabled: false`; Terrace plans whatever a change affects");
            }
            if let Some(name) = text(&project["workflow"]).filter(|name| file["workflows"][name].is_null()) {
                self.leave(&format!("the workflow `{name}`, which Atlantis's server defines"));
            }
            let read = "name dir workspace workflow autoplan terraform_version terraform_distribution apply_requirements \
                        execution_order_group depends_on";
            self.leave_others(project, read, "a project's ");
        }
        self.workflows(&file["workflows"]);
        self.leave_others(file, "version automerge projects workflows parallel_plan parallel_apply autodiscover", "");
    }

    fn digger(&mut self, file: &Value) {
        self.automerge(&file["auto_merge"], file["auto_merge_strategy"].as_str().unwrap_or("squash"));
        for project in items(&file["projects"]) {
            let Some(dir) = self.folder_of(project) else { continue };
            self.engine(&dir, (project["opentofu"] == true).then_some("tofu"), &Value::Null);
            self.requirements(&dir, &project["apply_requirements"]);
            let read = "name dir workspace workflow terragrunt opentofu apply_requirements include_patterns \
                        exclude_patterns depends_on layer";
            self.leave_others(project, read, "a project's ");
        }
        self.workflows(&file["workflows"]);
        self.leave_others(file, "auto_merge auto_merge_strategy projects generate_projects workflows telemetry", "");
    }

    fn terrateam(&mut self, file: &Value) {
        let strategy = file["automerge"]["merge_strategy"].as_str().filter(|strategy| *strategy != "auto");
        self.automerge(&file["automerge"]["enabled"], strategy.unwrap_or("merge"));
        let engine = &file["engine"];
        let name =
            [&engine["name"], &engine["tf_cmd"]].into_iter().find_map(|it| it.as_str().filter(|it| *it == "tofu"));
        let own_version = engine.get(if engine["name"] == "terragrunt" { "tf_version" } else { "version" });
        self.engine(EVERY_LAYER, name, own_version.unwrap_or(&file["default_tf_version"]));

        // A query's tags mean nothing to Terrace, so what is asked of some folders is asked of all.
        let checks = &file["apply_requirements"]["checks"];
        for check in items(checks).iter().chain(checks.is_object().then_some(checks)) {
            let approved = &check["approved"];
            let counts = ["count", "any_of_count"].into_iter().filter_map(|key| approved[key].as_u64());
            let count = counts.chain([items(&approved["all_of"]).len() as u64]).max().unwrap_or(0);
            if approved["enabled"] != false && count > 1 {
                self.set(EVERY_LAYER, "approvals", &count.to_string());
            }
            if check["status_checks"]["enabled"] == true {
                self.set(EVERY_LAYER, "require", "[checks_passed]");
            }
            let people = [texts(&approved["all_of"]), texts(&approved["any_of"])].concat();
            if !people.is_empty() {
                self.leave(&format!("approval by {}; name them in CODEOWNERS or under `approvers`", people.join(", ")));
            }
        }
        for policy in items(&file["access_control"]["policies"]) {
            let people = Vec::from_iter(texts(&policy["apply"]).into_iter().filter(|who| who != "*"));
            if !people.is_empty() {
                self.leave(&format!(
                    "that only {} may apply; name them in CODEOWNERS or under `approvers`",
                    people.join(", ")
                ));
            }
        }
        let hooks = entries(&file["hooks"]).flat_map(|(_, hook)| entries(hook));
        let workflows = items(&file["workflows"]).iter().flat_map(entries);
        for step in hooks.chain(workflows).flat_map(|(_, steps)| items(steps)) {
            match step["type"].as_str() {
                Some("run") => self.leave_command("a step", &texts(&step["cmd"]).join(" ")),
                Some("init" | "plan" | "apply" | "env") | None => {}
                Some(other) => self.leave(&format!("the step `{other}`")),
            }
        }
        let read = "version enabled automerge engine default_tf_version apply_requirements dirs when_modified hooks \
                    workflows create_and_select_workspace checkout_strategy parallel_runs";
        self.leave_others(file, read, "");
    }

    /// Lists the steps of Atlantis's or Digger's workflows that Terrace does not take.
    fn workflows(&mut self, workflows: &Value) {
        for (name, workflow) in entries(workflows) {
            self.leave_others(workflow, "plan apply env_vars", &format!("the workflow `{name}`'s "));
            for step in ["plan", "apply"].into_iter().flat_map(|stage| items(&workflow[stage]["steps"])) {
                let commands = [&step["run"], &step["run"]["command"], &step["multienv"], &step["env"]["command"]];
                if let Some(command) = commands.into_iter().find_map(text) {
                    self.leave_command(&format!("the workflow `{name}`"), &command);
                }
            }
        }
    }

    fn leave_command(&mut self, place: &str, commands: &str) {
        let is_engine = |line: &&str| ["terraform", "tofu", "terragrunt"].iter().any(|name| line.starts_with(name));
        let mut own = commands.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with(['#', '-']));
        if let Some(line) = own.find(|line| !is_engine(line) || line.contains(['|', '&', ';'])) {
            self.leave(&format!("{place} runs `{}`", String::from_iter(line.chars().take(200))));
        }
    }

    /// None for a project that is no layer.
    fn folder_of(&self, project: &Value) -> Option<String> {
        path::join(".", &text(&project["dir"])?).filter(|dir| self.folders.contains(&**dir) || dir.contains('*'))
    }

    fn automerge(&mut self, enabled: &Value, method: &str) {
        if *enabled == true {
            self.set(EVERY_LAYER, "automerge", &quoted(method));
        }
    }

    /// A version is Terraform's unless the file names OpenTofu.
    fn engine(&mut self, selector: &str, engine: Option<&str>, version: &Value) {
        let version = text(version).filter(|version| version != "latest");
        engine
            .or(version.as_ref().map(|_| "terraform"))
            .into_iter()
            .for_each(|name| self.set(selector, "engine", name));
        version.into_iter().for_each(|version| self.set(selector, "version", &quoted(version.trim_start_matches('v'))));
    }

    /// Terrace always asks for an approval, and always plans the merge with the base, so only `mergeable` is left.
    fn requirements(&mut self, selector: &str, requirements: &Value) {
        if texts(requirements).iter().any(|requirement| requirement == "mergeable") {
            self.set(selector, "require", "[checks_passed]");
            self.leave(
                "the reviews that `mergeable` takes from branch protection; set `approvals` if they are more than one",
            );
        }
    }

    fn set(&mut self, selector: &str, key: &'static str, value: &str) {
        self.settings.entry((selector.to_owned(), key)).or_default().insert(value.to_owned());
    }

    fn leave(&mut self, what: &str) {
        self.left_behind.insert(format!("{}: {what}", self.file));
    }

    /// Lists the keys of a mapping that are not among the `read` ones, unless they are switched off.
    fn leave_others(&mut self, mapping: &Value, read: &str, whose: &str) {
        let is_set = |value: &Value| !value.is_null() && *value != false && value["enabled"] != false;
        for (key, _) in
            entries(mapping).filter(|(key, it)| is_set(it) && !read.split_whitespace().any(|known| known == *key))
        {
            self.leave(&format!("{whose}`{key}`"));
        }
    }

    /// Makes one rule for each setting, with all the folders that it is for.
    fn finish(mut self) -> CarriedOver {
        let mut selectors_by_setting = BTreeMap::<_, Vec<_>>::new();
        for ((selector, key), values) in std::mem::take(&mut self.settings) {
            let strictest = values.iter().max_by_key(|value| value.parse::<u64>().ok());
            match strictest.filter(|_| values.len() == 1 || key == "approvals") {
                Some(value) => {
                    selectors_by_setting.entry(format!("{key}: {value}")).or_default().push(quoted(&selector))
                }
                None => self.left_behind.extend([format!("the `{key}` of `{selector}`, whose projects differ in it")]),
            }
        }
        let mut rules = Vec::new();
        for (setting, selectors) in selectors_by_setting {
            let rule = match &selectors[..] {
                [only] => format!("{{ match: {only}, {setting} }}"),
                _ => format!("{{ match: [{}], {setting} }}", selectors.join(", ")),
            };
            match Config::parse(format!("rules: [{rule}]").as_bytes()) {
                Ok(_) => rules.push(rule),
                Err(error) => self.left_behind.extend([format!("`{setting}`: {}", error.message)]),
            }
        }
        CarriedOver { rules, left_behind: Vec::from_iter(self.left_behind) }
    }
}
