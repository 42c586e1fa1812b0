//! The Protobuf format, through the `Format` trait.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use serde_json::{Value, json};

use super::super::interface::{Dependency, Format, MAX_INCOMPATIBILITIES};
use super::super::tests::Plainly;
use super::{ProtobufSchema, fuzz};

fn proto3(body: &str) -> String {
    format!("syntax = 'proto3'; {body}")
}

fn with(text: &str, files: &[(&str, &str)]) -> ProtobufSchema {
    let dependencies: Vec<_> = files.iter().map(|&(name, text)| Dependency { name, text }).collect();
    ProtobufSchema::parse(text, &dependencies).unwrap()
}

fn parse(text: &str) -> ProtobufSchema {
    with(text, &[])
}

fn message(fields: &str) -> ProtobufSchema {
    parse(&proto3(&format!(
        "message M {{ {fields} }} message N {{}} message O {{}} enum E {{ Z = 0; A = 1; }}"
    )))
}

fn serialized(schema: &ProtobufSchema) -> String {
    schema.formatted("serialized").unwrap()
}

fn rules(reader: &ProtobufSchema, writer: &ProtobufSchema) -> String {
    reader.compare(writer).iter().map(|found| found.rule).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn refused(text: &str, reason: &str) {
    let error = ProtobufSchema::parse(text, &[]).err().expect(reason).0;
    assert!(error.contains(reason) && error.len() < 500, "{error}");
}

#[test]
fn the_text_is_laid_out_as_confluent_does() {
    let schema = parse(
        "\u{feff}syntax='proto3';\r\n/* a /* b */ package p; option go_package='g'; option java_package='j';
         enum E { Z = 0; } message M { oneof o { E e = 3; } map<string, M> m = 2; reserved 5, 7 to max;
         string a_b = 1 [json_name = 'aB', (confluent.field_meta).tags = 'PII', deprecated = true]; }",
    );
    let expected = r#"syntax = "proto3";
package p;

option java_package = "j";
option go_package = "g";

message M {
  reserved 5;
  reserved 7 to max;

  map<string, .p.M> m = 2;
  string a_b = 1 [
    deprecated = true,
    (confluent.field_meta) = {
      tags: [
        "PII"
      ]
    }
  ];

  oneof o {
    .p.E e = 3;
  }
}
enum E {
  Z = 0;
}
"#;
    assert_eq!(schema.canonical(), expected);
    assert_eq!(parse(&serialized(&schema)).canonical(), expected);
}

#[test]
fn javas_spelling_of_a_map_is_the_same_schema() {
    let java = "repeated .M.ByIdEntry by_id = 1;
                message ByIdEntry { option map_entry = true; int32 key = 1; .N value = 2; }";
    assert_eq!(message(java).canonical(), message("map<int32, N> by_id = 1;").canonical());
}

#[test]
fn nested_messages_keep_their_positions_among_map_entries() {
    let map = "map<int32, N> m = 1;";
    for (fields, indexes) in
        [(format!("{map} message I {{}}"), [4, 0, 2]), (format!("message I {{}} {map}"), [4, 0, 0])]
    {
        let schema = parse(&message(&fields).canonical());
        assert_eq!(schema.encode_value(&json!({}), Some("M.I")).unwrap(), indexes);
        assert_eq!(schema.decode_value(&indexes).unwrap(), json!({}));
        assert_eq!(schema.decode_value(&[4, 0, 0]).unwrap(), json!({}));
        assert_eq!(schema.record_names(), ["M", "M.I", "N", "O"]);
    }
}

#[test]
fn groups_keep_their_positions_and_normalizing_puts_only_map_entries_last() {
    let text = "message A { message N {} optional group G = 9 {} optional int32 a = 8; map<int32, N> m = 7;
        oneof o { group H = 6 {} int32 b = 5; group I = 4 {} } message O {} extensions 20 to 30;
        extend A { optional group J = 21 {} } optional group K = 3 {} }
        extend A { optional group L = 22 {} } message B { message P {} map<int32, A> m = 1; message Q {} }";
    let order = |text: &str| {
        let file =
            FileDescriptorProto::decode(&STANDARD.decode(serialized(&parse(text))).unwrap()[..]).unwrap();
        let all = file.message_type.iter().flat_map(|top| [top].into_iter().chain(&top.nested_type));
        all.map(|message| message.name()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(order(text), "A N G MEntry H I O J K L B P MEntry Q");
    assert_eq!(order(&parse(text).formatted("ignore_extensions").unwrap()), order(text));
    assert_eq!(order(&parse(text).normalized()), "A N G H I O J K MEntry L B P Q MEntry");
    fuzz::run(text.as_bytes());
}

#[test]
fn a_schema_that_is_only_a_public_import_is_compared_as_that_file() {
    let [old, new] = ["int32", "string"]
        .map(|kind| with("import public 'p';", &[("p", &proto3(&format!("message M {{ {kind} a = 1; }}")))]));
    assert_eq!([rules(&new, &old), rules(&new, &new)], ["FIELD_SCALAR_KIND_CHANGED", ""]);
}

#[test]
fn normalizing_ignores_the_order_of_fields_but_keeps_an_enums_default() {
    let [a, b] =
        ["int32 a = 1; E b = 2; reserved 4, 3;", "reserved 3, 4; .E b = 2; int32 a = 1;"].map(message);
    assert_ne!(a.canonical(), b.canonical());
    assert_eq!(a.normalized(), b.normalized());
    assert_eq!(
        parse("enum E { C = 3; B = 2; A = 1; }").normalized(),
        "\nenum E {\n  C = 3;\n  A = 1;\n  B = 2;\n}\n"
    );
}

#[test]
fn custom_options_survive_as_text_and_as_descriptors() {
    let options = "package o; import 'google/protobuf/descriptor.proto';
        message R { optional int32 min = 1; map<string, bytes> m = 2; }
        extend google.protobuf.FieldOptions { optional R r = 5000; }";
    let text = |value: &str| format!("import 'o.proto'; message M {{ optional int32 a = 1 [{value}]; }}");
    let first = with(
        &text("(o.r) = { m { key: 'b' value: '\\xff' } m { key: 'a' } min: 0x10 }"),
        &[("o.proto", options)],
    );
    assert!(first.canonical().contains("min: 16") && first.canonical().contains("\\377"));
    let descriptor = serialized(&parse(options));
    let dotted = text("(.o.r).min = 16, (o.r).m = { key: 'a' }, (o.r).m = { key: 'b', value: '\\377' }");
    for text in [dotted, serialized(&first)] {
        assert_eq!(with(&text, &[("o.proto", &descriptor)]).canonical(), first.canonical());
    }
    refused(&serialized(&first), "no import defines the option field 5000");
    assert!(!first.formatted("ignore_extensions").unwrap().contains("o.r"));
    assert!(parse(&text("(o.r).min = 16")).canonical().contains("[(o.r).min = 16]"));
}

#[test]
fn an_extension_inside_an_option_may_have_a_relative_name() {
    let schema = parse(
        "package p; import 'google/protobuf/descriptor.proto'; option (r) = { [x]: '[ x ] :' };
         message R { extensions 1; } extend R { optional string x = 1; }
         extend google.protobuf.FileOptions { optional R r = 5000; }",
    );
    assert!(schema.canonical().contains("option (p.r) = {\n  [p.x]: \"[ x ] :\"\n};"));
}

#[test]
fn imports_are_built_in_unless_a_dependency_has_their_name() {
    let names = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
                 localized_text money month phone_number postal_address quaternion timeofday";
    let paths = names.split(' ').map(|name| format!("google/type/{name}"));
    let paths = paths
        .chain(["type/decimal", "types/decimal", "type/variant", "meta"].map(|n| format!("confluent/{n}")));
    let imports: String = paths.map(|path| format!("import '{path}.proto';")).collect();
    let file =
        FileDescriptorProto::decode(&STANDARD.decode(serialized(&parse(&imports))).unwrap()[..]).unwrap();
    assert_eq!(file.dependency.len(), 21);
    let text = "import 'google/type/date.proto'; message M { optional google.type.Date d = 1; }";
    let own = with(
        text,
        &[("google/type/date.proto", "package google.type; message Date { optional bool b = 1; }")],
    );
    assert_eq!(own.decode_value(&[0, 10, 2, 8, 1]).unwrap(), json!({"d": {"b": true}}));
    refused("import 'x.proto'; message M { optional X x = 1; }", "the import 'x.proto' needs a reference");
}

#[test]
fn a_dag_of_public_imports_is_linked_and_a_cycle_is_refused() {
    let file = |n: usize| (0..n).map(|i| format!("import public '{i}';")).collect::<String>();
    let mut files: Vec<_> = (0..40).map(|n| (n.to_string(), file(n))).collect();
    files[0].1 = "message Leaf {}".into();
    let files: Vec<_> = files.iter().map(|(name, text)| (&name[..], &text[..])).collect();
    with("import '39'; message M { optional Leaf l = 1; }", &files);
    assert_eq!(with("import public '0';", &files).record_names(), ["Leaf"]);
    for name in ["a", "google/protobuf/descriptor.proto"] {
        let text = format!("import 'confluent/meta.proto'; import '{name}';");
        let error = ProtobufSchema::parse(&text, &[Dependency { name, text: &text }]).err().unwrap();
        assert!(error.0.contains("imports itself"), "{error}");
    }
}

#[test]
fn each_change_of_a_field_gets_confluents_verdict_in_both_directions() {
    let both = |rule| (rule, rule);
    for (old, new, expected) in [
        ("int32 a = 1;", "E b = 1; N c = 2;", both("")),
        ("string a = 1; sint32 b = 2;", "repeated bytes a = 1; sint64 b = 2;", both("")),
        ("int32 a = 1;", "repeated int32 a = 1;", both("")),
        ("optional int32 a = 1;", "repeated int32 a = 1;", both("FIELD_NUMERIC_LABEL_CHANGED")),
        ("float a = 1;", "double a = 1;", both("FIELD_SCALAR_KIND_CHANGED")),
        ("map<int32, N> a = 1;", "map<string, N> b = 1;", both("FIELD_SCALAR_KIND_CHANGED")),
        ("bytes a = 1;", "N a = 1;", both("FIELD_KIND_CHANGED")),
        ("map<int32, N> a = 1;", "repeated N a = 1;", both("FIELD_KIND_CHANGED")),
        ("N a = 1;", "O a = 1;", both("FIELD_NAMED_TYPE_CHANGED")),
        ("message I {} enum F { Y = 0; }", "", ("MESSAGE_REMOVED", "")),
        ("oneof o { N a = 1; } map<bool, N> m = 2;", "", both("")),
        ("optional N a = 1;", "oneof o { N a = 1; N b = 2; }", ("", "ONEOF_FIELD_REMOVED")),
        ("N a = 1; N b = 2;", "oneof o { N a = 1; N b = 2; }", ("MULTIPLE_FIELDS_MOVED_TO_ONEOF", "")),
        (
            "N a = 1; oneof o { N b = 2; }",
            "oneof o { N a = 1; N b = 2; }",
            ("FIELD_MOVED_TO_EXISTING_ONEOF", ""),
        ),
    ] {
        let (a, b) = (message(old), message(new));
        assert_eq!((&rules(&b, &a)[..], &rules(&a, &b)[..]), expected, "{old} to {new}");
    }
    let (required, empty) = (parse("message M { required int32 a = 1; }"), parse("package p; message M {}"));
    assert_eq!(rules(&required, &empty), "PACKAGE_CHANGED REQUIRED_FIELD_ADDED");
    assert_eq!(rules(&empty, &required), "PACKAGE_CHANGED REQUIRED_FIELD_REMOVED");
}

#[test]
fn a_change_at_the_end_of_a_chain_of_imported_messages_is_found() {
    let link = |n: usize| format!("message T{n} {{ T{0} a = 1; T{0} b = 2; T0 c = 3; }}", n + 1);
    let chain: String = (0..200).map(link).collect();
    let [old, new] = ["int32", "string"].map(|kind| {
        let imported = proto3(&format!("{chain} message T200 {{ {kind} end = 1; }}"));
        with(&proto3("import 't'; message M { T0 t = 1; }"), &[("t", &imported)])
    });
    assert_eq!(rules(&new, &old), "FIELD_SCALAR_KIND_CHANGED FIELD_NAMED_TYPE_CHANGED");
    let description = "the field 'T200.end' (number 1) is string in the reader and int32 in the writer";
    assert_eq!(new.compare(&old)[0].description, description);
    let many: String = (0..150).map(|n| format!("message T{n} {{}}")).collect();
    assert_eq!(old.compare(&parse(&many)).len(), MAX_INCOMPATIBILITIES);
}

#[test]
fn faults_and_excesses_are_refused_with_their_reason() {
    let list = |count: usize, item: &dyn Fn(usize) -> String| (1..=count).map(item).collect::<String>();
    refused("// new\nedition = '2023';", "editions are not supported");
    let editions =
        FileDescriptorProto { name: Some("a".into()), syntax: Some("editions".into()), ..Default::default() };
    refused(&STANDARD.encode(editions.encode_to_vec()), "editions are not supported");
    refused("message M {\n  optional int32 = 1; }", "line 2, column 18");
    refused("message M { option map_entry = true; }", "needs a scalar key");
    refused("message M { optional M m = 1 [default = X]; }", "the default of 'm'");
    refused(
        "message M { extensions 1; } extend M { optional M a = 1; optional bool b = 1; }",
        "share the number",
    );
    refused(&format!("option (a) = {{ {} }};", "a <".repeat(100)), "nested more than 100");
    refused(&format!("package {}a;", "a.".repeat(32)), "more than 32 parts");
    refused(&format!("extend {} {{}}", "a . ".repeat(600)), "more than 512 bytes");
    refused(&format!("package {0}; message {0} {{}}", "a".repeat(300)), "more than 512 bytes");
    refused(&format!("message M {{ extensions -{}1 [a = 1]; }}", "1, ".repeat(1000)), "share their options");
    refused("import public '../a.proto';", "column 15: the import '../a.proto' must be a relative path");
    // A file named "x", whose options have an empty field 999.
    refused(&STANDARD.encode(b"\x0a\x01x\x42\x03\xba\x3e\0"), "uninterpreted_option");
    refused(&format!("message M {{ extensions {}1 [a = 1]; }}", "1, ".repeat(1000)), "share their options");
    refused(
        &format!("message M {{ {} }}", list(101, &|n| format!("extensions {n};"))),
        "100 extension ranges",
    );
    refused(
        &format!("message M {{ oneof o {{ {} }} }}", list(2001, &|n| format!("M a{n}={n};"))),
        "in a oneof",
    );
}

fn record() -> ProtobufSchema {
    let imports = ["any", "duration", "field_mask", "struct", "timestamp", "wrappers"];
    let imports = imports.map(|name| format!("import 'google/protobuf/{name}.proto';")).concat();
    parse(&proto3(&format!(
        "package google.protobuf.t; {imports} enum E {{ Z = 0; A = 1; }}
         message M {{ int64 big_id = 1; float f = 2; bytes b = 3; repeated E e = 4; map<int32, M> m = 5;
           oneof o {{ string s = 6; double d = 7; }} Any any = 8; Timestamp at = 9; Duration took = 10;
           Value v = 11; UInt32Value w = 12; FieldMask mask = 13; }}"
    )))
}

#[test]
fn records_show_their_defaults_and_come_back_unchanged() {
    let schema = record();
    let empty = json!({"big_id": "0", "f": 0.0, "b": "", "e": [], "m": {}});
    assert_eq!(schema.decode_value(&[0]).unwrap(), empty);
    assert_eq!(schema.encode_value(&empty, None).unwrap(), [0]);
    assert_eq!(
        schema.encode_value(&json!({"bigId": 1, "e": ["A", 0]}), Some("M")).unwrap(),
        [0, 8, 1, 34, 2, 1, 0]
    );
    let mut full = json!({"big_id": "-9007199254740993", "f": 0.1, "b": "/w==", "e": ["A", 7], "m": {"-1": empty},
        "d": "NaN", "at": "2001-02-03T04:05:06.789Z", "took": "-0.500s", "v": {"a": [null, 1.5, "x", {}]}, "w": 0,
        "mask": "bigId,m.f"});
    let mut packed = empty.clone();
    packed["@type"] = "x/google.protobuf.t.M".into();
    let special = json!({"@type": "x/google.protobuf.Duration", "value": "1s"});
    for any in [packed, special, json!({"@type": "x/Unknown", "value": "CAE="})] {
        full["any"] = any;
        assert_eq!(schema.decode_value(&schema.encode_value(&full, None).unwrap()).unwrap(), full);
    }
}

#[test]
fn what_would_be_dropped_or_rounded_is_refused_by_its_path() {
    let schema = record();
    for (json, reason) in [
        (json!({"m": {"1": {"x": 1}}}), "M.m[\"1\"].x: the message has no such field"),
        (json!({"m": {"01": {}}}), "expected a key"),
        (json!({"big_id": 1.5}), "M.big_id: int64 cannot hold"),
        (json!({"big_id": 1, "bigId": 2}), "both of its names"),
        (json!({"f": 16_777_217}), "M.f: float cannot hold"),
        (json!({"f": 1e39}), "M.f: float cannot hold"),
        (json!({"d": 9_007_199_254_740_993u64}), "M.d: double cannot hold"),
        (json!({"e": ["A", "B"]}), "M.e[1]"),
        (json!({"s": "", "d": 1}), "oneof 'o'"),
        (json!({"at": "2001-02-03T04:05:06.0123456789Z"}), "M.at: expected a time"),
        (json!({"at": "2016-12-31T23:59:60Z"}), "M.at: expected a time"),
        (json!({"at": "2016-12-31T23:59:59.5"}), "M.at: expected a time"),
        (json!({"f": "1e-400"}), "M.f: float cannot hold"),
        (json!({"big_id": "1.00000000000000000001"}), "M.big_id: int64 cannot hold"),
    ] {
        let error = schema.encode_value(&json, None).unwrap_err().0;
        assert!(error.contains(reason), "{error}");
    }
    assert!(
        parse("message M { required bool b = 1; }")
            .encode_value(&json!({}), None)
            .unwrap_err()
            .0
            .contains("'b'")
    );
    for payload in [&[][..], &[1], &[2, 2], &[0xfe, 0xff, 0xff, 0x7f], &[0, 26, 0xff, 0xff, 0xff, 0x7f]] {
        assert!(schema.decode_value(payload).is_err());
    }
}

#[test]
fn nesting_is_bounded_through_any() {
    let schema = record();
    let wrap = |inner, _| json!({"@type": "x/google.protobuf.Any", "value": inner});
    let nested: Value = (0..120).fold(json!({}), wrap);
    assert!(schema.encode_value(&json!({"any": nested}), None).unwrap_err().0.contains("nested more than"));
    let any = |value, _| {
        prost_reflect::prost_types::Any { type_url: "x/google.protobuf.Any".into(), value }.encode_to_vec()
    };
    let mut payload = vec![0];
    prost_reflect::prost::encoding::bytes::encode(8, &(0..120).fold(Vec::new(), any), &mut payload);
    assert!(schema.decode_value(&payload).unwrap_err().0.contains("levels of nesting"));
}

#[test]
fn the_fuzz_seeds_are_valid_and_pass() {
    for seed in fuzz::seeds() {
        seed.split(|&byte| byte == 0).take(2).for_each(|text| assert!(!text.is_empty()));
        fuzz::run(&seed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..Default::default() })]

    #[test]
    fn scalars_round_trip(a: i64, b: f32, c: String) {
        let schema = message("sint64 a = 1; float b = 2; string c = 3;");
        let json = json!({"a": a.to_string(), "b": b.to_string().parse::<f64>().unwrap(), "c": c});
        prop_assert_eq!(schema.decode_value(&schema.encode_value(&json, None).unwrap()).unwrap(), json);
    }

    #[test]
    fn any_default_survives_the_descriptor(bytes: Vec<u8>, number: f64) {
        let escaped: String = bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
        let schema = parse(&format!(
            "message M {{ optional bytes b = 1 [default = '{escaped}']; optional double d = 2 [default = {number:?}]; }}"
        ));
        prop_assert_eq!(parse(&serialized(&schema)).canonical(), schema.canonical());
    }
}
