//! Makes a plan: initialises the layer, runs the engine's `plan` with the layer's checks beside it, sums the plan up,
//! and packs what an apply needs into a bundle.
//!
//! The code under review can write to the run's folder. So the plan file is sealed first: it is copied to where the run
//! can only read it, and all that is shown or saved comes from that copy.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context as _;

use super::{
    ApplyCredentials, Command, Error, Output, Runner, Session, Setup, Subcommand, Workspace,
    bundle::{self, Manifest},
    cautions,
    checks::{CheckResults, Checks},
    diagnosis,
    dialect::PlannedOutputs,
    earlier_init::EarlierInit,
    init::{Init, StatePresence},
    mask::TIME_TO_LEARN,
    output::{DATA_LIMIT, TEXT_LIMIT},
    planfile::{self, ActingModules, Plan, text},
    state::StoredState,
    unread_files::UnreadFiles,
};
use crate::{
    layers::{Engine, Mode},
    run::{Cause, Failure, Loss, PlanOptions, PlanSummary},
};

/// The name under which the run may read the plan that Terrace keeps.
pub(super) const SEALED: &str = "plan";

pub struct PlanRequest<'a> {
    pub setup: Setup<'a>,
    pub options: &'a PlanOptions,
    /// The inputs that the change altered, which are all that `fmt` judges.
    pub changed: &'a [String],
    pub purpose: Purpose<'a>,
    pub apply_credentials: ApplyCredentials,
    pub new_powers: NewPowers,
}

/// Whether the code may run a program that the default branch does not. Nothing that it leaves is then kept for others.
#[derive(Clone, Copy, PartialEq)]
pub enum NewPowers {
    None,
    Possible,
}

/// What a plan is made for. A `fingerprint_key` keys the hash by which plans that do the same are recognised.
pub enum Purpose<'a> {
    /// The only kind that has a bundle. `unread_files` are the checked-out files that the layer is not known to read.
    Apply { fingerprint_key: &'a [u8], unread_files: Vec<String> },
    /// Skips the refresh.
    Preview { fingerprint_key: &'a [u8] },
    /// To be looked at in a terminal.
    Display,
}

pub struct Planned {
    pub summary: PlanSummary,
    /// What the engine says that it would do, masked.
    pub text: String,
    /// All that an apply needs. It holds secrets in clear.
    pub bundle: Vec<u8>,
}

/// A plan that the run can no longer alter. All that is shown, checked and saved comes from `file`.
struct Sealed {
    file: Vec<u8>,
    plan: Plan,
    /// What `show -json` printed, if it was needed. It holds secrets in clear.
    json: Option<Vec<u8>>,
}

/// A plan with its masked text, and what its checks found.
type Checked = ((Sealed, String), CheckResults);

/// The engine's `plan` and the checks beside it, for a layer that is initialised.
struct Planning<'a> {
    checks: Checks<'a>,
    mode: Mode,
    flags: Vec<String>,
}

impl Planning<'_> {
    /// Sets `has_begun` if the engine came as far as the layer's resources.
    async fn run(&self, session: &Session<'_>, has_begun: &AtomicBool) -> Result<Checked, Error> {
        let plan = run_plan(session, self, has_begun);
        self.checks.run_beside_plan(session, plan, |(sealed, _)| sealed.json.as_deref()).await
    }
}

impl Runner {
    /// Plans and checks the layer, whose code must be in the workspace.
    pub async fn plan(&self, workspace: &Workspace, request: PlanRequest<'_>) -> Result<Planned, Error> {
        // Only the finished plan tells what is sensitive in the state.
        workspace.output.hold();
        let planned = self.within_limits(workspace, Box::pin(self.plan_and_check(workspace, request))).await;
        match &planned {
            Err(Error::Failed(Failure {
                cause: Cause::MemoryLimit | Cause::ProcessLimit | Cause::DiskLimit, ..
            })) => workspace.output.discard(),
            _ => workspace.output.release(),
        }
        planned.map_err(|error| error.masked(workspace))
    }

