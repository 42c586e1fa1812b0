//! The search language of `consume --search` and of the console. A record matches if it matches every term.
//!
//! ```text
//! term  = ["!"] [field (":" | "=")] text      ":" is "contains", "=" is "equals", and "!" is "not"
//! field = "key" | "value" | "value." PATH | "header" | "header." NAME
//! text  = characters without blanks, or any in double quotes
//! ```

use std::collections::BTreeMap;
use std::str::FromStr;

use bytes::Bytes;
use memchr::memmem::Finder;
use serde_json::value::RawValue;

const MAX_FILTER_BYTES: usize = 4096;
const MAX_TERMS: usize = 32;
const MAX_PATH_NAMES: usize = 16;

#[derive(Clone, Default)]
pub struct RecordFilter(Vec<Term>);

#[derive(Clone)]
struct Term {
    field: Field,
    is_negated: bool,
    is_whole: bool,
    text: Finder<'static>,
}

#[derive(Clone)]
enum Field {
    Any,
    Key,
    Value,
    /// A member of a value in JSON.
    Member(Vec<String>),
    /// Without a name, the name or the value of any header.
    Header(Option<String>),
}

impl FromStr for RecordFilter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_FILTER_BYTES {
            return Err(format!("a search has at most {MAX_FILTER_BYTES} bytes"));
        }
        let (mut terms, mut rest) = (Vec::new(), text.trim_start());
        while !rest.is_empty() {
            let (term, after) = Term::parse(rest)?;
            terms.push(term);
            rest = after.trim_start();
        }
        if terms.len() > MAX_TERMS {
            Err(format!("a search has at most {MAX_TERMS} terms"))
        } else {
            Ok(Self(terms))
        }
    }
}

impl RecordFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(String, Option<Bytes>)],
    ) -> bool {
        self.0.iter().all(|term| {
            let fits = |part: &[u8]| {
                if term.is_whole { part == term.text.needle() } else { term.text.find(part).is_some() }
            };
            let in_any_header = || {
                headers
                    .iter()
                    .any(|(name, value)| fits(name.as_bytes()) || value.as_deref().is_some_and(fits))
            };
            let is_found = match &term.field {
                Field::Any => value.is_some_and(fits) || key.is_some_and(fits) || in_any_header(),
                Field::Key => key.is_some_and(fits),
                Field::Value => value.is_some_and(fits),
                Field::Member(path) => value
                    .and_then(|json| json_member(json, path))
                    .is_some_and(|it| fits(unquoted(it).as_bytes())),
                Field::Header(None) => in_any_header(),
                Field::Header(Some(wanted)) => headers
                    .iter()
                    .any(|(name, value)| name == wanted && fits(value.as_deref().unwrap_or_default())),
            };
            is_found != term.is_negated
        })
    }
}

impl Term {
    /// Also returns the text after the term.
    fn parse(text: &str) -> Result<(Self, &str), String> {
        let negated = text.strip_prefix('!').filter(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
        let rest = negated.unwrap_or(text);
        let (name, after) = rest.split_at(rest.find([':', '=', ' ']).unwrap_or(rest.len()));
        let (field, is_whole, rest) = match Field::named(name).filter(|_| after.starts_with([':', '='])) {
            Some(field) => (field, after.starts_with('='), &after[1..]),
            None => (Field::Any, false, rest),
        };
        let (wanted, after) = split_text(rest)?;
        if after.len() == rest.len() {
            return Err(format!(
                "{name} needs its text right after the sign, as in {name}:text or {name}=\"two words\""
            ));
        }
        if matches!(&field, Field::Member(path) if path.len() > MAX_PATH_NAMES) {
            return Err(format!("a path has at most {MAX_PATH_NAMES} names"));
        }
        Ok((
            Self { field, is_negated: negated.is_some(), is_whole, text: Finder::new(&wanted).into_owned() },
            after,
        ))
    }
}

impl Field {
    fn named(name: &str) -> Option<Self> {
        Some(match name.split_once('.') {
            None if name == "key" => Self::Key,
            None if name == "value" => Self::Value,
            None if name == "header" => Self::Header(None),
            Some(("value", path)) => Self::Member(path.split('.').map(str::to_owned).collect()),
            Some(("header", name)) => Self::Header(Some(name.to_owned())),
            _ => return None,
        })
    }
}

/// Quotes group words only if they enclose the whole text, so that a piece of JSON such as `"id":7` is found as
/// it is typed.
fn split_text(text: &str) -> Result<(String, &str), String> {
    if let Some(inner) = text.strip_prefix('"') {
        let (mut chars, mut wanted) = (inner.chars(), String::new());
        loop {
            match chars.next().ok_or("a double quote is not closed; inside quotes, write one as \\\"")? {
                '"' => break,
                '\\' if chars.as_str().starts_with(['"', '\\']) => wanted.extend(chars.next()),
                other => wanted.push(other),
            }
        }
        if chars.clone().next().is_none_or(char::is_whitespace) {
            return Ok((wanted, chars.as_str()));
        }
    }
    let (word, after) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    Ok((word.to_owned(), after))
}

pub fn json_member<'a>(json: &'a [u8], path: &[impl AsRef<str>]) -> Option<&'a RawValue> {
    let mut found: &RawValue = serde_json::from_slice(json).ok()?;
    for name in path {
        found = match name.as_ref().parse::<usize>() {
            Ok(index) if found.get().starts_with('[') => {
                *serde_json::from_str::<Vec<_>>(found.get()).ok()?.get(index)?
            }
            _ => serde_json::from_str::<BTreeMap<String, _>>(found.get()).ok()?.remove(name.as_ref())?,
        };
    }
    Some(found)
}

/// A string without its quotes, and anything else as it is written.
pub fn unquoted(json: &RawValue) -> String {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(filter: &str) -> bool {
        let value = br#"{"id":9007199254740993,"user":{"name":"Ada L","tags":["a","b"]},"url":"http://x"}"#;
        let headers = [("trace-id".to_owned(), Some("abc".into())), ("empty".to_owned(), None)];
        filter.parse::<RecordFilter>().unwrap().matches(Some(b"order-7"), Some(value), &headers)
    }

    #[test]
    fn every_term_must_match_its_field() {
        let found = r#"|Ada|order abc|"Ada L"|key=order-7|key:der|!key=order|header:trace|header=abc|header.trace-id=abc|header.empty=""|value.id=9007199254740993|value.user.name="Ada L"|value.user.tags.1=b|"id":9007|http://x|!value.none:a"#;
        found.split('|').for_each(|filter| assert!(matches(filter), "{filter}"));
        let missed = r#"ada|Ada zebra|"L Ada"|key=order|value:order|!Ada|header.trace=abc|value.id=9007199254740992|value.name:Ada|key"#;
        missed.split('|').for_each(|filter| assert!(!matches(filter), "{filter}"));
    }

    #[test]
    fn a_malformed_search_says_why() {
        for (filter, cause) in
            [("\"open", "not closed"), ("key: a", "right after"), (&"a ".repeat(33), "32 terms")]
        {
            assert!(filter.parse::<RecordFilter>().err().unwrap().contains(cause), "{filter}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_text_in_quotes_finds_itself(text in ".{0,40}", junk in ".{0,40}") {
            let quoted = format!("value=\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
            assert!(quoted.parse::<RecordFilter>().unwrap().matches(None, Some(text.as_bytes()), &[]));
            drop(junk.parse::<RecordFilter>());
        }
    }
}
