//! Converts a decimal between its text and its unscaled value in big-endian two's complement.

fn negate(bytes: &mut [u8]) {
    let mut carry = true;
    for byte in bytes.iter_mut().rev() {
        (*byte, carry) = (!*byte).overflowing_add(carry.into());
    }
}

fn is_negative(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(|&byte| byte >= 0x80)
}

/// Changes the base of a number whose most significant digit comes first. Zero has no digits.
fn rebase(digits: impl Iterator<Item = u8>, from: u32, to: u32) -> Vec<u8> {
    let mut result = Vec::<u8>::new();
    for digit in digits {
        let mut carry = u32::from(digit);
        for place in &mut result {
            carry += u32::from(*place) * from;
            (*place, carry) = ((carry % to) as u8, carry / to);
        }
        while carry > 0 {
            result.push((carry % to) as u8);
            carry /= to;
        }
    }
    result.reverse();
    result
}

pub fn format(bytes: &[u8], scale: usize) -> String {
    let mut magnitude = bytes.to_vec();
    if is_negative(bytes) {
        negate(&mut magnitude);
    }
    let digits: String =
        rebase(magnitude.into_iter(), 256, 10).iter().map(|d| char::from(b'0' + d)).collect();
    let digits = format!("{digits:0>width$}", width = scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let (sign, point) = (if is_negative(bytes) { "-" } else { "" }, if scale > 0 { "." } else { "" });
    format!("{sign}{whole}{point}{fraction}")
}

/// In `size` bytes, which must be enough for `precision`, or else in the fewest. `None` if a digit would be lost.
pub fn parse(text: &str, precision: usize, scale: usize, size: Option<usize>) -> Option<Vec<u8>> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|c| c.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    if fraction.len() > scale || whole.len() + scale > precision {
        return None;
    }
    let digits = format!("{whole}{fraction:0<scale$}");
    let magnitude = rebase(digits.bytes().map(|c| c - b'0'), 10, 256);
    let mut bytes = vec![0; size.unwrap_or(magnitude.len() + 1).checked_sub(magnitude.len())?];
    bytes.extend(magnitude);
    if text.starts_with('-') {
        negate(&mut bytes);
    }
    if size.is_none() && bytes.len() > 1 && is_negative(&bytes) == is_negative(&bytes[1..]) {
        bytes.remove(0);
    }
    Some(bytes)
}
