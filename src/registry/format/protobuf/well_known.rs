//! The JSON forms of Google's well-known messages, to and from their fields. `Any` is not here.

use std::borrow::Cow;

use prost_reflect::prost_types::{Duration, Timestamp};

use super::super::value::{self, Json, member};
use super::descriptor::camel_case;

pub const ANY: &str = "google.protobuf.Any";
pub const VALUE: &str = "google.protobuf.Value";
pub const NULL_VALUE: &str = "google.protobuf.NullValue";
/// The years 1 to 9999.
const TIMESTAMP_SECONDS: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;
const MAX_DURATION_SECONDS: u64 = 315_576_000_000;

#[derive(Clone, Copy)]
pub enum Form {
    /// The value of its one field.
    Field(&'static str),
    Value,
    Timestamp,
    Duration,
    FieldMask,
}

pub type Members<'a> = Vec<(&'a str, Cow<'a, Json>)>;

impl Form {
    pub fn of(full_name: &str) -> Option<Self> {
        Some(match full_name.strip_prefix("google.protobuf.")? {
            "DoubleValue" | "FloatValue" | "Int64Value" | "UInt64Value" | "Int32Value" | "UInt32Value"
            | "BoolValue" | "StringValue" | "BytesValue" => Self::Field("value"),
            "Struct" => Self::Field("fields"),
            "ListValue" => Self::Field("values"),
            "Value" => Self::Value,
            "Timestamp" => Self::Timestamp,
            "Duration" => Self::Duration,
            "FieldMask" => Self::FieldMask,
            _ => return None,
        })
    }

    /// Values that have no such form, such as a time after the year 9999, stay an object of fields.
    pub fn fold(self, mut fields: value::Members) -> Json {
        let time = || {
            let nanos =
                member(&fields, "nanos")?.integer::<i64>().filter(|nanos| nanos.abs() < 1_000_000_000)?;
            Some((member(&fields, "seconds")?.as_str()?.parse::<i64>().ok()?, nanos as i32))
        };
        let folded = match self {
            Self::Field(name) => fields.pop_if(|(last, _)| last == name).map(|(_, value)| value),
            Self::Value => Some(fields.pop().map_or(Json::Null, |(_, value)| value)),
            Self::Timestamp => time()
                .filter(|(seconds, nanos)| TIMESTAMP_SECONDS.contains(seconds) && *nanos >= 0)
                .map(|(seconds, nanos)| Json::text(Timestamp { seconds, nanos })),
            Self::Duration => time()
                .filter(|&(s, nanos)| {
                    s.unsigned_abs() <= MAX_DURATION_SECONDS && s.signum() * i64::from(nanos) >= 0
                })
                .map(|(seconds, nanos)| Json::text(Duration { seconds, nanos })),
            Self::FieldMask => member(&fields, "paths").and_then(|list| {
                let Json::Array(paths) = list else { return None };
                let text =
                    paths.iter().filter_map(Json::as_str).map(camel_case).collect::<Vec<_>>().join(",");
                (mask_paths(&text) == *list).then_some(Json::String(text))
            }),
        };
        folded.unwrap_or(Json::Object(fields))
    }

    pub fn unfold(self, json: &Json) -> Result<Members<'_>, &'static str> {
        let whole = |name| vec![(name, Cow::Borrowed(json))];
        let time = |seconds: i64, nanos: i32| {
            vec![("seconds", Cow::Owned(Json::number(seconds))), ("nanos", Cow::Owned(Json::number(nanos)))]
        };
        // The crate would drop a tenth digit of the fraction.
        let exact = json.as_str().filter(|text| {
            let fraction = text.split_once('.').unwrap_or_default().1;
            text.is_ascii() && fraction.bytes().take_while(u8::is_ascii_digit).count() <= 9
        });
        match (self, json) {
            (Self::Field(name), _) => Ok(whole(name)),
            (Self::Value, Json::Null) => Ok(whole("null_value")),
            (Self::Value, Json::Bool(_)) => Ok(whole("bool_value")),
            (Self::Value, Json::Number(_)) => Ok(whole("number_value")),
            (Self::Value, Json::String(_)) => Ok(whole("string_value")),
            (Self::Value, Json::Array(_)) => Ok(whole("list_value")),
            (Self::Value, Json::Object(_)) => Ok(whole("struct_value")),
            (_, Json::Object(fields)) => Ok(members(fields)),
            (Self::Timestamp, _) => exact
                .filter(|text| is_instant(text))
                .and_then(|text| text.parse::<Timestamp>().ok())
                .filter(|parsed| TIMESTAMP_SECONDS.contains(&parsed.seconds))
                .map(|parsed| time(parsed.seconds, parsed.nanos))
                .ok_or("expected a time such as \"2001-02-03T04:05:06.789Z\", with a zone and without a leap second"),
            (Self::Duration, _) => exact
                .and_then(|text| text.parse::<Duration>().ok())
                .filter(|parsed| parsed.seconds.unsigned_abs() <= MAX_DURATION_SECONDS)
                .map(|parsed| time(parsed.seconds, parsed.nanos))
                .ok_or("expected a duration such as \"1.5s\""),
            (Self::FieldMask, Json::String(text)) => {
                Ok(vec![("paths", Cow::Owned(mask_paths(text)))])
            }
            (Self::FieldMask, _) => Err("expected paths such as \"id,user.firstName\""),
        }
    }
}

pub fn members(fields: &value::Members) -> Members<'_> {
    fields.iter().map(|(name, value)| (name.as_str(), Cow::Borrowed(value))).collect()
}

/// The full name in an `Any`'s type URL.
pub fn packed_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

/// Whether an `Any` shows this message under "value", and not as fields beside "@type".
pub fn is_special(full_name: &str) -> bool {
    full_name == ANY || Form::of(full_name).is_some()
}

/// The crate would take a time without a zone for UTC, and a leap second for the second before it.
fn is_instant(text: &str) -> bool {
    let has_zone = matches!(text.as_bytes(), [.., b'Z' | b'z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    has_zone
        && text.len() >= "2001-02-03T04:05:06Z".len()
        && text.as_bytes()[4] == b'-'
        && !text.contains(":60")
}

fn mask_paths(text: &str) -> Json {
    let mut snake_case = String::new();
    for c in text.chars() {
        snake_case.extend(c.is_ascii_uppercase().then_some('_'));
        snake_case.push(c.to_ascii_lowercase());
    }
    Json::Array(snake_case.split(',').filter(|path| !path.is_empty()).map(Json::text).collect())
}
