//! Tells which draft a schema follows, and checks it against that draft's meta-schema.

use std::cell::OnceCell;

use jsonschema::{Draft, Validator};
use serde_json::{Value, json};

use super::super::interface::FormatError;
use super::message::{error_at, join};

const DRAFTS: [(Draft, &str); 5] = [
    (Draft::Draft4, "http://json-schema.org/draft-04/schema"),
    (Draft::Draft6, "http://json-schema.org/draft-06/schema"),
    (Draft::Draft7, "http://json-schema.org/draft-07/schema"),
    (Draft::Draft201909, "https://json-schema.org/draft/2019-09/schema"),
    (Draft::Draft202012, "https://json-schema.org/draft/2020-12/schema"),
];

/// The draft that `$schema` names, in any of the spellings that Confluent accepts.
pub fn declared(schema: &Value) -> Option<Draft> {
    let path = |uri: &'_ str| Some(uri.split_once("://")?.1.trim_end_matches('#').to_owned());
    let wanted = path(schema.get("$schema")?.as_str()?)?;
    if wanted == "json-schema.org/schema" {
        return Some(Draft::Draft4);
    }
    DRAFTS.iter().find(|(_, uri)| path(uri).as_ref() == Some(&wanted)).map(|(draft, _)| *draft)
}

pub fn id_keyword(draft: Draft) -> &'static str {
    if draft == Draft::Draft4 { "id" } else { "$id" }
}

/// The crate's own meta-validators are ready made, but assert formats, and so refuse the patterns that only Java
/// can read.
fn is_strictly_valid(schema: &Value, draft: Draft) -> bool {
    match draft {
        Draft::Draft4 => jsonschema::draft4::meta::is_valid(schema),
        Draft::Draft6 => jsonschema::draft6::meta::is_valid(schema),
        Draft::Draft7 => jsonschema::draft7::meta::is_valid(schema),
        Draft::Draft201909 => jsonschema::draft201909::meta::is_valid(schema),
        Draft::Draft202012 => jsonschema::draft202012::meta::is_valid(schema),
        _ => false,
    }
}

/// Those without formats, each built when a schema first needs it.
#[derive(Default)]
pub struct MetaValidators([OnceCell<Option<Validator>>; DRAFTS.len()]);

impl MetaValidators {
    fn of(&self, draft: Draft) -> Option<&Validator> {
        let index = DRAFTS.iter().position(|(known, _)| *known == draft)?;
        let build = || {
            let options = jsonschema::options().offline().with_draft(draft).should_validate_formats(false);
            options.build(&json!({"$ref": DRAFTS[index].1})).ok()
        };
        self.0[index].get_or_init(build).as_ref()
    }
}

pub fn check(
    mut schema: &Value,
    draft: Draft,
    path: &str,
    validators: &MetaValidators,
) -> Result<(), FormatError> {
    if is_strictly_valid(schema, draft) {
        return Ok(());
    }
    let meta = validators.of(draft).ok_or_else(|| error_at(path, "the draft is not supported"))?;
    let is_valid = |schema: &Value| schema.is_boolean() || meta.is_valid(schema);
    if is_valid(schema) {
        return Ok(());
    }
    // Asked about the whole, the crate would name an outer keyword, and collect every fault beneath it.
    let mut path = path.to_owned();
    while let Some((inner, step)) = draft
        .subresource_locations(schema)
        .into_iter()
        .find(|(inner, _)| inner.is_object() && !is_valid(inner))
    {
        (schema, path) = (inner, join(&path, step.trim_start_matches('/')));
    }
    meta.validate(schema).map_err(|error| {
        error_at(&join(&path, error.instance_path().as_str().trim_start_matches('/')), &error)
    })
}
