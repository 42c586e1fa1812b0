//! Reads certificates and keys from PEM and PKCS#12. The errors say how to fix each common mistake.

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::trust_store::TrustStore;
use super::{ReadFile, TlsError};
use crate::config::TlsSource;

const JAVA_MAGIC: [&[u8]; 2] = [b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce"];
const PKCS12_VERSION: &[u8] = b"\x02\x01\x03";
const PEM_DASHES: &str = "-----";
const JKS_ADVICE: &str = "it is in Java's old JKS format, and ringlane reads PEM and PKCS#12. Convert it with \
    `keytool -importkeystore -srckeystore STORE -destkeystore store.p12 -deststoretype PKCS12`, and name that \
    file in its place";

type Certificates = Vec<CertificateDer<'static>>;

pub struct KeyStore<'a> {
    source: &'a TlsSource,
    content: Content,
}

enum Content {
    Pem(String),
    Pkcs12(p12_keystore::KeyStore),
}

impl<'a> KeyStore<'a> {
    pub fn read(source: &'a TlsSource, read: ReadFile) -> Result<Self, TlsError> {
        if let Some(inline) = &source.inline {
            return Ok(Self { source, content: Content::Pem(with_line_ends(&inline.0)) });
        }
        let bytes = read(&source.name).map_err(|error| TlsError::new(source, error))?;
        if JAVA_MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
            return Err(TlsError::new(source, JKS_ADVICE));
        }
        let content = if [2, 4, 5].iter().any(|&at| bytes.get(at..at + 3) == Some(PKCS12_VERSION)) {
            let password = source.password.as_ref().map_or("", |password| &password.0);
            let store = p12_keystore::KeyStore::from_pkcs12(&bytes, password, Pkcs12ImportPolicy::Strict);
            Content::Pkcs12(store.map_err(|error| {
                let problem = format!("this PKCS#12 store does not open ({error}); check ssl.keystore.password or ssl.truststore.password");
                TlsError::new(source, problem)
            })?)
        } else {
            let text = String::from_utf8_lossy(&bytes);
            Content::Pem(
                text.lines().flat_map(|line| [line.trim_start_matches('\u{feff}').trim(), "\n"]).collect(),
            )
        };
        Ok(Self { source, content })
    }

    /// The certificates that belong to the key, its own first. There is at least one.
    pub fn chain(&self) -> Result<Certificates, TlsError> {
        match &self.content {
            Content::Pem(text) => self.pem_certificates(text),
            Content::Pkcs12(store) => Ok(self.key_entry(store)?.certs().iter().map(der_of).collect()),
        }
    }

    pub fn key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        match &self.content {
            Content::Pem(text) if text.contains("ENCRYPTED") => Err(self.unusable(
                "the key is encrypted; decrypt it with `openssl pkey -in KEY -out plain.key`, and restrict access to the file",
            )),
            Content::Pem(text) => PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| self.unusable("it holds no private key in PEM")),
            Content::Pkcs12(store) => Ok(PrivateKeyDer::Pkcs8(self.key_entry(store)?.key().as_der().to_vec().into())),
        }
    }

    /// Of a PKCS#12 store, those that Java would trust: the ones so marked, and each key's own.
    fn trusted(&self) -> Result<Certificates, TlsError> {
        let store = match &self.content {
            Content::Pem(text) => return self.pem_certificates(text),
            Content::Pkcs12(store) => store,
        };
        let trusted = store.entries().filter_map(|(_, entry)| match entry {
            KeyStoreEntry::Certificate(certificate) => Some(certificate),
            KeyStoreEntry::PrivateKeyChain(chain) => chain.certs().first(),
            KeyStoreEntry::Secret(_) => None,
        });
        let trusted: Certificates = trusted.map(der_of).collect();
        let problem = "it holds no trusted certificate; add one with `keytool -importcert`";
        if trusted.is_empty() { Err(self.unusable(problem)) } else { Ok(trusted) }
    }

    fn key_entry<'s>(
        &self,
        store: &'s p12_keystore::KeyStore,
    ) -> Result<&'s p12_keystore::PrivateKeyChain, TlsError> {
        let entry =
            store.private_key_chain().map(|(_, chain)| chain).filter(|chain| !chain.certs().is_empty());
        entry.ok_or_else(|| self.unusable("it holds no key with a certificate"))
    }

    fn pem_certificates(&self, text: &str) -> Result<Certificates, TlsError> {
        // The parser's own errors may quote a line, which may be part of a key.
        match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(found) if found.is_empty() => Err(self.unusable("it holds no certificate in PEM")),
            Ok(found) => Ok(found),
            Err(_) => Err(self.unusable("a PEM section in it is damaged or cut short")),
        }
    }

    fn unusable(&self, problem: &str) -> TlsError {
        TlsError::new(self.source, problem)
    }
}

impl TrustStore {
    pub fn read(source: &TlsSource, read: ReadFile) -> Result<Self, TlsError> {
        let unreadable = || TlsError::new(source, "none of its certificates can be read");
        Self::of(KeyStore::read(source, read)?.trusted()?).ok_or_else(unreadable)
    }
}

fn der_of(certificate: &p12_keystore::Certificate) -> CertificateDer<'static> {
    certificate.as_der().to_vec().into()
}

/// In a setting, PEM text has lost its line ends, or has blanks in their place.
fn with_line_ends(pem: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => part.split_whitespace().collect(),
        _ => format!("\n{PEM_DASHES}{part}{PEM_DASHES}\n"),
    };
    pem.split(PEM_DASHES).enumerate().map(part).collect()
}
