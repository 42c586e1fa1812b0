//! A client's TLS and SASL settings, in a `.properties` file written for Java's client or for librdkafka.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::broker::listener_security::{SaslMechanism, SecurityProtocol, TLS_SOURCE_KEYS, TlsSource};
use super::error::{ConfigError, Origin};
use super::jaas;
use super::properties::{self, Property};
use super::provider_url::ProviderUrl;
use super::schema::kafka_only::{self, JAAS};
use super::schema::table::{MECHANISMS, PROTOCOLS};
use super::schema::value::ValueType;
use super::secret::Secret;
use super::spelling::nearest;

const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const KNOWN_KEYS: [&str; 21] = [
    "client.id",
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.method",
    TOKEN_URL,
    JAAS,
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SaslCredentials {
    Password { mechanism: SaslMechanism, user: String, password: Secret },
    OAuth(OAuthLogin),
}

/// Where a client gets its tokens. For a file, the id and the secret are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OAuthLogin {
    pub url: ProviderUrl,
    /// The CA certificates for `url`. `None` means the system's.
    pub ca: Option<PathBuf>,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
    /// Whether the id and the secret are percent-encoded, which only some providers expect.
    pub is_url_encoded: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ClientConfig {
    pub client_id: Option<String>,
    pub uses_tls: bool,
    /// The CA certificates to trust. `None` means the system's.
    pub ca: Option<TlsSource>,
    /// A certificate and its key.
    pub identity: Option<(TlsSource, TlsSource)>,
    pub verifies_hostname: bool,
    pub allows_tls_1_2: bool,
    pub sasl: Option<SaslCredentials>,
}

struct ClientProperties<'a> {
    path: &'a Path,
    properties: BTreeMap<String, Property>,
}

impl ClientConfig {
    /// Keys that are not about security are ignored, since other programs read such files too.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let properties = properties::parse(path, bytes)?.into_iter().map(|it| (it.key.clone(), it)).collect();
        let file = ClientProperties { path, properties };
        file.check_keys()?;
        let protocol =
            file.one_of(&["security.protocol"], PROTOCOLS)?.and_then(|word| SecurityProtocol::named(&word));
        let protocol = match (protocol, file.properties.values().find(|it| is_about_security(&it.key))) {
            (None, Some(other)) => {
                return Err(file.invalid(other, "it has no effect without security.protocol"));
            }
            (protocol, _) => protocol.unwrap_or_default(),
        };
        let [certificate, key, ca] = TLS_SOURCE_KEYS.map(|(keys, password)| file.tls_source(&keys, password));
        let identity = match (certificate, key) {
            (Some(certificate), key) => Some((certificate.clone(), key.unwrap_or(certificate))),
            (None, Some(_)) => {
                let key = file.first(&TLS_SOURCE_KEYS[1].0).expect("it gave the key");
                return Err(file.missing_key(&key.key, "ssl.certificate.location"));
            }
            (None, None) => None,
        };
        Ok(Self {
            client_id: file.text(&["client.id"]).map(str::to_owned),
            uses_tls: protocol.tls,
            ca,
            identity,
            verifies_hostname: file
                .one_of(&["ssl.endpoint.identification.algorithm"], &["https", "none", ""])?
                .is_none_or(|word| word == "https"),
            allows_tls_1_2: file.text(&["ssl.enabled.protocols"]).is_none_or(|list| list.contains("TLSv1.2")),
            sasl: protocol.sasl.then(|| file.sasl_credentials()).transpose()?,
        })
    }
}

fn is_about_security(key: &str) -> bool {
    ["security.", "ssl.", "sasl."].iter().any(|start| key.starts_with(start))
}

