//! Terrace reads plan files itself. The engines' `show -json` is the oracle.

use std::fs;

use terrace::{
    common::ids::{Digest, StateKey},
    layers::Mode,
    run::{Counts, LossKind, PlanOptions},
    runner::planfile::{self, Plan, text},
};

use super::ENGINES;
use crate::kit::{Output, prelude::*};

struct Bare {
    engine: &'static str,
    checkout: Checkout,
}

impl Bare {
    fn applied(engine: &'static str, code: &str) -> Self {
        let bare = Self { engine, checkout: Checkout::new(file("main.tf", code)) };
        bare.run(&["init"]).succeeds();
        bare.run(&["apply", "-auto-approve"]).succeeds();
        bare
    }

    fn run(&self, arguments: &[&str]) -> Output {
        Output::of(self.checkout.command(self.engine).args(arguments).env("TF_CLI_ARGS", "-no-color"))
    }

    /// Fails unless the file, its JSON and its text agree.
    #[track_caller]
    fn plan(&self, code: &str, mode: Mode) -> (Plan, String) {
        self.checkout.write(file("main.tf", code));
        let flag = match mode {
            Mode::Normal => "-refresh=true",
            Mode::Destroy => "-destroy",
            Mode::RefreshOnly => "-refresh-only",
        };
        let printed = self.run(&["plan", flag, "-out=plan"]).succeeds().stdout;
        let path = self.checkout.path().join("plan");
        let (plan, rebuilt) = planfile::read(&fs::read(&path).unwrap(), mode).unwrap();
        fs::write(&path, rebuilt).unwrap();
        let json = self.run(&["show", "-json", "plan"]).succeeds().stdout;
        let oracle = planfile::read_json(json.as_bytes(), mode).unwrap();

        assert_eq!((plan.counts(), plan.losses()), (oracle.counts(), oracle.losses()), "{}", self.engine);
        assert_eq!((plan.state_is_empty, &plan.token_sources), (oracle.state_is_empty, &oracle.token_sources));
        assert_eq!(plan.sensitive.has_unknown, oracle.sensitive.has_unknown);
        assert!(text::fits(&printed, &plan), "{printed}");
        (plan, text::clean(&printed).to_owned())
    }

    fn fingerprint(&self, code: &str) -> Digest {
        fingerprint(&self.plan(code, Mode::Normal).0, "key", "state", &PlanOptions::default())
    }
}

fn fingerprint(plan: &Plan, key: &str, state: &str, options: &PlanOptions) -> Digest {
    plan.fingerprint(key.as_bytes(), &StateKey::new(state), options).unwrap()
}

fn losses(plan: &Plan) -> Vec<(String, LossKind)> {
    plan.losses().into_iter().map(|loss| (loss.address, loss.kind)).collect()
}

const BEFORE: &str = r#"
    resource "terraform_data" "same" {}
    resource "terraform_data" "updated" { input = sensitive("old") }
    resource "terraform_data" "replaced" { triggers_replace = 1 }
    resource "terraform_data" "deleted" { for_each = toset(["a \"b\".data.c"]) }
    resource "terraform_data" "old_name" {}
    resource "terraform_data" "forgotten" {}
    output "same" { value = 1 }
    output "changed" { value = 1 }
"#;
const AFTER: &str = r#"
    resource "terraform_data" "same" {}
    resource "terraform_data" "updated" { input = sensitive("new") }
    resource "terraform_data" "replaced" { triggers_replace = 2 }
    resource "terraform_data" "created" {}
    resource "terraform_data" "new_name" {}
    resource "terraform_data" "imported" {}
    moved {
      from = terraform_data.old_name
      to   = terraform_data.new_name
    }
    import {
      to = terraform_data.imported
      id = "outside"
    }
    removed {
      from = terraform_data.forgotten
      lifecycle { destroy = false }
    }
    data "terraform_remote_state" "later" {
      backend = "local"
      config  = { path = terraform_data.created.id }
    }
    output "same" { value = 1 }
    output "changed" { value = 2 }
"#;

