//! The keys under which a broker's settings are given: their synonyms, units and environment variables.

use super::principal_mapping::{self, PrincipalRules};
use super::table::{self, SETTINGS, Setting};
use super::value::{Value, ValueType};
use super::{ip_limits, kafka_only, listener_keys};
use crate::config::error::{ConfigError, Origin};
use crate::config::spelling::nearest;

const VARIABLE_PREFIX: &str = "RINGLANE_";
/// Flags whose values have a different syntax from the matching Kafka setting. Each is a key of its own.
pub const ADDRESS_FLAGS: [&str; 5] = ["data-dir", "listen", "advertise", "peer-listen", "voters"];

/// Whether a value for `key` overrides a value for `other` from a source of lower precedence.
pub fn replaces(key: &str, other: &str) -> bool {
    let name = |key| match key {
        "data-dir" | "log.dir" => "log.dirs",
        "voters" => "controller.quorum.voters",
        _ => table::by_broker_key(key).map_or(key, |setting| setting.name),
    };
    name(key) == name(other)
        || matches!((key, other), ("listen", "listeners") | ("advertise", "advertised.listeners"))
}

/// The table row for a broker key, which may start with `listener.name.NAME.`.
pub fn setting_of(key: &str) -> Option<&'static Setting> {
    table::by_broker_key(match listener_keys::split_listener_key(key) {
        Some((_, key)) if listener_keys::REAUTH_KEYS_BY_MECHANISM.contains(&key) => listener_keys::REAUTH_KEY,
        Some((_listener, key)) => key,
        None => key,
    })
}

/// Parses the value of a broker key, and converts it to the setting's unit: Kafka has `.hours` and `.minutes`
/// forms of some `.ms` keys.
pub fn parse_for_broker(setting: &Setting, key: &str, text: &str) -> Result<Value, String> {
    let unit_ms = match key.rsplit('.').next() {
        _ if !setting.name.ends_with(".ms") => 1,
        Some("hours") => 3_600_000,
        Some("minutes") => 60_000,
        _ => 1,
    };
    if setting.name == "retention.ms" {
        // At the broker, any negative time means "for ever".
        let time: i64 = ValueType::Number(i64::MIN, i64::MAX).parse(text)?.number();
        return match time {
            0 => Err("0 would delete every record at once; -1 keeps them for ever".to_owned()),
            _ => Ok(Value::Number(time.saturating_mul(unit_ms).max(-1))),
        };
    }
    if key == ip_limits::IP_LIMITS_KEY {
        ip_limits::parse_ip_limits(text)?;
    }
    if setting.name == principal_mapping::MAPPING_RULES_KEY {
        PrincipalRules::parse(text)?;
    }
    Ok(match setting.kind.parse(text)? {
        Value::Number(number) => Value::Number(number.saturating_mul(unit_ms)),
        other => other,
    })
}

pub fn known_keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().flat_map(Setting::broker_keys).copied().chain(ADDRESS_FLAGS).chain(kafka_only::names())
}

/// The broker key to suggest for an unknown key. The name of a topic setting leads to its broker key, even if
/// the two are spelled very differently.
pub fn nearest_key(key: &str) -> Option<String> {
    let for_topics = table::topic_settings().find(|setting| setting.name == key);
    match for_topics.and_then(|setting| setting.broker_keys().first()) {
        Some(broker_key) => Some((*broker_key).to_owned()),
        None => misspelt_key(key),
    }
}

pub fn misspelt_key(key: &str) -> Option<String> {
    nearest(key, known_keys())
}

pub fn is_ringlane_variable(name: &str, value: &str) -> bool {
    name.starts_with(VARIABLE_PREFIX) && !is_service_link(name, value)
}

fn variable_of(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_ascii_uppercase().replace(['.', '-'], "_"))
}

/// The key that an environment variable sets. `name` must have passed [`is_ringlane_variable`].
pub fn key_of_variable(name: &str) -> Result<String, ConfigError> {
    let dotted = name[VARIABLE_PREFIX.len()..].to_ascii_lowercase().replace('_', ".");
    let known = known_keys().find(|key| variable_of(key) == name);
    let known = known.or(Some(&*dotted).filter(|key| kafka_only::is_known(key)));
    // Whoever sets RINGLANE_PORT expects an effect, which Kafka's retired key does not have.
    known.filter(|key| *key != "port").map(str::to_owned).ok_or_else(|| ConfigError::Unknown {
        origin: Origin::Environment(name.to_owned()),
        key: dotted.clone(),
        nearest: nearest_key(&dotted).filter(|near| *near != dotted).as_deref().map(variable_of),
    })
}

/// Kubernetes sets such variables in every pod, for each service, starting with the service's name.
pub fn is_service_link(name: &str, value: &str) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.starts_with("tcp://"))
        || (name.contains("_PORT_") && name.contains("_TCP"))
}
