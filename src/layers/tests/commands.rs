//! Layers that are found by the commands in Makefiles, scripts and workflows.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// A root whose files' names and content would not pair them.
fn app() -> Repo {
    let repo = repo().open_root("app").file("state/one.cfg", "bucket = \"b\"\nkey = \"one\"").open_root("other");
    ["a", "b"].iter().fold(repo, |repo, name| repo.file(&format!("data/{name}.tfvars"), "size = 1"))
}

fn of_app(repo: &Repo) -> Vec<String> {
    repo.found().into_iter().filter(|layer| layer.starts_with("app")).collect()
}

#[test]
fn each_way_to_write_the_commands_gives_the_same_layer() {
    let files = [
        (
            "Makefile",
            "init:\n\tterraform -chdir=app init -backend-config=../state/one.cfg\nplan:\n\t@terraform -chdir=app plan -var-file ../data/a.tfvars\n",
        ),
        (
            "Makefile",
            "TF ?= tofu\r\nFILE := $(CURDIR)/data/a.tfvars\r\n.ONESHELL:\r\nplan:\r\n\tcd app\r\n\t$(TF) init \\\r\n\t  --backend-config=../state/one.cfg\r\n\t$(TF) plan -var-file=$(FILE)\r\n",
        ),
        ("app/Makefile", "include ../rules.mk\nNAME = a\n"),
        (
            "scripts/deploy.sh",
            "cd app && terraform init -backend-config='../state/one.cfg'\nterraform apply -var-file=\"../data/a.tfvars\" 2>&1 | tee log",
        ),
        (
            "scripts/deploy.sh",
            "HERE=\"$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\"\nARGS=(\n -input=false\n -var-file=\"$HERE/../data/a.tfvars\"\n)\ncat <<EOF\nit's terraform plan -var-file=b\nEOF\npushd $HERE/../app\nterraform init -backend-config ../state/one.cfg\naws-vault exec x -- terraform plan \"${ARGS[@]}\"\n# terraform plan -var-file=../data/b.tfvars\necho terraform plan -var-file=../data/b.tfvars",
        ),
        (
            ".github/workflows/ci.yml",
            "on: push\nenv: {NAME: a}\njobs:\n  plan:\n    defaults: {run: {working-directory: app}}\n    steps:\n      - run: terraform init -backend-config=${{ github.workspace }}/state/one.cfg\n      - run: terraform plan\n        env:\n          TF_CLI_ARGS_plan: -var-file=../data/${{ env.NAME }}.tfvars\n",
        ),
        (
            ".github/workflows/ci.yml",
            "jobs:\n  plan:\n    steps:\n      - uses: dflook/terraform-plan@v2\n        with: {path: app, var_file: data/a.tfvars, backend_config_file: state/one.cfg}\n",
        ),
    ];
    let included = "init:\n\tterraform init -backend-config=../state/one.cfg\nplan: init\n\tterraform plan -var-file=../data/${NAME}.tfvars\n";
    for (file, text) in files {
        let repo = app().file("rules.mk", included).file(file, text);
        assert_eq!(of_app(&repo), ["app ../data/a.tfvars | ../state/one.cfg"], "{text}");
        assert_eq!(repo.layer("app").evidence, [file]);
    }
}

#[test]
fn what_a_command_leaves_to_its_caller_is_filled_in_from_the_files() {
    let run = "terraform init -backend-config=bucket=b -backend-config=key=@/app -backend-config=table=$TABLE -backend-config=profile=mine; terraform plan -var-file=../data/@.tfvars";
    let files = [
        ("app/Makefile", format!("ENV ?= a\nplan:\n\t{}\n", run.replace('$', "$$").replace('@', "$(ENV)"))),
        ("app/Makefile", format!("plan-%:\n\t{}\n", run.replace('$', "$$").replace('@', "$*"))),
        ("app/run.sh", format!("stage=${{1:?}}\n{}", run.replace('@', "$stage"))),
        ("app/run.sh", format!("for it in a b; do {}; done", run.replace('@', "$it"))),
        ("app/run.sh", format!("case $1 in\n x) n=a;;\n *) n=b;;\nesac\n{}", run.replace('@', "${n}"))),
        (
            ".github/workflows/ci.yml",
            format!(
                "jobs:\n  plan:\n    strategy: {{matrix: {{n: [a], include: [{{n: b}}]}}}}\n    steps:\n      - run: cd app; {}\n",
                run.replace('@', "${{ matrix.n }}")
            ),
        ),
    ];
    for (file, text) in files {
        let expected = ["app:a ../data/a.tfvars | bucket=b key=a/app", "app:b ../data/b.tfvars | bucket=b key=b/app"];
        assert_eq!(of_app(&app().file(file, &text)), expected, "{text}");
    }
}

