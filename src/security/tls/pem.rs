//! Reads certificates and keys from PEM files. The errors say how to fix each common mistake.

use std::path::Path;
use std::sync::Arc;

use pkcs8::PrivateKeyInfo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use sec1::EcPrivateKey;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use super::trust_store::TrustStore;
use super::{DistinguishedName, ReadFile, TlsError, provider};
use crate::config::KEYSTORE_ADVICE;

const JAVA_MAGIC: [&[u8]; 2] = [b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce"];
const PKCS12_VERSION: &[u8] = b"\x02\x01\x03";

pub struct Identity {
    pub certified: Arc<SingleCertAndKey>,
    pub subject: String,
    /// In seconds since 1970.
    pub expires_at: u64,
}

impl Identity {
    pub fn read(certificate_path: &Path, key_path: &Path, read: ReadFile) -> Result<Self, TlsError> {
        let chain = certificates(certificate_path, read)?;
        let leaf = Certificate::from_der(&chain[0])
            .map_err(|error| TlsError::new(certificate_path, error))?
            .tbs_certificate;
        let key = private_key(key_path, leaf.subject_public_key_info.subject_public_key.raw_bytes(), read)?;
        if key.public_key().map(|public| public.to_vec()) != leaf.subject_public_key_info.to_der().ok() {
            return Err(TlsError::new(
                key_path,
                format!("it is not the key of the first certificate in {certificate_path:?}"),
            ));
        }
        Ok(Self {
            certified: Arc::new(CertifiedKey::new(chain, key).into()),
            subject: DistinguishedName::of(&leaf.subject).unwrap_or_default().text,
            expires_at: leaf.validity.not_after.to_unix_duration().as_secs(),
        })
    }
}

impl TrustStore {
    pub fn read(path: &Path, read: ReadFile) -> Result<Self, TlsError> {
        let unreadable = || TlsError::new(path, "none of its certificates can be read");
        Self::of(certificates(path, read)?).ok_or_else(unreadable)
    }
}

fn private_key(path: &Path, public_key: &[u8], read: ReadFile) -> Result<Arc<dyn SigningKey>, TlsError> {
    let (text, unusable) = (text(path, read)?, |problem| TlsError::new(path, problem));
    if text.contains("ENCRYPTED") {
        return Err(unusable(
            "the key is encrypted; decrypt it with `openssl pkey -in KEY -out plain.key`, and restrict access to the file",
        ));
    }
    let key = PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| unusable("it holds no private key in PEM"))?;
    let completed = with_public_key(&key, public_key);
    let problem = match completed {
        Some(_) => "it is not the key of the first certificate, or is on neither P-256 nor P-384",
        None => "the key is none of RSA with 2048 to 4096 bits, ECDSA on P-256 or P-384, and Ed25519",
    };
    provider().key_provider.load_private_key(completed.unwrap_or(key)).map_err(|_| unusable(problem))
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

/// Returns at least one certificate.
fn certificates(path: &Path, read: ReadFile) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    // The parser's own errors may quote a line, which may be part of a key.
    match CertificateDer::pem_slice_iter(text(path, read)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(TlsError::new(path, "it holds no certificate in PEM")),
        Ok(found) => Ok(found),
        Err(_) => Err(TlsError::new(path, "a PEM section in it is damaged or cut short")),
    }
}

fn text(path: &Path, read: ReadFile) -> Result<String, TlsError> {
    let bytes = read(path).map_err(|error| TlsError::new(path, error))?;
    if JAVA_MAGIC.iter().any(|magic| bytes.starts_with(magic))
        || [2, 4].iter().any(|&at| bytes.get(at..at + 3) == Some(PKCS12_VERSION))
    {
        return Err(TlsError::new(path, KEYSTORE_ADVICE));
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().flat_map(|line| [line.trim_start_matches('\u{feff}').trim(), "\n"]).collect())
}
