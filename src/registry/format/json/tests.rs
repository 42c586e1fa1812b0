//! The format through its trait: text, references, rules, records and bounds.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::super::interface::{Dependency, Format, MAX_INCOMPATIBILITIES, MAX_NESTING, STACK_BYTES};
use super::super::tests::Plainly;
use super::fuzz;
use super::schema::JsonSchema;

mod rules;

const DRAFT_2020: &str = "https://json-schema.org/draft/2020-12/schema";

fn with(schema: &Value, references: &[(&str, Value)]) -> Result<JsonSchema, String> {
    let texts: Vec<_> = references.iter().map(|(name, schema)| (*name, schema.to_string())).collect();
    let dependencies: Vec<_> = texts.iter().map(|(name, text)| Dependency { name, text }).collect();
    JsonSchema::parse(&schema.to_string(), &dependencies).map_err(|error| error.0)
}

fn parse(schema: &Value) -> JsonSchema {
    with(schema, &[]).unwrap()
}

fn refusal(schema: Value) -> String {
    with(&schema, &[]).err().unwrap()
}

fn broken(writer: &Value, reader: &Value) -> Vec<&'static str> {
    parse(reader).compare(&parse(writer)).iter().map(|found| found.rule).collect()
}

fn on_full_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(test).unwrap().join().unwrap();
}

/// Definitions that each lead to the next, and then `last`.
fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let next = |index: usize| json!({"$ref": format!("#/definitions/{index}")});
    let links = (0..length).map(|index| (index.to_string(), link(next(index + 1))));
    let definitions: Value = links.chain([(length.to_string(), last)]).collect();
    json!({"definitions": definitions, "allOf": [next(0)]})
}

