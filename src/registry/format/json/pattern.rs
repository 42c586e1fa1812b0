//! Checks regular expressions, and estimates their cost without compiling them.

use fancy_regex::Expr;
use jsonschema::{PatternOptions, ValidationOptions, Validator};
use serde_json::json;

const MAX_PATTERN_BYTES: usize = 20_000;
/// Of one match of a pattern that looks around or refers back. Other patterns match in linear time.
const MAX_BACKTRACKS: usize = 100_000;
/// The engine refuses to compile much more.
const MAX_STATES: usize = 500_000;

#[derive(Clone)]
pub struct Pattern {
    pub text: String,
    /// About how many states it compiles to.
    pub states: usize,
    backtracks: bool,
}

impl Pattern {
    /// Accepts ECMA 262, as the drafts ask, and also most of Java's syntax, as Confluent does.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern is longer than {MAX_PATTERN_BYTES} bytes"));
        }
        let (states, backtracks) = match Expr::parse_tree(text) {
            Ok(tree) => (states(&tree.expr), backtracks(&tree.expr)),
            Err(_) if jsonschema::draft7::meta::is_valid(&json!({"pattern": text})) => (MAX_STATES, true),
            Err(error) => return Err(format!("the pattern is not a regular expression: {error}")),
        };
        Ok(Self { text: text.to_owned(), states, backtracks })
    }

    pub fn compile(&self) -> Option<Validator> {
        options().build(&json!({"pattern": self.text})).ok()
    }

    /// In a comparison's steps, at worst.
    pub fn match_cost(&self, name: &str) -> usize {
        1 + name.len() * self.states / 64
            + if self.backtracks { MAX_BACKTRACKS / 64 * (1 + name.len() / 64) } else { 0 }
    }
}

/// For every validator: nothing is fetched, and backtracking is bounded.
pub fn options<'a>() -> ValidationOptions<'a> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS);
    jsonschema::options().offline().with_pattern_options(patterns).should_validate_formats(false)
}

fn states(expr: &Expr) -> usize {
    let inner: usize = expr.children_iter().map(states).sum();
    let all = match expr {
        Expr::Repeat { lo, hi, .. } => inner.saturating_mul(if *hi == usize::MAX { *lo } else { *hi }.max(1)),
        // A Unicode class has hundreds of ranges.
        Expr::Delegate { inner, .. } if inner.contains("\\p") || inner.contains("\\P") => 500 + inner.len(),
        Expr::Delegate { inner, .. } => inner.len(),
        _ => inner + 1,
    };
    all.min(MAX_STATES)
}

fn backtracks(expr: &Expr) -> bool {
    use Expr::{Alt, Any, Assertion, Concat, Delegate, Empty, Group, Literal, Repeat};
    let regular = matches!(
        expr,
        Empty
            | Any { .. }
            | Assertion(_)
            | Literal { .. }
            | Concat(_)
            | Alt(_)
            | Group(_)
            | Repeat { .. }
            | Delegate { .. }
    );
    !regular || expr.children_iter().any(backtracks)
}
