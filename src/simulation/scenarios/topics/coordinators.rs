//! What a cluster's first consumer is told while the offsets topic is being created.

use std::time::Duration;

use super::BareCluster;
use crate::coordinator::ensure_state_topic;
use crate::coordinator::group::GroupCoordinator;
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC};

#[test]
fn a_coordinator_whose_partition_is_being_opened_is_loading() {
    let mut nodes = BareCluster::start(0, 1);
    nodes.brokers[0].node.disk().slow_down(Some(("/__consumer_offsets-", Duration::from_millis(20))));
    let shard = nodes.shard(0);
    nodes.begin(0, async move { ensure_state_topic(&shard, OFFSETS_TOPIC).await });
    nodes.await_that("clients can find the coordinator", |it| it.image(0).topic(OFFSETS_TOPIC).is_some());
    let ask = || {
        let coordinators = nodes.brokers[0].process.as_ref().unwrap().coordinators.clone();
        let request =
            async move { coordinators.submit::<GroupCoordinator, _, _>("g", async |_| Ok(())).await.await };
        nodes.finish(nodes.begin(0, request)).err()
    };
    let errors: Vec<_> = std::iter::from_fn(ask).take(10_000).collect();
    assert!((3..10_000).contains(&errors.len()), "{} errors", errors.len());
    assert!(errors.iter().all(|&code| code == ErrorCode::CoordinatorLoadInProgress), "{errors:?}");
}
