//! The provider cache, filled from a mirror of zips.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use tempfile::TempDir;
use walkdir::WalkDir;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{ENGINES, OWNERS, wrap};
use crate::kit::{backend::Backend, prelude::*, tools};

const PET: &str = "resource \"random_pet\" \"a\" {}\n";

struct Mirror(TempDir);

impl Mirror {
    fn with(version: &str) -> Self {
        let mirror = Self(tools::scratch());
        let method = format!("  filesystem_mirror {{\n    path = {:?}\n  }}\n", mirror.0.path().join("zips"));
        // The sandbox would refuse this plugin cache.
        let config = format!("plugin_cache_dir = {:?}\nprovider_installation {{\n{method}}}\n", mirror.0.path());
        fs::write(mirror.config(), config).unwrap();
        mirror.publish(version);
        mirror
    }

    fn config(&self) -> String {
        self.0.path().join("cli.tfrc").display().to_string()
    }

    /// The tests' `random` provider, under any version.
    fn publish(&self, version: &str) {
        let installed = tools::project(".tools/mirror/registry.terraform.io/hashicorp/random");
        let program = WalkDir::new(installed).into_iter().flatten().find(|it| it.file_type().is_file()).unwrap();
        let platform = program.path().parent().unwrap().file_name().unwrap().display();
        for host in ["registry.terraform.io", "registry.opentofu.org"] {
            let folder = self.0.path().join("zips").join(host).join("hashicorp/random");
            fs::create_dir_all(&folder).unwrap();
            let name = format!("terraform-provider-random_{version}_{platform}.zip");
            let mut zip = ZipWriter::new(File::create(folder.join(name)).unwrap());
            let options =
                SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(0o755);
            zip.start_file(format!("terraform-provider-random_v{version}"), options).unwrap();
            io::copy(&mut File::open(program.path()).unwrap(), &mut zip).unwrap();
            zip.finish().unwrap();
        }
    }
}

fn unpacked(folder: &Path) -> Vec<String> {
    let files = WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|it| it.file_type().is_file());
    let names = files.map(|file| file.file_name().display().to_string());
    names.filter_map(|name| Some(name.strip_prefix("terraform-provider-")?.to_owned())).collect()
}

/// Notes each provider that an `init` has unpacked, wherever.
fn watch(folder: &Path, engine: &str) -> String {
    let find = "find . $TF_PLUGIN_CACHE_DIR -type f -name 'terraform-provider-*'";
    wrap(folder, engine, &format!("real \"$@\" || exit\n[ $1 != init ] || {find} >>{}/unpacked", folder.display()))
}

#[test]
fn sixteen_runs_on_a_cold_cache_unpack_a_provider_once() {
    let (backend, mirror, folder) = (Backend::start(), Mirror::with("1.0.0"), tools::scratch());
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
        let (backend, mirror, folder) = (Backend::start(), Mirror::with("1.0.0"), tools::scratch());
        let data = folder.path().join("data");
        let checkout =
            Checkout::with_backend(backend.url(), layer("pinned", "v1").with(PET) + layer("free", "v1").with(PET))
                .env("TF_CLI_CONFIG_FILE", &mirror.config())
                .env("TERRACE_DATA_DIR", data.to_str().unwrap())
                .env("TERRACE_ENGINE", engine);
        crate::kit::Output::of(checkout.command(engine).args(["-chdir=pinned", "init", "-backend=false"])).succeeds();
        mirror.publish("2.0.0");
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
    let (world, mirror) = (World::create(), Mirror::with("1.0.0"));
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
    let (world, mirror) = (World::create(), Mirror::with("1.0.0"));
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
