//! The fuzz target. Its input is two schemas and a payload, separated by NUL.

use super::super::interface::{Dependency, Format, MAX_INCOMPATIBILITIES, Steps};
use super::compatibility::AMBIGUOUS_ALIAS;
use super::schema::AvroSchema;

pub fn seeds() -> Vec<Vec<u8>> {
    let list = r#"{"type":"record","name":"List","namespace":"a","doc":"é\n","aliases":["b.Old"],"fields":[
        {"name":"n","type":"double","default":1,"order":"ignore","aliases":["m"],"x":{"b":1e9,"a":[true]}},
        {"name":"next","type":["null","List"],"default":null}]}"#;
    let mixed = r#"{"type":"record","name":"b.Mixed","fields":[ // a comment
        {"name":"e","type":"E"},
        {"name":"f","type":{"type":"enum","name":"E","symbols":["A","B"],"default":"A"}},
        {"name":"d","type":{"type":"fixed","name":".F","size":2,"logicalType":"decimal","precision":4,"scale":1}},
        {"name":"m","type":{"type":"map","values":["F","string","float"]},"default":{"k":"v"}}]}"#;
    let times = r#"{"type":"array","items":[{"type":"int","logicalType":"date"},"boolean",
        {"type":"long","logicalType":"timestamp-micros"},{"type":"bytes","logicalType":"decimal","precision":9}]}"#;
    let seeds: [(&str, &str, &[u8]); 5] = [
        (list, list, b"12345678\x0212345678\0"),
        (list, r#"["int","a.List"]"#, b"\x0212345678\0"),
        (mixed, mixed, b"\x02\0\xff\x01\x02\x02k\x041234\0"),
        (times, times, b"\x08\0\x90\x01\x02\x01\x04\xff\xff\x7f\x06\x04\x80\x01\0"),
        (r#""bytes""#, r#"{"type":"string","avro.java.string":"String"}"#, b"\x04hi"),
    ];
    seeds.map(|(first, second, payload)| [first.as_bytes(), second.as_bytes(), payload].join(&0)).into()
}

pub fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |&byte| byte == 0);
    let [first, second] = [(); 2].map(|()| String::from_utf8_lossy(parts.next().unwrap_or_default()));
    let payload = parts.next().unwrap_or_default();
    let reference = [Dependency { name: "first", text: &first }];
    let inputs = [(&first, &[][..]), (&second, &[]), (&second, &reference)];
    let schemas =
        Vec::from_iter(inputs.iter().filter_map(|(text, references)| check(text, references, payload)));
    for reader in &schemas {
        for writer in &schemas {
            assert!(reader.incompatibilities(writer, &mut Steps::default()).len() <= MAX_INCOMPATIBILITIES);
        }
    }
}

fn check(text: &str, dependencies: &[Dependency], payload: &[u8]) -> Option<AvroSchema> {
    let schema = AvroSchema::parse(text, dependencies).ok()?;
    let again = |text: &str| AvroSchema::parse(text, dependencies).expect("the stored text parses");
    assert_eq!(again(&schema.canonical()).canonical(), schema.canonical());
    assert_eq!(again(&schema.normalized()).normalized(), schema.normalized());
    assert_eq!(again(&schema.canonical()).validate_new().is_ok(), schema.validate_new().is_ok());
    let has_aliases = schema.formatted("resolved").is_none_or(|text| text.contains("aliases"));
    // A field whose alias names another field cannot read itself in Java either, nor then can a union of it.
    for found in schema.incompatibilities(&schema, &mut Steps::default()) {
        let is_ambiguous = found.rule == "MISSING_UNION_BRANCH" && has_aliases;
        assert!(is_ambiguous || [Steps::RULE, AMBIGUOUS_ALIAS].contains(&found.rule), "{found:?}");
    }
    if let Ok(value) = schema.decode(payload, usize::MAX)
        && let Ok(encoded) = schema.encode(&value, None)
    {
        let _ = schema.decode(&encoded, usize::MAX);
    }
    Some(schema)
}
