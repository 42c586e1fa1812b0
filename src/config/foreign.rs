//! Kafka's broker settings that ringlane does not act on: which are safe to ignore, and which are not.

use super::value::items;

/// Families with open-ended names: plug-ins' settings, and overrides for one listener.
const PREFIXES: [&str; 5] = ["ssl.", "sasl.", "listener.name.", "rsm.config.", "rlmm.config."];

pub fn names() -> impl Iterator<Item = &'static str> {
    include_str!("kafka_names.txt").lines()
}

pub fn is_known(key: &str) -> bool {
    let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    plain && (PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || names().any(|name| name == key))
}

/// Whether the operator who wrote this expects a protection that ringlane would not give.
pub fn protects(key: &str, value: &str) -> bool {
    let for_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = for_listener.map_or(key, |(_listener, key)| key);
    match key {
        _ if value.is_empty() => false,
        "ssl.client.auth" => !value.eq_ignore_ascii_case("none"),
        "security.inter.broker.protocol" => !value.eq_ignore_ascii_case("PLAINTEXT"),
        // A limit of zero bars addresses.
        "max.connections.per.ip" => value.parse() == Ok(0),
        "max.connections.per.ip.overrides" => items(value).any(|limit| limit.ends_with(":0")),
        "authorizer.class.name" | "create.topic.policy.class.name" | "alter.config.policy.class.name" => true,
        _ => key.starts_with("ssl.") || key.starts_with("sasl.") || key.contains(".sasl."),
    }
}
