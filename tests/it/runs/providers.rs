//! The provider cache, filled from a mirror of zips.

use std::{fs, io::Write as _, path::Path};

use walkdir::WalkDir;

use super::{ENGINES, OWNERS, wrap};
use crate::kit::{
    backend::Backend,
    mirror::{Mirror, unpacked},
    prelude::*,
    tools,
};

const PET: &str = "resource \"random_pet\" \"a\" {}\n";
const RANDOM: &str = ".tools/mirror/registry.terraform.io/hashicorp/random";

fn random(version: &str) -> Mirror {
    Mirror::with(RANDOM, version)
}

/// Notes each provider that an `init` has unpacked, wherever.
fn watch(folder: &Path, engine: &str) -> String {
    let find = "find . $TF_PLUGIN_CACHE_DIR -type f -name 'terraform-provider-*'";
    wrap(folder, engine, &format!("real \"$@\" || exit\n[ $1 != init ] || {find} >>{}/unpacked", folder.display()))
}

#[test]
fn sixteen_runs_on_a_cold_cache_unpack_a_provider_once() {
    let (backend, mirror, folder) = (Backend::start(), random("1.0.0"), tools::scratch());
    let layers = (0..16).map(|number| layer(&format!("app{number}"), "v1").with(PET)).collect::<Files>();
    let checkout = Checkout::with_backend(backend.url(), layers + rules(["{match: '**', checks: []}"]))
        .env("TF_CLI_CONFIG_FILE", &mirror.config())
        .env("PATH", &watch(folder.path(), "terraform"));

    checkout.terrace(&["plan", "--engine=terraform", "--concurrency=16"]).succeeds();

    assert_eq!(fs::read_to_string(folder.path().join("unpacked")).unwrap().lines().count(), 1);
}

#[test]
fn the_lock_file_chooses_the_version_and_without_one_the_newest_wins() {
    for engine in ENGINES {
        let (backend, mirror, folder) = (Backend::start(), random("1.0.0"), tools::scratch());
        let data = folder.path().join("data");
        let checkout =
            Checkout::with_backend(backend.url(), layer("pinned", "v1").with(PET) + layer("free", "v1").with(PET))
                .env("TF_CLI_CONFIG_FILE", &mirror.config())
                .env("TERRACE_DATA_DIR", data.to_str().unwrap())
                .env("TERRACE_ENGINE", engine);
        crate::kit::Output::of(checkout.command(engine).args(["-chdir=pinned", "init", "-backend=false"])).succeeds();
        mirror.publish(RANDOM, "2.0.0");
        let checkout = checkout.env("PATH", &watch(folder.path(), engine));

        checkout.terrace(&["plan", "pinned"]).succeeds();
        assert_eq!(unpacked(&data), ["random_v1.0.0"]);
        checkout.terrace(&["plan", "free"]).succeeds();
        checkout.terrace(&["plan"]).succeeds();
        assert_eq!(unpacked(&data), ["random_v1.0.0", "random_v2.0.0"]);
        assert_eq!(fs::read_to_string(folder.path().join("unpacked")).unwrap().lines().count(), 2);

        let lock = fs::read_to_string(checkout.path().join("pinned/.terraform.lock.hcl")).unwrap();
        checkout.write(file("pinned/.terraform.lock.hcl", lock.replace("h1:", "h1:A").replace("zh:", "zh:a")));
        let refused = checkout.terrace(&["plan", "pinned"]).fails().stdout;
        assert!(refused.contains("checksums"), "{refused}");
    }
}

#[test]
fn a_run_cannot_alter_the_cache_and_another_worker_fills_its_own() {
    let (world, mirror) = (World::create(), random("1.0.0"));
    let planner = world.server().env("TF_CLI_CONFIG_FILE", mirror.config()).start();
    let spoil = "for f in $(find -L .terraform/providers -type f); do echo x >>$f; rm -f $f; touch $f.new; done; :";
    let repo = world.repo(layer("app", "v1") + owners(OWNERS));
    let pull = ALICE.opens(&repo, layer("app", "v2").with(PET).with(super::script("spoils", spoil)));
    pull.wait_status("app", "needs approval");
    planner.stop();

    let applier = world.server().env("TF_CLI_CONFIG_FILE", mirror.config()).start();
    BOB.approves(&pull);

    pull.wait_status("app", "applied");
    assert!(world.state("app").resources().contains(&"random_pet.a".to_owned()));
    assert_eq!(unpacked(&applier.data_dir()), ["random_v1.0.0"]);
}

