//! The rules for limits, patterns and enums.

use std::cmp::Ordering::{self, Greater, Less};
use std::collections::BTreeSet;

use super::super::decimal;
use super::super::graph::Limits;
use super::super::message::clip;
use super::judge::Judge;

/// A keyword, the way in which it gets tighter, and the rules against adding and tightening it.
const LIMITS: [(&str, Ordering, &str, &str); 12] = [
    ("maxLength", Less, "MAX_LENGTH_ADDED", "MAX_LENGTH_DECREASED"),
    ("minLength", Greater, "MIN_LENGTH_ADDED", "MIN_LENGTH_INCREASED"),
    ("maximum", Less, "MAXIMUM_ADDED", "MAXIMUM_DECREASED"),
    ("minimum", Greater, "MINIMUM_ADDED", "MINIMUM_INCREASED"),
    ("exclusiveMaximum", Less, "EXCLUSIVE_MAXIMUM_ADDED", "EXCLUSIVE_MAXIMUM_DECREASED"),
    ("exclusiveMinimum", Greater, "EXCLUSIVE_MINIMUM_ADDED", "EXCLUSIVE_MINIMUM_INCREASED"),
    ("maxProperties", Less, "MAX_PROPERTIES_ADDED", "MAX_PROPERTIES_DECREASED"),
    ("minProperties", Greater, "MIN_PROPERTIES_ADDED", "MIN_PROPERTIES_INCREASED"),
    ("maxItems", Less, "MAX_ITEMS_ADDED", "MAX_ITEMS_DECREASED"),
    ("minItems", Greater, "MIN_ITEMS_ADDED", "MIN_ITEMS_INCREASED"),
    ("maxContains", Less, "MAX_CONTAINS_ADDED", "MAX_CONTAINS_DECREASED"),
    ("minContains", Greater, "MIN_CONTAINS_ADDED", "MIN_CONTAINS_INCREASED"),
];

pub fn added(judge: &mut Judge, keyword: &str, rule: &'static str) {
    judge.refuse([keyword, ""], rule, format_args!("the reader has a restriction that the writer lacks"));
}

pub fn limits(judge: &mut Judge, writer: &Limits, reader: &Limits) {
    for (keyword, tighter, when_added, when_tightened) in LIMITS {
        let Some(new) = reader.get(keyword) else { continue };
        match writer.get(keyword) {
            None => added(judge, keyword, when_added),
            Some(old) if decimal::compare(new, old) == tighter => {
                let reason = format_args!("the reader's limit of {new} is tighter than the writer's {old}");
                judge.refuse([keyword, ""], when_tightened, reason);
            }
            Some(_) => {}
        }
    }
}

pub fn multiple_of(judge: &mut Judge, writer: &Limits, reader: &Limits) {
    match (writer.get("multipleOf"), reader.get("multipleOf")) {
        (None, Some(_)) => added(judge, "multipleOf", "MULTIPLE_OF_ADDED"),
        (Some(old), Some(new)) if !decimal::is_multiple(old, new) => {
            let rule =
                if decimal::is_multiple(new, old) { "MULTIPLE_OF_EXPANDED" } else { "MULTIPLE_OF_CHANGED" };
            judge.refuse(
                ["multipleOf", ""],
                rule,
                format_args!("the reader's {new} does not divide the writer's {old}"),
            );
        }
        _ => {}
    }
}

pub fn pattern(judge: &mut Judge, writer: &Option<String>, reader: &Option<String>) {
    match (writer, reader) {
        (None, Some(_)) => added(judge, "pattern", "PATTERN_ADDED"),
        (Some(old), Some(new)) if old != new => {
            judge.refuse(
                ["pattern", ""],
                "PATTERN_CHANGED",
                format_args!("the reader and the writer differ"),
            );
        }
        _ => {}
    }
}

pub fn enumeration(judge: &mut Judge, writer: &BTreeSet<String>, reader: &BTreeSet<String>) {
    if let Some(lost) = writer.difference(reader).next() {
        let rule = if reader.is_subset(writer) { "ENUM_ARRAY_NARROWED" } else { "ENUM_ARRAY_CHANGED" };
        judge.refuse(["enum", ""], rule, format_args!("the reader lacks the writer's value {}", clip(lost)));
    }
}
