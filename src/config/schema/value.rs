//! The types of settings, and how text becomes a checked value.

use std::fmt;

use crate::config::error::quoted;

const MAX_VALUE_BYTES: usize = 4096;
/// Room for a bundle of certificates.
const MAX_SECRET_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Bool,
    /// A whole number between two bounds, both allowed.
    Number(i64, i64),
    /// From 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// One or more of these, separated by commas.
    SomeOf(&'static [&'static str]),
    /// Zero or more of these, separated by commas.
    AnyOf(&'static [&'static str]),
    /// Checked by the code that uses it.
    Text,
    /// Text that no message may repeat.
    Secret,
}

/// A parsed value. Reading it as a different type from its setting's is a bug, and panics.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Number(i64),
    Ratio(f64),
    Text(String),
}

impl ValueType {
    /// Words are matched in any case, and are returned in the table's spelling.
    pub fn parse(self, text: &str) -> Result<Value, String> {
        let max_bytes = if self == Self::Secret { MAX_SECRET_BYTES } else { MAX_VALUE_BYTES };
        if text.len() > max_bytes {
            return Err(format!("a value has at most {max_bytes} bytes; this has {}", text.len()));
        }
        let text = text.trim();
        if self == Self::Secret {
            return Ok(Value::Text(text.to_owned()));
        }
        if text.starts_with(['"', '\'', '“', '‘']) {
            return Err(format!("{} is in quotes; write it without them", quoted(text)));
        }
        if text.contains(" #") || text.contains("\t#") {
            return Err(format!("{} ends in a comment; put that on a line of its own", quoted(text)));
        }
        let value = match self {
            Self::Bool => text.to_ascii_lowercase().parse().ok().map(Value::Bool),
            Self::Number(min, max) => {
                text.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::Ratio => text.parse().ok().filter(|r| (0.0..=1.0).contains(r)).map(Value::Ratio),
            Self::OneOf(words) => canonical_spelling(words, text).map(|word| Value::Text(word.to_owned())),
            Self::SomeOf(words) | Self::AnyOf(words) => items(text)
                .map(|item| canonical_spelling(words, item))
                .collect::<Option<Vec<_>>>()
                .filter(|chosen| !chosen.is_empty() || matches!(self, Self::AnyOf(_)))
                .map(|chosen| Value::Text(chosen.join(","))),
            Self::Text | Self::Secret => Some(Value::Text(text.to_owned())),
        };
        value.ok_or_else(|| format!("expected {self}, found {}", quoted(text)))
    }
}

fn canonical_spelling(words: &[&'static str], text: &str) -> Option<&'static str> {
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(text))
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("true or false"),
            Self::Number(i64::MIN, i64::MAX) => f.write_str("a whole number"),
            Self::Number(min, i64::MAX) => write!(f, "a whole number from {min}"),
            Self::Number(min, max) => write!(f, "a whole number from {min} to {max}"),
            Self::Ratio => f.write_str("a number from 0 to 1, such as 0.5"),
            Self::OneOf(words) => f.write_str(&words.join(" or ")),
            Self::SomeOf(words) => write!(f, "one or more of {}", words.join(", ")),
            Self::AnyOf(words) => write!(f, "any of {}, or nothing", words.join(", ")),
            Self::Text | Self::Secret => f.write_str("text"),
        }
    }
}

impl Value {
    pub fn is_true(&self) -> bool {
        let Self::Bool(flag) = self else { panic!("{self:?} was read as true or false") };
        *flag
    }

    pub fn number<T: TryFrom<i64>>(&self) -> T {
        let Self::Number(number) = self else { panic!("{self:?} was read as a whole number") };
        T::try_from(*number)
            .unwrap_or_else(|_| panic!("the table allows {number}, which its field cannot hold"))
    }

    pub fn ratio(&self) -> f64 {
        let Self::Ratio(ratio) = self else { panic!("{self:?} was read as a ratio") };
        *ratio
    }

    pub fn text(&self) -> &str {
        let Self::Text(text) = self else { panic!("{self:?} was read as text") };
        text
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            // As Java prints a double, or tools that compare would see a change.
            Self::Ratio(ratio) if *ratio == 0.0 || *ratio >= 1e-3 => write!(f, "{ratio:?}"),
            Self::Ratio(ratio) => {
                let text = format!("{ratio:E}");
                f.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
            }
            Self::Text(text) => text.fmt(f),
        }
    }
}
