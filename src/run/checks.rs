//! What the checks beside a plan, such as linters, have found.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: String,
    pub blocking: bool,
    pub findings: Vec<Finding>,
    /// Why the tool gave no verdict, which is never a pass.
    pub error: Option<String>,
}

impl CheckResult {
    /// Why the check keeps the plan from being applied. None if it passed, or is only advisory.
    pub fn objection(&self) -> Option<String> {
        let has_failures = self.findings.iter().any(|finding| finding.level == Level::Failure);
        match (self.blocking, &self.error) {
            (false, _) => None,
            (true, Some(_)) => Some(format!("The check {} gave no verdict.", self.name)),
            (true, None) => has_failures.then(|| format!("The check {} did not pass.", self.name)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    pub level: Level,
    pub rule: Option<String>,
    pub message: String,
    /// From the repository's root.
    pub path: Option<String>,
    /// The first and the last, counted from 1.
    pub lines: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Shown, but fails nothing, like conftest's `warn`.
    Warning,
    Failure,
}
