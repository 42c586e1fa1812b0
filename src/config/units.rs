//! Numbers with units, such as `30d` and `10GiB`.

const KIB: f64 = 1024.0;
/// In bytes.
pub const SIZE_UNITS: [(&str, f64); 9] = [
    ("B", 1.0),
    ("kB", 1e3),
    ("MB", 1e6),
    ("GB", 1e9),
    ("TB", 1e12),
    ("KiB", KIB),
    ("MiB", KIB * KIB),
    ("GiB", KIB * KIB * KIB),
    ("TiB", KIB * KIB * KIB * KIB),
];
/// In milliseconds.
pub const TIME_UNITS: [(&str, f64); 6] =
    [("ms", 1.0), ("s", 1e3), ("m", 60e3), ("h", 3600e3), ("d", 86_400e3), ("w", 604_800e3)];

/// A number and one of `units`, scaled by that unit's factor.
pub fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    // A capital M may mean months as well as minutes.
    let (_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit) && unit != "M")?;
    number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * factor)
}

/// The value of the setting `key` as a broker takes it: a time or a size with a unit becomes a plain number.
pub fn without_unit(key: &str, value: &str) -> Result<String, String> {
    let (units, expected) = match key.rsplit(['.', '_']).next() {
        Some("ms") => (&TIME_UNITS[..], "milliseconds, or a number of s, m, h, d or w, such as 30d"),
        Some("bytes" | "size") | Some("rate") if !key.contains("creation") && !key.contains("mutation") => {
            (&SIZE_UNITS[..], "bytes, or a number of kB, MB, GB, TB, KiB, MiB, GiB or TiB, such as 10GiB")
        }
        _ => return Ok(value.to_owned()),
    };
    let text = value.trim();
    if !(text.starts_with(|c: char| c.is_ascii_digit()) && text.ends_with(|c: char| c.is_ascii_alphabetic()))
    {
        return Ok(value.to_owned());
    }
    let number = quantity(text, units).filter(|number| *number < i64::MAX as f64);
    number
        .map(|number| format!("{number:.0}"))
        .ok_or_else(|| format!("{key}: expected {expected}, found {text:?}"))
}
