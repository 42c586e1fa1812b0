//! What the formats share, and helpers for their tests.

use serde_json::Value;

use super::interface::{Dependency, Format, FormatError, Incompatibility, MAX_SCHEMA_VALUES, Steps};
use super::{ParsedSchema, SchemaType, number};

/// For the tests that do not care about the spelling of JSON, or about steps.
pub trait Plainly: Format {
    fn encode_value(&self, value: &Value, message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        self.encode(&value.to_string(), message)
    }

    fn decode_value(&self, payload: &[u8]) -> Result<Value, FormatError> {
        self.decode(payload, usize::MAX).map(|json| serde_json::from_str(&json).unwrap())
    }

    fn compare(&self, writer: &Self) -> Vec<Incompatibility> {
        self.incompatibilities(writer, &mut Steps::default())
    }
}

impl<T: Format> Plainly for T {}

const RECORDS: [(SchemaType, &str); 3] = [
    (
        SchemaType::Avro,
        r#"{"type":"record","name":"R","fields":[{"name":"z","type":"int"},{"name":"a","type":"int"}]}"#,
    ),
    (SchemaType::Protobuf, "message R { optional int32 z = 2; optional int32 a = 1; }"),
    (SchemaType::Json, r#"{"properties":{"z":{},"a":{}}}"#),
];

#[test]
fn numbers_are_read_exactly_or_not_at_all() {
    for (text, plain) in [("-0.0", "0"), ("012.50e-3", "0.0125"), ("-1.5E+3", "-1500"), ("125e-1", "12.5")] {
        assert_eq!(number::plain(text).unwrap(), plain);
    }
    for text in ["", "-", "1e", "1e2000", "1e-2000", "0x1", "inf"] {
        assert_eq!((number::plain(text), number::float::<f64>(text)), (None, None), "{text}");
    }
    assert_eq!(number::integer("9007199254740993.0"), Some(9_007_199_254_740_993_i64));
    assert_eq!(number::integer::<i64>("1.00000000000000000001"), None);
    assert_eq!(["0.1", "0.100000001", "0.10000000149011612"].map(number::float), [Some(0.1_f32); 3]);
    assert_eq!(["1e-400", "1e400", "1.00000000000000000001"].map(number::float::<f64>), [None; 3]);
}

#[test]
fn a_record_is_not_decoded_beyond_the_callers_memory() {
    let list = |item: &str| format!(r#"{{"v":[{}]}}"#, vec![item; 2000].join(","));
    let fields: String = (1..=100).map(|number| format!("int32 f{number} = {number};")).collect();
    let protobuf =
        format!(r#"syntax = "proto3"; message R {{ repeated I v = 1; }} message I {{ {fields} }}"#);
    let avro =
        r#"{"type":"record","name":"R","fields":[{"name":"v","type":{"type":"array","items":"null"}}]}"#;
    for (kind, text, json, max_bytes) in [
        (SchemaType::Avro, avro, list("null"), 10_000),
        (SchemaType::Protobuf, &protobuf, list("{}"), 1_000_000),
        (SchemaType::Json, "{}", list("0"), 10_000),
    ] {
        let schema = ParsedSchema::parse(kind, text, &[]).unwrap();
        let payload = schema.encode(&json, None).unwrap();
        assert!(payload.len() < max_bytes / 2 && schema.decode(&payload, max_bytes).is_err(), "{kind:?}");
        assert!(schema.decode(&payload, 100 * max_bytes).is_ok(), "{kind:?}");
    }
}

#[test]
fn avro_defaults_do_not_grow_a_record_without_bound() {
    let field = serde_json::json!({"name": "s", "type": "string", "default": "x".repeat(1000)});
    let text =
        serde_json::json!({"type": "array", "items": {"type": "record", "name": "R", "fields": [field]}});
    let schema = ParsedSchema::parse(SchemaType::Avro, &text.to_string(), &[]).unwrap();
    let encode = |count| schema.encode(&format!("[{}]", vec!["{}"; count].join(",")), None);
    assert!(encode(10_000).is_ok());
    assert!(encode(30_000).unwrap_err().0.contains("too large"));
}

#[test]
fn decoded_fields_come_in_the_schemas_order() {
    for (kind, text) in RECORDS {
        let schema = ParsedSchema::parse(kind, text, &[]).unwrap();
        let payload = schema.encode(r#"{ "z": 1, "a": 2 }"#, None).unwrap();
        assert_eq!(schema.decode(&payload, usize::MAX).unwrap(), r#"{"z":1,"a":2}"#);
    }
}

#[test]
fn comparisons_share_their_steps_and_ordinary_ones_never_run_out() {
    for (kind, text) in RECORDS {
        let (schema, mut steps) = (ParsedSchema::parse(kind, text, &[]).unwrap(), Steps::default());
        while steps.clone().spend(2000) {
            steps.spend(1000);
        }
        assert!((0..2000).all(|_| schema.incompatibilities(&schema, &mut steps).is_empty()));
        steps.spend(usize::MAX);
        assert_eq!(schema.incompatibilities(&schema, &mut steps), [Steps::too_complex()]);
    }
}

#[test]
fn the_values_of_a_schema_and_its_references_are_counted_together() {
    let text = |kind| format!(r#"{{"type":"{kind}","x":[{}[]]}}"#, "[],".repeat(MAX_SCHEMA_VALUES / 2));
    let (own, other) = (text("string"), text("null"));
    for kind in [SchemaType::Avro, SchemaType::Json] {
        let error = ParsedSchema::parse(kind, &own, &[Dependency { name: "a", text: &other }]).err().unwrap();
        assert!(error.0.contains("more than 250000 values"), "{error}");
    }
}
