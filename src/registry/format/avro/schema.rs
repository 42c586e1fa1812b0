//! Avro's implementation of [`Format`].

use super::super::interface::{Dependency, Format, FormatError, Incompatibility, MAX_NESTING, Steps};
use super::super::value::{Json, Syntax};
use super::model::{Kind, Model};
use super::print::{Form, text_of};
use super::{compatibility, decode, encode, parse, validate};

#[derive(Debug)]
pub struct AvroSchema {
    model: Model,
    canonical: String,
}

impl AvroSchema {
    /// The rules for a schema that is being registered. One that is already stored or imported may break them.
    pub fn validate_new(&self) -> Result<(), FormatError> {
        validate::validate(&self.model)
    }
}

impl Format for AvroSchema {
    fn parse(text: &str, dependencies: &[Dependency]) -> Result<Self, FormatError> {
        let model = parse::parse(text, dependencies)?;
        // The stored text defines a type where it is first used, so it can nest more deeply than `text`.
        let refuse = |problem| FormatError(format!("with types defined at their first use, {problem}"));
        let canonical = text_of(&model, Form::Canonical)
            .ok_or_else(|| refuse(format!("brackets nest more than {MAX_NESTING} deep")))?;
        Json::parse_schema(&canonical, Syntax::Avro, &mut { model.referenced_values })
            .map_err(|error| refuse(error.0))?;
        Ok(AvroSchema { model, canonical })
    }

    fn canonical(&self) -> String {
        self.canonical.clone()
    }

    fn normalized(&self) -> String {
        text_of(&self.model, Form::Normalized).unwrap_or_else(|| self.canonical())
    }

    fn formatted(&self, form: &str) -> Option<String> {
        form.eq_ignore_ascii_case("resolved").then(|| text_of(&self.model, Form::Resolved))?
    }

    fn record_names(&self) -> Vec<String> {
        let Model { types, root, .. } = &self.model;
        let ids = if let Kind::Union(branches) = &types[*root].kind { branches } else { &[*root][..] };
        let records =
            ids.iter().map(|&id| &types[id]).filter(|this| matches!(this.kind, Kind::Record { .. }));
        records.map(|record| record.name.clone()).collect()
    }

    fn incompatibilities(&self, writer: &Self, steps: &mut Steps) -> Vec<Incompatibility> {
        compatibility::compare(&self.model, &writer.model, steps)
    }

    fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, FormatError> {
        decode::decode(&self.model, payload, max_bytes).map(|json| json.to_string())
    }

    fn encode(&self, json: &str, _message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        encode::encode(&self.model, &Json::parse(json)?)
    }
}
