//! Defines one entry of `rules` in .terrace.yml or the server's own file, and applies it to a layer (a root module with
//! one state). A key that the rule leaves out keeps the value that the layer had.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{
    Declared, RepoPatterns,
    checks::{Command, Variables, WrittenCheck},
    entries::{GuardEntry, RoutineEntry, WindowEntry},
    forms::{List, OrShort, Text, present},
    values::{Amount, Automerge, Count, Cron, Flag, Name, Order, Person, Span, Version, Zone},
};
use crate::layers::{Engine, Layer, Mode, Requirement, Schedule, Selector, Trigger, Windows, glob::Glob, path};

/// Settings for the layers that `match` selects.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("required" = ["match"]))]
pub struct Rule {
    /// Layer names, folders, globs or environments. `"**"` selects every layer.
    #[serde(rename = "match", default, deserialize_with = "present")]
    pub(in crate::layers) selectors: Option<List<Text<Selector>>>,
    /// Only in the server's own file, where a rule needs no `match`.
    #[schemars(skip)]
    #[serde(default, deserialize_with = "present")]
    pub(super) repos: Option<Spanned<RepoPatterns>>,
    /// By default from the repository's pin files, else its lock file, else the server's choice.
    engine: Option<Engine>,
    /// The engine's version, such as `1.11.5`.
    version: Option<Text<Version>>,
    /// Files from the layer's folder (with a leading `/`, from the repository's root), or `key=value`.
    /// `{environment}` and `{dir}` are filled in.
    backend_config: Option<List<Text<Name>>>,
    /// Files from the layer's folder (with a leading `/`, from the repository's root). `{environment}` and `{dir}` are
    /// filled in.
    var_files: Option<List<Text<Name>>>,
    /// The engine's workspace. `{environment}` and `{dir}` are filled in.
    workspace: Option<Text<Name>>,
    /// Globs, from the repository's root, of files that the layer reads and discovery cannot see. `{environment}` and
    /// `{dir}` are filled in.
    inputs: Option<List<Text<Glob>>>,
    /// Environment variables for runs.
    env: Option<Variables>,
    /// Commands to run in the layer's folder before `init`.
    before_init: Option<Vec<Command>>,
    /// Commands to run in the layer's folder after an apply. One that fails only warns.
    after_apply: Option<Vec<Command>>,
    /// Lower numbers apply first within an environment. By default, the number that the folder's name starts with.
    #[schemars(with = "Option<i64>")]
    order: Option<Text<Order>>,
    /// The layers that apply before this one.
    pub(in crate::layers) after: Option<List<Text<Selector>>>,
    /// The branch that the layer deploys from. By default, the default branch.
    branch: Option<Text<Name>>,
    /// What may start an apply. `approval` by default.
    apply: Option<Trigger>,
    /// How many people must approve. 1 by default; 0 also waives CODEOWNERS.
    #[schemars(with = "Option<u32>")]
    approvals: Option<Text<Count>>,
    /// `@login` or `@org/team`. One of them must be among those who approve.
    approvers: Option<List<Text<Person>>>,
    /// What some changes need on top of all else. The guards of all rules that match add up.
    guards: Option<Vec<GuardEntry>>,
    /// The changes that need no approval, if a plan has no others.
    routine: Option<Vec<RoutineEntry>>,
    /// When an apply may start. By default, at any time.
    windows: Option<Vec<WindowEntry>>,
    /// Whether those who wrote a change may approve it. False by default.
    #[schemars(with = "Option<bool>")]
    self_approval: Option<Text<Flag>>,
    /// Whether a plan that could run, read or reach something new waits for a second person. True by default.
    #[schemars(with = "Option<bool>")]
    go_ahead: Option<Text<Flag>>,
    /// What else must hold before an apply.
    require: Option<List<Requirement>>,
    /// People and teams to ask for a review, besides the owners whose approval is missing.
    reviewers: Option<List<Text<Person>>>,
    /// Whether each layer of a pull request also gets an issue to approve in. False by default.
    #[schemars(with = "Option<bool>")]
    approval_issue: Option<Text<Flag>>,
    /// Whether a public repository shows plans, errors and logs to everyone, and not only to its writers. False by default.
    #[schemars(with = "Option<bool>")]
    public_plans: Option<Text<Flag>>,
    /// Whether a slow plan first shows what a plan without the refresh finds. True by default.
    #[schemars(with = "Option<bool>")]
    preview: Option<Text<Flag>>,
    /// The GitHub environment that records applies, and whose reviewers must approve. `{environment}` and `{dir}` are
    /// filled in.
    github_environment: Option<Text<Name>>,
    /// How to merge a pull request once everything is applied. False by default.
    #[schemars(with = "serde_json::Value", default, extend("enum" = ["merge", "squash", "rebase", false]))]
    automerge: Option<Text<Automerge>>,
    /// What plans do. `normal` by default.
    mode: Option<Mode>,
    /// What judges each plan. `[fmt, validate]` by default.
    checks: Option<List<OrShort<WrittenCheck>>>,
    /// A larger increase in monthly cost, or no estimate, blocks the layer.
    #[schemars(with = "Option<f64>")]
    max_monthly_increase: Option<Text<Amount>>,
    /// When to look for drift: a cron schedule in UTC, or `false` to undo an earlier rule's.
    drift: Option<OrShort<Drift>>,
    /// An older plan is renewed before it is applied. `24h` by default, or `5m` if it holds a token that expires.
    max_plan_age: Option<Text<Span>>,
    /// The time limit of one run. `1h` by default.
    timeout: Option<Text<Span>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "Zoned")]
