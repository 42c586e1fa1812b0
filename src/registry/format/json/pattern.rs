//! Checks regular expressions, and estimates their cost without compiling them.

use fancy_regex::Expr;
use jsonschema::{PatternOptions, ValidationOptions, Validator};
use serde_json::json;

const MAX_PATTERN_BYTES: usize = 20_000;
/// Of one match of a pattern that looks around or refers back. Other patterns match in linear time.
const MAX_BACKTRACKS: usize = 100_000;
/// A pattern with more is never compiled. A state takes up to 80 bytes.
const MAX_STATES: usize = 50_000;
/// The engine's own bounds, for each part of a pattern that it compiles apart.
const MAX_AUTOMATON_BYTES: usize = 4 << 20;
const MAX_CACHE_BYTES: usize = 256 << 10;

/// Of `.` or a negated class, which spell out all of UTF-8.
const ANY_STATES: usize = 20;
/// A Unicode class has hundreds of ranges.
const UNICODE_STATES: usize = 500;
/// A look-around or the like has an engine of its own, and so has what follows it.
const BACKTRACKING_STATES: usize = 200;

#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    /// About how many states it compiles to. `None` if it must not be compiled.
    pub states: Option<usize>,
    backtracks: bool,
}

impl Pattern {
    /// Accepts ECMA 262, as the drafts ask, and also most of Java's syntax, as Confluent does.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let is_ecma = || jsonschema::draft7::meta::is_valid(&json!({"pattern": text}));
        let written = match Expr::parse_tree(text) {
            Ok(tree) => Some(tree.expr),
            Err(_) if is_ecma() => None,
            Err(error) => return Err(format!("the pattern is not a regular expression: {error}")),
        };
        // The two syntaxes disagree on where a class ends, and the crate may follow either.
        let outlined = outline(text).and_then(|outline| Some(Expr::parse_tree(&outline).ok()?.expr));
        let backtracks = written.iter().chain(&outlined).any(backtracks);
        // The crate keeps `\w` to ASCII only in what it can translate.
        let is_unicode = backtracks && !is_ecma();
        // It also parses the pattern again for each of these.
        let escapes: usize = ["\\c", "\\0", "\\b"].iter().map(|escape| text.matches(escape).count()).sum();
        let states = outlined.map(|outlined| {
            let as_written = written.map_or(0, |written| states(&written, is_unicode));
            states(&outlined, is_unicode).max(as_written).saturating_add(escapes * text.len() / 16)
        });
        Ok(Self { text: text.to_owned(), states: states.filter(|states| *states <= MAX_STATES), backtracks })
    }

    pub fn compile(&self) -> Option<Validator> {
        self.states.and_then(|_| options().build(&json!({"pattern": self.text})).ok())
    }

    /// In a comparison's steps, at worst.
    pub fn match_cost(&self, name: &str) -> usize {
        1 + name.len() * self.states.unwrap_or(MAX_STATES) / 64
            + if self.backtracks { MAX_BACKTRACKS / 64 * (1 + name.len() / 64) } else { 0 }
    }
}

/// For every validator: nothing is fetched, and the size of patterns and their backtracking are bounded.
pub fn options<'a>() -> ValidationOptions<'a> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS);
    let patterns = patterns.size_limit(MAX_AUTOMATON_BYTES).dfa_size_limit(MAX_CACHE_BYTES);
    jsonschema::options().offline().with_pattern_options(patterns).should_validate_formats(false)
}

/// A pattern that costs what `text` does as ECMA 262, without the escapes and classes that only it has.
/// `None` if it calls a subroutine.
fn outline(text: &str) -> Option<String> {
    let (mut out, mut chars, mut in_class) = (String::new(), text.chars(), false);
    while let Some(c) = chars.next() {
        match (c, in_class) {
            ('\\', _) => {
                let escaped = chars.next()?;
                if matches!(escaped, 'p' | 'P' | 'u' | 'x') && chars.as_str().starts_with('{') {
                    chars.find(|c| *c == '}');
                }
                out.push_str(match (escaped, in_class) {
                    ('g', _) => return None,
                    ('p' | 'P', _) => "\\pL",
                    ('D' | 'S' | 'W' | 's', _) => "\\S",
                    ('1'..='9' | 'k' | 'b' | 'B', false) => "(?:(?=a)a)",
                    ('u' | 'x', _) => "é",
                    _ => "a",
                });
            }
            ('[', false) | (']', true) => {
                in_class = !in_class;
                let is_negated = in_class && chars.as_str().starts_with('^');
                out.push_str(if is_negated {
                    "[^"
                } else if in_class {
                    "["
                } else {
                    "a]"
                });
            }
            (_, true) if c.is_ascii() => out.push('a'),
            _ => out.push(c),
        }
    }
    Some(out)
}

fn states(expr: &Expr, is_unicode: bool) -> usize {
    let inner = expr.children_iter().map(|child| states(child, is_unicode)).fold(0, usize::saturating_add);
    match expr {
        // Each call is compiled as a copy of its group, which may call others.
        Expr::SubroutineCall(_) | Expr::AstNode(..) => usize::MAX,
        Expr::Repeat { lo, hi, .. } => {
            inner.saturating_add(1).saturating_mul(if *hi == usize::MAX { *lo } else { *hi }.max(1))
        }
        Expr::Any { .. } => ANY_STATES,
        Expr::Delegate { inner: class, casei } => {
            let count = |parts: &[&str]| parts.iter().map(|part| class.matches(part).count()).sum::<usize>();
            let unicode = count(&["\\p", "\\P"])
                + if is_unicode { count(&["\\w", "\\W", "\\d", "\\D"]) } else { 0 }
                + usize::from(*casei && !class.is_ascii());
            let wide =
                count(&["[^", "\\s", "\\S", "\\W", "\\D"]) + class.matches(|c: char| !c.is_ascii()).count();
            1 + class.len() / 4 + wide * ANY_STATES + unicode * UNICODE_STATES
        }
        _ => inner.saturating_add(if is_regular(expr) { 1 } else { BACKTRACKING_STATES }),
    }
}

fn is_regular(expr: &Expr) -> bool {
    use Expr::{Alt, Any, Assertion, Concat, Delegate, Empty, Group, Literal, Repeat};
    matches!(expr, Empty | Any { .. } | Assertion(_) | Literal { .. } | Concat(_) | Alt(_) | Group(_))
        || matches!(expr, Repeat { .. } | Delegate { .. })
}

fn backtracks(expr: &Expr) -> bool {
    !is_regular(expr) || expr.children_iter().any(backtracks)
}
