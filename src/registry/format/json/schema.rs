//! The format as the registry sees it.

use std::sync::OnceLock;

use jsonschema::Validator;

use super::super::interface::{Dependency, Format, FormatError, Incompatibility, Steps, check_parsable};
use super::super::value::{Json, Syntax};
use super::demands::Demands;
use super::documents::Documents;
use super::graph::Graph;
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
        let mut values = 0;
        let (canonical, root) = Json::parse_schema(text, Syntax::Strict, &mut values)
            .map(|json| (json.to_string(), json.to_value()))?;
        let title = root["title"].as_str().map(str::to_owned);
        let documents = Documents::new(root, values, dependencies)?;
        let (graph, demands) = loader::load(&documents)?;
        Ok(Self { canonical, title, documents, graph, demands, validator: OnceLock::new() })
    }

    fn canonical(&self) -> String {
        self.canonical.clone()
    }

    fn normalized(&self) -> String {
        let mut json = Json::parse(&self.canonical).expect("the stored text is JSON");
        json.sort_keys();
        json.to_string()
    }

    fn formatted(&self, _form: &str) -> Option<String> {
        None
    }

    fn record_names(&self) -> Vec<String> {
        self.title.iter().cloned().collect()
    }

    fn incompatibilities(&self, writer: &Self, steps: &mut Steps) -> Vec<Incompatibility> {
        comparison::compare(&writer.graph, &self.graph, steps)
    }

    /// Does not validate, so that a person can see a record that breaks its schema.
    fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, FormatError> {
        check_parsable(payload, max_bytes)?;
        let text =
            str::from_utf8(payload).map_err(|error| FormatError(format!("not valid JSON: {error}")))?;
        Ok(Json::parse(text)?.to_string())
    }

    fn encode(&self, json: &str, _message: Option<&str>) -> Result<Vec<u8>, FormatError> {
        let json = Json::parse(json)?;
        let compile = || validation::compile(&self.documents, &self.demands, self.graph.nodes.len());
        let validator = self.validator.get_or_init(compile).as_ref().map_err(Clone::clone)?;
        validation::validate(validator, &self.documents, &self.demands, &json.to_value())?;
        Ok(json.to_string().into_bytes())
    }
}
