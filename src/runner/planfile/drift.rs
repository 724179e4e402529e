//! Tells whether a plan undoes drift. Engines report every difference that the refresh finds, and most are harmless, such
//! as a time stamp that the provider computes. Only a difference that the plan then writes over concerns a reviewer.

use serde_json::Value;

use super::sensitive::is_unknown;

/// Judges one resource: `stored` is what the state has, `live` what the refresh found, and
/// `planned` what the apply would leave. Null stands for a resource that does not exist.
pub fn is_undone(stored: &Value, live: &Value, planned: &Value) -> bool {
    !planned.is_null() && overwrites(stored, live, planned)
}

fn overwrites(stored: &Value, live: &Value, planned: &Value) -> bool {
    match (stored, live, planned) {
        _ if is_alike(stored, live) || is_unknown(planned) => false,
        (Value::Object(old), Value::Object(found), Value::Object(_)) => {
            old.keys().chain(found.keys()).any(|key| overwrites(&stored[key], &live[key], &planned[key]))
        }
        (Value::Array(old), Value::Array(found), Value::Array(new))
            if old.len() == found.len() && found.len() == new.len() =>
        {
            (0..old.len()).any(|index| overwrites(&old[index], &found[index], &new[index]))
        }
        _ => !is_alike(live, planned),
    }
}

/// Providers turn null into an empty collection, or back, when they refresh.
fn is_alike(one: &Value, other: &Value) -> bool {
    let is_empty = |value: &Value| match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    };
    one == other || (is_empty(one) && is_empty(other))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::sensitive::with_unknown, *};

    #[test]
    fn only_drift_that_the_plan_writes_over_is_undone() {
        let stored = json!({"size": 1, "seen": "monday", "tags": null, "rules": [{"port": 80, "id": "a"}]});
        let with = |changes: Value| {
            let mut value = stored.clone();
            changes.as_object().unwrap().iter().for_each(|(key, new)| value[key] = new.clone());
            value
        };
        let unknown = with_unknown(Value::Null, &json!(true));
        let cases = [
            ("deleted by hand", Value::Null, stored.clone(), true),
            ("resized by hand", with(json!({"size": 2})), stored.clone(), true),
            ("resized by hand and in the code", with(json!({"size": 2})), with(json!({"size": 3})), true),
            ("tagged by hand", with(json!({"tags": {"a": "b"}})), stored.clone(), true),
            ("a nested value", with(json!({"rules": [{"port": 22, "id": "a"}]})), stored.clone(), true),
            ("removed from the code", with(json!({"size": 2})), Value::Null, false),
            ("a time stamp", with(json!({"seen": "friday"})), with(json!({"seen": "friday", "size": 3})), false),
            ("computed anew", with(json!({"seen": "friday"})), with(json!({"seen": unknown, "size": 3})), false),
            ("null became empty", with(json!({"tags": {}})), with(json!({"tags": {"a": "b"}})), false),
        ];
        for (case, live, planned, expected) in cases {
            assert_eq!(is_undone(&stored, &live, &planned), expected, "{case}");
        }
    }
}