#[test]
fn a_workspace_is_paired_with_the_var_file_of_its_target() {
    let makefile = "dev:\n\tterraform workspace select blue\n\tterraform plan -var-file=x.tfvars\nprod:\n\tterraform plan -var-file=y.tfvars\n";
    let repo = repo().root("app", VARIABLE).file("app/x.tfvars", "size = 1").file("app/y.tfvars", "size = 2");

    assert_eq!(repo.file("app/Makefile", makefile).found(), ["app:x x.tfvars | @blue", "app:y y.tfvars |"]);
}

#[test]
fn a_workspace_that_only_the_caller_knows_is_a_problem() {
    let repo = repo().root("app", "").file("app/run.sh", "terraform workspace select pr-$1\nterraform apply");

    assert_eq!(repo.found(), ["app |"]);
    assert_eq!(repo.layer("app").problems, [Problem::UnknownWorkspace]);
}

#[test]
fn environments_that_the_commands_leave_out_stay_if_they_have_a_state() {
    let repo = repo()
        .open_root("app")
        .file("app/run.sh", "terraform init -backend-config=dev.hcl\nterraform plan -var-file=dev.tfvars");
    let repo = ["dev", "prod"].iter().fold(repo, |repo, name| {
        let repo = repo.file(&format!("app/{name}.tfvars"), "size = 1");
        repo.file(&format!("app/{name}.hcl"), format!("bucket = \"b\"\nkey = \"{name}\""))
    });

    assert_eq!(repo.found(), ["app:dev dev.tfvars | dev.hcl", "app:prod prod.tfvars | prod.hcl"]);
}

#[test]
fn a_file_that_cannot_be_understood_is_a_note_and_hides_no_layer() {
    let doubling: String = (0..40).map(|n| format!("V{} = $(V{n}) $(V{n}) $(V{n})\n", n + 1)).collect();
    let files = [
        ("Makefile", format!("{doubling}plan:\n\tterraform plan -var-file=$(V40)\n")),
        (".github/workflows/ci.yml", "jobs: [\n -var-file".to_owned()),
    ];
    for (file, text) in files {
        let catalog = repo().root("app", "").file(file, text).discover().unwrap();
        assert!(catalog.get("app").is_some() && catalog.notes[0].contains(file), "{:?}", catalog.notes);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_text_makes_a_reader_panic_or_lose_a_layer(
        pieces in prop::collection::vec(prop::sample::select(vec![
            "$", "(", ")", "{", "}", "\"", "'", "`", "\\", "\n", "\t", " ", ":", "=", "é", "<<", "A", "#", ";", "if ", "cd ",
            "terraform plan ", "-var-file=", "include ", "define ", "%", "shell ", "call ", "..", "/", "\u{F0000}",
        ]), 0..60)
    ) {
        let text = pieces.concat() + "-var-file";
        let repo = repo().root(".", "").file("Makefile", &text).file("run.sh", &text);

        prop_assert_eq!(repo.names(), ["."]);
    }
}

#[test]
fn a_script_that_only_tests_a_root_does_not_replace_its_layer() {
    let app = || repo().root("app", "variable \"size\" {\n default = 1\n}\n");
    let with_values =
        app().file("app/test.tfvars", "size = 2").file("app/ci.sh", "terraform plan -var-file=test.tfvars");
    let with_workspace = app().file("app/ci.sh", "terraform workspace new e2e\nterraform apply");

    assert_eq!([with_values.found(), with_workspace.found()], [["app |"], ["app |"]]);
}

#[test]
fn deleting_the_makefile_removes_no_layer_but_deleting_its_var_file_does() {
    let app = || repo().root("app", VARIABLE).file("app/prod.tfvars", "size = 2").file("app/qa.tfvars", "size = 3");
    let rule = "plan:\n\tterraform workspace select $(ENV)\n\tterraform plan -var-file=$(ENV).tfvars\n";
    let before = app().file("app/dev.tfvars", "size = 1").file("app/Makefile", rule).discover().unwrap();
    let carries_on = |after: Repo| after.discover().unwrap().carries_on(before.get("app:dev").unwrap(), &before);

    assert!(carries_on(app().file("app/dev.tfvars", "size = 1")));
    assert!(!carries_on(app().file("app/Makefile", rule)));
}