    async fn plan_and_check(&self, workspace: &Workspace, request: PlanRequest<'_>) -> Result<Planned, Error> {
        let PlanRequest { setup, options, changed, purpose, apply_credentials, new_powers } = request;
        let layer = setup.layer;
        let mut flags = flags(options);
        let (fingerprint_key, unread) = match purpose {
            Purpose::Apply { fingerprint_key, unread_files } => {
                (fingerprint_key, Some(choose_unread(workspace, unread_files).await?))
            }
            Purpose::Preview { fingerprint_key } => {
                flags.push("-refresh=false".to_owned());
                (fingerprint_key, None)
            }
            Purpose::Display => (&[][..], None),
        };
        let mut session = self.begin(workspace, &setup).await?;
        session.check_unit_arguments()?;
        let checks = Checks { layer, changed, fmt_cache: &self.fmt_cache, pass_cache: &self.pass_cache };
        let planning = Planning { checks, mode: options.mode, flags };
        let (state, ((Sealed { file, plan, .. }, text), checked)) =
            self.init_and_plan(&mut session, &setup, &planning, new_powers).await?;

        let mask_keys = |address: &str| text::replace_keys(address, |key| session.mask(key));
        let masked = |loss: Loss| Loss { address: mask_keys(&loss.address), ..loss };
        let is_unit = layer.settings.engine == Some(Engine::Terragrunt);
        let mut changes = plan.changes(if is_unit { ActingModules::OnlyRoot } else { ActingModules::Any });
        changes.addresses_mut().for_each(|address| *address = mask_keys(address));
        let summary = PlanSummary {
            fingerprint: plan.fingerprint(fingerprint_key, &layer.state, options)?,
            counts: plan.counts(),
            losses: plan.losses().into_iter().map(masked).collect(),
            holds_expiring_token: !plan.token_sources.is_empty(),
            engine: session.toolchain.selection().to_string(),
            checks: checked.results,
            cost: checked.cost,
            cautions: cautions::about(&plan, &apply_credentials, mask_keys),
            changes: Some(changes),
        };
        let Some(unread) = unread else { return Ok(Planned { summary, text, bundle: Vec::new() }) };
        let manifest = Manifest {
            format: bundle::FORMAT,
            folder: workspace.name(),
            dir: layer.dir.clone(),
            settings: layer.settings.clone(),
            programs: session.toolchain.selection(),
            state,
            mode: options.mode,
            variables: plan.variables,
            unit_arguments: session.unit_arguments.clone().without_values(),
            secrets: plan.sensitive.secrets,
            has_all_secrets: !plan.sensitive.has_unknown,
            left_out: unread.paths(),
        };
        let bundle = self.save(&session, manifest, file, unread).await?;
        Ok(Planned { summary, text, bundle })
    }

    /// Tries the files of an earlier `init` first, if there are any.
    async fn init_and_plan(
        &self,
        session: &mut Session<'_>,
        setup: &Setup<'_>,
        planning: &Planning<'_>,
        new_powers: NewPowers,
    ) -> Result<(StatePresence, Checked), Error> {
        let has_begun = AtomicBool::new(false);
        let mut earlier = EarlierInit::for_layer(session, &setup.credentials).await;
        if let Some(init) = &earlier
            && setup.read_modules.is_empty()
            && init.restore(session).await?
        {
            match Box::pin(planning.run(session, &has_begun)).await {
                Err(Error::Failed(Failure { cause: Cause::Setup | Cause::Engine | Cause::Invalid, .. }))
                    if !has_begun.load(Ordering::Relaxed) => {}
                planned => return Ok((StatePresence::Exists, planned?)),
            }
            init.discard(session).await?;
            // Providers and checks have run in the folder by now.
            earlier = None;
        }
        let state = match Init::new(self, session, setup.modules.as_ref()).for_plan().await {
            Ok(state) => state,
            Err(error) => return Err(planning.checks.explain(session, error).await),
        };
        session.confirm_modules(&setup.read_modules).await?;
        if let Some(init) = earlier.filter(|_| state == StatePresence::Exists && new_powers == NewPowers::None) {
            init.keep(session).await;
        }
        Ok((state, Box::pin(planning.run(session, &has_begun)).await?))
    }

    /// Packs the plan and the run's folder into a bundle.
    async fn save(
        &self,
        session: &Session<'_>,
        manifest: Manifest,
        plan: Vec<u8>,
        unread: UnreadFiles,
    ) -> Result<Vec<u8>, Error> {
        session.workspace.end_processes().await;
        if manifest.state == StatePresence::ToBeCreated {
            session.remove_override().await?;
        }
        let own_providers = self.providers_to_save(session).await?;
        let pack = session.workspace.visit(move |run| bundle::pack(run, &manifest, &plan, &own_providers, &unread));
        Ok(pack.await.context(
            "The plan cannot be saved with its code, modules, private providers and the files made while planning",
        )?)
    }
}

async fn choose_unread(workspace: &Workspace, paths: Vec<String>) -> Result<UnreadFiles, Error> {
    if paths.is_empty() {
        return Ok(UnreadFiles::default());
    }
    let code = workspace.code();
    Ok(workspace.visit(move |_| UnreadFiles::choose(&code, paths)).await.context("reading the layer's files")?)
}