impl ClientProperties<'_> {
    fn check_keys(&self) -> Result<(), ConfigError> {
        let is_unknown = |it: &&Property| {
            !KNOWN_KEYS.contains(&&*it.key)
                && (it.key.starts_with("security.") || kafka_only::is_unsafe_to_ignore(&it.key, &it.value))
        };
        self.properties.values().filter(|it| is_about_security(&it.key)).find(is_unknown).map_or(
            Ok(()),
            |it| {
                let nearest = nearest(&it.key, KNOWN_KEYS.into_iter());
                Err(ConfigError::Unknown { origin: self.origin(it), key: it.key.clone(), nearest })
            },
        )
    }

    fn sasl_credentials(&self) -> Result<SaslCredentials, ConfigError> {
        let mechanism = self.one_of(&["sasl.mechanism", "sasl.mechanisms"], MECHANISMS)?;
        match mechanism.and_then(|name| SaslMechanism::named(&name)) {
            None => Err(self.missing_key("security.protocol", "sasl.mechanism")),
            Some(SaslMechanism::OAuthBearer) => self.oauth_login().map(SaslCredentials::OAuth),
            Some(mechanism) => Ok(SaslCredentials::Password {
                mechanism,
                user: self.required(&["sasl.username"], "username")?,
                password: Secret(self.required(&["sasl.password"], "password")?),
            }),
        }
    }

    fn oauth_login(&self) -> Result<OAuthLogin, ConfigError> {
        let given =
            self.first(&[TOKEN_URL]).ok_or_else(|| self.missing_key("security.protocol", TOKEN_URL))?;
        let url = ProviderUrl::parse(given.value.trim()).map_err(|problem| self.invalid(given, problem))?;
        let credential = |part: &str, option| {
            let keys =
                ["", "credentials.client."].map(|java| format!("sasl.oauthbearer.client.{java}{part}"));
            if matches!(url, ProviderUrl::File(_)) {
                Ok(String::new())
            } else {
                self.required(&[&keys[0], &keys[1]], option)
            }
        };
        Ok(OAuthLogin {
            ca: self.text(&["https.ca.location"]).map(PathBuf::from),
            client_id: credential("id", "clientId")?,
            client_secret: Secret(credential("secret", "clientSecret")?),
            scope: self.text_or_jaas(&["sasl.oauthbearer.scope"], "scope"),
            is_url_encoded: self
                .one_of(&["sasl.oauthbearer.header.urlencode"], &["true", "false"])?
                .is_some_and(|it| it == "true"),
            url,
        })
    }

    fn text_or_jaas(&self, keys: &[&str], option: &str) -> Option<String> {
        self.text(keys).map(str::to_owned).or_else(|| jaas::option(self.text(&[JAAS])?, option))
    }

    fn required(&self, keys: &[&str], jaas_option: &str) -> Result<String, ConfigError> {
        self.text_or_jaas(keys, jaas_option).ok_or_else(|| self.missing_key("security.protocol", keys[0]))
    }

    fn first(&self, keys: &[&str]) -> Option<&Property> {
        keys.iter().find_map(|key| self.properties.get(*key))
    }

    fn text(&self, keys: &[&str]) -> Option<&str> {
        self.first(keys).map(|it| &*it.value).filter(|text| !text.is_empty())
    }

    fn one_of(&self, keys: &[&str], words: &'static [&'static str]) -> Result<Option<String>, ConfigError> {
        let Some(property) = self.first(keys) else { return Ok(None) };
        let word = ValueType::OneOf(words)
            .parse(&property.value)
            .map_err(|problem| self.invalid(property, problem))?;
        Ok(Some(word.to_string()))
    }

    fn tls_source(&self, keys: &[&str], password_key: &str) -> Option<TlsSource> {
        Some(TlsSource::of(&self.first(keys)?.key, self.text(keys)?, self.text(&[password_key])))
    }

    fn missing_key(&self, present: &str, missing: &str) -> ConfigError {
        self.invalid(&self.properties[present], format!("it needs {missing} too"))
    }

    fn invalid(&self, property: &Property, problem: impl ToString) -> ConfigError {
        self.origin(property).invalid(&property.key, problem)
    }

    fn origin(&self, property: &Property) -> Origin {
        Origin::File { path: self.path.to_owned(), line: property.line }
    }
}
