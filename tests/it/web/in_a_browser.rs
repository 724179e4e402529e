use std::{fs, path::Path};

use serde_json::json;

use super::{
    chromium::{Chromium, ENTER, TAB},
    newest_run,
    setup::without_an_app,
    titled,
};
use crate::kit::prelude::*;

const CONFIG: &str = "emergency: ['@acme/on-call']
pools: [{name: inner-network, match: envs/prod/20_cluster, token: the-token-of-the-pool-named-inner}]";
const SCREENS: [(&str, (u32, u32)); 2] = [("wide", (1120, 960)), ("narrow", (380, 860))];

#[track_caller]
fn wait_text(browser: &Chromium, text: &str) {
    wait_until(&format!("the page to say {text}"), || browser.text().contains(text));
}

/// Checks the page on each kind of screen, and leaves screenshots in `target/tmp/screenshots` for people to judge.
#[track_caller]
fn look(browser: &Chromium, name: &str) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    fs::create_dir_all(&folder).unwrap();
    for (width, size) in SCREENS {
        let backgrounds = ["dark", "light"].map(|scheme| {
            browser.screen(size, scheme);
            fs::write(folder.join(format!("{name}-{width}-{scheme}.png")), browser.screenshot()).unwrap();
            browser.value("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
        assert_eq!(browser.value("document.documentElement.scrollWidth"), size.0, "{name} is too wide");
    }
    let elsewhere = "performance.getEntriesByType('resource').filter(file => !file.name.startsWith(location.origin))";
    assert_eq!((browser.value(elsewhere), browser.errors()), (json!([]), json!([])));
}

#[test]
fn set_up_works_by_keyboard() {
    let (world, browser) = (World::create(), Chromium::start());
    let (_server, link) = without_an_app(&world, "web");
    browser.open(&link);
    look(&browser, "setup-owner");
    browser.press("acme");
    browser.choose("Continue");
    wait_text(&browser, "Webhooks");
    look(&browser, "setup-manifest");
    browser.choose("Create the App on GitHub");
    wait_text(&browser, "The App is ready");
    look(&browser, "setup-done");
}

#[test]
fn the_dashboard_works_by_keyboard_on_any_screen_and_follows_a_log() {
    let (world, browser) = (World::create(), Chromium::start());
    let server = world.server().config(CONFIG).start();
    let parts = ["10_network", "20_cluster", "20_database", "30_shop"];
    let folders =
        ["staging", "prod"].map(|environment| parts.map(|part| format!("envs/{environment}/{part}"))).concat();
    let governed = owners("* @acme/sre") + rules(["{match: envs/prod/10_network, after: envs/staging/10_network}"]);
    let orders = layer("envs/staging/20_database", "v1").with(hcl::resource("orders", "1"));
    let repo = world.repo(folders.iter().fold(governed, |files, folder| files + layer(folder, "v1")) + orders);
    repo.deploy(&["envs/staging/20_database"]);

    let merged = ALICE.proposes(&repo, layer("envs/staging/10_network", "v2"), titled("Add a third zone"));
    merged.wait_status("envs/staging/10_network", "needs approval");
    BOB.approves(&merged);
    merged.wait_status("envs/staging/10_network", "applied");
    ALICE.merges(&merged);
    OLGA.commands(&merged, "terrace freeze envs/prod/30_shop spring sale");
    ALICE.pushes_to(&repo, "main", layer("envs/prod/20_database", "v2"));
    repo.wait_issue("envs/prod/20_database");
    let (first, second) = (world.gate("first"), world.gate("second"));
    let later = second.in_apply().replacen("{\n", "{\n  depends_on = [terraform_data.first]\n", 1);
    let cluster = layer("envs/staging/20_cluster", "v2").with(first.in_apply()).with(later);
    let pull =
        CAROL.proposes(&repo, cluster, titled("Upgrade the staging cluster to 1.33, and drain the old node pool"));
    pull.wait_status("envs/staging/20_cluster", "needs approval");
    ERIN.approves(&pull);
    first.wait_arrivals(1);

    world.github.hub().browser_user = Some("bob".into());
    browser.open(&format!("{}/runs/{}", server.url(), newest_run(&world, "apply")));
    assert_eq!(browser.errors().as_array().unwrap().len(), 1, "the page's own 401");
    look(&browser, "sign-in");
    browser.choose("Sign in with GitHub");
    wait_text(&browser, "first: Creating...");
    look(&browser, "run");
    browser.value("window.samePage = true");
    first.open();
    wait_text(&browser, "second: Creating...");
    assert_eq!(browser.value("window.samePage"), true);
    second.open();
    wait_text(&browser, "envs/staging/20_cluster applied");
    world.settle();

    let retiring = DAVE.proposes(&repo, layer("envs/staging/20_database", "v2"), titled("Retire the orders table"));
    retiring.wait_status("envs/staging/20_database", "needs approval");
    let broken = hcl::root("envs/staging/30_shop", "envs/staging/30_shop", "var.missing");
    ALICE.proposes(&repo, broken, titled("Give the shop a cache")).wait_status("envs/staging/30_shop", "failed");
    ERIN.proposes(&repo, layer("envs/prod/20_cluster", "v2"), titled("Upgrade the production cluster"))
        .wait_status("envs/prod/20_cluster", "queued");

    let visit = |link: &str, says: &str, name: &str| {
        browser.screen(SCREENS[0].1, "light");
        browser.choose(link);
        wait_text(&browser, says);
        look(&browser, name);
    };
    visit("Runs", "Took", "runs");
    visit("Applies", "Approved by", "applies");
    visit("Audit trail", "Details", "audit");
    visit("Layers", "Open changes", "layers");
    assert_eq!(browser.value("document.querySelectorAll('.graph .arrow').length"), 9);
    let marks = browser.value("[...document.querySelectorAll('.graph .marks')].map(mark => mark.textContent)");
    let staging = ["applied", "locked", "waiting", "failed"];
    assert_eq!(marks, json!([staging, ["unchanged", "waiting", "pending, waiting", "frozen"]].concat()));
    visit("envs/staging/20_cluster: locked20_clusterlocked", "State backups", "layer");
    visit("Terrace", "Waiting for you", "home");
    visit("See the run", "Approval is missing from", "plan");
    visit("Terrace", "Waiting for you", "home");
    visit("inner-network", "No runner is connected", "pools");
    wait_until("the keyboard to reach the search box", || {
        browser.press(TAB);
        browser.value("document.activeElement.type") == "search"
    });
    browser.press(&format!("terraform_data{ENTER}"));
    wait_text(&browser, "terraform_data.second");
    look(&browser, "search");
    browser.choose("Sign out");
    wait_text(&browser, "Sign in with GitHub");
}
