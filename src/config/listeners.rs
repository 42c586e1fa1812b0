//! The ports: Kafka's named listeners, and those for JSON lines and HTTP.

use super::address::HostPort;
use super::error::{ConfigError, quoted};
use super::protection::{self, Mechanism, Port, Protection, Protocol};
use super::sources::{Entry, Given};
use super::value::items;

const PROTOCOL_MAP: &str = "listener.security.protocol.map";
pub const CONTROLLERS: &str = "controller.listener.names";
/// The names by which `listener.name.NAME.` reaches the ports that Kafka lacks.
pub const PEER: &str = "PEER";
const JSON: &str = "JSON";
const ADMIN: &str = "ADMIN";
const MAX_LISTENERS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In capitals.
    pub name: String,
    /// May be a wildcard, and may have port 0.
    pub address: HostPort,
    /// Never a wildcard.
    pub advertise: Option<HostPort>,
    pub protection: Protection,
    /// Both hold beside the broker's own.
    pub max_connections: usize,
    pub max_connections_per_second: usize,
}

impl Listener {
    fn new(given: &Given, name: &str, address: HostPort, protection: Protection) -> Self {
        let limit = |key| protection::set_for(given, name, key).map_or(usize::MAX, |it| it.value.number());
        Self {
            name: name.to_ascii_uppercase(),
            address,
            advertise: None,
            protection,
            max_connections: limit("max.connections"),
            max_connections_per_second: limit("max.connection.creation.rate"),
        }
    }
}

/// At least one. The flags move the first, and never strip its protection.
pub fn for_clients(given: &Given, warnings: &mut Vec<String>) -> Result<Vec<Listener>, ConfigError> {
    protection::refuse_java_stores(given)?;
    require_known_names(given, warnings)?;
    let default = given.or_default("listeners");
    let named = match given.get("listeners") {
        Some(entry) => named_addresses(given, entry)?,
        None => default.text().split_once("://").into_iter().collect(),
    };
    let mut listeners = Vec::new();
    for (name, address) in named {
        let cause = given.get("listeners").or(given.get(PROTOCOL_MAP));
        let protection = match cause {
            Some(cause) => Port { given, names: vec![name], cause }
                .protection(known_protocol(given, name, cause)?, warnings)?,
            None => Protection::default(),
        };
        let address = match given.get("listeners") {
            Some(entry) => entry.address(address)?,
            None => address.parse().expect("the default listener is well formed"),
        };
        listeners.push(Listener::new(given, name, address, protection));
    }
    if let Some(flag) = given.strongest(&["listen", "listeners"]).filter(|entry| entry.key == "listen") {
        listeners[0].address = flag.address(flag.value.text())?;
    }
    if let Some(entry) = given.get("advertised.listeners") {
        for (name, address) in named_addresses(given, entry)? {
            let listener = listeners.iter_mut().find(|listener| listener.name.eq_ignore_ascii_case(name));
            let listener = listener
                .ok_or_else(|| entry.invalid(format!("listeners has none called {}", quoted(name))))?;
            listener.advertise = advertised(entry, address, &listener.address)?;
        }
    }
    advertise_first(given, &mut listeners[0], warnings)?;
    Ok(listeners)
}

