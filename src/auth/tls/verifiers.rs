//! rustls's checks of the other side's certificate, with two allowances that Kafka's users count on.
//!
//! The check of the host's name can be turned off. And a self-signed certificate that is itself among the
//! authorities is taken, though it is marked as one, as `openssl req -x509` marks it.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use super::pem::Authorities;
use super::provider;

/// The part that both of rustls's traits have, word for word.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

/// Checks the servers that this side connects to.
#[derive(Debug)]
pub struct Callees {
    authorities: Authorities,
    checks_host: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Callees {
    pub fn new(authorities: Authorities, checks_host: bool) -> Self {
        Self { authorities, checks_host, algorithms: provider().signature_verification_algorithms }
    }
}

impl ServerCertVerifier for Callees {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.authorities.roots,
            chain,
            now,
            self.algorithms.all,
        )
        .or_else(|error| excuse(error, own, &self.authorities))?;
        if self.checks_host {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

/// Checks the clients that connect to this side.
#[derive(Debug)]
pub struct Callers {
    authorities: Authorities,
    is_required: bool,
    standard: Arc<dyn ClientCertVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Callers {
    pub fn new(authorities: Authorities, is_required: bool) -> Self {
        let standard =
            WebPkiClientVerifier::builder_with_provider(authorities.roots.clone(), provider()).build();
        let standard = standard.expect("there is an authority");
        Self { authorities, is_required, standard, algorithms: provider().signature_verification_algorithms }
    }
}

impl ClientCertVerifier for Callers {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.standard
            .verify_client_cert(own, chain, now)
            .map(drop)
            .or_else(|error| excuse(error, own, &self.authorities))?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}

/// Lets a certificate pass whose only fault is that it is an authority, if it is one of `authorities`.
/// webpki finds that fault only after it has found the dates good.
fn excuse(error: Error, own: &CertificateDer<'_>, authorities: &Authorities) -> Result<(), Error> {
    let is_marked_as_authority = matches!(&error, Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)));
    if is_marked_as_authority && authorities.certificates.contains(own) { Ok(()) } else { Err(error) }
}