#[test]
fn the_stored_text_keeps_order_and_numbers_and_the_normalized_one_sorts() {
    let text = "\u{feff}{ \"z\": [1.50, 1e2, {}, []],\r\n \"title\": \"x\", \"a\": {\"\\u0062\": \"\\/ ]\", \"a\": null}, \"title\": \"T\" }";
    let schema = JsonSchema::parse(text, &[]).unwrap();
    assert_eq!(schema.canonical(), r#"{"z":[1.50,1e2,{},[]],"title":"T","a":{"b":"/ ]","a":null}}"#);
    assert_eq!(schema.normalized(), r#"{"a":{"a":null,"b":"/ ]"},"title":"T","z":[1.50,1e2,{},[]]}"#);
    assert_eq!(schema.record_names(), ["T"]);
}

#[test]
fn a_schema_is_checked_against_its_own_draft() {
    let flag = |draft| json!({"$schema": draft, "maximum": 1, "exclusiveMaximum": true});
    parse(&flag("https://json-schema.org/draft-04/schema#"));
    assert!(refusal(flag("urn:unknown")).contains("#/exclusiveMaximum"));
    parse(&json!({"items": [{}]}));
    refusal(json!({"$schema": DRAFT_2020, "items": [{}]}));
    refusal(json!("string"));
    let nested = refusal(json!({"items": {"properties": {"age": {"type": "int"}}}}));
    assert!(nested.contains("#/items/properties/age/type"), "{nested}");
    assert!(refusal(json!({"$ref": "#/x", "x": {"type": 1}})).contains("#/x/type"));
}

#[test]
fn patterns_may_be_ecmascript_or_java() {
    for (pattern, good, bad) in [("^(?!a)\\d$", "1", "١"), ("(?i)^a$", "A", "b"), ("^[^]$", "\n", "")] {
        let schema = parse(&json!({"pattern": pattern}));
        schema.encode_value(&json!(good), None).unwrap();
        schema.encode_value(&json!(bad), None).unwrap_err();
    }
    assert!(refusal(json!({"properties": {"a": {"pattern": "("}}})).contains("#/properties/a"));
}

#[test]
fn references_are_found_by_name_or_by_uri() {
    let text = json!({"$id": "http://example.com/other/t", "definitions": {"A<b c>": {"type": "string"}}});
    let middle = json!({"$id": "http://example.com/x/root", "$ref": "text.json#/$defs/A<b c>"});
    let references = [("text.json", text), ("sub/my middle", middle)];
    for id in ["http://example.com/x/root", "urn:example:root", "root.json", "#"] {
        let schema = with(&json!({"$id": id, "items": {"$ref": "sub/my middle"}}), &references).unwrap();
        schema.encode_value(&json!(["a"]), None).unwrap();
        schema.encode_value(&json!([1]), None).unwrap_err();
    }
    for reference in ["../x/text.json", "http://example.com/other/t"] {
        with(&json!({"$id": "http://example.com/x/root", "not": {"$ref": reference}}), &references).unwrap();
    }
}

#[test]
fn a_change_in_a_reference_is_a_change_in_the_schema() {
    let version = |kind| with(&json!({"items": {"$ref": "n"}}), &[("n", json!({"type": kind}))]).unwrap();
    assert_eq!(version("number").compare(&version("integer")), []);
    let found = version("integer").compare(&version("number"));
    assert_eq!(found[0].description, "At '#/items', the reader needs an integer and the writer does not.");
}

#[test]
fn a_ref_to_anything_else_is_refused() {
    let file = std::env::temp_dir().join(format!("ringlane-schema-{}.json", std::process::id()));
    std::fs::write(&file, "{}").unwrap();
    let result = with(&json!({"$ref": format!("file://{}", file.display())}), &[]);
    std::fs::remove_file(file).unwrap();
    assert!(result.err().unwrap().contains("never fetched"));
    assert!(refusal(json!({"$ref": "absent.json"})).contains("'absent.json'"));
    assert!(refusal(json!({"items": {"$ref": "#/absent"}})).contains("#/items"));
    assert!(refusal(json!({"$ref": "#"})).contains("itself"));
}

#[test]
fn encode_validates_and_decode_does_not() {
    let price = json!({"properties": {"price": {"type": "number", "multipleOf": 0.01}}, "type": "object"});
    let schema = parse(&json!({"properties": {"item": {"oneOf": [{"type": "null"}, price]}}}));
    let record = json!({"item": {"price": 19.99}, "id": u64::MAX});
    assert_eq!(schema.decode_value(&schema.encode_value(&record, None).unwrap()), Ok(record));
    let error = schema.encode_value(&json!({"item": {"price": 0.001}}), None).unwrap_err().0;
    assert!(error.contains("#/item/price") && error.contains("multipleOf"), "{error}");
    assert_eq!(schema.decode_value(b"{\"item\":1}"), Ok(json!({"item": 1})));
    schema.decode_value(b"{} {}").unwrap_err();
}

#[test]
fn nesting_is_bounded_in_schemas_and_records() {
    on_full_stack(|| {
        let nest = |depth| (1..depth).fold(json!({}), |inner, _| json!({"items": inner}));
        let schema = parse(&nest(MAX_NESTING));
        assert!(refusal(nest(MAX_NESTING + 1)).contains("nested"));
        schema.decode_value(&schema.encode_value(&nest(MAX_NESTING), None).unwrap()).unwrap();
        schema.encode_value(&nest(MAX_NESTING + 1), None).unwrap_err();
        schema.decode_value(&[b'['; 10_000]).unwrap_err();
    });
}

#[test]
fn long_chains_and_shared_definitions_compare_without_recursion() {
    let link = |next: Value| json!({"properties": {"a": next, "b": next}});
    let version = |kind| chain(500, link, json!({"type": kind}));
    let (writer, reader) = (parse(&version("integer")), parse(&version("number")));
    assert_eq!(reader.compare(&writer), []);
    assert_eq!(writer.compare(&reader).len(), 1);
}

#[test]
fn encode_refuses_a_schema_that_would_take_too_much() {
    let error = |schema| parse(&schema).encode_value(&json!(1), None).unwrap_err().0;
    assert!(error(chain(200, |next| next, json!({}))).contains("chains"));
    assert!(error(chain(30, |next| json!({"allOf": [next, next]}), json!({}))).contains("applies more"));
    assert!(error(json!({"allOf": [{"$ref": "#"}]})).contains("without end"));
    let patterns: Vec<_> = (0..60).map(|n| json!({"pattern": format!(".{{999}}{n}")})).collect();
    assert!(error(json!({"anyOf": patterns})).contains("patterns"));
}

#[test]
fn an_invalid_record_is_refused_quickly_among_recursive_alternatives() {
    let lists: Vec<_> =
        (1..10).map(|n| json!({"type": "array", "maxItems": n, "items": {"$ref": "#"}})).collect();
    let schema = parse(&json!({"anyOf": lists}));
    let error = |depth| {
        schema.encode_value(&(0..depth).fold(json!(1), |inner, _| json!([inner])), None).unwrap_err().0
    };
    assert!(error(2).contains("#/0/0"));
    assert!(error(50).contains("too complex"));
}

#[test]
fn a_long_name_above_many_subschemas_is_refused() {
    assert!(
        refusal(json!({"properties": {"a".repeat(100_000): {"items": vec![true; 2000]}}})).contains("paths")
    );
}

#[test]
fn a_comparison_says_when_it_gives_up() {
    let names: Value = (0..100).map(|n| (format!("{n:0>1000}"), json!({}))).collect();
    let reader = json!({"patternProperties": {"(a{999}){999}": {}}});
    assert_eq!(broken(&json!({"properties": names}), &reader), ["SCHEMA_TOO_COMPLEX"]);
}

#[test]
fn a_costly_pattern_is_never_compiled() {
    let calls = r"(?=a)(a)(\g<1>\g<1>)";
    let look_arounds = "(?![^a]{1000})".repeat(20);
    let (in_a_class, escapes) = ("[[](a{999}){999}]]", r"\cA".repeat(2000));
    for pattern in [
        calls,
        "(?P<n>a)(?P>n)",
        &look_arounds,
        in_a_class,
        &escapes,
        r"\cA\p{L}{200}",
        ".{5000}",
        "(?:){999999}",
    ] {
        let reader = json!({"patternProperties": {pattern: {}}});
        assert_eq!(broken(&json!({"properties": {"a": {}}}), &reader), ["SCHEMA_TOO_COMPLEX"], "{pattern}");
        assert!(parse(&reader).encode("{}", None).unwrap_err().0.contains("too complex"));
    }
    for pattern in [r"^(?=.*\d)\w{2,128}$", r"^.{1,1000}$", r"^[\p{L}\d]{2}\b", r"^(a)\1?[^\cA\]]$"] {
        parse(&json!({"pattern": pattern})).encode(r#""a1""#, None).expect(pattern);
    }
}

#[test]
fn uris_are_bounded_wherever_they_are_and_as_they_are_kept() {
    let long = json!({"$id": "a".repeat(3000)});
    assert!(refusal(json!({"$ref": "#/default", "default": {"allOf": [long]}})).contains("$id is longer"));
    assert!(refusal(json!({"$ref": "#/x/properties", "x": {"properties": long}})).contains("$id is longer"));
    assert!(refusal(json!({"$id": " ".repeat(1000)})).contains("$id is longer"));
    let references = [("a", json!({})), ("b", json!({"x": vec![json!({"$ref": "a"}); 10_000]}))];
    let root = json!({"$id": format!("http://example.com/{}/", "a".repeat(2000))});
    assert!(with(&root, &references).err().unwrap().contains("URIs"));
}

#[test]
fn a_record_keeps_every_digit() {
    let (schema, record) = (parse(&json!({})), r#"{"b":12345678901234567890123,"a":0.10000000000000000001}"#);
    assert_eq!(schema.encode(record, None).unwrap(), record.as_bytes());
    assert_eq!(schema.decode(record.as_bytes(), usize::MAX).unwrap(), record);
}

#[test]
fn reasons_are_few_and_short() {
    let names: Value = (0..150).map(|n| (format!("{n:é>300}\n"), json!({"type": "null"}))).collect();
    let found = parse(&json!({"properties": names})).compare(&parse(&json!({"type": "object"})));
    assert_eq!(found.len(), MAX_INCOMPATIBILITIES);
    assert!(found.iter().all(|one| one.description.len() < 600 && !one.description.contains('\n')));
    assert!(refusal(json!({"$id": "a".repeat(5000)})).len() < 600);
}

#[test]
fn the_fuzz_seeds_are_schemas_and_pass() {
    for seed in fuzz::seeds() {
        let parts: Vec<_> = str::from_utf8(&seed).unwrap().split('\0').collect();
        JsonSchema::parse(parts[1], &[Dependency { name: "a.json", text: parts[0] }]).unwrap();
        fuzz::run(&seed);
    }
}

/// Only keywords for which Confluent's rules are sound.
fn schemas() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        (0..3).prop_map(|n| json!({"type": "integer", "maximum": n})),
        (0..3).prop_map(|n| json!({"type": "number", "maximum": n})),
        (0..3).prop_map(|n| json!({"enum": [n, "a"]})),
    ];
    leaf.prop_recursive(2, 6, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|items| json!({"type": "array", "items": items})),
            prop::collection::vec(inner.clone(), 1..4).prop_map(|all| json!({"anyOf": all})),
            (inner, "[ab]", any::<bool>()).prop_map(|(property, name, open)| {
                json!({"type": "object", "properties": {name: property}, "additionalProperties": open})
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_compatible_reader_accepts_what_the_writer_does(writer in schemas(), others in [schemas(), schemas()]) {
        let (writer, reader) = (parse(&writer), parse(&json!({"anyOf": others})));
        prop_assert_eq!(writer.compare(&writer), []);
        if reader.compare(&writer).is_empty() {
            for leaf in [json!(0), json!(0.5), json!(1), json!(2), json!("a")] {
                for record in [json!([leaf]), json!({"a": leaf}), json!({"b": leaf}), leaf] {
                    prop_assert!(writer.encode_value(&record, None).is_err() || reader.encode_value(&record, None).is_ok());
                }
            }
        }
    }

    #[test]
    fn rewriting_the_text_loses_nothing(key in "x.*", text in any::<String>(), number in -1e300..1e300) {
        let schema = json!({key: [text, number, {"": []}]});
        prop_assert_eq!(JsonSchema::parse(&format!("{schema:#}"), &[]).unwrap().canonical(), schema.to_string());
    }
}
