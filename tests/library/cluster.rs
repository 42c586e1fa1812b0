//! Three embedded nodes in one process, with peer ports and no others.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use ringlane::{Fetch, Membership, NewTopic, Record};
use socket2::{Domain, Socket, Type};

use crate::rig::{builder, failure, position, scratch, until, values};

/// Bound and not listening, it keeps the port from all but a broker that is told of it.
fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket
}

#[test]
fn three_nodes_replicate_send_clients_to_the_leader_and_outlive_it() {
    let (dir, ports) = (scratch(), [1, 2, 3].map(|id| (id, reserve_port())));
    let voters =
        ports.each_ref().map(|(id, it)| format!("{id}@{}", it.local_addr().unwrap().as_socket().unwrap()));
    let starting = [1, 2, 3].map(|id| {
        let node = builder(&dir.path().join(id.to_string())).set("node.id", id);
        // Long enough that a busy machine does not move the leaders.
        let node = node.set("broker.session.timeout.ms", 20_000);
        (id, node.set("controller.quorum.voters", voters.join(",")).start())
    });
    let mut nodes = BTreeMap::from(starting.map(|(id, call)| (id, call.wait().unwrap())));
    let any = nodes[&1].handle();
    until("all nodes", || any.metadata().wait().ok().filter(|it| it.nodes.len() == 3));
    any.create_topic(NewTopic::new("t").replicas(3).set("min.insync.replicas", 2)).wait().unwrap();
    let leader = any.metadata().wait().unwrap().topics[0].partitions[0].leader.unwrap();
    let follower = leader % 3 + 1;
    for node in nodes.values() {
        until("the topic", || node.handle().metadata().wait().unwrap().topics.pop());
    }
    let write = || [Record::new("before")];
    assert_eq!(until("a write", || nodes[&leader].handle().produce("t", 0, write()).wait().ok()), 0);
    assert_eq!(failure(nodes[&follower].handle().produce("t", 0, write())).name(), "NOT_LEADER_OR_FOLLOWER");

    let commit = |id: i32| nodes[&id].handle().commit_offsets(&Membership::outsider("g"), [position(0, 1)]);
    let coordinator = until("a commit", || (1..=3).find(|&id| commit(id).wait().is_ok()));
    let refusal = until("a refusal", || {
        commit(coordinator % 3 + 1).wait().err().filter(|it| it.name() == "NOT_COORDINATOR")
    });
    assert_eq!(refusal.message(), format!("node {coordinator} coordinates \"g\""));

    nodes.remove(&leader).unwrap().close().wait().unwrap();
    let handles = || nodes.values().map(|node| node.handle());
    let heir = until("a new leader", || handles().find(|it| it.offsets("t", 0).wait().is_ok()));
    assert_eq!(heir.produce("t", 0, [Record::new("after")]).wait(), Ok(1));
    assert_eq!(values(&heir, Fetch::new("t", 0, 0)), ["before", "after"]);
    let offsets = until("a coordinator", || handles().find_map(|it| it.committed_offsets("g").wait().ok()));
    assert_eq!(offsets, [position(0, 1)]);
    // All at once, so that none waits for a quorum that has gone.
    let closing: Vec<_> = nodes.into_values().map(|node| node.close()).collect();
    closing.into_iter().for_each(|call| call.wait().unwrap());
}
