//! Each rule, in both directions.

use serde_json::{Value, json};

use super::super::super::interface::Format;
use super::super::super::tests::Plainly;
use super::super::schema::JsonSchema;

fn broken(writer: &Value, reader: &Value) -> String {
    let parse = |schema: &Value| JsonSchema::parse(&schema.to_string(), &[]).unwrap();
    parse(reader).compare(&parse(writer)).iter().map(|found| found.rule).collect::<Vec<_>>().join(" ")
}

/// `wide` reads `narrow`, and the reverse breaks `rules`.
#[track_caller]
fn narrows(wide: Value, narrow: Value, rules: &str) {
    assert_eq!([broken(&narrow, &wide), broken(&wide, &narrow)], ["", rules]);
}

#[track_caller]
fn conflicts(a: Value, b: Value, rules: &str) {
    assert_eq!([broken(&a, &b), broken(&b, &a)], [rules, rules]);
}

fn of(kind: &str) -> Value {
    json!({"type": kind})
}

fn modern(mut schema: Value) -> Value {
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema
}

#[test]
fn types_may_widen() {
    narrows(of("number"), of("integer"), "TYPE_NARROWED");
    narrows(json!({}), of("null"), "TYPE_CHANGED");
    narrows(of("null"), json!(false), "TYPE_CHANGED");
    narrows(json!({"type": ["null", "number"]}), of("integer"), "TYPE_CHANGED");
    conflicts(of("string"), of("boolean"), "TYPE_CHANGED");
    let bytes = |kind| json!({"type": kind, "connect.type": "bytes", "title": kind});
    conflicts(bytes("string"), bytes("number"), "");
}

#[test]
fn limits_may_loosen_or_go() {
    for (kind, keyword, name) in [
        ("string", "m@Length", "M@_LENGTH"),
        ("number", "m@imum", "M@IMUM"),
        ("number", "exclusiveM@imum", "EXCLUSIVE_M@IMUM"),
        ("object", "m@Properties", "M@_PROPERTIES"),
        ("array", "m@Items", "M@_ITEMS"),
    ] {
        for (end, loose, change) in [("ax", 9, "DECREASED"), ("in", 1, "INCREASED")] {
            let limit = |n| json!({"type": kind, keyword.replace('@', end): n});
            let name = name.replace('@', &end.to_uppercase());
            narrows(of(kind), limit(5), &format!("{name}_ADDED"));
            narrows(limit(loose), limit(5), &format!("{name}_{change}"));
        }
    }
    let contains = |min, max| modern(json!({"contains": {}, "minContains": min, "maxContains": max}));
    narrows(contains(1, 9), contains(2, 8), "MAX_CONTAINS_DECREASED MIN_CONTAINS_INCREASED");
    narrows(modern(of("array")), contains(1, 9), "MAX_CONTAINS_ADDED MIN_CONTAINS_ADDED");
    narrows(of("array"), json!({"uniqueItems": true}), "UNIQUE_ITEMS_ADDED");
    narrows(of("string"), json!({"pattern": "a"}), "PATTERN_ADDED");
    conflicts(json!({"pattern": "a"}), json!({"pattern": "b"}), "PATTERN_CHANGED");
}

#[test]
fn multiples_are_compared_as_decimals() {
    let step = |n: f64| json!({"multipleOf": n});
    narrows(of("number"), step(2.0), "MULTIPLE_OF_ADDED");
    narrows(step(0.1), step(0.3), "MULTIPLE_OF_EXPANDED");
    narrows(step(2.5e-300), json!({"multipleOf": 100}), "MULTIPLE_OF_EXPANDED");
    conflicts(step(0.2), step(0.3), "MULTIPLE_OF_CHANGED");
}

#[test]
fn enums_may_grow() {
    narrows(json!({"enum": [1.0, "a"]}), json!({"enum": [1]}), "ENUM_ARRAY_NARROWED");
    conflicts(json!({"enum": [1, 2]}), json!({"enum": [2, 3]}), "ENUM_ARRAY_CHANGED");
    conflicts(json!({"const": 1}), json!({"const": "1"}), "ENUM_ARRAY_CHANGED");
    let typed = |values| json!({"type": "string", "enum": values});
    narrows(typed(json!(["a", "b"])), typed(json!(["b"])), "COMBINED_TYPE_SUBSCHEMAS_CHANGED");
    narrows(of("string"), typed(json!(["b"])), "TYPE_CHANGED");
}

#[test]
fn an_open_model_may_lose_properties_and_a_closed_one_gain_them() {
    let object = |p: Value, required: &[&str], extra: Value| {
        let properties = if p.is_null() { json!({}) } else { json!({"p": p}) };
        json!({"properties": properties, "required": required, "additionalProperties": extra})
    };
    let (open, closed) = (|p, r| object(p, r, json!(true)), |p, r| object(p, r, json!(false)));
    let (none, text, default) =
        (|| Value::Null, || of("string"), || json!({"type": "string", "default": ""}));
    narrows(open(none(), &[]), open(text(), &[]), "OPTIONAL_PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL");
    narrows(open(none(), &[]), open(text(), &["p"]), "REQUIRED_PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL");
    let rule = "REQUIRED_PROPERTY_WITH_DEFAULT_ADDED_TO_OPEN_CONTENT_MODEL";
    narrows(open(none(), &[]), open(default(), &["p"]), rule);
    conflicts(open(none(), &[]), open(json!(true), &[]), "");
    narrows(closed(default(), &["p"]), closed(none(), &[]), "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL");
    conflicts(closed(none(), &[]), closed(json!(false), &[]), "");
    let rule = "REQUIRED_PROPERTY_ADDED_TO_UNOPEN_CONTENT_MODEL";
    assert_eq!(broken(&closed(none(), &[]), &closed(text(), &["p"])), rule);
    narrows(open(text(), &[]), open(text(), &["p"]), "REQUIRED_ATTRIBUTE_ADDED");
    conflicts(open(default(), &[]), open(default(), &["p"]), "");
    narrows(open(none(), &[]), closed(none(), &[]), "ADDITIONAL_PROPERTIES_REMOVED");
    narrows(open(none(), &[]), object(none(), &[], text()), "ADDITIONAL_PROPERTIES_NARROWED");
}

