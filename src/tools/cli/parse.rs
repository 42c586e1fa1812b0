//! Parsers for option values.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::client::Acks;
use crate::protocol::record::Codec;

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// A number and its unit, scaled by the unit's factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * factor)
}

pub fn size(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    const KIB: f64 = 1024.0;
    const UNITS: [(&str, f64); 8] = [
        ("", 1.0),
        ("B", 1.0),
        ("kB", 1e3),
        ("MB", 1e6),
        ("GB", 1e9),
        ("KiB", KIB),
        ("MiB", KIB * KIB),
        ("GiB", KIB * KIB * KIB),
    ];
    move |text| {
        let bytes =
            quantity(text, &UNITS).ok_or("expected a number of bytes, kB, MB, GB, KiB, MiB or GiB")?;
        Some(bytes.round() as usize)
            .filter(|bytes| range.contains(bytes))
            .ok_or_else(|| format!("expected {} to {} bytes", range.start(), range.end()))
    }
}

pub fn duration(min: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    const UNITS: [(&str, f64); 5] = [("", 1.0), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    move |text| {
        let seconds = quantity(text, &UNITS).ok_or("expected a number of ms, s, m or h")?;
        (Duration::try_from_secs_f64(seconds).ok())
            .filter(|duration| (min..=MAX_DURATION).contains(duration))
            .ok_or_else(|| format!("expected {min:?} to 30 days"))
    }
}

/// Milliseconds since 1970, given as such or in RFC 3339.
pub fn time(text: &str) -> Result<i64, String> {
    let epoch_ms =
        text.parse().or_else(|_| text.parse().map(jiff::Timestamp::as_millisecond)).map_err(|error| {
            format!(
                "expected epoch milliseconds, or a time with its zone such as 2026-01-31T09:00:00Z: {error}"
            )
        })?;
    // ListOffsets gives negative times other meanings.
    if epoch_ms < 0 { Err("expected a time from 1970 on".to_owned()) } else { Ok(epoch_ms) }
}

pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Text in which `\t`, `\n`, `\r`, `\0` and `\\` stand for bytes that are hard to type.
pub fn escaped(text: &str) -> Result<String, &'static str> {
    let (mut out, mut letters) = (String::new(), text.chars());
    while let Some(letter) = letters.next() {
        out.push(match (letter == '\\').then(|| letters.next()) {
            None => letter,
            Some(Some('t')) => '\t',
            Some(Some('n')) => '\n',
            Some(Some('r')) => '\r',
            Some(Some('0')) => '\0',
            Some(Some('\\') | None) => '\\',
            Some(Some(_)) => return Err(r"after a backslash, expected t, n, r, 0 or another backslash"),
        });
    }
    Ok(out)
}

pub fn acks(text: &str) -> Result<Acks, &'static str> {
    match text {
        "0" => Ok(Acks::None),
        "1" => Ok(Acks::Leader),
        "all" | "-1" => Ok(Acks::All),
        _ => Err("expected 0, 1 or all"),
    }
}

pub fn codec(text: &str) -> Result<Codec, &'static str> {
    Codec::ALL
        .into_iter()
        .find(|codec| codec.to_string() == text)
        .ok_or("expected none, gzip, snappy, lz4 or zstd")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_decimal_and_binary_units_and_a_range() {
        let parse = size(1..=1 << 30);
        assert_eq!(["100", "1.5kB", "1 kib", "1GiB"].map(&parse), [100, 1500, 1024, 1 << 30].map(Ok));
        for bad in ["", "0", "-1", "2GiB", "1K", "KiB", "NaN", "1é"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn times_are_epoch_milliseconds_or_name_their_zone() {
        for same in ["1700000000250", "2023-11-14T22:13:20.25Z", "2023-11-15 00:13:20.250+02:00"] {
            assert_eq!(time(same), Ok(1_700_000_000_250), "{same}");
        }
        for bad in ["", "-1", "1969-12-31T23:59:59Z", "2023-11-14T22:13:20", "2023-02-30T00:00:00Z", "now"] {
            assert!(time(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_default_to_seconds_and_have_a_range() {
        let parse = duration(Duration::from_millis(1));
        assert_eq!(
            ["2", "250ms", "1.5m"].map(&parse),
            [2000, 250, 90_000].map(Duration::from_millis).map(Ok)
        );
        for bad in ["", "0s", "-1s", "inf", "99999999999999999999999h", "1d"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
