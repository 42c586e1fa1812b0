//! Avro's stored text, rules, values and bounds.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::super::interface::{Dependency, Format, MAX_INCOMPATIBILITIES, STACK_BYTES};
use super::super::tests::Plainly;
use super::fuzz;
use super::schema::AvroSchema;

fn parse(schema: &Value) -> AvroSchema {
    AvroSchema::parse(&schema.to_string(), &[]).unwrap()
}

fn refusal(text: impl ToString) -> String {
    AvroSchema::parse(&text.to_string(), &[]).unwrap_err().0
}

fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn holding(field_type: Value) -> Value {
    record("R", json!([{"name": "f", "type": field_type}]))
}

fn rules(reader: &Value, writer: &Value) -> String {
    Vec::from_iter(parse(reader).compare(&parse(writer)).iter().map(|found| found.rule)).join(" ")
}

#[track_caller]
fn both_ways(a: Value, b: Value, a_reads_b: &str, b_reads_a: &str) {
    assert_eq!([rules(&a, &b), rules(&b, &a)], [a_reads_b, b_reads_a]);
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text}");
}

/// A union that defines `T0` to `T<count>` side by side, each with `fields` of the one before it.
fn chain(count: usize, fields: &[&str]) -> String {
    let link = |n: usize| {
        let field = |name| format!(r#"{{"name":"{name}","type":"T{}","default":{{}}}}"#, n.wrapping_sub(1));
        let fields = Vec::from_iter(fields.iter().filter(|_| n > 0).map(field)).join(",");
        format!(r#"{{"type":"record","name":"T{n}","fields":[{fields}]}}"#)
    };
    format!("[{}]", Vec::from_iter((0..=count).map(link)).join(","))
}

fn end_of_chain(count: usize, fields: &[&str]) -> AvroSchema {
    AvroSchema::parse(&format!("\"T{count}\""), &[Dependency { name: "T", text: &chain(count, fields) }])
        .unwrap()
}

#[test]
fn the_stored_text_is_javas() {
    let text = "\u{feff}/* licence */\r\n".to_owned()
        + r#"{"z":1e10,"aliases":["a.Old"],"a":123456789012345678901,"name":"a.R","type":"record","fields":[
        {"x":{"b":1,"a":"\u001f"},"order":"ascending","default":0.50,"doc":"d","type":{"type":"float"},"name":"f"},
        {"name":"g","type":{"size":1,"namespace":"a","name":"F","type":"fixed"}}, // a comment
        {"name":"h","type":["a.F",{"type":"string","avro.java.string":"String"}]}]}"#;
    let stored = concat!(
        r#"{"type":"record","name":"R","namespace":"a","fields":["#,
        r#"{"name":"f","type":"float","doc":"d","default":0.5,"x":{"b":1,"a":"\u001F"}},"#,
        r#"{"name":"g","type":{"type":"fixed","name":"F","size":1}},"#,
        r#"{"name":"h","type":["F",{"type":"string","avro.java.string":"String"}]}],"#,
        r#""z":1.0E10,"a":123456789012345678901,"aliases":["Old"]}"#
    );
    assert_eq!(AvroSchema::parse(&text, &[]).unwrap().canonical(), stored);
}

#[test]
fn normalizing_sorts_properties_and_aliases() {
    let text = r#"{"type":"fixed","name":"F","size":4,"aliases":["B","A"],"scale":1,"c":{"y":1,"x":2},
        "precision":3,"logicalType":"decimal"}"#;
    let normalized = concat!(
        r#"{"type":"fixed","name":"F","size":4,"logicalType":"decimal","precision":3,"scale":1,"#,
        r#""c":{"x":2,"y":1},"aliases":["A","B"]}"#
    );
    assert_eq!(AvroSchema::parse(text, &[]).unwrap().normalized(), normalized);
}

