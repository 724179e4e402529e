//! `make test-cluster`: the image and the chart on a real Kubernetes, under the `restricted` pod security standard.
//!
//! Staging runs on a worker, production in a Job for each run, and QA on runners that a second release installs.
#![expect(clippy::unwrap_used, reason = "a panic is how the test fails")]

mod installation;
#[path = "../kit/mod.rs"]
pub mod kit;

use std::{fs, time::Instant};

use installation::{Installation, kubectl, list};
use kit::{mirror::unpacked, prelude::*};
use serde_json::{Value, json};

const ON_WORKER: &str = "envs/staging/app";
const IN_JOB: &str = "envs/prod/app";
const ON_RUNNER: &str = "envs/qa/app";
const PET: &str = "resource \"random_pet\" \"a\" {}\n";
const JOBS: &str = "terrace/pool=jobs";
const TIMED_ROUNDS: usize = 3;

fn main() {
    let (start, world) = (Instant::now(), World::create());
    let passed = |step: &str| println!("{:4} s  {step}", start.elapsed().as_secs());
    let mut terrace = Installation::start(&world);
    let repo = world.create_repo("acme/infra", owners("* @acme/sre"));
    world.github.set_installed(repo.id, true);
    wait_until("Terrace to know the repository", || {
        world.database.count("SELECT count(*) FROM repos WHERE fetched > 0") == 1
    });
    passed("Helm installed the chart.");

    deploy(&world, &repo, ON_WORKER, "v1");
    passed("A worker planned and applied.");
    jobs_share_their_providers(&world, &repo, &terrace);
    passed("Jobs planned and applied, and downloaded their provider once.");
    let [worker, job] = [ON_WORKER, IN_JOB].map(|name| seconds_per_run(&world, &repo, name));
    passed(&format!("From the queue to its end, a run took {worker:.1} s on a worker and {job:.1} s in a Job."));
    terrace.add_runners();
    deploy(&world, &repo, ON_RUNNER, "v1");
    passed("Runners that were installed alone planned and applied.");

    a_killed_pod_interrupts_its_apply(&world, &repo);
    passed("A pod was killed in mid-apply.");
    a_pod_that_runs_out_of_memory_says_so(&world, &repo);
    passed("A pod ran out of memory.");
    a_changed_config_is_rolled_out(&world, &repo, &mut terrace);
    passed("A changed TERRACE_CONFIG was rolled out, and mended a pod that could not be scheduled.");

    wait_until("all Jobs, pods and tokens to go", || list("jobs,pods,secrets", JOBS).is_empty());
    passed("Nothing of the Jobs is left.");
}

/// Takes a pull request to its apply and its merge.
fn deploy(world: &World, repo: &Repo, name: &str, value: &str) {
    let pull = ALICE.opens(repo, layer(name, value).with(PET));
    pull.wait_status(name, "needs approval");
    BOB.approves(&pull);
    pull.wait_status(name, "applied");
    assert_eq!(world.state(name).value(), Some(value));
    ALICE.merges(&pull);
}

fn jobs_share_their_providers(world: &World, repo: &Repo, terrace: &Installation) {
    deploy(world, repo, IN_JOB, "v1");
    assert_eq!(unpacked(&terrace.cache()), ["random_v1.0.0"]);
    // The mirror goes on listing the version, and can no longer deliver it.
    let zips = walkdir::WalkDir::new(terrace.mirror.folder()).into_iter().flatten();
    let zip = zips.map(walkdir::DirEntry::into_path).find(|path| path.is_file()).unwrap();
    let content = fs::read(&zip).unwrap();
    fs::write(&zip, "damaged").unwrap();
    deploy(world, repo, IN_JOB, "v2");
    fs::write(&zip, content).unwrap();
}

/// The median over the plans and applies of a few pull requests. It is reported, and not asserted.
fn seconds_per_run(world: &World, repo: &Repo, name: &str) -> f64 {
    (0..TIMED_ROUNDS).for_each(|round| deploy(world, repo, name, &format!("timed-{round}")));
    let query = format!(
        "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY extract(epoch FROM ended_at - queued_at)) AS seconds
         FROM (SELECT * FROM runs WHERE layer = '{name}' ORDER BY seq DESC LIMIT {}) AS timed",
        2 * TIMED_ROUNDS
    );
    world.database.rows(&query)[0]["seconds"].as_f64().unwrap()
}

/// Gives the running pod of the apply that has reached the gate.
fn applying(repo: &Repo, name: &str, gate: &Gate, more: &str) -> (Pull, Value) {
    let pull = ALICE.opens(repo, layer(name, "v1").with(gate.in_apply()).with(more));
    pull.wait_status(name, "needs approval");
    BOB.approves(&pull);
    gate.wait_arrivals(1);
    let is_running = |pod: &Value| pod["status"]["phase"] == "Running";
    let only_pod = || <[Value; 1]>::try_from(list("pods", "terrace/phase=apply")).ok().filter(|[pod]| is_running(pod));
    let [pod] = wait_for("the apply's pod", only_pod);
    (pull, pod)
}

fn a_killed_pod_interrupts_its_apply(world: &World, repo: &Repo) {
    let (name, gate) = ("envs/prod/killed", world.gate("killed"));
    let (pull, pod) = applying(repo, name, &gate, "");
    assert_eq!(pod["spec"]["serviceAccountName"], "terrace-jobs-apply");

    kubectl(&["delete", "pod", pod["metadata"]["name"].as_str().unwrap(), "--force", "--grace-period=0"]);

    pull.wait_showing(name, "interrupted", "Its pod was deleted");
    wait_until("the Job to go", || list("jobs", JOBS).is_empty() && gate.waiting() == 0);
    assert_eq!((gate.arrivals(), world.backend.requests("LOCK", name).len()), (1, 1));
}

fn a_pod_that_runs_out_of_memory_says_so(world: &World, repo: &Repo) {
    let (name, gate) = ("envs/prod/greedy", world.gate("greedy"));
    let greedy = "resource \"terraform_data\" \"eats\" {\n  depends_on = [terraform_data.greedy]\n\n  \
                  provisioner \"local-exec\" {\n    command = \"tail /dev/zero\"\n  }\n}\n";
    let (pull, _) = applying(repo, name, &gate, greedy);

    gate.open();

    // Under cgroups v2 the whole pod is killed, and under v1 only its largest process.
    wait_until("the apply to end", || ["interrupted", "apply failed"].contains(&&*pull.status(name)));
    wait_until("the summary to give the cause", || pull.summary().contains("ran out of memory"));
}

fn a_changed_config_is_rolled_out(world: &World, repo: &Repo, terrace: &mut Installation) {
    terrace.values["jobs"]["defaults"]["nodeSelector"] = json!({ "no-node": "has-this" });
    terrace.upgrade();
    let pull = ALICE.opens(repo, layer(IN_JOB, "v3").with(PET));
    pull.wait_showing(IN_JOB, "queued", "cannot be scheduled");

    terrace.values["jobs"]["defaults"]["nodeSelector"] = json!({});
    terrace.values["config"]["rules"] = json!([{ "match": "prod", "approvals": 2 }]);
    terrace.upgrade();

    pull.wait_showing(IN_JOB, "needs approval", "approvals: 2");
    BOB.approves(&pull);
    ERIN.approves(&pull);
    pull.wait_status(IN_JOB, "applied");
    assert_eq!(world.state(IN_JOB).value(), Some("v3"));
}
