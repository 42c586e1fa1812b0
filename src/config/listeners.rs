//! The ports: Kafka's named listeners, and those for JSON lines and HTTP.

use super::address::HostPort;
use super::error::{ConfigError, quoted};
use super::protection::{self, Port, Protection, Protocol};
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
}

/// At least one. The flags move the first, and never strip its protection.
pub fn for_clients(given: &Given, warnings: &mut Vec<String>) -> Result<Vec<Listener>, ConfigError> {
    protection::refuse_java_stores(given)?;
    require_known_names(given)?;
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
        listeners.push(Listener { name: name.to_ascii_uppercase(), address, advertise: None, protection });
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

/// Without a protocol of its own it is guarded like the best guarded of `others`, so it is no way round them.
pub fn for_json(
    given: &Given,
    others: &[Listener],
    warnings: &mut Vec<String>,
) -> Result<Option<Listener>, ConfigError> {
    let best = others.iter().max_by_key(|it| (it.protection.authenticates(), it.protection.tls.is_some()));
    let best = best.expect("there is a listener");
    let inherited =
        Protocol { sasl: !best.protection.mechanisms.is_empty(), tls: best.protection.tls.is_some() };
    match given.get("json.security.protocol") {
        Some(entry) => own_port(given, "json.listen", vec![JSON], protocol_of(entry), warnings),
        None => own_port(given, "json.listen", vec![JSON, &best.name], inherited, warnings),
    }
}

pub fn for_admin(given: &Given, warnings: &mut Vec<String>) -> Result<Option<Listener>, ConfigError> {
    let protocol = given.get("admin.security.protocol").map(protocol_of).unwrap_or_default();
    own_port(given, "admin.listen", vec![ADMIN], protocol, warnings)
}

fn own_port<'a>(
    given: &'a Given,
    key: &str,
    names: Vec<&'a str>,
    protocol: Protocol,
    warnings: &mut Vec<String>,
) -> Result<Option<Listener>, ConfigError> {
    let Some(cause) = given.non_empty(key) else { return Ok(None) };
    let (name, address) = (names[0].to_owned(), cause.address(cause.value.text())?);
    let protection = Port { given, names, cause }.protection(protocol, warnings)?;
    Ok(Some(Listener { name, address, advertise: None, protection }))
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
fn require_known_names(given: &Given) -> Result<(), ConfigError> {
    let bound = given.list("listeners").filter_map(|item| Some(item.split_once("://")?.0));
    let mapped = protocol_map(given).map(|(name, _)| name);
    let known: Vec<_> =
        bound.chain(mapped).chain(given.list(CONTROLLERS)).chain([JSON, ADMIN, PEER]).collect();
    for entry in given.entries() {
        if let Some((name, _)) = protection::for_listener(&entry.key)
            && !known.iter().any(|known| protection::is_same_listener(known, name))
        {
            return Err(entry.invalid(format!("there is no listener called {}", quoted(name))));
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
