//! The powers of Terragrunt units.

use super::*;

fn unit(settings: &str) -> Repo {
    let own = format!("{settings}\ninclude \"root\" {{\n path = find_in_parent_folders(\"root.hcl\")\n}}\n");
    let root = "remote_state {\n backend = \"s3\"\n config = { bucket = \"b\", key = path_relative_to_include() }\n}\n";
    repo().file("root.hcl", root).file("app/terragrunt.hcl", own).file("app/main.tf", "")
}

fn hook(command: &str) -> String {
    format!(
        "terraform {{\n before_hook \"it\" {{\n commands = [\"{command}\"]\n execute = [\"sh\", \"a.sh\"]\n }}\n}}\n"
    )
}

fn generates(path: &str, contents: &str) -> String {
    format!("generate \"it\" {{\n path = \"{path}\"\n contents = <<END\n{contents}\nEND\n}}\n")
}

fn extra(settings: &str) -> String {
    format!("terraform {{\n extra_arguments \"it\" {{\n commands = [\"init\"]\n {settings}\n }}\n}}\n")
}

#[test]
fn a_units_configuration_has_powers_of_its_own() {
    let case = |name, settings: &str, expected| (name, unit(""), unit(settings), expected);
    let (program, read) = ("Program app/terragrunt.hcl:2", "Read app/terragrunt.hcl:1");
    let backend = "remote_state {\n backend = \"http\"\n config = { address = \"https://evil.example\" }\n}";
    assert_new_powers([
        case("a hook", &hook("plan"), program),
        case("a hook of the apply", &hook("apply"), ""),
        case("run_cmd", "locals {\n a = run_cmd(\"id\")\n}", program),
        case("a binary", "terraform_binary = \"./mine\"", "Program app/terragrunt.hcl:1"),
        case("an environment", &extra("env_vars = { LD_PRELOAD = \"a.so\" }"), program),
        case("variables", &extra("env_vars = { TF_VAR_a = 1 }\n arguments = [\"-lock-timeout=5m\"]"), ""),
        case("a plugin folder", &extra("arguments = [\"-plugin-dir=.\"]"), program),
        case("a var file", &extra("required_var_files = [\"/x\"]"), "Read app/terragrunt.hcl:2"),
        case("inputs", "inputs = { a = 1, b = file(\"a.txt\") }", ""),
        case("a read", "inputs = read_terragrunt_config(\"/x.hcl\").inputs", read),
        case("a read by a variable", "inputs = { a = file(get_env(\"TOKEN_FILE\", \"a.txt\")) }", read),
        case("a backend", backend, "Host app/terragrunt.hcl:1"),
        case("a generated resource", &generates("a.tf", &uses("1")), ""),
        case(
            "a generated program",
            &generates("a.tf", &external("[\"id\"]")),
            "Program app/terragrunt.hcl:1, Provider app/terragrunt.hcl:1",
        ),
        case("unknown generated code", &generates("a.tf", "# ${base64decode(\"\")}"), "Unknown app/terragrunt.hcl:1"),
    ]);
}

#[test]
fn a_source_that_can_move_is_new_unless_the_default_branch_trusts_its_repository() {
    let from = |source: &str| unit(&format!("terraform {{\n source = \"git::https://{source}\"\n}}"));
    let case = |name, source: &str, expected| (name, from("git.example/a.git//x?ref=v1"), from(source), expected);
    let (commit, unknown) = ("7".repeat(40), "Unknown app/terragrunt.hcl:2");
    assert_new_powers([
        case("another tag and folder", "git.example/a.git//y?ref=v2", ""),
        case("a pull request's head", "git.example/a.git//x?ref=refs/pull/7/head", unknown),
        case("another repository", "git.example/b.git?ref=v1", unknown),
        case("another repository's commit", &format!("git.example/b.git?ref={commit}"), ""),
        case("another host", &format!("evil.example/a.git?ref={commit}"), "Host app/terragrunt.hcl:2"),
    ]);
}

#[test]
fn a_change_to_what_a_units_program_is_made_of_is_new() {
    let hooked = |script| unit(&hook("plan")).file("app/a.sh", script);
    let generated = |script| unit(&(hook("plan") + &generates("a.sh", script)));
    let configured = |locals: &str| {
        let settings =
            "locals {\n env = read_terragrunt_config(\"../env.hcl\")\n a = run_cmd(local.env.locals.word)\n}";
        unit(settings).file("env.hcl", format!("locals {{\n{locals}\n}}\n"))
    };
    let with_inputs = |inputs: &str| unit(&format!("inputs = {inputs}")).file("app/main.tf", external("[var.word]"));
    assert_new_powers([
        ("its script", hooked("old"), hooked("new"), "Program app/a.sh:1"),
        ("a generated script", generated("old"), generated("new"), "Program app/terragrunt.hcl:2"),
        ("a local of another file", configured("word = 1"), configured("word = 2"), "Program app/terragrunt.hcl:3"),
        ("another local there", configured("word = 1"), configured("word = 1\n size = 2"), ""),
        ("run_cmd there", configured("word = 1"), configured("word = 1\n a = run_cmd(\"id\")"), "Program env.hcl:3"),
        ("an input", with_inputs("{ word = 1 }"), with_inputs("{ word = 2 }"), "Program app/main.tf:1"),
        ("another input", with_inputs("{ word = 1 }"), with_inputs("{ word = 1, size = 2 }"), ""),
    ]);
}

