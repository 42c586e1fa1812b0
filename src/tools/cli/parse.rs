//! Parsers for option values.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::client::Acks;
use crate::config::{SIZE_UNITS, TIME_UNITS, quantity, without_unit};
use crate::protocol::record::Codec;

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn size(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| {
        let bytes = quantity(text, &SIZE_UNITS).or_else(|| quantity(&format!("{text}B"), &SIZE_UNITS[..1]));
        let bytes = bytes.ok_or("expected a number of bytes, kB, MB, GB, KiB, MiB or GiB")?;
        Some(bytes.round() as usize)
            .filter(|bytes| range.contains(bytes))
            .ok_or_else(|| format!("expected {} to {} bytes", range.start(), range.end()))
    }
}

pub fn duration(min: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let millis = quantity(text, &TIME_UNITS)
            .or_else(|| text.trim().parse().ok().map(|seconds: f64| seconds * 1e3));
        let millis = millis.ok_or("expected a number of ms, s, m, h or d")?;
        (Duration::try_from_secs_f64(millis / 1e3).ok())
            .filter(|duration| (min..=MAX_DURATION).contains(duration))
            .ok_or_else(|| format!("expected {min:?} to 30 days"))
    }
}

/// From 2001 to 2096.
const RECENT_SECONDS: std::ops::Range<i64> = 1_000_000_000..4_000_000_000;

/// Milliseconds since 1970, given as such, in RFC 3339, or as an age such as `1h`.
pub fn time(text: &str) -> Result<i64, String> {
    if let Some(age_ms) = quantity(text, &TIME_UNITS) {
        return Ok(jiff::Timestamp::now().as_millisecond().saturating_sub(age_ms as i64).max(0));
    }
    let epoch_ms = text.parse().or_else(|_| text.parse().map(jiff::Timestamp::as_millisecond)).map_err(|error| {
        format!("expected epoch milliseconds, an age such as 1h, or a time with its zone such as 2026-01-31T09:00:00Z: {error}")
    })?;
    let is_in_other_unit = [1, 1_000_000, 1_000_000_000]
        .iter()
        .any(|per_second| RECENT_SECONDS.contains(&(epoch_ms / per_second)));
    match epoch_ms {
        // ListOffsets gives negative times other meanings.
        ..0 => Err("expected a time from 1970 on".to_owned()),
        _ if is_in_other_unit && text.parse::<i64>().is_ok() => {
            Err("this looks like seconds, microseconds or nanoseconds; expected epoch milliseconds"
                .to_owned())
        }
        _ => Ok(epoch_ms),
    }
}

/// A setting of a topic, a group or a broker. A time or a size may have a unit.
pub fn config(text: &str) -> Result<(String, String), String> {
    let (key, value) = setting(text)?;
    Ok((key.trim().to_owned(), without_unit(key.trim(), &value)?))
}

/// The changes that `--config` and `--delete-config` ask for. `None` deletes a setting.
pub fn changes(config: Vec<(String, String)>, delete_config: Vec<String>) -> Vec<(String, Option<String>)> {
    let set = config.into_iter().map(|(key, value)| (key, Some(value)));
    set.chain(delete_config.into_iter().map(|key| (key, None))).collect()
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
    fn a_setting_takes_the_units_that_fit_its_key() {
        for (given, plain) in [
            ("retention.ms=30d", "2592000000"),
            ("retention.ms=1.5 h", "5400000"),
            ("retention.ms=-1", "-1"),
            ("retention.bytes=10GiB", "10737418240"),
            ("producer_byte_rate=2MB", "2000000"),
            ("cleanup.policy=delete", "delete"),
        ] {
            assert_eq!(config(given).unwrap().1, plain);
        }
        for bad in [
            "retention.ms=1M",
            "retention.ms=1GiB",
            "retention.bytes=30d",
            "retention.bytes=10G",
            "segment.ms=1e30w",
        ] {
            assert!(config(bad).unwrap_err().contains("expected"), "{bad}");
        }
    }

    #[test]
    fn durations_default_to_seconds_and_have_a_range() {
        let parse = duration(Duration::from_millis(1));
        assert_eq!(
            ["2", "250ms", "1.5m"].map(&parse),
            [2000, 250, 90_000].map(Duration::from_millis).map(Ok)
        );
        for bad in ["", "0s", "-1s", "inf", "99999999999999999999999h", "31d", "1M"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
