//! `ssl.principal.mapping.rules`: from a certificate's subject to a user's name, with Kafka's syntax and results.

use fancy_regex::{Captures, Regex};

use crate::config::error::quoted;

pub const MAPPING_RULES_KEY: &str = "ssl.principal.mapping.rules";

type ChangeCase = fn(&str) -> String;

/// Without rules, the subject is the name.
#[derive(Clone, Debug, Default)]
pub struct PrincipalRules {
    text: String,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
enum Rule {
    Default,
    Replace { whole: Box<Regex>, pattern: Box<Regex>, replacement: String, case: Option<ChangeCase> },
}

impl PartialEq for PrincipalRules {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for PrincipalRules {}

impl PrincipalRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut rules, mut rest) = (Vec::new(), text);
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_whitespace());
            if rest.is_empty() {
                break;
            }
            let malformed = format!(
                "{} is neither DEFAULT nor RULE:PATTERN/NAME/, with L or U or nothing after it",
                quoted(rest)
            );
            let (rule, after) = Rule::parse(rest).ok_or(&malformed)??;
            rest = after.trim_start();
            if !rest.is_empty() && !rest.starts_with(',') {
                return Err(malformed);
            }
            rules.push(rule);
        }
        if matches!(rules[..], [] | [Rule::Default, ..]) {
            return Ok(Self::default());
        }
        Ok(Self { text: text.to_owned(), rules })
    }

    pub fn is_identity(&self) -> bool {
        self.rules.is_empty()
    }

    /// Applies the first rule that matches. Returns `None` if none does.
    pub fn user_name(&self, subject: &str) -> Option<String> {
        if self.is_identity() {
            return Some(subject.to_owned());
        }
        // If matching fails with an error, such as the backtracking limit, later rules must not be tried.
        self.rules.iter().find_map(|rule| rule.apply(subject).transpose())?.ok()
    }
}

impl Rule {
    /// Also returns what follows it. `None` if the text begins with no rule.
    fn parse(text: &str) -> Option<Result<(Self, &str), String>> {
        if let Some(rest) = text.strip_prefix("DEFAULT") {
            return Some(Ok((Self::Default, rest)));
        }
        let (pattern, rest) = until_slash(text.strip_prefix("RULE:")?)?;
        let (replacement, rest) = until_slash(rest)?;
        let (case, rest): (Option<ChangeCase>, _) = match rest.split_at_checked(1) {
            Some(("L", rest)) => (Some(str::to_lowercase), rest),
            Some(("U", rest)) => (Some(str::to_uppercase), rest),
            _ => (None, rest),
        };
        let compile = |text: &str| {
            Regex::new(text)
                .map(Box::new)
                .map_err(|error| format!("{} is not a valid regular expression: {error}", quoted(pattern)))
        };
        Some(compile(pattern).and_then(|compiled| {
            let (whole, replacement) = (compile(&format!(r"\A(?:{pattern})\z"))?, replacement.to_owned());
            Ok((Self::Replace { whole, pattern: compiled, replacement, case }, rest))
        }))
    }

    fn apply(&self, subject: &str) -> Result<Option<String>, Box<fancy_regex::Error>> {
        let Self::Replace { whole, pattern, replacement, case } = self else {
            return Ok(Some(subject.to_owned()));
        };
        if !whole.is_match(subject)? {
            return Ok(None);
        }
        // Java also replaces an empty match right behind another, which `Regex::replace_all` leaves out.
        let (mut name, mut copied, mut from) = (String::new(), 0, Some(0));
        while let Some(found) =
            from.map(|from| pattern.captures_from_pos(subject, from)).transpose()?.flatten()
        {
            let span = found.get(0).expect("group 0 is the match").range();
            name.push_str(&subject[copied..span.start]);
            expand(replacement, &found, &mut name);
            let next_char = subject[span.end..].chars().next().map(|next| span.end + next.len_utf8());
            (copied, from) = (span.end, if span.is_empty() { next_char } else { Some(span.end) });
        }
        name.push_str(&subject[copied..]);
        Ok(Some(case.map_or_else(|| name.clone(), |change| change(&name))))
    }
}

fn until_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    let end = text.find(|c| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == '/' && !was_escaped
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// Appends `replacement` with its group references filled in. `$` takes the longest run of digits that names
/// a group, and is literal if there is none.
fn expand(mut replacement: &str, found: &Captures<'_, str>, out: &mut String) {
    while let Some(first) = replacement.chars().next() {
        let rest = &replacement[first.len_utf8()..];
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let number = |len: usize| rest[..len].parse().ok().filter(|&group| group < found.len());
        let numbered = || (1..=digits).rev().find_map(|len| Some((found.get(number(len)?), &rest[len..])));
        let named = || rest.strip_prefix('{')?.split_once('}').map(|(name, rest)| (found.name(name), rest));
        let text;
        (text, replacement) = match (first, rest.chars().next(), named().or_else(numbered)) {
            ('\\', Some(escaped), _) => rest.split_at(escaped.len_utf8()),
            ('$', _, Some((group, rest))) => (group.map_or("", |group| group.as_str()), rest),
            _ => replacement.split_at(first.len_utf8()),
        };
        out.push_str(text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let cases = [
            ("RULE:^CN=(.*?),OU=Apps.*$/$1/L, DEFAULT", "CN=Till,OU=Apps,O=Firm", Some("till")),
            ("RULE:^CN=(.*?),OU=Apps.*$/$1/L, DEFAULT", "CN=Ada,O=Firm", Some("CN=Ada,O=Firm")),
            ("RULE:CN=([a-z]+)/$1/", "CN=ada,O=Firm", None),
            (r"RULE:^CN=([^,]*),O=(?<firm>a\/b)$/$1@${firm}\/$12$7/U", "CN=x,O=a/b", Some("X@A/B/X2$7")),
            ("RULE:^CN=(?!admin)(.*)$/$1/,RULE:^.*$/nobody/", "CN=admin", Some("nobody")),
            ("RULE:(.*)/<$1>/", "CN=é", Some("<CN=é><>")),
            ("", "CN=ada", Some("CN=ada")),
        ];
        for (rules, subject, name) in cases {
            assert_eq!(PrincipalRules::parse(rules).unwrap().user_name(subject).as_deref(), name, "{rules}");
        }
    }

    #[test]
    fn a_malformed_rule_is_named() {
        for (rules, cause) in [
            ("DEFAULT,RULE:a/b", "\"RULE:a/b\" is neither"),
            ("RULE:a/b/X", "is neither"),
            ("default", "is neither"),
            ("RULE:(a/b/", "not a valid regular expression"),
        ] {
            let error = PrincipalRules::parse(rules).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