#[test]
fn a_partially_open_model_must_cover_what_moves_into_it() {
    for (keyword, others) in [
        ("additionalProperties", (|schema| schema) as fn(Value) -> Value),
        ("unevaluatedProperties", |schema| schema),
        ("patternProperties", |schema| json!({"^p": schema})),
    ] {
        let bare = |kind| modern(json!({keyword: others(of(kind))}));
        let listing = |kind, own| modern(json!({keyword: others(of(kind)), "properties": {"p": of(own)}}));
        let rules = "TYPE_NARROWED PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL";
        narrows(bare("number"), listing("number", "integer"), rules);
        narrows(listing("integer", "number"), bare("integer"), &rules.replace("ADDED", "REMOVED"));
    }
    for (kind, keyword, name) in
        [("object", "unevaluatedProperties", "PROPERTIES"), ("array", "unevaluatedItems", "ITEMS")]
    {
        narrows(modern(of(kind)), modern(json!({keyword: false})), &format!("UNEVALUATED_{name}_REMOVED"));
        narrows(
            modern(of(kind)),
            modern(json!({keyword: of("null")})),
            &format!("UNEVALUATED_{name}_NARROWED"),
        );
    }
}

#[test]
fn dependencies_may_shrink() {
    let needs = |what| json!({"dependencies": {"a": what}});
    narrows(of("object"), needs(json!(["b"])), "DEPENDENCY_ARRAY_ADDED");
    narrows(
        needs(json!(["b"])),
        modern(json!({"dependentRequired": {"a": ["b", "c"]}})),
        "DEPENDENCY_ARRAY_EXTENDED",
    );
    conflicts(needs(json!(["b"])), needs(json!(["c"])), "DEPENDENCY_ARRAY_CHANGED");
    narrows(of("object"), needs(of("object")), "DEPENDENCY_SCHEMA_ADDED");
    narrows(needs(of("object")), needs(json!({"minProperties": 2})), "MIN_PROPERTIES_ADDED");
}

#[test]
fn tuples_follow_their_content_model_in_either_spelling() {
    narrows(of("array"), json!({"items": of("null")}), "SCHEMA_ADDED");
    narrows(json!({"items": of("number")}), modern(json!({"items": of("integer")})), "TYPE_NARROWED");
    let old = |items: Vec<Value>, rest: Value| json!({"items": items, "additionalItems": rest});
    let new = |items: Vec<Value>, rest: Value| modern(json!({"prefixItems": items, "items": rest}));
    for tuple in [old, new] {
        let (one, two) =
            (|rest| tuple(vec![of("null")], rest), |kind, rest| tuple(vec![of("null"), of(kind)], rest));
        narrows(one(json!(true)), two("string", json!(true)), "ITEM_ADDED_TO_OPEN_CONTENT_MODEL");
        narrows(two("string", json!(false)), one(json!(false)), "ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL");
        narrows(one(json!(true)), one(json!(false)), "ADDITIONAL_ITEMS_REMOVED");
        narrows(one(json!(true)), one(of("null")), "ADDITIONAL_ITEMS_NARROWED");
        let rules = "TYPE_NARROWED ITEM_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL";
        narrows(one(of("number")), two("integer", of("number")), rules);
        narrows(two("number", of("integer")), one(of("integer")), &rules.replace("ADDED", "REMOVED"));
    }
}

#[test]
fn sums_may_grow_and_products_shrink() {
    let (a, b, c) = (of("null"), of("string"), of("boolean"));
    narrows(json!({"oneOf": [a, b, c]}), json!({"oneOf": [c, a]}), "SUM_TYPE_NARROWED");
    narrows(json!({"allOf": [b]}), json!({"allOf": [a, b]}), "PRODUCT_TYPE_EXTENDED");
    narrows(json!({"anyOf": [a, b]}), json!({"oneOf": [a, b]}), "COMBINED_TYPE_CHANGED");
    conflicts(json!({"anyOf": [a, b]}), json!({"anyOf": [a, c]}), "COMBINED_TYPE_SUBSCHEMAS_CHANGED");
    conflicts(json!({"anyOf": [a, a]}), a, "");
    narrows(json!({"not": of("integer")}), json!({"not": of("number")}), "NOT_TYPE_EXTENDED");
    // The first alternative must give up its obvious counterpart.
    let up_to = |a, b| json!({"anyOf": [{"maximum": a}, {"maximum": b}]});
    narrows(up_to(9, 2), up_to(1, 5), "COMBINED_TYPE_SUBSCHEMAS_CHANGED");
}

#[test]
fn a_failure_reaches_every_part_of_a_cycle() {
    let version = |kind, root: &str| {
        json!({"$ref": format!("#/definitions/{root}"), "definitions": {
            "list": {"oneOf": [of("null"), {"$ref": "#/definitions/cell"}]},
            "cell": {"properties": {"next": {"$ref": "#/definitions/list"}, "value": of(kind)}},
        }})
    };
    narrows(version("number", "list"), version("integer", "list"), "COMBINED_TYPE_SUBSCHEMAS_CHANGED");
    narrows(
        version("number", "cell"),
        version("integer", "cell"),
        "COMBINED_TYPE_SUBSCHEMAS_CHANGED TYPE_NARROWED",
    );
}
