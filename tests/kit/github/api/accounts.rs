//! The App, its installations and its delivery log; people and teams.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Answer, Refusal, created, invalid, not_found, ok, page, page_size, refusal, strings, unknown_route, with_next,
};
use crate::kit::{
    github::{
        APP_ID, APP_SLUG, Attempt, Hub,
        auth::{Caller, InstallationToken, Permissions, allows},
        model::{Repository, Role, id_of, now},
        render::{self, merged},
    },
    http::{Reply, Request},
};

impl Hub {
    pub(super) fn account_route(&mut self, request: &Request, caller: &Caller, path: &[&str]) -> Answer {
        match (caller, request.method.as_str(), path) {
            (Caller::App, "GET", ["app"]) => ok(self.app.json()),
            (Caller::App, "GET", ["app", "installations"]) => page(request, None, self.installations(|_| true)),
            (Caller::App, "GET", ["app", "installations", id]) => ok(self.installation_json(&self.installed_on(id)?)),
            (Caller::App, "POST", ["app", "installations", id, "access_tokens"]) => self.grant(id, &request.json()),
            (Caller::App, "GET", ["repos", owner, name, "installation"]) => {
                let repository = Some(self.named(&format!("{owner}/{name}"))?).filter(|found| found.installed);
                ok(self.installation_json(repository.ok_or_else(not_found)?.owner()))
            }
            (Caller::App, _, ["app", "hook", path @ ..]) => self.hook_route(request, path),

            (Caller::Installation(token), "GET", ["installation", "repositories"]) => {
                page(request, Some("repositories"), self.listed(|repository| token.reaches(repository)))
            }
            (Caller::Installation(_), "DELETE", ["installation", "token"]) => {
                let header = request.header("authorization").unwrap();
                self.tokens.retain(|secret, _| !header.ends_with(secret));
                Ok(Reply::new(204, ""))
            }
            (Caller::Installation(token), "GET", ["orgs", org, "teams", slug, path @ ..]) => {
                token.require("members=read")?;
                self.team_route(request, &format!("{org}/{slug}").to_lowercase(), path)
            }
            (Caller::Installation(_) | Caller::User(_), "GET", ["users", login]) => ok(self.user(login)?),

            (Caller::User(login), "GET", ["user"]) => ok(render::user(login)),
            (Caller::User(login), "GET", ["user", "installations"]) => {
                page(request, Some("installations"), self.installations(|found| found.role(login) > Role::None))
            }
            (Caller::User(login), "GET", ["user", "installations", id, "repositories"]) => {
                let owner = self.installed_on(id)?;
                let sees =
                    |found: &Repository| found.installed && found.owner() == owner && found.role(login) > Role::None;
                page(request, Some("repositories"), self.listed(sees))
            }
            (Caller::User(login), "GET", ["user", "repos"]) => {
                page(request, None, self.listed(|repository| repository.role(login) > Role::None))
            }
            (Caller::User(login), "GET", ["repos", owner, name, "branches"]) => {
                let repository = self.named(&format!("{owner}/{name}"))?;
                let branches = repository.branches.keys().map(|name| json!({"name": name})).collect();
                if repository.role(login) > Role::None { page(request, None, branches) } else { Err(not_found()) }
            }
            (Caller::User(login), "GET", ["repos", owner, name]) => {
                let repository = self.named(&format!("{owner}/{name}"))?;
                let permissions = json!({"permissions": {"pull": true, "push": repository.role(login) >= Role::Write}});
                if repository.role(login) > Role::None {
                    ok(merged(repository.json(), permissions))
                } else {
                    Err(not_found())
                }
            }
            _ => Err(unknown_route()),
        }
    }

    fn listed(&self, wanted: impl Fn(&Repository) -> bool) -> Vec<Value> {
        self.repositories.iter().filter(|repository| wanted(repository)).map(Repository::json).collect()
    }

    fn installations(&self, wanted: impl Fn(&Repository) -> bool) -> Vec<Value> {
        let installed = self.repositories.iter().filter(|repository| repository.installed && wanted(repository));
        let owners: BTreeSet<_> = installed.map(Repository::owner).collect();
        owners.into_iter().map(|owner| self.installation_json(owner)).collect()
    }

    pub fn installation_json(&self, owner: &str) -> Value {
        let repository = self.repositories.iter().find(|repository| repository.owner() == owner).unwrap();
        json!({
            "id": repository.installation_id(), "account": render::organization(owner), "app_id": APP_ID, "app_slug": APP_SLUG,
            "permissions": self.app.permissions, "events": self.app.accepted_events(), "repository_selection": "selected",
            "suspended_at": null, "html_url": format!("{}/organizations/{owner}/settings/installations", self.site),
        })
    }

    /// The account of an installation.
    fn installed_on(&self, id: &str) -> Result<String, Refusal> {
        let repository = self.repositories.iter().find(|repository| repository.installation_id().to_string() == id);
        Ok(repository.ok_or_else(not_found)?.owner().to_owned())
    }

