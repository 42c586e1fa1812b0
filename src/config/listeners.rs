//! Maps Kafka's named listeners onto the one address that ringlane binds and the one it advertises.

use super::address::HostPort;
use super::error::{ConfigError, quoted};
use super::sources::{Entry, Given};
use super::value::items;

const PLAINTEXT: &str = "PLAINTEXT";
const PROTECTED: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];
const PROTOCOL_MAP: &str = "listener.security.protocol.map";

/// The address to listen on, and the one to advertise.
pub fn addresses(
    given: &Given,
    warnings: &mut Vec<String>,
) -> Result<(HostPort, Option<HostPort>), ConfigError> {
    require_plaintext(given)?;
    let listen_entry = given.strongest(&["listen", "listeners"]);
    let listen = match listen_entry {
        Some(entry) => parse(entry, client_address(given, entry)?)?,
        None => default_listen(given),
    };
    let Some(entry) = given.strongest(&["advertise", "advertised.listeners"]) else {
        return Ok((listen, None));
    };
    let text = client_address(given, entry)?;
    let advertise = parse(entry, text)?;
    // Kafka's way to say "this machine, on the port it listens on".
    if text.starts_with(':') && advertise.port == listen.port {
        return Ok((listen, None));
    }
    if advertise.is_wildcard() || advertise.port == 0 {
        return Err(entry
            .invalid(format!("clients cannot connect to {advertise}; give a host and port they can reach")));
    }
    if advertise.port != listen.port && listen_entry.is_some_and(|listen| listen.outranks(entry)) {
        warnings.push(format!(
            "listening on {listen}, but {} still sends clients to {advertise}; --advertise changes that",
            entry.origin
        ));
    }
    Ok((listen, Some(advertise)))
}

/// Where the first of the controller's listeners binds.
pub fn controller_address(given: &Given) -> Result<Option<HostPort>, ConfigError> {
    let Some(controller) = list(given, "controller.listener.names").next() else { return Ok(None) };
    if PROTECTED.contains(&protocol(given, controller).to_ascii_uppercase().as_str())
        && let Some(entry) = given.strongest(&[PROTOCOL_MAP, "controller.listener.names"])
    {
        return Err(entry.insecure());
    }
    let Some(entry) = given.get("listeners") else { return Ok(None) };
    let mut named = items(entry.value.text()).filter_map(|item| item.split_once("://"));
    named
        .find(|(name, _)| name.eq_ignore_ascii_case(controller))
        .map(|(_, address)| parse(entry, address))
        .transpose()
}

fn default_listen(given: &Given) -> HostPort {
    let listener = given.or_default("listeners");
    let address = listener.text().split_once("://").and_then(|(_, address)| address.parse().ok());
    address.expect("the default listener is well formed")
}

pub fn parse(entry: &Entry, address: &str) -> Result<HostPort, ConfigError> {
    address.parse().map_err(|error| entry.invalid(error))
}

/// Also where a flag replaces the address: moving a listener must not strip its protection.
fn require_plaintext(given: &Given) -> Result<(), ConfigError> {
    for entry in ["listeners", "advertised.listeners"].iter().filter_map(|key| given.get(key)) {
        for (name, _) in client_listeners(given, entry)? {
            let protocol = protocol(given, name).to_ascii_uppercase();
            if PROTECTED.contains(&protocol.as_str()) {
                return Err(entry.insecure());
            }
            if protocol != PLAINTEXT {
                return Err(entry.invalid(format!(
                    "the listener {} has no known protocol; map it in {PROTOCOL_MAP}, \
                     or name it in controller.listener.names",
                    quoted(name)
                )));
            }
        }
    }
    match given.get(PROTOCOL_MAP) {
        Some(map) if !protocol(given, PLAINTEXT).eq_ignore_ascii_case(PLAINTEXT) => Err(map.insecure()),
        _ => Ok(()),
    }
}

/// A listener that the map leaves out is named for its protocol.
fn protocol<'a>(given: &'a Given, listener: &'a str) -> &'a str {
    list(given, PROTOCOL_MAP)
        .filter_map(|pair| pair.split_once(':'))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(listener))
        .map_or(listener, |(_, protocol)| protocol.trim())
}

fn client_address<'a>(given: &Given, entry: &'a Entry) -> Result<&'a str, ConfigError> {
    if !entry.key.ends_with("listeners") {
        return Ok(entry.value.text());
    }
    match client_listeners(given, entry)?[..] {
        [(_, address)] => Ok(address),
        ref others => Err(entry.invalid(format!(
            "ringlane takes exactly one listener for clients, and this has {}",
            others.len()
        ))),
    }
}

/// Names and addresses, without the controller's.
fn client_listeners<'a>(given: &Given, entry: &'a Entry) -> Result<Vec<(&'a str, &'a str)>, ConfigError> {
    let mut listeners = Vec::new();
    for item in items(entry.value.text()) {
        let (name, address) = item.split_once("://").ok_or_else(|| {
            entry.invalid(format!("{} is not NAME://HOST:PORT, such as PLAINTEXT://:9092", quoted(item)))
        })?;
        if !list(given, "controller.listener.names").any(|controller| controller.eq_ignore_ascii_case(name)) {
            listeners.push((name, address));
        }
    }
    Ok(listeners)
}

fn list<'a>(given: &'a Given, key: &str) -> impl Iterator<Item = &'a str> {
    items(given.get(key).map_or("", |entry| entry.value.text()))
}
