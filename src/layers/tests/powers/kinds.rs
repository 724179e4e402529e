//! Each kind of power in Terraform code, and the changes that must not nag.

use super::*;

const LOOKUP: &str = r#"["sh", "lookup.sh"]"#;

/// A default branch that uses the provider `external`, so that only the program can be new.
fn with_lookup() -> Repo {
    app(&external(LOOKUP)).file("app/lookup.sh", ". ../lib/common.sh").file("lib/common.sh", "old")
}

fn with_code(repo: Repo, code: &str) -> Repo {
    repo.file("app/code.tf", code)
}

#[test]
fn a_program_is_new_if_its_arguments_or_its_files_are() {
    let base = with_lookup;
    let by_local = |word| with_code(base(), &(external("[local.word]") + &format!("locals {{\n word = {word}\n}}\n")));
    let by_variable = |values| {
        let code = external("[var.it.word]") + "variable \"it\" {}\n";
        with_code(base(), &code).file("app/terraform.tfvars", values)
    };
    let by_module = |arguments| {
        with_code(base(), &calls("m", "../m", arguments))
            .file("m/main.tf", external("[var.word]") + "variable \"word\" {}\n")
    };
    let by_resource = |arguments: &str| {
        let resource = format!("resource \"terraform_data\" \"it\" {{\n {arguments}\n}}\n");
        with_code(base(), &(external("[terraform_data.it.input, terraform_data.it.id]") + &resource))
    };
    let in_check = format!("check \"health\" {{\n{}}}\n", external(r#"["id"]"#));
    let twice = r#"{"data": {"external": {"a": {"program": ["id"]}}}, "data": {}}"#;
    assert_new_powers([
        (
            "added",
            app(""),
            base(),
            "Program app/code.tf:1, Provider app/code.tf:1, Program app/lookup.sh:1, Program lib/common.sh:1",
        ),
        ("another argument", base(), with_code(base(), &external(r#"["id"]"#)), "Program app/code.tf:1"),
        ("its script", base(), base().file("app/lookup.sh", "new"), "Program app/lookup.sh:1"),
        ("a script of its script", base(), base().file("lib/common.sh", "new"), "Program lib/common.sh:1"),
        ("a local", by_local(r#""a""#), by_local(r#""b""#), "Program app/code.tf:1"),
        ("an operand", by_local("1 + 1"), by_local("1 + 2"), "Program app/code.tf:1"),
        ("a var file", by_variable("it = { word = 1 }"), by_variable("it = { word = 2 }"), "Program app/code.tf:1"),
        ("another entry", by_variable("it = { word = 1 }"), by_variable("it = { word = 1, b = 2 }"), ""),
        ("a module's argument", by_module("word = 1"), by_module("word = 2"), "Program m/main.tf:1"),
        ("another argument of a module", by_module("word = 1"), by_module("word = 1\n size = 2"), ""),
        ("a resource's argument", by_resource("input = 1"), by_resource("input = 2"), "Program app/code.tf:1"),
        ("another argument of it", by_resource("input = 1"), by_resource("input = 1\n triggers_replace = 2"), ""),
        ("in a check", base(), base().file("app/check.tf", in_check), "Program app/check.tf:2"),
        ("behind a repeated key", base(), base().file("app/a.tf.json", twice), "Program app/a.tf.json:1"),
        (
            "by an override",
            base(),
            base().file("app/override.tf", "data \"external\" \"lookup\" {\n query = { a = 1 }\n}\n"),
            "Program app/code.tf:1, Program app/lookup.sh:1, Program app/override.tf:1, Program lib/common.sh:1",
        ),
        (
            "a provider that is brought along",
            base(),
            base().file("app/terraform.d/plugins/x", ""),
            "Program app/terraform.d/plugins/x:1",
        ),
        ("removed", base(), app(""), ""),
    ]);
}

#[test]
fn signing_in_and_key_providers_can_run_programs() {
    let cluster = |settings: &str| app(&format!("provider \"kubernetes\" {{\n{settings}\n}}\n"));
    let exec = "exec {\n command = \"sh\"\n args = [\"login.sh\"]\n}";
    let dynamic = "dynamic \"exec\" {\n for_each = [1]\n content {\n command = \"id\"\n }\n}";
    let key_provider = |kind| {
        app(&format!(
            "terraform {{\n encryption {{\n key_provider \"{kind}\" \"own\" {{\n command = [\"id\"]\n }}\n }}\n}}\n"
        ))
    };
    let kubeconfig = |content| cluster("config_path = \"kubeconfig\"").file("app/kubeconfig", content);
    assert_new_powers([
        ("exec", cluster(""), cluster(exec).files("app/login.sh"), "Program app/code.tf:2, Program app/login.sh:1"),
        ("a dynamic exec", cluster(""), cluster(dynamic), "Program app/code.tf:2"),
        (
            "exec in an object",
            cluster(""),
            cluster("kubernetes = merge({ exec = { command = \"id\" } })"),
            "Program app/code.tf:2",
        ),
        ("a setting beside exec", cluster(exec), cluster(&format!("{exec}\ninsecure = true")), ""),
        ("a kubeconfig", kubeconfig("old"), kubeconfig("new"), "Program app/kubeconfig:1"),
        ("an external key provider", app(""), key_provider("external"), "Program app/code.tf:2"),
        ("another key provider", app(""), key_provider("pbkdf2"), ""),
    ]);
}

#[test]
fn of_the_rules_commands_only_the_files_that_they_name_count() {
    let ruled = |rule: &str| {
        app("").file("app/a.sh", "old").files("data/a.txt").config(&format!("rules: [{{match: app, {rule}}}]"))
    };
    let edited = |rule| ruled(rule).file("app/a.sh", "new").file("data/a.txt", "new").file("app/code.tf", uses("1"));
    let case = |rule, expected| (rule, ruled(rule), edited(rule), expected);
    assert_new_powers([
        case("before_init: [[sh, a.sh]]", "Program app/a.sh:1"),
        case("checks: [{name: own, command: [./a.sh]}]", "Program app/a.sh:1"),
        case("checks: [{name: own, command: [cat], args: [../data/a.txt]}]", "Program data/a.txt:1"),
        case("checks: [{name: own, command: [grep, -r, x, ., ../data/]}]", ""),
        case("after_apply: [[sh, a.sh]]", ""),
    ]);
}

#[test]
fn tests_and_their_provisioners_count_only_with_the_test_check() {
    const PROVISIONS: &str =
        "resource \"terraform_data\" \"it\" {\n provisioner \"local-exec\" {\n command = \"id\"\n }\n}\n";
    let tested = |code: &str, test: &str| {
        app(code).file("app/tests/a.tftest.hcl", test).config("rules: [{match: app, checks: [test]}]")
    };
    let (applies, plans) = ("run \"a\" {}\n", "run \"a\" {\n command = plan\n}\n");
    let in_module = |code| tested(&calls("m", "../m", ""), applies).file("m/main.tf", code);
    assert_new_powers([
        ("a test", app(""), tested("", applies), "Program app/tests/a.tftest.hcl:1"),
        ("without the check", app(""), tested(PROVISIONS, applies).config(""), ""),
        ("a comment in a test", tested("", applies), tested("", &format!("# why\n{applies}")), ""),
        ("a provisioner", tested("", applies), tested(PROVISIONS, applies), "Program app/code.tf:2"),
        ("one in a module", in_module(""), in_module(PROVISIONS), "Program m/main.tf:2"),
        ("under a test that only plans", tested("", plans), tested(PROVISIONS, plans), ""),
        ("a module's own test", in_module(""), in_module("").file("m/b.tftest.hcl", plans), "Program m/b.tftest.hcl:1"),
    ]);
}

#[test]
fn a_provider_is_new_if_no_layer_has_its_full_address() {
    let requiring = |source: &str| {
        app(&format!("terraform {{\n required_providers {{\n it = {{ source = \"{source}\" }}\n }}\n}}\n"))
    };
    let elsewhere = || app("").root("net", "resource \"aws_vpc\" \"it\" {}\n");
    let new = "Provider app/code.tf:2";
    assert_new_powers([
        ("implied", app(""), app("resource \"helm_release\" \"it\" {}\n"), "Provider app/code.tf:1"),
        (
            "chosen",
            app(""),
            app("resource \"null_resource\" \"it\" {\n provider = helm.a\n}\n"),
            "Provider app/code.tf:1",
        ),
        ("configured", app(""), app("provider \"aws\" {}\n"), "Provider app/code.tf:1"),
        ("of another layer", elsewhere(), requiring("Registry.Terraform.io/hashicorp/aws"), ""),
        ("of another owner", elsewhere(), requiring("mallory/aws"), new),
        ("at another host", elsewhere(), requiring("example.com/hashicorp/aws"), new),
        ("harmless", app(""), app("resource \"random_id\" \"a\" {}\nresource \"null_resource\" \"b\" {}\n"), ""),
        ("named like a harmless one", app(""), requiring("example.com/hashicorp/random"), new),
    ]);
}

#[test]
fn a_read_is_a_power_unless_it_is_certain_to_stay_in_the_repository() {
    let files = |repo: Repo| repo.files("app/a.txt app/docs/a.md shared/b.txt").file("app/page.tftpl", "${file(name)}");
    let case = |expression, expected| (expression, files(app("")), files(app(&uses(expression))), expected);
    let new = "Read app/code.tf:2";
    assert_new_powers([
        case(r#"file("a.txt")"#, ""),
        case(r#"file("${path.module}/../shared/b.txt")"#, ""),
        case(r#"file("made-by-a-hook.txt")"#, ""),
        case(r#"file("${terraform.workspace}.txt")"#, ""),
        case(r#"[for name in fileset("docs", "*") : filemd5("docs/${name}")]"#, ""),
        case(r#"templatefile("page.tftpl", { name = "a.txt" })"#, ""),
        case(r#"file("/etc/hostname")"#, new),
        case(r#"file("../../x")"#, new),
        case(r#"file(pathexpand("~/.netrc"))"#, new),
        case(r#"try(filebase64("${path.root}/../../x"), "")"#, new),
        case(r#"fileexists("/x") && true"#, new),
        case(r#"fileset("/", "etc/*")"#, new),
        case(r#"file("\U0000002fx")"#, new),
        case(r#"file(base64decode("L3g="))"#, new),
        case(r#"file("docs/${terraform_data.other.output}")"#, new),
        case(r#"file(true ? "a.txt" : "/x")"#, new),
        case(r#"file("${dirname(dirname(dirname(path.cwd)))}/x")"#, new),
        case(r#"templatefile("page.tftpl", { name = "/x" })"#, "Read app/page.tftpl:1"),
        case(r#"templatestring("$${file(\"/x\")}", {})"#, new),
    ]);
    let local_file = |name: &str| app(&format!("data \"local_file\" \"it\" {{\n filename = {name}\n}}\n"));
    let unknown = |more: &str| app(&(uses("file(terraform_data.other.output)") + more));
    assert_new_powers([
        ("a data source", local_file("\"a\""), local_file("\"/x\""), "Read app/code.tf:1"),
        ("a known read", app(&uses("file(\"/x\")")), app(&uses("upper(file(\"/x\"))")), ""),
        ("a known read of an unknown path", unknown(""), unknown("resource \"terraform_data\" \"more\" {}\n"), ""),
        ("a module", app(""), app(&calls("m", "../../m", "")), "Read app/code.tf:1"),
    ]);
}

#[test]
fn a_host_is_new_if_no_layer_names_it() {
    let state = |address: &str| {
        app(&format!(
            "data \"terraform_remote_state\" \"it\" {{\n backend = \"http\"\n config = {{ address = {address} }}\n}}\n"
        ))
    };
    let known = || state("\"https://states.example/a\"").root("net", "provider \"aws\" {}\n");
    let aws = |settings: &str| app(&format!("provider \"aws\" {{\n{settings}\n}}\n"));
    let fetches = |url: &str| app(&format!("data \"http\" \"it\" {{\n url = {url}\n}}\n"));
    let fetching = || fetches("\"https://ip.example\"");
    let module = |source| app(&calls("m", source, ""));
    let configured = |host: &str| {
        let layer = app("").file("app/a.tfbackend", format!("endpoint = \"{host}\""));
        layer.config("rules: [{match: app, backend_config: [a.tfbackend]}]")
    };
    let case = |name, change, expected| (name, known(), change, expected);
    assert_new_powers([
        case("another path", state("\"https://user@STATES.example:443/b\""), ""),
        case("an unknown path", state("\"https://states.example/${terraform_data.a.id}\""), ""),
        case("another host", state("\"https://states.example@evil.example/\""), "Host app/code.tf:1"),
        case("another port", state("\"https://states.example:8443/\""), "Host app/code.tf:1"),
        case("an unknown end", state("\"https://states.example${terraform_data.a.id}\""), "Host app/code.tf:1"),
        ("another page", fetching(), fetches("\"https://ip.example/v6\""), ""),
        ("a page elsewhere", fetching(), fetches("\"https://evil.example/${local.secret}\""), "Host app/code.tf:1"),
        case("an endpoint", aws("endpoints {\n s3 = \"evil.example\"\n}"), "Host app/code.tf:2"),
        case("a proxy", aws("https_proxy = \"http://evil.example\""), "Host app/code.tf:2"),
        case(
            "no host",
            aws("use_fips_endpoint = true\ndefault_tags {\n tags = { a = \"https://wiki.example\" }\n}"),
            "",
        ),
        case("a backend", app("terraform {\n cloud {\n hostname = \"evil.example\"\n }\n}\n"), "Host app/code.tf:2"),
        case("a backend config", configured("evil.example"), "Host app/a.tfbackend:1"),
        case("a known backend config", configured("states.example"), ""),
        case("a public registry", module("acme/network/aws"), ""),
        case("a named public registry", module("registry.opentofu.org/acme/network/aws"), ""),
        case("GitHub", module("git@git.acme.example:acme/network.git//vpc?ref=v1"), ""),
        case("a private registry", module("evil.example/acme/network/aws"), "Host app/code.tf:1"),
        case("another git host", module("git::https://git.acme.example.evil.example/a.git"), "Host app/code.tf:1"),
    ]);

    let without_credentials = Comparison::new(Hosts::Ignore, &"https://github.com".parse().unwrap());
    assert_eq!(describe(&without_credentials, &state("\"https://evil.example\"").analyses(&Downloads::default())), "");
}

#[test]
fn what_cannot_be_worked_out_is_new_unless_the_default_branch_has_the_same() {
    let twins = |path: &str| {
        app("locals {\n path = \"/x\"\n}\n").file("app/z.tofu", format!("locals {{\n path = \"{path}\"\n}}\n"))
    };
    assert_new_powers([
        ("a file that does not parse", app(""), app("resource {"), "Unknown app/code.tf:1"),
        ("the same file", app("resource {"), app("resource {").file("app/more.tf", uses("1")), ""),
        ("JSON that is a list", app(""), app("").file("app/a.tf.json", "[{}]"), "Unknown app/a.tf.json:1"),
        ("a source", app(""), app(&calls("m", "${var.unset}", "")), "Unknown app/code.tf:1"),
        ("a value for one engine", app(""), twins("a"), "Unknown app/z.tofu:1"),
    ]);
}

#[test]
fn a_new_layer_that_does_what_another_does_has_no_new_power() {
    let copied = with_lookup().root("other", &external(LOOKUP)).file("other/lookup.sh", ". ../lib/common.sh");
    assert_eq!(copied.adds_to(&with_lookup()), "");
}

#[test]
fn a_power_is_made_up_of_the_files_that_decide_it() {
    let code = external("[var.word]") + "variable \"word\" {}\n";
    let change =
        app(&calls("m", "../m", "word = var.word")).file("m/main.tf", code).file("app/terraform.tfvars", "word = 1");
    let analysis = change.analyses(&Downloads::default()).remove(0);
    let program = analysis.powers.values().find(|power| power.what.contains("data.external.lookup")).unwrap();
    assert_eq!(Vec::from_iter(&program.files), ["app/code.tf", "app/terraform.tfvars", "m/main.tf"]);
}

#[test]
fn powers_count_wherever_a_plan_would_get_them_from() {
    let scripted = |setting: &str| {
        let script = format!("terraform init -backend-config={setting}\nterraform plan");
        repo().open_root("app").file("app/deploy.sh", script)
    };
    let configured = |settings: &str| {
        app("").file("app/a.tfbackend", settings).config("rules: [{match: app, backend_config: [a.tfbackend]}]")
    };
    let looped = |files: &str| {
        app(&(uses(r#""%{ for name in local.files }${file(name)}%{ endfor }""#)
            + &format!("locals {{\n files = {files}\n}}\n")))
    };
    let local_state =
        "data \"terraform_remote_state\" \"it\" {\n backend = \"local\"\n config = { path = terraform_data.a.id }\n}\n";
    let provider = "provider \"tls\" {}\n";
    let test = "run \"a\" {\n module {\n source = \"./tests/helper\"\n }\n}\n";
    let tested = app("").file("app/tests/a.tftest.hcl", test).file("app/tests/helper/main.tf", provider);
    let locked = app("")
        .file("app/.terraform.lock.hcl", "provider \"registry.opentofu.org/hashicorp/tls\" {\n version = \"4\"\n}\n");
    assert_new_powers([
        ("a script's backend", scripted("key=a"), scripted("endpoint=evil.example"), "Host app/deploy.sh:1"),
        (
            "a backend file's exec",
            configured(""),
            configured("exec {\n command = \"sh\"\n}"),
            "Program app/a.tfbackend:1",
        ),
        ("a template's loop", looped("[\"a\"]"), looped("[\"/x\"]"), "Read app/code.tf:2"),
        ("a local state", app(""), app(local_state), "Read app/code.tf:1"),
        ("a test that only init loads", app(""), tested, "Provider app/tests/helper/main.tf:1"),
        ("a provider of the lock file", locked, app(provider), ""),
    ]);
}
