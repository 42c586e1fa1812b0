//! What guards one port: TLS, a login, both or neither.

use std::path::PathBuf;

use super::error::{ConfigError, quoted};
use super::principals::{self, PrincipalRules};
use super::sources::{Entry, Given};
use super::table::PROTOCOLS;
use super::value::{Value, items};

pub const KEYSTORE_ADVICE: &str = "ringlane reads PEM files, and no Java or PKCS#12 stores. Convert it with \
    `keytool -importkeystore -srckeystore STORE -destkeystore store.p12 -deststoretype PKCS12` and \
    `openssl pkcs12 -in store.p12 -nodes -out store.pem`, and name that file in its place";

pub const LOGIN_LIFETIME: &str = "connections.max.reauth.ms";
/// For one mechanism of one listener, in the order of [`Mechanism`].
pub const LOGIN_LIFETIMES: [&str; 3] = [
    "scram-sha-256.connections.max.reauth.ms",
    "scram-sha-512.connections.max.reauth.ms",
    "plain.connections.max.reauth.ms",
];

/// These may follow `listener.name.NAME.` too, and then hold for that listener alone.
const PER_LISTENER: [&str; 13] = [
    LOGIN_LIFETIME,
    "max.connection.creation.rate",
    "max.connections",
    principals::RULES,
    "sasl.enabled.mechanisms",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.truststore.location",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Protocol {
    pub sasl: bool,
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mechanism {
    ScramSha256,
    ScramSha512,
    Plain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Always given where the other side's certificate is checked.
    pub ca: Option<PathBuf>,
    pub client_auth: ClientAuth,
    /// Whether a client without the required certificate is left for the port itself to refuse.
    pub admits_probes: bool,
    pub speaks_1_2: bool,
    pub speaks_1_3: bool,
    pub checks_host: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    pub tls: Option<Tls>,
    /// Empty where nobody logs in.
    pub mechanisms: Vec<Mechanism>,
    /// For each [`Mechanism`]; 0 means for as long as the connection.
    pub login_lifetimes_ms: [u64; 3],
    pub principal_rules: PrincipalRules,
}

impl Protocol {
    pub fn named(name: &str) -> Option<Self> {
        let name = PROTOCOLS.iter().find(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self { sasl: name.starts_with("SASL"), tls: name.ends_with("SSL") })
    }
}

impl Mechanism {
    pub fn named(name: &str) -> Option<Self> {
        [Self::ScramSha256, Self::ScramSha512, Self::Plain].into_iter().find(|known| known.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Plain => "PLAIN",
        }
    }
}

impl Protection {
    /// Whether a stranger is kept out.
    pub fn authenticates(&self) -> bool {
        !self.mechanisms.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }
}

/// Splits `listener.name.NAME.KEY` into the name and the key, if that key may be set for one listener.
pub fn for_listener(key: &str) -> Option<(&str, &'static str)> {
    let rest = key.strip_prefix("listener.name.")?;
    // A variable's name has no dashes.
    let before = |key: &str| rest.strip_suffix(key).or_else(|| rest.strip_suffix(&key.replace('-', ".")));
    let split = |key| Some((before(key)?.strip_suffix('.')?, key));
    let is_for_other_mechanism = |name: &str| name.ends_with(".oauthbearer") || name.ends_with(".gssapi");
    LOGIN_LIFETIMES
        .into_iter()
        .chain(PER_LISTENER)
        .find_map(split)
        .filter(|(name, _)| !is_for_other_mechanism(name))
}

/// What was set for this listener alone.
pub fn set_for<'a>(given: &'a Given, name: &str, wanted: &str) -> Option<&'a Entry> {
    let is_it = |(listener, key): (&str, &str)| key == wanted && is_same_listener(listener, name);
    let entries = given.entries().filter(|entry| for_listener(&entry.key).is_some_and(is_it));
    entries.max_by_key(|entry| entry.origin.precedence())
}

/// In a name that came from the environment, each `_` has become a dot.
pub fn is_same_listener(one: &str, other: &str) -> bool {
    one.replace('_', ".").eq_ignore_ascii_case(&other.replace('_', "."))
}

pub fn refuse_java_stores(given: &Given) -> Result<(), ConfigError> {
    for entry in given.entries() {
        let Some(store) = entry.key.strip_suffix("store.location").filter(|_| entry.key.contains("ssl."))
        else {
            continue;
        };
        if !entry.key.starts_with("zookeeper.")
            && is_java_store(entry.value.text(), &format!("{store}store.type"), given)
        {
            return Err(entry.invalid(KEYSTORE_ADVICE));
        }
    }
    Ok(())
}

