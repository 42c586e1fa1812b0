//! The JSON forms of Google's well-known messages, to and from their fields. `Any` is not here.

use std::borrow::Cow;

use prost_reflect::prost_types::{Duration, Timestamp};
use serde_json::{Map, Value};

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

pub type Members<'a> = Vec<(&'a str, Cow<'a, Value>)>;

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
    pub fn fold(self, mut fields: Map<String, Value>) -> Value {
        let time = || {
            let nanos = fields.get("nanos")?.as_i64().filter(|nanos| nanos.abs() < 1_000_000_000)?;
            Some((fields.get("seconds")?.as_str()?.parse::<i64>().ok()?, nanos as i32))
        };
        let folded = match self {
            Self::Field(name) => fields.remove(name),
            Self::Value => Some(fields.values_mut().next().map_or(Value::Null, Value::take)),
            Self::Timestamp => time()
                .filter(|(seconds, nanos)| TIMESTAMP_SECONDS.contains(seconds) && *nanos >= 0)
                .map(|(seconds, nanos)| Timestamp { seconds, nanos }.to_string().into()),
            Self::Duration => time()
                .filter(|&(s, nanos)| {
                    s.unsigned_abs() <= MAX_DURATION_SECONDS && s.signum() * i64::from(nanos) >= 0
                })
                .map(|(seconds, nanos)| Duration { seconds, nanos }.to_string().into()),
            Self::FieldMask => fields.get("paths").and_then(Value::as_array).and_then(|paths| {
                let text =
                    paths.iter().filter_map(Value::as_str).map(camel_case).collect::<Vec<_>>().join(",");
                (mask_paths(&text) == *paths).then(|| text.into())
            }),
        };
        folded.unwrap_or(Value::Object(fields))
    }

    pub fn unfold(self, json: &Value) -> Result<Members<'_>, &'static str> {
        let whole = |name| vec![(name, Cow::Borrowed(json))];
        let time = |seconds: i64, nanos: i32| {
            vec![("seconds", Cow::Owned(seconds.into())), ("nanos", Cow::Owned(nanos.into()))]
        };
        // The crate would drop a tenth digit of the fraction.
        let exact = json.as_str().filter(|text| {
            let fraction = text.split_once('.').unwrap_or_default().1;
            text.is_ascii() && fraction.bytes().take_while(u8::is_ascii_digit).count() <= 9
        });
        match (self, json) {
            (Self::Field(name), _) => Ok(whole(name)),
            (Self::Value, Value::Null) => Ok(whole("null_value")),
            (Self::Value, Value::Bool(_)) => Ok(whole("bool_value")),
            (Self::Value, Value::Number(_)) => Ok(whole("number_value")),
            (Self::Value, Value::String(_)) => Ok(whole("string_value")),
            (Self::Value, Value::Array(_)) => Ok(whole("list_value")),
            (Self::Value, Value::Object(_)) => Ok(whole("struct_value")),
            (_, Value::Object(fields)) => Ok(members(fields)),
            (Self::Timestamp, _) => exact
                .filter(|text| text.len() >= "2001-02-03T04:05:06Z".len() && text.as_bytes()[4] == b'-')
                .and_then(|text| text.parse::<Timestamp>().ok())
                .filter(|parsed| TIMESTAMP_SECONDS.contains(&parsed.seconds))
                .map(|parsed| time(parsed.seconds, parsed.nanos))
                .ok_or("expected a time such as \"2001-02-03T04:05:06.789Z\""),
            (Self::Duration, _) => exact
                .and_then(|text| text.parse::<Duration>().ok())
                .filter(|parsed| parsed.seconds.unsigned_abs() <= MAX_DURATION_SECONDS)
                .map(|parsed| time(parsed.seconds, parsed.nanos))
                .ok_or("expected a duration such as \"1.5s\""),
            (Self::FieldMask, Value::String(text)) => {
                Ok(vec![("paths", Cow::Owned(mask_paths(text).into()))])
            }
            (Self::FieldMask, _) => Err("expected paths such as \"id,user.firstName\""),
        }
    }
}

pub fn members(fields: &Map<String, Value>) -> Members<'_> {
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

fn mask_paths(text: &str) -> Vec<Value> {
    let mut snake_case = String::new();
    for c in text.chars() {
        snake_case.extend(c.is_ascii_uppercase().then_some('_'));
        snake_case.push(c.to_ascii_lowercase());
    }
    snake_case.split(',').filter(|path| !path.is_empty()).map(Value::from).collect()
}