#[schemars(with = "Zoned")]
struct Drift(Option<Schedule>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Zoned {
    /// Five fields, or six with seconds first.
    cron: Text<Cron>,
    /// Such as `Europe/Paris`. UTC by default.
    time_zone: Option<Text<Zone>>,
}

impl From<Zoned> for Drift {
    fn from(zoned: Zoned) -> Self {
        Self(Some(Schedule {
            cron: zoned.cron.0.0,
            time_zone: zoned.time_zone.map_or(chrono_tz::UTC, |zone| zone.0.0),
        }))
    }
}

impl FromStr for Drift {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(if text == "false" { Self(None) } else { Zoned { cron: Text(text.parse()?), time_zone: None }.into() })
    }
}

impl Rule {
    /// Whether a rule of the server's own file is for this `owner/name`.
    pub fn covers(&self, repository: &str) -> bool {
        self.repos.as_ref().is_none_or(|repos| repos.value.matches(repository))
    }

    /// Every pattern in the rule.
    pub(super) fn globs(&self) -> impl Iterator<Item = &Glob> {
        let selectors = self.selectors.iter().chain(&self.after).flat_map(|list| list.iter());
        selectors
            .filter_map(|selector| selector.glob())
            .chain(self.inputs.iter().flat_map(|list| list.iter().map(|it| &it.0)))
    }

    /// Roughly the bytes of text that the rule gives each layer that it matches.
    pub(in crate::layers) fn size(&self) -> usize {
        // Most keys of a rule are absent, and its patterns are not copied.
        let copied = Self { selectors: None, after: None, inputs: None, ..self.clone() };
        format!("{copied:?}").split(", ").filter(|key| !key.ends_with(": None")).map(str::len).sum()
    }

