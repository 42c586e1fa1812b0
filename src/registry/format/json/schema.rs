//! The format as the registry sees it.

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::Value;

use super::super::interface::{Dependency, Format, FormatError, Incompatibility};
use super::demands::Demands;
use super::documents::Documents;
use super::graph::Graph;
use super::text::{self, Keys};
use super::{comparison, loader, validation};

pub struct JsonSchema {
    canonical: String,
    title: Option<String>,
    documents: Documents,
    graph: Graph,
    demands: Demands,
    /// Compiled for the first record, since the registry itself never needs it.
    validator: OnceLock<Result<Validator, FormatError>>,
}

impl Format for JsonSchema {
    fn parse(text: &str, dependencies: &[Dependency]) -> Result<Self, FormatError> {
        let root = text::parse(text.as_bytes())?;
        let title = root["title"].as_str().map(str::to_owned);
        let documents = Documents::new(root, dependencies)?;
        let (graph, demands) = loader::load(&documents)?;
        let canonical = text::compact(text, Keys::AsWritten);
        Ok(Self { canonical, title, documents, graph, demands, validator: OnceLock::new() })
    }

    fn canonical(&self) -> String {
        self.canonical.clone()
    }

    fn normalized(&self) -> String {
        text::compact(&self.canonical, Keys::Sorted)
    }

    fn formatted(&self, _form: &str) -> Option<String> {
        None
    }

    fn record_names(&self) -> Vec<String> {
        self.title.iter().cloned().collect()
    }

    fn incompatibilities(&self, writer: &Self) -> Vec<Incompatibility> {
        comparison::compare(&writer.graph, &self.graph)
    }

    /// Does not validate, so that a person can see a record that breaks its schema.
    fn decode(&self, payload: &[u8]) -> Result<Value, FormatError> {
        text::parse(payload)
    }

    fn encode(&self, value: &Value, _message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        let compile = || validation::compile(&self.documents, &self.demands, self.graph.nodes.len());
        let validator = self.validator.get_or_init(compile).as_ref().map_err(Clone::clone)?;
        validation::validate(validator, &self.documents, &self.demands, value)?;
        Ok(value.to_string().into_bytes())
    }
}
