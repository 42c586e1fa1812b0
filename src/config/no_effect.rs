//! Topic settings that are valid, and change nothing.

use super::topic::{TopicOverrides, USES_BUCKET, ignored_topic_settings};

const FOR_DELETION: [&str; 2] = ["retention.ms", "retention.bytes"];
const FOR_COMPACTION: [&str; 4] =
    ["delete.retention.ms", "min.compaction.lag.ms", "max.compaction.lag.ms", "min.cleanable.dirty.ratio"];
const FOR_THE_BUCKET: [&str; 2] = ["local.retention.ms", "local.retention.bytes"];

/// Says why each of a topic's `own` settings that has no effect has none. `in_effect` has all of its settings.
pub fn settings_without_effect(own: &TopicOverrides, in_effect: &TopicOverrides) -> Vec<String> {
    let has = |key: &str, word| in_effect.get(key).is_none_or(|value| value.contains(word));
    let conditions = [
        (&FOR_DELETION[..], has("cleanup.policy", "delete"), "cleanup.policy lacks delete"),
        (&FOR_COMPACTION[..], has("cleanup.policy", "compact"), "cleanup.policy lacks compact"),
        (&FOR_THE_BUCKET[..], has(USES_BUCKET, "true"), "the topic is not copied to a bucket"),
    ];
    let unmet = conditions.into_iter().filter(|(_, is_met, _)| !is_met).flat_map(|(keys, _, reason)| {
        // A negative value asks for no limit, and gets none.
        let is_set = |key: &&&str| own.get(**key).is_some_and(|value| !value.starts_with('-'));
        keys.iter().filter(is_set).map(move |key| format!("{key} has no effect while {reason}."))
    });
    ignored_topic_settings(own).into_iter().chain(unmet).collect()
}
