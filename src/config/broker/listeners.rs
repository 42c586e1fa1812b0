//! Builds the listeners from the settings: Kafka's named listeners, and those for JSON lines and HTTP.

use super::listener_security::{self, ListenerLookup, ListenerSecurity, SaslMechanism, SecurityProtocol};
use crate::config::address::HostPort;
use crate::config::error::{ConfigError, Errors, Origin, quoted};
use crate::config::explicit::{Entry, ExplicitSettings};
use crate::config::schema::listener_keys::{is_same_listener, split_listener_key};
use crate::config::schema::value::items;

const PROTOCOL_MAP: &str = "listener.security.protocol.map";
pub const ROLES: &str = "process.roles";
pub const CONTROLLER_LISTENERS: &str = "controller.listener.names";
/// These are the names in `listener.name.NAME.` of the listeners that Kafka lacks.
pub const PEER: &str = "PEER";
const JSON: &str = "JSON";
const ADMIN: &str = "ADMIN";
const REGISTRY: &str = "REGISTRY";
const MAX_LISTENERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerConfig {
    /// In upper case.
    pub name: String,
    /// May be a wildcard, and may have port 0.
    pub address: HostPort,
    /// Never a wildcard.
    pub advertise: Option<HostPort>,
    pub security: ListenerSecurity,
    pub limits: ConnectionLimits,
    /// Whether any free port will do if the address is in use.
    pub is_port_optional: bool,
}

/// One listener's limits, which apply in addition to the broker-wide ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionLimits {
    pub open: usize,
    pub per_second: usize,
}

impl ListenerConfig {
    fn new(explicit: &ExplicitSettings, name: &str, address: HostPort, security: ListenerSecurity) -> Self {
        let limit = |key| {
            listener_security::listener_override(explicit, name, key)
                .map_or(usize::MAX, |it| it.value.number())
        };
        Self {
            name: name.to_ascii_uppercase(),
            address,
            advertise: None,
            is_port_optional: false,
            security,
            limits: ConnectionLimits {
                open: limit("max.connections"),
                per_second: limit("max.connection.creation.rate"),
            },
        }
    }
}

/// Returns at least one listener. `--listen` and `--advertise` change the first one's addresses, but never
/// its security settings.
pub fn kafka_listeners(
    explicit: &ExplicitSettings,
    errors: &mut Errors,
    warnings: &mut Vec<String>,
) -> Option<Vec<ListenerConfig>> {
    check_overrides(explicit, errors, warnings);
    let default = explicit.or_default("listeners");
    let named = match explicit.get("listeners") {
        Some(entry) => errors.note(named_addresses(explicit, entry))?,
        None => default.text().split_once("://").into_iter().collect(),
    };
    let listeners = named.into_iter().map(|named| errors.note(kafka_listener(explicit, named, warnings)));
    let mut listeners = listeners.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
    errors.note(place_listeners(explicit, &mut listeners, warnings));
    Some(listeners)
}

fn kafka_listener(
    explicit: &ExplicitSettings,
    (name, address): (&str, &str),
    warnings: &mut Vec<String>,
) -> Result<ListenerConfig, ConfigError> {
    let security = match explicit.get("listeners").or(explicit.get(PROTOCOL_MAP)) {
        Some(cause) => {
            let protocol = match is_for_controller(explicit, name) {
                true => protocol(explicit, name)?.unwrap_or_default(),
                false => known_protocol(explicit, name, cause)?,
            };
            ListenerLookup { explicit, names: vec![name], cause }.security(protocol, warnings)?
        }
        None => ListenerSecurity::default(),
    };
    let address = match explicit.get("listeners") {
        Some(entry) => entry.address(address)?,
        None => address.parse().expect("the default listener is well formed"),
    };
    Ok(ListenerConfig::new(explicit, name, address, security))
}

