//! Defines the settings of a layer (a root module with one state) as they stand after every matching rule of
//! .terrace.yml and the server has been applied. `RunSettings` shape the plan, and `Rules` say who may apply it and
//! when.

use std::{collections::BTreeMap, time::Duration};

use chrono::{DateTime, SubsecRound, Utc};
use croner::{
    Cron,
    errors::CronError,
    parser::{CronParser, Seconds, Year},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ChangePattern, Guard, Windows};
use crate::owners::Owner;

/// The settings that shape a plan. A saved plan no longer fits once any of them changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunSettings {
    /// None leaves the choice to pin files, the lock file and the server. A Terragrunt unit has `Terragrunt`.
    pub engine: Option<Engine>,
    /// The engine that Terragrunt runs, if a rule names one. `version` is then that engine's version.
    #[serde(default)]
    pub wrapped_engine: Option<Engine>,
    pub version: Option<String>,
    /// `key=value`, or a file relative to the layer's folder.
    pub backend_config: Vec<String>,
    /// Relative to the layer's folder.
    pub var_files: Vec<String>,
    pub workspace: Option<String>,
    pub env: BTreeMap<String, String>,
    /// The commands to run before `init`, each as a program and its arguments. `after_apply` has the same form.
    pub before_init: Vec<Vec<String>>,
    pub after_apply: Vec<Vec<String>>,
    pub mode: Mode,
    pub checks: Vec<Check>,
    pub timeout: Duration,
}

impl RunSettings {
    /// Whether both give the code the same values and the same state: var files, backend config, workspace and
    /// `TF_VAR_` variables.
    pub fn feed_the_same(&self, other: &Self) -> bool {
        let is_value = |(name, _): &(&String, &String)| name.starts_with("TF_VAR_");
        (&self.var_files, &self.backend_config, &self.workspace)
            == (&other.var_files, &other.backend_config, &other.workspace)
            && self.env.iter().filter(is_value).eq(other.env.iter().filter(is_value))
    }
}

/// The settings that say who applies a plan, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The branch that the layer deploys from. None is the default branch.
    pub branch: Option<String>,
    pub apply: Trigger,
    pub approvals: u32,
    pub approvers: Vec<Owner>,
    pub guards: Vec<Guard>,
    pub routine: Vec<ChangePattern>,
    pub windows: Windows,
    pub self_approval: bool,
    /// Whether a plan with new powers waits for a second person.
    pub go_ahead: bool,
    pub require: Vec<Requirement>,
    pub reviewers: Vec<Owner>,
    pub approval_issue: bool,
    /// Whether a public repository shows everyone the values in the layer's plans, errors and logs.
    pub public_plans: bool,
    /// Whether a slow plan first shows what a plan without the refresh finds.
    pub preview: bool,
    pub github_environment: Option<String>,
    pub automerge: Option<MergeMethod>,
    pub max_monthly_increase: Option<f64>,
    pub drift: Option<Schedule>,
    /// How old a plan may be when it is applied. None is a day, or five minutes if the plan holds a token that expires.
    pub max_plan_age: Option<Duration>,
    pub pools: LayerPools,
}

/// The pools whose runners take a layer's plans and its applies. None stands for the workers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LayerPools {
    pub plan: Option<String>,
    pub apply: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Tofu,
    Terraform,
    Terragrunt,
}

/// The file in which asdf and mise pin the versions of several programs.
pub const TOOL_VERSIONS: &str = ".tool-versions";

impl Engine {
    pub const ALL: [Self; 3] = [Self::Tofu, Self::Terraform, Self::Terragrunt];

    /// The engine's name in version managers.
    pub fn project(self) -> &'static str {
        match self {
            Self::Tofu => "opentofu",
            Self::Terraform => "terraform",
            Self::Terragrunt => "terragrunt",
        }
    }

    pub fn pin_file(self) -> String {
        format!(".{}-version", self.project())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Normal,
    Destroy,
    RefreshOnly,
}

/// What may start an apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    /// A comment or the merge, whichever comes first.
    #[default]
    Approval,
    /// Nothing before the merge.
    Merge,
    /// A comment after the merge.
    Manual,
    /// Nothing: the layer is only planned.
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Requirement {
    LinkedIssue,
    ResolvedThreads,
    ChecksPassed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
}

/// A linter, test or other tool that runs with a layer's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub tool: Tool,
    /// Whether a failure of the check keeps the plan from being applied.
    pub blocking: bool,
    pub args: Vec<String>,
}

impl Check {
    /// Where the `test` check looks, from a module's folder.
    pub fn test_directory(&self) -> &str {
        values_of("-test-directory", &self.args).pop().unwrap_or("tests")
    }
}

/// The values that `words` give a flag, as `--flag value` or as `--flag=value`.
pub fn values_of<'a>(flag: &str, words: &'a [impl AsRef<str>]) -> Vec<&'a str> {
    let value = |(at, word): (usize, &'a str)| match word.strip_prefix(flag)? {
        "" => words.get(at + 1).map(AsRef::as_ref),
        rest => rest.strip_prefix('='),
    };
    words.iter().map(AsRef::as_ref).enumerate().filter_map(value).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Fmt,
    Validate,
    Tflint,
    Trivy,
    Tfsec,
    Checkov,
    Terrascan,
    Conftest,
    Test,
    Infracost,
    /// Any program, with its arguments.
    Command(Vec<String>),
}

/// When a layer is looked at for drift, or a window opens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub cron: String,
    pub time_zone: chrono_tz::Tz,
}

impl Default for RunSettings {
    fn default() -> Self {
        let check = |name: &str, tool| Check { name: name.into(), tool, blocking: true, args: Vec::new() };
        Self {
            engine: None,
            wrapped_engine: None,
            version: None,
            backend_config: Vec::new(),
            var_files: Vec::new(),
            workspace: None,
            env: BTreeMap::new(),
            before_init: Vec::new(),
            after_apply: Vec::new(),
            mode: Mode::Normal,
            checks: vec![check("fmt", Tool::Fmt), check("validate", Tool::Validate)],
            timeout: Duration::from_secs(60 * 60),
        }
    }
}

impl Rules {
    pub const DEFAULT_MAX_PLAN_AGE: Duration = Duration::from_secs(24 * 60 * 60);
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            branch: None,
            apply: Trigger::Approval,
            approvals: 1,
            approvers: Vec::new(),
            guards: Vec::new(),
            routine: Vec::new(),
            windows: Windows::default(),
            self_approval: false,
            go_ahead: true,
            require: Vec::new(),
            reviewers: Vec::new(),
            approval_issue: false,
            public_plans: false,
            preview: true,
            github_environment: None,
            automerge: None,
            max_monthly_increase: None,
            drift: None,
            max_plan_age: None,
            pools: LayerPools::default(),
        }
    }
}

impl Schedule {
    /// The first scheduled time after `time`. None if there never is one, as for the 30th of February.
    pub fn next_after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let cron = Self::parse_cron(&self.cron).ok()?;
        let time = time.trunc_subsecs(0).with_timezone(&self.time_zone);
        cron.find_next_occurrence(&time, false).ok().map(|next| next.to_utc())
    }

    /// The last scheduled time that is not after `time`.
    pub fn latest_up_to(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let cron = Self::parse_cron(&self.cron).ok()?;
        let time = time.trunc_subsecs(0).with_timezone(&self.time_zone);
        cron.find_previous_occurrence(&time, true).ok().map(|latest| latest.to_utc())
    }

    pub(super) fn parse_cron(text: &str) -> Result<Cron, CronError> {
        CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true).build().parse(text)
    }
}
