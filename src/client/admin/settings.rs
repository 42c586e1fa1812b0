//! Reading and changing the settings of a topic or of a group.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use crate::client::{ClientError, ClusterClient};
use crate::protocol::types::TopicName;

#[derive(Clone, Copy)]
pub enum SettingsOwner<'a> {
    Topic(&'a TopicName),
    Group(&'a str),
}

impl SettingsOwner<'_> {
    /// The protocol's resource type, its source for the owner's own values, and the name.
    fn on_the_wire(self) -> (i8, i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, 1, name.to_string().into()),
            Self::Group(id) => (32, 8, id.to_owned().into()),
        }
    }
}

impl fmt::Display for SettingsOwner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Group(id) => write!(f, "group {id:?}"),
        }
    }
}

#[derive(Serialize)]
pub struct Setting {
    pub value: Option<String>,
    /// Otherwise it comes from the broker.
    pub own: bool,
}

impl ClusterClient {
    pub fn settings(&mut self, owner: SettingsOwner<'_>) -> Result<BTreeMap<String, Setting>, ClientError> {
        let (kind, own_source, name) = owner.on_the_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let response =
            self.bootstrap.call(&DescribeConfigsRequest::default().with_resources(vec![resource]))?;
        let result = self.single_result(response.results)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("reading the settings of {owner}")
        })?;
        let settings = result.configs.into_iter().map(|it| {
            let (value, own) = (it.value.map(|value| value.to_string()), it.config_source == own_source);
            (it.name.to_string(), Setting { value, own })
        });
        Ok(settings.collect())
    }

    pub fn configure(
        &mut self,
        owner: SettingsOwner<'_>,
        settings: &[(String, Option<String>)],
        validate_only: bool,
    ) -> Result<(), ClientError> {
        let ((kind, _, name), configs) =
            (owner.on_the_wire(), settings.iter().cloned().map(|(key, value)| setting_change(key, value)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(validate_only);
        let response = self.bootstrap.call(&request)?;
        let result = self.single_result(response.responses)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("changing the settings of {owner}")
        })
    }
}

/// `None` deletes the setting.
pub(in crate::client) fn setting_change(key: String, value: Option<String>) -> AlterableConfig {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    AlterableConfig::default()
        .with_name(key.into())
        .with_config_operation(if value.is_some() { SET } else { DELETE })
        .with_value(value.map(Into::into))
}
