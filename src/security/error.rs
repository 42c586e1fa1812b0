//! Why SASL authentication fails.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthenticationError {
    #[error("the SASL message is malformed")]
    Malformed,
    #[error("the SASL authorization id must be empty or equal to the user name")]
    AuthorizationIdMismatch,
    /// The message omits the user name, because people sometimes type their password there.
    #[error("the user name or the password is wrong")]
    InvalidCredentials,
    #[error(transparent)]
    Token(#[from] super::oauth::TokenError),
}
