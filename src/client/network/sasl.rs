//! SASL authentication of a new connection.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use rand::TryRngCore;

use crate::client::{BrokerConnection, ClientError};
use crate::config::SaslCredentials;
use crate::security::ScramHash;
use crate::security::scram::ScramClient;

impl BrokerConnection {
    pub(in crate::client) fn authenticate(&mut self, login: &SaslCredentials) -> Result<(), ClientError> {
        let (mechanism, peer) = (login.mechanism.name(), self.sender.peer.clone());
        let action = || format!("logging in at {:?} as {:?} with {mechanism}", peer.address, login.user);
        let handshake = self.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()))?;
        let offered: Vec<_> = handshake.mechanisms.iter().map(StrBytes::as_str).collect();
        let offer = if offered.is_empty() {
            "the port takes no login".to_owned()
        } else {
            format!("it takes {}", offered.join(", "))
        };
        ClientError::check(handshake.error_code, Some(&offer.into()), action)?;
        let mut send_token = |token: String| -> Result<Bytes, ClientError> {
            let response = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()))?;
            ClientError::check(response.error_code, response.error_message.as_ref(), action)
                .map(|()| response.auth_bytes)
        };
        let Some(hash) = ScramHash::of(login.mechanism) else {
            return send_token(format!("\0{}\0{}", login.user, login.password.0)).map(drop);
        };
        let (attempt, first) =
            ScramClient::new(hash, &login.user, format!("{:032x}", u128::from_be_bytes(random())));
        let (last, proof) = attempt
            .client_final(&send_token(first)?, &login.password.0)
            .ok_or_else(|| peer.protocol_error("its SCRAM challenge is invalid"))?;
        proof
            .matches(&send_token(last)?)
            .then_some(())
            .ok_or_else(|| peer.protocol_error("it cannot prove that it has the user's credential"))
    }
}

pub(in crate::client) fn random() -> [u8; 16] {
    let mut bytes = [0; 16];
    rand::rngs::OsRng.try_fill_bytes(&mut bytes).expect("the kernel gives random bytes");
    bytes
}
