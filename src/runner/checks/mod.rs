//! Runs a layer's checks beside its plan. `docs/checks.md` describes each one.

mod cache;
mod conftest;
mod context;
mod copy;
mod fmt;
mod infracost;
mod linters;
mod results;
mod sarif;
mod test;
mod tool_dir;
mod validate;

use futures_util::future::join_all;

pub use self::{cache::PassCache, fmt::FmtCache};
use self::{context::CheckContext, results::Verdict};
use super::{Error, Session};
use crate::{
    common::ids::Digest,
    layers::{Check, Layer, Tool},
    run::{Cause, CheckResult, Cost},
};

/// The checks of one run.
pub struct Checks<'a> {
    pub layer: &'a Layer,
    /// The layer's inputs that the change altered, as paths from the repository's root.
    pub changed: &'a [String],
    pub fmt_cache: &'a FmtCache,
    pub pass_cache: &'a PassCache,
}

/// The checks' results and the cost estimate, masked and ready to be shown.
pub struct CheckResults {
    pub results: Vec<CheckResult>,
    pub cost: Option<Cost>,
}

/// A check that is ready to run. Its files were read or copied before the plan started.
enum Job<'a> {
    Fmt(&'a Check, Vec<fmt::File>),
    Validate,
    /// A check with a folder of its own, and its key in the [`PassCache`] if its result can be cached.
    Isolated(Box<CheckContext<'a>>, Option<Digest>),
    /// The same files have passed this check before.
    PassedBefore,
}

impl Checks<'_> {
    /// Whether a check needs the plan's JSON: as its input, or to learn all sensitive values that its findings may quote.
    pub fn needs_plan_json(&self) -> bool {
        self.all().iter().any(|check| !matches!(check.tool, Tool::Fmt | Tool::Validate | Tool::Test | Tool::Tflint))
    }

    /// Runs `plan` with the checks beside it. The layer must be initialised, and `json_of` must give the plan's JSON if
    /// [`Self::needs_plan_json`]. A plan that succeeds is returned whatever the checks say, and one that fails
    /// carries their results.
    pub async fn run_beside_plan<T>(
        &self,
        session: &Session<'_>,
        plan: impl Future<Output = Result<T, Error>>,
        json_of: impl Fn(&T) -> Option<&[u8]>,
    ) -> Result<(T, CheckResults), Error> {
        // All checks take their files first, because a running plan lets the code under review rewrite them.
        let files_digest = match self.all().iter().any(is_cacheable) {
            true => cache::files_digest(session).await.ok(),
            false => None,
        };
        let prepare = |(number, check)| self.prepare(session, number, check, files_digest.as_ref());
        let jobs = join_all(self.all().iter().enumerate().map(prepare)).await;
        let jobs = jobs.into_iter().collect::<Result<Vec<_>, _>>()?;

        let code_checks = join_all(jobs.iter().map(|job| self.check_code(session, job)));
        let plan_and_its_checks = async {
            let planned = match plan.await {
                Ok(planned) => planned,
                Err(error) => return (Err(self.explain(session, error).await), Vec::new()),
            };
            let verdicts = join_all(jobs.iter().map(|job| check_plan(job, json_of(&planned)))).await;
            (Ok(planned), verdicts)
        };
        let ((planned, plan_verdicts), code_verdicts) = tokio::join!(plan_and_its_checks, code_checks);
        if let Err(Error::Stopped) = session.check_running() {
            return Err(Error::Stopped);
        }

        // Each check has its verdict in one of the two lists. The second list is empty if the plan failed.
        let mut plan_verdicts = plan_verdicts.into_iter();
        let verdicts = code_verdicts.into_iter().map(|verdict| verdict.or(plan_verdicts.next().flatten()));
        let verdicts = self.all().iter().zip(verdicts).filter_map(|(check, verdict)| Some((check, verdict?))).collect();
        let checked = results::mask_and_limit(session, self.layer, verdicts);
        match planned {
            Ok(planned) => Ok((planned, checked)),
            Err(Error::Failed(mut failure)) => {
                failure.checks.extend(checked.results);
                Err(Error::Failed(failure))
            }
            Err(Error::Stopped) => Err(Error::Stopped),
        }
    }

    /// Finds out whether `init` or `plan` failed because the code is invalid, and on which lines. `plan` validates by
    /// itself, so the `validate` command runs only here.
    pub async fn explain(&self, session: &Session<'_>, error: Error) -> Error {
        let mut failure = match error {
            Error::Failed(failure) if matches!(failure.cause, Cause::Setup | Cause::Engine) => failure,
            other => return other,
        };
        let check = self.all().iter().find(|check| check.tool == Tool::Validate);
        let findings = validate::run(session, self.layer, check, &failure).await;
        if !findings.is_empty() {
            failure.cause = Cause::Invalid;
            let verdicts = check.map(|check| (check, Verdict::from(findings))).into_iter().collect();
            failure.checks.extend(results::mask_and_limit(session, self.layer, verdicts).results);
        }
        Error::Failed(failure)
    }

    fn all(&self) -> &[Check] {
        &self.layer.settings.checks
    }

    async fn prepare<'a>(
        &'a self,
        session: &Session<'a>,
        number: usize,
        check: &'a Check,
        files_digest: Option<&Digest>,
    ) -> Result<Job<'a>, Error> {
        let key = files_digest.filter(|_| is_cacheable(check)).map(|files_digest| {
            let settings = format!("{:?} {check:?} {:?}", session.toolchain.selection(), self.changed);
            Digest::of([files_digest.as_str(), &self.layer.state, &self.layer.plan_digest(), &settings])
        });
        Ok(match check.tool {
            Tool::Fmt => Job::Fmt(check, fmt::read_changed(session, self.changed).await?),
            Tool::Validate => Job::Validate,
            _ if key.as_ref().is_some_and(|key| self.pass_cache.contains(key)) => Job::PassedBefore,
            _ => Job::Isolated(Box::new(CheckContext::create(session, self.layer, number, check).await?), key),
        })
    }

    /// Runs a check that reads the code. Returns None for a check that has to wait for the plan.
    async fn check_code(&self, session: &Session<'_>, job: &Job<'_>) -> Option<Verdict> {
        let verdict = match job {
            Job::Fmt(check, files) => fmt::run(session, &check.args, files, self.fmt_cache).await,
            Job::Validate => return None,
            Job::PassedBefore => Ok(Verdict::default()),
            Job::Isolated(context, _) => match &context.check.tool {
                Tool::Tflint => linters::tflint(context).await,
                Tool::Trivy => linters::trivy(context).await,
                Tool::Checkov => linters::checkov(context).await,
                Tool::Tfsec => sarif::tfsec(context).await,
                Tool::Terrascan => sarif::terrascan(context).await,
                Tool::Command(words) => sarif::command(context, words).await,
                Tool::Test => test::run(context, self.changed).await,
                Tool::Fmt | Tool::Validate | Tool::Conftest | Tool::Infracost => return None,
            },
        };
        let verdict = verdict.unwrap_or_else(Verdict::from);
        if let Job::Isolated(_, Some(key)) = job
            && verdict.findings.is_empty()
            && verdict.error.is_none()
        {
            self.pass_cache.insert(key.clone());
        }
        Some(verdict)
    }
}

/// Whether a pass goes into the [`PassCache`]. conftest, infracost and `validate` depend on the plan as well as on the
/// files, and `fmt` has a cache of its own, which layers share.
fn is_cacheable(check: &Check) -> bool {
    !matches!(check.tool, Tool::Fmt | Tool::Validate | Tool::Conftest | Tool::Infracost)
}

/// Runs a check that needs the finished plan. Returns None for a check that reads the code.
async fn check_plan(job: &Job<'_>, json: Option<&[u8]>) -> Option<Verdict> {
    match job {
        // A plan that succeeded has validated the code.
        Job::Validate => Some(Verdict::default()),
        Job::Isolated(context, _) if context.check.tool == Tool::Conftest => {
            Some(conftest::run(context, json).await.unwrap_or_else(Verdict::from))
        }
        Job::Isolated(context, _) if context.check.tool == Tool::Infracost => Some(infracost::run(context, json).await),
        Job::Fmt(..) | Job::Isolated(..) | Job::PassedBefore => None,
    }
}
