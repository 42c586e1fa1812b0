//! The rules for objects and arrays. Most turn on the content model: what is allowed beyond the listed
//! members.

use super::super::graph::{Array, Extra, Graph, NodeId, Object, Shape};
use super::super::message::clip;
use super::judge::{Judge, Step};
use super::scalars;

/// The names that the same rules have for properties and for items.
struct Vocabulary {
    member: &'static str,
    removed_from_closed: &'static str,
    removed_not_covered: &'static str,
    added_not_covered: &'static str,
    /// A keyword, and the rules against forbidding and narrowing what it allows.
    additional: [&'static str; 3],
    unevaluated: [&'static str; 3],
}

const PROPERTIES: Vocabulary = Vocabulary {
    member: "property",
    removed_from_closed: "PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL",
    removed_not_covered: "PROPERTY_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
    added_not_covered: "PROPERTY_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
    additional: ["additionalProperties", "ADDITIONAL_PROPERTIES_REMOVED", "ADDITIONAL_PROPERTIES_NARROWED"],
    unevaluated: [
        "unevaluatedProperties",
        "UNEVALUATED_PROPERTIES_REMOVED",
        "UNEVALUATED_PROPERTIES_NARROWED",
    ],
};

const ITEMS: Vocabulary = Vocabulary {
    member: "item",
    removed_from_closed: "ITEM_REMOVED_FROM_CLOSED_CONTENT_MODEL",
    removed_not_covered: "ITEM_REMOVED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
    added_not_covered: "ITEM_ADDED_NOT_COVERED_BY_PARTIALLY_OPEN_CONTENT_MODEL",
    additional: ["additionalItems", "ADDITIONAL_ITEMS_REMOVED", "ADDITIONAL_ITEMS_NARROWED"],
    unevaluated: ["unevaluatedItems", "UNEVALUATED_ITEMS_REMOVED", "UNEVALUATED_ITEMS_NARROWED"],
};

fn as_extra(graph: &Graph, unevaluated: Option<NodeId>) -> Extra {
    match unevaluated.map(|id| (id, graph.shape(id))) {
        None | Some((_, Shape::Any)) => Extra::Allowed,
        Some((_, Shape::Never)) => Extra::Forbidden,
        Some((id, _)) => Extra::Matching(id),
    }
}

fn content_model(graph: &Graph, additional: Extra, unevaluated: Option<NodeId>) -> Extra {
    if let Extra::Allowed = additional { as_extra(graph, unevaluated) } else { additional }
}

/// What an object allows under a name that it does not list.
fn unlisted(judge: &mut Judge, graph: &Graph, object: &Object, name: &str) -> Extra {
    for (pattern, id) in &object.patterns {
        if !judge.verdicts.spend(0) || judge.verdicts.matches(pattern, name) {
            return Extra::Matching(*id);
        }
    }
    match content_model(graph, object.additional, object.unevaluated) {
        // Confluent takes an object with patterns to be closed to other names.
        Extra::Allowed if !object.patterns.is_empty() => Extra::Forbidden,
        model => model,
    }
}

impl Vocabulary {
    /// A member that only the writer lists.
    fn removed(&self, judge: &mut Judge, step: Step, id: NodeId, reader: Extra) {
        let member = self.member;
        match reader {
            Extra::Forbidden if !matches!(judge.writer.shape(id), Shape::Never) => {
                let reason =
                    format_args!("the reader has a closed content model and lacks the writer's {member}");
                judge.refuse(step, self.removed_from_closed, reason);
            }
            Extra::Matching(other) if !judge.require(step, id, other) => {
                let reason = format_args!(
                    "the reader lacks the writer's {member}, and its schema for others does not cover it"
                );
                judge.refuse(step, self.removed_not_covered, reason);
            }
            _ => {}
        }
    }

    /// A member that only the reader lists.
    fn added(&self, judge: &mut Judge, step: Step, id: NodeId, writer: Extra, added_to_open: &'static str) {
        let member = self.member;
        match writer {
            Extra::Allowed if !matches!(judge.reader.shape(id), Shape::Any) => {
                let reason = format_args!(
                    "the writer has an open content model, so it may write any value for the reader's new {member}"
                );
                judge.refuse(step, added_to_open, reason);
            }
            Extra::Matching(other) if !judge.require(step, other, id) => {
                let reason =
                    format_args!("the reader's new {member} does not cover what the writer allows there");
                judge.refuse(step, self.added_not_covered, reason);
            }
            _ => {}
        }
    }

    fn extras(&self, judge: &mut Judge, writer: (Extra, Option<NodeId>), reader: (Extra, Option<NodeId>)) {
        extra(judge, self.additional, writer.0, reader.0);
        match (writer.1, as_extra(judge.reader, reader.1)) {
            // Confluent counts even `true` as a restriction when the keyword is new.
            (None, Extra::Allowed) if reader.1.is_some() => {
                scalars::added(judge, self.unevaluated[0], self.unevaluated[2])
            }
            (old, new) => extra(judge, self.unevaluated, as_extra(judge.writer, old), new),
        }
    }
}

fn extra(judge: &mut Judge, [keyword, forbidden, narrowed]: [&'static str; 3], writer: Extra, reader: Extra) {
    match (writer, reader) {
        (Extra::Forbidden, _) | (_, Extra::Allowed) => {}
        (_, Extra::Forbidden) => {
            judge.refuse([keyword, ""], forbidden, format_args!("the reader forbids what the writer allows"));
        }
        (Extra::Allowed, Extra::Matching(_)) => scalars::added(judge, keyword, narrowed),
        (Extra::Matching(old), Extra::Matching(new)) => _ = judge.require([keyword, ""], old, new),
    }
}

pub fn object(judge: &mut Judge, writer: &Object, reader: &Object) {
    for (name, &old) in &writer.properties {
        if !reader.properties.contains_key(name) {
            let model = unlisted(judge, judge.reader, reader, name);
            PROPERTIES.removed(judge, ["properties", name], old, model);
        }
    }
    for (name, &new) in &reader.properties {
        let (step, required) = (["properties", name], reader.required.contains(name));
        let needed = required && !judge.reader.nodes[new].has_default;
        let omitted =
            format_args!("the reader requires a property that the writer may omit, and has no default");
        if let Some(&old) = writer.properties.get(name) {
            if needed && !writer.required.contains(name) {
                judge.refuse(["required", name], "REQUIRED_ATTRIBUTE_ADDED", omitted);
            }
            judge.require(step, old, new);
            continue;
        }
        let added_to_open = match (required, needed) {
            (_, true) => "REQUIRED_PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL",
            (true, _) => "REQUIRED_PROPERTY_WITH_DEFAULT_ADDED_TO_OPEN_CONTENT_MODEL",
            _ => "OPTIONAL_PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL",
        };
        let model = unlisted(judge, judge.writer, writer, name);
        PROPERTIES.added(judge, step, new, model, added_to_open);
        if needed && !matches!(model, Extra::Allowed) {
            judge.refuse(step, "REQUIRED_PROPERTY_ADDED_TO_UNOPEN_CONTENT_MODEL", omitted);
        }
    }
    dependencies(judge, writer, reader);
    PROPERTIES.extras(
        judge,
        (writer.additional, writer.unevaluated),
        (reader.additional, reader.unevaluated),
    );
    scalars::limits(judge, &writer.limits, &reader.limits);
}

fn dependencies(judge: &mut Judge, writer: &Object, reader: &Object) {
    for (name, new) in &reader.dependent_names {
        let old = writer.dependent_names.get(name);
        let Some(missing) = new.iter().find(|other| old.is_none_or(|old| !old.contains(*other))) else {
            continue;
        };
        let rule = match old {
            None => "DEPENDENCY_ARRAY_ADDED",
            Some(old) if old.is_subset(new) => "DEPENDENCY_ARRAY_EXTENDED",
            Some(_) => "DEPENDENCY_ARRAY_CHANGED",
        };
        let reason = format_args!("the reader also requires '{}' and the writer does not", clip(missing));
        judge.refuse(["dependencies", name], rule, reason);
    }
    for (name, &new) in &reader.dependent_schemas {
        let step = ["dependencies", name];
        match writer.dependent_schemas.get(name) {
            Some(&old) => _ = judge.require(step, old, new),
            None => judge.refuse(
                step,
                "DEPENDENCY_SCHEMA_ADDED",
                format_args!("the reader has a schema that the writer lacks"),
            ),
        }
    }
}

pub fn array(judge: &mut Judge, writer: &Array, reader: &Array) {
    match (writer.items, reader.items) {
        (None, Some(_)) => scalars::added(judge, "items", "SCHEMA_ADDED"),
        (Some(old), Some(new)) => _ = judge.require(["items", ""], old, new),
        _ => {}
    }
    let old_model = content_model(judge.writer, writer.additional, writer.unevaluated);
    let new_model = content_model(judge.reader, reader.additional, reader.unevaluated);
    for index in 0..writer.tuple.len().max(reader.tuple.len()) {
        let step = ["items", &index.to_string()];
        match (writer.tuple.get(index), reader.tuple.get(index)) {
            (Some(&old), Some(&new)) => _ = judge.require(step, old, new),
            (Some(&old), None) => ITEMS.removed(judge, step, old, new_model),
            (None, Some(&new)) => {
                ITEMS.added(judge, step, new, old_model, "ITEM_ADDED_TO_OPEN_CONTENT_MODEL")
            }
            (None, None) => {}
        }
    }
    ITEMS.extras(judge, (writer.additional, writer.unevaluated), (reader.additional, reader.unevaluated));
    scalars::limits(judge, &writer.limits, &reader.limits);
    if reader.unique && !writer.unique {
        scalars::added(judge, "uniqueItems", "UNIQUE_ITEMS_ADDED");
    }
}
