//! Reading and changing the settings of a topic, of a group or of brokers.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use crate::client::{ClientError, ClusterClient};
use crate::config::{TopicOverrides, settings_without_effect};
use crate::protocol::types::{NodeId, TopicName};

const DOCUMENTATION_SINCE: i16 = 3;

#[derive(Clone, Copy)]
pub enum SettingsOwner<'a> {
    Topic(&'a TopicName),
    Group(&'a str),
    /// One broker, which must be the one that is asked, or else all.
    Brokers(Option<NodeId>),
}

impl SettingsOwner<'_> {
    /// The protocol's resource type, its source for the owner's own values, and the name.
    fn on_the_wire(self) -> (i8, i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, 1, name.to_string().into()),
            Self::Group(id) => (32, 8, id.to_owned().into()),
            Self::Brokers(Some(node)) => (4, 2, node.to_string().into()),
            Self::Brokers(None) => (4, 3, StrBytes::default()),
        }
    }
}

impl fmt::Display for SettingsOwner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(f, "topic {name}"),
            Self::Group(id) => write!(f, "group {id:?}"),
            Self::Brokers(Some(node)) => write!(f, "node {node}"),
            Self::Brokers(None) => f.write_str("the cluster"),
        }
    }
}

#[derive(Serialize)]
pub struct Setting {
    pub value: Option<String>,
    /// Otherwise it comes from the broker.
    pub own: bool,
    /// The protocol's `config_source`.
    #[serde(skip)]
    pub source: i8,
    #[serde(skip)]
    pub help: String,
}

impl ClusterClient {
    pub fn settings(&mut self, owner: SettingsOwner<'_>) -> Result<BTreeMap<String, Setting>, ClientError> {
        let (kind, own_source, name) = owner.on_the_wire();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let has_help = self.bootstrap.sender.version::<DescribeConfigsRequest>()? >= DOCUMENTATION_SINCE;
        let request = DescribeConfigsRequest::default().with_include_documentation(has_help);
        let response = self.bootstrap.call(&request.with_resources(vec![resource]))?;
        let result = self.single_result(response.results)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), || {
            format!("reading the settings of {owner}")
        })?;
        let settings = result.configs.into_iter().map(|it| {
            let (value, own) = (it.value.map(|value| value.to_string()), it.config_source == own_source);
            let help = it.documentation.unwrap_or_default().to_string();
            (it.name.to_string(), Setting { value, own, source: it.config_source, help })
        });
        Ok(settings.collect())
    }

    /// The values that `owner` has set itself.
    pub fn own_settings(
        &mut self,
        owner: SettingsOwner<'_>,
    ) -> Result<BTreeMap<String, String>, ClientError> {
        let own = self.settings(owner)?.into_iter().filter(|(_, it)| it.own);
        Ok(own.filter_map(|(key, it)| Some((key, it.value?))).collect())
    }

    /// Says why each of a topic's own settings that has no effect has none. `settings` are all of its settings.
    pub fn without_effect(
        &mut self,
        settings: &BTreeMap<String, Setting>,
    ) -> Result<Vec<String>, ClientError> {
        let values = |only_own: bool| -> TopicOverrides {
            let chosen = settings.iter().filter(|(_, it)| it.own || !only_own);
            chosen.filter_map(|(key, it)| Some((key.clone(), it.value.clone()?))).collect()
        };
        let notes = settings_without_effect(&values(true), &values(false));
        // Apache Kafka acts on settings that ringlane ignores.
        Ok(if notes.is_empty() || self.feature_level()?.is_some() { notes } else { Vec::new() })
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
