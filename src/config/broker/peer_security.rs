//! How nodes authenticate each other: `peer.secret`, and TLS on the peer listener.

use super::listener_security::{ClientAuth, ListenerLookup, TlsConfig};
use super::listeners::{self, CONTROLLER_LISTENERS, PEER};
use crate::config::error::ConfigError;
use crate::config::schema::principal_mapping::PrincipalRules;
use crate::config::secret::Secret;
use crate::config::sources::{Entry, ExplicitSettings};

const MIN_SECRET_CHARS: usize = 16;
const NO_SECRET: &str = "none";

pub fn peer_secrets(explicit: &ExplicitSettings) -> Result<Vec<Option<Secret>>, ConfigError> {
    let own = explicit.get("peer.secret").map(secret).transpose()?;
    Ok(match explicit.non_empty("peer.secret.previous") {
        None => vec![own],
        Some(previous) if previous.value.text().eq_ignore_ascii_case(NO_SECRET) => vec![own, None],
        Some(previous) => vec![own, Some(secret(previous)?)],
    })
}

fn secret(entry: &Entry) -> Result<Secret, ConfigError> {
    if entry.value.text().chars().count() < MIN_SECRET_CHARS {
        return Err(entry.invalid(format!(
            "it needs at least {MIN_SECRET_CHARS} characters; `openssl rand -hex 32` makes one"
        )));
    }
    Ok(Secret(entry.value.text().to_owned()))
}

/// The peer listener does the work of Kafka's controller listener and inter-broker listener, so it takes the
/// security settings of both.
pub fn peer_tls(explicit: &ExplicitSettings) -> Result<Option<(TlsConfig, PrincipalRules)>, ConfigError> {
    let (mut names, mut requested) = (vec![PEER], Vec::new());
    if let Some((name, entry)) =
        explicit.list(CONTROLLER_LISTENERS).next().zip(explicit.get(CONTROLLER_LISTENERS))
    {
        names.push(name);
        requested.push((listeners::protocol(explicit, name)?.unwrap_or_default(), entry));
    }
    if let Some(entry) = explicit.non_empty("inter.broker.listener.name") {
        names.push(entry.value.text());
        requested.push((listeners::known_protocol(explicit, entry.value.text(), entry)?, entry));
    }
    requested.extend(
        explicit.get("security.inter.broker.protocol").map(|entry| (listeners::protocol_of(entry), entry)),
    );
    let has_secret = explicit.get("peer.secret").is_some();
    if let Some((_, entry)) = requested.iter().find(|(protocol, _)| protocol.sasl && !has_secret) {
        return Err(
            entry.invalid("nodes authenticate to each other with peer.secret; give every node the same one")
        );
    }
    let Some((_, cause)) = requested.into_iter().find(|(protocol, _)| protocol.tls) else { return Ok(None) };
    let lookup = ListenerLookup { explicit, names, cause };
    let client_auth =
        if peer_secrets(explicit)?.contains(&None) { ClientAuth::Required } else { lookup.client_auth() };
    Ok(Some((lookup.tls(client_auth, true)?, lookup.principal_rules())))
}
