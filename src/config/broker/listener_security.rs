//! The security settings of one listener: TLS, SASL, both or neither.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::oauth::OAuthConfig;
use crate::config::error::{ConfigError, quoted};
use crate::config::explicit::{Entry, ExplicitSettings};
use crate::config::jaas;
use crate::config::schema::kafka_only::JAAS;
use crate::config::schema::listener_keys::{
    REAUTH_KEY, REAUTH_KEYS_BY_MECHANISM, is_same_listener, split_listener_key,
};
use crate::config::schema::principal_mapping::{self, PrincipalRules};
use crate::config::schema::table::PROTOCOLS;
use crate::config::schema::value::{Value, items};
use crate::config::secret::Secret;

/// The passwords of the users that a listener's JAAS line names. They log in with PLAIN.
pub type PlainUsers = Arc<BTreeMap<String, Secret>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecurityProtocol {
    pub sasl: bool,
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SaslMechanism {
    ScramSha256,
    ScramSha512,
    Plain,
    OAuthBearer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

/// Where certificates or a key come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TlsSource {
    /// The file, or the setting that holds `inline`.
    pub name: PathBuf,
    /// PEM text.
    pub inline: Option<Secret>,
    /// For a PKCS#12 file.
    pub password: Option<Secret>,
}

impl TlsSource {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { name: path.into(), inline: None, password: None }
    }

    /// For the setting `key`, which holds either a path or PEM text.
    pub(in crate::config) fn of(key: &str, text: &str, password: Option<&str>) -> Self {
        let password = password.map(|password| Secret(password.to_owned()));
        match key.ends_with(".location") {
            true => Self { password, ..Self::file(text) },
            false => Self { name: key.into(), inline: Some(Secret(text.to_owned())), password },
        }
    }
}

/// The keys that give a certificate, its key and the CA certificates, in descending precedence, and last the
/// key of their password.
pub(in crate::config) const TLS_SOURCE_KEYS: [([&str; 3], &str); 3] = [
    (
        ["ssl.certificate.location", "ssl.keystore.certificate.chain", "ssl.keystore.location"],
        "ssl.keystore.password",
    ),
    (["ssl.key.location", "ssl.keystore.key", "ssl.keystore.location"], "ssl.keystore.password"),
    (
        ["ssl.ca.location", "ssl.truststore.certificates", "ssl.truststore.location"],
        "ssl.truststore.password",
    ),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TlsConfig {
    pub certificate: TlsSource,
    pub key: TlsSource,
    /// Always set if the other side's certificate is verified.
    pub ca: Option<TlsSource>,
    pub client_auth: ClientAuth,
    /// Whether the handshake accepts a client without the required certificate. The listener then rejects the
    /// client itself, which lets it serve health probes.
    pub allows_probes: bool,
    pub allows_tls_1_2: bool,
    pub allows_tls_1_3: bool,
    pub verifies_hostname: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerSecurity {
    pub tls: Option<TlsConfig>,
    /// Empty if the listener does not use SASL.
    pub mechanisms: Vec<SaslMechanism>,
    /// The session lifetime for each [`SaslMechanism`]. 0 means that the session never expires.
    pub session_lifetimes_ms: [u64; 4],
    /// Set if the mechanisms include OAUTHBEARER.
    pub oauth: Option<Arc<OAuthConfig>>,
    pub principal_rules: PrincipalRules,
    pub plain_users: PlainUsers,
}

impl SecurityProtocol {
    pub fn named(name: &str) -> Option<Self> {
        let name = PROTOCOLS.iter().find(|known| known.eq_ignore_ascii_case(name))?;
        Some(Self { sasl: name.starts_with("SASL"), tls: name.ends_with("SSL") })
    }
}

impl SaslMechanism {
    pub fn named(name: &str) -> Option<Self> {
        [Self::ScramSha256, Self::ScramSha512, Self::Plain, Self::OAuthBearer]
            .into_iter()
            .find(|known| known.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::Plain => "PLAIN",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
}

impl ListenerSecurity {
    /// Whether every client must authenticate.
    pub fn authenticates(&self) -> bool {
        !self.mechanisms.is_empty()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required)
    }
}

/// The entry for `listener.name.NAME.KEY`, if there is one.
pub fn listener_override<'a>(explicit: &'a ExplicitSettings, name: &str, wanted: &str) -> Option<&'a Entry> {
    let is_wanted = |(listener, key): (&str, &str)| key == wanted && is_same_listener(listener, name);
    let entries = explicit.entries().filter(|entry| split_listener_key(&entry.key).is_some_and(is_wanted));
    entries.max_by_key(|entry| entry.origin.precedence())
}

/// The JAAS lines of a listener, for the mechanisms whose names start with `mechanism`, and then the line for all
/// listeners.
pub fn jaas_lines<'a>(
    explicit: &'a ExplicitSettings,
    name: &str,
    mechanism: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let start = format!("listener.name.{name}.{mechanism}");
    let is_wanted = move |entry: &&Entry| {
        entry.key.ends_with(JAAS)
            && entry.key.get(..start.len()).is_some_and(|it| is_same_listener(it, &start))
    };
    let mut own: Vec<_> = explicit.entries().filter(is_wanted).collect();
    own.sort_by_key(|entry| std::cmp::Reverse(entry.origin.precedence()));
    own.into_iter().chain(explicit.get(JAAS)).map(|entry| entry.value.text())
}

