//! The endpoint that runs take for AWS. moto lets anyone do anything, so this gateway plays IAM's part before it. It judges
//! tokens and requests to S3 by the policies of the roles that `terrace credentials aws` has made, and lets the role for
//! plans only read elsewhere. The gateway records every call.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    iam::{self, Role},
    kit::{
        http::{self, Reply, Request, Service},
        lock, proxy,
    },
    moto::{Moto, REGION, elements},
};

/// The claims of the OIDC token that a run exchanged for its access key. A static key has only a phase.
#[derive(Clone, Debug, Deserialize)]
pub struct Claims {
    pub run: String,
    pub layer: String,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Plan,
    Apply,
}

struct Roles {
    plan: Role,
    apply: Role,
}

impl Roles {
    fn of(&self, phase: Phase) -> &Role {
        match phase {
            Phase::Plan => &self.plan,
            Phase::Apply => &self.apply,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Call {
    pub caller: Claims,
    /// `CreateVpc`, or for S3 `PUT /bucket/key`.
    pub action: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !["Describe", "Get", "List", "GET ", "HEAD "].iter().any(|read| self.action.starts_with(read))
    }
}

#[derive(Default)]
struct Records {
    callers_by_access_key: BTreeMap<String, Claims>,
    allowed: Vec<Call>,
    denied: Vec<String>,
}

pub struct Gateway {
    service: Service,
    records: Arc<Mutex<Records>>,
}

impl Gateway {
    pub fn before(moto: &Moto) -> Self {
        let roles = Roles { plan: moto.role("terrace-plan"), apply: moto.role("terrace-apply") };
        let records = Arc::new(Mutex::new(Records::default()));
        let (shared, moto_url) = (Arc::clone(&records), moto.url.clone());
        let service = http::serve(move |request| {
            handle(&request, &moto_url, &roles, &shared).unwrap_or_else(|denial| {
                lock(&shared).denied.push(denial);
                Reply::new(403, "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
            })
        });
        Self { service, records }
    }

    /// The variables that lead a run here, and to nowhere else.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let addresses = [
            "AWS_ENDPOINT_URL",
            // OpenTofu's backend signs in without regard to the general endpoint.
            "AWS_ENDPOINT_URL_STS",
            "AWS_ENDPOINT_URL_IAM",
            "AWS_ENDPOINT_URL_S3",
            // A call that missed the endpoint would end at the gateway too, and be denied there.
            "HTTP_PROXY",
            "HTTPS_PROXY",
        ];
        // The server reaches GitHub's stand-in directly.
        let others = [
            ("NO_PROXY", "127.0.0.1".into()),
            ("AWS_REGION", REGION.into()),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ];
        addresses.map(|name| (name, self.service.url.clone())).into_iter().chain(others).collect()
    }

    /// The id of a static key that may do what the phase's role may.
    pub fn create_access_key(&self, phase: Phase) -> String {
        let id = format!("AKIA{phase:?}EXAMPLE").to_uppercase();
        let claims = Claims { run: String::new(), layer: String::new(), phase };
        lock(&self.records).callers_by_access_key.insert(id.clone(), claims);
        id
    }

    /// In the order of their arrival.
    pub fn allowed(&self) -> Vec<Call> {
        lock(&self.records).allowed.clone()
    }

    pub fn denied(&self) -> Vec<String> {
        lock(&self.records).denied.clone()
    }
}

/// moto's reply, or why the request is denied.
fn handle(request: &Request, moto_url: &str, roles: &Roles, records: &Mutex<Records>) -> Result<Reply, String> {
    let mut form = if request.method == "POST" { http::form(&request.body) } else { BTreeMap::new() };
    let is_for_s3 = !form.contains_key("Action");
    let action = form.remove("Action").unwrap_or_else(|| format!("{} {}", request.method, request.path));

    if action == "AssumeRoleWithWebIdentity" {
        let claims = trusted_claims(&form["WebIdentityToken"], &form["RoleArn"], roles)?;
        let reply = proxy::forward(request, moto_url);
        let access_key = elements(&reply.text(), "AccessKeyId").pop().ok_or_else(|| reply.text())?;
        lock(records).callers_by_access_key.insert(access_key, claims);
        return Ok(reply);
    }

    let caller = access_key_of(request).and_then(|key| lock(records).callers_by_access_key.get(key).cloned());
    let caller = caller.ok_or_else(|| format!("{action} to {:?}, by neither role", request.header("host")))?;
    let call = Call { caller, action };
    if call.caller.phase == Phase::Plan && call.is_write() {
        return Err(format!("a write by the role for plans: {call:?}"));
    }
    let (s3_action, resource) = iam::s3_access(&request.method, &request.path);
    if is_for_s3 && !roles.of(call.caller.phase).allows(s3_action, &resource) {
        return Err(format!("the role's policy does not allow {call:?}"));
    }
    lock(records).allowed.push(call);
    Ok(proxy::forward(request, moto_url))
}

/// Only the role of the token's own phase may trust the token. Other tests verify the tokens' signatures.
fn trusted_claims(token: &str, role: &str, roles: &Roles) -> Result<Claims, String> {
    let all: Value = jsonwebtoken::dangerous::insecure_decode(token).map_err(|error| error.to_string())?.claims;
    let claims = Claims::deserialize(&all).map_err(|error| error.to_string())?;
    let trusting: Vec<_> =
        [&roles.plan, &roles.apply].into_iter().filter(|role| role.trusts(&all)).map(|role| &role.arn).collect();
    if trusting == [role] && role == roles.of(claims.phase).arn {
        Ok(claims)
    } else {
        Err(format!("{all} asks for {role}, and is trusted by {trusting:?}"))
    }
}

fn access_key_of(request: &Request) -> Option<&str> {
    request.header("authorization")?.split_once("Credential=")?.1.split('/').next()
}