#[test]
fn every_kind_of_change_is_counted() {
    for engine in ENGINES {
        let bare = Bare::applied(engine, BEFORE);
        assert!(bare.plan(BEFORE, Mode::Normal).0.counts().is_empty());
        let (outputs_only, text) = bare.plan(&BEFORE.replace("value = 1", "value = 3"), Mode::Normal);
        assert_eq!(outputs_only.counts(), Counts { outputs: 2, ..Counts::default() });
        assert!(text.starts_with("Changes to Outputs:"), "{text}");
        assert_eq!(bare.plan(BEFORE, Mode::Destroy).0.counts(), Counts { destroy: 6, outputs: 2, ..Counts::default() });

        let (plan, text) = bare.plan(AFTER, Mode::Normal);

        let expected =
            Counts { add: 2, change: 1, destroy: 2, import: 1, moved: 1, forget: 1, read: 1, refresh: 0, outputs: 1 };
        assert_eq!(plan.counts(), expected, "{text}");
        assert_eq!(
            losses(&plan),
            [
                (r#"terraform_data.deleted["a \"b\".data.c"]"#.into(), LossKind::Destroyed),
                ("terraform_data.replaced".into(), LossKind::Replaced)
            ]
        );
        assert!(!text.contains("Refreshing state") && !text.contains("Saved the plan"), "{text}");
        assert!(!text::fits(&text, &outputs_only) && !text::fits(&text.replace("data.created", "data.other"), &plan));
    }
}

#[test]
fn a_deposed_object_is_a_loss() {
    let code = |version: u8, command: &str| {
        format!(
            r#"resource "terraform_data" "a" {{
              triggers_replace = {version}
              lifecycle {{ create_before_destroy = true }}
              provisioner "local-exec" {{ command = "{command}" }}
            }}"#
        )
    };
    for engine in ENGINES {
        let bare = Bare::applied(engine, &code(1, "true"));
        bare.checkout.write(file("main.tf", code(2, "false")));
        bare.run(&["apply", "-auto-approve"]).fails();

        let (plan, _) = bare.plan(&code(2, "true"), Mode::Normal);

        let [(current, LossKind::Replaced), (deposed, LossKind::Destroyed)] = &losses(&plan)[..] else {
            panic!("{plan:?}")
        };
        assert!(current == "terraform_data.a" && deposed.starts_with("terraform_data.a (deposed object "));
    }
}

#[test]
fn a_data_source_of_a_check_block_is_no_change() {
    let code = r#"
        resource "terraform_data" "a" {}
        check "up" {
          data "terraform_remote_state" "own" {
            backend = "local"
            config  = { path = "other.tfstate" }
          }
          assert {
            condition     = data.terraform_remote_state.own.outputs != null
            error_message = "Down."
          }
        }"#;
    for engine in ENGINES {
        let bare = Bare::applied(engine, r#"resource "terraform_data" "a" {}"#);
        fs::copy(bare.checkout.path().join("terraform.tfstate"), bare.checkout.path().join("other.tfstate")).unwrap();
        assert_eq!(bare.plan(code, Mode::Normal).0.counts(), Counts::default());
    }
}

#[test]
fn drift_counts_only_in_a_refresh_only_plan() {
    let code = "resource \"local_file\" \"a\" {\n count = 2\n filename = \"made-${count.index}\"\n content = \"x\"\n}";
    for engine in ENGINES {
        let bare = Bare::applied(engine, code);
        let options = PlanOptions { mode: Mode::RefreshOnly, ..PlanOptions::default() };
        let after_losing = |name: &str| {
            bare.checkout.write(removed(name));
            let (plan, _) = bare.plan(code, Mode::RefreshOnly);
            (plan.counts(), fingerprint(&plan, "key", "state", &options))
        };

        let ((one, first), (two, second)) = (after_losing("made-0"), after_losing("made-1"));

        assert_eq!([one, two], [1, 2].map(|refresh| Counts { refresh, ..Counts::default() }));
        assert_ne!(first, second);
        assert_eq!(bare.plan(code, Mode::Normal).0.counts(), Counts { add: 2, ..Counts::default() });
    }
}

#[test]
fn the_fingerprint_follows_what_the_plan_would_do() {
    let many = r#"
        resource "terraform_data" "many" {
          count = 20
          input = { for key in ["a", "b", "c", "d"] : key => sensitive(toset(["x", "y", key])) }
        }"#;
    let code = format!("{AFTER}{many}");
    for engine in ENGINES {
        let bare = Bare::applied(engine, BEFORE);
        let first = bare.fingerprint(&code);
        assert_eq!(bare.fingerprint(&format!("# A comment.\n{code}")), first);
        for (from, to) in [("\"new\"", "\"newer\""), ("value = 2", "value = 3"), ("\"outside\"", "\"elsewhere\"")] {
            assert_ne!(bare.fingerprint(&code.replace(from, to)), first, "{from}");
        }

        let (plan, _) = bare.plan(&code, Mode::Normal);
        let targeted = PlanOptions { targets: vec!["terraform_data.many".into()], ..PlanOptions::default() };
        assert_eq!(fingerprint(&plan, "key", "state", &PlanOptions::default()), first);
        assert_ne!(fingerprint(&plan, "other key", "state", &PlanOptions::default()), first);
        assert_ne!(fingerprint(&plan, "key", "other state", &PlanOptions::default()), first);
        assert_ne!(fingerprint(&plan, "key", "state", &targeted), first);
    }
}
