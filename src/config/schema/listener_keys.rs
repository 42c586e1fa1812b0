//! Keys of the form `listener.name.NAME.KEY`, which override a setting for one listener.

use super::principal_mapping;

pub const REAUTH_KEY: &str = "connections.max.reauth.ms";
/// The per-listener keys for each mechanism, in the order of `SaslMechanism`'s variants.
pub const REAUTH_KEYS_BY_MECHANISM: [&str; 4] = [
    "scram-sha-256.connections.max.reauth.ms",
    "scram-sha-512.connections.max.reauth.ms",
    "plain.connections.max.reauth.ms",
    "oauthbearer.connections.max.reauth.ms",
];

/// These keys may also follow `listener.name.NAME.`, and then apply to that listener only.
const PER_LISTENER: [&str; 26] = [
    REAUTH_KEY,
    "max.connection.creation.rate",
    "max.connections",
    principal_mapping::MAPPING_RULES_KEY,
    "https.ca.location",
    "sasl.enabled.mechanisms",
    "sasl.oauthbearer.clock.skew.seconds",
    "sasl.oauthbearer.expected.audience",
    "sasl.oauthbearer.expected.issuer",
    "sasl.oauthbearer.jwks.endpoint.refresh.ms",
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms",
    "sasl.oauthbearer.jwks.endpoint.url",
    "sasl.oauthbearer.sub.claim.name",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
];

/// Splits `listener.name.NAME.KEY` into the name and the key, if that key may be set for one listener.
pub fn split_listener_key(key: &str) -> Option<(&str, &'static str)> {
    let rest = key.strip_prefix("listener.name.")?;
    // A key that came from an environment variable has dots in place of dashes.
    let before = |key: &str| rest.strip_suffix(key).or_else(|| rest.strip_suffix(&key.replace('-', ".")));
    let split = |key| Some((before(key)?.strip_suffix('.')?, key));
    let (name, key) = REAUTH_KEYS_BY_MECHANISM.into_iter().chain(PER_LISTENER).find_map(split)?;
    // Kafka lets a mechanism's name precede its settings.
    match name.strip_suffix(".oauthbearer") {
        Some(name) => key.starts_with("sasl.oauthbearer.").then_some((name, key)),
        None => (!name.ends_with(".gssapi")).then_some((name, key)),
    }
}

/// `KEY` of `listener.name.NAME.KEY`, whether or not it is a setting. Any other key stays as it is.
pub fn without_listener(key: &str) -> &str {
    key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.')).map_or(key, |(_name, key)| key)
}

/// In a name that came from the environment, each `_` and `-` may have become a dot.
pub fn is_same_listener(one: &str, other: &str) -> bool {
    one.replace(['_', '-'], ".").eq_ignore_ascii_case(&other.replace(['_', '-'], "."))
}
