//! Settings as DescribeConfigs reports them: each value, and its source.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::broker::BrokerConfig;
use super::broker::coordinators::GroupConfig;
use super::broker::listeners::ListenerConfig;
use super::dynamic::{self, DynamicSettings, IGNORED_DYNAMIC_KEYS, REASSIGNMENT_RATE, StoredSettings};
use super::group::{self, GroupSetting, GroupSettings};
use super::layers::{ConfigSource, Layers, Values};
use super::schema::listener_keys::split_listener_key;
use super::schema::table::{self, SETTINGS, Setting};
use super::schema::value::{Value, ValueType, items};
use super::topic::{MIN_ISR, TopicDefaults, TopicOverrides, default_min_isr, valid_overrides};
use crate::protocol::types::NodeId;

const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;
const PASSWORD: i8 = 9;

pub struct DescribedSetting {
    pub name: Cow<'static, str>,
    /// `None` for a secret, and for a setting without a value.
    pub value: Option<String>,
    pub source: ConfigSource,
    pub is_read_only: bool,
    pub help: &'static str,
    /// The protocol's `config_type`.
    pub type_code: i8,
    /// The value from every source that has one, highest precedence first.
    pub synonyms: Vec<Synonym>,
}

pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: Option<String>,
    pub source: ConfigSource,
}

impl DescribedSetting {
    fn new(name: &'static str, setting: &Setting, synonyms: Vec<Synonym>) -> Self {
        let (value, source) =
            synonyms.first().map_or((None, ConfigSource::Default), |it| (it.value.clone(), it.source));
        let type_code = if setting.is_list() { LIST } else { type_code(setting.kind) };
        Self {
            name: name.into(),
            value,
            source,
            is_read_only: false,
            help: setting.help,
            type_code,
            synonyms,
        }
    }

    /// A text setting that has no row in the table.
    pub fn plain(name: Cow<'static, str>, value: String, source: ConfigSource, help: &'static str) -> Self {
        let synonyms = vec![Synonym { name: name.clone(), value: Some(value.clone()), source }];
        Self { name, value: Some(value), source, is_read_only: false, help, type_code: STRING, synonyms }
    }

    pub fn is_sensitive(&self) -> bool {
        self.type_code == PASSWORD
    }
}

fn type_code(kind: ValueType) -> i8 {
    match kind {
        ValueType::Bool => BOOLEAN,
        ValueType::Number(_, i64::MAX) => LONG,
        ValueType::Number(..) => INT,
        ValueType::Ratio => DOUBLE,
        ValueType::Secret => PASSWORD,
        ValueType::OneOf(_) | ValueType::SomeOf(_) | ValueType::AnyOf(_) | ValueType::Text => STRING,
    }
}

impl TopicDefaults {
    /// Every topic setting in name order, for overrides that `resolve` accepts.
    pub fn describe(&self, overrides: &TopicOverrides, replicas: usize) -> Vec<DescribedSetting> {
        let layers = self.0.clone().with_defaults([(MIN_ISR, default_min_isr(replicas))]);
        let overridden: Values =
            valid_overrides(overrides).map(|(setting, value)| (setting.name, value)).collect();
        in_name_order(table::topic_settings().map(|setting| {
            let name = setting.name;
            let as_text = |value: &Value| match setting.is_list() {
                true => items(value.text()).collect::<Vec<_>>().join(","),
                false => value.to_string(),
            };
            let of_topic = overridden.get(name).map(|value| Synonym {
                name: name.into(),
                value: Some(as_text(value)),
                source: ConfigSource::Topic,
            });
            DescribedSetting::new(
                name,
                setting,
                of_topic.into_iter().chain(layers.synonyms(setting)).collect(),
            )
        }))
    }
}

impl GroupConfig {
    /// Every group setting, in name order.
    pub fn describe(&self, own: Option<&GroupSettings>) -> Vec<DescribedSetting> {
        let all = group::all_settings(&self.consumer, &self.share);
        in_name_order(all.into_iter().map(|GroupSetting { name, kind, default, help }| {
            let (source, value) = match own.and_then(|own| own.get(name)) {
                Some(value) => (ConfigSource::Group, value.clone()),
                None => (ConfigSource::Default, default),
            };
            DescribedSetting {
                type_code: type_code(kind),
                ..DescribedSetting::plain(name.into(), value, source, help)
            }
        }))
    }
}

