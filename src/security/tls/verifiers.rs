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
use super::trust_store::{TrustStore, as_version_3};

/// The methods that are identical in rustls's two verifier traits.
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
pub struct ServerVerifier {
    trust_store: TrustStore,
    verifies_hostname: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerVerifier {
    pub fn new(trust_store: TrustStore, verifies_hostname: bool) -> Self {
        Self { trust_store, verifies_hostname, algorithms: provider().signature_verification_algorithms }
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.trust_store.verify(certificate, chain, now, KeyUsage::server_auth())?;
        if self.verifies_hostname {
            verify_server_name(&ParsedCertificate::try_from(&*as_version_3(certificate))?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

/// Checks the clients that connect to this side.
#[derive(Debug)]
pub struct ClientVerifier {
    trust_store: TrustStore,
    is_required: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientVerifier {
    pub fn new(trust_store: TrustStore, is_required: bool) -> Self {
        Self { trust_store, is_required, algorithms: provider().signature_verification_algorithms }
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.trust_store.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.trust_store.verify(certificate, chain, now, KeyUsage::client_auth())?;
        Ok(ClientCertVerified::assertion())
    }

    check_signatures!();
}
