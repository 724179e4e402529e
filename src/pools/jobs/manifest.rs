//! Describes the Job of one attempt at a run, and the Secret that holds its token.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    batch::v1::{Job, JobSpec},
    core::v1::{EnvVar, EnvVarSource, PodTemplateSpec, Secret, SecretKeySelector},
};
use kube::{Resource as _, ResourceExt as _, api::ObjectMeta};

use crate::{
    common::ids::Digest,
    pools::tokens::{Purpose, Ticket, key_of_jobs},
    server::Server,
    settings::{Kubernetes, Phase},
    store::pools::OpenRun,
};

const INSTALLATION: &str = "terrace/installation";
const POOL: &str = "terrace/pool";
const PHASE: &str = "terrace/phase";
/// A hash of the pod template that the Job was made from.
const TEMPLATE: &str = "terrace/template";
const TOKEN_KEY: &str = "token";

/// For a Job that Terrace no longer looks at, because its namespace has left `TERRACE_CONFIG`.
const KEPT_AFTER_END_SECONDS: i32 = 3600;
/// Longer than the default `timeout`, so that a pod which is asked to stop can finish its apply.
const GRACE_SECONDS: i64 = 3900;

pub struct Manifest<'a> {
    pub server: &'a Server,
    pub settings: &'a Kubernetes,
    pub run: &'a OpenRun,
}

/// Selects the Jobs and pods of this installation, since another may use the same namespace.
pub fn selector(server: &Server) -> String {
    format!("{INSTALLATION}={}", installation(server))
}

fn installation(server: &Server) -> String {
    Digest::of([b"installation", &server.fingerprint_key[..]])[..16].to_owned()
}

pub fn is_for_a_plan(job: &Job) -> bool {
    job.labels().get(PHASE) == Some(&Phase::Plan.to_string())
}

impl Manifest<'_> {
    pub fn name(&self) -> String {
        format!("terrace-{}-{}-{}", self.phase(), self.run.attempt.run, self.run.attempt.number)
    }

    /// Whether the Job was made from the template that the pool has now.
    pub fn is_current(&self, job: &Job) -> bool {
        job.annotations().get(TEMPLATE) == self.job().annotations().get(TEMPLATE)
    }

    pub fn job(&self) -> Job {
        let template = self.pod();
        let digest = Digest::of([format!("{template:?}")]).to_string();
        let about = [
            ("terrace/repository", self.run.repo.full_name.clone()),
            ("terrace/layer", self.run.spec.layer.to_string()),
        ];
        let annotations = about.into_iter().chain([(TEMPLATE, digest)]).map(|(key, value)| (key.to_owned(), value));
        Job {
            metadata: ObjectMeta { annotations: Some(annotations.collect()), ..self.metadata() },
            spec: Some(JobSpec {
                // Kubernetes makes no second pod. One that it made all the same could not claim the attempt again.
                backoff_limit: Some(0),
                ttl_seconds_after_finished: Some(KEPT_AFTER_END_SECONDS),
                template,
                ..JobSpec::default()
            }),
            status: None,
        }
    }

    /// A Secret, because those who may view a pod's settings must not be able to claim its run.
    pub fn secret(&self, job: &Job) -> Secret {
        let ticket = Ticket { run: self.run.attempt.run, attempt: self.run.attempt.number };
        let token = ticket.sign(
            Purpose::Job,
            &key_of_jobs(&self.server.fingerprint_key, self.run.pool.as_deref().unwrap_or_default()),
        );
        Secret {
            metadata: ObjectMeta { owner_references: Some(Vec::from_iter(job.owner_ref(&()))), ..self.metadata() },
            string_data: Some(BTreeMap::from([(TOKEN_KEY.to_owned(), token)])),
            immutable: Some(true),
            ..Secret::default()
        }
    }

    fn phase(&self) -> Phase {
        Phase::of(&self.run.spec.job)
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let pool = self.run.pool.clone().unwrap_or_default();
        let labels = [(INSTALLATION, installation(self.server)), (POOL, pool), (PHASE, self.phase().to_string())];
        labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    fn metadata(&self) -> ObjectMeta {
        ObjectMeta { name: Some(self.name()), labels: Some(self.labels()), ..ObjectMeta::default() }
    }

    /// The pool's template, with what makes its first container the runner of this attempt.
    fn pod(&self) -> PodTemplateSpec {
        let mut template = self.settings.pod_template.clone();
        template.metadata.get_or_insert_default().labels.get_or_insert_default().extend(self.labels());
        let spec = template.spec.get_or_insert_default();
        spec.restart_policy = Some("Never".into());
        spec.service_account_name =
            self.settings.service_account(self.phase()).cloned().or(spec.service_account_name.take());
        spec.automount_service_account_token.get_or_insert(false);
        // A Service named terrace would set variables that look like settings.
        spec.enable_service_links.get_or_insert(false);
        spec.termination_grace_period_seconds.get_or_insert(GRACE_SECONDS);
        if let Some(runner) = spec.containers.first_mut() {
            runner.args = Some(vec!["runner".into()]);
            runner.termination_message_policy = Some("FallbackToLogsOnError".into());
            runner.env.get_or_insert_default().extend(self.variables());
        }
        template
    }

    fn variables(&self) -> [EnvVar; 2] {
        let url = self.settings.url.as_ref().map_or(self.server.public_url.clone(), ToString::to_string);
        let key = SecretKeySelector { name: self.name(), key: TOKEN_KEY.into(), optional: None };
        let token = EnvVarSource { secret_key_ref: Some(key), ..EnvVarSource::default() };
        [
            EnvVar { name: "TERRACE_URL".into(), value: Some(url), value_from: None },
            EnvVar { name: "TERRACE_RUNNER_TOKEN".into(), value: None, value_from: Some(token) },
        ]
    }
}
