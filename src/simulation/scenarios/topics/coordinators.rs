//! What a coordinator answers while its partition is being created, and when its log refuses a batch or falls behind.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::BareCluster;
use crate::api::ClientInfo;
use crate::coordinator::CoordinatorContext;
use crate::coordinator::ensure_state_topic;
use crate::coordinator::group::GroupCoordinator;
use crate::coordinator::state_machine::StateMachine;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::types::{ErrorCode, OFFSETS_TOPIC, ProducerId, Record};
use crate::server::operation::{JoinGroup, OperationSession};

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

fn session(nodes: &BareCluster, node_index: usize) -> Rc<OperationSession> {
    let broker = &nodes.brokers[node_index];
    let client = ClientInfo::in_process(broker.config.listeners[0].address.clone());
    Rc::new(OperationSession::new(broker.process.as_ref().unwrap().services.clone(), client))
}

#[test]
fn a_transaction_whose_commit_has_an_unknown_outcome_takes_no_further_step() {
    let mut nodes = BareCluster::start(0, 3);
    nodes.create("t", &[0]);
    let (session, io) = (session(&nodes, 0), nodes.shard(0).io.clone());
    let wants_slow_followers = Rc::new(Cell::new(None));
    let wish = wants_slow_followers.clone();
    let work = nodes.begin(0, async move {
        let pause = || io.sleep(Duration::from_millis(100));
        // Any id that this node coordinates will do.
        let mut ids = (0..).map(|number| format!("p{number}"));
        let mut state = loop {
            match session.init_transactions(ids.next().unwrap(), Duration::from_secs(600)).await {
                Ok(state) => break state,
                Err(_) => pause().await,
            }
        };
        let records = || vec![Record::new("value")];
        session.produce_in_transaction(&mut state, "t".into(), 0, records()).await.unwrap();
        wish.set(Some(true));
        pause().await;
        assert!(session.end_transaction(&mut state, true).await.unwrap_err().is_retriable());
        let refused = session.produce_in_transaction(&mut state, "t".into(), 0, records()).await.unwrap_err();
        assert!(refused.message().contains("call it again"), "{refused}");
        wish.set(Some(false));
        while let Err(error) = session.end_transaction(&mut state, true).await {
            assert!(error.is_retriable(), "{error}");
            pause().await;
        }
        session.produce_in_transaction(&mut state, "t".into(), 0, records()).await.unwrap();
    });
    for is_slow in [true, false] {
        nodes.await_that("the producer goes on", |_| wants_slow_followers.get() == Some(is_slow));
        for follower in &nodes.brokers[1..] {
            follower.node.disk().slow_down(is_slow.then_some(("/", Duration::from_secs(40))));
        }
    }
    nodes.finish(work);
}

#[test]
fn a_join_is_refused_while_the_coordinator_has_too_much_to_write() {
    let mut nodes = BareCluster::start(0, 1);
    let (shard, coordinators) =
        (nodes.shard(0), nodes.brokers[0].process.as_ref().unwrap().coordinators.clone());
    let load = async move {
        ensure_state_topic(&shard, OFFSETS_TOPIC).await.unwrap();
        while coordinators.submit::<GroupCoordinator, _, _>("g", async |_| Ok(())).await.await.is_err() {
            shard.io.sleep(Duration::from_millis(10)).await;
        }
    };
    nodes.finish(nodes.begin(0, load));
    nodes.brokers[0].node.disk().slow_down(Some(("/__consumer_offsets-", Duration::from_secs(60))));
    // The first round is taken for a write, behind which the second waits.
    for _ in 0..2 {
        let fill = async |coordinator: Rc<CoordinatorContext<GroupCoordinator>>| {
            while coordinator.has_room() {
                let records = Vec::from_iter((0..1000).map(|_| GroupCoordinator::no_op_record()));
                coordinator.step(|_, step| step.outbox.push(step.wall_ms, &records));
            }
            Ok(())
        };
        let coordinators = nodes.brokers[0].process.as_ref().unwrap().coordinators.clone();
        nodes.finish(nodes.begin(0, async move { coordinators.submit("g", fill).await.await })).unwrap();
    }
    let session = session(&nodes, 0);
    let join = nodes.begin(0, async move { session.join_group(JoinGroup::new("g", ["t"])).await });
    assert_eq!(nodes.finish(join).unwrap_err().error_code(), ErrorCode::CoordinatorNotAvailable);
    let look = async |coordinator: Rc<CoordinatorContext<GroupCoordinator>>| {
        Ok(coordinator.step(|groups, _| groups.list().count()))
    };
    let coordinators = nodes.brokers[0].process.as_ref().unwrap().coordinators.clone();
    let group_count = nodes.finish(nodes.begin(0, async move { coordinators.submit("g", look).await.await }));
    assert_eq!(group_count, Ok(0), "the refused join has begun a group");
}