#[test]
fn terragrunt_units_use_the_cache_and_their_dependencies_outputs() {
    let unit = |dir: &str, rest: &str| {
        let backend = format!(
            "generate \"b\" {{\n  path      = \"b.tf\"\n  if_exists = \"overwrite\"\n  contents  = {}\n}}\n",
            hcl::quoted(&hcl::backend(dir))
        );
        file(&format!("{dir}/terragrunt.hcl"), "terraform {\n  source = \"${get_repo_root()}//service\"\n}\n")
            .with(backend)
            .with(rest)
    };
    let service = file("service/main.tf", PET).with(hcl::variable("size")).with(hcl::output("value", "var.size"));
    let reads_net =
        "dependency \"net\" {\n  config_path = \"../net\"\n}\n\ninputs = { size = dependency.net.outputs.value }\n";
    let (world, mirror) = (World::create(), random("1.0.0"));
    let server = world.server().env("TF_CLI_CONFIG_FILE", mirror.config()).start();
    let repo = world.repo(owners(OWNERS));
    let pull = ALICE.opens(&repo, service + unit("net", "inputs = { size = \"large\" }\n") + unit("app", reads_net));
    pull.wait_statuses([("net", "needs approval"), ("app", "waiting")]);

    BOB.commands(&pull, "approve net");
    pull.wait_statuses([("net", "applied"), ("app", "needs approval")]);
    BOB.commands(&pull, "approve app");

    pull.wait_status("app", "applied");
    assert_eq!(world.state("app").value(), Some("large"));
    assert_eq!(unpacked(&server.data_dir()), ["random_v1.0.0"]);
}

/// Damages the server's own copies of its providers.
fn damage(server: &Server, how: impl Fn(&Path)) {
    let files = WalkDir::new(server.data_dir()).into_iter().flatten().filter(|entry| entry.file_type().is_file());
    let copies: Vec<_> =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("terraform-provider-")).collect();
    assert!(!copies.is_empty());
    copies.iter().for_each(|copy| how(copy.path()));
}

#[test]
fn a_damaged_provider_in_the_cache_is_replaced_before_a_plan_and_before_an_apply() {
    for engine in ENGINES {
        let (world, mirror) = (World::create(), random("1.0.0"));
        let server = world.server().env("TF_CLI_CONFIG_FILE", mirror.config()).env("TERRACE_ENGINE", engine).start();
        let pull = ALICE.opens(&world.repo(owners(OWNERS)), layer("app", "v1").with(PET));
        pull.wait_status("app", "needs approval");

        damage(&server, |copy| fs::write(copy, "").unwrap());
        ALICE.pushes(&pull, layer("app", "v2").with(PET));
        pull.wait_showing("app", "needs approval", "v2");
        damage(&server, |copy| fs::OpenOptions::new().write(true).open(copy).unwrap().write_all(b"rot").unwrap());
        BOB.approves(&pull);

        pull.wait_status("app", "applied");
    }
}

#[test]
fn a_provider_that_only_the_plans_credentials_can_fetch_is_there_for_the_apply() {
    // `Mirror` sets a plugin cache, so the run's own copy is a link. Without one, it is a folder.
    for keeps_plugin_cache in [true, false] {
        let (world, mirror, folder) = (World::create(), random("1.0.0"), tools::scratch());
        if !keeps_plugin_cache {
            let config = fs::read_to_string(mirror.config()).unwrap();
            fs::write(mirror.config(), config.split_once('\n').unwrap().1).unwrap();
        }
        let like_a_private_registry = r#"if [ $1 = init ] && [ -z "$TF_TOKEN_registry" ]; then
              echo 'Error: Failed to query available provider packages: 401' >&2; exit 1
            fi
            real "$@""#;
        let server = world.server().env("PATH", wrap(folder.path(), "tofu", like_a_private_registry));
        let server = server.config("credentials: [{plan: {env: {TF_TOKEN_registry: token}}}]");
        let server = server.env("TF_CLI_CONFIG_FILE", mirror.config()).start();
        let pull = ALICE.opens(&world.repo(super::with_known_backend()), layer("app", "v1").with(PET));
        pull.wait_status("app", "needs approval");

        BOB.approves(&pull);

        pull.wait_status("app", "applied");
        assert!(unpacked(&server.data_dir()).is_empty(), "no other run may have it");
    }
}

#[test]
fn an_engine_without_a_lock_file_has_its_providers_on_another_worker() {
    let (world, mirror) = (World::create(), random("1.0.0"));
    let serve = || {
        let server = world.server().env("TF_CLI_CONFIG_FILE", mirror.config()).env("TERRACE_ENGINE", "terraform");
        server.env("PATH", tools::path_with("terraform-0.13.7")).start()
    };
    let planner = serve();
    let pull = ALICE.opens(&world.repo(owners(OWNERS)), file("app/main.tf", hcl::backend("app")).with(PET));
    pull.wait_status("app", "needs approval");
    planner.stop();

    serve();
    BOB.approves(&pull);

    pull.wait_status("app", "applied");
}
