//! Builds rustls's configurations from certificates and keys, for the broker's listeners and for clients.

mod distinguished_name;
mod identity;
mod key_store;
mod trust_store;
mod verifiers;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use distinguished_name::{CertificateUser, DistinguishedName};
use identity::Identity;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use trust_store::TrustStore;
use verifiers::{ClientVerifier, ServerVerifier};

use crate::config::{BrokerConfig, ClientAuth, MovedTlsFiles, TlsConfig, TlsSource};

pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {problem}")]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(source: &TlsSource, problem: impl ToString) -> Self {
        Self { path: source.name.clone(), problem: problem.to_string() }
    }
}

/// The current certificates. A reload replaces them all at once, and open connections keep the old ones.
#[derive(Clone, Default)]
pub struct TlsStore(Arc<ArcSwap<LoadedConfigs>>);

#[derive(Clone, Default)]
struct LoadedConfigs {
    servers: BTreeMap<TlsConfig, Arc<ServerConfig>>,
    /// The configuration for connecting to peers, and the subject of this node's certificate.
    peer_client: Option<(Arc<ClientConfig>, String)>,
    /// When each certificate expires, in seconds since 1970.
    expiries: BTreeMap<PathBuf, u64>,
    moved: MovedTlsFiles,
}

impl TlsStore {
    /// On an error nothing has changed.
    pub fn load(&self, config: &BrokerConfig, moved: &MovedTlsFiles, read: ReadFile) -> Result<(), TlsError> {
        let mut loaded = LoadedConfigs { moved: moved.clone(), ..Default::default() };
        for tls in config.all_listeners().filter_map(|it| moved.tls_of(it)).chain(&config.peer_tls) {
            let (identity, trust_store) = read_files(tls, read)?;
            loaded.expiries.insert(tls.certificate.name.clone(), identity.expires_at);
            if let Some(trust_store) = trust_store.clone().filter(|_| config.peer_tls.as_ref() == Some(tls)) {
                let versions = versions(tls.allows_tls_1_2, tls.allows_tls_1_3);
                loaded.peer_client = Some((
                    build_client_config(trust_store, Some(&identity), tls.verifies_hostname, &versions),
                    identity.subject.clone(),
                ));
            }
            loaded.servers.insert(tls.clone(), build_server_config(tls, &identity, trust_store));
        }
        self.0.store(Arc::new(loaded));
        Ok(())
    }

    /// Loads one listener's files, whatever the state of the others.
    pub fn add(
        &self,
        tls: &TlsConfig,
        moved: &MovedTlsFiles,
        read: ReadFile,
    ) -> Result<Arc<ServerConfig>, TlsError> {
        if let Some(server) = self.server(tls) {
            return Ok(server);
        }
        let (identity, trust_store) = read_files(tls, read)?;
        let server = build_server_config(tls, &identity, trust_store);
        self.0.rcu(|old| {
            let mut new = LoadedConfigs { moved: moved.clone(), ..LoadedConfigs::clone(old) };
            new.servers.insert(tls.clone(), server.clone());
            new.expiries.insert(tls.certificate.name.clone(), identity.expires_at);
            new
        });
        Ok(server)
    }

    /// Reads the files that are in use again.
    pub fn reload(&self, config: &BrokerConfig, read: ReadFile) -> Result<(), TlsError> {
        self.load(config, &self.0.load_full().moved, read)
    }

    /// `None` for files that have moved since the last load.
    pub fn server(&self, tls: &TlsConfig) -> Option<Arc<ServerConfig>> {
        self.0.load().servers.get(tls).cloned()
    }

    pub fn peer_client(&self) -> Option<(Arc<ClientConfig>, String)> {
        self.0.load().peer_client.clone()
    }

    pub fn expiries(&self) -> BTreeMap<PathBuf, u64> {
        self.0.load().expiries.clone()
    }
}

fn read_files(tls: &TlsConfig, read: ReadFile) -> Result<(Identity, Option<TrustStore>), TlsError> {
    let identity = Identity::read(&tls.certificate, &tls.key, read)?;
    Ok((identity, tls.ca.as_ref().map(|ca| TrustStore::read(ca, read)).transpose()?))
}

/// The configuration for a client that trusts the certificates in `ca`.
pub fn client_config(
    config: &crate::config::ClientConfig,
    ca: &TlsSource,
    read: ReadFile,
) -> Result<Arc<ClientConfig>, TlsError> {
    let identity = config
        .identity
        .as_ref()
        .map(|(certificate, key)| Identity::read(certificate, key, read))
        .transpose()?;
    Ok(build_client_config(
        TrustStore::read(ca, read)?,
        identity.as_ref(),
        config.verifies_hostname,
        &versions(config.allows_tls_1_2, true),
    ))
}

pub fn read_roots(path: &Path, read: ReadFile) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    Ok(TrustStore::read(&TlsSource::file(path), read)?.entries)
}

fn build_server_config(
    tls: &TlsConfig,
    identity: &Identity,
    trust_store: Option<TrustStore>,
) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder
        .with_protocol_versions(&versions(tls.allows_tls_1_2, tls.allows_tls_1_3))
        .expect("ring supports both versions");
    let builder = match (tls.client_auth, trust_store) {
        (ClientAuth::None, _) => builder.with_no_client_auth(),
        (wanted, trust_store) => {
            let trust_store = trust_store.expect("the settings require a CA file for client authentication");
            builder.with_client_cert_verifier(Arc::new(ClientVerifier::new(
                trust_store,
                wanted == ClientAuth::Required && !tls.allows_probes,
            )))
        }
    };
    let mut config = builder.with_cert_resolver(identity.certified.clone());
    // Connections are long-lived, and a session cache would be a lock that the shards contend for.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Arc::new(config)
}

fn build_client_config(
    trust_store: TrustStore,
    identity: Option<&Identity>,
    verifies_hostname: bool,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .expect("ring supports both versions");
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ServerVerifier::new(trust_store, verifies_hostname)));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.certified.clone()),
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

fn versions(allows_tls_1_2: bool, allows_tls_1_3: bool) -> Vec<&'static SupportedProtocolVersion> {
    allows_tls_1_3.then_some(&TLS13).into_iter().chain(allows_tls_1_2.then_some(&TLS12)).collect()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
