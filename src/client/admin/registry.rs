//! Requests to a broker's schema registry, over its Kafka listener.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeClusterRequest;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::client::{ClientError, ClusterClient};
use crate::registry::format::ParsedSchema;
use crate::registry::{
    Method, REQUEST_TAG, RegistryError, RegistryErrorCode, RegistryRequest, RegistryResponse, Schema,
    SchemaId, parse_with,
};

/// Of the schemas that one client keeps parsed.
const MAX_CACHED_SCHEMAS: usize = 1000;

pub type RegistryFailure = Box<dyn std::error::Error + Send + Sync>;

/// An error in a response.
#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    error_code: u16,
    message: String,
}

#[derive(Deserialize)]
pub struct SchemaVersion {
    pub subject: String,
    pub version: i32,
    pub id: i32,
    #[serde(flatten)]
    pub schema: Schema,
}

pub struct RegistryClient {
    cluster: ClusterClient,
    /// An error is the reason why records with this id cannot be decoded.
    by_id: BTreeMap<SchemaId, Result<ParsedSchema, String>>,
}

pub fn is_refusal(error: &RegistryFailure, code: RegistryErrorCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.error_code == code as u16)
}

fn concerns_one_schema(error: &RegistryFailure) -> bool {
    use RegistryErrorCode::{Forbidden, SchemaNotFound, SubjectNotFound, VersionNotFound};
    error.is::<RegistryError>()
        || [Forbidden, SchemaNotFound, SubjectNotFound, VersionNotFound]
            .iter()
            .any(|code| is_refusal(error, *code))
}

/// For a path or a query.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl RegistryClient {
    /// Parsing a schema needs [`STACK_BYTES`](crate::registry::format::STACK_BYTES) of stack.
    pub fn new(cluster: ClusterClient) -> Self {
        Self { cluster, by_id: BTreeMap::new() }
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        target: String,
        body: Option<Value>,
    ) -> Result<T, RegistryFailure> {
        self.call_with_text(method, target, &body.map(|it| it.to_string()).unwrap_or_default())
    }

    pub fn call_with_text<T: DeserializeOwned>(
        &mut self,
        method: Method,
        target: String,
        body: &str,
    ) -> Result<T, RegistryFailure> {
        let body = body.to_owned().into();
        let response = self.cluster.call_registry(&RegistryRequest { method, target, body })?;
        match response.status {
            200 => Ok(serde_json::from_slice(&response.body)?),
            _ => Err(serde_json::from_slice::<Refusal>(&response.body)?.into()),
        }
    }

    pub fn get<T: DeserializeOwned>(&mut self, target: String) -> Result<T, RegistryFailure> {
        self.call(Method::Get, target, None)
    }

    /// `None` is the latest.
    pub fn version<T: DeserializeOwned>(
        &mut self,
        subject: &str,
        version: Option<i32>,
    ) -> Result<T, RegistryFailure> {
        self.get(format!("/subjects/{}/versions/{}", escaped(subject), version.unwrap_or(-1)))
    }

    pub fn parse(
        &mut self,
        SchemaVersion { subject, schema, .. }: &SchemaVersion,
    ) -> Result<ParsedSchema, RegistryFailure> {
        parse_with(subject, schema, |(subject, version)| {
            self.get::<Schema>(format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject)))
        })
    }

    /// The outer error is a failure to ask.
    fn parsed_by_id(&mut self, id: SchemaId) -> Result<Result<&ParsedSchema, String>, RegistryFailure> {
        if !self.by_id.contains_key(&id) {
            let kind = if matches!(id, SchemaId::Id(_)) { "ids" } else { "guids" };
            let parsed = match self.get(format!("/schemas/{kind}/{id}")).and_then(|found| self.parse(&found))
            {
                Err(error) if concerns_one_schema(&error) => Err(error.to_string()),
                other => Ok(other?),
            };
            if self.by_id.len() >= MAX_CACHED_SCHEMAS {
                self.by_id.pop_first();
            }
            self.by_id.insert(id, parsed);
        }
        Ok(self.by_id[&id].as_ref().map_err(String::clone))
    }

    /// `None` if it has not been looked up.
    pub fn has_schema(&self, id: SchemaId) -> Option<bool> {
        self.by_id.get(&id).map(Result::is_ok)
    }

    /// A plain key may well look as if it began with an id, so keys are decoded only if they have a subject.
    pub fn has_key_subject(&mut self, topic: &str) -> Result<bool, RegistryFailure> {
        match self.get::<Value>(format!("/subjects/{}-key/versions?deleted=true", escaped(topic))) {
            Err(error) if is_refusal(&error, RegistryErrorCode::SubjectNotFound) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// `bytes` as JSON text, by the schema that they or their `header` name. The outer error is a failure to ask.
    pub fn decode(
        &mut self,
        bytes: &[u8],
        header: Option<&[u8]>,
        max_bytes: usize,
    ) -> Result<Result<String, String>, RegistryFailure> {
        let Some((id, rest)) = SchemaId::split(header.unwrap_or(bytes)) else {
            return Ok(Err("it does not start with a schema's id".to_owned()));
        };
        // Protobuf's message indexes follow the id, also in a header.
        let payload = if header.is_some() { &[rest, bytes].concat() } else { rest };
        let decode = |schema: &ParsedSchema| {
            schema.decode(payload, max_bytes).map_err(|error| format!("with schema {id}, {error}"))
        };
        Ok(self.parsed_by_id(id)?.and_then(decode))
    }
}

impl ClusterClient {
    pub fn call_registry(&mut self, carried: &RegistryRequest) -> Result<RegistryResponse, ClientError> {
        let encoded = postcard::to_stdvec(carried).expect("these are plain data");
        let request =
            DescribeClusterRequest::default().with_unknown_tagged_field(REQUEST_TAG, encoded.into());
        let call = |cluster: &mut Self| cluster.bootstrap.call(&request);
        // A second deletion of the latest version would take another one.
        let response =
            if carried.method == Method::Delete { self.attempt_once(call) } else { self.reconnecting(call) }?;
        ClientError::check(response.error_code, response.error_message.as_ref(), || {
            "asking the registry".to_owned()
        })?;
        let carried =
            response.unknown_tagged_fields.get(&REQUEST_TAG).and_then(|it| postcard::from_bytes(it).ok());
        carried.ok_or_else(|| self.bootstrap.protocol_error("it has no schema registry of ringlane's"))
    }
}
