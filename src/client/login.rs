//! Logging in on a new connection.

use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use rand::TryRngCore;

use super::{ClientError, Connection};
use crate::config::Login;
use crate::security::Hash;
use crate::security::scram::Attempt;

impl Connection {
    pub(super) fn log_in(&mut self, login: &Login) -> Result<(), ClientError> {
        let (mechanism, peer) = (login.mechanism.name(), self.sender.peer.clone());
        let action = || format!("logging in at {:?} as {:?} with {mechanism}", peer.address, login.user);
        let begun = self.call(&SaslHandshakeRequest::default().with_mechanism(mechanism.into()))?;
        let offered: Vec<_> = begun.mechanisms.iter().map(StrBytes::as_str).collect();
        let offer = if offered.is_empty() {
            "the port takes no login".to_owned()
        } else {
            format!("it takes {}", offered.join(", "))
        };
        ClientError::check(begun.error_code, Some(&offer.into()), action)?;
        let mut say = |token: String| -> Result<Bytes, ClientError> {
            let reply = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()))?;
            ClientError::check(reply.error_code, reply.error_message.as_ref(), action)
                .map(|()| reply.auth_bytes)
        };
        let Some(hash) = Hash::of(login.mechanism) else {
            return say(format!("\0{}\0{}", login.user, login.password.0)).map(drop);
        };
        let (attempt, first) =
            Attempt::new(hash, &login.user, format!("{:032x}", u128::from_be_bytes(random())));
        let (last, proof) = attempt
            .answer(&say(first)?, &login.password.0)
            .ok_or_else(|| peer.protocol_error("its SCRAM challenge is unsound"))?;
        proof
            .is(&say(last)?)
            .then_some(())
            .ok_or_else(|| peer.protocol_error("it cannot prove that it has the user's credential"))
    }
}

pub(super) fn random() -> [u8; 16] {
    let mut bytes = [0; 16];
    rand::rngs::OsRng.try_fill_bytes(&mut bytes).expect("the kernel gives random bytes");
    bytes
}
