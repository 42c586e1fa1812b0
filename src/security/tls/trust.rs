//! Which certificates a file of authorities vouches for.
//!
//! An entry that is marked as an authority vouches for all that it has signed. Any entry vouches for itself.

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
#[error("its issuer is in the file of authorities, but is not marked as one by basicConstraints=CA:TRUE")]
struct NotAnAuthority;

/// This is the form that rustls shows.
impl std::fmt::Debug for NotAnAuthority {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{self}")
    }
}

#[derive(Clone, Debug)]
pub struct Authorities {
    anchors: Arc<RootCertStore>,
    entries: Vec<CertificateDer<'static>>,
    /// By these a client chooses which certificate to show.
    pub subjects: Vec<DistinguishedName>,
}

impl Authorities {
    /// `None` if no entry can be read.
    pub fn of(entries: Vec<CertificateDer<'static>>) -> Option<Self> {
        let (mut all, mut anchors) = (RootCertStore::empty(), RootCertStore::empty());
        all.add_parsable_certificates(entries.iter().cloned());
        anchors.add_parsable_certificates(entries.iter().filter(|entry| is_authority(entry)).cloned());
        (!all.is_empty()).then(|| Self { anchors: Arc::new(anchors), entries, subjects: all.subjects() })
    }

    pub fn verify(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
        usage: webpki::KeyUsage,
    ) -> Result<(), CertificateError> {
        let parsed = Certificate::from_der(own).map_err(|_| CertificateError::BadEncoding);
        if self.entries.contains(own) {
            let validity = parsed?.tbs_certificate.validity;
            return match [validity.not_before, validity.not_after]
                .map(|time| time.to_unix_duration().as_secs())
            {
                [start, _] if now.as_secs() < start => Err(CertificateError::NotValidYet),
                [_, end] if now.as_secs() > end => Err(CertificateError::Expired),
                _ => Ok(()),
            };
        }
        let (readable, stand_in) = (as_version_3(own), parsed.as_ref().ok().and_then(StandIn::of));
        let algorithms = provider().signature_verification_algorithms.all;
        let algorithms: Vec<_> =
            algorithms.iter().map(|&inner| AsSigned { inner, stand_in: stand_in.as_ref() }).collect();
        let algorithms: Vec<_> =
            algorithms.iter().map(|it| it as &dyn SignatureVerificationAlgorithm).collect();
        let verified = EndEntityCert::try_from(&*readable).and_then(|own| {
            own.verify_for_usage(&algorithms, &self.anchors.roots, chain, now, usage, None, None).map(drop)
        });
        verified.map_err(|error| match error {
            webpki::Error::UnknownIssuer if parsed.is_ok_and(|own| self.has_issuer_of(&own)) => {
                CertificateError::Other(OtherError(Arc::new(NotAnAuthority)))
            }
            webpki::Error::UnknownIssuer => CertificateError::UnknownIssuer,
            webpki::Error::CertExpired { .. } => CertificateError::Expired,
            webpki::Error::CertNotValidYet { .. } => CertificateError::NotValidYet,
            other => CertificateError::Other(OtherError(Arc::new(other))),
        })
    }

    fn has_issuer_of(&self, own: &Certificate) -> bool {
        let issuer = own.tbs_certificate.issuer.to_der().unwrap_or_default();
        self.subjects.iter().any(|subject| subject.as_ref() == issuer)
    }
}

fn is_authority(entry: &CertificateDer<'_>) -> bool {
    Certificate::from_der(entry).is_ok_and(|Certificate { tbs_certificate: own, .. }| {
        matches!(own.get(), Ok(Some((_, BasicConstraints { ca: true, .. }))))
            && own.get::<KeyUsage>().is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.key_cert_sign()))
    })
}

/// webpki reads only version 3, which differs from version 1 in nothing but that it may have extensions.
pub fn as_version_3<'a, 'b>(certificate: &'a CertificateDer<'b>) -> Cow<'a, CertificateDer<'b>> {
    let raised = Certificate::from_der(certificate).ok().and_then(|parsed| raise(&parsed)?.to_der().ok());
    raised.map_or(Cow::Borrowed(certificate), |bytes| Cow::Owned(bytes.into()))
}

fn raise(certificate: &Certificate) -> Option<Certificate> {
    let is_bare = certificate.tbs_certificate.version == Version::V1
        && certificate.tbs_certificate.extensions.is_none();
    let mut raised = is_bare.then(|| certificate.clone())?;
    raised.tbs_certificate.version = Version::V3;
    Some(raised)
}

/// What webpki takes for the signed part of a raised certificate, and what its issuer really signed.
#[derive(Debug)]
struct StandIn {
    raised: Vec<u8>,
    signed: Vec<u8>,
}

impl StandIn {
    fn of(certificate: &Certificate) -> Option<Self> {
        let raised = raise(certificate)?.tbs_certificate.to_der().ok()?;
        Some(Self { raised, signed: certificate.tbs_certificate.to_der().ok()? })
    }
}

#[derive(Debug)]
struct AsSigned<'a> {
    inner: &'static dyn SignatureVerificationAlgorithm,
    stand_in: Option<&'a StandIn>,
}

impl SignatureVerificationAlgorithm for AsSigned<'_> {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let signed = self.stand_in.filter(|it| it.raised == message).map_or(message, |it| &it.signed);
        self.inner.verify_signature(key, signed, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}
