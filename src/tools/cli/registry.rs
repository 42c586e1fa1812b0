//! The schema registry as the commands use it: through the broker that they connect to.

use std::collections::BTreeMap;
use std::process::ExitCode;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code};
use crate::client::ClusterClient;
use crate::registry::format::{ParsedSchema, STACK_BYTES};
use crate::registry::{
    Method, RegistryError, RegistryErrorCode, RegistryRequest, Schema, SchemaId, parse_with,
};
use crate::runtime::io::host;

/// Of the schemas that one command keeps parsed.
const MAX_CACHED_SCHEMAS: usize = 1000;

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

/// Runs a command that parses schemas.
pub fn run_with_stack(command: impl FnOnce() -> Result<bool, CommandError> + Send) -> ExitCode {
    exit_code(host::with_stack(STACK_BYTES, command).unwrap_or_else(|cause| Err(cause.into())))
}

pub fn is_refusal(error: &CommandError, code: RegistryErrorCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.error_code == code as u16)
}

fn concerns_one_schema(error: &CommandError) -> bool {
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
    pub fn connect(online: &ConnectionArgs) -> Result<Self, CommandError> {
        Ok(Self { cluster: online.connect()?, by_id: BTreeMap::new() })
    }

    pub fn call<T: DeserializeOwned>(
        &mut self,
        method: Method,
        target: String,
        body: Option<Value>,
    ) -> Result<T, CommandError> {
        let body = body.map(|it| it.to_string()).unwrap_or_default().into();
        let response = self.cluster.call_registry(&RegistryRequest { method, target, body })?;
        match response.status {
            200 => Ok(serde_json::from_slice(&response.body)?),
            _ => Err(serde_json::from_slice::<Refusal>(&response.body)?.into()),
        }
    }

    pub fn get<T: DeserializeOwned>(&mut self, target: String) -> Result<T, CommandError> {
        self.call(Method::Get, target, None)
    }

    /// `None` is the latest.
    pub fn version<T: DeserializeOwned>(
        &mut self,
        subject: &str,
        version: Option<i32>,
    ) -> Result<T, CommandError> {
        self.get(format!("/subjects/{}/versions/{}", escaped(subject), version.unwrap_or(-1)))
    }

    pub fn parse(
        &mut self,
        SchemaVersion { subject, schema, .. }: &SchemaVersion,
    ) -> Result<ParsedSchema, CommandError> {
        parse_with(subject, schema, |(subject, version)| {
            self.get::<Schema>(format!("/subjects/{}/versions/{version}?deleted=true", escaped(subject)))
        })
    }

    /// The outer error is a failure to ask.
    pub fn parsed_by_id(&mut self, id: SchemaId) -> Result<Result<&ParsedSchema, String>, CommandError> {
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
}
