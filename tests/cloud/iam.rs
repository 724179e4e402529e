//! The part of IAM that moto leaves out: judging a request by the policies that are stored with a role.

use globset::Glob;
use serde_json::Value;

pub struct Role {
    pub arn: String,
    pub trust_policy: Value,
    pub inline_policy: Value,
}

impl Role {
    /// Whether the trust policy accepts a web identity token with these claims.
    pub fn trusts(&self, claims: &Value) -> bool {
        let issuer = claims["iss"].as_str().unwrap().trim_start_matches("https://");
        statements(&self.trust_policy).any(|statement| {
            let conditions = &statement["Condition"]["StringEquals"];
            let holds = |claim| items(&conditions[format!("{issuer}:{claim}")]).contains(&claims[claim]);
            statement["Principal"]["Federated"].as_str().unwrap().ends_with(&format!(":oidc-provider/{issuer}"))
                && holds("aud")
                && holds("sub")
        })
    }

    /// Whether the inline policy alone allows the action.
    pub fn allows(&self, action: &str, resource: &str) -> bool {
        let applies = |statement: &&Value| {
            let covers_resource = match statement.get("NotResource") {
                Some(exempt) => !any_matches(exempt, resource),
                None => any_matches(&statement["Resource"], resource),
            };
            covers_resource && any_matches(&statement["Action"], action)
        };
        let effects: Vec<_> = statements(&self.inline_policy).filter(applies).map(|it| &it["Effect"]).collect();
        !effects.is_empty() && effects.iter().all(|effect| *effect == "Allow")
    }
}

/// The action and the resource of a path-style request to S3.
pub fn s3_access(method: &str, path: &str) -> (&'static str, String) {
    let path = path.trim_matches('/');
    let action = match (method, path.contains('/')) {
        ("GET" | "HEAD", false) => "s3:ListBucket",
        ("GET" | "HEAD", true) => "s3:GetObject",
        ("PUT", true) => "s3:PutObject",
        ("DELETE", true) => "s3:DeleteObject",
        _ => "s3:ChangeBucket",
    };
    (action, format!("arn:aws:s3:::{path}"))
}

fn statements(policy: &Value) -> impl Iterator<Item = &Value> {
    items(&policy["Statement"]).iter()
}

/// Policies write a list of one item without its brackets.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn any_matches(patterns: &Value, text: &str) -> bool {
    items(patterns).iter().any(|pattern| Glob::new(pattern.as_str().unwrap()).unwrap().compile_matcher().is_match(text))
}
