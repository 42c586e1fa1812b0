//! A fuzz target: two schemas and a payload, separated by NUL. The second schema may import the first.

use super::super::interface::{Dependency, Format, Steps};
use super::schema::ProtobufSchema;

const PROTO3: &str = r#"syntax = "proto3"; package a.b;
import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto"; import "google/protobuf/duration.proto";
option java_package = "x"; option (unknown).y = { z: [1, -2.5] };
message M { reserved 20 to 22, 30; reserved "old";
  int64 id = 1 [json_name = "ID", (confluent.field_meta) = { tags: ["PII"] params { key: "k" value: "v" } }];
  map<string, M> children = 2; message N { optional float f = 1; } repeated E e = 3 [packed = false];
  oneof o { N n = 4; bytes b = 5; } google.protobuf.Any any = 6; google.protobuf.Value v = 7;
  google.protobuf.Timestamp at = 8; google.protobuf.Duration d = 9; }
enum E { option allow_alias = true; Z = 0; Y = 0; X = -1 [deprecated = true]; }
service S { rpc Get (stream M) returns (M.N) { option deprecated = true; } }"#;

const PROTO2: &str = r#"package c; import "google/protobuf/descriptor.proto"; import public "first.proto";
message P { message Q { repeated sint32 s = 1; optional Q q = 2; optional bytes b = 3; optional double d = 4; }
  required bytes b = 1 [default = "\001a\xff"]; optional float f = 2 [default = -inf, (q).q.s = 1, (r) = 2, (p) = { [x]: 1 }];
  repeated group G = 3 { optional string s = 1 [default = "é\n"]; } map<int32, bool> m = 4;
  extensions 10 to 19, 100 [(e) = 1]; /* c */ extend P { optional int32 x = 10; } }
extend google.protobuf.FieldOptions { optional P.Q q = 5000; repeated uint32 r = 5001;
  optional P p = 5002; }"#;

const SMALL: &str =
    "message A { optional A a = 1; map<string, int32> m = 2; oneof o { E e = 3; } } enum E { V = 1; }";

pub fn seeds() -> Vec<Vec<u8>> {
    let serialized = |text| ProtobufSchema::parse(text, &[]).ok()?.formatted("serialized");
    let [proto3, proto2] = [PROTO3, PROTO2].map(|text| serialized(text).unwrap_or_default());
    let payload =
        b"\0\x08\x01\x12\x07\x0a\x01k\x12\x02\x08\x02\x18\x01\x32\x09\x0a\x07x/a.b.M\x3a\x02\x20\x01\
                    \x42\x02\x08\x05\x4a\x02\x10\x05";
    let seeds: [(&str, &str, &[u8]); 4] = [
        (PROTO3, SMALL, payload),
        (SMALL, PROTO2, b"\0\x0a\x01b\x1b\x0a\x01s\x1c\x50\x01"),
        (&proto3, &proto2, b"\x04\0\x02\x0d\0\0\x80\x3f"),
        (SMALL, SMALL, b"\0\x0a\x02\x18\x01"),
    ];
    seeds
        .iter()
        .map(|(first, second, payload)| [first.as_bytes(), second.as_bytes(), payload].join(&0))
        .collect()
}

pub fn run(bytes: &[u8]) {
    let mut parts = bytes.splitn(3, |&byte| byte == 0);
    let [first, second, payload] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let [first, second] = [first, second].map(String::from_utf8_lossy);
    let dependencies = [Dependency { name: "first.proto", text: &first }];
    if let (Some(first), Some(second)) = (check(&first, &[], payload), check(&second, &dependencies, payload))
    {
        first.incompatibilities(&second, &mut Steps::default());
        second.incompatibilities(&first, &mut Steps::default());
    }
}

fn check(text: &str, dependencies: &[Dependency], payload: &[u8]) -> Option<ProtobufSchema> {
    let schema = ProtobufSchema::parse(text, dependencies).ok()?;
    let again =
        |text: &str| ProtobufSchema::parse(text, dependencies).unwrap_or_else(|e| panic!("{e}\n{text}"));
    assert_eq!(again(&schema.canonical()).canonical(), schema.canonical());
    let normalized = again(&schema.normalized());
    assert_eq!(normalized.normalized(), schema.normalized());
    assert_eq!(schema.incompatibilities(&normalized, &mut Steps::default()), []);
    assert_eq!(schema.incompatibilities(&schema, &mut Steps::default()), []);
    let descriptor = again(&schema.formatted("serialized").expect("every schema has a descriptor"));
    descriptor.text_of_descriptor(true).as_deref().map(again);
    if let Ok(json) = schema.decode(payload, usize::MAX) {
        let _ = schema.encode(&json, None);
    }
    Some(schema)
}
