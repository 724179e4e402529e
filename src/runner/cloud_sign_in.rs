//! Makes the credentials that are configured for a phase (the plan or the apply) win over inherited ones. A cloud's
//! libraries try their ways of signing in in a fixed order, so a static key that a run inherits would silently outrank
//! the OIDC token that its phase was given.

/// The variables of one way to sign in.
type Method = &'static [&'static str];

/// Each cloud's methods, the one that its libraries try first at the top.
const CLOUDS: &[&[Method]] = &[
    &[
        &[
            "AWS_ACCESS_KEY_ID",
            "AWS_ACCESS_KEY",
            "AWS_SECRET_ACCESS_KEY",
            "AWS_SECRET_KEY",
            "AWS_SESSION_TOKEN",
            "AWS_SECURITY_TOKEN",
        ],
        &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
        &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"],
    ],
    &[
        &["GOOGLE_OAUTH_ACCESS_TOKEN"],
        &["GOOGLE_BACKEND_CREDENTIALS"],
        &["GOOGLE_CREDENTIALS"],
        &["GOOGLE_CLOUD_KEYFILE_JSON"],
        &["GCLOUD_KEYFILE_JSON"],
        &["GOOGLE_APPLICATION_CREDENTIALS"],
    ],
    &[
        &["ARM_ACCESS_KEY"],
        &["ARM_SAS_TOKEN"],
        &["ARM_CLIENT_CERTIFICATE", "ARM_CLIENT_CERTIFICATE_PATH", "ARM_CLIENT_CERTIFICATE_PASSWORD"],
        &["ARM_CLIENT_SECRET", "ARM_CLIENT_SECRET_FILE_PATH"],
        &["ARM_OIDC_TOKEN"],
        &["ARM_OIDC_TOKEN_FILE_PATH"],
    ],
];

/// Every variable by which a run signs in to one of the clouds.
pub fn variables() -> impl Iterator<Item = &'static str> {
    CLOUDS.iter().copied().flatten().copied().flatten().copied()
}

/// The variables that must not reach a run from elsewhere, if its phase is given those for which `is_given` holds.
pub fn outranking(is_given: impl Fn(&str) -> bool) -> Vec<&'static str> {
    let mut names = Vec::new();
    for methods in CLOUDS {
        if let Some(own) = methods.iter().rposition(|method| method.iter().any(|name| is_given(name))) {
            let others = methods[..own].iter().filter(|method| !method.iter().any(|name| is_given(name)));
            names.extend(others.copied().flatten());
        }
    }
    // A session token belongs to one key, and makes any other key invalid.
    if is_given("AWS_ACCESS_KEY_ID") {
        names.extend(["AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"]);
    }
    names
}
