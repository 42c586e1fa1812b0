//! A change of settings is acknowledged once every node acts on it, or has had the time to lose its lease.

use std::time::Duration;

use super::BareCluster;
use crate::cluster::controller::ControllerRequest;
use crate::cluster::metadata::PolicyChange;

const SESSION_TIMEOUT: Duration = Duration::from_millis(1500);

fn changes(nodes: &BareCluster) -> [ControllerRequest; 2] {
    let (key, value) = ("num.partitions".to_owned(), Some("7".to_owned()));
    [
        ControllerRequest::ChangePolicy(vec![PolicyChange::Setting { node: None, key, value }]),
        ControllerRequest::ConfigureTopic {
            id: nodes.image(0).topic("t").unwrap().id,
            settings: [("retention.ms".to_owned(), "7".to_owned())].into(),
            expected: Default::default(),
        },
    ]
}

#[test]
fn a_change_waits_for_a_node_that_is_behind_and_no_longer() {
    let mut nodes = BareCluster::start(0, 3);
    nodes.create("t", &[0, 1, 2]);
    let [controller, late, _] = nodes.controller_first();
    for change in changes(&nodes) {
        nodes.brokers[late].set_paused(true);
        let outcome = nodes.submit(controller, change);
        nodes.advance(Duration::from_millis(400));
        assert!(
            outcome.borrow().is_none() && nodes.image(late).version() < nodes.image(controller).version()
        );
        nodes.brokers[late].set_paused(false);
        nodes.advance(Duration::from_millis(100));
        assert!(outcome.take().is_some_and(|it| it.is_ok()));
        assert_eq!(nodes.image(late).version(), nodes.image(controller).version());
    }
}

#[test]
fn a_change_does_not_wait_for_the_next_regular_heartbeat_nor_for_ever() {
    let mut nodes = BareCluster::start(0, 3);
    nodes.create("t", &[0, 1, 2]);
    let ([controller, late, _], [first, second]) = (nodes.controller_first(), changes(&nodes));
    for (change, limit) in
        [(first, Duration::from_millis(50)), (second, SESSION_TIMEOUT + Duration::from_millis(50))]
    {
        let outcome = nodes.submit(controller, change);
        nodes.advance(limit);
        assert!(outcome.take().is_some_and(|it| it.is_ok()));
        nodes.brokers[late].set_paused(true);
    }
}
