use std::collections::BTreeSet;

use jsonwebtoken::{Algorithm, DecodingKey, Validation, jwk::JwkSet};
use serde_json::Value;

use super::{APP, apply, logs, planned, runs};
use crate::kit::{http, prelude::*};

/// Verifies a token as a cloud would that trusts this issuer.
fn verified(issuer: &Server, token: &str, audience: &str) -> Value {
    let discovery = issuer.get("/.well-known/openid-configuration").json();
    let keys: JwkSet = serde_json::from_value(http::get(discovery["jwks_uri"].as_str().unwrap()).json()).unwrap();
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap()).unwrap();
    let mut validation = Validation::new(Algorithm::RS256);
    validation.set_audience(&[audience]);
    validation.set_issuer(&[issuer.url()]);
    jsonwebtoken::decode(token, &DecodingKey::from_jwk(key).unwrap(), &validation).unwrap().claims
}

/// Prints a file, and stores it in the backend under that name.
fn shows(name: &str, file: &str) -> String {
    format!(r#"cat {file}; printf '"%s"' "$(cat {file})" | curl -s --noproxy '*' -d @- {}"#, hcl::state_address(name))
}

/// Each `user:password` with which runs have called the backend with this method.
fn logins(world: &World, method: &str) -> Vec<String> {
    let logins = world.backend.requests(method, APP).into_iter().map(|request| request.basic_auth().unwrap());
    Vec::from_iter(logins.map(|(user, password)| format!("{user}:{password}")).collect::<BTreeSet<_>>())
}

#[test]
fn a_token_from_any_worker_verifies_against_the_keys_of_any_web_process_and_shows_nowhere() {
    let world = World::create();
    let web = world.server().role("web").start();
    let config = "credentials: [{ apply: { oidc: { audience: cloud.test, file_env: TOKEN } } }]";
    world.server().role("worker").env("TERRACE_PUBLIC_URL", web.url()).config(config).start();
    let repo = world.deployed(layer(APP, "v1") + rules([r#"{match: prod, timeout: 3h}"#]));

    apply(&planned(&repo, layer(APP, "v2").with(runs(&shows("token", "$TOKEN")))));

    let token = world.state("token").0.as_str().unwrap().to_owned();
    let claims = verified(&web, &token, "cloud.test");
    assert_eq!(claims["sub"], "repo:acme/infra:environment:prod:layer:envs/prod/app:phase:apply");
    assert_eq!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap(), 3 * 3600 + 600);
    assert!(logs(&world).contains("***") && !logs(&world).contains(&token));
}

#[test]
fn google_gets_a_configuration_that_leads_to_the_token() {
    let (world, audience) = (World::create(), "//iam.googleapis.com/projects/1/providers/terrace");
    let oidc = format!("{{ audience: '{audience}', file_env: GOOGLE_APPLICATION_CREDENTIALS }}");
    let server = world.server().config(&format!("credentials: [{{ apply: {{ oidc: {oidc} }} }}]")).start();
    let named = r#"$(sed 's/.*"file":"\([^"]*\)".*/\1/' $GOOGLE_APPLICATION_CREDENTIALS)"#;

    apply(&planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(runs(&shows("token", named)))));

    let token = world.state("token").0.as_str().unwrap().to_owned();
    assert_eq!(verified(&server, &token, audience)["repository"], "acme/infra");
    assert!(!logs(&world).contains(&token));
}

#[test]
fn only_applies_and_force_unlock_get_the_apply_credentials() {
    let world = World::create();
    let config = "
        credentials:
          - plan: { env: { TF_HTTP_USERNAME: anyone, TF_HTTP_PASSWORD: '${READ}' } }
          - match: prod
            plan: { env: { TF_HTTP_USERNAME: reader } }
            apply: { env: { TF_HTTP_USERNAME: writer, TF_HTTP_PASSWORD: '${WRITE}' } }
          - { repos: other/*, plan: { env: { TF_HTTP_USERNAME: stranger } } }";
    world.server().env("READ", "may-read").env("WRITE", "may-write").config(config).start();
    let logins = |method| logins(&world, method);

    let pull = planned(&world.deployed(layer(APP, "v1") + owners("* @acme/sre")), layer(APP, "v2"));
    assert_eq!(logins("GET"), ["reader:may-read"]);
    apply(&pull);
    world.backend.lock(APP, "left-behind");
    BOB.commands(&pull, &format!("terrace force-unlock {APP} left-behind"));
    wait_until("the lock to be released", || world.backend.lock_id(APP).is_none());

    assert_eq!([logins("POST"), logins("UNLOCK")], [["writer:may-write"]; 2]);
}

#[test]
fn a_variable_for_one_phase_reaches_that_phase_alone_whatever_a_glob_passes() {
    let world = World::create();
    let variables = [
        ("TERRACE_PLAN_ENV_TF_HTTP_USERNAME", "reader"),
        ("TERRACE_PLAN_ENV_TF_HTTP_PASSWORD", "may-read"),
        ("TERRACE_APPLY_ENV_TF_HTTP_USERNAME", "writer"),
        ("TERRACE_APPLY_ENV_TF_HTTP_PASSWORD", "may-write"),
        ("TERRACE_APPLY_ENV_TOKEN", "may-write-too"),
        // As after `export TERRACE_APPLY_ENV_TOKEN=$TOKEN`.
        ("TOKEN", "may-write-too"),
        ("TERRACE_PASS_ENV", "*"),
    ];
    variables.into_iter().fold(world.server(), |server, (name, value)| server.env(name, value)).start();
    let sees_no_apply_secret = "{match: prod, before_init: [[sh, -c, '! env | grep may-writ']]}";
    let repo = world.deployed(layer(APP, "v1") + rules([sees_no_apply_secret]));

    let pull = planned(&repo, layer(APP, "v2").with(runs("! env | grep may-rea")));
    assert_eq!(logins(&world, "GET"), ["reader:may-read"]);
    apply(&pull);

    assert_eq!([logins(&world, "LOCK"), logins(&world, "POST")], [["writer:may-write"]; 2]);
}

#[test]
fn an_entry_of_the_file_outranks_the_servers_variables_and_may_give_an_environment_one_subject() {
    let world = World::create();
    let oidc = "{ audience: sts, file_env: AWS_WEB_IDENTITY_TOKEN_FILE, subject: environment }";
    let config = format!("credentials: [{{ match: prod, apply: {{ env: {{ TEAM: sre }}, oidc: {oidc} }} }}]");
    let variables = [("AWS_ACCESS_KEY_ID", "static"), ("TEAM", "all"), ("SITE", "paris")];
    let variables = variables.map(|(name, value)| (format!("TERRACE_APPLY_ENV_{name}"), value));
    let server =
        variables.iter().fold(world.server(), |server, (name, value)| server.env(name, value)).config(&config).start();
    let expects = r#"test "${AWS_ACCESS_KEY_ID:--} $TEAM $SITE" = "- sre paris" || exit"#;
    let script = format!("{expects}; {}", shows("token", "$AWS_WEB_IDENTITY_TOKEN_FILE"));

    apply(&planned(&world.deployed(layer(APP, "v1")), layer(APP, "v2").with(runs(&script))));

    let claims = verified(&server, world.state("token").0.as_str().unwrap(), "sts");
    assert_eq!(claims["sub"], "repo:acme/infra:environment:prod:phase:apply");
    assert_eq!(claims["layer"], APP);
}
