//! Terrace as Helm installs it in the cluster, with the world's GitHub, backend and database around it.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::kit::{Output, World, github, mirror::Mirror, tools, wait_until, world::ENCRYPTION_KEY};

pub const POOL_TOKEN: &str = "the-token-of-the-runners-in-the-other-release";
const RANDOM: &str = ".tools/mirror/registry.opentofu.org/hashicorp/random";
const DATABASE_PORT: u16 = 5432;
const HTTPS_PORT: u16 = 8443;
const GITHUB_PORT: u16 = 8444;

pub struct Installation {
    pub values: Value,
    pub mirror: Mirror,
    address: String,
    folder: TempDir,
    relays: Vec<Child>,
}

fn run(program: &str, arguments: &[&str]) -> String {
    Output::of(Command::new(program).args(arguments)).succeeds().stdout
}

pub fn kubectl(arguments: &[&str]) -> String {
    run("kubectl", arguments)
}

/// The objects of one kind that match a label selector.
pub fn list(kind: &str, selector: &str) -> Vec<Value> {
    let listing: Value =
        serde_json::from_str(&kubectl(&["get", kind, "--selector", selector, "--output=json"])).unwrap();
    listing["items"].as_array().unwrap().clone()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

impl Installation {
    pub fn start(world: &World) -> Self {
        let address = std::env::var("TEST_ADDRESS").expect("run this with `make test-cluster`");
        let (folder, mirror) = (tools::scratch(), Mirror::with(RANDOM, "1.0.0"));
        let mut installation = Self { values: Value::Null, mirror, address, folder, relays: Vec::new() };
        installation.prepare_namespace(world);
        installation.relay_https(GITHUB_PORT, world.github.url().trim_start_matches("http://").trim_end_matches('/'));
        installation.values = installation.first_values();
        installation.helm("terrace", &installation.values);
        let service = kubectl(&["get", "service/terrace", "--output=jsonpath={.spec.clusterIP}"]);
        installation.relay_https(HTTPS_PORT, &format!("{service}:80"));
        world.github.send_webhooks_to(&format!("http://{service}/webhook"));
        installation
    }

    /// Rolls `values` out, and waits until the old pods are gone.
    pub fn upgrade(&self) {
        self.helm("terrace", &self.values);
        let pods = || list("pods", "app.kubernetes.io/component in (web, worker)");
        wait_until("the old pods to go", || pods().len() == 2);
    }

    /// Installs the chart a second time, with nothing but runners.
    pub fn add_runners(&self) {
        let mut runners = self.runner_values();
        let own = json!({ "enabled": true, "replicas": 1, "url": self.url(), "tokenSecret": "pool" });
        runners.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        self.helm(
            "runners",
            &json!({ "image": self.values["image"], "server": { "enabled": false }, "runners": runners }),
        );
    }

    /// The folder behind the volume that the Jobs share.
    pub fn cache(&self) -> PathBuf {
        self.path("cache")
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn url(&self) -> String {
        format!("https://{}:{HTTPS_PORT}", self.address)
    }

    fn helm(&self, release: &str, values: &Value) {
        let (file, chart) = (self.path("values.json"), tools::project("deploy/helm/terrace"));
        fs::write(&file, values.to_string()).unwrap();
        run("helm", &["upgrade", "--install", release, text(&chart), "--values", text(&file)]);
        for deployment in list("deployments", &format!("app.kubernetes.io/instance={release}")) {
            kubectl(&[
                "rollout",
                "status",
                "deployment",
                deployment["metadata"]["name"].as_str().unwrap(),
                "--timeout=3m",
            ]);
        }
    }

    fn relay(&mut self, from: &str, to: &str) {
        let mut socat = Command::new("socat");
        self.relays
            .push(socat.arg(format!("{from},fork,reuseaddr,nodelay")).arg(to).stderr(Stdio::null()).spawn().unwrap());
    }

    /// Terrace speaks plain HTTP on loopback only, and a pod's loopback is its own.
    fn relay_https(&mut self, port: u16, to: &str) {
        let (certificate, key) = (self.path("ca.pem"), self.path("key.pem"));
        let https = format!("OPENSSL-LISTEN:{port},verify=0,cert={},key={}", text(&certificate), text(&key));
        self.relay(&https, &format!("TCP:{to},nodelay"));
    }

    fn create(&self, object: &Value) {
        fs::write(self.path("object.json"), object.to_string()).unwrap();
        kubectl(&["create", "--filename", text(&self.path("object.json"))]);
    }

    fn prepare_namespace(&mut self, world: &World) {
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        self.create(
            &json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "terrace", "labels": labels } }),
        );

        let socket = world.database.cluster.socket_folder().join(".s.PGSQL.5432");
        self.relay(&format!("TCP-LISTEN:{DATABASE_PORT}"), &format!("UNIX:{}", text(&socket)));
        let database = world.database.url.split('?').next().unwrap().replace("localhost", &self.address);
        let secret = |name: &str, data: Value| {
            self.create(
                &json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": data }),
            );
        };
        secret("pool", json!({ "TERRACE_RUNNER_TOKEN": POOL_TOKEN }));
        secret(
            "terrace",
            json!({
                "DATABASE_URL": database,
                "TERRACE_ENCRYPTION_KEY": ENCRYPTION_KEY,
                "TERRACE_APP_KEY": github::app_key(),
                "TERRACE_WEBHOOK_SECRET": github::WEBHOOK_SECRET,
                "POOL_TOKEN": POOL_TOKEN,
            }),
        );

        let (certificate, key, name) =
            (self.path("ca.pem"), self.path("key.pem"), format!("subjectAltName=IP:{}", self.address));
        let request = "req -x509 -newkey rsa:2048 -noenc -subj /CN=terrace -addext basicConstraints=CA:FALSE -addext";
        let files = [&*name, "-keyout", text(&key), "-out", text(&certificate)];
        run("openssl", &Vec::from_iter(request.split(' ').chain(files)));
        let cli_config = "provider_installation {\n  filesystem_mirror {\n    path = \"/mirror\"\n  }\n}\n";
        let data = json!({ "ca.pem": fs::read_to_string(certificate).unwrap(), "cli.tfrc": cli_config });
        self.create(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "files" }, "data": data }));

        fs::create_dir(self.cache()).unwrap();
        fs::set_permissions(self.cache(), Permissions::from_mode(0o777)).unwrap();
        self.create_volume("cache", &self.cache(), "terrace-jobs");
        self.create_volume("mirror", &self.mirror.folder(), "mirror");
        let spec = json!({ "accessModes": ["ReadWriteMany"], "resources": { "requests": { "storage": "1Gi" } } });
        self.create(&json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "mirror" }, "spec": spec }));
    }

    fn create_volume(&self, name: &str, folder: &Path, claim: &str) {
        let spec = json!({
            "capacity": { "storage": "20Gi" },
            "accessModes": ["ReadWriteMany"],
            "hostPath": { "path": folder },
            "claimRef": { "namespace": "terrace", "name": claim },
        });
        self.create(
            &json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": name }, "spec": spec }),
        );
    }

    /// What every pod that runs engines needs.
    fn runner_values(&self) -> Value {
        json!({
            "env": { "SSL_CERT_FILE": "/files/ca.pem", "TF_CLI_CONFIG_FILE": "/files/cli.tfrc", "TERRACE_DOWNLOADS": "off" },
            "resources": { "requests": { "cpu": "10m", "memory": "64Mi" }, "limits": { "memory": "1Gi" } },
            "volumes": [
                { "name": "files", "configMap": { "name": "files" } },
                { "name": "mirror", "persistentVolumeClaim": { "claimName": "mirror" } },
            ],
            "volumeMounts": [{ "name": "files", "mountPath": "/files" }, { "name": "mirror", "mountPath": "/mirror" }],
        })
    }

    fn first_values(&self) -> Value {
        let (runner, mut worker) = (self.runner_values(), self.runner_values());
        let mut env = worker.as_object_mut().unwrap().remove("env").unwrap();
        env["TERRACE_GITHUB_URL"] = format!("https://{}:{GITHUB_PORT}", self.address).into();
        env["TERRACE_APP_ID"] = github::APP_ID.into();
        env["TERRACE_SWEEP_SECONDS"] = 2.into();
        worker["replicas"] = 1.into();
        json!({
            "image": { "repository": "localhost/terrace", "tag": "test" },
            "publicUrl": self.url(),
            "existingSecret": "terrace",
            "env": env,
            "config": { "pools": [{ "name": "elsewhere", "match": "qa", "token": "${POOL_TOKEN}" }] },
            "web": { "replicas": 1, "volumes": runner["volumes"], "volumeMounts": runner["volumeMounts"] },
            "worker": worker,
            "jobs": { "pools": [{ "name": "jobs", "match": "prod" }], "defaults": runner },
        })
    }
}

impl Drop for Installation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["logs", "--selector=app.kubernetes.io/name=terrace", "--prefix", "--tail=30"];
            for arguments in [&["get", "jobs,pods,pvc"][..], &["events", "--types=Warning"], &logs] {
                Command::new("kubectl").args(arguments).status().ok();
            }
        }
        for relay in &mut self.relays {
            relay.kill().ok();
        }
    }
}
