use super::{Visitor, applied, assert_holds, newest_run, page_for, script_of, titled, words};
use crate::kit::prelude::*;

#[test]
fn a_layer_shows_as_locked_then_applied_and_its_runs_say_who_approved() {
    let world = World::create();
    let pull = applied(&world);
    let server = world.servers().remove(0);
    let mut rita = Visitor::signed_in(&world, &server, RITA);
    let mut page = |path: &str| words(&rita.get(&format!("{}{path}", server.url())));

    assert_holds(&page("/"), &["acme/infra 1 layer 1 locked"]);
    assert_holds(
        &page("/repos/ACME/infra"),
        &["prod Layer", "envs/prod/app locked by #1", "Change things #1 by alice applied"],
    );
    for kind in ["plan", "apply"] {
        let run = page(&format!("/runs/{}", newest_run(&world, kind)));
        assert_holds(
            &run,
            &[&pull.plan_id("envs/prod/app"), "bob by comment", "CODEOWNERS line 1", "passed fmt", "\"v2\""],
        );
    }
    assert_holds(&page(&format!("/runs/{}", newest_run(&world, "apply"))), &["Apply complete!"]);
    assert_holds(
        &page("/repos/acme/infra/runs"),
        &["envs/prod/app apply applied Change things #1 by alice", "plan planned +1 ~0 -0 Change things"],
    );
    assert_holds(
        &page("/repos/acme/infra/audit?actor=%40Bob&event=approved&layer="),
        &["approved bob Change things #1 by alice envs/prod/app, by comment"],
    );

    ALICE.merges(&pull);
    wait_until("the lock to end", || page("/").contains("up to date"));
    assert_holds(&page("/repos/acme/infra"), &["envs/prod/app applied"]);
}

#[test]
fn a_plans_page_says_whose_approval_is_missing_and_what_else_blocks() {
    let world = World::create();
    let repo = world.repo(layer("app", "v1") + owners("* @acme/sre") + rules(["{match: app, approvers: ['@carol']}"]));
    let pull = ALICE.proposes(&repo, layer("app", "v2"), Proposal { draft: true, ..titled("Grow the app") });
    pull.wait_status("app", "blocked");
    let run = format!("/runs/{}", newest_run(&world, "plan"));

    assert_holds(
        &page_for(&world, RITA, &run),
        &[
            "Grow the app #1 by alice",
            "Approval is missing from @acme/sre",
            "CODEOWNERS line 1",
            "@carol",
            "approvers",
            "draft",
        ],
    );
    let progress = script_of(&world, RITA)(&run).json()["progress"].take();
    assert_eq!(progress["missing_approvals"][1]["from"][0], "@carol");

    ALICE.pushes(&pull, layer("app", "v3"));
    pull.wait_showing("app", "blocked", "v3");
    assert!(
        !page_for(&world, RITA, &run).contains("Approval is missing"),
        "nobody can approve a plan that was replaced"
    );

    ALICE.closes(&pull);
    world.settle();
    assert!(script_of(&world, RITA)(&format!("/runs/{}", newest_run(&world, "plan"))).json()["progress"].is_null());
}

#[test]
fn layers_show_as_pending_drifting_or_frozen() {
    let world = World::create();
    let server = world.server().config("emergency: ['@acme/on-call']").start();
    let layers = layer("pushed", "v1") + layer("drifted", "v1") + layer("held", "v1");
    let repo = world.deployed(layers + rules(["{match: drifted, drift: '*/2 * * * * *'}"]));
    repo.tamper("drifted", layer("drifted", "by hand"));
    ALICE.pushes_to(&repo, "main", layer("pushed", "v2"));
    let issue = repo.wait_issue("pushed");
    repo.wait_issue("drifted");
    OLGA.commands(&issue, "terrace freeze held the sale is on");

    let mut rita = Visitor::signed_in(&world, &server, RITA);
    let page = words(&rita.get(&format!("{}/repos/acme/infra", server.url())));
    assert_holds(
        &page,
        &[
            "pushed pending Apply pushed after a direct push #",
            "drifted drifting Drift in drifted #",
            "held unchanged frozen olga: the sale is on",
        ],
    );
    assert_holds(&words(&rita.get(server.url())), &["1 pending 1 drifting frozen"]);
}

#[test]
fn what_people_wrote_stays_text_and_only_the_engines_markers_colour_a_line() {
    const MARKUP: &str = "\"></pre></script><marquee>hello";
    let world = World::create();
    let repo = world.repo(layer("app", "v1"));
    let note = hcl::resource("note", &hcl::quoted(&format!("{MARKUP}\n- item\n")));
    ALICE
        .proposes(&repo, layer("<marquee>", "v1").with(note), titled(MARKUP))
        .wait_status("<marquee>", "needs approval");
    let server = world.servers().remove(0);
    let mut rita = Visitor::signed_in(&world, &server, RITA);

    let run = format!("/runs/{}", newest_run(&world, "plan"));
    for path in [
        &run,
        "/",
        "/resources?q=%22%3E%3Cmarquee%3E",
        "/repos/acme/infra/layers/%3Cmarquee%3E",
        "/repos/acme/infra/runs",
        "/repos/acme/infra/audit?actor=%22%3E%3Cmarquee%3E",
        "/repos/acme/infra/runs?%3Cmarquee%3E=1",
    ] {
        let page = rita.get(&format!("{}{path}", server.url()));
        assert!(page.text().contains("&lt;marquee&gt;") && !page.text().contains("<marquee"), "{path}");
        assert_holds(page.header("content-security-policy").unwrap(), &["default-src 'none'"]);
    }
    let page = rita.get(&format!("{}{run}", server.url())).text();
    assert!(page.contains("<span class=\"good\">  + resource") && !page.contains("<span class=\"bad\">"), "{page}");
}
