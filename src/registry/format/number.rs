//! Reads a number's text exactly or not at all, and writes floats.

use std::fmt::LowerExp;
use std::str::FromStr;

use super::value::Json;

/// On either side of the point. No double and no decimal needs more.
const MAX_DIGITS: i64 = 1100;

/// The one spelling of a number that has no exponent and no needless zero or sign.
pub fn plain(text: &str) -> Option<String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or(("", text), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = Some([whole, fraction].concat())
        .filter(|all| !all.is_empty() && all.bytes().all(|byte| byte.is_ascii_digit()))?;
    let (digits, exponent) = (all.trim_matches('0'), i64::from(exponent.parse::<i32>().ok()?));
    let before = all.trim_start_matches('0').len() as i64 - fraction.len() as i64 + exponent;
    let after = digits.len() as i64 - before;
    let zeros = |count: i64| "0".repeat(-count as usize);
    Some(match (before, after) {
        _ if digits.is_empty() => "0".into(),
        _ if before.max(after) > MAX_DIGITS => return None,
        (_, ..=0) => format!("{sign}{digits}{}", zeros(after)),
        (..=0, _) => format!("{sign}0.{}{digits}", zeros(before)),
        _ => format!("{sign}{}.{}", &digits[..before as usize], &digits[before as usize..]),
    })
}

/// Also from a spelling such as `3.0` or `1e3`.
pub fn integer<T: FromStr>(text: &str) -> Option<T> {
    plain(text)?.parse().ok()
}

pub fn is_not_finite(text: &str) -> bool {
    matches!(text, "NaN" | "Infinity" | "-Infinity")
}

/// A float holds a number if it can be printed as that number: 0.1 passes, but an `f32` refuses 16777217.
pub fn float<F: FromStr + LowerExp + Into<f64> + Copy>(text: &str) -> Option<F> {
    let number: F = text.parse().ok()?;
    if is_not_finite(text) {
        return Some(number);
    }
    let given = plain(text)?;
    let decimals = given.replace(['-', '.'], "").trim_matches('0').len().saturating_sub(1);
    let is_given = |printed: String| plain(&printed).as_ref() == Some(&given);
    let wide: f64 = number.into();
    (is_given(format!("{number:e}"))
        || is_given(format!("{wide:e}"))
        || is_given(format!("{wide:.decimals$e}")))
    .then_some(number)
}

/// With the fewest digits that its own width needs: 0.1 rather than 0.10000000149011612.
pub fn float_json<F: serde::Serialize + Into<f64> + Copy>(number: F) -> Json {
    match number.into() {
        f64::INFINITY => Json::text("Infinity"),
        f64::NEG_INFINITY => Json::text("-Infinity"),
        wide if wide.is_nan() => Json::text("NaN"),
        _ => Json::Number(serde_json::to_string(&number).expect("a finite float is JSON")),
    }
}
