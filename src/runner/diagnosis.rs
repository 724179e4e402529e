//! Works out what an engine's failure means, and retries a command after a hiccup, which is a passing network fault.
//! Engines exit with 1 whatever went wrong, so only their words tell.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;

use super::{Command, Error, Output, Session, pattern, terragrunt};
use crate::run::Cause;

const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
/// The longest error message, in bytes. The log has the rest.
const MESSAGE_LIMIT: usize = 8000;

/// The steps in which an engine talks to a backend or a registry. Providers retry their own calls.
static STEP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)(loading|load|refreshing|retrieve|read|get|inspecting) (the )?(remote )?states?\b|existing workspaces",
        r"|configuring the backend|initializ\w+ backend|in S3 bucket|available provider packages|resolve provider packages",
        r"|install provider|download module|module registry|available versions for module",
    ))
});
/// The signs of a passing fault. A failure is a hiccup only if it matches both this and `STEP`.
static SYMPTOM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)giving up after|connection (refused|reset|timed out)|i/o timeout|handshake timeout|deadline exceeded",
        r"|Client\.Timeout|\bEOF\b|server misbehaving|temporary failure|too many (requests|clients)|bad gateway",
        r"|service unavailable|gateway time-?out|internal server error|(code|status|error)\W{1,3}(429|50[0234])\b",
        r"|couldn't connect|failed to connect|database system is",
    ))
});
static NO_OUTPUT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"but detected no outputs|Unsupported attribute.{0,400}\bdependency\.[\w-]+\.outputs"));
static LOCK_REFUSED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(\.tflock" failed|failed to lock azure state).*\b403\b"#));
static STALE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^Error: Saved plan (is stale|does not match the given state)$"));
static AT_WORK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^.+: (Creating|Modifying|Destroying|Importing)\.\.\."));

pub const PLANS_REMOTELY: &str = "This layer's backend runs plans remotely, and gives Terrace no plan to save and apply. \
    Switch the workspace's execution mode to Local, in its settings at the backend. The state can stay there.";

impl Command<'_> {
    /// Runs the command again if a backend or a registry fails in passing. Only for commands that change no state.
    pub(super) async fn run_past_hiccups(&self) -> Result<Output, Error> {
        self.repeat_past_hiccups(self.run().await?).await
    }

    pub(super) async fn repeat_past_hiccups(&self, mut output: Output) -> Result<Output, Error> {
        for pause in PAUSES {
            if output.status.success() || !is_hiccup(&output.errors()) {
                break;
            }
            self.session.log(&format!("[Terrace tries again in {} s]", pause.as_secs()));
            self.session.unless_halted(tokio::time::sleep(pause)).await?;
            output = self.run().await?;
        }
        Ok(output)
    }
}

impl Session<'_> {
    /// The text with its secrets masked, and cut to a size that a comment can hold.
    pub(super) fn message(&self, text: &str) -> String {
        shorten(&self.mask(text))
    }

    pub(super) fn failure(&self, cause: Cause, text: &str) -> Error {
        Error::failed(cause, self.message(text))
    }

    pub(super) fn expect_success(&self, output: Output, cause: Cause) -> Result<Output, Error> {
        if output.status.success() {
            return Ok(output);
        }
        let explanation = self.toolchain.terragrunt.as_ref().and_then(|_| terragrunt::explain(&output));
        let explanation = explanation.map(|text| text + "\n\n").unwrap_or_default();
        Err(self.failure(cause, &(explanation + &output.complaint())))
    }
}

