//! Authentication with SASL/PLAIN, and access checks, for the JSON and admin listeners.

use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{OperationSession, check};
use crate::api::AclResource;
use crate::config::{SaslMechanism, Secret};
use crate::protocol::types::{Error, ErrorCode};

impl OperationSession {
    pub async fn authenticate(&self, user: &str, password: &Secret) -> Result<(), Error> {
        let begun = self
            .call(1, SaslHandshakeRequest::default().with_mechanism(SaslMechanism::Plain.name().into()))
            .await?;
        let cause = match begun.mechanisms.is_empty() {
            true => "this listener does not use SASL authentication",
            false => "authentication here needs PLAIN in listener.name.json.sasl.enabled.mechanisms",
        };
        check(begun.error_code, Some(cause.into()), String::new)?;
        let token = format!("\0{user}\0{}", password.0);
        let response = self.call(2, SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
        check(response.error_code, response.error_message, || "authentication".to_owned())
    }

    pub fn check_authenticated(&self) -> Result<(), Error> {
        let refused = |_| {
            Error::new(ErrorCode::SaslAuthenticationFailed, "authenticate first, with the op `authenticate`")
        };
        self.ctx.client.check_authenticated(self.ctx.shard.io.now()).map_err(refused)
    }

    /// Whether the client may see the metrics and the status page. They reveal about as much as
    /// DescribeLogDirs, so they need the same ACL.
    pub fn may_see_reports(&self) -> bool {
        self.ctx.authorize(ApiKey::DescribeLogDirs, AclResource::Cluster).is_ok()
    }
}
