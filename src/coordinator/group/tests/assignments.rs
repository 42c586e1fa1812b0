//! The targets that the assignors compute.

use proptest::prelude::*;

use super::*;
use crate::config::Assignor;

const TOPICS: [&str; 3] = ["t", "u", "v"];

fn rig_with_topics(sizes: [usize; 3]) -> Rig {
    let mut rig = Rig::new();
    TOPICS.into_iter().zip(sizes).for_each(|(name, size)| rig.grow_topic(name, size));
    rig
}

fn targets(rig: &Rig) -> BTreeMap<String, Partitions> {
    let members = rig.groups.describe_consumer_group(GROUP).into_iter().flat_map(|group| group.members);
    members.map(|member| (member.id, member.target)).collect()
}

proptest! {
    #[test]
    fn uniform_moves_only_what_a_new_member_gets(sizes in [1..40usize, 1..40, 1..40], count in 1..20usize) {
        let (mut rig, total) = (rig_with_topics(sizes), sizes.iter().sum::<usize>());
        for joined in 1..=count {
            let before = targets(&rig);
            rig.consumer_heartbeat(first_heartbeat(&format!("m{joined}"), &TOPICS)).unwrap();
            let after = targets(&rig);
            prop_assert!(before.iter().all(|(id, old)| after[id].is_subset(old)));
            prop_assert!(after.values().all(|it| (total / joined..=total.div_ceil(joined)).contains(&it.len())));
            prop_assert_eq!(after.values().flatten().collect::<BTreeSet<_>>().len(), total);
        }
    }

    #[test]
    fn uniform_leaves_no_partition_with_a_member_that_has_two_more_than_another_subscriber(
        sizes in [1..20usize, 1..20, 1..20],
        subscriptions in prop::collection::vec(prop::sample::subsequence(&TOPICS, 0..=3), 1..8),
    ) {
        let mut rig = rig_with_topics(sizes);
        for (number, topics) in subscriptions.iter().enumerate() {
            rig.consumer_heartbeat(first_heartbeat(&number.to_string(), topics)).unwrap();
        }
        let targets: Vec<_> = targets(&rig).into_values().collect();
        for (name, size) in TOPICS.into_iter().zip(sizes) {
            let id = rig.image.topic(name).unwrap().id;
            let subscribers = targets.iter().zip(&subscriptions).filter(|(_, topics)| topics.contains(&name));
            let Some(fewest) = subscribers.clone().map(|(target, _)| target.len()).min() else { continue };
            let share = |target: &Partitions| target.iter().filter(|it| it.topic == id).count();
            prop_assert_eq!(subscribers.map(|(target, _)| share(target)).sum::<usize>(), size);
            prop_assert_eq!(targets.iter().map(share).sum::<usize>(), size);
            prop_assert!(targets.iter().all(|target| share(target) == 0 || target.len() <= fewest + 1));
        }
    }
}

#[test]
fn range_gives_a_member_the_same_partitions_of_topics_of_one_size() {
    let mut rig = rig_with_topics([5, 5, 1]);
    for id in ["b", "c", "a"] {
        let assignor = Some(Assignor::Range).filter(|_| id == "c");
        rig.consumer_heartbeat(ConsumerHeartbeat { assignor, ..first_heartbeat(id, &["t", "u"]) }).unwrap();
    }
    let by_topic = |target: Partitions| group_by_topic_id(&target).into_values().collect::<Vec<_>>();
    let expected = [vec![0, 1], vec![2, 3], vec![4]].map(|range| vec![range; 2]);
    assert_eq!(targets(&rig).into_values().map(by_topic).collect::<Vec<_>>(), expected);
}