/// Applies `--listen`, and the advertised addresses.
fn place_listeners(
    explicit: &ExplicitSettings,
    listeners: &mut [ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    if let Some(flag) =
        explicit.highest_precedence(&["listen", "listeners"]).filter(|entry| entry.key == "listen")
    {
        listeners[0].address = flag.address(flag.value.text())?;
    }
    if let Some(entry) = explicit.non_empty("advertised.listeners").filter(|_| has_role(explicit, "broker")) {
        let is_outdated = explicit.get("listeners").is_some_and(|listeners| listeners.outranks(entry));
        for (name, address) in named_addresses(explicit, entry)? {
            match listeners.iter_mut().find(|listener| listener.name.eq_ignore_ascii_case(name)) {
                Some(listener) => listener.advertise = advertised(entry, address, &listener.address)?,
                None if is_outdated => {}
                None => {
                    return Err(entry.invalid(format!("listeners has no listener called {}", quoted(name))));
                }
            }
        }
    }
    advertise_first(explicit, &mut listeners[0], warnings)
}

pub fn has_role(explicit: &ExplicitSettings, role: &str) -> bool {
    items(explicit.or_default(ROLES).text()).any(|listed| listed == role)
}

fn is_for_controller(explicit: &ExplicitSettings, name: &str) -> bool {
    explicit.list(CONTROLLER_LISTENERS).any(|controller| controller.eq_ignore_ascii_case(name))
}

fn advertise_first(
    explicit: &ExplicitSettings,
    first: &mut ListenerConfig,
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let Some(entry) = explicit.highest_precedence(&["advertise", "advertised.listeners"]) else {
        return Ok(());
    };
    if entry.key == "advertise" {
        first.advertise = advertised(entry, entry.value.text(), &first.address)?;
    }
    if let Some(advertise) = first.advertise.as_ref().filter(|advertise| advertise.port != first.address.port)
        && explicit.highest_precedence(&["listen", "listeners"]).is_some_and(|listen| listen.outranks(entry))
    {
        warnings.push(format!(
            "listening on {}, but {} still sends clients to {advertise}; --advertise changes that",
            first.address, entry.origin
        ));
    }
    Ok(())
}

fn advertised(entry: &Entry, text: &str, bound: &HostPort) -> Result<Option<HostPort>, ConfigError> {
    let address = entry.address(text)?;
    // Kafka's way to say "this machine, on the port it listens on".
    if text.starts_with(':') && address.port == bound.port {
        return Ok(None);
    }
    if !address.is_connectable() {
        return Err(entry
            .invalid(format!("clients cannot connect to {address}; give a host and port they can reach")));
    }
    Ok(Some(address))
}

pub fn json_listener(
    explicit: &ExplicitSettings,
    others: &[ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<Option<ListenerConfig>, ConfigError> {
    non_kafka_listener(explicit, JSON, others, warnings)
}

pub fn admin_listener(
    explicit: &ExplicitSettings,
    others: &[ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<Option<ListenerConfig>, ConfigError> {
    let mut admin = http_listener(explicit, ADMIN, others, warnings)?;
    admin.iter_mut().flat_map(|it| &mut it.security.tls).for_each(|tls| tls.allows_probes = true);
    Ok(admin)
}

pub fn registry_listener(
    explicit: &ExplicitSettings,
    others: &[ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<Option<ListenerConfig>, ConfigError> {
    http_listener(explicit, REGISTRY, others, warnings)
}

fn http_listener(
    explicit: &ExplicitSettings,
    name: &str,
    others: &[ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<Option<ListenerConfig>, ConfigError> {
    let mut listener = non_kafka_listener(explicit, name, others, warnings)?;
    if let Some(ListenerConfig { security: ListenerSecurity { tls, mechanisms, .. }, .. }) = &mut listener {
        // HTTP basic authentication sends the password itself. So it is not turned on by inheriting from a
        // listener without TLS, which may allow only SCRAM.
        let has_own_protocol =
            explicit.get(&format!("{}.security.protocol", name.to_ascii_lowercase())).is_some();
        if !mechanisms.is_empty() && (tls.is_some() || has_own_protocol) {
            let has_passwords = mechanisms.iter().any(|&it| it != SaslMechanism::OAuthBearer);
            mechanisms.retain(|&it| it == SaslMechanism::OAuthBearer);
            mechanisms.extend(has_passwords.then_some(SaslMechanism::Plain));
        }
    }
    Ok(listener)
}

/// Builds a listener that Kafka lacks. Unless it has its own `security.protocol`, it takes the security
/// settings of the most secure of `others`, so that it cannot be used to bypass them.
fn non_kafka_listener(
    explicit: &ExplicitSettings,
    name: &str,
    others: &[ListenerConfig],
    warnings: &mut Vec<String>,
) -> Result<Option<ListenerConfig>, ConfigError> {
    let key = |rest| format!("{}.{rest}", name.to_ascii_lowercase());
    let Some(cause) = explicit.non_empty(&key("listen")) else { return Ok(None) };
    let most_secure = others.iter().max_by_key(|it| (it.security.authenticates(), it.security.tls.is_some()));
    let ListenerConfig { name: most_secure, security: ListenerSecurity { tls, mechanisms, .. }, .. } =
        most_secure.expect("there is a listener");
    let (names, protocol) = match explicit.get(&key("security.protocol")) {
        Some(entry) => (vec![name], protocol_of(entry)),
        None => {
            // What is set for a Kafka listener of the same name must not weaken this one.
            let own = Some(name).filter(|name| others.iter().all(|it| !is_same_listener(&it.name, name)));
            (
                own.into_iter().chain([&**most_secure]).collect(),
                SecurityProtocol { sasl: !mechanisms.is_empty(), tls: tls.is_some() },
            )
        }
    };
    let security = ListenerLookup { explicit, names, cause }.security(protocol, warnings)?;
    let listener = ListenerConfig::new(explicit, name, cause.address(cause.value.text())?, security);
    Ok(Some(ListenerConfig { is_port_optional: cause.origin == Origin::Dev, ..listener }))
}

/// The address of the controller's first listener in the list that `key` names.
pub fn controller_address(explicit: &ExplicitSettings, key: &str) -> Result<Option<HostPort>, ConfigError> {
    let Some((controller, entry)) = explicit.list(CONTROLLER_LISTENERS).next().zip(explicit.get(key)) else {
        return Ok(None);
    };
    let mut named = items(entry.value.text()).filter_map(|item| item.split_once("://"));
    named
        .find(|(name, _)| name.eq_ignore_ascii_case(controller))
        .map(|(_, address)| entry.address(address))
        .transpose()
}

pub fn protocol_of(entry: &Entry) -> SecurityProtocol {
    SecurityProtocol::named(entry.value.text()).expect("the table allows only protocols")
}

/// A listener that is not in `listener.security.protocol.map` takes its name as its protocol.
pub fn protocol(
    explicit: &ExplicitSettings,
    listener: &str,
) -> Result<Option<SecurityProtocol>, ConfigError> {
    let mapped = protocol_map(explicit).find(|(name, _)| name.eq_ignore_ascii_case(listener));
    let Some(((_, word), map)) = mapped.zip(explicit.get(PROTOCOL_MAP)) else {
        return Ok(SecurityProtocol::named(listener));
    };
    let unknown =
        || map.invalid(format!("{} is none of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL", quoted(word)));
    SecurityProtocol::named(word).map(Some).ok_or_else(unknown)
}

pub fn known_protocol(
    explicit: &ExplicitSettings,
    listener: &str,
    cause: &Entry,
) -> Result<SecurityProtocol, ConfigError> {
    protocol(explicit, listener)?.ok_or_else(|| {
        cause.invalid(format!(
            "the listener {} has no known protocol; map it in {PROTOCOL_MAP}, or name it in \
             {CONTROLLER_LISTENERS}",
            quoted(listener)
        ))
    })
}

fn protocol_map(explicit: &ExplicitSettings) -> impl Iterator<Item = (&str, &str)> {
    explicit
        .list(PROTOCOL_MAP)
        .filter_map(|pair| pair.split_once(':'))
        .map(|(name, word)| (name.trim(), word.trim()))
}

/// A typo in a listener's name must not silently discard the settings for that listener.
fn check_overrides(explicit: &ExplicitSettings, errors: &mut Errors, warnings: &mut Vec<String>) {
    let listeners = explicit.or_default("listeners");
    let bound = items(listeners.text()).filter_map(|item| Some(item.split_once("://")?.0));
    let mapped = protocol_map(explicit).map(|(name, _)| name);
    let known: Vec<_> = bound
        .chain(mapped)
        .chain(explicit.list(CONTROLLER_LISTENERS))
        .chain([JSON, ADMIN, REGISTRY, PEER])
        .collect();
    for entry in explicit.entries() {
        let Some((name, key)) = split_listener_key(&entry.key) else { continue };
        let is_this_listener = |known: &str| is_same_listener(known, name);
        if !known.iter().copied().any(is_this_listener) {
            errors.push(entry.invalid(format!("there is no listener called {}", quoted(name))));
        }
        if key.starts_with("max.connection")
            && explicit.list(CONTROLLER_LISTENERS).chain([PEER]).any(is_this_listener)
        {
            warnings.push(format!("ignoring {}: the peer listener has fixed connection limits", entry.key));
        }
    }
}

/// The names and addresses in a list of `NAME://HOST:PORT`. A broker's are without the controller's.
fn named_addresses<'a>(
    explicit: &ExplicitSettings,
    entry: &'a Entry,
) -> Result<Vec<(&'a str, &'a str)>, ConfigError> {
    let mut named: Vec<(&str, &str)> = Vec::new();
    for item in items(entry.value.text()) {
        let (name, address) = item.split_once("://").ok_or_else(|| {
            entry.invalid(format!("{} is not NAME://HOST:PORT, such as PLAINTEXT://:9092", quoted(item)))
        })?;
        if named.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
            return Err(entry.invalid(format!(
                "two listeners are called {}; give them different names, and map both in {PROTOCOL_MAP}",
                quoted(name)
            )));
        }
        if !is_for_controller(explicit, name) || !has_role(explicit, "broker") {
            named.push((name, address));
        }
    }
    if !(1..=MAX_LISTENERS).contains(&named.len()) {
        return Err(entry.invalid(format!(
            "clients need from 1 to {MAX_LISTENERS} listeners, and this has {}",
            named.len()
        )));
    }
    Ok(named)
}
