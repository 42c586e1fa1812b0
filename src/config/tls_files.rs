//! The certificates, keys and CA files that a broker's dynamic settings name for its client listeners.

use std::collections::BTreeMap;
use std::path::Path;

use super::error::{ConfigError, invalid_in_request as invalid};
use super::schema::listener_keys::{is_same_listener, split_listener_key};
use super::{BrokerConfig, ListenerConfig, TlsConfig, TlsSource};

pub(super) const TLS_FILE_KEYS: [&str; 5] = [
    "ssl.keystore.location",
    "ssl.truststore.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.ca.location",
];

/// By listener name, for those whose files are not the ones in the static settings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MovedTlsFiles(BTreeMap<String, TlsConfig>);

impl MovedTlsFiles {
    pub fn tls_of<'a>(&'a self, listener: &'a ListenerConfig) -> Option<&'a TlsConfig> {
        self.0.get(&listener.name).or(listener.security.tls.as_ref())
    }
}

pub fn is_tls_file_key(key: &str) -> bool {
    split_listener_key(key).is_some_and(|(_, key)| TLS_FILE_KEYS.contains(&key))
}

/// Two keys for one file would leave one of them without effect.
pub fn check_one_key_for_each_tls_file(settings: &BTreeMap<String, String>) -> Result<(), ConfigError> {
    for key in settings.keys() {
        let other = match split_listener_key(key) {
            Some((name, "ssl.ca.location")) => format!("listener.name.{name}.ssl.truststore.location"),
            Some((name, "ssl.certificate.location" | "ssl.key.location")) => {
                format!("listener.name.{name}.ssl.keystore.location")
            }
            _ => continue,
        };
        if settings.contains_key(&other) {
            return Err(invalid(key, format!("{other} names the same file, so delete one of the two")));
        }
    }
    Ok(())
}

fn with_file(mut tls: TlsConfig, key: &str, path: &str) -> TlsConfig {
    let moved =
        |old: &TlsSource| TlsSource { password: old.password.clone(), ..TlsSource::file(path.trim()) };
    match key {
        "ssl.keystore.location" => (tls.certificate, tls.key) = (moved(&tls.certificate), moved(&tls.key)),
        "ssl.certificate.location" => tls.certificate = moved(&tls.certificate),
        "ssl.key.location" => tls.key = moved(&tls.key),
        _ => tls.ca = Some(tls.ca.as_ref().map_or(TlsSource::file(path.trim()), moved)),
    }
    tls
}

impl BrokerConfig {
    /// The peer and admin listeners are left out, since they serve before the node has the metadata.
    pub fn moved_tls_files(&self, settings: &BTreeMap<String, String>) -> MovedTlsFiles {
        let moved = self.client_listeners().filter_map(|listener| {
            let (name, original) = (listener.name.to_ascii_lowercase(), listener.security.tls.as_ref()?);
            let files =
                TLS_FILE_KEYS.map(|key| Some((key, settings.get(&format!("listener.name.{name}.{key}"))?)));
            let tls = files
                .into_iter()
                .flatten()
                .fold(original.clone(), |tls, (key, path)| with_file(tls, key, path));
            (tls != *original).then(|| (listener.name.clone(), tls))
        });
        MovedTlsFiles(moved.collect())
    }

    /// Whether this names a file of the static settings. Kafka's tools set such a value to have it read again.
    pub fn is_static_tls_file(&self, key: &str, path: &str) -> bool {
        self.tls_named_in(key).is_some_and(|(tls, key)| with_file(tls.clone(), key, path) == *tls)
    }

    pub fn check_moved_tls_file(&self, key: &str, path: &str) -> Result<(), ConfigError> {
        match self.tls_named_in(key) {
            None => Err(invalid(key, "no listener of that name uses TLS")),
            Some(_) if Path::new(path.trim()).is_relative() => Err(invalid(key, "the path must be absolute")),
            Some(_) => self.check_dynamic_listener_key(key),
        }
    }

    fn tls_named_in(&self, key: &str) -> Option<(&TlsConfig, &'static str)> {
        let (name, key) = split_listener_key(key).filter(|(_, key)| TLS_FILE_KEYS.contains(key))?;
        let listener = self.all_listeners().find(|it| is_same_listener(name, &it.name))?;
        Some((listener.security.tls.as_ref()?, key))
    }
}
