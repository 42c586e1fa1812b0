//! Which logical type a type has, and the text of dates and times.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::super::value::{Members, member};

/// A decimal with more digits is treated as plain bytes, since the conversion takes quadratic time.
const MAX_DECIMAL_DIGITS: usize = 1000;
pub const MAX_DECIMAL_BYTES: usize = 512;

const DAY_NANOS: i64 = 86_400_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logical {
    Decimal {
        precision: usize,
        scale: usize,
    },
    Temporal(Temporal),
    Uuid,
    /// Valid, and shown as the type beneath it.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Temporal {
    style: Style,
    unit_nanos: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Date,
    Time,
    Instant,
    Local,
}

impl Logical {
    /// `size` is that of a fixed. As Avro specifies, an unknown or invalid logical type is ignored.
    pub fn of(keyword: &str, size: Option<usize>, members: &Members) -> Option<Logical> {
        let temporal = |style, unit_nanos| Logical::Temporal(Temporal { style, unit_nanos });
        Some(match (member(members, "logicalType")?.as_str()?, keyword, size) {
            ("decimal", "bytes" | "fixed", _) => {
                let precision = member(members, "precision")?.integer()?;
                let scale = member(members, "scale").map_or(Some(0), |scale| scale.integer())?;
                let fits = size.is_none_or(|size| {
                    size <= MAX_DECIMAL_BYTES && precision as f64 <= (8.0 * size as f64 - 1.0) * 2f64.log10()
                });
                let is_valid = fits && (1..=MAX_DECIMAL_DIGITS).contains(&precision) && scale <= precision;
                is_valid.then_some(Logical::Decimal { precision, scale })?
            }
            ("uuid", _, Some(16)) => Logical::Uuid,
            ("uuid", "string", _) | ("big-decimal", "bytes", _) | ("duration", _, Some(12)) => Logical::Other,
            ("date", "int", _) => temporal(Style::Date, DAY_NANOS),
            ("time-millis", "int", _) => temporal(Style::Time, 1_000_000),
            ("time-micros", "long", _) => temporal(Style::Time, 1000),
            ("timestamp-millis", "long", _) => temporal(Style::Instant, 1_000_000),
            ("timestamp-micros", "long", _) => temporal(Style::Instant, 1000),
            ("timestamp-nanos", "long", _) => temporal(Style::Instant, 1),
            ("local-timestamp-millis", "long", _) => temporal(Style::Local, 1_000_000),
            ("local-timestamp-micros", "long", _) => temporal(Style::Local, 1000),
            ("local-timestamp-nanos", "long", _) => temporal(Style::Local, 1),
            _ => return None,
        })
    }
}

impl Temporal {
    /// `None` if the calendar or the day has no such time.
    pub fn format(self, units: i64) -> Option<String> {
        let nanos = i128::from(units) * i128::from(self.unit_nanos);
        let seconds = nanos.div_euclid(1_000_000_000).try_into().ok()?;
        let fraction = SignedDuration::from_nanos(nanos.rem_euclid(1_000_000_000) as i64);
        let instant = Timestamp::from_second(seconds).ok()?.checked_add(fraction).ok()?;
        let civil = Offset::UTC.to_datetime(instant);
        match self.style {
            Style::Date => Some(civil.date().to_string()),
            Style::Time => (0..DAY_NANOS.into()).contains(&nanos).then(|| civil.time().to_string()),
            Style::Instant => Some(instant.to_string()),
            Style::Local => Some(civil.to_string()),
        }
    }

    /// `None` also if the text says more than the type can hold.
    pub fn parse(self, text: &str) -> Option<i64> {
        let civil = match self.style {
            // jiff would turn a leap second into the second before it.
            Style::Instant if text.contains(":60") => return None,
            Style::Instant => Offset::UTC.to_datetime(text.parse().ok()?),
            Style::Date => text.parse::<Date>().ok()?.into(),
            Style::Time => Date::constant(1970, 1, 1).to_datetime(text.parse::<Time>().ok()?),
            Style::Local => text.parse::<DateTime>().ok()?,
        };
        let nanos = Offset::UTC.to_timestamp(civil).ok()?.as_nanosecond();
        let unit = i128::from(self.unit_nanos);
        let units = i64::try_from(nanos / unit).ok().filter(|_| nanos % unit == 0)?;
        // jiff ignores an offset, a date or a time that it was not asked for.
        let bare = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
        (self.style == Style::Instant || self.format(units)? == bare).then_some(units)
    }

    pub fn example(self) -> String {
        let units = if self.style == Style::Time { 0 } else { 20_000 * DAY_NANOS / self.unit_nanos };
        self.format(units).unwrap_or_default()
    }
}
