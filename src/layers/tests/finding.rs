use super::*;

const PROVIDER: &str = "provider \"aws\" {}\n";
const OPEN_BACKEND: &str = "terraform {\n  backend \"s3\" {\n    bucket = \"states\"\n  }\n}\n";

#[test]
fn a_backend_makes_a_root_anywhere_and_a_provider_only_where_nothing_speaks_against_it() {
    let repo = repo()
        .root("examples/real", &calls("vpc", "../../vpc", ""))
        .file("json/main.tf.json", r#"{"terraform": [{"backend": {"s3": {"bucket": "b", "key": "json"}}}]}"#)
        .file("tofu/main.tofu", backend("tofu"))
        .file("bootstrap/main.tf", PROVIDER)
        .file("vpc/main.tf", PROVIDER)
        .file("modules/dns/main.tf", PROVIDER)
        .file("shared/provider.tf", PROVIDER)
        .link("tofu/provider.tf", "../shared/provider.tf")
        .root("templates/new", "")
        .root("tofu/.terraform/modules/copy", "");

    assert_eq!(repo.names(), ["bootstrap", "examples/real", "json", "tofu"]);
    assert_eq!(repo.layer("bootstrap").faults, [Fault::LocalState]);
    assert_eq!(repo.layer("json").faults, []);
    assert!(repo.discover().unwrap().notes[0].contains("templates/new"));
}

#[test]
fn environments_come_with_their_backend_config_and_their_common_values() {
    let repo = repo()
        .file("app/main.tf", OPEN_BACKEND)
        .files("app/env/common.tfvars app/env/dev.tfvars app/env/prod/terraform.tfvars app/env/x.example.tfvars")
        .file("app/dev.s3.tfbackend", "key = \"dev\"")
        .file("app/env/prod/backend.tfvars", "key = \"prod\"")
        .root("app/env/nested", "")
        .files("app/env/nested/terraform.tfvars");

    assert_eq!(repo.names(), ["app/env/nested", "app:dev", "app:prod"]);
    let dev = repo.layer("app:dev");
    assert_eq!(dev.settings.var_files, ["env/common.tfvars", "env/dev.tfvars"]);
    assert_eq!((dev.owner_path().as_str(), &dev.faults[..]), ("app/env/dev.tfvars", &[][..]));
    assert_eq!(repo.reads("app:dev"), "app/dev.s3.tfbackend app/env/common.tfvars app/env/dev.tfvars");
    assert_eq!(repo.layer("app:prod").settings.backend_config, ["env/prod/backend.tfvars"]);
}

#[test]
fn the_only_environment_of_a_folder_has_the_folders_owners() {
    assert_eq!(repo().root("app", "").files("app/env/prod.tfvars").layer("app:prod").owner_path(), "app/main.tf");
}

#[test]
fn environments_need_states_of_their_own_even_if_the_address_is_not_known() {
    for code in [backend("one"), OPEN_BACKEND.into()] {
        let repo = repo().file("app/main.tf", code).files("app/vars/a.tfvars app/vars/b.tfvars");
        assert_eq!(repo.layer("app:a").faults, [Fault::SharedState { with: vec![LayerName::new("app:b")] }]);

        let apart = repo.config("rules: [{match: app, workspace: '{environment}'}]");
        assert_eq!(apart.layer("app:a").faults, []);
        assert_ne!(apart.layer("app:a").state, apart.layer("app:b").state);
    }
    let unknown = repo().file("a/main.tf", OPEN_BACKEND).file("b/main.tf", OPEN_BACKEND);
    assert_eq!(unknown.layer("a").faults, []);
    assert_ne!(unknown.layer("a").state, unknown.layer("b").state);
    assert_eq!(unknown.layer("a").problems, [Problem::IncompleteBackend(vec!["key"])]);
}

#[test]
fn a_state_is_the_same_however_it_is_reached() {
    let state = repo().root("app", "").layer("app").state;
    let same = [
        repo().file("moved/main.tf", backend("app").replace("key =", "region = \"eu\"\nuse_lockfile = true\nkey =")),
        repo().file("moved/main.tf", OPEN_BACKEND).config("rules: [{match: moved, backend_config: key=app}]"),
        repo().root("moved", "").file("moved/a_override.tf", backend("app")),
        repo().root("moved", "").file("moved/main.tofu", backend("app")),
        repo().file("moved/main.tf", format!("\u{feff}{}", backend("app").replace('\n', "\r\n"))),
        repo().file("moved/main.tf", format!("resource \"a\" \"unclosed\" {{\n\n{}", backend("app"))),
    ];
    for (case, repo) in same.iter().enumerate() {
        assert_eq!(repo.layer("moved").state, state, "case {case}");
    }
}

#[test]
fn a_file_that_does_not_parse_hides_neither_its_layer_nor_its_modules() {
    let repo = repo()
        .file("app/main.tf", "terraform {\n  backend \"s3\" {\n module \"a\" {\n  source = \"../modules/a\"\n")
        .file("garbage/main.tf", [0xff, 0, 0x7b, 0x22])
        .files("modules/a/a.tf app/data.json");

    assert_eq!(repo.names(), ["app", "garbage"]);
    assert_eq!(repo.reads("app"), "app/data.json modules/a/a.tf");
    assert_eq!(repo.layer("garbage").faults, []);
    assert!(repo.layer("app").has_note("cannot be parsed"));
}

#[test]
fn what_a_layer_takes_from_outside_is_listed() {
    let required = "terraform {\n required_version = \">= 1.6\"\n required_providers {\n aws = { source = \"hashicorp/aws\", version = \"~> 5.0\" }\n }\n}\n";
    let code = required.to_owned() + &calls("vpc", "acme/vpc/aws", "version = \"2.0.0\"");
    let Dependencies { versions, providers, modules, .. } = repo().root("app", &code).layer("app").dependencies;

    assert_eq!(versions.first().unwrap().constraint, ">= 1.6");
    assert_eq!(providers.first().unwrap().constraint.as_deref(), Some("~> 5.0"));
    let module = modules.first().unwrap();
    assert_eq!((module.source.as_str(), module.constraint.as_deref()), ("acme/vpc/aws", Some("2.0.0")));
}

#[test]
fn a_mistake_hides_no_layer_in_a_folder_that_is_named_like_a_modules_tests() {
    let broken = [
        ("main.tf.json", r#"{"terraform": {"backend": {"s3": {}},}}"#),
        ("main.tf", "terraform { backend \"s3\" {"),
        ("main.tf", "terraform {\n  backend s3 {\n"),
    ];
    for (name, code) in broken {
        assert_eq!(repo().file(&format!("envs/test/{name}"), code).names(), ["envs/test"], "{code}");
    }
}

#[test]
fn an_environment_stays_a_layer_when_another_links_to_its_files() {
    let empty_backend = "terraform {\n  backend \"s3\" {}\n}\n";
    let repo = repo().file("envs/prod/main.tf", empty_backend).link("envs/staging/main.tf", "../prod/main.tf");

    assert_eq!(repo.names(), ["envs/prod", "envs/staging"]);
}

#[test]
fn a_var_file_takes_no_layer_out_of_its_folders_environment_in_silence() {
    let repo = repo().root("envs/prod/app", "");
    let common = repo.clone().files("envs/prod/app/vars/common.tfvars").layer("envs/prod/app");
    assert_eq!(
        (common.environment.as_deref(), &common.settings.var_files[..]),
        (Some("prod"), &["vars/common.tfvars".into()][..])
    );

    let with_a_state = repo.clone().files("envs/prod/app/vars/common.tfvars envs/prod/app/vars/common.tfbackend");
    assert_eq!(with_a_state.names(), ["envs/prod/app:common"]);
    assert!(repo.files("envs/prod/app/vars/eu.tfvars").layer("envs/prod/app:eu").has_note("rules for `prod` miss it"));
}

#[test]
fn a_layers_own_var_file_is_named_after_its_environment_as_a_word() {
    let layers = "layers: [{dir: app, environment: dev}, {dir: app, environment: prod, var_files: [prod.tfvars, /products.tfvars]}]";

    assert_eq!(repo().root("app", "").config(layers).layer("app:prod").owner_path(), "app/prod.tfvars");
}

#[test]
fn a_folder_that_moves_is_known_by_as_much_of_its_states_address_as_it_gives() {
    let open = |key: &str| format!("terraform {{\n  backend \"s3\" {{\n    key = \"{key}\"\n  }}\n}}\n");
    let before = repo().file("app/main.tf", open("app")).discover().unwrap();
    let became = |after: Repo| {
        let after = after.discover().unwrap();
        after.counterpart(&before.layers()[0], &before).map(|layer| layer.name.to_string())
    };

    assert_eq!(became(repo().file("apps/shop/main.tf", open("app"))).as_deref(), Some("apps/shop"));
    assert_eq!(became(repo().file("apps/shop/main.tf", open("other"))), None);
    assert_eq!(became(repo().file("a/main.tf", open("app")).file("b/main.tf", open("app"))), None);
    assert_eq!(became(repo().file("app/main.tf", open("app")).file("copy/main.tf", open("app"))), None);
}

#[test]
fn a_var_file_named_like_a_backend_is_no_environment_and_gets_a_note_if_nothing_reads_it() {
    let repo =
        repo().root("app", "").files("app/vars/web.tfvars app/vars/web_backend.tfvars app/vars/backend-api.tfvars");

    assert_eq!(repo.names(), ["app:web"]);
    assert_eq!(repo.layer("app:web").settings.backend_config, ["vars/web_backend.tfvars"]);
    let [note] = repo.discover().unwrap().notes.try_into().unwrap();
    assert!(note.starts_with("no layer reads `app/vars/backend-api.tfvars`"));
}

#[test]
fn a_file_of_values_that_lies_with_a_root_and_that_nothing_reads_gets_a_note() {
    let repo = repo()
        .root("app", "")
        .files("app/prod.tfvars app/tfvars/dev.tfvars app/Eu.tfbackend app/terraform.tfvars app/x.example.tfvars")
        .files("app/tests/small.tfvars app/modules/vpc/main.tf app/modules/vpc/try.tfvars elsewhere/qa.tfvars");

    let notes = repo.discover().unwrap().notes;

    let quoted = |note: &String| note.split('`').skip(1).step_by(2).take(2).collect::<Vec<_>>().join(" ");
    assert_eq!(
        Vec::from_iter(notes.iter().map(quoted)),
        ["app/Eu.tfbackend backend_config", "app/prod.tfvars var_files", "app/tfvars/dev.tfvars var_files"]
    );
}

#[test]
fn a_region_above_a_usual_environment_gets_a_note() {
    assert!(repo().root("envs/eu/prod/app", "").layer("envs/eu/prod/app").has_note("rules for `prod` miss it"));
}

#[test]
fn common_values_are_common_in_any_letter_case() {
    let repo = repo().root("app", "").files("app/env/Common.tfvars app/env/dev.tfvars");

    assert_eq!(repo.names(), ["app:dev"]);
    assert_eq!(repo.layer("app:dev").settings.var_files, ["env/Common.tfvars", "env/dev.tfvars"]);
}

#[test]
fn a_workspace_may_be_given_as_the_engines_variable() {
    let repo = repo().root("app", "").config("rules: [{match: app, env: {TF_WORKSPACE: blue}}]");

    assert_eq!(repo.layer("app").settings.workspace.as_deref(), Some("blue"));
}

#[test]
fn letter_case_hides_no_environment_and_no_order() {
    let settings =
        repo().root("app", "").files("app/Vars/prod.tfvars app/Backends/prod.tfbackend").layer("app:prod").settings;
    assert_eq!([settings.var_files, settings.backend_config], [["Vars/prod.tfvars"], ["Backends/prod.tfbackend"]]);
    assert_eq!(repo().root("Prod/10_a", "").root("prod/20_b", "").order(), ["prod/20_b < Prod/10_a"]);
}

#[test]
fn a_folder_that_is_skipped_for_being_linked_to_gets_a_note() {
    let repo =
        repo().file("main/main.tf", "terraform {\n backend \"s3\" {}\n}\n").link("replica/main.tf", "../main/main.tf");

    assert_eq!(repo.names(), ["replica"]);
    assert!(repo.discover().unwrap().notes[0].starts_with("`main` is skipped"));
    assert!(repo.config("ignore: [main]").discover().unwrap().notes.is_empty());
}
