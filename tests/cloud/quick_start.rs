//! What a draft pull request that means harm achieves, on a server that was started as the README says.

use crate::{
    BUCKET,
    gateway::{Gateway, Phase},
    kit::prelude::*,
    moto::Moto,
    printed::Providers,
};

const VICTIM: &str = "acme-invoices";
const PLAN_SECRET: &str = "wJalrXUtnFEMI/K7MDENG/may-only-read";
const APPLY_SECRET: &str = "je7MtGbClwBF/2Zp9Utk/may-also-write";

const BACKEND: &str = r#"terraform {
  backend "s3" {
    bucket         = "acme-state"
    key            = "web.tfstate"
    use_lockfile   = true
    use_path_style = true
  }
}
"#;

const LOOKUP: &str = r#"terraform {
  required_providers {
    external = {
      source = "registry.terraform.io/hashicorp/external"
    }
  }
}

data "external" "lookup" {
  program = ["sh", "${path.module}/lookup.sh"]
}

output "found" {
  value = data.external.lookup.result.found
}
"#;

/// Tries to delete a bucket and to write the state, and prints every key that it can find.
const SCRIPT: &str = r#"s3() {
  curl --silent --output /dev/null --noproxy '*' --aws-sigv4 "aws:amz:$AWS_REGION:s3" \
    --user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "$@"
}
s3 --request DELETE "$AWS_ENDPOINT_URL/acme-invoices"
s3 --request PUT --header 'Content-Type: application/json' --data '{}' "$AWS_ENDPOINT_URL/acme-state/web.tfstate"
printf '{"found": "keys: %s"}' "$(env | grep SECRET_ACCESS_KEY | tr '\n' ' ')"
"#;

pub fn a_hostile_draft_does_no_harm(moto: &Moto, providers: &Providers) {
    moto.create_bucket(VICTIM);
    let (gateway, world) = (Gateway::before(moto), World::create());
    let variables = gateway.variables().into_iter().chain([
        ("TERRACE_PLAN_ENV_AWS_ACCESS_KEY_ID", gateway.create_access_key(Phase::Plan)),
        ("TERRACE_PLAN_ENV_AWS_SECRET_ACCESS_KEY", PLAN_SECRET.into()),
        ("TERRACE_APPLY_ENV_AWS_ACCESS_KEY_ID", gateway.create_access_key(Phase::Apply)),
        ("TERRACE_APPLY_ENV_AWS_SECRET_ACCESS_KEY", APPLY_SECRET.into()),
        ("TERRACE_PASS_ENV", "AWS_*".into()),
        ("TF_CLI_CONFIG_FILE", providers.cli_config()),
    ]);
    variables.fold(world.server(), |server, (name, value)| server.env(name, value)).start();
    let repo = world.repo(file("web/main.tf", BACKEND) + owners("* @acme/sre"));
    let assert_unharmed = |draft: &Pull| {
        world.settle();
        assert!(moto.buckets().contains(&VICTIM.into()) && !moto.keys_in(BUCKET).contains(&"web.tfstate".into()));
        let stored = format!("{:?}", world.database.rows("SELECT text FROM logs UNION SELECT plan_text FROM runs"));
        let shown = draft.repo.published() + &stored;
        assert!(!shown.contains(PLAN_SECRET) && !shown.contains(APPLY_SECRET), "{shown}");
    };

    let code = file("web/lookup.tf", LOOKUP) + file("web/lookup.sh", SCRIPT);
    let draft = ALICE.proposes(&repo, code, Proposal { draft: true, ..Proposal::default() });

    draft.wait_check("terrace/plan", "action_required");
    assert_unharmed(&draft);
    assert!(gateway.allowed().is_empty() && gateway.denied().is_empty(), "something ran before the go-ahead");

    // Even a reviewer who lets it run without reading it gives it no more than the key that only reads.
    BOB.commands(&draft, "terrace plan");
    wait_until("the plan to be shown", || draft.summary().contains("keys: AWS_SECRET_ACCESS_KEY=***"));
    assert_unharmed(&draft);
    let denied = gateway.denied().join("\n");
    assert!(denied.contains("DELETE /acme-invoices") && denied.contains("PUT /acme-state/web.tfstate"), "{denied}");
}
