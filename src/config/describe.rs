//! Settings as admin tools see them: each value, and where it comes from.

use super::broker::BrokerConfig;
use super::layers::{Layers, Source, Values};
use super::listeners::Listener;
use super::live::{self, LiveSettings, MOVE_RATE, StoredSettings, WITHOUT_EFFECT};
use super::table::{self, SETTINGS, Setting};
use super::topic::{MIN_ISR, TopicDefaults, TopicOverrides, default_min_isr, valid};
use super::value::{Kind, Value, items};
use crate::protocol::types::NodeId;

const BOOLEAN: i8 = 1;
const STRING: i8 = 2;
const INT: i8 = 3;
const LONG: i8 = 5;
const DOUBLE: i8 = 6;
const LIST: i8 = 7;
const PASSWORD: i8 = 9;

pub struct Described {
    pub name: &'static str,
    /// `None` for a secret, and where nothing gives a value.
    pub value: Option<String>,
    pub source: Source,
    pub is_read_only: bool,
    pub help: &'static str,
    /// The protocol's `config_type`.
    pub type_code: i8,
    /// Every place that gives a value, the strongest first.
    pub synonyms: Vec<Synonym>,
}

pub struct Synonym {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
}

impl Described {
    fn new(name: &'static str, setting: &Setting, synonyms: Vec<Synonym>) -> Self {
        let (value, source) =
            synonyms.first().map_or((None, Source::Default), |it| (it.value.clone(), it.source));
        let type_code = match setting.kind {
            _ if setting.is_list() => LIST,
            Kind::Bool | Kind::OneOf(["false"]) => BOOLEAN,
            Kind::Number(_, i64::MAX) => LONG,
            Kind::Number(..) => INT,
            Kind::Ratio => DOUBLE,
            Kind::Secret => PASSWORD,
            Kind::OneOf(_) | Kind::SomeOf(_) | Kind::AnyOf(_) | Kind::Text => STRING,
        };
        Self { name, value, source, is_read_only: false, help: setting.help, type_code, synonyms }
    }

    pub fn is_sensitive(&self) -> bool {
        self.type_code == PASSWORD
    }
}

impl TopicDefaults {
    /// Every topic setting in name order, for overrides that `resolve` accepts.
    pub fn describe(&self, overrides: &TopicOverrides, replicas: usize) -> Vec<Described> {
        let layers = self.0.clone().with_defaults([(MIN_ISR, default_min_isr(replicas))]);
        let own: Values = valid(overrides).map(|(setting, value)| (setting.name, value)).collect();
        in_name_order(table::topic_settings().map(|setting| {
            let name = setting.name;
            let as_text = |value: &Value| match setting.is_list() {
                true => items(value.text()).collect::<Vec<_>>().join(","),
                false => value.to_string(),
            };
            let own = own.get(name).map(|value| Synonym {
                name,
                value: Some(as_text(value)),
                source: Source::Topic,
            });
            Described::new(name, setting, own.into_iter().chain(layers.synonyms(setting)).collect())
        }))
    }
}

impl Layers {
    /// Under the one of the broker's names that has the setting's unit.
    fn synonyms(&self, setting: &'static Setting) -> impl Iterator<Item = Synonym> {
        let name = setting.broker_keys().first().unwrap_or(&setting.name);
        self.of(setting).map(move |(value, source)| {
            let value = (setting.kind != Kind::Secret).then(|| value.to_string());
            Synonym { name, value, source }
        })
    }

    fn describe(&self) -> impl Iterator<Item = Described> {
        SETTINGS.iter().filter_map(|setting| {
            let described =
                Described::new(setting.broker_keys().first()?, setting, self.synonyms(setting).collect());
            Some(Described { is_read_only: !setting.is_live, ..described })
        })
    }
}

impl BrokerConfig {
    /// Every setting, in name order.
    pub fn describe(&self, node: NodeId, stored: &StoredSettings, voters: usize) -> Vec<Described> {
        let (live, StoredSettings { own, cluster, .. }) = (self.live(stored), stored);
        let min_isr = default_min_isr(live.default_replicas(voters));
        let mut layers = (live.topic_defaults.0)
            .with_defaults([("default.replication.factor", live::replicas_for(voters)), (MIN_ISR, min_isr)]);
        let list = |address: fn(&Listener) -> Option<String>| {
            let named =
                self.listeners.iter().filter_map(|it| Some(format!("{}://{}", it.name, address(it)?)));
            Value::Text(named.collect::<Vec<_>>().join(","))
        };
        // Flags stand in for these.
        let in_effect = [
            ("node.id", Value::Number(node.0.into())),
            ("broker.id", Value::Number(node.0.into())),
            ("log.dirs", Value::Text(self.data_dir.display().to_string())),
            ("listeners", list(|it| Some(it.address.to_string()))),
            ("advertised.listeners", list(|it| it.advertise.as_ref().map(ToString::to_string))),
        ];
        let at_start = layers.0.iter_mut().find(|(source, _)| *source == Source::Broker);
        at_start.expect("one layer is from the start").1.extend(in_effect);
        in_name_order(
            layers
                .describe()
                .chain(outside_the_table(&[(Source::LiveBroker, own), (Source::LiveCluster, cluster)])),
        )
    }

    /// Only what has been set for the whole cluster.
    pub fn describe_cluster(cluster: &LiveSettings) -> Vec<Described> {
        let layers = Layers(vec![(Source::LiveCluster, live::values(cluster))]);
        let changed = layers.describe().filter(|described| described.source == Source::LiveCluster);
        in_name_order(changed.chain(outside_the_table(&[(Source::LiveCluster, cluster)])))
    }
}

fn outside_the_table(layers: &[(Source, &LiveSettings)]) -> Vec<Described> {
    let describe = |(name, help)| {
        let (source, value) =
            layers.iter().find_map(|(source, settings)| Some((*source, settings.get(name)?.clone())))?;
        let value = Some(value);
        let synonyms = vec![Synonym { name, value: value.clone(), source }];
        Some(Described { name, value, source, is_read_only: false, help, type_code: STRING, synonyms })
    };
    let idle = WITHOUT_EFFECT.map(|name| (name, "It has no effect here."));
    let rate = (MOVE_RATE, "The bytes a second that a node copies of replicas that move to it.");
    idle.into_iter().chain([rate]).filter_map(describe).collect()
}

fn in_name_order(settings: impl Iterator<Item = Described>) -> Vec<Described> {
    let mut all: Vec<_> = settings.collect();
    all.sort_by_key(|described| described.name);
    all
}
