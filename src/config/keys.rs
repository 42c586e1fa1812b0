//! The keys under which a broker's settings are given: their synonyms, units and environment variables.

use super::error::{ConfigError, Origin, nearest};
use super::principals::{self, PrincipalRules};
use super::table::{self, SETTINGS, Setting};
use super::value::{Kind, Value};
use super::{foreign, live, protection};

const VARIABLE_PREFIX: &str = "RINGLANE_";
/// Flags whose values are not written as those of Kafka's settings. They are keys of their own.
pub const ADDRESS_FLAGS: [&str; 5] = ["data-dir", "listen", "advertise", "peer-listen", "voters"];

/// Whether a value for `key` takes the place of one for `other` from a weaker source.
pub fn replaces(key: &str, other: &str) -> bool {
    let name = |key| match key {
        "data-dir" | "log.dir" => "log.dirs",
        "voters" => "controller.quorum.voters",
        _ => table::by_broker_key(key).map_or(key, |setting| setting.name),
    };
    name(key) == name(other)
        || matches!((key, other), ("listen", "listeners") | ("advertise", "advertised.listeners"))
}

pub fn setting_of(key: &str) -> Option<&'static Setting> {
    table::by_broker_key(match protection::for_listener(key) {
        Some((_, key)) if protection::LOGIN_LIFETIMES.contains(&key) => protection::LOGIN_LIFETIME,
        Some((_listener, key)) => key,
        None => key,
    })
}

/// Gives the value in the topic setting's unit: Kafka has `.hours` and `.minutes` forms of some `.ms` keys.
pub fn parse_for_broker(setting: &Setting, key: &str, text: &str) -> Result<Value, String> {
    let unit_ms = match key.rsplit('.').next() {
        _ if !setting.name.ends_with(".ms") => 1,
        Some("hours") => 3_600_000,
        Some("minutes") => 60_000,
        _ => 1,
    };
    if setting.name == "retention.ms" {
        // At the broker, any negative time means "for ever".
        let time: i64 = Kind::Number(i64::MIN, i64::MAX).parse(text)?.number();
        return match time {
            0 => Err("0 would delete every record at once; -1 keeps them for ever".to_owned()),
            _ => Ok(Value::Number(time.saturating_mul(unit_ms).max(-1))),
        };
    }
    if key == live::LIMITS_BY_ADDRESS {
        live::limits_by_address(text)?;
    }
    if setting.name == principals::RULES {
        PrincipalRules::parse(text)?;
    }
    Ok(match setting.kind.parse(text)? {
        Value::Number(number) => Value::Number(number.saturating_mul(unit_ms)),
        other => other,
    })
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().flat_map(Setting::broker_keys).copied().chain(ADDRESS_FLAGS).chain(foreign::names())
}

/// A topic's name for a setting leads to the broker's, however unlike they look.
pub fn nearest_key(key: &str) -> String {
    let for_topics = table::topic_settings().find(|setting| setting.name == key);
    match for_topics.and_then(|setting| setting.broker_keys().first()) {
        Some(broker_key) => (*broker_key).to_owned(),
        None => nearest(key, known_keys().map(str::to_owned)),
    }
}

pub fn is_own_variable(name: &str, value: &str) -> bool {
    name.starts_with(VARIABLE_PREFIX) && !is_service_link(name, value)
}

fn variable_of(key: &str) -> String {
    format!("{VARIABLE_PREFIX}{}", key.to_ascii_uppercase().replace(['.', '-'], "_"))
}

/// For a name that [`is_own_variable`] has taken.
pub fn key_of_variable(name: &str) -> Result<String, ConfigError> {
    let dotted = name[VARIABLE_PREFIX.len()..].to_ascii_lowercase().replace('_', ".");
    match known_keys().find(|key| variable_of(key) == name) {
        Some(key) => Ok(key.to_owned()),
        None if foreign::is_known(&dotted) => Ok(dotted),
        None => Err(ConfigError::Unknown {
            origin: Origin::Environment(name.to_owned()),
            key: dotted.clone(),
            nearest: variable_of(&nearest_key(&dotted)),
        }),
    }
}

/// Kubernetes sets such variables in every pod once a service's name starts with "ringlane".
fn is_service_link(name: &str, value: &str) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.starts_with("tcp://"))
        || (name.contains("_PORT_") && name.contains("_TCP"))
}
