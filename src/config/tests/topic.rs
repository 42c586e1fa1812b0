//! Resolving, describing and editing a topic's settings.

use crate::config::layers::ConfigSource;
use crate::config::schema::table::SETTINGS;
use crate::config::schema::value::ValueType;
use crate::config::*;

fn overrides(pairs: &[(&str, &str)]) -> TopicOverrides {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn load(sets: &[&str]) -> Result<BrokerConfig, ConfigError> {
    let sets = sets.iter().map(|set| set.to_string()).collect();
    BrokerConfig::load(&ConfigSources { sets, ..ConfigSources::default() }).map(|(config, _)| config)
}

#[test]
fn precedence_is_topic_then_broker_then_default() {
    let defaults =
        load(&["log.durability=write", "message.max.bytes=5", "log.roll.hours=1"]).unwrap().topic_defaults;
    let own = overrides(&[
        ("max.message.bytes", "9"),
        ("cleanup.policy", "Compact, delete"),
        ("message.timestamp.type", "logappendtime"),
        ("retention.ms", "-1"),
        ("retention.bytes", "0"),
        ("message.timestamp.difference.max.ms", "7"),
        ("message.timestamp.after.max.ms", "8"),
    ]);
    let expected = TopicConfig {
        durability: Durability::Write,
        segment_ms: 3_600_000,
        max_message_bytes: 9,
        compact: true,
        delete: true,
        log_append_time: true,
        retention_ms: None,
        retention_bytes: Some(0),
        timestamp_before_max_ms: 7,
        timestamp_after_max_ms: 8,
        ..TopicConfig::default()
    };
    assert_eq!(defaults.resolve(&own), Ok(expected));

    let described = defaults.describe(&own, 1);
    let find =
        |name| described.iter().find(|d| d.name == name).map(|d| (d.value.as_deref().unwrap(), d.source));
    assert_eq!(find("cleanup.policy"), Some(("compact,delete", ConfigSource::Topic)));
    assert_eq!(find("segment.ms"), Some(("3600000", ConfigSource::StaticBroker)));
    assert_eq!(find("segment.bytes"), Some(("1073741824", ConfigSource::Default)));
}

#[test]
fn a_bad_topic_setting_is_refused_in_a_short_single_line() {
    let long = "x\n".repeat(40_000);
    for (pairs, cause) in [
        (&[("retention.ms", "soon")][..], r#"retention.ms: expected a whole number from -1, found "soon""#),
        (&[("segment.bytes", "13")], "from 14"),
        (&[("min.cleanable.dirty.ratio", "NaN")], "from 0 to 1"),
        (&[("cleanup.policy", "shred")], "compact"),
        (&[("compression.type", "brotli")], "producer or"),
        (&[("remote.storage.enable", "s3")], "expected true or false"),
        (&[("segment.byte", "99")], "the nearest is segment.bytes"),
        (&[("log.retention.hours", "1")], "the nearest is retention.ms"),
        (&[("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")], "more than the maximum"),
        (&[(&long, "1")], "unknown setting"),
        (&[("retention.ms", &long[..4000])], "expected"),
        (&[("message.format.version", &long)], "at most 4096 bytes"),
    ] {
        let error = TopicDefaults::default().resolve(&overrides(pairs)).unwrap_err().to_string();
        assert!(error.contains(cause) && error.len() < 400 && !error.contains('\n'), "{error}");
    }
}

#[test]
fn a_change_to_the_broker_cannot_invalidate_a_stored_topic() {
    let defaults = load(&["log.cleaner.max.compaction.lag.ms=1"]).unwrap().topic_defaults;
    let config = defaults.resolve(&overrides(&[("min.compaction.lag.ms", "9")])).unwrap();
    assert_eq!((config.min_compaction_lag_ms, config.max_compaction_lag_ms), (9, 9));
}

#[test]
fn only_overrides_that_would_change_something_are_reported_as_ignored() {
    let warnings =
        |codec| ignored_topic_settings(&overrides(&[("compression.type", codec), ("segment.ms", "1")]));
    assert!(warnings("producer").is_empty());
    assert_eq!(warnings("zstd"), ["compression.type has no effect. Batches are stored as they were sent."]);
}

#[test]
fn both_ends_of_every_range_fit_their_field() {
    for setting in SETTINGS {
        assert_eq!(setting.default_value().is_some(), setting.default.is_some());
        let ValueType::Number(min, max) = setting.kind else { continue };
        for key in setting.broker_keys() {
            for end in [min, max] {
                // The heartbeat interval must stay below the session timeout.
                let settings = [
                    "broker.heartbeat.interval.ms=1",
                    "broker.session.timeout.ms=2147483647",
                    "group.consumer.heartbeat.interval.ms=1",
                    "group.consumer.session.timeout.ms=2147483647",
                    "group.share.heartbeat.interval.ms=1",
                    "group.share.session.timeout.ms=2147483647",
                    &format!("{key}={end}"),
                ];
                let defaults = load(&settings).unwrap().topic_defaults;
                assert!(defaults.resolve(&TopicOverrides::new()).is_ok(), "{key}={end}");
            }
        }
    }
}

#[test]
fn no_setting_can_make_a_log_storage_lose_a_block() {
    let lossy = [
        "log.durability=write",
        "log.cleanup.policy=compact",
        "log.retention.bytes=1",
        "unclean.leader.election.enable=true",
    ];
    let own = [("log.storage".to_owned(), "true".to_owned())].into();
    let expected = TopicConfig {
        kind: crate::config::TopicKind::LogStorage,
        retention_ms: None,
        ..TopicConfig::default()
    };
    assert_eq!(load(&lossy).unwrap().topic_defaults.resolve(&own), Ok(expected));
}

#[test]
fn a_refused_append_says_whose_settings_it_was_for() {
    for (key, is_for_topic, whose) in [("retention.ms", true, "topic"), ("num.partitions", false, "broker")] {
        let error =
            SettingEdit::new(key, EditOperation::Append("1".into()), is_for_topic).err().unwrap().to_string();
        assert!(error.starts_with(&format!("{whose} settings: {key}: it is not a list")), "{error}");
    }
}
