//! Kafka's broker settings that ringlane does not act on: which are safe to ignore, and which are not.

/// Prefixes of keys that cannot be listed: plug-ins' settings, and overrides for one listener.
const PREFIXES: [&str; 5] = ["ssl.", "sasl.", "listener.name.", "rsm.config.", "rlmm.config."];
/// Prefixes of vendors' keys, and of Kafka's features that ringlane lacks. Such a key is no typing error,
/// however much it is like another.
const FOREIGN_PREFIXES: [&str; 9] = [
    "confluent.",
    "cruise.control.",
    "strimzi.",
    "prometheus.",
    "kafka.",
    "group.streams.",
    "share.coordinator.",
    "remote.log.metadata.",
    "internal.metadata.",
];

/// Security settings that are safe to ignore. They say how Java opens its key stores, or how Kafka's brokers
/// authenticate to each other.
const SAFE_TO_IGNORE: [&str; 17] = [
    "ssl.key.password",
    "ssl.keymanager.algorithm",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.type",
    "sasl.kerberos.",
    "sasl.login.refresh.",
    "sasl.mechanism.",
    "sasl.oauthbearer.header.urlencode",
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms",
    "sasl.oauthbearer.scope",
    "sasl.oauthbearer.client.",
    "sasl.oauthbearer.token.endpoint.url",
    "sasl.server.max.receive.size",
];
/// Kafka's own handlers for OIDC, whose work is built in.
const OIDC_HANDLERS: [&str; 2] = [".OAuthBearerValidatorCallbackHandler", ".OAuthBearerLoginCallbackHandler"];
pub const JAAS: &str = "sasl.jaas.config";

pub fn names() -> impl Iterator<Item = &'static str> {
    include_str!("kafka_only.txt").lines()
}

pub fn is_known(key: &str) -> bool {
    let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    plain
        && (has_prefix(key, &PREFIXES)
            || has_prefix(key, &FOREIGN_PREFIXES)
            || names().any(|name| name == key))
}

fn has_prefix(key: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| key.starts_with(prefix))
}

/// Plug-ins have such lines too, for their clients.
pub fn is_own_jaas_line(key: &str) -> bool {
    key == JAAS || key.starts_with("listener.name.") && key.ends_with(JAAS)
}

/// Whether the key only says how to read another one, so that nobody needs to hear that it has no effect.
pub fn is_auxiliary(key: &str) -> bool {
    !has_prefix(key, &FOREIGN_PREFIXES)
        && [JAAS, "store.type", "ssl.key.password"].iter().any(|end| key.ends_with(end))
}

/// Whether ignoring this setting would leave the broker less secure than the operator expects.
pub fn is_unsafe_to_ignore(key: &str, value: &str) -> bool {
    let key = super::listener_keys::without_listener(key);
    let key = key.strip_prefix("oauthbearer.").unwrap_or(key);
    match key {
        _ if value.is_empty() || has_prefix(key, &FOREIGN_PREFIXES) => false,
        "sasl.server.callback.handler.class" | "sasl.login.callback.handler.class" => {
            !(value.starts_with("org.apache.kafka.") && OIDC_HANDLERS.iter().any(|it| value.ends_with(it)))
        }
        "principal.builder.class" => !value.ends_with(".DefaultKafkaPrincipalBuilder"),
        "create.topic.policy.class.name"
        | "alter.config.policy.class.name"
        | "client.quota.callback.class" => true,
        _ if key.ends_with(JAAS) || has_prefix(key, &SAFE_TO_IGNORE) => false,
        _ => key.starts_with("ssl.") || key.starts_with("sasl.") || key.contains(".sasl."),
    }
}
