//! What is wrong with a setting, and where it was written.

use std::fmt;
use std::path::PathBuf;

/// How much of a user's text a message repeats.
const MAX_SHOWN_CHARS: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File {
        path: PathBuf,
        line: usize,
    },
    Environment(String),
    Set,
    Flag(String),
    Topic,
    Group,
    /// A request to a running broker.
    Request,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error("{origin}: {problem}")]
    Syntax { origin: Origin, problem: String },
    #[error("{origin}: unknown setting {}; the nearest is {nearest}", quoted_key(.key))]
    Unknown { origin: Origin, key: String, nearest: String },
    #[error("{origin}: {key}: {problem}")]
    Invalid { origin: Origin, key: String, problem: String },
    #[error(
        "{origin}: {key}: ringlane cannot honour this, and ignoring it would weaken security; remove it to \
         run without it"
    )]
    Insecure { origin: Origin, key: String },
    #[error("{key} cannot change while the broker runs: {remedy}")]
    ReadOnly { key: String, remedy: String },
}

impl Origin {
    /// A value from an origin with a higher number overrides one with a lower number.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::File { .. } => 0,
            Self::Environment(_) => 1,
            Self::Set => 2,
            Self::Flag(_) => 3,
            Self::Topic | Self::Group | Self::Request => 4,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{path:?}, line {line}"),
            Self::Environment(name) => write!(f, "environment variable {}", name.escape_debug()),
            Self::Set => f.write_str("--set"),
            Self::Flag(name) => write!(f, "--{name}"),
            Self::Topic => f.write_str("topic settings"),
            Self::Group => f.write_str("group settings"),
            Self::Request => f.write_str("broker settings"),
        }
    }
}

/// Quotes user input for a message: escaped, and truncated if it is long.
pub(super) fn quoted(text: &str) -> String {
    let start = truncated(text);
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

pub(super) fn ends_key(c: char) -> bool {
    c == '=' || c == ':' || c.is_whitespace()
}

/// Quotes text that was meant as a key, up to the first separator. If the separator was mistyped, the value
/// follows it, and may be a secret.
pub(super) fn quoted_key(text: &str) -> String {
    match text.split_once(ends_key) {
        Some((key, _)) => format!("{:?}...", truncated(key)),
        None => quoted(text),
    }
}

/// The name that is most like `wanted`, to suggest for a misspelt key.
pub(super) fn nearest(wanted: &str, names: impl Iterator<Item = String>) -> String {
    let wanted = truncated(wanted).to_lowercase();
    // Comparing with every name would take nearly all of a fuzzer's time.
    let names = names.take(if cfg!(fuzzing) { 2 } else { usize::MAX });
    names.min_by_key(|name| strsim::osa_distance(&wanted, &name.to_lowercase())).unwrap_or_default()
}

fn truncated(text: &str) -> &str {
    text.char_indices().nth(MAX_SHOWN_CHARS).map_or(text, |(end, _)| &text[..end])
}

pub(super) fn invalid_in_request(key: &str, problem: impl ToString) -> ConfigError {
    ConfigError::Invalid { origin: Origin::Request, key: key.to_owned(), problem: problem.to_string() }
}
