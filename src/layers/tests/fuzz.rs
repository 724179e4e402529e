//! Damages the files of a repository that uses every format which discovery reads, and has the layers and their powers
//! worked out. Nothing may panic or overflow the stack.

use super::*;
use crate::{common::fuzz, layers::powers};

const FILES: [(&str, &str); 17] = [
    (
        "app/main.tf",
        r#"terraform {
  required_version = ">= 1.5, < 2"
  backend "s3" {}
}
variable "size" {
  type    = object({ a = optional(list(string), []) })
  default = null
}
locals {
  by_workspace = { dev = 1, prod = 2 }[terraform.workspace]
  files        = { for name in fileset(path.module, "sql/{a,b}*.sql") : name => file("${path.module}/${name}") if name != "" }
  settings     = merge(yamldecode(file("settings.yml")), jsondecode(file("settings.json")), [{}]...)
  text         = <<-EOT
    %{for name in keys(local.files)~} ${format("%s-%05d", substr(name, 1, -1), 3)} $${x} %{endfor}
  EOT
}
module "part" {
  source = "../modules/part"
  name   = var.size == null ? "é\u00e9" : replace(basename(local.settings.name), "/a+/", "b")
}
data "external" "lookup" {
  program = ["sh", "${path.module}/run.sh", templatefile("note.tftpl", { x = local.text }), local.settings.name]
}
"#,
    ),
    ("app/prod.tfvars", "size = { a = [\"x\", 1 + 2 * -3] }\n"),
    ("app/prod.s3.tfbackend", "bucket = \"states\"\nkey = \"prod\"\n"),
    ("app/settings.yml", "base: &base { name: a/b }\n<<: *base\nlist: [1, 2.5, null]\n"),
    ("app/settings.json", r#"{"name": "a", "list": [1, 2.5, true, null, {"a": []}]}"#),
    ("app/note.tftpl", "%{ if x != \"\" }${file(\"sql/a.sql\")}%{ endif }"),
    (
        "app/run.sh",
        "#!/bin/sh\ncd \"$(dirname \"$0\")\" && . ./lib.sh\npython3 tool.py <<END\n`cat sql/${1:-a}.sql`\nEND\n",
    ),
    ("app/tool.py", "from . import lib\nopen(os.path.join(Path(__file__).parent / 'sql', f\"{x}.sql\"))\n'é'\n"),
    ("modules/part/main.tf.json", r#"{"variable": {"name": {}}, "locals": [{"a": "${file(var.name)}"}]}"#),
    (
        "root.hcl",
        "remote_state {\n backend = \"s3\"\n config = { bucket = \"b\", key = path_relative_to_include() }\n}\n\
         generate \"a\" {\n path = \"a.tf\"\n contents = \"provider \\\"aws\\\" {}\"\n}\n",
    ),
    (
        "unit/terragrunt.hcl",
        "include \"root\" {\n path = find_in_parent_folders(\"root.hcl\")\n}\nterraform {\n source = \"../modules//part\"\n}\n\
         exclude {\n if = !(get_env(\"ENV\", \"a\") == \"a\" && 1 < 2)\n actions = [\"all\"]\n}\n\
         inputs = { name = run_cmd(\"id\") }\n",
    ),
    ("stack/terragrunt.stack.hcl", "unit \"a\" {\n source = \"../unit\"\n path = \"a\"\n values = { a = 1 }\n}\n"),
    (
        "Makefile",
        "ENV ?= prod\nFLAGS := -var-file=$(ENV).tfvars \\\n $(if $(X),$(X:a=b),)\nifeq ($(ENV),dev)\ninclude dev.mk\nendif\n\
         define run\n\tterraform -chdir=app $(1)\nendef\nplan-%:\n\t@cd app && terraform plan $(FLAGS)\n\t$(call run,plan)\n",
    ),
    (
        "deploy.sh",
        "for env in dev prod; do\n case \"$env\" in dev|x) w=a;; *) w=${env%d};; esac\n \
         (cd app; terraform workspace select \"$w\" && terraform init -backend-config=\"key=$(echo $env)\")\ndone\n",
    ),
    (
        ".github/workflows/plan.yml",
        "jobs:\n  plan:\n    strategy: { matrix: { env: [dev, prod] } }\n    steps:\n      \
         - run: terraform plan -var-file=${{ matrix.env }}.tfvars\n        working-directory: app\n",
    ),
    (
        "atlantis.yaml",
        "projects:\n- { dir: app, workflow: a, autoplan: { when_modified: ['**/*.tf', '!x', '../modules/**'] } }\n\
         workflows:\n  a: { plan: { steps: [{ run: terraform plan -var-file $WORKSPACE.tfvars }] } }\n",
    ),
    (
        ".terrateam/config.yml",
        "dirs:\n  app/**: { tags: [a], workspaces: { prod: {} } }\n\
         workflows:\n- { tag_query: (a and not dir:x) or b in dir, plan: [{ type: plan, extra_args: [-var-file=prod.tfvars] }] }\n",
    ),
];

#[test]
fn no_damaged_file_brings_discovery_down() {
    let whole = FILES.iter().fold(repo().files("app/sql/a.sql app/lib.sh"), |repo, (path, text)| repo.file(path, text));
    assert!(whole.names().iter().any(|name| name.starts_with("app")), "the undamaged repository has to get far");

    fuzz::run(&FILES.map(|(_, text)| text), |index, damaged| {
        let repo = whole.clone().file(FILES[index].0, damaged);
        if let Ok(catalog) = repo.discover() {
            let mut read = |oid: &Oid| Ok(repo.blobs[oid].clone());
            let _ = powers::analyse(&repo.tree, catalog.layers(), &Default::default(), &mut read);
        }
    });
}
