//! The checks of the other side's certificate, in the form that rustls asks for.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::KeyUsage;

use super::provider;
use super::trust::{Authorities, as_version_3};

/// The part that both of rustls's traits have, word for word.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, &as_version_3(certificate), signed, &self.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, &as_version_3(certificate), signed, &self.algorithms)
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
        self.authorities.verify(own, chain, now, KeyUsage::server_auth())?;
        if self.checks_host {
            verify_server_name(&ParsedCertificate::try_from(&*as_version_3(own))?, host)?;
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
    algorithms: WebPkiSupportedAlgorithms,
}

impl Callers {
    pub fn new(authorities: Authorities, is_required: bool) -> Self {
        Self { authorities, is_required, algorithms: provider().signature_verification_algorithms }
    }
}

impl ClientCertVerifier for Callers {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.authorities.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.authorities.verify(own, chain, now, KeyUsage::client_auth())?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
