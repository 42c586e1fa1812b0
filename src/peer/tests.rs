use bytes::Bytes;
use futures::future::join;

use super::*;
use crate::io::sim::{Disk, Node, Sim};

const PORT: u16 = 7;

fn meet(
    node: &Node,
    caller: Option<&str>,
    purpose: Purpose,
) -> (Result<Link, PeerError>, Result<Link, PeerError>) {
    let io = node.boot();
    let listener = io.listen(node.bind(PORT)).unwrap();
    let address = HostPort { host: node.host.to_string(), port: PORT };
    let hello = Hello { cluster_id: caller.map(str::to_owned), node: NodeId(2), purpose };
    let accept = async {
        let (link, heard) = Link::accept(&io, io.adopt(listener.accept().await?)?, Some("ours")).await?;
        assert_eq!(heard, hello);
        Ok(link)
    };
    node.run(join(Link::connect(&io, &address, hello.clone()), accept)).unwrap()
}

#[test]
fn payloads_arrive_joined_behind_their_message() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (Ok(near), Ok(far)) = meet(&node, Some("ours"), Purpose::Replication) else { panic!("refused") };
    let payload = vec![Bytes::from(vec![1; 300_000]), Bytes::new(), Bytes::from_static(b"end")];
    let (sent, received) =
        node.run(join(near.send(&"text", payload.clone()), far.receive::<String>())).unwrap();
    sent.unwrap();
    assert_eq!(received.unwrap(), ("text".to_owned(), payload.concat().into()));
    drop(near);
    assert!(matches!(node.run(far.receive::<()>()), Some(Err(PeerError::Closed))));
}

#[test]
fn strangers_are_told_why_and_newcomers_may_only_join() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (near, far) = meet(&node, Some("theirs"), Purpose::Raft);
    assert!(matches!(near, Err(PeerError::Refused(Refusal::OtherCluster { .. }))) && far.is_err());
    assert!(matches!(meet(&node, None, Purpose::Control).0, Err(PeerError::Refused(Refusal::NotJoined))));
    assert!(meet(&node, None, Purpose::Raft).0.is_ok());
}

#[test]
fn another_protocol_is_refused_at_its_first_bytes() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let io = node.boot();
    let listener = io.listen(node.bind(PORT)).unwrap();
    let refused = node.run(async {
        let stream = io.connect(&node.host.to_string(), PORT).await?;
        stream.write(&[Bytes::from_static(b"GET / HTTP/1.1\r\n")]).await?;
        Link::accept(&io, io.adopt(listener.accept().await?)?, None).await
    });
    assert!(matches!(refused, Some(Err(PeerError::NotAPeer))));
}

#[test]
fn a_slow_frame_is_waited_for_and_a_stalled_one_is_not() {
    const LIMIT: Duration = Duration::from_secs(3);
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let io = node.boot();
    let listener = io.listen(node.bind(PORT)).unwrap();
    let (slow, stalled) = node
        .run(async {
            let near = io.connect(&node.host.to_string(), PORT).await.unwrap();
            let far = Link::new(io.adopt(listener.accept().await.unwrap()).unwrap());
            let trickle = async {
                for byte in *b"\0\0\0\0\0\0\0\x04slow\0\0" {
                    io.sleep(LIMIT / 2).await;
                    near.write(&[vec![byte].into()]).await.unwrap();
                }
            };
            let receive = || far.receive_unless_silent::<()>(&io, LIMIT);
            join(trickle, async { (receive().await, receive().await) }).await.1
        })
        .unwrap();
    assert_eq!(slow.unwrap().1, "slow");
    assert!(matches!(stalled, Err(PeerError::Silent(LIMIT))));
}
