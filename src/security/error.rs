//! Why SASL authentication fails.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
// RENAME: AuthenticationError
pub enum LoginError {
    #[error("the SASL message is malformed")]
    Malformed,
    #[error("the SASL authorization id must be empty or equal to the user name")]
    // RENAME: AuthorizationIdMismatch
    OtherIdentity,
    /// The message omits the user name, because people sometimes type their password there.
    #[error("the user name or the password is wrong")]
    // RENAME: InvalidCredentials
    Refused,
}