#[test]
fn references_are_stored_by_name_and_inlined_on_request() {
    let item = r#"{"type":"record","name":"Item","namespace":"shop","fields":[]}"#;
    let schema =
        AvroSchema::parse(r#"["null", "shop.Item"]"#, &[Dependency { name: "shop.Item", text: item }; 2]);
    let schema = schema.unwrap();
    assert_eq!(schema.canonical(), r#"["null","shop.Item"]"#);
    assert_eq!(schema.formatted("resolved"), Some(format!(r#"["null",{item}]"#)));
    assert_eq!(schema.formatted("serialized"), None);
    assert_eq!(schema.record_names(), ["shop.Item"]);
    assert_has(&refusal(holding(json!("shop.Item"))), "field `f`: type `shop.Item` is not defined");
}

#[test]
fn a_definition_may_be_repeated_unchanged() {
    let text = holding(json!(["null", {"type": "array", "items": "R"}])).to_string();
    let reference = [Dependency { name: "R", text: &text }];
    assert_eq!(AvroSchema::parse(&text, &reference).unwrap().canonical(), r#""R""#);
    assert!(AvroSchema::parse(&text.replace("null", "int"), &reference).is_err());
}

#[test]
fn a_malformed_schema_is_refused_with_its_place() {
    assert_has(&refusal("{\n \"type\" 1}"), "line 2, column 9");
    assert_has(&refusal(holding(json!(["int", "int"]))), "field `f`: the union has `int` twice");
    assert_has(&refusal(holding(json!([["int"]]))), "cannot directly contain");
    assert_has(&refusal(holding(holding(json!("int")))), "`R` is defined twice");
    assert_has(
        &refusal(json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"})),
        "default `B`",
    );
    assert!(refusal(record(&"x\n".repeat(9000), json!([]))).len() < 300);
    assert_has(&refusal("[".repeat(100_000)), "more than 100 deep");
}

#[test]
fn odd_names_and_defaults_load_but_are_not_valid_as_new() {
    let verdict = |name, field| parse(&record(name, json!([field]))).validate_new().map_err(|error| error.0);
    assert_has(&verdict("my-db.R", json!({"name": "f", "type": "int"})).unwrap_err(), "`my-db`");
    assert_has(&verdict("R", json!({"name": "f", "type": "int", "default": null})).unwrap_err(), "`R.f`");
    assert_eq!(verdict("R", json!({"name": "f", "type": ["int", "null"], "default": null})), Ok(()));
}

#[test]
fn types_are_promoted_one_way_and_logical_types_are_ignored() {
    for (wide, narrow) in [("long", "int"), ("float", "long"), ("double", "float")] {
        both_ways(
            json!({"type": "map", "values": wide}),
            json!({"type": "map", "values": narrow}),
            "",
            "TYPE_MISMATCH",
        );
    }
    both_ways(json!("bytes"), json!("string"), "", "");
    both_ways(json!({"type": "int", "logicalType": "date"}), json!("int"), "", "");
}

#[test]
fn a_new_field_needs_a_default_or_an_alias() {
    let (missing, old) = ("READER_FIELD_MISSING_DEFAULT_VALUE", holding(json!("int")));
    both_ways(old.clone(), record("R", json!([])), missing, "");
    both_ways(record("R", json!([{"name": "g", "type": "int", "default": 1}])), old.clone(), "", missing);
    let renamed = record("R", json!([{"name": "g", "type": "int", "aliases": ["f"]}]));
    both_ways(renamed.clone(), old, "", missing);
    let both = record("R", json!([{"name": "f", "type": "int"}, {"name": "g", "type": "int"}]));
    both_ways(renamed, both, "AMBIGUOUS_FIELD_ALIAS", missing);
}

#[test]
fn named_types_match_by_simple_name_or_alias() {
    let fixed = |name, size, aliases: &[&str]| json!({"type": "fixed", "name": name, "size": size, "aliases": aliases});
    both_ways(fixed("a.F", 1, &[]), fixed("b.F", 1, &[]), "", "");
    both_ways(fixed("a.G", 1, &["F"]), fixed("a.F", 1, &[]), "", "NAME_MISMATCH");
    both_ways(json!([fixed("G", 1, &["F"])]), json!([fixed("F", 1, &[])]), "", "MISSING_UNION_BRANCH");
    both_ways(fixed("F", 1, &[]), fixed("F", 2, &[]), "FIXED_SIZE_MISMATCH", "FIXED_SIZE_MISMATCH");
}

#[test]
fn an_enum_needs_every_symbol_or_a_default() {
    let of = |symbols: &[&str], default| json!({"type": "enum", "name": "E", "symbols": symbols, "default": default});
    both_ways(of(&["B", "A"], None), of(&["A"], None), "", "MISSING_ENUM_SYMBOLS");
    both_ways(of(&["B", "A"], None), of(&["A"], Some("A")), "", "");
}

#[test]
fn a_union_needs_every_branch_and_says_why_one_fails() {
    both_ways(json!(["null", "long"]), json!(["int"]), "", "MISSING_UNION_BRANCH MISSING_UNION_BRANCH");
    both_ways(json!(["null", "int"]), json!("int"), "", "TYPE_MISMATCH");
    let list = |of| {
        let node = record("N", json!([{"name": "next", "type": ["null", "N"]}, {"name": "n", "type": of}]));
        parse(&holding(json!(["null", {"type": "array", "items": node}])))
    };
    assert_eq!(list("long").compare(&list("int")), []);
    let found = list("int").compare(&list("long"));
    assert_has(&found[0].description, "At field `f[].n`, the reader's int cannot read the writer's long.");
}

#[test]
fn values_are_plain_json() {
    let logical = |base, name| json!({"type": base, "logicalType": name, "precision": 4, "scale": 2});
    let uuid = json!({"type": "fixed", "name": "U", "size": 16, "logicalType": "uuid"});
    let cases: [(Value, Value, &[u8]); _] = [
        (json!(["null", "string"]), json!("é"), b"\x02\x04\xc3\xa9"),
        (json!(["double", "long"]), json!(-65), b"\x02\x81\x01"),
        (json!("float"), json!(0.1), b"\xcd\xcc\xcc\x3d"),
        (json!("float"), json!("-Infinity"), b"\0\0\x80\xff"),
        (json!("bytes"), json!("a\u{ff}"), b"\x04a\xff"),
        (json!({"type": "map", "values": "boolean"}), json!({"k": true}), b"\x02\x02k\x01\0"),
        (logical("bytes", "decimal"), json!("-1.28"), b"\x02\x80"),
        (logical("int", "date"), json!("1969-12-31"), b"\x01"),
        (logical("int", "time-millis"), json!("00:00:00.01"), b"\x14"),
        (logical("int", "time-millis"), json!(-1), b"\x01"),
        (logical("long", "timestamp-micros"), json!("1969-12-31T23:59:59.999999Z"), b"\x01"),
        (uuid, json!("61616161-6161-6161-6161-616161616161"), &[b'a'; 16]),
    ];
    for (field_type, value, bytes) in cases {
        let (schema, value) = (parse(&holding(field_type)), json!({"f": value}));
        assert_eq!(schema.encode_value(&value, None).unwrap(), bytes);
        assert_eq!(schema.decode_value(bytes).unwrap(), value);
    }
    assert_eq!(parse(&json!("bytes")).encode_value(&json!("raw"), None).unwrap(), b"raw");
    assert_eq!(parse(&json!("bytes")).decode_value(b"raw").unwrap(), "raw");
    assert_eq!(
        parse(&json!({"type": "array", "items": "int"})).decode_value(b"\x01\x02\x06\0").unwrap(),
        json!([3])
    );
}

#[test]
fn encoding_takes_wrapped_unions_and_fills_in_defaults() {
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 4});
    let inner = record("a.P", json!([{"name": "price", "type": price, "default": "\u{7}"}]));
    let schema = parse(&json!(["int", "long", inner]));
    assert_eq!(schema.encode_value(&json!({"long": 1}), None).unwrap(), b"\x02\x02");
    for value in [json!({}), json!({"a.P": {}}), json!({"P": {"price": 7}})] {
        assert_eq!(schema.encode_value(&value, None).unwrap(), b"\x04\x02\x07");
    }
}

#[test]
fn encoding_refuses_to_drop_or_round() {
    let logical = |base, name| json!({"type": base, "logicalType": name, "precision": 3, "scale": 1});
    for (field_type, value) in [
        (json!("int"), json!(1u64 << 31)),
        (json!("long"), json!(1.5)),
        (json!("float"), json!(16_777_217)),
        (json!("double"), json!(i64::MAX)),
        (json!("bytes"), json!("€")),
        (json!(["null", record("S", json!([]))]), json!({"unknown": 1})),
        (record("S", json!([{"name": "needed", "type": "int"}])), json!({})),
        (logical("bytes", "decimal"), json!("1.25")),
        (logical("bytes", "decimal"), json!(100)),
        (logical("int", "date"), json!("2024-01-01T10:00:00")),
        (logical("long", "timestamp-millis"), json!("2024-01-01T10:00:00.0001Z")),
        (logical("long", "local-timestamp-millis"), json!("2024-01-01T10:00:00+01:00")),
    ] {
        assert_has(
            &parse(&holding(field_type)).encode_value(&json!({"f": value}), None).unwrap_err().0,
            "field `f",
        );
    }
}

#[test]
fn numbers_keep_digits_that_a_double_lacks() {
    let decimal = parse(&json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18}));
    let payload = decimal.encode("20000000000000000001.000000000000000001", None).unwrap();
    assert_eq!(decimal.decode(&payload, usize::MAX).unwrap(), r#""20000000000000000001.000000000000000001""#);
    for schema in [decimal, parse(&json!("long")), parse(&json!("double"))] {
        assert_has(&schema.encode("1.00000000000000000001", None).unwrap_err().0, "1.00000000000000000001");
    }
}

#[test]
fn a_payload_is_not_trusted() {
    let problem = |schema, payload: &[u8]| parse(&schema).decode_value(payload).unwrap_err().0;
    let huge = b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f";
    assert_has(&problem(json!("string"), huge), "ends inside");
    assert_has(&problem(json!({"type": "array", "items": "null"}), huge), "too large");
    assert_has(&problem(holding(json!("R")), b""), "more than 100 deep");
    assert_has(&problem(json!("int"), b"\0\0"), "follow the value");
}

#[test]
fn shared_types_do_not_take_exponential_time() {
    let schema = end_of_chain(60, &["a", "b"]);
    assert_eq!(schema.compare(&schema), []);
    assert!(schema.formatted("resolved").is_some());
    assert_has(&schema.decode_value(b"").unwrap_err().0, "too large");
    assert_has(&schema.encode_value(&json!({}), None).unwrap_err().0, "too many steps");
}

#[test]
fn wide_schemas_compare_quickly_and_report_a_bounded_list() {
    let union = |name| Value::from_iter((0..3000).map(|n| record(&format!("n{n}.{name}"), json!([]))));
    let (a, b) = (parse(&union("A")), parse(&union("B")));
    assert_eq!(a.compare(&a), []);
    assert_eq!(a.compare(&b).len(), MAX_INCOMPATIBILITIES);
}

#[test]
fn a_long_chain_of_names_does_not_overflow_the_stack() {
    let check = || {
        let schema = end_of_chain(4100, &["a"]);
        assert_eq!(schema.compare(&schema)[0].rule, "SCHEMA_TOO_COMPLEX");
        assert_eq!(schema.formatted("resolved"), None);
        assert_has(
            &refusal(chain(50, &["a"]).replacen('[', r#"[{"type":"map","values":"T50"},"#, 1)),
            "first use",
        );
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(check).unwrap().join().unwrap();
}

proptest! {
    #[test]
    fn decimals_and_times_round_trip(unscaled: i64, shift in 0..64, scale in 0..19) {
        let n = unscaled >> shift;
        let fixed = json!({"type": "fixed", "name": "D", "size": 9, "logicalType": "decimal",
            "precision": 19, "scale": scale});
        let (schema, bytes) = (parse(&fixed), &i128::from(n).to_be_bytes()[7..]);
        let text = schema.decode_value(bytes).unwrap();
        prop_assert_eq!(text.as_str().unwrap().replace('.', "").parse(), Ok(n));
        prop_assert_eq!(schema.encode_value(&text, None).unwrap(), bytes);
        for name in ["time-micros", "timestamp-millis", "timestamp-nanos", "local-timestamp-micros"] {
            let schema = parse(&json!({"type": "long", "logicalType": name}));
            let bytes = schema.encode_value(&json!(n), None).unwrap();
            prop_assert_eq!(schema.encode_value(&schema.decode_value(&bytes).unwrap(), None).unwrap(), bytes);
        }
    }

    #[test]
    fn mutated_seeds_keep_the_invariants(
        mut seed in prop::sample::select(fuzz::seeds()),
        edits in prop::collection::vec(any::<(prop::sample::Index, prop::sample::Index)>(), 0..3),
    ) {
        for (to, from) in edits {
            let (to, from) = (to.index(seed.len()), from.index(seed.len()));
            seed[to] = seed[from];
        }
        fuzz::run(&seed);
    }
}
