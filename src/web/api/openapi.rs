//! The API's description, whose schemas come from the very types that it returns.

use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Map, Value, json};

use crate::web::{
    refusal::ErrorBody,
    views::{
        Apply, Attention, AuditEntry, LayerDetails, Listed, Log, Overview, Page, Pool, Repository, ResourceQuery, Run,
        RunDetails, SearchResults,
    },
};

pub fn description() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut api = Api { schemas: settings.for_serialize().into_generator(), paths: Map::new() };
    api.json::<Attention>("/attention", "What waits, has gone wrong, is running, or is locked or frozen", &[]);
    api.json::<Vec<Pool>>("/pools", "The pools that serve your repositories, with their runners and queues", &[]);
    let search = [&[("q", "A resource's address, type, name or cloud id, or a part of one.")], ResourceQuery::PAGING];
    api.json::<SearchResults>(
        "/resources",
        "The live resources that match, in all your repositories",
        &search.concat(),
    );
    api.json::<Vec<Repository>>("/repos", "The repositories that you can read", &[]);
    api.json::<Overview>("/repos/{owner}/{name}", "A repository's layers", &[]);
    api.json::<LayerDetails>(
        "/repos/{owner}/{name}/layers/{layer}",
        "A layer, by its name or its `state`",
        ResourceQuery::PAGING,
    );
    api.list::<Run>("run history");
    api.list::<Apply>("list of applies");
    api.list::<AuditEntry>("audit trail");
    api.json::<RunDetails>("/runs/{id}", "A run, with its plan, checks and approvals", &[]);
    api.json::<Log>("/runs/{id}/log", "The next part of a run's log", &[("after", "The `position` of the last part.")]);
    api.get("/runs/{id}/log.txt", "A run's log", &[], "text/plain", json!({ "type": "string" }));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Terrace", "version": "1", "description": "Read-only. Approvals stay on GitHub." },
        "servers": [{ "url": super::BASE }],
        "security": [{ "github": [] }],
        "paths": api.paths,
        "components": {
            "schemas": api.schemas.take_definitions(true),
            "securitySchemes": {
                "github": { "type": "http", "scheme": "bearer", "description": "A GitHub token that can read the repository." },
            },
        },
    })
}

struct Api {
    schemas: SchemaGenerator,
    paths: Map<String, Value>,
}

impl Api {
    fn list<T: Listed + JsonSchema>(&mut self, what: &str) {
        let path = format!("/repos/{{owner}}/{{name}}/{}", T::NAME);
        let paging = [("limit", "From 1 to 500; 50 by default."), ("before", "Set in the URL of the `next` page.")];
        self.json::<Page<T>>(&path, &format!("A page of the {what}"), &[T::FILTERS, &paging].concat());
        let whole = format!("The whole {what}");
        self.json::<Vec<T>>(&format!("{path}.json"), &whole, T::FILTERS);
        self.get(&format!("{path}.csv"), &whole, T::FILTERS, "text/csv", json!({ "type": "string" }));
    }

    fn json<T: JsonSchema>(&mut self, path: &str, summary: &str, query: &[(&str, &str)]) {
        let schema = self.schemas.subschema_for::<T>().to_value();
        self.get(path, summary, query, "application/json", schema);
    }

    fn get(&mut self, path: &str, summary: &str, query: &[(&str, &str)], media_type: &str, schema: Value) {
        let text = json!({ "type": "string" });
        let in_path = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameters: Vec<_> = in_path
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }))
            .chain(
                query
                    .iter()
                    .map(|(name, about)| json!({ "name": name, "in": "query", "required": *name == "q", "description": about, "schema": text })),
            )
            .collect();
        let error = self.schemas.subschema_for::<ErrorBody>();
        let error =
            |about: &str| json!({ "description": about, "content": { "application/json": { "schema": error } } });
        let responses = json!({
            "200": { "description": summary, "content": { media_type: { "schema": schema } } },
            "400": error("A value is not valid or names nothing known. The message lists the choices"),
            "401": error("The token is missing, or GitHub does not accept it"),
            "404": error("It does not exist, or you cannot read its repository"),
            "503": error("GitHub or the database cannot be reached"),
        });
        let operation = json!({ "summary": summary, "parameters": parameters, "responses": responses });
        self.paths.insert(path.to_owned(), json!({ "get": operation }));
    }
}
