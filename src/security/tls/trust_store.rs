//! Verifies a certificate against a CA file.
//!
//! Every certificate in the file is trusted itself. Certificates that it has signed are trusted only if it is
//! marked as a CA.

use std::borrow::Cow;
use std::sync::Arc;

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm, UnixTime,
};
use rustls::{CertificateError, DistinguishedName, OtherError, RootCertStore};
use webpki::EndEntityCert;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::{Certificate, Version};

use super::provider;

#[derive(thiserror::Error)]
#[error("its issuer is in the CA file, but is not marked as a CA by basicConstraints=CA:TRUE")]
struct IssuerNotCa;

/// rustls prints this error with `Debug`.
impl std::fmt::Debug for IssuerNotCa {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self}")
    }
}

#[derive(Clone, Debug)]
pub struct TrustStore {
    anchors: Arc<RootCertStore>,
    pub entries: Vec<CertificateDer<'static>>,
    /// Sent to clients, which use them to choose a certificate.
    pub subjects: Vec<DistinguishedName>,
}

impl TrustStore {
    /// `None` if no entry can be read.
    pub fn of(entries: Vec<CertificateDer<'static>>) -> Option<Self> {
        let (mut all, mut anchors) = (RootCertStore::empty(), RootCertStore::empty());
        all.add_parsable_certificates(entries.iter().cloned());
        anchors.add_parsable_certificates(entries.iter().filter(|entry| is_ca(entry)).cloned());
        (!all.is_empty()).then(|| Self { anchors: Arc::new(anchors), entries, subjects: all.subjects() })
    }

    pub fn verify(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
        usage: webpki::KeyUsage,
    ) -> Result<(), CertificateError> {
        let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding);
        if self.entries.contains(certificate) {
            let validity = parsed?.tbs_certificate.validity;
            return match [validity.not_before, validity.not_after]
                .map(|time| time.to_unix_duration().as_secs())
            {
                [start, _] if now.as_secs() < start => Err(CertificateError::NotValidYet),
                [_, end] if now.as_secs() > end => Err(CertificateError::Expired),
                _ => Ok(()),
            };
        }
        let (readable, upgraded_body) =
            (as_version_3(certificate), parsed.as_ref().ok().and_then(UpgradedBody::of));
        let algorithms = provider().signature_verification_algorithms.all;
        let algorithms: Vec<_> = algorithms
            .iter()
            .map(|&inner| OriginalBodyVerifier { inner, upgraded_body: upgraded_body.as_ref() })
            .collect();
        let algorithms: Vec<_> =
            algorithms.iter().map(|it| it as &dyn SignatureVerificationAlgorithm).collect();
        let verified = EndEntityCert::try_from(&*readable).and_then(|certificate| {
            certificate
                .verify_for_usage(&algorithms, &self.anchors.roots, chain, now, usage, None, None)
                .map(drop)
        });
        verified.map_err(|error| match error {
            webpki::Error::UnknownIssuer
                if parsed.is_ok_and(|certificate| self.has_issuer_of(&certificate)) =>
            {
                CertificateError::Other(OtherError(Arc::new(IssuerNotCa)))
            }
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
            webpki::Error::CertExpired { .. } => CertificateError::Expired,
            webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }

    fn has_issuer_of(&self, certificate: &Certificate) -> bool {
        let issuer = certificate.tbs_certificate.issuer.to_der().unwrap_or_default();
        self.subjects.iter().any(|subject| subject.as_ref() == issuer)
    }
}

fn is_ca(entry: &CertificateDer<'_>) -> bool {
    Certificate::from_der(entry).is_ok_and(|Certificate { tbs_certificate: certificate, .. }| {
        matches!(certificate.get(), Ok(Some((_, BasicConstraints { ca: true, .. }))))
            && certificate
                .get::<KeyUsage>()
                .is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
    })
}

/// Converts an X.509 version 1 certificate to version 3, the only one that webpki reads. The two differ only
/// in that version 3 may have extensions.
pub fn as_version_3<'a, 'b>(certificate: &'a CertificateDer<'b>) -> Cow<'a, CertificateDer<'b>> {
    let upgraded = Certificate::from_der(certificate)
        .ok()
        .and_then(|parsed| upgrade_to_version_3(&parsed)?.to_der().ok());
    upgraded.map_or(Cow::Borrowed(certificate), |bytes| Cow::Owned(bytes.into()))
}

fn upgrade_to_version_3(certificate: &Certificate) -> Option<Certificate> {
    let is_version_1 = certificate.tbs_certificate.version == Version::V1
        && certificate.tbs_certificate.extensions.is_none();
    let mut upgraded = is_version_1.then(|| certificate.clone())?;
    upgraded.tbs_certificate.version = Version::V3;
    Some(upgraded)
}

/// The signed part of a version 1 certificate: as webpki sees it after the upgrade, and as its issuer signed
/// it.
#[derive(Debug)]
struct UpgradedBody {
    upgraded: Vec<u8>,
    signed: Vec<u8>,
}

impl UpgradedBody {
    fn of(certificate: &Certificate) -> Option<Self> {
        let upgraded = upgrade_to_version_3(certificate)?.tbs_certificate.to_der().ok()?;
        Some(Self { upgraded, signed: certificate.tbs_certificate.to_der().ok()? })
    }
}

/// Verifies an upgraded certificate's signature against the bytes that were really signed.
#[derive(Debug)]
struct OriginalBodyVerifier<'a> {
    inner: &'static dyn SignatureVerificationAlgorithm,
    upgraded_body: Option<&'a UpgradedBody>,
}

impl SignatureVerificationAlgorithm for OriginalBodyVerifier<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let signed = self.upgraded_body.filter(|it| it.upgraded == message).map_or(message, |it| &it.signed);
        self.inner.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}
