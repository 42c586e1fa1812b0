//! Kafka's broker settings that ringlane does not act on: which are safe to ignore, and which are not.

/// Prefixes of keys that cannot be listed: plug-ins' settings, and overrides for one listener.
const PREFIXES: [&str; 5] = ["ssl.", "sasl.", "listener.name.", "rsm.config.", "rlmm.config."];

/// Security settings that are safe to ignore. They say how Java opens its key stores, or how Kafka's brokers
/// authenticate to each other.
const SAFE_TO_IGNORE: [&str; 19] = [
    "ssl.key.password",
    "ssl.keymanager.algorithm",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.provider",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "ssl.truststore.password",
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
    plain && (PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || names().any(|name| name == key))
}

/// Whether ignoring this setting would leave the broker less secure than the operator expects.
pub fn is_unsafe_to_ignore(key: &str, value: &str) -> bool {
    let per_listener = key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let key = per_listener.map_or(key, |(_listener, key)| key);
    let key = key.strip_prefix("oauthbearer.").unwrap_or(key);
    match key {
        _ if value.is_empty() => false,
        "sasl.server.callback.handler.class" | "sasl.login.callback.handler.class" => {
            !(value.starts_with("org.apache.kafka.") && OIDC_HANDLERS.iter().any(|it| value.ends_with(it)))
        }
        "principal.builder.class" => !value.ends_with(".DefaultKafkaPrincipalBuilder"),
        "create.topic.policy.class.name"
        | "alter.config.policy.class.name"
        | "client.quota.callback.class" => true,
        _ if key.ends_with(JAAS) || SAFE_TO_IGNORE.iter().any(|start| key.starts_with(start)) => false,
        _ => key.starts_with("ssl.") || key.starts_with("sasl.") || key.contains(".sasl."),
    }
}
