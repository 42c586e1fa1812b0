//! A client's regular expression for names, in the syntax of RE2. Matching takes time linear in the name's length.

use regex_automata::meta::Regex;
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, Look};

use super::{Error, ErrorCode};

const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;

pub struct NamePattern(Regex);

impl NamePattern {
    pub fn new(text: &str) -> Result<Self, Error> {
        let invalid = |problem: String| Error::new(ErrorCode::InvalidRegularExpression, problem);
        if text.len() > MAX_TEXT_BYTES {
            return Err(invalid(format!(
                "a pattern has at most {MAX_TEXT_BYTES} bytes; this has {}",
                text.len()
            )));
        }
        // As in RE2, \w and its like are ASCII.
        let parsed = ParserBuilder::new().unicode(false).utf8(false).build().parse(&from_re2(text));
        let parsed = parsed.map_err(|error| invalid(error.to_string()))?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), parsed, Hir::look(Look::End)]);
        // The lazy DFA and capture groups would take memory that the pattern's size leaves out.
        let config = Regex::config()
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .utf8_empty(false)
            .hybrid(false)
            .which_captures(WhichCaptures::Implicit);
        let compiled = Regex::builder().configure(config).build_from_hir(&whole);
        compiled
            .map(Self)
            .map_err(|_| invalid(format!("the pattern takes over {MAX_COMPILED_BYTES} bytes to compile")))
    }

    /// Whether it matches the whole name.
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.memory_usage()
    }
}

/// Rewrites what `regex_syntax` reads differently: quoted text, and punctuation in a class.
fn from_re2(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some(token) = take_token(&mut rest) {
        if token == r"\Q" {
            let quoted;
            (quoted, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            out += &regex_syntax::escape(quoted);
            continue;
        }
        out += token;
        if token == "[" {
            copy_class(&mut rest, &mut out);
        }
    }
    out
}

fn copy_class(rest: &mut &str, out: &mut String) {
    if let Some(after) = rest.strip_prefix('^') {
        *rest = after;
        out.push('^');
    }
    let literal =
        |token: &str| if token.starts_with('\\') { token.to_owned() } else { regex_syntax::escape(token) };
    let start = out.len();
    loop {
        if let Some(end) = rest.starts_with("[:").then(|| rest.find(":]")).flatten() {
            *out += &rest[..end + 2];
            *rest = &rest[end + 2..];
            continue;
        }
        let Some(token) = take_token(rest) else { return };
        if token == "]" && out.len() > start {
            return out.push(']');
        }
        *out += &literal(token);
        let is_set = [r"\d", r"\s", r"\w"].iter().any(|set| set.eq_ignore_ascii_case(token));
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *rest = &rest[1..];
            out.push('-');
            out.extend(take_token(rest).map(literal));
        }
    }
}

/// One character, with its backslash if it has one.
fn take_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let count = if rest.starts_with('\\') { 2 } else { 1 };
    let token;
    (token, *rest) = rest.split_at(rest.chars().take(count).map(char::len_utf8).sum());
    Some(token).filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names() {
        let pattern = NamePattern::new(r"(^a\d+)|b.*|(?i)c\w{1,249}").unwrap();
        assert!(["a12", "b", "b.c", "C_d"].iter().all(|name| pattern.matches(name)));
        assert!(!["a", "a1x", "xb", "c"].iter().any(|name| pattern.matches(name)));
    }

    #[test]
    fn classes_and_quotes_mean_what_they_do_in_re2() {
        for (text, matching, other) in [
            (r"[\w-.]+", "a-b.c", "a b"),
            ("[a-c-e]+", "b-e", "d"),
            ("[+--]", ",", "."),
            ("[a&&b]+", "a&b", "c"),
            ("[^]a-]", "b", "]"),
            ("[[a][[:digit:]_]", "[7", "aa"),
            (r"\Qa.[b\E.\Q*", "a.[bx*", "ax[bx*"),
            (r"\[a\]\\Q", r"[a]\Q", "a"),
        ] {
            let pattern = NamePattern::new(text).unwrap();
            assert!(pattern.matches(matching) && !pattern.matches(other), "{text}");
        }
    }

    #[test]
    fn groups_take_no_memory_for_captures() {
        assert_eq!(NamePattern::new(&"(a?)".repeat(4000)).unwrap().0.group_info().all_group_len(), 1);
    }

    #[test]
    fn a_malformed_long_or_explosive_pattern_is_refused() {
        for text in [
            "*",
            "[a",
            "[b-a]",
            "a)|(b",
            r"(a)\1",
            "(?=a)",
            &"a".repeat(MAX_TEXT_BYTES + 1),
            "((a{1000}){1000}){1000}",
        ] {
            let error = NamePattern::new(text).err().unwrap();
            assert_eq!(error.name(), "INVALID_REGULAR_EXPRESSION", "{text}");
        }
    }
}
