//! Reads Java's login configuration (JAAS): lines such as `some.LoginModule required username="a";`, and files
//! that group such lines in sections.

use std::iter;

/// The names and values of a line's options.
pub fn options(mut rest: &str) -> impl Iterator<Item = (&str, String)> {
    iter::from_fn(move || {
        let (before, after) = rest.split_once('=')?;
        let mut chars = after.trim_start().chars();
        let quote = chars.clone().next().filter(|first| matches!(first, '"' | '\''));
        quote.inspect(|_| _ = chars.next());
        let mut value = String::new();
        while let Some(c) =
            chars.next().filter(|&c| quote.map_or(!c.is_whitespace() && c != ';', |quote| c != quote))
        {
            value.push(if c == '\\' { chars.next()? } else { c });
        }
        rest = chars.as_str();
        Some((before.split_whitespace().last()?, value))
    })
}

pub fn option(line: &str, wanted: &str) -> Option<String> {
    options(line).find(|(name, _)| *name == wanted).map(|(_, value)| value)
}

/// The name and the content of each `NAME { ... };` in a file, without comments.
pub fn sections(file: &str) -> Vec<(String, String)> {
    let (mut sections, mut name, mut text) = (Vec::new(), String::new(), String::new());
    let (mut chars, mut quote) = (file.chars(), None);
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let skip_past = |end| rest.split_once(end).map_or("", |(_, after)| after).chars();
        match (quote, c) {
            (Some(_), '\\') => text.extend(iter::once(c).chain(chars.next())),
            (Some(open), _) => {
                quote = Some(open).filter(|open| *open != c);
                text.push(c);
            }
            (None, '/') if rest.starts_with(['/', '*']) => {
                chars = skip_past(if rest.starts_with('/') { "\n" } else { "*/" });
                text.push(' ');
            }
            (None, '{') => name = std::mem::take(&mut text).trim_matches(is_outside_name).to_owned(),
            (None, '}') => sections.push((std::mem::take(&mut name), std::mem::take(&mut text))),
            (None, _) => {
                quote = matches!(c, '"' | '\'').then_some(c);
                text.push(c);
            }
        }
    }
    sections
}

fn is_outside_name(c: char) -> bool {
    c.is_whitespace() || c == ';' || c == '\u{feff}'
}
