//! What is wrong with a setting, and where it was written.

use std::fmt;
use std::path::PathBuf;

/// How much of a user's text a message repeats.
const MAX_SHOWN_CHARS: usize = 120;
const MAX_ERRORS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A default of `--dev`.
    Dev,
    File {
        path: PathBuf,
        line: usize,
    },
    /// A variable of Kafka's container images.
    KafkaVariable(String),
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
    #[error("{origin}: unknown setting {}{}", quoted_key(.key), hint(.nearest))]
    Unknown { origin: Origin, key: String, nearest: Option<String> },
    #[error("{origin}: {}: {problem}", .key.escape_debug())]
    Invalid { origin: Origin, key: String, problem: String },
    #[error(
        "{origin}: {}: ringlane cannot honour this, and ignoring it would weaken security; remove it to \
         run without it",
        .key.escape_debug()
    )]
    Insecure { origin: Origin, key: String },
    #[error("{key} cannot change while the broker runs: {remedy}")]
    ReadOnly { key: String, remedy: String },
    /// Shown one on a line.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Several(Vec<ConfigError>),
}

/// Collects errors, so that one start reports them all.
#[derive(Default)]
pub(super) struct Errors(Vec<ConfigError>);

impl Errors {
    /// Keeps the error, if there is one.
    pub fn note<T>(&mut self, result: Result<T, ConfigError>) -> Option<T> {
        result.map_err(|error| self.push(error)).ok()
    }

    pub fn push(&mut self, error: ConfigError) {
        if self.0.len() < MAX_ERRORS && !self.0.contains(&error) {
            self.0.push(error);
        }
    }

    /// `value` must be there unless an error was noted.
    pub fn finish<T>(mut self, value: Option<T>) -> Result<T, ConfigError> {
        match self.0.len() {
            0 => Ok(value.expect("only an error leaves a part of the settings out")),
            1 => Err(self.0.remove(0)),
            _ => Err(ConfigError::Several(self.0)),
        }
    }
}

fn hint(nearest: &Option<String>) -> String {
    nearest.as_ref().map(|name| format!("; the nearest is {name}")).unwrap_or_default()
}

impl Origin {
    pub(super) fn invalid(&self, key: &str, problem: impl ToString) -> ConfigError {
        ConfigError::Invalid { origin: self.clone(), key: key.to_owned(), problem: problem.to_string() }
    }

    /// A value from an origin with a higher number overrides one with a lower number.
    pub(super) fn precedence(&self) -> u8 {
        match self {
            Self::Dev => 0,
            Self::File { .. } => 1,
            Self::KafkaVariable(_) => 2,
            Self::Environment(_) => 3,
            Self::Set => 4,
            Self::Flag(_) => 5,
            Self::Topic | Self::Group | Self::Request => 6,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{path:?}, line {line}"),
            Self::Dev => f.write_str("--dev"),
            Self::Environment(name) | Self::KafkaVariable(name) => {
                write!(f, "environment variable {}", name.escape_debug())
            }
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

fn truncated(text: &str) -> &str {
    text.char_indices().nth(MAX_SHOWN_CHARS).map_or(text, |(end, _)| &text[..end])
}

pub(super) fn invalid_in_request(key: &str, problem: impl ToString) -> ConfigError {
    Origin::Request.invalid(key, problem)
}