/// Looks up settings for one listener: first its overrides, then the broker-wide values.
pub struct ListenerLookup<'a> {
    pub explicit: &'a ExplicitSettings,
    /// The listener names whose overrides apply, highest precedence first.
    pub names: Vec<&'a str>,
    /// The setting that selected the protocol. An error about a missing setting points to it.
    pub cause: &'a Entry,
}

impl ListenerLookup<'_> {
    pub fn security(
        &self,
        protocol: SecurityProtocol,
        warnings: &mut Vec<String>,
    ) -> Result<ListenerSecurity, ConfigError> {
        let mut client_auth = self.client_auth();
        if protocol.sasl
            && protocol.tls
            && client_auth != ClientAuth::None
            && self.override_of("ssl.client.auth").is_none()
        {
            client_auth = ClientAuth::None;
            warnings.push(format!(
                "as in Kafka, ssl.client.auth does not apply to a SASL_SSL listener; listener.name.{}.ssl.client.auth does",
                self.names[0].to_ascii_lowercase()
            ));
        }
        let mechanisms = self.value("sasl.enabled.mechanisms");
        let mechanisms: Vec<_> =
            items(mechanisms.text()).filter(|_| protocol.sasl).filter_map(SaslMechanism::named).collect();
        if protocol.sasl && mechanisms.is_empty() {
            return Err(self.cause.invalid(format!(
                "SASL on the listener {} needs a mechanism in sasl.enabled.mechanisms",
                quoted(self.names[0])
            )));
        }
        let has_oauth = mechanisms.contains(&SaslMechanism::OAuthBearer);
        Ok(ListenerSecurity {
            tls: protocol.tls.then(|| self.tls(client_auth, false)).transpose()?,
            mechanisms,
            oauth: has_oauth.then(|| self.oauth(warnings).map(Arc::new)).transpose()?,
            session_lifetimes_ms: REAUTH_KEYS_BY_MECHANISM.map(|key| {
                self.override_of(key).map_or_else(|| self.value(REAUTH_KEY), |it| it.value.clone()).number()
            }),
            principal_rules: self.principal_rules(),
            plain_users: if protocol.sasl { self.plain_users() } else { PlainUsers::default() },
        })
    }

    fn plain_users(&self) -> PlainUsers {
        let name = self.names.last().expect("a listener has a name");
        let line = jaas_lines(self.explicit, name, "plain.sasl.").next().unwrap_or_default();
        let users = jaas::options(line).into_iter().filter(|(_, password)| !password.is_empty());
        let users = users
            .filter_map(|(name, password)| Some((name.strip_prefix("user_")?.to_owned(), Secret(password))));
        Arc::new(users.collect())
    }

    pub fn principal_rules(&self) -> PrincipalRules {
        PrincipalRules::parse(self.value(principal_mapping::MAPPING_RULES_KEY).text())
            .expect("they were checked")
    }

    pub fn client_auth(&self) -> ClientAuth {
        match self.value("ssl.client.auth").text() {
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        }
    }

    /// `is_also_client` says that this node also connects to such listeners, and verifies their certificates.
    pub fn tls(&self, client_auth: ClientAuth, is_also_client: bool) -> Result<TlsConfig, ConfigError> {
        let missing = |what: &str| {
            self.cause.invalid(format!("TLS on the listener {} needs {what}", quoted(self.names[0])))
        };
        let [certificate, key, ca] = TLS_SOURCE_KEYS.map(|(keys, password)| self.tls_source(keys, password));
        let versions = self.value("ssl.enabled.protocols");
        let allows = |wanted| items(versions.text()).any(|version| version == wanted);
        let tls = TlsConfig {
            certificate: certificate.ok_or_else(|| missing("ssl.certificate.location"))?,
            key: key.ok_or_else(|| missing("ssl.key.location"))?,
            ca,
            client_auth,
            allows_probes: false,
            allows_tls_1_2: allows("TLSv1.2"),
            allows_tls_1_3: allows("TLSv1.3"),
            verifies_hostname: self.value("ssl.endpoint.identification.algorithm").text() == "https",
        };
        if tls.ca.is_none() && (is_also_client || client_auth != ClientAuth::None) {
            return Err(missing("ssl.ca.location, to check the other side's certificate"));
        }
        if !tls.allows_tls_1_2 && !tls.allows_tls_1_3 {
            return Err(missing("TLSv1.2 or TLSv1.3 in ssl.enabled.protocols"));
        }
        Ok(tls)
    }

    /// The override of `wanted` for this listener, if there is one.
    pub(super) fn override_of(&self, wanted: &str) -> Option<&Entry> {
        self.names.iter().find_map(|name| listener_override(self.explicit, name, wanted))
    }

    pub(super) fn value(&self, key: &str) -> Value {
        self.override_of(key).map_or_else(|| self.explicit.or_default(key), |entry| entry.value.clone())
    }

    fn tls_source(&self, keys: [&str; 3], password_key: &str) -> Option<TlsSource> {
        let entry = keys
            .iter()
            .find_map(|key| self.override_of(key))
            .or_else(|| self.explicit.highest_precedence(&keys))?;
        let password = self.override_of(password_key).or(self.explicit.get(password_key));
        let text = Some(entry.value.text()).filter(|text| !text.is_empty())?;
        Some(TlsSource::of(&entry.key, text, password.map(|it| it.value.text())))
    }
}