    pub(in crate::layers) fn asks_for_approval(&self) -> bool {
        self.approvals.as_ref().is_some_and(|count| count.0.0 > 0)
            || self.approvers.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub(in crate::layers) fn has_routine(&self) -> bool {
        self.routine.is_some()
    }

    pub(in crate::layers) fn has_inputs(&self) -> bool {
        self.inputs.is_some()
    }

    pub(in crate::layers) fn matches(&self, layer: &Layer) -> bool {
        self.selectors.as_ref().is_none_or(|selectors| selectors.iter().any(|selector| selector.matches(layer)))
    }

    /// Whether the rule says which var files or which workspace the layer has. `is_one_of_several` is for a layer that is
    /// one of its folder's environments, where a backend config says as much.
    pub(in crate::layers) fn settles(&self, layer: &Layer, is_one_of_several: bool) -> bool {
        // Such a rule waits for environments to be found.
        let is_usable = |name: &Text<Name>| layer.environment.is_some() || !name.0.0.contains("{environment}");
        let gives_flags = |(name, value): (&String, &String)| {
            name == "TF_WORKSPACE" || (name.starts_with("TF_CLI_ARGS") && value.contains("-var-file"))
        };
        self.var_files.as_ref().is_some_and(|files| files.iter().all(is_usable))
            || self.workspace.as_ref().is_some_and(is_usable)
            || (is_one_of_several && self.backend_config.is_some())
            || self.env.as_ref().is_some_and(|env| env.0.iter().any(gives_flags))
    }

    /// The rule's `inputs` globs, with the layer's `{dir}` and `{environment}` filled in. None if the rule has no
    /// `inputs`.
    pub(in crate::layers) fn inputs_of(&self, layer: &Layer) -> Option<Vec<Glob>> {
        let (dir, environment) = (globset::escape(&layer.dir), layer.environment.as_deref().map(globset::escape));
        let placeholders = Placeholders { dir, environment };
        let fill = |glob: &Text<Glob>| match placeholders.fill(&glob.to_string()) {
            filled if filled == glob.to_string() => Some(glob.0.clone()),
            filled => filled.parse().ok(),
        };
        Some(self.inputs.as_ref()?.iter().filter_map(fill).collect())
    }

    /// Writes the rule's keys into the layer, except `inputs` and `after`, which need the repository's files and the
    /// other layers.
    pub(in crate::layers) fn apply_to(&self, layer: &mut Layer) {
        let placeholders = Placeholders::new(layer);
        let people = |list: &List<Text<Person>>| list.iter().map(|person| person.0.0.clone()).collect();
        let commands = |list: &Vec<Command>| list.iter().map(|command| command.0.clone()).collect();

        set(&mut layer.order, &self.order, |order| Some(order.0.0));

        let settings = &mut layer.settings;
        set(&mut settings.engine, &self.engine, |engine| Some(*engine));
        set(&mut settings.version, &self.version, |version| Some(version.0.0.clone()));
        set(&mut settings.backend_config, &self.backend_config, |files| placeholders.files(files));
        set(&mut settings.var_files, &self.var_files, |files| placeholders.files(files));
        set(&mut settings.workspace, &self.workspace, |name| placeholders.text(name));
        set(&mut settings.env, &self.env, |variables| variables.0.clone());
        set(&mut settings.before_init, &self.before_init, commands);
        set(&mut settings.after_apply, &self.after_apply, commands);
        set(&mut settings.mode, &self.mode, |mode| *mode);
        set(&mut settings.checks, &self.checks, |checks| checks.iter().map(|check| check.0.0.clone()).collect());
        set(&mut settings.timeout, &self.timeout, |span| span.0.0);

        let rules = &mut layer.rules;
        set(&mut rules.branch, &self.branch, |name| Some(name.0.0.trim_start_matches("refs/heads/").to_owned()));
        set(&mut rules.apply, &self.apply, |trigger| *trigger);
        set(&mut rules.approvals, &self.approvals, |count| count.0.0);
        set(&mut rules.approvers, &self.approvers, people);
        rules.guards.extend(self.guards.iter().flatten().map(|guard| guard.0.clone()));
        set(&mut rules.routine, &self.routine, |entries| entries.iter().map(|entry| entry.0.clone()).collect());
        set(&mut rules.windows, &self.windows, |entries| Windows(entries.iter().map(WindowEntry::window).collect()));
        set(&mut rules.self_approval, &self.self_approval, |flag| flag.0.0);
        set(&mut rules.go_ahead, &self.go_ahead, |flag| flag.0.0);
        set(&mut rules.require, &self.require, |list| list.to_vec());
        set(&mut rules.reviewers, &self.reviewers, people);
        set(&mut rules.approval_issue, &self.approval_issue, |flag| flag.0.0);
        set(&mut rules.public_plans, &self.public_plans, |flag| flag.0.0);
        set(&mut rules.preview, &self.preview, |flag| flag.0.0);
        set(&mut rules.github_environment, &self.github_environment, |name| placeholders.text(name));
        set(&mut rules.automerge, &self.automerge, |method| method.0.0);
        set(&mut rules.max_monthly_increase, &self.max_monthly_increase, |amount| Some(amount.0.0));
        set(&mut rules.drift, &self.drift, |drift| drift.0.0.clone());
        set(&mut rules.max_plan_age, &self.max_plan_age, |span| Some(span.0.0));
    }
}

impl Declared {
    pub fn apply_to(&self, layer: &mut Layer) {
        let placeholders = Placeholders::new(layer);
        layer.settings.workspace = self.workspace.as_ref().and_then(|name| placeholders.text(name));
        layer.settings.var_files = placeholders.files(&self.var_files);
        layer.settings.backend_config = placeholders.files(&self.backend_config);
    }
}

/// Replaces `setting` with the converted value, if the rule has written one.
fn set<W, T>(setting: &mut T, written: &Option<W>, value: impl FnOnce(&W) -> T) {
    if let Some(written) = written {
        *setting = value(written);
    }
}

/// Fills in `{environment}` and `{dir}`.
struct Placeholders {
    dir: String,
    environment: Option<String>,
}

impl Placeholders {
    fn new(layer: &Layer) -> Self {
        Self { dir: layer.dir.clone(), environment: layer.environment.clone() }
    }

    fn fill(&self, text: &str) -> String {
        text.replace("{environment}", self.environment.as_deref().unwrap_or_default()).replace("{dir}", &self.dir)
    }

    fn text(&self, name: &Name) -> Option<String> {
        Some(self.fill(&name.0)).filter(|text| !text.is_empty())
    }

    /// Fills in the names, and makes each that starts with `/` relative to the layer's folder, where the engine runs.
    fn files(&self, names: &[Text<Name>]) -> Vec<String> {
        let from_dir = |file: String| match file.starts_with('/') {
            true => path::relative(&self.dir, &file),
            false => file,
        };
        names.iter().filter_map(|name| self.text(name)).map(from_dir).collect()
    }
}
