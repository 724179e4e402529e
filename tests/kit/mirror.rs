//! A provider mirror of zips, from which the engines install as they would from a registry.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use walkdir::WalkDir;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::tools;

pub struct Mirror(TempDir);

impl Mirror {
    pub fn with(installed: &str, version: &str) -> Self {
        let mirror = Self(tools::scratch());
        let method = format!("  filesystem_mirror {{\n    path = {:?}\n  }}\n", mirror.0.path().join("zips"));
        // The sandbox would refuse this plugin cache.
        let config = format!("plugin_cache_dir = {:?}\nprovider_installation {{\n{method}}}\n", mirror.0.path());
        fs::write(mirror.config(), config).unwrap();
        mirror.publish(installed, version);
        mirror
    }

    /// The folder of the zips.
    pub fn folder(&self) -> PathBuf {
        self.0.path().join("zips")
    }

    /// For `TF_CLI_CONFIG_FILE`.
    pub fn config(&self) -> String {
        self.0.path().join("cli.tfrc").display().to_string()
    }

    /// Offers the provider in a folder of this project, such as `.../hashicorp/random`, under any version.
    pub fn publish(&self, installed: &str, version: &str) {
        let name = installed.rsplit('/').next().unwrap();
        let mut files = WalkDir::new(tools::project(installed)).into_iter().flatten();
        let program = files.find(|it| it.file_type().is_file()).unwrap();
        let platform = program.path().parent().unwrap().file_name().unwrap().display();
        let archive = self.0.path().join(format!("terraform-provider-{name}_{version}_{platform}.zip"));
        let mut zip = ZipWriter::new(File::create(&archive).unwrap());
        let options =
            SimpleFileOptions::default().compression_method(CompressionMethod::Stored).unix_permissions(0o755);
        zip.start_file(format!("terraform-provider-{name}_v{version}"), options).unwrap();
        io::copy(&mut File::open(program.path()).unwrap(), &mut zip).unwrap();
        zip.finish().unwrap();
        for host in ["registry.terraform.io", "registry.opentofu.org"] {
            let folder = self.0.path().join("zips").join(host).join("hashicorp").join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::hard_link(&archive, folder.join(archive.file_name().unwrap())).unwrap();
        }
    }
}

/// The providers below a folder, such as `random_v1.0.0`.
pub fn unpacked(folder: &Path) -> Vec<String> {
    let files = WalkDir::new(folder).sort_by_file_name().into_iter().flatten().filter(|it| it.file_type().is_file());
    let names = files.map(|file| file.file_name().display().to_string());
    names.filter_map(|name| Some(name.strip_prefix("terraform-provider-")?.to_owned())).collect()
}
