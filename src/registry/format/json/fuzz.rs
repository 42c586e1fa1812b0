//! The fuzz target: two schemas and a payload, separated by NUL. The second may refer to the first as
//! `a.json`.

use super::super::interface::{Dependency, Format, MAX_INCOMPATIBILITIES, Steps};
use super::schema::JsonSchema;

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        [
            r#"{"title":"A","type":"object","properties":{"a":{"type":["string","null"],"maxLength":3}},"required":["a"]}"#,
            r#"{"properties":{"b":{"$ref":"a.json#/properties/a"}},"patternProperties":{"^(?!b)\\w+$":{"enum":[1,2.0]}}}"#,
            r#"{"a":"é","b":null}"#,
        ],
        [
            r##"{"$id":"http://example.com/t","oneOf":[{"$ref":"#/definitions/n"},{"type":"array","items":{"$ref":"#"}}],"definitions":{"n":{"multipleOf":0.10,"minimum":-1e3}}}"##,
            r#"{"anyOf":[{"not":{"const":{"x":[]}}},{"items":[true,{"$ref":"a.json"}],"additionalItems":false}]}"#,
            "[0.3,[1,[]]]",
        ],
        [
            r##"{"$schema":"https://json-schema.org/draft/2020-12/schema","$dynamicAnchor":"t","prefixItems":[{"$dynamicRef":"#t"}],"unevaluatedItems":false,"contains":{},"minContains":0}"##,
            r##"{"$schema":"http://json-schema.org/draft/2019-09/schema#","$recursiveAnchor":true,"dependentRequired":{"a":["b"]},"if":{"required":["a"]},"then":{"additionalProperties":{"$recursiveRef":"#"}}}"##,
            "[[[]]]",
        ],
        [
            r##"{"$schema":"http://json-schema.org/draft-04/schema#","id":"b.json","dependencies":{"a":{"allOf":[{"minProperties":2}]}}}"##,
            "\u{feff}{\r\n\"type\": \"string\", \"pattern\": \"^[a-z]{2,5}\\u0041$\", \"default\": \"\\ud83d\\ude00\"}",
            r#""abA""#,
        ],
    ];
    seeds.iter().map(|parts| parts.join("\0").into_bytes()).collect()
}

pub fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let mut text = || String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (first, second) = (text(), text());
    let payload = parts.next().unwrap_or_default();
    let first_schema = check(&first, &[], payload);
    let reference = first_schema.as_ref().map(|_| Dependency { name: "a.json", text: &first });
    if let (Some(b), Some(a)) = (check(&second, reference.as_slice(), payload), first_schema) {
        assert!(a.incompatibilities(&b, &mut Steps::default()).len() <= MAX_INCOMPATIBILITIES);
        assert!(b.incompatibilities(&a, &mut Steps::default()).len() <= MAX_INCOMPATIBILITIES);
    }
}

fn check(text: &str, dependencies: &[Dependency], payload: &[u8]) -> Option<JsonSchema> {
    let schema = JsonSchema::parse(text, dependencies).ok()?;
    let again = |text: String| JsonSchema::parse(&text, dependencies).expect("a stored text parses");
    assert_eq!(again(schema.canonical()).canonical(), schema.canonical());
    assert_eq!(again(schema.normalized()).normalized(), schema.normalized());
    assert_eq!(schema.incompatibilities(&schema, &mut Steps::default()), []);
    if let Ok(value) = schema.decode(payload, usize::MAX)
        && let Ok(encoded) = schema.encode(&value, None)
    {
        assert_eq!(schema.decode(&encoded, usize::MAX), Ok(value));
    }
    Some(schema)
}
