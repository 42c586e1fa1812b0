//! Finds the setting that a mistyped key was meant to be.

const MAX_KEY_BYTES: usize = 120;
/// Words that end a key, and that are easily taken for each other.
const UNITS: [&str; 14] = [
    "ms", "millis", "sec", "secs", "seconds", "minutes", "hour", "hours", "days", "bytes", "kb", "mb", "gb",
    "size",
];

/// The name that is most like `wanted`, if one is near enough to be a typing error.
pub fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    if wanted.len() > MAX_KEY_BYTES {
        return None;
    }
    let wanted = wanted.to_lowercase();
    // Comparing with every name would take nearly all of a fuzzer's time.
    let names = names.take(if cfg!(fuzzing) { 2 } else { usize::MAX });
    let near = names.filter_map(|name| Some((distance(&wanted, &name.to_lowercase())?, name)));
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name.to_owned())
}

fn distance(wanted: &str, name: &str) -> Option<usize> {
    let letters = |key: &str| key.replace(['.', '_', '-'], "");
    let (given, known) = (letters(wanted), letters(name));
    let allowed = if known.len() < 8 { 1 } else { 2 };
    let edits = (given.len().abs_diff(known.len()) <= allowed).then(|| strsim::osa_distance(&given, &known));
    let lacks_prefix = name.strip_prefix("log.") == Some(wanted);
    let is_reworded = || lacks_prefix || stem(wanted) == stem(name);
    edits.filter(|edits| *edits <= allowed).or_else(|| is_reworded().then_some(allowed + 1))
}

/// A key's words in any order, without its unit.
fn stem(key: &str) -> Vec<&str> {
    let mut words: Vec<_> = key.split('.').filter(|word| !UNITS.contains(word)).collect();
    words.sort_unstable();
    words
}
