//! Reads Java's login configuration (JAAS): lines such as `some.LoginModule required username="a";`, and files
//! that group such lines in sections.

use std::iter;

/// The names and values of a line's options.
pub fn options(line: &str) -> Vec<(String, String)> {
    let line: String = without_comments(line).map(|(c, _)| c).collect();
    let mut rest = &*line;
    let options = iter::from_fn(move || {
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
        Some((before.split_whitespace().last()?.to_owned(), value))
    });
    options.collect()
}

pub fn option(line: &str, wanted: &str) -> Option<String> {
    options(line).into_iter().find(|(name, _)| name == wanted).map(|(_, value)| value)
}

/// The name and the content of each `NAME { ... };` in a file.
pub fn sections(file: &str) -> Vec<(String, String)> {
    let (mut sections, mut name, mut text) = (Vec::new(), String::new(), String::new());
    for each in without_comments(file) {
        match each {
            ('{', false) => name = std::mem::take(&mut text).trim_matches(is_outside_name).to_owned(),
            ('}', false) => sections.push((std::mem::take(&mut name), std::mem::take(&mut text))),
            (c, _) => text.push(c),
        }
    }
    sections
}

/// Each character, and whether it is in quotes. A comment becomes a blank.
fn without_comments(text: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut chars, mut quote, mut is_escaped) = (text.chars(), None, false);
    iter::from_fn(move || {
        let (c, rest) = (chars.next()?, chars.as_str());
        match quote {
            Some(_) if is_escaped || c == '\\' => is_escaped = !is_escaped,
            Some(open) => quote = Some(open).filter(|open| *open != c),
            None if c == '/' && rest.starts_with(['/', '*']) => {
                let end = if rest.starts_with('/') { "\n" } else { "*/" };
                chars = rest[1..].split_once(end).map_or("", |(_, after)| after).chars();
                return Some((' ', false));
            }
            None => quote = matches!(c, '"' | '\'').then_some(c),
        }
        Some((c, quote.is_some()))
    })
}

fn is_outside_name(c: char) -> bool {
    c.is_whitespace() || c == ';' || c == '\u{feff}'
}
