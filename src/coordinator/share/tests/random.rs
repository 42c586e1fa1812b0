//! Random work, checked against a model that keeps each record by itself.

use proptest::prelude::*;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const LIMIT: u8 = 5;
const BACKOFF_MS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Modelled {
    DueAt(i64),
    HeldUntil(u64, i64),
    Dead,
}

/// The unfinished records, each with its deliveries.
#[derive(Default)]
struct Model(BTreeMap<i64, (u8, Modelled)>);

impl Model {
    fn release(&mut self, now_ms: i64, applies_to: impl Fn(i64, Modelled) -> bool) {
        for (_, (deliveries, state)) in
            self.0.iter_mut().filter(|(offset, (_, state))| applies_to(**offset, *state))
        {
            let due_ms = now_ms + (BACKOFF_MS << (*deliveries - 1)) + 1;
            *state = if *deliveries < LIMIT { Modelled::DueAt(due_ms) } else { Modelled::Dead };
        }
    }

    fn offsets(&self, is_wanted: impl Fn(Modelled) -> bool) -> Vec<i64> {
        self.0.iter().filter(|(_, (_, state))| is_wanted(*state)).map(|(offset, _)| *offset).collect()
    }
}

fn run(seed: u64) {
    let own = [
        ("share.schedule.by.timestamp", "true"),
        ("share.retry.backoff.ms", "1000"),
        ("errors.deadletterqueue.topic.name", "d"),
    ];
    let (mut rig, mut model, mut random) =
        (Rig::new(&own), Model::default(), ChaCha8Rng::seed_from_u64(seed));
    for _ in 0..300 {
        let (id, now_ms) = (random.random_range(0..4), rig.time.wall_ms);
        let is_own = |state| matches!(state, Modelled::HeldUntil(holder, _) if holder == id);
        match random.random_range(0..12) {
            0 => {
                let delays_ms = Vec::from_iter(
                    (0..random.random_range(1..150)).map(|_| random.random_range(-20_000..20_000).max(0)),
                );
                model.0.extend(
                    (rig.log_end..).zip(delays_ms.iter().map(|ms| (0, Modelled::DueAt(now_ms + ms)))),
                );
                rig.append(delays_ms);
            }
            1..=4 => {
                let due = model.offsets(|state| matches!(state, Modelled::DueAt(due_ms) if due_ms <= now_ms));
                let (max_records, mut given) = (random.random_range(1..100), Vec::new());
                for (offset, deliveries) in rig
                    .fetch(id, max_records)
                    .into_iter()
                    .flat_map(|(it, count)| it.map(move |it| (it, count)))
                {
                    let old = model
                        .0
                        .insert(offset, (deliveries, Modelled::HeldUntil(id, now_ms + LOCK_MS as i64)));
                    assert_eq!(old.unwrap().0 + 1, deliveries);
                    given.push(offset);
                }
                assert!(
                    due.starts_with(&given)
                        && given.len() <= max_records as usize
                        && given.is_empty() == due.is_empty()
                );
            }
            5..=7 => {
                let kinds = [Accept, Release, Release, Release, Release, Reject, Renew];
                let chosen = model
                    .offsets(is_own)
                    .into_iter()
                    .filter_map(|it| Some((it..it + 1, *kinds.get(random.random_range(0..8))?)));
                let all = Vec::from_iter(chosen);
                rig.acknowledge(id, &all).unwrap();
                for (Range { start, .. }, kind) in all {
                    match kind {
                        Release => model.release(now_ms, |offset, _| offset == start),
                        Reject => model.0.get_mut(&start).unwrap().1 = Modelled::Dead,
                        Renew => {
                            model.0.get_mut(&start).unwrap().1 =
                                Modelled::HeldUntil(id, now_ms + LOCK_MS as i64)
                        }
                        Accept | Gap => _ = model.0.remove(&start),
                    }
                }
            }
            8 => {
                rig.share.end_session(worker(id), rig.time);
                model.release(now_ms, |_, state| is_own(state));
            }
            9 => {
                rig.reload();
                for (_, state) in model.0.values_mut() {
                    if let Modelled::HeldUntil(_, until_ms) = state {
                        *until_ms = now_ms + LOCK_MS as i64;
                    }
                }
                for letters in rig.share.dead_letters(random.random_range(0..=rig.log_end)) {
                    letters
                        .offsets
                        .clone()
                        .for_each(|offset| assert_eq!(model.0.remove(&offset).unwrap().1, Modelled::Dead));
                    rig.share.finish_dead_letters(letters.offsets);
                }
            }
            _ => {
                rig.wait_ms(random.random_range(0..12_000));
                let now_ms = rig.time.wall_ms;
                model.release(
                    now_ms,
                    |_, state| matches!(state, Modelled::HeldUntil(_, until_ms) if until_ms <= now_ms),
                );
            }
        }
        let (counts, unread) = (rig.share.counts(), (rig.log_end - rig.share.end()) as u64);
        assert_eq!(counts.total() + unread, model.0.len() as u64);
        assert_eq!(counts.dead_letters, model.offsets(|state| state == Modelled::Dead).len() as u64);
        assert_eq!(
            counts.acquired,
            model.offsets(|state| matches!(state, Modelled::HeldUntil(..))).len() as u64
        );
        assert_eq!(rig.share.start(), model.0.keys().next().map_or(rig.log_end, |first| *first));
    }
}

#[test]
fn random_work_matches_the_model() {
    (0..20).for_each(run);
}

proptest! {
    #[test]
    fn a_damaged_page_is_refused_or_harmless(position: usize, byte: u8) {
        let mut rig = Rig::new(&[("share.schedule.by.timestamp", "true")]);
        rig.append([0, 500, 0, 0, 900]);
        rig.fetch(1, 2);
        rig.store();
        let mut page = rig.stored[&0].to_vec();
        let position = position % page.len();
        page[position] = byte;
        rig.share = SharePartition::new(rig.share.settings().clone(), 5);
        if rig.share.restore_page(0, &page, rig.time).is_ok() {
            rig.wait_ms(LOCK_MS);
            prop_assert!(rig.share.counts().acquired == 0 && rig.share.counts().total() <= 5);
        }
    }
}
