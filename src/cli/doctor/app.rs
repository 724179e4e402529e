//! The checks of `terrace doctor` that concern the GitHub App: its key, permissions, events, installations and
//! deliveries.

use std::collections::BTreeMap;

use super::Checklist;
use crate::{
    github::{self, App, Credentials, Identity, InstallationInfo, Manifest},
    server::credentials,
    settings::Settings,
    store::account_names::AccountNames,
};

/// The permissions and events that Terrace can do without, each with the feature that needs it. All others in the
/// manifest are required.
const OPTIONAL: [(&str, &str); 9] = [
    ("permission actions", "the rules `github_environment` and `require: [checks_passed]`"),
    ("permission deployments", "the rule `github_environment`"),
    ("permission merge_queues", "merge queues"),
    ("permission statuses", "`require: [checks_passed]`"),
    ("event merge_group", "merge queues"),
    ("event pull_request_review_thread", "`require: [resolved_threads]`"),
    ("event status", "noticing at once that a commit status has passed"),
    ("event workflow_run", "noticing at once that a workflow is queued or has finished"),
    ("event repository", "noticing at once that a repository was renamed"),
];
/// GitHub sends these events to every App that can write checks, whether or not the App subscribes to them.
const IMPLIED_EVENTS: [&str; 2] = ["check_run", "check_suite"];
const ASK_THE_ACCOUNT: &str = "An owner of that account can put this right, under its installed Apps.";

/// What the database holds about the App.
#[derive(Default)]
pub struct Stored {
    /// Set if the App was made on the set-up page.
    pub credentials: Option<Credentials>,
    pub account_names: AccountNames,
}

pub async fn check(checklist: &mut Checklist, settings: &Settings, stored: Stored) {
    let credentials = credentials::resolve(&settings.github, stored.credentials);
    let app = credentials.and_then(|found| found.map(|found| App::new(&settings.github.urls, found)).transpose());
    let fix_key = "Set TERRACE_APP_ID to the App's id, and TERRACE_APP_KEY to a private key from its settings page.";
    let app = match app {
        Ok(Some(app)) => app,
        Ok(None) => return checklist.fault("app", "none is configured", "Open the link that `terrace serve` prints."),
        Err(error) => return checklist.fault("app", error, fix_key),
    };
    match check_with_github(checklist, settings, &app, &stored.account_names).await {
        Ok(()) => {}
        Err(error) => match error.downcast_ref() {
            Some(github::Error::Rejected { status: 401, .. } | github::Error::NotFound) => {
                checklist.fault("app", error, format!("{fix_key} Check this machine's clock too."));
            }
            _ => checklist.fault("app", error, "Check TERRACE_GITHUB_URL, and that this machine can reach it."),
        },
    }
    if app.credentials.webhook_secret.is_none() {
        checklist.fault(
            "webhooks",
            "all are refused",
            "Give the App a webhook secret, and set TERRACE_WEBHOOK_SECRET to it.",
        );
    }
    if app.sign_in(String::new()).is_none() {
        checklist.warning("dashboard", "nobody can sign in", "Set TERRACE_CLIENT_ID and TERRACE_CLIENT_SECRET.");
    }
}

async fn check_with_github(
    checklist: &mut Checklist,
    settings: &Settings,
    app: &App,
    account_names: &AccountNames,
) -> anyhow::Result<()> {
    let public_url = settings.public_url(settings.listen);
    let (identity, manifest) = (app.identity().await?, Manifest::new(&public_url)?);
    checklist.ok("app", format!("GitHub accepts the key of {}", identity.html_url));
    permissions_and_events(checklist, identity, &manifest);
    installations(checklist, settings, app, identity, account_names).await?;

    let expected = format!("{public_url}/webhook");
    match app.webhook_url().await?.unwrap_or_default() {
        url if url == expected => checklist.ok("webhooks", format!("sent to {url}")),
        url => {
            let fix = format!(
                "Unless that leads here, set the App's webhook URL to {expected}, or correct TERRACE_PUBLIC_URL."
            );
            checklist.warning("webhooks", format!("sent to `{url}`"), fix);
        }
    }
    deliveries(checklist, &app.deliveries(None).await?.deliveries);
    Ok(())
}

fn permissions_and_events(checklist: &mut Checklist, identity: &Identity, manifest: &Manifest) {
    let permissions = lacking(&manifest.default_permissions, &identity.permissions);
    let permissions = permissions.map(|(name, level)| (format!("permission {name}"), format!(" ({level})")));
    let events =
        manifest.default_events.difference(&identity.events).filter(|name| !IMPLIED_EVENTS.contains(&name.as_str()));
    let missing: Vec<_> = permissions.chain(events.map(|name| (format!("event {name}"), String::new()))).collect();
    let fix = "Add it under \"Permissions & events\" in the App's settings.";
    for (what, level) in &missing {
        match OPTIONAL.iter().find(|(optional, _)| optional == what) {
            Some((_, purpose)) => {
                checklist.warning("access", format!("the App lacks the {what}{level}, for {purpose}"), fix)
            }
            None => checklist.fault("access", format!("the App lacks the {what}{level}"), fix),
        }
    }
    if missing.is_empty() {
        checklist.ok("access", "the App has every permission and event");
    }
}

