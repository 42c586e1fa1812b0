//! Quota precedence and throttle times.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::buckets::MAX_BUCKETS;
use super::*;

fn part(text: &str) -> EntityPart {
    match text {
        "-" => EntityPart::Unspecified,
        "*" => EntityPart::Default,
        name => EntityPart::Named(name.to_owned()),
    }
}

fn key(user: &str, client_id: &str) -> (QuotaEntity, QuotaType) {
    (QuotaEntity { user: part(user), client_id: part(client_id) }, QuotaType::Produce)
}

#[test]
fn the_most_specific_quota_applies() {
    let order =
        [("u", "c"), ("u", "*"), ("u", "-"), ("*", "c"), ("*", "*"), ("*", "-"), ("-", "c"), ("-", "*")];
    let mut quotas: Quotas =
        order.iter().zip(1..).map(|((user, client), rate)| (key(user, client), rate)).collect();
    assert_eq!(quota_for(&quotas, "u", "c", QuotaType::Fetch), None);
    for ((user, client), rate) in order.into_iter().zip(1..) {
        assert_eq!(quota_for(&quotas, "u", "c", QuotaType::Produce).unwrap().rate, rate);
        quotas.remove_mut(&key(user, client));
    }
    assert_eq!(quota_for(&quotas, "u", "c", QuotaType::Produce), None);
}

#[test]
fn a_users_default_is_for_each_user_and_shared_by_its_clients() {
    let quotas = Quotas::from_iter([(key("*", "-"), 9)]);
    let bucket = |user, client| quota_for(&quotas, user, client, QuotaType::Produce).unwrap().bucket;
    assert_eq!(bucket("ada", "one"), bucket("ada", "other"));
    assert_ne!(bucket("ada", "one"), bucket("bob", "one"));
}

#[test]
fn new_clients_share_one_bucket_while_the_map_is_full() {
    let (mut buckets, now) = (QuotaBuckets::default(), Instant::now());
    let mut take = |bucket, now| {
        buckets.charge(AppliedQuota { rate: 1, bucket, max_debt: super::MAX_DEBT }, 2, now).as_secs()
    };
    assert!((0..MAX_BUCKETS as u64).all(|bucket| take(bucket, now) == 1));
    assert_eq!([take(u64::MAX, now), take(u64::MAX - 1, now)], [1, 3]);
    let later = now + Duration::from_secs(9);
    assert_eq!([take(u64::MAX, later), take(u64::MAX - 1, later)], [1, 1]);
}

proptest! {
    #[test]
    fn a_client_that_pauses_as_told_gets_its_rate_and_one_seconds_worth(
        rate in 1000..1_000_000_u64,
        requests in prop::collection::vec(1..100_000_usize, 1..200),
    ) {
        let (mut buckets, start) = (QuotaBuckets::default(), Instant::now());
        let end = requests.iter().fold(start, |now, &bytes| now + buckets.charge(AppliedQuota { rate, bucket: 0, max_debt: super::MAX_DEBT }, bytes, now));
        let due = (requests.iter().sum::<usize>() as f64 / rate as f64 - 1.0).max(0.0);
        prop_assert!(((end - start).as_secs_f64() - due).abs() < 0.001);
    }
}