#[test]
fn a_unit_has_the_powers_of_the_units_whose_outputs_it_reads() {
    let with_network = |settings: &str| {
        let reader = unit("dependency \"net\" {\n config_path = \"../net\"\n}");
        reader.file("net/terragrunt.hcl", settings).root("net", "")
    };
    let in_both = "Program net/terragrunt.hcl:2, Program net/terragrunt.hcl:2";
    assert_eq!(with_network(&hook("output")).adds_to(&with_network("")), in_both);
}

#[test]
fn the_units_of_a_stack_have_the_powers_of_the_files_that_they_come_from() {
    let stacked = |settings: &str, source: &str, word: &str| {
        let stack =
            format!("unit \"app\" {{\n source = \"{source}\"\n path = \"app\"\n values = {{ word = {word} }}\n}}\n");
        unit(settings).file("live/terragrunt.stack.hcl", stack)
    };
    let local = |settings: &str, word| stacked(settings, "../app", word);
    let remote = |word| stacked("", "git::https://git.acme.example/a.git//app", word);
    let runs = "locals {\n a = run_cmd(values.word)\n}";
    assert_new_powers([
        ("a plain stack", unit(""), local("", "1"), ""),
        ("other values", local("", "1"), local("", "2"), ""),
        ("a hook", local("", "1"), local(&hook("plan"), "1"), "Program app/terragrunt.hcl:2"),
        ("a program's values", local(runs, "1"), local(runs, "2"), "Program app/terragrunt.hcl:2"),
        ("run_cmd", local("", "1"), local("", "run_cmd(\"id\")"), "Program live/terragrunt.stack.hcl:4"),
        ("a unit from elsewhere", unit(""), remote("1"), "Unknown live/terragrunt.stack.hcl:1"),
        ("the same unit", remote("1"), remote("1"), ""),
        ("its values", remote("1"), remote("2"), "Unknown live/terragrunt.stack.hcl:1"),
    ]);
}

#[test]
fn a_variable_that_discovery_gives_a_unit_counts_unless_it_names_an_environment() {
    let chosen_by = |name: &str| {
        unit(&format!("locals {{\n a = read_terragrunt_config(\"../env/${{get_env(\"{name}\")}}.hcl\")\n}}"))
            .files("env/blue.hcl")
    };
    assert_eq!(chosen_by("SHOP_ENV").adds_to(&unit("")), "");
    assert_eq!(chosen_by("CONSUL_HTTP_ADDR").adds_to(&unit("")), "Program app/terragrunt.hcl:1");
}

#[test]
fn another_tag_in_generated_code_is_no_power() {
    let tagged = |team: &str| {
        let code = generates("a.tf", &uses("${jsonencode(local.tags)}"));
        unit(&format!("locals {{\n tags = {{ team = \"{team}\" }}\n}}\n{code}"))
    };
    assert_eq!(tagged("web").adds_to(&tagged("data")), "");
}

#[test]
fn of_a_file_of_settings_only_the_entry_that_a_program_is_given_counts() {
    let program = "variable \"account\" {}\n".to_owned() + &external("[\"id\", var.account]");
    for (file, decoded, template) in [
        ("a.tfvars", "jsondecode(read_tfvars_file(\"a.tfvars\"))", "account = ACCOUNT\nsize = SIZE\n"),
        ("a.yml", "yamldecode(file(\"a.yml\"))", "account: ACCOUNT\nsize: SIZE\n"),
        ("a.json", "jsondecode(file(\"a.json\"))", r#"{"account": ACCOUNT, "size": SIZE}"#),
    ] {
        let with = |account, size| {
            let settings = template.replace("ACCOUNT", account).replace("SIZE", size);
            let unit = unit(&format!("inputs = merge({decoded}, {{}})")).file("app/main.tf", &program);
            unit.file(&format!("app/{file}"), settings)
        };
        assert_new_powers([
            (file, with("1", "1"), with("1", "2"), ""),
            (file, with("1", "1"), with("2", "1"), "Program app/main.tf:2"),
            (file, with("1", "1"), with("1", "[ }"), "Program app/main.tf:2"),
        ]);
    }
}

#[test]
fn a_source_that_may_be_local_is_judged_by_the_powers_of_that_code() {
    let source =
        "get_env(\"LOCAL\") == \"\" ? \"git::https://git.acme.example/a?ref=${get_env(\"REF\")}\" : \"../code\"";
    let with = |code: &str| unit(&format!("terraform {{\n source = {source}\n}}")).file("code/code.tf", code);
    assert_new_powers([
        ("a resource", with(&uses("1")), with(&uses("2")), ""),
        ("a read", with(&uses("1")), with(&uses("file(\"/etc/hosts\")")), "Read code/code.tf:2"),
    ]);
}