async fn installations(
    checklist: &mut Checklist,
    settings: &Settings,
    app: &App,
    identity: &Identity,
    account_names: &AccountNames,
) -> github::Result<()> {
    let installations = app.installations().await?;
    if installations.is_empty() {
        checklist.fault("installed", "nowhere", format!("Install it at {}/installations/new", identity.html_url));
    }
    for installation in installations {
        let account = &installation.account;
        if installation.suspended_at.is_some() {
            checklist.warning("installed", format!("on {account}, but suspended"), ASK_THE_ACCOUNT);
            continue;
        }
        let repos = app.repositories(installation.id).await?;
        let served =
            repos.iter().filter(|it| settings.serves(&account_names.complete(it.repo.clone()), &identity.owner));
        match served.clone().count() {
            0 => checklist.warning(
                "installed",
                format!("on {account}, where nothing is served"),
                "If it should be, set TERRACE_REPOS.",
            ),
            served => {
                checklist.ok("installed", format!("on {account}; repositories served: {served} of {}", repos.len()))
            }
        }
        for name in served.filter(|it| !it.has_issues).map(|it| &it.repo.full_name) {
            let fix = "Turn on Issues in its settings, if it holds layers.";
            checklist.warning("issues", format!("off in {name}, so no direct push or drift can be approved"), fix);
        }
        for former in account_names.of(installation.id).iter().filter(|name| !name.eq_ignore_ascii_case(account)) {
            let fix = format!(
                "Terrace takes {former} to mean {account}. Write the new name in TERRACE_REPOS, TERRACE_CONFIG, \
                 CODEOWNERS and .terrace.yml, since anyone can register the old one."
            );
            checklist.warning("installed", format!("{account} used to be called {former}"), fix);
        }
        acceptance(checklist, identity, &installation);
    }
    Ok(())
}

/// Finds the App's permissions and events that the installation's account has yet to accept.
fn acceptance(checklist: &mut Checklist, identity: &Identity, installation: &InstallationInfo) {
    let account = &installation.account;
    // A personal account has no members, and so cannot grant the permission `members`.
    let permissions: Vec<_> = lacking(&identity.permissions, &installation.permissions).map(|(name, _)| name).collect();
    if permissions.iter().any(|name| *name != "members") {
        let finding = format!("{account} has not accepted the permissions {}", permissions.join(", "));
        checklist.fault("installed", finding, ASK_THE_ACCOUNT);
    }
    let events: Vec<_> = identity.events.difference(&installation.events).map(String::as_str).collect();
    if !events.is_empty() {
        checklist.warning(
            "installed",
            format!("{account} has not accepted the events {}", events.join(", ")),
            ASK_THE_ACCOUNT,
        );
    }
}

/// The wanted permissions that are not given at the wanted level or above.
fn lacking<'a>(
    wanted: &'a BTreeMap<String, String>,
    given: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let rank = |level: Option<&String>| {
        ["read", "write", "admin"].iter().position(|known| level.is_some_and(|level| level == known))
    };
    let lacking = wanted.iter().filter(move |(name, level)| rank(given.get(*name)) < rank(Some(level)));
    lacking.map(|(name, level)| (name.as_str(), level.as_str()))
}

fn deliveries(checklist: &mut Checklist, recent: &[github::Delivery]) {
    let failed = |delivery: &&github::Delivery| !(200..300).contains(&delivery.status_code);
    let (count, total) = (recent.iter().filter(failed).count(), recent.len());
    match recent.first() {
        None => {
            checklist.warning("deliveries", "GitHub has sent none lately", "Check that the App's webhook is active.")
        }
        Some(newest) if failed(&newest) => {
            let fix = match newest.status_code {
                401 => "Set TERRACE_WEBHOOK_SECRET and the App's webhook secret to the same value.",
                _ => "Check that the server and its database are up, and that GitHub can reach the webhook URL.",
            };
            checklist.fault(
                "deliveries",
                format!("the newest, at {}, failed: {}", newest.delivered_at, newest.status),
                fix,
            );
        }
        Some(_) if count > 0 => {
            let fix = "Terrace recovers them from GitHub's log. If it keeps happening, look at the server's own.";
            checklist.warning("deliveries", format!("{count} of the last {total} failed"), fix);
        }
        Some(_) => checklist.ok("deliveries", format!("the last {total} arrived")),
    }
}
