//! Reads the keywords of one subschema.

use std::sync::Arc;

use jsonschema::{Draft, Uri};
use serde_json::Value;

use super::graph::{Limits, NodeId};

/// Without a `type`, these keywords imply one. The flag says whether a draft has the keyword.
pub fn implied_types(draft: Draft) -> [(&'static str, &'static str, bool); 10] {
    let (since_6, modern) = (draft >= Draft::Draft6, draft >= Draft::Draft201909);
    [
        ("array", "items additionalItems minItems maxItems uniqueItems", true),
        ("array", "contains", since_6),
        ("array", "prefixItems unevaluatedItems", modern),
        ("object", "properties required minProperties maxProperties", true),
        ("object", "dependencies patternProperties additionalProperties", true),
        ("object", "propertyNames", since_6),
        ("object", "dependentRequired dependentSchemas unevaluatedProperties", modern),
        ("number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf", true),
        ("string", "minLength maxLength pattern", true),
        ("string", "format", !modern),
    ]
}

pub struct Subschema<'a> {
    pub id: NodeId,
    pub value: &'a Value,
    pub base: Arc<Uri<String>>,
    pub draft: Draft,
    /// For errors.
    pub path: String,
}

impl<'a> Subschema<'a> {
    pub fn is_modern(&self) -> bool {
        self.draft >= Draft::Draft201909
    }

    pub fn list(&self, keyword: &str) -> &'a [Value] {
        self.value[keyword].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn map(&self, keyword: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.value[keyword].as_object().into_iter().flatten()
    }

    pub fn limits(&self, keywords: &[&'static str]) -> Limits {
        keywords
            .iter()
            .filter_map(|keyword| Some((*keyword, self.value[keyword].as_number()?.clone())))
            .collect()
    }
}
