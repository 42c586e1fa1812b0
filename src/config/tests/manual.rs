//! Checks that docs/reference/settings.md, the table of settings and the list of Kafka-only settings agree.

use std::collections::BTreeSet;

use crate::config::schema::kafka_only;
use crate::config::schema::table::{SETTINGS, Setting};

const MANUAL: &str = include_str!("../../../docs/reference/settings.md");

#[test]
fn the_manual_has_a_row_for_every_honoured_setting_with_its_default_and_broker_names() {
    for setting in SETTINGS.iter().filter(|setting| setting.honoured) {
        let start = format!("| `{}` |", setting.name);
        let row =
            MANUAL.lines().find(|line| line.starts_with(&start)).unwrap_or_else(|| panic!("no row {start}"));
        let default =
            setting.default.filter(|default| !default.is_empty() && *default != i64::MAX.to_string());
        for word in setting.broker_keys().iter().copied().chain(default) {
            assert!(row.contains(&format!("`{word}`")), "{row} lacks {word}");
        }
    }
}

#[test]
fn the_manual_names_every_setting_that_is_checked_but_ignored() {
    for setting in SETTINGS.iter().filter(|setting| !setting.honoured) {
        assert!(MANUAL.contains(&format!("`{}`", setting.name)), "{}", setting.name);
    }
}

#[test]
fn no_key_has_two_meanings() {
    let mut seen = BTreeSet::new();
    for key in SETTINGS.iter().flat_map(Setting::broker_keys).copied().chain(kafka_only::names()) {
        assert!(seen.insert(key), "{key}");
    }
}
