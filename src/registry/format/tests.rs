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
        self.decode(payload).map(|json| serde_json::from_str(&json).unwrap())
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
fn decoded_fields_come_in_the_schemas_order() {
    for (kind, text) in RECORDS {
        let schema = ParsedSchema::parse(kind, text, &[]).unwrap();
        let payload = schema.encode(r#"{ "z": 1, "a": 2 }"#, None).unwrap();
        assert_eq!(schema.decode(&payload).unwrap(), r#"{"z":1,"a":2}"#);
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
