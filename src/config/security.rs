//! Who may do what, and how the nodes know each other.

use std::collections::BTreeSet;
use std::fmt;

use super::error::{ConfigError, quoted};
use super::foreign::JAAS;
use super::listeners::{self, CONTROLLERS, PEER};
use super::principals::PrincipalRules;
use super::protection::{ClientAuth, Port, Tls};
use super::sources::{Entry, Given};

const AUTHORIZERS: [&str; 2] =
    ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];
const MIN_SECRET_CHARS: usize = 16;
const NO_SECRET: &str = "none";

/// Text that cannot be printed by mistake.
#[derive(Clone, PartialEq, Eq, serde::Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Authorizer {
    pub is_on: bool,
    pub super_users: BTreeSet<String>,
    pub allows_without_acl: bool,
}

impl Authorizer {
    pub(super) fn from_given(given: &Given, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let class = given.non_empty("authorizer.class.name");
        let is_kafkas = |name: &str| {
            AUTHORIZERS.iter().any(|known| *known == name || known.ends_with(&format!(".{name}")))
        };
        if let Some(entry) = class.filter(|entry| !is_kafkas(entry.value.text())) {
            return Err(entry.insecure());
        }
        let mut super_users = BTreeSet::new();
        if let Some(entry) = given.get("super.users") {
            for user in entry.value.text().split(';').map(str::trim).filter(|user| !user.is_empty()) {
                if !user.starts_with("User:") || user.contains(",User:") || user.contains(", User:") {
                    return Err(entry.invalid(format!(
                        "{} is not User:NAME; put semicolons between several",
                        quoted(user)
                    )));
                }
                super_users.insert(user.to_owned());
            }
        }
        if class.is_none() && !super_users.is_empty() {
            warnings.push("super.users is set, but without authorizer.class.name=StandardAuthorizer everyone may do everything".to_owned());
        }
        if given.entries().any(|entry| entry.key.ends_with(JAAS) && entry.value.text().contains("user_")) {
            warnings.push(format!("the users in {JAAS} are not read; make them with `ringlane user add`"));
        }
        let allows_without_acl = given.or_default("allow.everyone.if.no.acl.found").is_true();
        Ok(Self { is_on: class.is_some(), super_users, allows_without_acl })
    }
}

pub fn peer_secrets(given: &Given) -> Result<Vec<Option<Secret>>, ConfigError> {
    let own = given.get("peer.secret").map(secret).transpose()?;
    Ok(match given.non_empty("peer.secret.previous") {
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

/// The peer port carries what Kafka's controller and inter-broker listeners do, so it has the protection of both.
pub fn peer_tls(given: &Given) -> Result<Option<(Tls, PrincipalRules)>, ConfigError> {
    let (mut names, mut asked) = (vec![PEER], Vec::new());
    if let Some((name, entry)) = given.list(CONTROLLERS).next().zip(given.get(CONTROLLERS)) {
        names.push(name);
        asked.push((listeners::protocol(given, name)?.unwrap_or_default(), entry));
    }
    if let Some(entry) = given.non_empty("inter.broker.listener.name") {
        names.push(entry.value.text());
        asked.push((listeners::known_protocol(given, entry.value.text(), entry)?, entry));
    }
    asked.extend(
        given.get("security.inter.broker.protocol").map(|entry| (listeners::protocol_of(entry), entry)),
    );
    let has_secret = given.get("peer.secret").is_some();
    if let Some((_, entry)) = asked.iter().find(|(protocol, _)| protocol.sasl && !has_secret) {
        return Err(
            entry.invalid("nodes log in to each other with peer.secret; give every node the same one")
        );
    }
    let Some((_, cause)) = asked.into_iter().find(|(protocol, _)| protocol.tls) else { return Ok(None) };
    let port = Port { given, names, cause };
    let client_auth =
        if peer_secrets(given)?.contains(&None) { ClientAuth::Required } else { port.client_auth() };
    Ok(Some((port.tls(client_auth, true)?, port.principal_rules())))
}
