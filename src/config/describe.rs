//! Settings as admin tools see them: each value, and where it comes from.

use super::broker::BrokerConfig;
use super::table::{self, Setting};
use super::topic::{Source, TopicDefaults, TopicOverrides, Values, valid};
use super::value::Kind;
use crate::types::NodeId;

pub struct Described {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
    setting: &'static Setting,
    /// Every place that gives a value, the strongest first.
    pub synonyms: Vec<Synonym>,
}

pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

impl Described {
    /// `None` if no place gives a value.
    fn new(name: &'static str, setting: &'static Setting, synonyms: Vec<Synonym>) -> Option<Self> {
        let strongest = synonyms.first()?;
        Some(Self { name, value: strongest.value.clone(), source: strongest.source, setting, synonyms })
    }

    pub fn help(&self) -> &'static str {
        self.setting.help
    }

    /// The protocol's `config_type`.
    pub fn type_code(&self) -> i8 {
        const BOOLEAN: i8 = 1;
        const STRING: i8 = 2;
        const INT: i8 = 3;
        const LONG: i8 = 5;
        const DOUBLE: i8 = 6;
        const LIST: i8 = 7;
        match self.setting.kind {
            _ if self.setting.is_list() => LIST,
            Kind::Bool | Kind::OneOf(["false"]) => BOOLEAN,
            Kind::Number(_, i64::MAX) => LONG,
            Kind::Number(..) => INT,
            Kind::Ratio => DOUBLE,
            Kind::OneOf(_) | Kind::SomeOf(_) | Kind::Text => STRING,
        }
    }
}

impl TopicDefaults {
    /// Every topic setting in name order, for overrides that `resolve` accepts.
    pub fn describe(&self, overrides: &TopicOverrides) -> Vec<Described> {
        let own: Values = valid(overrides).map(|(setting, value)| (setting.name, value)).collect();
        in_name_order(table::topic_settings().filter_map(|setting| {
            let name = setting.name;
            let own =
                own.get(name).map(|value| Synonym { name, value: value.to_string(), source: Source::Topic });
            Described::new(name, setting, own.into_iter().chain(self.inherited(setting)).collect())
        }))
    }

    fn inherited(&self, setting: &'static Setting) -> Vec<Synonym> {
        at_the_broker(setting, self.0.get(setting.name).map(ToString::to_string))
    }
}

impl BrokerConfig {
    /// The defaults for topics, and the settings that decide what a client may do, in name order.
    pub fn describe(&self, node: NodeId) -> Vec<Described> {
        let in_effect = [
            ("node.id", node.0.to_string()),
            ("broker.id", node.0.to_string()),
            ("log.dirs", self.data_dir.display().to_string()),
            ("auto.create.topics.enable", self.auto_create_topics.to_string()),
            ("delete.topic.enable", self.delete_topics.to_string()),
            ("num.partitions", self.default_partitions.to_string()),
            ("default.replication.factor", self.default_replicas.to_string()),
            ("max.partitions", self.max_partitions.to_string()),
            ("max.connections", self.max_connections.to_string()),
            ("socket.request.max.bytes", self.request_max_bytes.to_string()),
            ("fetch.max.bytes", self.fetch_max_bytes.to_string()),
            ("producer.id.expiration.ms", self.producer_id_expiration_ms.to_string()),
            ("log.retention.check.interval.ms", self.retention_check_interval_ms.to_string()),
            ("log.cleaner.enable", self.cleaner_enable.to_string()),
        ];
        let own = in_effect.into_iter().filter_map(|(name, value)| {
            let setting = table::by_broker_key(name).expect("the name is in the table");
            let given = Some(value).filter(|value| setting.default != Some(value));
            Described::new(name, setting, at_the_broker(setting, given))
        });
        let for_topics = table::topic_settings().filter_map(|setting| {
            Described::new(setting.broker_keys().first()?, setting, self.topic_defaults.inherited(setting))
        });
        in_name_order(own.chain(for_topics))
    }
}

/// The given value and the default, under the one of the broker's names that has the setting's unit.
fn at_the_broker(setting: &'static Setting, given: Option<String>) -> Vec<Synonym> {
    let name = setting.broker_keys().first().unwrap_or(&setting.name);
    [(given, Source::Broker), (setting.default.map(str::to_owned), Source::Default)]
        .into_iter()
        .filter_map(|(value, source)| Some(Synonym { name, value: value?, source }))
        .collect()
}

fn in_name_order(settings: impl Iterator<Item = Described>) -> Vec<Described> {
    let mut all: Vec<_> = settings.collect();
    all.sort_by_key(|described| described.name);
    all
}
