//! Exact arithmetic on a schema's limits, where floats would say that 0.3 is no multiple of 0.1.

use std::cmp::Ordering;

use serde_json::{Number, Value};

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

/// The same text for values that JSON Schema calls equal, such as `1` and `1.0`.
pub fn identity(value: &Value) -> String {
    fn plain(value: &Value) -> Value {
        match value {
            Value::Number(number) if number.is_f64() => {
                let whole = number.as_f64().filter(|float| float.fract() == 0.0);
                whole.and_then(|float| Number::from_i128(float as i128)).unwrap_or(number.clone()).into()
            }
            Value::Array(items) => items.iter().map(plain).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, value)| (key.clone(), plain(value))).collect()
            }
            other => other.clone(),
        }
    }
    plain(value).to_string()
}