/// Gives the plan, and its text with the secrets masked.
async fn run_plan(
    session: &Session<'_>,
    Planning { checks, mode, flags }: &Planning<'_>,
    has_begun: &AtomicBool,
) -> Result<(Sealed, String), Error> {
    let mode = *mode;
    let out = session.units_own_plan_file().await?.unwrap_or(session.workspace.home().join("terrace.tfplan"));
    session.workspace.running.begins_to_grow();
    let command = session.engine(Subcommand::Plan).arg("-lock=false").arg(format!("-out={}", out.display()));
    let ran = command.args(flags).run_past_hiccups().await;
    has_begun.store(ran.as_ref().is_ok_and(diagnosis::came_to_resources), Ordering::Relaxed);
    let file = session.workspace.read(&out, DATA_LIMIT as u64).await;
    if !ran.as_ref().is_ok_and(|output| output.status.success()) {
        mask_failed_plan(session, mode, file.as_deref().ok(), ran.as_ref().ok()).await;
    }
    let output = ran?;
    if diagnosis::plans_remotely(&output) {
        return Err(Error::failed(Cause::Setup, diagnosis::PLANS_REMOTELY));
    }
    let output = session.expect_success(output, Cause::Engine)?;
    let file = file.context("reading the plan file")?;
    if diagnosis::is_remote_plan(&file) {
        return Err(Error::failed(Cause::Setup, diagnosis::PLANS_REMOTELY));
    }
    let mut sealed = seal(session, mode, file).await?;
    if checks.needs_plan_json() && sealed.json.is_none() {
        let json = show_json(session).await?;
        // The JSON also marks what only the providers' schemas call sensitive, and a check may quote any of it.
        let marked = planfile::read_json(&json, mode).context("reading the plan's JSON")?.sensitive;
        session.workspace.output.hide(&marked.secrets);
        marked.secrets.iter().for_each(|secret| sealed.plan.sensitive.secrets.add(secret));
        sealed.plan.sensitive.has_unknown |= marked.has_unknown;
        sealed.json = Some(json);
    }
    let text = masked_text(session, &sealed.plan, output).await?;
    Ok((sealed, text))
}

/// Learns what to mask in the errors of a plan that failed or was stopped. Newer engines save as much of the plan as they
/// have. Without that `file`, the state has to be read, unless the engine never came to it.
async fn mask_failed_plan(session: &Session<'_>, mode: Mode, file: Option<&[u8]>, output: Option<&Output>) {
    let session = session.clone().with_more_time(TIME_TO_LEARN);
    if let Some(file) = file
        && seal(&session, mode, file.to_vec()).await.is_ok()
    {
        return;
    }
    session.mask_variables(&Default::default()).await;
    if output.is_some_and(|output| output.text().contains(": Refreshing state...")) {
        session.mask_stored_state().await;
    }
}

fn flags(options: &PlanOptions) -> Vec<String> {
    let mode = match options.mode {
        Mode::Normal => None,
        Mode::Destroy => Some("-destroy".to_owned()),
        Mode::RefreshOnly => Some("-refresh-only".to_owned()),
    };
    let targets = options.targets.iter().map(|address| format!("-target={address}"));
    let replace = options.replace.iter().map(|address| format!("-replace={address}"));
    mode.into_iter().chain(targets).chain(replace).collect()
}

/// Reads the plan file, puts it where the run cannot alter it, and masks its sensitive values from now on.
async fn seal(session: &Session<'_>, mode: Mode, file: Vec<u8>) -> Result<Sealed, Error> {
    let outputs = session.dialect.outputs;
    let read = tokio::task::spawn_blocking(move || (planfile::read(&file, mode), file));
    let (read, original) = read.await.context("reading the plan file")?;
    let (plan, file) = match read {
        Ok((plan, rebuilt)) => (Some(plan).filter(|_| outputs == PlannedOutputs::Changes), rebuilt),
        Err(why) => {
            session.log(&format!("[Terrace asks the engine about this plan file, which it cannot read: {why:#}]"));
            (None, original)
        }
    };
    session.workspace.give(SEALED, &file).context("keeping the plan file")?;
    let (mut plan, json) = match plan {
        Some(plan) => (plan, None),
        None => {
            let json = show_json(session).await?;
            let plan = match outputs {
                PlannedOutputs::Changes => planfile::read_json(&json, mode),
                PlannedOutputs::ValuesOnly => {
                    let stored = session.stored_state::<StoredState>().await?.outputs.into_iter();
                    planfile::read_json_with_outputs(&json, mode, stored.map(|(name, it)| (name, it.value)).collect())
                }
            };
            (plan.context("reading the plan's JSON")?, Some(json))
        }
    };
    plan.sensitive.add_remote_outputs(&session.sensitive_reads);
    session.workspace.output.hide(&plan.sensitive.secrets);
    session.mask_variables(&plan.variables).await;
    Ok(Sealed { file, plan, json })
}

/// The text to show for the sealed plan. `output` is what `plan` printed.
async fn masked_text(session: &Session<'_>, plan: &Plan, mut output: Output) -> Result<String, Error> {
    if !text::fits(&output.text(), plan) {
        // The file is what would be applied, so its text is what people must see.
        output = session.expect_success(show(session, &[]).run().await?, Cause::Engine)?;
    }
    let mut text = text::mask_values(text::clean(&output.text()), |values| session.mask(values));
    if output.cut {
        text += &format!("\n\n[Terrace cut the plan's text at {} MiB. The counts cover all of it.]", TEXT_LIMIT >> 20);
    }
    Ok(text)
}

async fn show_json(session: &Session<'_>) -> Result<Vec<u8>, Error> {
    let mut output = show(session, &["-json"]).data().run().await?;
    // What there is of the JSON must not become the error's text.
    let json = std::mem::take(&mut output.stdout);
    session.expect_success(output, Cause::Engine).map(|_| json)
}

fn show<'a>(session: &'a Session<'_>, flags: &[&str]) -> Command<'a> {
    session.engine(Subcommand::Show).args(flags).arg(session.workspace.given().join(SEALED))
}
