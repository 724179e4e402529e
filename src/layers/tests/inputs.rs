use super::*;

fn with_data(code: &str) -> Repo {
    repo().root("app", code).files("app/README.md data/a.json data/b.json data/c.txt data/deep/d.json")
}

#[test]
fn paths_are_followed_through_expressions() {
    let prelude = r#"
        variable "name" { default = "a" }
        variable "open" {}
        variable "set" {
          type    = set(string)
          default = ["a"]
        }
        variable "options" {
          type    = map(object({ name = optional(string, "b") }))
          default = { first = {} }
        }
        locals {
          dir   = "${path.module}/../data"
          names = { one = "a.json", two = "b.json" }
        }
    "#;
    let cases = [
        (r#"file("${local.dir}/${var.name}.json")"#, "a.json"),
        (r#"filemd5(format("%s/%s", local.dir, local.names.two))"#, "b.json"),
        (r#"file(join("/", ["..", "data", lookup(local.names, "three", "c.txt")]))"#, "c.txt"),
        (r#"file("${dirname(abspath(path.root))}/data/${lower("A")}.json")"#, "a.json"),
        (
            r#"file(var.open ? "../data/a.json" : var.open == 1 ? "../data/b.json" : "../data/c.txt")"#,
            "a.json b.json c.txt",
        ),
        (r#"[for name in values(local.names) : file("${local.dir}/${name}")]"#, "a.json b.json"),
        (r#"[for name, _ in var.set : file("${local.dir}/${name}.json")]"#, "a.json"),
        (r#"file("${local.dir}/${var.options["first"].name}.json")"#, "b.json"),
        (r#"file("${local.dir}/${merge(local.names, { one = "c.txt" }).one}")"#, "c.txt"),
        (r#"file("${local.dir}/${try(local.names.three, local.names.one)}")"#, "a.json"),
        (r#"file("${local.dir}/${var.open}.json")"#, "a.json b.json deep/d.json"),
        (r#"fileset(local.dir, "*.{json,txt}")"#, "a.json b.json c.txt"),
        (r#"fileset(path.module, "../data/**/d.*")"#, "deep/d.json"),
        (r#"1 + length(file("../data/c.txt")) > 2 && !fileexists("../data/a.json")"#, "a.json c.txt"),
        ("<<-TEXT\n  %{ if true }${file(\"../data/c.txt\")}%{ endif }\n  TEXT", "c.txt"),
        (r#"[1e3, file("../data/c.txt")]"#, "c.txt"),
        (r#""$${file(\"../data/c.txt\")}" # file("../data/a.json")"#, ""),
    ];
    for (expression, expected) in cases {
        let reads = with_data(&format!("{prelude}\n{}", uses(expression))).reads("app");
        let data: Vec<_> = reads.split(' ').filter_map(|path| path.strip_prefix("data/")).collect();
        assert_eq!(data.join(" "), expected, "{expression}");
        assert!(!reads.contains("README") || expression.contains("1e3"), "{expression}");
    }
}

#[test]
fn paths_are_followed_through_modules_var_files_and_data() {
    let reader = "variable \"name\" {}\noutput \"folder\" { value = path.module }\n".to_owned()
        + &uses(r#"file("../data/${var.name}")"#);
    let code = "variable \"name\" { default = \"c.txt\" }\n".to_owned()
        + &calls("one", "../reader", "name = var.name")
        + &calls("more", "../reader", "for_each = toset(yamldecode(file(\"list.yml\")).names)\nname = each.key")
        + &uses(r#"file("${module.one.folder}/own.txt")"#);
    let repo = with_data(&code)
        .file("reader/main.tf", reader)
        .files("reader/own.txt reader/README.md app/env/dev.tfvars")
        .file("app/list.yml", "names: [deep/d.json]")
        .file("app/terraform.tfvars", "name = \"a.json\"")
        .file("app/env/prod.tfvars.json", r#"{"name": "b.json"}"#);

    let shared = "app/list.yml app/terraform.tfvars";
    assert_eq!(
        repo.reads("app:dev"),
        format!("app/env/dev.tfvars {shared} data/a.json data/deep/d.json reader/own.txt")
    );
    assert!(repo.reads("app:prod").contains(&format!("{shared} data/b.json data/deep")));
    assert_eq!(
        repo.layer("app:dev").why("data/a.json"),
        ["data/a.json", "file() in reader/main.tf", "module reader", "app:dev"]
    );
}

#[test]
fn paths_that_providers_and_commands_are_given_count_if_they_exist() {
    let resource = |body: &str| format!("resource \"some\" \"thing\" {{\n{body}\n}}\n");
    let cases = [
        (resource(r#"source_dir = "${path.module}/../data/deep""#), "data/deep/d.json"),
        (
            resource("dynamic \"x\" {\nfor_each = [\"a\"]\ncontent {\nfilename = \"../data/${x.value}.json\"\n}\n}"),
            "data/a.json",
        ),
        (
            resource("provisioner \"local-exec\" {\ncommand = \"cd ${path.module} && sh '../data/c.txt' --now\"\n}"),
            "data/c.txt",
        ),
        (resource("provisioner \"local-exec\" {\nworking_dir = \"../data\"\ncommand = \"sh c.txt\"\n}"), "data/c.txt"),
        (r#"data "external" "x" { program = ["sh", "${path.root}/../data/c.txt"] }"#.into(), "data/c.txt"),
        (calls("remote", "acme/lambda/aws", r#"anything = { deep = "../data/a.json" }"#), "data/a.json"),
        (calls("remote", "acme/lambda/aws", r#"anything = ["README.md", "absent.json"]"#), "app/README.md"),
        (resource("it = local.it") + "locals {\nit = { a = \"${path.module}/../data/a.json\" }\n}", "data/a.json"),
        (resource("it = var.it") + "variable \"it\" {\ndefault = \"../data/a.json\"\n}", "data/a.json"),
        ("locals {\nfolder = \"../data\"\nname = \"README.md\"\n}".into(), ""),
        (resource(r#"source = "../data/deep/${var.unknown}""#), "data/deep/d.json"),
        (resource(r#"source = "${path.module}/${var.unknown}""#), "app/README.md"),
        (resource(r#"source = "s3://${var.unknown}""#), ""),
        (resource(r#"pattern = "../data/*.txt""#), "data/c.txt"),
        (resource("name = \"README.md\"\npath = \"/\"\ndirectory = path.module\noutput_path = \"./README.md\""), ""),
        (resource(r#"output_path = "${path.module}/made.zip""#) + &uses("filemd5(some.thing.output_path)"), ""),
    ];
    for (code, expected) in cases {
        assert_eq!(with_data(&code).reads("app"), expected, "{code}");
    }
}

#[test]
fn a_wholly_unknown_path_widens_to_the_layers_folder_and_says_so() {
    let repo = with_data(&uses("file(var.anything)")).root("app/nested", "").files("app/nested/own.txt app/sub/x.txt");

    assert_eq!(repo.reads("app"), "app/README.md app/sub/x.txt");
    assert!(repo.layer("app").has_note("not known"));

    let in_module =
        with_data(&calls("m", "../m", "")).file("m/main.tf", uses("file(data.some.thing.path)")).files("m/own.txt");
    assert_eq!(in_module.reads("app"), "app/README.md m/own.txt");
}

#[test]
fn json_code_and_templates_read_files_too() {
    let json = r#"{"module": {"m": {"source": "../m"}}, "locals": {"a": "${templatefile(\"t.tpl\", {n = \"b\"})}"}}"#;
    let repo = with_data("")
        .file("app/more.tf.json", json)
        .file("app/t.tpl", "${file(\"../data/${n}.json\")}")
        .files("m/m.tofu");

    assert_eq!(repo.reads("app"), "app/more.tf.json app/t.tpl data/b.json m/m.tofu");
}

#[test]
fn an_override_file_and_the_engine_decide_which_code_counts() {
    let repo = repo().root("app", &calls("m", "../old", "")).file("app/override.tf", calls("m", "../new", ""));
    let repo = repo.files("old/a.tf new/a.tf new/a.tofu");
    let with = |engine: &str| repo.clone().config(&format!("rules: [{{match: app, engine: {engine}}}]")).reads("app");

    assert_eq!(repo.reads("app"), "app/override.tf new/a.tf new/a.tofu");
    assert_eq!(with("tofu"), "app/override.tf new/a.tofu");
    assert_eq!(with("terraform"), "app/override.tf new/a.tf");
}

#[test]
fn links_and_submodules_on_the_way_are_inputs() {
    let code = calls("a", "./linked", "") + &calls("b", "../vendor/modules/b", "") + &uses(r#"fileset("set", "**")"#);
    let repo = repo()
        .root("app", &code)
        .link("app/linked", "../real/a")
        .file("real/a/main.tf", calls("beside", "../b", ""))
        .link("app/set/more", "../../dätä x")
        .file("dätä x/one.txt", "")
        .files("real/b/b.tf")
        .entry("vendor", Kind::Submodule, b"commit");

    assert_eq!(repo.reads("app"), "app/linked app/set/more dätä x/one.txt real/b/b.tf vendor");
}

#[test]
fn settings_bring_inputs_of_their_own() {
    let rules = "rules: [{match: app, inputs: data/deep, before_init: [[sh, ../data/c.txt]], checks: [test]}]";
    let repo = with_data("").files(".terraform-version app/.terraform-version app/tests/a.tftest.hcl").config(rules);

    let expected = "app/.terraform-version app/tests/a.tftest.hcl data/c.txt data/deep/d.json";
    assert_eq!(repo.clone().file(".tool-versions", "nodejs 22").reads("app"), expected);
    assert_eq!(repo.file(".tool-versions", "opentofu 1.11.5").reads("app"), format!(".tool-versions {expected}"));
}

#[test]
fn a_plan_fits_until_an_input_or_a_setting_that_shapes_it_changes() {
    let repo = with_data(&uses(r#"fileset("../data", "*.json")"#));
    let digest = |repo: Repo| repo.layer("app").plan_digest();
    let first = digest(repo.clone());

    assert_eq!(digest(repo.clone().file("app/README.md", "new").config("rules: [{match: app, approvals: 2}]")), first);
    assert_ne!(digest(repo.clone().files("data/new.json")), first);
    assert_ne!(digest(repo.clone().entry("data/a.json", Kind::Executable, b"")), first);
    assert_ne!(digest(repo.config("rules: [{match: app, env: {A: b}}]")), first);
}

#[test]
fn a_checkout_adds_the_rest_of_the_layers_own_folders() {
    let repo = with_data(&calls("m", "../m", "")).files("m/m.tf m/notes.txt").root("app/nested", "");
    let repo = repo.link("app/handy", "../data/a.json").link("app/outside", "/nowhere");

    let expected = ["app/README.md", "app/handy", "app/main.tf", "data/a.json", "m/m.tf", "m/notes.txt"];
    assert_eq!(repo.layer("app").checkout(&repo.tree), expected);
}

#[test]
fn an_inputs_rule_is_filled_in_and_says_if_it_finds_nothing() {
    let repo = repo().root("prod/app", "").files("config/prod/a.yml config/dev/a.yml prod/app/files/b.txt");
    let with = |inputs: &str| repo.clone().config(&format!("rules: [{{match: prod, inputs: [{inputs}]}}]"));

    let filled = with("'config/{environment}/**', '{dir}/files/b.txt'");
    assert_eq!(filled.reads("prod/app"), "config/prod/a.yml prod/app/files/b.txt");
    assert!(filled.layer("prod/app").notes.is_empty());
    for from_the_layer in ["'files/**'", "'../../config/**'"] {
        assert!(with(from_the_layer).layer("prod/app").has_note("matches no file"), "{from_the_layer}");
    }
}

#[test]
fn a_path_is_followed_to_a_provider_through_a_local_or_a_variable() {
    let code = "locals {\n charts = \"${path.module}/../charts\"\n}\nvariable \"key\" {\n default = \"../key.json\"\n}\n\
                resource \"helm_release\" \"it\" {\n repository = local.charts\n}\nprovider \"google\" {\n credentials = var.key\n}\n";

    assert_eq!(repo().root("app", code).files("charts/web.yaml key.json").reads("app"), "charts/web.yaml key.json");
}

#[test]
fn tests_are_looked_for_where_the_check_runs_them() {
    let rules = "rules: [{match: app, checks: [{name: test, args: [-test-directory=it]}]}]";
    let repo = repo().root("app", "").files("app/it/a.tftest.hcl app/tests/b.tftest.hcl").config(rules);

    assert_eq!(repo.reads("app"), "app/it/a.tftest.hcl");
}
