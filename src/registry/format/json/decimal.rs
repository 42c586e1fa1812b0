//! Exact arithmetic on a schema's limits, where floats would say that 0.3 is no multiple of 0.1.

use std::cmp::Ordering;

use serde_json::Number;

pub fn compare(a: &Number, b: &Number) -> Ordering {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => a.as_f64().partial_cmp(&b.as_f64()).unwrap_or(Ordering::Equal),
    }
}

pub fn is_multiple(number: &Number, divisor: &Number) -> bool {
    let (Some((digits, exponent)), Some((divisor, divisor_exponent))) = (split(number), split(divisor))
    else {
        return false;
    };
    // `digits` does not end in 0, so it has no power of ten to spare.
    exponent >= divisor_exponent
        && (divisor_exponent..exponent).fold(digits % divisor, |rest, _| rest * 10 % divisor) == 0
}

/// A positive number as digits without trailing zeros, and a power of ten.
fn split(number: &Number) -> Option<(u128, i32)> {
    let text = match number.as_u64() {
        Some(whole) => format!("{whole:e}"),
        None => format!("{:e}", number.as_f64()?),
    };
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = mantissa.replace('.', "");
    let digits = digits.trim_end_matches('0');
    Some((digits.parse().ok()?, exponent.parse::<i32>().ok()? + 1 - digits.len() as i32))
}
