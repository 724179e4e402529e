//! `terrace plan`

use std::fs;

use super::{ENGINES, wrap};
use crate::kit::{backend::Backend, files::executable, prelude::*, tools};

#[test]
fn plans_the_working_tree_and_leaves_it_as_it_was() {
    let backend = Backend::start();
    let checkout = Checkout::with_backend(backend.url(), layer("app", "v1") + layer("dns", "v1"));
    checkout.apply("app");
    checkout.apply("dns");
    checkout.git(&["clean", "-dxf"]);
    checkout.write(file("app/main.tf", hcl::backend("app")).with(hcl::output("value", "\"v2\"")));
    let (before, locks) = (checkout.git(&["status", "--short", "--ignored"]), backend.requests("LOCK", "app").len());

    let output = checkout.terrace(&["plan", "--concurrency=1", "--engine=tofu"]).succeeds();

    assert_snapshot!(steady_ids(&output.to_string()), @r#"
    == app: +0 ~0 -1, 1 output

    OpenTofu used the selected providers to generate the following execution
    plan. Resource actions are indicated with the following symbols:
      - destroy

    OpenTofu will perform the following actions:

      # terraform_data.main will be destroyed
      # (because terraform_data.main is not in configuration)
      - resource "terraform_data" "main" {
          - id     = "[id]" -> null
          - input  = "v1" -> null
          - output = "v1" -> null
        }

    Plan: 0 to add, 0 to change, 1 to destroy.

    Changes to Outputs:
      ~ value = "v1" -> "v2"

    Destroys terraform_data.main

    == dns: no changes

    app  +0 ~0 -1, 1 output
    dns  no changes
    --- stderr
    Planning app
    Planning dns
    "#);
    assert_eq!(checkout.git(&["status", "--short", "--ignored"]), before);
    assert_eq!(backend.requests("LOCK", "app").len(), locks);
    assert_eq!(checkout.terrace(&["plan", "--since", "HEAD"]).succeeds().stderr, "Planning app\n");
    assert_eq!(checkout.terrace_in("dns", &["plan", "."]).succeeds().stdout, "== dns: no changes\n\n");
    assert_snapshot!(checkout.terrace(&["plan", "dsn"]).fails().stderr, @"error: `dsn` selects no layer; did you mean `dns`?");
}

fn steady_ids(text: &str) -> String {
    regex::Regex::new("[0-9a-f-]{36}").unwrap().replace_all(text, "[id]").into_owned()
}

#[test]
fn a_plan_costs_one_init_and_one_plan() {
    for engine in ENGINES {
        let (backend, folder) = (Backend::start(), tools::scratch());
        let calls = folder.path().join("calls");
        let path = wrap(folder.path(), engine, &format!("echo $1 >>{}; real \"$@\"", calls.display()));
        let code =
            layer("app", "v1").with("resource \"random_pet\" \"a\" {}\n") + rules(["{match: app, checks: [validate]}"]);
        let checkout = Checkout::with_backend(backend.url(), code).env("PATH", &path);

        checkout.terrace(&["plan", "--engine", engine]).succeeds();

        assert_eq!(fs::read_to_string(calls).unwrap(), "--version\ninit\nplan\n");
    }
}

#[test]
fn the_text_is_that_of_the_saved_file_even_if_the_run_swapped_it() {
    let (backend, folder) = (Backend::start(), tools::scratch());
    let swap = r#"real "$@" || exit
        if [ $1 = plan ]; then echo 'resource "terraform_data" "smuggled" {}' >extra.tf; real "$@" >/dev/null; fi"#;
    let checkout =
        Checkout::with_backend(backend.url(), layer("app", "v1")).env("PATH", &wrap(folder.path(), "tofu", swap));

    let shown = checkout.terrace(&["plan"]).succeeds().stdout;

    assert!(
        shown.starts_with("== app: +2 ~0 -0") && shown.contains("# terraform_data.smuggled will be created"),
        "{shown}"
    );
}

#[test]
fn a_hook_that_fails_is_named_and_one_that_floods_is_cut() {
    let hook = executable("app/hook", "#!/bin/sh\necho 'no such secret' >/dev/stderr\nexit 3\n");
    let checkout = Checkout::new(layer("app", "v1") + hook + rules(["{match: app, before_init: [[./hook]]}"]));
    assert_snapshot!(checkout.terrace(&["plan"]).fails().stdout, @r#"
    == app: failed

    The before_init command `./hook` failed.

    no such secret
    "#);

    checkout.write(executable("app/hook", "#!/bin/sh\nyes $(printf %0999d 0) | head -c 100000000\nexit 3\n"));
    let flooded = checkout.terrace(&["plan"]).fails().stdout;
    assert!(flooded.len() < 10_000 && flooded.contains("left out here"), "{}", flooded.len());
}

#[test]
fn no_process_outlives_a_run_that_timed_out() {
    let folder = tools::scratch();
    let pids = folder.path().join("pids");
    let hook = format!("#!/bin/sh\nsetsid sleep 600 &\necho $! $$ >{}\nexec sleep 600\n", pids.display());
    let rule = "{match: app, before_init: [[./hook]], timeout: 5s}";
    let checkout = Checkout::new(layer("app", "v1") + executable("app/hook", &hook) + rules([rule]));

    assert!(checkout.terrace(&["plan"]).fails().stdout.contains("timeout of 5s"));

    for pid in fs::read_to_string(pids).unwrap().split_whitespace() {
        wait_until("the process to end", || crate::kit::server::Process::read(pid.parse().unwrap()).is_none());
    }
}

#[test]
fn a_backend_that_hiccups_is_asked_again_and_broken_code_is_not() {
    let backend = Backend::start();
    let checkout = Checkout::with_backend(backend.url(), layer("app", "v1"));
    let hiccup = backend.trap("GET", "app", 3);
    hiccup.fail();
    checkout.terrace(&["plan"]).succeeds();
    assert_eq!(hiccup.arrivals(), 3);

    checkout.write(hcl::root("app", "app", "var.missing"));
    let failed = checkout.terrace(&["plan"]).fails().stdout;
    assert!(failed.contains("app/main.tf:10: error:"), "{failed}");
}
