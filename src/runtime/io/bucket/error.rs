//! Why a request to the bucket failed, in one line without secrets.

use std::error::Error;
use std::sync::Arc;

const MAX_MESSAGE_CHARS: usize = 600;
const SECRET_VARIABLES: [&str; 5] = ["SECRET", "TOKEN", "KEY", "SAS", "PASSWORD"];
/// Shorter values are flags, and not secrets.
const MIN_SECRET_BYTES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BucketErrorKind {
    NotFound,
    Exists,
    /// What was asked for is on its way.
    Pending,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BucketError {
    pub kind: BucketErrorKind,
    message: Arc<str>,
}

impl BucketError {
    pub fn new(kind: BucketErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    pub fn other(message: impl ToString) -> Self {
        Self::new(BucketErrorKind::Other, message)
    }

    pub fn pending() -> Self {
        Self::new(BucketErrorKind::Pending, "the bucket has not answered yet")
    }

    pub(super) fn of(action: &str, error: &object_store::Error) -> Self {
        let kind = match error {
            object_store::Error::NotFound { .. } => BucketErrorKind::NotFound,
            object_store::Error::AlreadyExists { .. } => BucketErrorKind::Exists,
            _ => BucketErrorKind::Other,
        };
        let causes = std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
        let (text, root) = (error.to_string(), causes.last().map_or(String::new(), ToString::to_string));
        let text = if text.contains(&root) { text } else { format!("{text}: {root}") };
        Self::new(kind, format!("cannot {action}: {}", without_secrets(&text, secrets_in_environment())))
    }
}

pub(super) fn cloud_variables() -> impl Iterator<Item = (String, String)> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    variables.filter(|(name, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud)))
}

fn secrets_in_environment() -> impl Iterator<Item = String> {
    let is_secret = |name: &str| SECRET_VARIABLES.iter().any(|word| name.contains(word));
    cloud_variables()
        .filter(move |(name, value)| is_secret(name) && value.len() >= MIN_SECRET_BYTES)
        .map(|(_, value)| value)
}

/// A store's refusal may repeat the whole signed request, so only its code and its message are kept.
fn without_secrets(text: &str, secrets: impl Iterator<Item = String>) -> String {
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let text = match element("Code") {
        Some(code) => format!("the store answers {code}: {}", element("Message").unwrap_or_default()),
        None => text.to_owned(),
    };
    let text = secrets.fold(text, |text, secret| text.replace(&secret, "(hidden)"));
    let printable = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    printable.take(MAX_MESSAGE_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_cause_and_loses_the_signed_request() {
        let body = "403: <Error><Code>SignatureDoesNotMatch</Code><Message>Check\nhush.</Message>\
                    <CanonicalRequest>x-amz-security-token:abc</CanonicalRequest></Error>";
        assert_eq!(
            without_secrets(body, ["hush".to_owned()].into_iter()),
            "the store answers SignatureDoesNotMatch: Check (hidden)."
        );
    }
}
