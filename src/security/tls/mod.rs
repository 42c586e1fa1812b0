//! From PEM files to rustls's settings, for the broker's ports and for those who call them.

mod names;
mod pem;
mod trust;
mod verifiers;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use names::{CertifiedUser, DistinguishedName};
use pem::Identity;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use trust::Authorities;
use verifiers::{Callees, Callers};

use crate::config::{BrokerConfig, ClientAuth, Tls};

pub type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<Vec<u8>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} for TLS: {problem}")]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

impl TlsError {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// The certificates in force. A reload replaces all at once, and connections keep those that they began with.
#[derive(Clone, Default)]
pub struct Keyring(Arc<ArcSwap<Keys>>);

#[derive(Default)]
struct Keys {
    servers: BTreeMap<Tls, Arc<ServerConfig>>,
    /// For calling peers, with this node's subject.
    caller: Option<(Arc<ClientConfig>, String)>,
    /// In seconds since 1970.
    expiries: BTreeMap<PathBuf, u64>,
}

impl Keyring {
    /// On an error nothing has changed.
    pub fn load(&self, config: &BrokerConfig, read: ReadFile) -> Result<(), TlsError> {
        let mut keys = Keys::default();
        for tls in config.ports().filter_map(|port| port.protection.tls.as_ref()).chain(&config.peer_tls) {
            let identity = Identity::read(&tls.certificate, &tls.key, read)?;
            let authorities = tls.ca.as_deref().map(|path| Authorities::read(path, read)).transpose()?;
            keys.expiries.insert(tls.certificate.clone(), identity.expires_at);
            if let Some(authorities) = authorities.clone().filter(|_| config.peer_tls.as_ref() == Some(tls)) {
                let versions = versions(tls.speaks_1_2, tls.speaks_1_3);
                keys.caller = Some((
                    calling(authorities, Some(&identity), tls.checks_host, &versions),
                    identity.subject.clone(),
                ));
            }
            keys.servers.insert(tls.clone(), serving(tls, &identity, authorities));
        }
        self.0.store(Arc::new(keys));
        Ok(())
    }

    pub fn server(&self, tls: &Tls) -> Arc<ServerConfig> {
        self.0.load().servers.get(tls).expect("every port's files are loaded at the start").clone()
    }

    pub fn peer_caller(&self) -> Option<(Arc<ClientConfig>, String)> {
        self.0.load().caller.clone()
    }

    pub fn expiries(&self) -> BTreeMap<PathBuf, u64> {
        self.0.load().expiries.clone()
    }
}

/// For a client, which trusts the authorities in `ca`.
pub fn client(
    config: &crate::config::ClientConfig,
    ca: &Path,
    read: ReadFile,
) -> Result<Arc<ClientConfig>, TlsError> {
    let identity = config
        .identity
        .as_ref()
        .map(|(certificate, key)| Identity::read(certificate, key, read))
        .transpose()?;
    Ok(calling(
        Authorities::read(ca, read)?,
        identity.as_ref(),
        config.checks_host,
        &versions(config.speaks_1_2, true),
    ))
}

fn serving(tls: &Tls, identity: &Identity, authorities: Option<Authorities>) -> Arc<ServerConfig> {
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder
        .with_protocol_versions(&versions(tls.speaks_1_2, tls.speaks_1_3))
        .expect("ring speaks both versions");
    let builder = match (tls.client_auth, authorities) {
        (ClientAuth::None, _) => builder.with_no_client_auth(),
        (wanted, authorities) => {
            let authorities = authorities.expect("the settings demand them");
            builder.with_client_cert_verifier(Arc::new(Callers::new(
                authorities,
                wanted == ClientAuth::Required && !tls.admits_probes,
            )))
        }
    };
    let mut config = builder.with_cert_resolver(identity.certified.clone());
    // Connections are long, and a cache of sessions would be a lock between the shards.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Arc::new(config)
}

fn calling(
    authorities: Authorities,
    identity: Option<&Identity>,
    checks_host: bool,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(versions)
        .expect("ring speaks both versions");
    let builder = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Callees::new(authorities, checks_host)));
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.certified.clone()),
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

fn versions(speaks_1_2: bool, speaks_1_3: bool) -> Vec<&'static SupportedProtocolVersion> {
    speaks_1_3.then_some(&TLS13).into_iter().chain(speaks_1_2.then_some(&TLS12)).collect()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
