//! A certificate chain and its key, checked against each other.

use std::sync::Arc;

use pkcs8::PrivateKeyInfo;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use sec1::EcPrivateKey;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::key_store::KeyStore;
use super::{DistinguishedName, ReadFile, TlsError, provider};
use crate::config::TlsSource;

pub struct Identity {
    pub certified: Arc<SingleCertAndKey>,
    pub subject: String,
    /// In seconds since 1970.
    pub expires_at: u64,
}

impl Identity {
    pub fn read(certificate: &TlsSource, key_source: &TlsSource, read: ReadFile) -> Result<Self, TlsError> {
        let chain = KeyStore::read(certificate, read)?.chain()?;
        let leaf = Certificate::from_der(&chain[0])
            .map_err(|error| TlsError::new(certificate, error))?
            .tbs_certificate;
        let key = KeyStore::read(key_source, read)?.key()?;
        let completed = with_public_key(&key, leaf.subject_public_key_info.subject_public_key.raw_bytes());
        let problem = match completed {
            Some(_) => "it is not the key of the first certificate, or is on neither P-256 nor P-384",
            None => "the key is none of RSA with 2048 to 4096 bits, ECDSA on P-256 or P-384, and Ed25519",
        };
        let key = provider().key_provider.load_private_key(completed.unwrap_or(key));
        let key = key.map_err(|_| TlsError::new(key_source, problem))?;
        if key.public_key().map(|public| public.to_vec()) != leaf.subject_public_key_info.to_der().ok() {
            let problem = format!("it is not the key of the first certificate in {:?}", certificate.name);
            return Err(TlsError::new(key_source, problem));
        }
        Ok(Self {
            certified: Arc::new(CertifiedKey::new(chain, key).into()),
            subject: DistinguishedName::of(&leaf.subject).unwrap_or_default().text,
            expires_at: leaf.validity.not_after.to_unix_duration().as_secs(),
        })
    }
}

/// Java omits the public key from an elliptic-curve private key. ring needs it, and checks that the two
/// match.
fn with_public_key(key: &PrivateKeyDer<'_>, public_key: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let inner = match key {
        PrivateKeyDer::Pkcs8(_) => PrivateKeyInfo::from_der(key.secret_der()).ok()?.private_key,
        _ => key.secret_der(),
    };
    let bare = EcPrivateKey::from_der(inner).ok().filter(|key| key.public_key.is_none())?;
    Some(PrivateKeyDer::Sec1(EcPrivateKey { public_key: Some(public_key), ..bare }.to_der().ok()?.into()))
}
