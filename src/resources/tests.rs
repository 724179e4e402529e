use std::collections::BTreeMap;

use chrono::DateTime;
use serde_json::{Value, json};

use super::*;
use crate::{common::ids::ChangeId, run::Counts};

fn block(r#type: &str, name: &str, instance: Value) -> Value {
    json!({"mode": "managed", "type": r#type, "name": name, "instances": [instance]})
}

fn marked(name: &str) -> Value {
    json!([[{"type": "get_attr", "value": name}]])
}

fn state(blocks: &[Value]) -> Value {
    json!({"version": 4, "resources": blocks})
}

fn read(state: &Value) -> Vec<Resource> {
    read_state(state.to_string().as_bytes(), b"key").unwrap()
}

#[test]
fn addresses_are_as_a_plan_shows_them_and_data_sources_are_left_out() {
    let instances = json!([{"index_key": 0}, {"index_key": "a \"b\" ${c}"}, {"index_key": 0, "deposed": "1f2e"}]);
    let found = read(&state(&[
        json!({"module": "module.shop[\"eu\"]", "mode": "managed", "type": "a_b", "name": "c", "instances": instances}),
        json!({"mode": "data", "type": "a_b", "name": "read", "instances": [{"attributes": {"id": "1"}}]}),
    ]));

    insta::assert_snapshot!(found.iter().map(|it| &*it.address).collect::<Vec<_>>().join("\n"), @r#"
    module.shop["eu"].a_b.c[0]
    module.shop["eu"].a_b.c["a \"b\" $${c}"]
    module.shop["eu"].a_b.c[0] (deposed object 1f2e)
    "#);
}

#[test]
fn no_sensitive_id_is_kept() {
    let id = |id: Value| json!({"attributes": {"id": id}});
    let arn = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:orders-AbCdEf";
    let mut state = state(&[
        block("aws_vpc", "plain", id(json!("vpc-0a1b2c3d"))),
        block("aws_secretsmanager_secret", "names_a_secret", id(json!(arn))),
        block("gitlab_project", "number", id(json!(42))),
        block("a_b", "marked", json!({"attributes": {"id": "true"}, "sensitive_attributes": marked("id")})),
        block("a_b", "all_marked", json!({"attributes": {"id": "whole"}, "sensitive_attributes": [[]]})),
        block("a_b", "equal", json!({"attributes": {"id": "x7", "pin": "x7"}, "sensitive_attributes": marked("pin")})),
        block("a_b", "within", json!({"attributes": {"id": "api:da2-abcdef", "api_key": "da2-abcdef"}})),
        block("a_b", "from_another", id(json!("da2-abcdef"))),
        block("a_b", "output", id(json!("told-in-confidence"))),
        block("a_b", "url", id(json!("postgres://app:hunter2@db/orders"))),
        block("a_b", "too_long", id(json!("x".repeat(LONGEST_TEXT + 1)))),
        block("random_string", "value", id(json!("zq81anvil"))),
        block("local_sensitive_file", "hash", id(json!("f3bbbd66a63d4bf1747940578ec3d0103530e21d"))),
        block("a_b", "key", json!({"index_key": "da2-abcdef"})),
    ]);
    state["outputs"] = json!({"hidden": {"value": "told-in-confidence", "sensitive": true}});

    let found = read(&state);

    assert_eq!(found.iter().filter_map(|it| it.cloud_id.as_deref()).collect::<Vec<_>>(), ["vpc-0a1b2c3d", arn, "42"]);
    assert_eq!((found.len(), &*found[13].address), (14, r#"a_b.key["***"]"#));
}

#[test]
fn a_state_whose_secrets_cannot_be_read_is_refused() {
    let refusal = |state: Value| read_state(state.to_string().as_bytes(), b"key").unwrap_err();

    assert_eq!(refusal(json!({"serial": 1, "encrypted_data": "c2VjcmV0"})), UnreadableState::Encrypted);
    for odd in [
        json!({"version": 3, "modules": []}),
        json!({"version": 4, "outputs": {"a": {"sensitive": "yes"}}}),
        state(&[block("a_b", "c", json!({"sensitive_attributes": ["id"]}))]),
    ] {
        assert_eq!(refusal(odd), UnreadableState::UnknownFormat);
    }
}

#[test]
fn a_digest_depends_on_the_key_and_not_on_the_layout() {
    let state = state(&[block("a_b", "c", json!({"attributes": {"tags": {"a": [1, 2]}}}))]);
    let pretty = serde_json::to_vec_pretty(&state).unwrap();

    assert_eq!(read_state(&pretty, b"key").unwrap(), read(&state));
    assert_ne!(read_state(&pretty, b"other").unwrap(), read(&state));
}

/// Each resource is `a_b.<name>`, with an id and one more attribute.
fn resources(all: &[(&str, &str, &str)]) -> Vec<Resource> {
    let one =
        |(name, id, size): &(&str, &str, &str)| block("a_b", name, json!({"attributes": {"id": id, "size": size}}));
    read(&state(&all.iter().map(one).collect::<Vec<_>>()))
}

fn touch(change: i64) -> Touch {
    Touch { change: ChangeId(change), at: DateTime::UNIX_EPOCH }
}

fn apply(number: i64, progress: Progress, headings: &[&str], (add, change): (u32, u32)) -> Apply {
    let text: String = headings.iter().map(|heading| format!("  # a_b.{heading}\n")).collect();
    Apply { touch: touch(number), progress, planned: Planned::read(&text, Counts { add, change, ..Counts::default() }) }
}

/// The change that each resource gets, or 0. In the earlier backup, all were last touched by the change 1.
fn changes(now: &[(&str, &str, &str)], earlier: Option<&[(&str, &str, &str)]>, applies: &[Apply]) -> Vec<i64> {
    let entry = |resource| Entry { resource, touch: Some(touch(1)) };
    let earlier: Option<Vec<_>> = earlier.map(|earlier| resources(earlier).into_iter().map(entry).collect());
    let entries = with_last_touches(resources(now), earlier.as_deref(), applies);
    entries.iter().map(|entry| entry.touch.map_or(0, |touch| touch.change.0)).collect()
}

const BEFORE: &[(&str, &str, &str)] = &[("a", "1", "s"), ("b", "2", "s"), ("c", "3", "s")];

#[test]
fn what_a_refresh_found_or_someone_did_by_hand_is_not_the_changes_work() {
    let now = [("a", "1", "xl"), ("b", "2", "drifted"), ("c", "other", "s"), ("by_hand", "4", "s"), ("e", "5", "s")];
    let headings = ["a will be updated in-place", "b has changed", "d has moved to a_b.e"];

    assert_eq!(changes(&now, Some(BEFORE), &[apply(2, Progress::Finished, &headings, (0, 1))]), [2, 1, 0, 0, 2]);
}

#[test]
fn an_unfinished_apply_has_touched_only_what_differs() {
    let now = [("a", "9", "s"), ("b", "2", "s"), ("new", "4", "s")];
    let headings = ["a must be replaced", "b will be updated in-place", "new will be created"];
    let failed = || [apply(2, Progress::Unfinished, &headings, (2, 1))];

    assert_eq!(changes(&now, Some(BEFORE), &failed()), [2, 1, 2]);
    assert_eq!(changes(&now, None, &failed()), [0, 0, 2]);
}

#[test]
fn an_apply_that_left_no_backup_keeps_its_share() {
    let now = [("a", "1", "xl"), ("b", "2", "xl"), ("c", "3", "s")];
    let applies = [(2, "a will be updated in-place"), (3, "b will be updated in-place")]
        .map(|(number, heading)| apply(number, Progress::Finished, &[heading], (0, 1)));

    assert_eq!(changes(&now, Some(BEFORE), &applies), [2, 3, 1]);
    assert_eq!(changes(&now, None, &applies), [2, 3, 0]);
}

#[test]
fn without_the_plans_text_a_difference_counts_only_if_the_counts_explain_it() {
    let now = [("a", "1", "xl"), ("b", "2", "xl"), ("c", "3", "s")];
    let without_text = |counts| [apply(2, Progress::Finished, &[], counts)];

    assert_eq!(changes(&now, Some(BEFORE), &without_text((0, 2))), [2, 2, 1]);
    assert_eq!(changes(&now, Some(BEFORE), &without_text((0, 1))), [0, 0, 1]);
    assert_eq!(changes(&now, None, &without_text((3, 0))), [2, 2, 2]);
    assert_eq!(changes(&now, None, &without_text((0, 2))), [0, 0, 0]);
}

#[test]
fn no_loss_of_backups_or_texts_has_the_wrong_change_named() {
    const NAMES: [&str; 4] = ["a", "b", "c", "d"];
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        // In half of the histories nothing is lost, and then every touch has to be known.
        let loses = |random: &mut fastrand::Rng| seed % 2 == 1 && random.bool();
        // Each resource's attribute is the number of the change that last touched it.
        let (mut live, mut entries, mut applies) = (BTreeMap::<&str, String>::new(), None, Vec::new());
        for number in 1..8 {
            let progress = if random.u8(..3) == 0 { Progress::Unfinished } else { Progress::Finished };
            let (mut headings, mut counts) = (Vec::new(), (0, 0));
            for name in NAMES {
                if random.bool() {
                    continue;
                }
                let (event, count) = match live.contains_key(name) {
                    true => ("updated in-place", &mut counts.1),
                    false => ("created", &mut counts.0),
                };
                *count += 1;
                headings.push(format!("{name} will be {event}"));
                if progress == Progress::Finished || random.bool() {
                    live.insert(name, number.to_string());
                }
            }
            let kept = Vec::from_iter(headings.iter().map(String::as_str).take(if loses(&mut random) { 0 } else { 4 }));
            applies.push(apply(number, progress, &kept, counts));
            if loses(&mut random) {
                continue;
            }

            let backup = resources(&Vec::from_iter(live.iter().map(|(name, change)| (*name, *name, &**change))));
            let found = with_last_touches(backup, entries.as_deref(), &std::mem::take(&mut applies));
            for Entry { resource, touch } in &found {
                let named = touch.map(|touch| touch.change.to_string());
                let is_excused = named.is_none() && seed % 2 == 1;
                assert!(is_excused || named.as_ref() == live.get(&*resource.name), "seed {seed}: {resource:?}");
            }
            entries = Some(found);
        }
    }
}
