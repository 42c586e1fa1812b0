//! A client's TLS and SASL settings, in a `.properties` file written for Java's client or for librdkafka.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::error::{ConfigError, Origin, nearest};
use super::foreign::{self, JAAS};
use super::properties::{self, Property};
use super::protection::{KEYSTORE_ADVICE, Mechanism, Protocol};
use super::security::Secret;
use super::table::{MECHANISMS, PROTOCOLS};
use super::value::Kind;

const KEYS: [&str; 14] = [
    "client.id",
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    JAAS,
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.location",
    "ssl.truststore.location",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClientConfig {
    pub client_id: Option<String>,
    pub uses_tls: bool,
    /// `None` leaves it to the system's authorities.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub checks_host: bool,
    pub speaks_1_2: bool,
    pub login: Option<Login>,
}

struct File<'a> {
    path: &'a Path,
    properties: BTreeMap<String, Property>,
}

impl ClientConfig {
    /// Keys that are not about security are passed over, since such files serve other programs too.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let properties = properties::parse(path, bytes)?.into_iter().map(|it| (it.key.clone(), it)).collect();
        let file = File { path, properties };
        file.check_keys()?;
        let protocol = file.word(&["security.protocol"], PROTOCOLS)?.and_then(|word| Protocol::named(&word));
        let protocol = match (protocol, file.properties.values().find(|it| is_about_security(&it.key))) {
            (None, Some(other)) => {
                return Err(file.invalid(other, "it has no effect without security.protocol"));
            }
            (protocol, _) => protocol.unwrap_or_default(),
        };
        let identity = |key| file.pem(&[key, "ssl.keystore.location"]);
        let identity = match (identity("ssl.certificate.location")?, identity("ssl.key.location")?) {
            (Some(certificate), key) => Some((certificate.clone(), key.unwrap_or(certificate))),
            (None, Some(_)) => return Err(file.lacking("ssl.key.location", "ssl.certificate.location")),
            (None, None) => None,
        };
        Ok(Self {
            client_id: file.text(&["client.id"]).map(str::to_owned),
            uses_tls: protocol.tls,
            ca: file.pem(&["ssl.ca.location", "ssl.truststore.location"])?,
            identity,
            checks_host: file
                .word(&["ssl.endpoint.identification.algorithm"], &["https", "none", ""])?
                .is_none_or(|word| word == "https"),
            speaks_1_2: file.text(&["ssl.enabled.protocols"]).is_none_or(|list| list.contains("TLSv1.2")),
            login: protocol.sasl.then(|| file.login()).transpose()?,
        })
    }
}

fn is_about_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|start| key.starts_with(start))
}

impl File<'_> {
    fn check_keys(&self) -> Result<(), ConfigError> {
        let is_unknown = |it: &&Property| {
            !KEYS.contains(&&*it.key)
                && (it.key.starts_with("security.") || foreign::protects(&it.key, &it.value))
        };
        self.properties.values().filter(|it| is_about_security(&it.key)).find(is_unknown).map_or(
            Ok(()),
            |it| {
                let nearest = nearest(&it.key, KEYS.into_iter().map(str::to_owned));
                Err(ConfigError::Unknown { origin: self.origin(it), key: it.key.clone(), nearest })
            },
        )
    }

    fn login(&self) -> Result<Login, ConfigError> {
        let field = |key: &str, option| {
            let text =
                self.text(&[key]).map(str::to_owned).or_else(|| jaas_option(self.text(&[JAAS])?, option));
            text.ok_or_else(|| self.lacking("security.protocol", key))
        };
        let mechanism = self.word(&["sasl.mechanism", "sasl.mechanisms"], MECHANISMS)?;
        Ok(Login {
            mechanism: mechanism
                .and_then(|name| Mechanism::named(&name))
                .ok_or_else(|| self.lacking("security.protocol", "sasl.mechanism"))?,
            user: field("sasl.username", "username")?,
            password: Secret(field("sasl.password", "password")?),
        })
    }

    fn first(&self, keys: &[&str]) -> Option<&Property> {
        keys.iter().find_map(|key| self.properties.get(*key))
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        self.first(keys).map(|it| &*it.value).filter(|text| !text.is_empty())
    }

    fn word(&self, keys: &[&str], words: &'static [&'static str]) -> Result<Option<String>, ConfigError> {
        let Some(property) = self.first(keys) else { return Ok(None) };
        let word =
            Kind::OneOf(words).parse(&property.value).map_err(|problem| self.invalid(property, problem))?;
        Ok(Some(word.to_string()))
    }

    fn pem(&self, keys: &[&str]) -> Result<Option<PathBuf>, ConfigError> {
        match self.first(keys) {
            Some(it) if [".jks", ".p12", ".pfx"].iter().any(|end| it.value.ends_with(end)) => {
                Err(self.invalid(it, KEYSTORE_ADVICE))
            }
            _ => Ok(self.text(keys).map(PathBuf::from)),
        }
    }

    fn lacking(&self, given: &str, missing: &str) -> ConfigError {
        self.invalid(&self.properties[given], format!("it needs {missing} too"))
    }

    fn invalid(&self, property: &Property, problem: impl ToString) -> ConfigError {
        ConfigError::Invalid {
            origin: self.origin(property),
            key: property.key.clone(),
            problem: problem.to_string(),
        }
    }

    fn origin(&self, property: &Property) -> Origin {
        Origin::File { path: self.path.to_owned(), line: property.line }
    }
}

/// From a line such as `some.LoginModule required username="a" password="b";`.
fn jaas_option(mut rest: &str, wanted: &str) -> Option<String> {
    loop {
        let (before, after) = rest.split_once('=')?;
        let mut chars = after.trim_start().chars();
        let quote = chars.clone().next().filter(|first| matches!(first, '"' | '\''));
        quote.inspect(|_| _ = chars.next());
        let mut value = String::new();
        while let Some(c) =
            chars.next().filter(|&c| quote.map_or(!c.is_whitespace() && c != ';', |quote| c != quote))
        {
            value.push(if c == '\\' { chars.next()? } else { c });
        }
        if before.split_whitespace().last() == Some(wanted) {
            return Some(value);
        }
        rest = chars.as_str();
    }
}
