//! What a coordinator answers while its partition is being created, and when its log refuses a batch.

use std::rc::Rc;
use std::time::Duration;

use super::BareCluster;
use crate::coordinator::CoordinatorContext;
use crate::coordinator::ensure_state_topic;
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::state_machine::StateMachine;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, ProducerId};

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

#[test]
fn a_refused_write_is_not_acknowledged_although_later_ones_take_its_offsets() {
    let batch = |producer, epoch| {
        let (mut batch, record) = (BatchBuilder::new(Codec::None), GroupCoordinator::no_op_record());
        batch.push(0, Some(&record.key), record.value.as_deref(), &[]);
        batch.with_producer(ProducerId(producer), epoch, 0).finish().unwrap()
    };
    let work = async move |coordinator: Rc<CoordinatorContext<GroupCoordinator>>| {
        coordinator.step(|_, step| step.outbox.push_batch(batch(0, 5)));
        coordinator.step(|_, step| step.outbox.push_batch(batch(0, 4)));
        let end = coordinator.end_offset();
        // More than one write takes.
        coordinator.step(|_, step| (1..3000).for_each(|producer| step.outbox.push_batch(batch(producer, 0))));
        Ok(coordinator.await_commit(end).await)
    };
    let mut nodes = BareCluster::start(0, 1);
    let shard = nodes.shard(0);
    nodes.finish(nodes.begin(0, async move { ensure_state_topic(&shard, OFFSETS_TOPIC).await })).unwrap();
    let ask = || {
        let coordinators = nodes.brokers[0].process.as_ref().unwrap().coordinators.clone();
        nodes.finish(nodes.begin(0, async move { coordinators.submit("g", work).await.await }))
    };
    let outcome = std::iter::repeat_with(ask).find(|it| *it != Err(ErrorCode::CoordinatorLoadInProgress));
    assert_eq!(outcome, Some(Ok(Err(ErrorCode::NotCoordinator))));
}
