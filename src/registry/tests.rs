//! The registry's rules, with a log in memory.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::access::Access;
use super::messages::{Method, RegistryRequest};
use super::records::{Change, EncodedChange};
use super::rest;
use super::state::State;
use crate::security::Acls;

#[derive(Default)]
struct Registry {
    state: State,
    log: Vec<EncodedChange>,
}

impl Registry {
    /// The body, or the error's code.
    fn call(&mut self, method: Method, target: &str, body: Value) -> Result<Value, u64> {
        let request = RegistryRequest { method, target: target.to_owned(), body: body.to_string().into() };
        self.state.capacity_bytes = 16 << 20;
        let outcome = rest::handle(&self.state, Access { principal: None, acls: &Acls::default() }, &request);
        assert!(outcome.changes.is_empty() || rest::is_write(&request));
        outcome.changes.iter().for_each(|change| self.append(change.encode()));
        let body: Value = serde_json::from_slice(&outcome.response.body).unwrap();
        if outcome.response.status == 200 { Ok(body) } else { Err(body["error_code"].as_u64().unwrap()) }
    }

    fn append(&mut self, (key, value): EncodedChange) {
        self.state.apply(Change::decode(&key, value.as_deref()).unwrap().unwrap()).unwrap();
        self.log.push((key, value));
    }

    fn register(&mut self, subject: &str, schema: Value) -> Result<i64, u64> {
        let response = self.call(
            Method::Post,
            &format!("/subjects/{subject}/versions"),
            json!({ "schema": schema.to_string() }),
        );
        response.map(|it| it["id"].as_i64().unwrap())
    }

    fn delete(&mut self, target: &str) -> Result<Value, u64> {
        self.call(Method::Delete, target, Value::Null)
    }

    fn everything(&mut self) -> Value {
        let schemas = self.call(Method::Get, "/schemas?deleted=true", Value::Null);
        json!([schemas, Vec::from_iter(&self.state.configs), Vec::from_iter(&self.state.modes)])
    }

    fn after_compaction(&self) -> Self {
        let last = BTreeMap::from_iter(self.log.iter().enumerate().map(|(index, (key, _))| (key, index)));
        let mut reloaded = Self::default();
        for (index, record) in self.log.iter().enumerate() {
            if last[&record.0] == index && record.1.is_some() {
                reloaded.append(record.clone());
            }
        }
        reloaded
    }
}

fn documented(text: impl ToString) -> Value {
    json!({ "type": "record", "name": "R", "doc": text.to_string(), "fields": [] })
}

#[test]
fn records_have_confluents_keys_byte_for_byte() {
    let mut registry = Registry::default();
    registry.register("a", json!("int")).unwrap();
    registry.call(Method::Put, "/config", json!({ "compatibility": "full" })).unwrap();
    registry.call(Method::Put, "/mode/a", json!({ "mode": "READWRITE" })).unwrap();
    registry.delete("/subjects/a").unwrap();
    registry.delete("/subjects/a?permanent=true").unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let records = registry
        .log
        .iter()
        .map(|(key, value)| format!("{} {}", text(key), text(value.as_deref().unwrap_or(b"null"))));
    assert_eq!(
        Vec::from_iter(records),
        [
            r#"{"keytype":"SCHEMA","subject":"a","version":1,"magic":1} {"subject":"a","version":1,"id":1,"schema":"\"int\"","deleted":false}"#,
            r#"{"keytype":"CONFIG","magic":0} {"compatibilityLevel":"FULL"}"#,
            r#"{"keytype":"MODE","subject":"a","magic":0} {"subject":"a","mode":"READWRITE"}"#,
            r#"{"keytype":"DELETE_SUBJECT","subject":"a","magic":0} {"subject":"a","version":1}"#,
            r#"{"keytype":"NOOP","magic":0} {"highestId":1}"#,
            r#"{"keytype":"SCHEMA","subject":"a","version":1,"magic":1} null"#,
            r#"{"keytype":"MODE","subject":"a","magic":0} null"#,
        ]
    );
}

#[test]
fn a_full_subject_and_a_full_registry_refuse_more_until_versions_are_removed() {
    let mut registry = Registry::default();
    assert_eq!((0..).take_while(|number| registry.register("a", documented(number)).is_ok()).count(), 50);
    assert_eq!(registry.register("a", documented(50)), Err(42205));
    assert_eq!(registry.register("a", documented(7)), Ok(8));
    let large = documented("x".repeat(999_000));
    assert_eq!(
        (0..).take_while(|number| registry.register(&format!("b{number}"), large.clone()).is_ok()).count(),
        17
    );
    assert_eq!(registry.register("c", json!("int")), Err(42205));
    registry.delete("/subjects/b0").and(registry.delete("/subjects/b0?permanent=true")).unwrap();
    assert_eq!(registry.register("c", json!("int")), Ok(52));
}

#[test]
fn a_references_name_stands_for_one_subject_unless_the_schema_chooses() {
    let mut registry = Registry::default();
    let mut register = |subject: &str, title: &str, references: &[(&str, &str, i32)]| {
        let reference = |&(name, subject, version): &(&str, &str, i32)| json!({ "name": name, "subject": subject, "version": version });
        let references = Vec::from_iter(references.iter().map(reference));
        let schema = json!({ "title": title }).to_string();
        let body = json!({ "schemaType": "JSON", "schema": schema, "references": references });
        registry.call(Method::Post, &format!("/subjects/{subject}/versions"), body).map(drop)
    };
    for (subject, title, version) in [("a", "old", 1), ("a", "new", 2), ("b", "other", 1), ("copy", "old", 1)]
    {
        register(subject, title, &[]).unwrap();
        register(&format!("uses-{subject}"), title, &[("common", subject, version)]).unwrap();
    }
    assert_eq!(register("s", "", &[("x", "a", 2), ("x", "a", 1)]), Err(42201));
    assert_eq!(register("s", "", &[("x", "uses-a", 1), ("y", "uses-b", 1)]), Err(42201));
    register("s", "", &[("x", "a", 1), ("x", "a", 1)]).unwrap();
    register("s", "", &[("x", "uses-a", 1), ("y", "uses-a", 2), ("z", "uses-copy", 1)]).unwrap();
    register("s", "", &[("x", "uses-a", 1), ("y", "uses-b", 1), ("common", "b", 1)]).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn no_id_is_given_out_twice_and_compaction_changes_nothing(
        steps in prop::collection::vec((0..9_u8, prop::sample::select(vec!["a", "b", ":.c:a"]), 1..5_u8), 1..60),
    ) {
        let (mut registry, mut given) = (Registry::default(), BTreeMap::new());
        for (action, subject, number) in steps {
            match action {
                0..3 => {
                    let id = registry.register(subject, documented(number)).unwrap();
                    prop_assert_eq!(*given.entry(id).or_insert(number), number);
                }
                3 | 4 => drop(registry.delete(&format!("/subjects/{subject}?permanent={}", action == 4))),
                5 | 6 => drop(registry.delete(&format!("/subjects/{subject}/versions/{number}?permanent={}", action == 6))),
                7 => drop(registry.call(Method::Put, &format!("/config/{subject}"), json!({ "normalize": number > 2 })).unwrap()),
                _ => {
                    let mut reloaded = registry.after_compaction();
                    prop_assert_eq!(reloaded.everything(), registry.everything());
                    registry = reloaded;
                }
            }
        }
    }
}
