//! Validates records, and names the field of one that fails.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, ValidationError, Validator};
use serde_json::{Value, json};

use super::super::interface::FormatError;
use super::demands::Demands;
use super::documents::Documents;
use super::message::{clip, error_at};
use super::pattern;

pub fn compile(documents: &Documents, demands: &Demands, nodes: usize) -> Result<Validator, FormatError> {
    let build = || {
        demands.check(nodes, documents.dynamic_anchors)?;
        let options = pattern::options().with_draft(Draft::Draft7).with_registry(&documents.registry);
        options.build(&json!({"$ref": documents.root})).map_err(|error| clip(&error.to_string()))
    };
    build().map_err(|reason: String| FormatError(format!("the schema cannot validate records: {reason}")))
}

pub fn validate(
    validator: &Validator,
    documents: &Documents,
    demands: &Demands,
    record: &Value,
) -> Result<(), FormatError> {
    if validator.is_valid(record) {
        return Ok(());
    }
    // The cost of following a dynamic reference is not known in advance.
    if documents.dynamic_anchors > 0 || !demands.can_explain(record) {
        return Err(error_at("#", "the record does not match the schema, which is too complex to say where"));
    }
    validator.validate(record).map_err(|error| {
        let error = deepest(&error);
        let reason = format!("{} ({})", error.masked(), error.kind().keyword());
        error_at(&format!("#{}", error.instance_path()), reason)
    })
}

/// The alternative that got furthest into the record is most likely the one that was meant.
fn deepest<'a, 'v>(error: &'a ValidationError<'v>) -> &'a ValidationError<'v> {
    let (ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context }) =
        error.kind()
    else {
        return error;
    };
    let progress = |error: &ValidationError| {
        let has_type = !matches!(error.kind(), ValidationErrorKind::Type { .. });
        (error.instance_path().as_str().matches('/').count(), has_type)
    };
    let best = context.iter().flatten().map(deepest).max_by_key(|inner| progress(inner));
    best.filter(|best| progress(best) >= progress(error)).unwrap_or(error)
}
