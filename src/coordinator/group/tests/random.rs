//! Random histories of a group, from a seed. A waiter can get only one response, so these tests need only
//! show that none is dropped or left waiting.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const SEEDS: u64 = 300;
const STEPS: i64 = 150;
const MAX_SIZE: usize = 3;
const TOPICS: [&str; 2] = ["t", "u"];
const GROUPS: [&str; 2] = [GROUP, "without members"];

struct History {
    rig: Rig,
    random: ChaCha8Rng,
    /// Every id that was given out, the newest last.
    ids: Vec<String>,
    joins: Vec<Joining>,
    /// Each with the generation of its request.
    syncs: Vec<(i32, Syncing)>,
    assignments_seen: usize,
}

impl History {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.random).unwrap().clone()
    }

    fn act(&mut self, number: i64) {
        let recent = self.ids.iter().rev().take(2).cloned().chain(self.rig.members()).collect::<Vec<_>>();
        let (member, generation) = (self.pick(&recent), self.rig.generation() - self.pick(&[0, 0, 0, 0, 1]));
        let (group, topic, producer) = (self.pick(&GROUPS), self.pick(&TOPICS), self.pick(&[7, 8]));
        let protocols = protocols(self.pick(&[&["x"][..], &["x"], &["x", "y"], &["y", "x"], &["y"]]));
        match self.random.random_range(0..24) {
            0..3 => {
                let id = format!("{}{number}", self.pick(&["m", "m", "a/", "b/"]));
                let join = JoinRequest {
                    protocols,
                    requires_known_member_id: self.random.random(),
                    ..new_member(&id)
                };
                self.joins.push(self.rig.join(join));
                self.ids.push(id);
            }
            3..8 => self.joins.push(self.rig.join(JoinRequest { protocols, ..rejoin(&member) })),
            8..12 => self.syncs.push((generation, self.rig.sync(&member, generation))),
            12 => _ = self.rig.heartbeat(&member, generation),
            13 => _ = self.rig.leave(&member),
            14..16 => {
                let ms = self.pick(&[1, 500, 500, 4000, 4000, SESSION_MS, RETENTION_MS / 2]);
                self.rig.pass(ms);
            }
            16..20 => {
                let mut commit = self.rig.offset_of(topic, number);
                commit.transaction = self.pick(&[None, Some((ProducerId(producer), 0))]);
                if group == GROUP {
                    (commit.member, commit.generation) = (member_ref(&member), generation);
                }
                let before = (self.rig.log.len(), offsets(&self.rig));
                match self.rig.commit(group, commit) {
                    Ok(()) => assert_eq!(self.rig.log.len(), before.0 + 1),
                    Err(_) => assert_eq!((self.rig.log.len(), offsets(&self.rig)), before),
                }
            }
            20..22 => self.rig.end_transaction(producer, self.random.random()),
            22 => {
                let (to_remove, how) = (partition(topic), self.random.random_range(0..3));
                if how == 2 {
                    self.rig.create_topic(topic);
                }
                self.rig.step(|groups, step| match how {
                    0 => _ = groups.delete(group, step),
                    1 => _ = groups.delete_offsets(group, &[to_remove].into(), step),
                    _ => groups.handle_timeout(step),
                });
            }
            _ => {
                (self.joins, self.syncs) = Default::default();
                self.rig = self.rig.loaded_from(compacted(&self.rig.log));
            }
        }
    }

    fn collect_responses(&mut self) {
        self.joins.retain_mut(|joining| {
            let response = joining.try_recv().expect("a join was dropped");
            if let Some(Ok(joined)) = &response {
                assert!(joined.members.len() <= MAX_SIZE && !joined.protocol.is_empty(), "{joined:?}");
                assert_eq!(joined.members.is_empty(), joined.leader != joined.member_id, "{joined:?}");
            }
            response.is_none()
        });
        self.syncs.retain_mut(|(generation, syncing)| {
            let response = syncing.try_recv().expect("a sync was dropped");
            if let Some(Ok(synced)) = &response {
                assert!(synced.assignment.ends_with(format!("@{generation}").as_bytes()), "{synced:?}");
                assert_eq!(self.rig.reloaded().generation(), *generation, "it was not stored first");
                self.assignments_seen += 1;
            }
            response.is_none()
        });
    }
}

/// What readers are told, with and without `require_stable`.
fn offsets(rig: &Rig) -> Vec<Result<Option<CommittedOffset>, ErrorCode>> {
    let keys = GROUPS.into_iter().flat_map(|group| TOPICS.map(|topic| (group, partition(topic))));
    let read = |(group, partition)| {
        [false, true]
            .map(|is_strict| rig.groups.committed_offset(group, &partition, is_strict).map(|it| it.cloned()))
    };
    keys.flat_map(read).collect()
}

#[test]
fn the_log_gives_the_same_offsets_whole_or_compacted_and_nobody_is_left_waiting() {
    let mut assignments_seen = 0;
    for seed in 0..SEEDS {
        // Output is shown on a failure, and the last seed printed is the one that failed.
        println!("seed {seed}");
        let rig = Rig::with(|config| (config.max_size, config.initial_delay_ms) = (MAX_SIZE, seed % 2 * 400));
        let (random, ids) = (ChaCha8Rng::seed_from_u64(seed), vec!["stranger".into()]);
        let mut history =
            History { rig, random, ids, joins: Vec::new(), syncs: Vec::new(), assignments_seen };
        for number in 0..STEPS {
            history.act(number);
            history.collect_responses();
            let sizes = history.rig.groups.by_id.iter();
            let sizes = sizes
                .map(|(id, it)| group_overhead_bytes(id) + it.members.size_bytes() + it.offsets.size_bytes());
            assert_eq!(history.rig.groups.size_bytes, sizes.sum::<usize>(), "step {number}");
            assert_eq!(offsets(&history.rig.reloaded()), offsets(&history.rig), "step {number}");
        }
        assert_eq!(offsets(&history.rig.loaded_from(compacted(&history.rig.log))), offsets(&history.rig));

        history.rig.pass(REBALANCE_MS + SESSION_MS);
        history.collect_responses();
        assert_eq!((history.joins.len(), history.syncs.len()), (0, 0));
        [7, 8].into_iter().for_each(|producer| history.rig.end_transaction(producer, true));
        history.rig.pass(2 * RETENTION_MS);
        for Rig { groups, .. } in [history.rig.reloaded(), history.rig] {
            assert_eq!((groups.by_id.len(), groups.timers.len(), groups.groups_by_producer.len()), (0, 0, 0));
            assert_eq!(groups.size_bytes, 0);
        }
        assignments_seen = history.assignments_seen;
    }
    assert!(assignments_seen > SEEDS as usize, "too few rebalances ended: {assignments_seen}");
}
