//! Authentication by password or token, and access checks, for the JSON and HTTP listeners.

use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{OperationSession, check};
use crate::api::AclResource;
use crate::config::{SaslMechanism, Secret};
use crate::protocol::types::{Error, ErrorCode};
use crate::security::oauth::{BearerMessage, FAILURE_ACKNOWLEDGEMENT};

pub enum Credentials {
    Password(String, Secret),
    Token(Secret),
}

impl OperationSession {
    pub async fn authenticate(&self, credentials: &Credentials) -> Result<(), Error> {
        let (mechanism, message) = match credentials {
            Credentials::Password(user, password) => {
                (SaslMechanism::Plain, format!("\0{user}\0{}", password.0))
            }
            Credentials::Token(token) => (SaslMechanism::OAuthBearer, BearerMessage::encode(token)),
        };
        let mechanism = mechanism.name();
        let begun = self.call(1, SaslHandshakeRequest::default().with_mechanism(mechanism.into())).await?;
        let cause = match begun.mechanisms.is_empty() {
            true => "this listener does not use SASL authentication".to_owned(),
            false => format!("this listener's sasl.enabled.mechanisms lack {mechanism}"),
        };
        check(begun.error_code, Some(cause.into()), String::new)?;
        let send = |message: String| {
            self.call(2, SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
        };
        let mut response = send(message).await?;
        if !response.auth_bytes.is_empty() {
            response = send(FAILURE_ACKNOWLEDGEMENT.to_owned()).await?;
        }
        check(response.error_code, response.error_message, || "authentication".to_owned())
    }

    pub fn check_authenticated(&self) -> Result<(), Error> {
        let refused = |_| {
            Error::new(ErrorCode::SaslAuthenticationFailed, "authenticate first, with the op `authenticate`")
        };
        self.ctx.client.check_authenticated(self.ctx.shard.io.now()).map_err(refused)
    }

    /// Whether the client may see the metrics and the cluster's status. They reveal about as much as
    /// DescribeLogDirs, so they need the same ACL.
    pub fn may_see_reports(&self) -> bool {
        self.ctx.authorize(ApiKey::DescribeLogDirs, AclResource::Cluster).is_ok()
    }
}