    fn grant(&mut self, installation: &str, wish: &Value) -> Answer {
        let mut token = InstallationToken {
            owner: self.installed_on(installation)?,
            repositories: None,
            permissions: self.app.permissions.clone(),
            expires_at: now() + self.token_lifetime,
        };
        let named = strings(&wish["repositories"]).map(|name| id_of(&format!("{}/{name}", token.owner)));
        let numbered = wish["repository_ids"].as_array().into_iter().flatten().filter_map(Value::as_i64);
        let ids: Vec<_> = named.chain(numbered).collect();
        if !ids.iter().all(|id| self.repositories.iter().any(|found| found.id == *id && token.reaches(found))) {
            return Err(invalid("There is at least one repository that does not exist or is not accessible"));
        }
        token.repositories = Some(ids).filter(|ids| !ids.is_empty());
        if let Ok(narrower) = serde_json::from_value::<Permissions>(wish["permissions"].clone()) {
            if !narrower.iter().all(|(name, level)| allows(&token.permissions, &format!("{name}={level}"))) {
                return Err(invalid("The permissions requested are not granted to this installation"));
            }
            token.permissions = narrower;
        }
        let secret = self.mint("ghs", Caller::Installation(token.clone()));
        created(json!({"token": secret, "expires_at": token.expires_at, "permissions": token.permissions}))
    }

    fn hook_route(&mut self, request: &Request, path: &[&str]) -> Answer {
        let attempt = |id: &str| self.courier.log.iter().find(|row| row.id.to_string() == id).ok_or_else(not_found);
        match (request.method.as_str(), path) {
            ("GET", ["config"]) => {
                ok(json!({"url": self.app.webhook_url, "content_type": "json", "secret": "********"}))
            }
            ("GET", ["deliveries"]) => {
                let cursor = request.parameter("cursor").map_or(i64::MAX, |cursor| cursor.parse().unwrap());
                let mut older = self.courier.log.iter().rev().filter(|row| row.id <= cursor);
                let reply = ok(older.by_ref().take(page_size(request)).map(attempt_json).collect())?;
                Ok(older.next().map_or(reply.clone(), |next| with_next(reply, request, "cursor", next.id)))
            }
            ("GET", ["deliveries", id]) => {
                let row = attempt(id)?;
                let headers = json!({"X-GitHub-Event": row.delivery.event, "X-GitHub-Delivery": row.delivery.guid});
                ok(merged(attempt_json(row), json!({"request": {"headers": headers, "payload": row.delivery.payload}})))
            }
            ("POST", ["deliveries", id, "attempts"]) => {
                let delivery = attempt(id)?.delivery.clone();
                self.courier.accept(delivery);
                Ok(Reply::of_json(202, &json!({})))
            }
            _ => Err(unknown_route()),
        }
    }

    fn team_route(&self, request: &Request, name: &str, path: &[&str]) -> Answer {
        let members = self.teams.get(name).ok_or_else(not_found)?;
        match path {
            [] => ok(render::team(name)),
            ["members"] => {
                let active = members.iter().filter(|(_, active)| **active);
                page(request, None, active.map(|(login, _)| render::user(login)).collect())
            }
            ["memberships", login] => {
                let active = *members.get(&login.to_lowercase()).ok_or_else(not_found)?;
                ok(json!({"role": "member", "state": if active { "active" } else { "pending" }}))
            }
            _ => Err(unknown_route()),
        }
    }

    pub(super) fn check_teams(&mut self, repository: i64, slugs: &Value) -> Result<(), Refusal> {
        let owner = self.repository(repository).owner().to_owned();
        let known = strings(slugs).all(|slug| self.teams.contains_key(&format!("{owner}/{slug}").to_lowercase()));
        if known { Ok(()) } else { Err(invalid("Reviews may only be requested from collaborators")) }
    }

    fn user(&self, login: &str) -> Result<Value, Refusal> {
        let login = login.to_lowercase();
        if self.users.contains(&login) || login.ends_with("[bot]") {
            return Ok(render::user(&login));
        }
        Err(refusal(404, &format!("{login} is not a user")).into())
    }

    pub(super) fn permission(&mut self, repository: i64, login: &str) -> Answer {
        let user = self.user(login)?;
        let role = self.repository(repository).role(login);
        let permission = match role {
            Role::None => "none",
            Role::Read | Role::Triage => "read",
            Role::Write | Role::Maintain => "write",
            Role::Admin => "admin",
        };
        ok(json!({"permission": permission, "role_name": format!("{role:?}").to_lowercase(), "user": user}))
    }
}

fn attempt_json(row: &Attempt) -> Value {
    let payload = &row.delivery.payload;
    let status = match row.status {
        0 => "timed out".to_owned(),
        200..300 => "OK".to_owned(),
        status => format!("Invalid HTTP Response: {status}"),
    };
    json!({
        "id": row.id, "guid": row.delivery.guid, "delivered_at": row.at, "redelivery": row.redelivery, "duration": 0.1,
        "status": status, "status_code": row.status, "event": row.delivery.event, "action": payload["action"],
        "installation_id": payload["installation"]["id"], "repository_id": payload["repository"]["id"],
    })
}