fn advertise_first(
    given: &Given,
    first: &mut Listener,
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let Some(entry) = given.strongest(&["advertise", "advertised.listeners"]) else { return Ok(()) };
    if entry.key == "advertise" {
        first.advertise = advertised(entry, entry.value.text(), &first.address)?;
    }
    if let Some(advertise) = first.advertise.as_ref().filter(|advertise| advertise.port != first.address.port)
        && given.strongest(&["listen", "listeners"]).is_some_and(|listen| listen.outranks(entry))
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

pub fn for_json(
    given: &Given,
    others: &[Listener],
    warnings: &mut Vec<String>,
) -> Result<Option<Listener>, ConfigError> {
    own_port(given, JSON, others, warnings)
}

pub fn for_admin(
    given: &Given,
    others: &[Listener],
    warnings: &mut Vec<String>,
) -> Result<Option<Listener>, ConfigError> {
    let mut admin = own_port(given, ADMIN, others, warnings)?;
    if let Some(Listener { protection: Protection { tls, mechanisms, .. }, .. }) = &mut admin {
        tls.iter_mut().for_each(|tls| tls.admits_probes = true);
        // HTTP's login shows the password, which a listener with SCRAM alone and no TLS never does.
        if !mechanisms.is_empty() && (tls.is_some() || given.get("admin.security.protocol").is_some()) {
            *mechanisms = vec![Mechanism::Plain];
        }
    }
    Ok(admin)
}

/// Without a protocol of its own it is guarded like the best guarded of `others`, so it is no way round them.
fn own_port(
    given: &Given,
    name: &str,
    others: &[Listener],
    warnings: &mut Vec<String>,
) -> Result<Option<Listener>, ConfigError> {
    let key = |rest| format!("{}.{rest}", name.to_ascii_lowercase());
    let Some(cause) = given.non_empty(&key("listen")) else { return Ok(None) };
    let best = others.iter().max_by_key(|it| (it.protection.authenticates(), it.protection.tls.is_some()));
    let Listener { name: best, protection: Protection { tls, mechanisms, .. }, .. } =
        best.expect("there is a listener");
    let (names, protocol) = match given.get(&key("security.protocol")) {
        Some(entry) => (vec![name], protocol_of(entry)),
        None => (vec![name, best], Protocol { sasl: !mechanisms.is_empty(), tls: tls.is_some() }),
    };
    let protection = Port { given, names, cause }.protection(protocol, warnings)?;
    Ok(Some(Listener::new(given, name, cause.address(cause.value.text())?, protection)))
}

/// Where the first of the controller's listeners binds.
pub fn controller_address(given: &Given) -> Result<Option<HostPort>, ConfigError> {
    let Some((controller, entry)) = given.list(CONTROLLERS).next().zip(given.get("listeners")) else {
        return Ok(None);
    };
    let mut named = items(entry.value.text()).filter_map(|item| item.split_once("://"));
    named
        .find(|(name, _)| name.eq_ignore_ascii_case(controller))
        .map(|(_, address)| entry.address(address))
        .transpose()
}

pub fn protocol_of(entry: &Entry) -> Protocol {
    Protocol::named(entry.value.text()).expect("the table allows only protocols")
}

/// A listener that the map leaves out is named for its protocol.
pub fn protocol(given: &Given, listener: &str) -> Result<Option<Protocol>, ConfigError> {
    let mapped = protocol_map(given).find(|(name, _)| name.eq_ignore_ascii_case(listener));
    let Some(((_, word), map)) = mapped.zip(given.get(PROTOCOL_MAP)) else {
        return Ok(Protocol::named(listener));
    };
    let unknown =
        || map.invalid(format!("{} is none of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL", quoted(word)));
    Protocol::named(word).map(Some).ok_or_else(unknown)
}

pub fn known_protocol(given: &Given, listener: &str, cause: &Entry) -> Result<Protocol, ConfigError> {
    protocol(given, listener)?.ok_or_else(|| {
        cause.invalid(format!(
            "the listener {} has no known protocol; map it in {PROTOCOL_MAP}, or name it in {CONTROLLERS}",
            quoted(listener)
        ))
    })
}

fn protocol_map(given: &Given) -> impl Iterator<Item = (&str, &str)> {
    given
        .list(PROTOCOL_MAP)
        .filter_map(|pair| pair.split_once(':'))
        .map(|(name, word)| (name.trim(), word.trim()))
}

/// A slip in a listener's name must not quietly drop what was set for it.
fn require_known_names(given: &Given, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
    let listeners = given.or_default("listeners");
    let bound = items(listeners.text()).filter_map(|item| Some(item.split_once("://")?.0));
    let mapped = protocol_map(given).map(|(name, _)| name);
    let known: Vec<_> =
        bound.chain(mapped).chain(given.list(CONTROLLERS)).chain([JSON, ADMIN, PEER]).collect();
    for entry in given.entries() {
        let Some((name, key)) = protection::for_listener(&entry.key) else { continue };
        let is_it = |known: &str| protection::is_same_listener(known, name);
        if !known.iter().copied().any(is_it) {
            return Err(entry.invalid(format!("there is no listener called {}", quoted(name))));
        }
        if key.starts_with("max.connection") && given.list(CONTROLLERS).chain([PEER]).any(is_it) {
            warnings.push(format!("ignoring {}: the peer port has fixed bounds of its own", entry.key));
        }
    }
    Ok(())
}

/// The names and addresses in a list of `NAME://HOST:PORT`, without the controller's.
fn named_addresses<'a>(given: &Given, entry: &'a Entry) -> Result<Vec<(&'a str, &'a str)>, ConfigError> {
    let mut named: Vec<(&str, &str)> = Vec::new();
    for item in items(entry.value.text()) {
        let (name, address) = item.split_once("://").ok_or_else(|| {
            entry.invalid(format!("{} is not NAME://HOST:PORT, such as PLAINTEXT://:9092", quoted(item)))
        })?;
        if named.iter().any(|(other, _)| other.eq_ignore_ascii_case(name)) {
            return Err(entry.invalid(format!(
                "two listeners are called {}; name them apart, and map both in {PROTOCOL_MAP}",
                quoted(name)
            )));
        }
        if !given.list(CONTROLLERS).any(|controller| controller.eq_ignore_ascii_case(name)) {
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
