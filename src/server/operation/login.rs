//! Logging in with a password in clear, which is SASL's PLAIN.

use kafka_protocol::messages::{ApiKey, SaslAuthenticateRequest, SaslHandshakeRequest};

use super::{Session, check};
use crate::api::Target;
use crate::config::{Mechanism, Secret};
use crate::protocol::types::{Error, ErrorCode};

impl Session {
    pub async fn authenticate(&self, user: &str, password: &Secret) -> Result<(), Error> {
        let begun = self
            .call(1, SaslHandshakeRequest::default().with_mechanism(Mechanism::Plain.name().into()))
            .await?;
        let cause = match begun.mechanisms.is_empty() {
            true => "this port takes no login",
            false => "a login here needs PLAIN in listener.name.json.sasl.enabled.mechanisms",
        };
        check(begun.error_code, Some(cause.into()), String::new)?;
        let token = format!("\0{user}\0{}", password.0);
        let reply = self.call(2, SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
        check(reply.error_code, reply.error_message, || "logging in".to_owned())
    }

    pub fn check_login(&self) -> Result<(), Error> {
        let refused =
            |_| Error::new(ErrorCode::SaslAuthenticationFailed, "log in first, with the op `authenticate`");
        self.ctx.caller.check_login(self.ctx.shard.io.now()).map_err(refused)
    }

    /// Whether the caller may see what the admin port reports, which is about what DescribeLogDirs does.
    pub fn may_see_reports(&self) -> bool {
        self.ctx.permit(ApiKey::DescribeLogDirs, Target::Cluster).is_ok()
    }
}
