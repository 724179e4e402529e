//! Reads from a Job and its pod how far the pod has come, and puts the cause of a delay or a death into words.

use std::fmt;

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerState, Pod, PodCondition},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt as _;

/// A Job that has no pod after this long is being refused one, as by a quota or a pod security standard.
const POD_DUE_AFTER: SignedDuration = SignedDuration::from_secs(15);
const PULL_FAILURES: [&str; 4] = ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq)]
pub enum Status {
    /// With what holds the pod up, if anything does.
    Starting(Option<String>),
    /// The pod has a node, which cannot make its container.
    Stuck(String),
    Running,
    Ended(Death),
}

#[derive(Debug, PartialEq)]
pub enum Death {
    /// With the container's limit, if it has one.
    OutOfMemory(Option<String>),
    /// With Kubernetes's reason.
    Evicted(String),
    Deleted,
    Exited {
        code: i32,
        last_line: String,
    },
}

impl Status {
    pub fn of(job: &Job, pod: Option<&Pod>) -> Self {
        match pod {
            Some(pod) => Self::of_pod(pod),
            None if has_had_a_pod(job) => Self::Ended(Death::Deleted),
            None => {
                let is_overdue = job
                    .creation_timestamp()
                    .is_some_and(|made| Timestamp::now().duration_since(made.0) > POD_DUE_AFTER);
                let cause =
                    || format!("Kubernetes makes no pod for it; `kubectl describe job {}` says why", job.name_any());
                Self::Starting(is_overdue.then(cause))
            }
        }
    }

    fn of_pod(pod: &Pod) -> Self {
        let (status, state) = (pod.status.clone().unwrap_or_default(), runner_state(pod));
        let condition = |name: &str, value: &str| {
            let found = status.conditions.iter().flatten().find(|it| it.type_ == name && it.status == value);
            found.map(|PodCondition { message, reason, .. }| message.clone().or(reason.clone()).unwrap_or_default())
        };
        let (end, has_failed) = (state.terminated.as_ref(), status.phase.as_deref() == Some("Failed"));
        if end.is_some_and(|end| end.reason.as_deref() == Some("OOMKilled")) {
            return Self::Ended(Death::OutOfMemory(memory_limit(pod)));
        }
        if end.is_some() || has_failed {
            // Only the node gives the whole pod a reason, when it evicts or rejects the pod.
            let by_node = status.reason.as_ref().map(|reason| status.message.clone().unwrap_or(reason.clone()));
            return Self::Ended(match by_node.or_else(|| condition("DisruptionTarget", "True")) {
                Some(why) => Death::Evicted(why),
                None if pod.metadata.deletion_timestamp.is_some() => Death::Deleted,
                None => Death::Exited {
                    code: end.map_or(1, |end| end.exit_code),
                    last_line: end
                        .and_then(|end| end.message.as_deref()?.trim().lines().last())
                        .unwrap_or_default()
                        .into(),
                },
            });
        }
        match (state.running, state.waiting) {
            (Some(_), _) => Self::Running,
            (None, Some(wait)) => match wait.reason.as_deref() {
                // Kubernetes's own message changes with every try, and each change would edit the summary.
                Some(reason) if PULL_FAILURES.contains(&reason) => {
                    let image = pod.spec.as_ref().and_then(|spec| spec.containers.first()?.image.clone());
                    Self::Starting(Some(format!("Its image `{}` cannot be pulled", image.unwrap_or_default())))
                }
                Some(reason) if !ORDINARY_WAITS.contains(&reason) => {
                    Self::Stuck(format!("Its container cannot be made: {}", wait.message.as_deref().unwrap_or(reason)))
                }
                _ => Self::Starting(None),
            },
            (None, None) => Self::Starting(
                condition("PodScheduled", "False").map(|why| format!("Its pod cannot be scheduled: {why}")),
            ),
        }
    }
}

fn has_had_a_pod(job: &Job) -> bool {
    job.status.as_ref().is_some_and(|status| status.failed.unwrap_or(0) + status.succeeded.unwrap_or(0) > 0)
}

fn runner_state(pod: &Pod) -> ContainerState {
    let found = || {
        let name = &pod.spec.as_ref()?.containers.first()?.name;
        pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == *name)?.state.clone()
    };
    found().unwrap_or_default()
}

fn memory_limit(pod: &Pod) -> Option<String> {
    Some(pod.spec.as_ref()?.containers.first()?.resources.as_ref()?.limits.as_ref()?.get("memory")?.0.clone())
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(Some(limit)) => write!(
                f,
                "Its pod ran out of memory, and was killed (OOMKilled). The pool's pod template allows it {limit}."
            ),
            Self::OutOfMemory(None) => f.write_str("Its pod was killed when its node ran out of memory (OOMKilled)."),
            Self::Evicted(why) => write!(f, "Its pod was evicted: {}.", why.trim().trim_end_matches('.')),
            Self::Deleted => f.write_str("Its pod was deleted."),
            Self::Exited { code, last_line } => write!(f, "Its pod ended with the exit code {code}. {last_line}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn status_of(metadata: Value, status: Value) -> Status {
        let runner = json!({ "name": "runner", "image": "terrace:9", "resources": { "limits": { "memory": "1Gi" } } });
        let pod = json!({ "metadata": metadata, "spec": { "containers": [runner] }, "status": status });
        Status::of(&Job::default(), Some(&serde_json::from_value(pod).unwrap()))
    }

    fn container(state: Value) -> Value {
        json!({ "containerStatuses": [{ "name": "sidecar", "state": { "running": {} } }, { "name": "runner", "state": state }] })
    }

    #[test]
    fn a_pod_that_does_not_start_says_why() {
        let unschedulable =
            json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "message": "no room" }] });
        for (status, cause) in [
            (unschedulable, Some("Its pod cannot be scheduled: no room")),
            (
                container(json!({ "waiting": { "reason": "ImagePullBackOff" } })),
                Some("Its image `terrace:9` cannot be pulled"),
            ),
            (container(json!({ "waiting": { "reason": "ContainerCreating" } })), None),
        ] {
            assert_eq!(status_of(json!({}), status), Status::Starting(cause.map(String::from)));
        }
    }

    #[test]
    fn a_pod_that_has_died_says_how() {
        let ended = |reason: &str| {
            container(json!({ "terminated": { "exitCode": 137, "reason": reason, "message": "a\nb\n" } }))
        };
        let deleted = json!({ "deletionTimestamp": "2026-01-01T00:00:00Z" });
        let evicted = json!({ "phase": "Failed", "reason": "Evicted", "message": "The node was low on disk." });
        for (metadata, status, death) in [
            (json!({}), ended("OOMKilled"), Death::OutOfMemory(Some("1Gi".into()))),
            (json!({}), evicted, Death::Evicted("The node was low on disk.".into())),
            (deleted.clone(), ended("Error"), Death::Deleted),
            (json!({}), ended("Error"), Death::Exited { code: 137, last_line: "b".into() }),
        ] {
            assert_eq!(status_of(metadata, status), Status::Ended(death));
        }
        // It may be finishing an apply.
        assert_eq!(status_of(deleted, container(json!({ "running": {} }))), Status::Running);
    }
}