impl Layers {
    /// The setting's value in each layer, named by the broker key that has the same unit as the setting.
    fn synonyms(&self, setting: &'static Setting) -> impl Iterator<Item = Synonym> {
        let name = setting.broker_keys().first().unwrap_or(&setting.name);
        self.values_of(setting).map(move |(value, source)| {
            let value = (setting.kind != ValueType::Secret).then(|| value.to_string());
            Synonym { name: (*name).into(), value, source }
        })
    }

    fn describe(&self) -> impl Iterator<Item = DescribedSetting> {
        SETTINGS.iter().filter_map(|setting| {
            let described = DescribedSetting::new(
                setting.broker_keys().first()?,
                setting,
                self.synonyms(setting).collect(),
            );
            Some(DescribedSetting { is_read_only: !setting.is_dynamic, ..described })
        })
    }
}

impl BrokerConfig {
    /// Every setting, in name order.
    pub fn describe(&self, node: NodeId, stored: &StoredSettings, voters: usize) -> Vec<DescribedSetting> {
        let (dynamic, StoredSettings { broker: own, cluster, .. }) = (self.dynamic(stored), stored);
        let min_isr = default_min_isr(dynamic.default_replicas(voters));
        let mut layers = (dynamic.topic_defaults.0).with_defaults([
            ("default.replication.factor", dynamic::default_replication_factor(voters)),
            (MIN_ISR, min_isr),
        ]);
        let list = |address: fn(&ListenerConfig) -> Option<String>| {
            let named =
                self.listeners.iter().filter_map(|it| Some(format!("{}://{}", it.name, address(it)?)));
            Value::Text(named.collect::<Vec<_>>().join(","))
        };
        // Flags can override these, so report the values that are in effect.
        let in_effect = [
            ("node.id", Value::Number(node.0.into())),
            ("broker.id", Value::Number(node.0.into())),
            ("log.dirs", Value::Text(self.data_dir.display().to_string())),
            ("listeners", list(|it| Some(it.address.to_string()))),
            ("advertised.listeners", list(|it| it.advertise.as_ref().map(ToString::to_string))),
        ];
        let static_layer = layers.0.iter_mut().find(|(source, _)| *source == ConfigSource::StaticBroker);
        static_layer.expect("there is a layer of static settings").1.extend(in_effect);
        in_name_order(layers.describe().chain(describe_unlisted(&[
            (ConfigSource::DynamicBroker, own),
            (ConfigSource::DynamicCluster, cluster),
        ])))
    }

    /// Only the dynamic settings that are set for the whole cluster.
    pub fn describe_cluster(cluster: &DynamicSettings) -> Vec<DescribedSetting> {
        let layers = Layers(vec![(ConfigSource::DynamicCluster, dynamic::values(cluster))]);
        let changed = layers.describe().filter(|described| described.source == ConfigSource::DynamicCluster);
        in_name_order(changed.chain(describe_unlisted(&[(ConfigSource::DynamicCluster, cluster)])))
    }
}

/// The dynamic settings that can be stored although the table has no row for them.
fn describe_unlisted(layers: &[(ConfigSource, &DynamicSettings)]) -> Vec<DescribedSetting> {
    let describe = |(name, help): (Cow<'static, str>, _)| {
        let (source, value) =
            layers.iter().find_map(|(source, settings)| Some((*source, settings.get(&*name)?.clone())))?;
        Some(DescribedSetting::plain(name, value, source, help))
    };
    let ignored = IGNORED_DYNAMIC_KEYS.map(|name| (name, "It has no effect here."));
    let rate = (
        REASSIGNMENT_RATE,
        "The maximum bytes per second at which a node copies the replicas that are reassigned to it.",
    );
    let keys: BTreeSet<_> = layers.iter().flat_map(|(_, settings)| settings.keys()).collect();
    let of_listeners = keys.into_iter().filter(|key| split_listener_key(key).is_some());
    let of_listeners = of_listeners.map(|key| (key.clone().into(), "A setting for one listener."));
    let named = ignored.into_iter().chain([rate]).map(|(name, help)| (name.into(), help));
    named.chain(of_listeners).filter_map(describe).collect()
}

fn in_name_order(settings: impl Iterator<Item = DescribedSetting>) -> Vec<DescribedSetting> {
    let mut all: Vec<_> = settings.collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}