fn is_java_store(path: &str, type_key: &str, given: &Given) -> bool {
    let is_pem = given.get(type_key).is_some_and(|kind| kind.value.text().eq_ignore_ascii_case("PEM"));
    !(is_pem || path.is_empty() || path.ends_with(".pem") || path.ends_with(".crt"))
}

/// The settings as one port sees them.
pub struct Port<'a> {
    pub given: &'a Given,
    /// Whose overrides count, the strongest first.
    pub names: Vec<&'a str>,
    /// What asked for the protocol, and is blamed if something is missing for it.
    pub cause: &'a Entry,
}

impl Port<'_> {
    pub fn protection(
        &self,
        protocol: Protocol,
        warnings: &mut Vec<String>,
    ) -> Result<Protection, ConfigError> {
        let mut client_auth = self.client_auth();
        if protocol.sasl
            && protocol.tls
            && client_auth != ClientAuth::None
            && self.own("ssl.client.auth").is_none()
        {
            client_auth = ClientAuth::None;
            warnings.push(format!(
                "as in Kafka, ssl.client.auth does not hold for a SASL_SSL port; listener.name.{}.ssl.client.auth does",
                self.names[0].to_ascii_lowercase()
            ));
        }
        let mechanisms = self.value("sasl.enabled.mechanisms");
        Ok(Protection {
            tls: protocol.tls.then(|| self.tls(client_auth, false)).transpose()?,
            mechanisms: items(mechanisms.text())
                .filter(|_| protocol.sasl)
                .filter_map(Mechanism::named)
                .collect(),
            login_lifetimes_ms: LOGIN_LIFETIMES.map(|key| {
                self.own(key).map_or_else(|| self.value(LOGIN_LIFETIME), |it| it.value.clone()).number()
            }),
            principal_rules: self.principal_rules(),
        })
    }

    pub fn principal_rules(&self) -> PrincipalRules {
        PrincipalRules::parse(self.value(principals::RULES).text()).expect("they were checked")
    }

    pub fn client_auth(&self) -> ClientAuth {
        match self.value("ssl.client.auth").text() {
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        }
    }

    /// `calls_out`: the node also connects to such ports, and checks their certificates.
    pub fn tls(&self, client_auth: ClientAuth, calls_out: bool) -> Result<Tls, ConfigError> {
        let lacking = |what: &str| {
            self.cause.invalid(format!("TLS on the port {} needs {what}", quoted(self.names[0])))
        };
        let own_file = |key| self.file([key, "ssl.keystore.location"]).ok_or_else(|| lacking(key));
        let versions = self.value("ssl.enabled.protocols");
        let speaks = |wanted| items(versions.text()).any(|version| version == wanted);
        let tls = Tls {
            certificate: own_file("ssl.certificate.location")?,
            key: own_file("ssl.key.location")?,
            ca: self.file(["ssl.ca.location", "ssl.truststore.location"]),
            client_auth,
            admits_probes: false,
            speaks_1_2: speaks("TLSv1.2"),
            speaks_1_3: speaks("TLSv1.3"),
            checks_host: self.value("ssl.endpoint.identification.algorithm").text() == "https",
        };
        if tls.ca.is_none() && (calls_out || client_auth != ClientAuth::None) {
            return Err(lacking("ssl.ca.location, to check the other side's certificate"));
        }
        if !tls.speaks_1_2 && !tls.speaks_1_3 {
            return Err(lacking("TLSv1.2 or TLSv1.3 in ssl.enabled.protocols"));
        }
        Ok(tls)
    }

    /// What was set for this port alone.
    fn own(&self, wanted: &str) -> Option<&Entry> {
        self.names.iter().find_map(|name| set_for(self.given, name, wanted))
    }

    fn value(&self, key: &str) -> Value {
        self.own(key).map_or_else(|| self.given.or_default(key), |entry| entry.value.clone())
    }

    fn file(&self, keys: [&str; 2]) -> Option<PathBuf> {
        let entry = keys.iter().find_map(|key| self.own(key)).or_else(|| self.given.strongest(&keys))?;
        Some(entry.value.text()).filter(|path| !path.is_empty()).map(PathBuf::from)
    }
}
