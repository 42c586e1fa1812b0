//! How nodes authenticate each other: `peer.secret`, and TLS on the peer listener.

use super::listener_security::{ClientAuth, ListenerLookup, SecurityProtocol, TlsConfig, jaas_lines};
use super::listeners::{self, CONTROLLER_LISTENERS, PEER};
use crate::config::error::ConfigError;
use crate::config::explicit::{Entry, ExplicitSettings};
use crate::config::jaas;
use crate::config::schema::principal_mapping::PrincipalRules;
use crate::config::secret::Secret;

const MIN_SECRET_CHARS: usize = 16;
const NO_SECRET: &str = "none";
const PROTOCOL: &str = "security.inter.broker.protocol";

pub fn peer_secrets(explicit: &ExplicitSettings) -> Result<Vec<Option<Secret>>, ConfigError> {
    let own = explicit.get("peer.secret").map(secret).transpose()?;
    let own = own.or_else(|| login_password(explicit, &requested_protocols(explicit).ok()?));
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

/// The password with which Kafka's nodes would log in to each other.
fn login_password(explicit: &ExplicitSettings, requested: &[Requested]) -> Option<Secret> {
    let with_sasl = requested.iter().filter(|it| it.protocol.sasl);
    let mut lines = with_sasl.flat_map(|it| jaas_lines(explicit, it.listener, ""));
    lines.find_map(|line| jaas::option(line, "password").filter(|it| !it.is_empty())).map(Secret)
}

pub fn weak_password_warning(explicit: &ExplicitSettings) -> Option<String> {
    let password = login_password(explicit, &requested_protocols(explicit).ok()?)?;
    (explicit.get("peer.secret").is_none() && password.0.chars().count() < MIN_SECRET_CHARS).then(|| {
        format!(
            "INSECURE: nodes authenticate each other with the password in the JAAS line, which has fewer than {MIN_SECRET_CHARS} characters; give every node a peer.secret"
        )
    })
}

/// A protocol that a setting asks for between nodes.
struct Requested<'a> {
    protocol: SecurityProtocol,
    listener: &'a str,
    cause: &'a Entry,
}

/// The peer listener does the work of Kafka's controller listener and inter-broker listener, so it takes the
/// security settings of both.
fn requested_protocols(explicit: &ExplicitSettings) -> Result<Vec<Requested<'_>>, ConfigError> {
    let mut requested = Vec::new();
    if let Some((listener, cause)) =
        explicit.list(CONTROLLER_LISTENERS).next().zip(explicit.get(CONTROLLER_LISTENERS))
    {
        let protocol = listeners::protocol(explicit, listener)?.unwrap_or_default();
        requested.push(Requested { protocol, listener, cause });
    }
    if let Some(cause) = explicit.non_empty("inter.broker.listener.name") {
        let listener = cause.value.text();
        requested.push(Requested {
            protocol: listeners::known_protocol(explicit, listener, cause)?,
            listener,
            cause,
        });
    }
    if let Some(cause) = explicit.get(PROTOCOL) {
        requested.push(Requested {
            protocol: listeners::protocol_of(cause),
            listener: cause.value.text(),
            cause,
        });
    }
    Ok(requested)
}

pub fn peer_tls(explicit: &ExplicitSettings) -> Result<Option<(TlsConfig, PrincipalRules)>, ConfigError> {
    let (requested, secrets) = (requested_protocols(explicit)?, peer_secrets(explicit)?);
    if let Some(Requested { cause, .. }) =
        requested.iter().find(|it| it.protocol.sasl && secrets[0].is_none())
    {
        return Err(cause.invalid(
            "nodes authenticate to each other with peer.secret, or with the password in this listener's JAAS line; give every node the same one",
        ));
    }
    let Some(&Requested { cause, .. }) = requested.iter().find(|it| it.protocol.tls) else { return Ok(None) };
    let named = requested.iter().filter(|it| it.cause.key != PROTOCOL).map(|it| it.listener);
    let lookup = ListenerLookup { explicit, names: [PEER].into_iter().chain(named).collect(), cause };
    let client_auth = if secrets.contains(&None) { ClientAuth::Required } else { lookup.client_auth() };
    Ok(Some((lookup.tls(client_auth, true)?, lookup.principal_rules())))
}