/// Engines wrap their messages wherever a line is full.
fn unwrapped(errors: &str) -> String {
    errors.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn is_hiccup(errors: &str) -> bool {
    let errors = unwrapped(errors);
    STEP.is_match(&errors) && SYMPTOM.is_match(&errors)
}

/// Whether the engine refused the saved plan. A provisioner can print the same words, but only once work has begun.
pub fn is_stale(output: &Output) -> bool {
    STALE.is_match(&output.errors()) && !shows_work(&output.text())
}

/// Whether an apply's output says that the engine has begun to change a resource.
pub fn shows_work(text: &str) -> bool {
    AT_WORK.is_match(text)
}

pub fn blames_providers(output: &Output) -> bool {
    !output.status.success() && output.errors().contains(" provider")
}

/// The state that the engine printed because it could store it nowhere. A provisioner that fails can print some other
/// state, so the engine has to say that it is its own.
pub fn own_printed_state(output: &Output) -> Option<Vec<u8>> {
    let is_own = |text: &Vec<u8>| unwrapped(&String::from_utf8_lossy(text)).contains("raw state data is printed above");
    output.printed_state.clone().filter(is_own)
}

/// False if an apply certainly did not get to its end, whatever Terragrunt's exit code says.
pub fn may_be_complete(output: &Output) -> bool {
    output.cut || ["Apply complete!", "Destroy complete!"].iter().any(|words| output.text().contains(words))
}

/// Whether `plan` got past its backend, modules and providers.
pub fn came_to_resources(output: &Output) -> bool {
    output.status.success() || [": Refreshing state...", ": Reading..."].iter().any(|it| output.text().contains(it))
}

/// Whether the plan failed because the backend runs plans remotely and cannot save one.
pub fn plans_remotely(output: &Output) -> bool {
    output.errors().contains("Saving a generated plan is currently not supported")
}

/// Whether the file is a note of a remote run, which newer engines save in place of a plan.
pub fn is_remote_plan(file: &[u8]) -> bool {
    file.starts_with(br#"{"remote_plan_format""#)
}

/// Whether Terragrunt failed for lack of an output that another unit has yet to apply.
pub fn lacks_dependency(output: &Output) -> bool {
    !output.status.success() && NO_OUTPUT.is_match(&unwrapped(&output.errors()))
}

pub fn lacks_workspace(output: &Output) -> bool {
    unwrapped(&output.errors()).contains("Currently selected workspace")
}

/// Whether `init` failed because the state is missing and may not be created. The gcs and azurerm backends create a
/// missing state as they read it, which read-only credentials cannot. They take a lock in `init` for nothing else.
pub fn may_not_create_state(output: &Output) -> bool {
    !output.status.success() && LOCK_REFUSED.is_match(&unwrapped(&output.errors()))
}

fn shorten(text: &str) -> String {
    if text.len() <= MESSAGE_LIMIT {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(MESSAGE_LIMIT / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - MESSAGE_LIMIT / 2)..];
    let start = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
    let end = end.split_once('\n').map_or(end, |(_, lines)| lines);
    format!("{start}\n[The run's log has what is left out here]\n{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_passing_fault_of_a_backend_or_registry_is_a_hiccup() {
        assert!(is_hiccup("Error: Error loading state:\n GET http://state giving up\nafter 3 attempt(s)"));
        assert!(is_hiccup("Error: Failed to install provider\n\nunsuccessful request: 502 Bad Gateway"));
        assert!(!is_hiccup("Error: Error loading state: HTTP remote state endpoint requires auth"));
        assert!(!is_hiccup("Error: Failed to query available provider packages\n\nno available releases match"));
        assert!(!is_hiccup("Error: reading queue: dial tcp 10.0.0.1:443: connection refused"));
    }

    #[test]
    fn only_a_lock_that_is_forbidden_tells_of_a_missing_state() {
        let refused = |errors| LOCK_REFUSED.is_match(&unwrapped(errors));
        assert!(refused("Error loading state: writing\n\"gs://b/p/default.tflock\" failed: googleapi: Error 403: no"));
        assert!(refused("Error loading state: failed to lock azure state: unexpected status 403 (403 Not authorized)"));
        assert!(!refused("Error loading state: writing \"gs://b/p/default.tflock\" failed: googleapi: Error 412"));
        assert!(!refused("Failed to get existing workspaces: querying Cloud Storage failed: googleapi: Error 403"));
    }

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let short = shorten(&format!("first\n{}last", "é line\n".repeat(10_000)));
        assert!(short.len() < MESSAGE_LIMIT + 100 && short.starts_with("first\n") && short.ends_with("é line\nlast"));
    }
}
