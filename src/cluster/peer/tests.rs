//! Tests of peer connections and their handshake, on a simulated network.

use bytes::Bytes;
use futures::future::join;

use super::PeerDestination;
use super::*;
use crate::cluster::metadata::{Image, MetadataCommand};
use crate::config::{BrokerConfig, ConfigSources, HostPort};
use crate::protocol::types::NodeId;
use crate::runtime::io::sim::{Disk, Node, Sim};

const PORT: u16 = 7;

type BothEnds = (Result<Link, PeerError>, Result<Link, PeerError>);

fn security(secret: Option<&str>) -> PeerSecurity {
    let sets = secret.iter().map(|secret| format!("peer.secret={secret:-<16}")).collect();
    PeerSecurity {
        config: BrokerConfig::load(&ConfigSources { sets, ..ConfigSources::default() }).unwrap().0.into(),
        tls_store: Default::default(),
    }
}

fn handshake(node: &Node, caller: Option<&str>, purpose: LinkPurpose) -> BothEnds {
    handshake_with(node, caller, purpose, [None; 2])
}

fn handshake_with(
    node: &Node,
    caller: Option<&str>,
    purpose: LinkPurpose,
    secrets: [Option<&str>; 2],
) -> BothEnds {
    let [client, server] = secrets.map(security);
    let io = node.boot();
    let listener = io.listen(node.bind(PORT)).unwrap();
    let address = HostPort { host: node.host.to_string(), port: PORT };
    let hello = PeerHello { cluster_id: caller.map(str::to_owned), node: NodeId(2), purpose };
    let accept = async {
        let (link, heard) =
            Link::accept(&io, &server, io.adopt(listener.accept().await?)?, &image_of("ours")).await?;
        assert_eq!(heard, hello);
        Ok(link)
    };
    node.run(join(Link::connect(&io, &client, &PeerDestination { address, hello: hello.clone() }), accept))
        .unwrap()
}

#[test]
fn payloads_arrive_joined_behind_their_message() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (Ok(client), Ok(server)) = handshake(&node, Some("ours"), LinkPurpose::Replication) else {
        panic!("refused")
    };
    let payload = vec![Bytes::from(vec![1; 300_000]), Bytes::new(), Bytes::from_static(b"end")];
    let (sent, received) =
        node.run(join(client.send(&"text", payload.clone()), server.receive::<String>())).unwrap();
    sent.unwrap();
    assert_eq!(received.unwrap(), ("text".to_owned(), payload.concat().into()));
    drop(client);
    assert!(matches!(node.run(server.receive::<()>()), Some(Err(PeerError::Closed))));
}

#[test]
fn nodes_of_other_clusters_are_told_why_and_new_nodes_may_only_join() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (client, server) = handshake(&node, Some("theirs"), LinkPurpose::Raft);
    assert!(
        matches!(client, Err(PeerError::Refused(HandshakeError::OtherCluster { .. }))) && server.is_err()
    );
    assert!(matches!(
        handshake(&node, None, LinkPurpose::Control).0,
        Err(PeerError::Refused(HandshakeError::NotJoined))
    ));
    assert!(handshake(&node, None, LinkPurpose::Raft).0.is_ok());
}

#[test]
fn both_sides_need_the_same_secret_before_the_cluster_id_is_revealed() {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    assert!(matches!(handshake_with(&node, Some("ours"), LinkPurpose::Raft, [Some("a"); 2]), (Ok(_), Ok(_))));
    for secrets in [[Some("a"), Some("b")], [None, Some("a")], [Some("a"), None]] {
        let (client, server) = handshake_with(&node, Some("theirs"), LinkPurpose::Raft, secrets);
        assert!(
            matches!(client, Err(PeerError::Refused(HandshakeError::Secret))) && server.is_err(),
            "{secrets:?}"
        );
    }
}

/// Connects with a secret to a listener that lacks it, and that follows `script` after the hello.
fn assert_impostor_is_refused(script: impl AsyncFnOnce(&Link) -> Result<(), PeerError>) {
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (io, address) = (node.boot(), HostPort { host: node.host.to_string(), port: PORT });
    let listener = io.listen(node.bind(PORT)).unwrap();
    let impostor = async {
        let link = Link::new(io.adopt(listener.accept().await?)?);
        link.receive::<()>().await?;
        script(&link).await.map(|()| link)
    };
    let hello =
        PeerHello { cluster_id: Some("ours".to_owned()), node: NodeId(2), purpose: LinkPurpose::Raft };
    let (security, to) = (security(Some("a")), PeerDestination { address, hello });
    let (client, server) = node.run(join(Link::connect(&io, &security, &to), impostor)).unwrap();
    assert!(matches!(client, Err(PeerError::Refused(HandshakeError::Secret))) && server.is_ok());
}

/// Returns the caller's proof.
async fn challenge(link: &Link) -> Result<Vec<u8>, PeerError> {
    link.send(&Ok::<_, HandshakeError>(Some(1_u128)), Vec::new()).await?;
    Ok(link.receive().await?.0)
}

#[test]
fn a_listener_that_cannot_prove_the_secret_is_not_trusted() {
    assert_impostor_is_refused(async |link| {
        link.send(&Ok::<_, HandshakeError>(challenge(link).await?), Vec::new()).await
    });
}

#[test]
fn a_listener_without_the_secret_cannot_declare_the_cluster_replaced() {
    for has_challenge in [false, true] {
        assert_impostor_is_refused(async |link| {
            if has_challenge {
                challenge(link).await?;
            }
            link.send(&Err::<(), _>(HandshakeError::Superseded("x".to_owned())), Vec::new()).await
        });
    }
}

#[test]
fn a_multiplexing_client_that_reads_no_responses_gets_only_so_many_requests_handled() {
    const COUNT: usize = 3 * multiplex::MAX_REQUESTS_IN_FLIGHT;
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let (io, handled) = (node.boot(), Cell::new(0));
    let listener = io.listen(node.bind(PORT)).unwrap();
    let client = Link::new(node.run(io.connect(&node.host.to_string(), PORT)).unwrap().unwrap());
    let server = Link::new(io.adopt(node.run(listener.accept()).unwrap().unwrap()).unwrap());
    let handle = |(): ()| {
        handled.update(|count| count + 1);
        async { "x".repeat(4000) }
    };
    let call = async {
        client.send(&vec![(0_u64, ()); COUNT], Vec::new()).await.unwrap();
        io.sleep(Duration::from_secs(10)).await;
        assert!(handled.get() < 2 * multiplex::MAX_REQUESTS_IN_FLIGHT, "{}", handled.get());
        let mut answered = 0;
        while answered < COUNT {
            answered += client.receive::<Vec<(u64, String)>>().await.unwrap().0.len();
        }
        drop(client);
    };
    node.run(join(serve_multiplexed(&io, server, handle), call)).unwrap();
}

#[test]
fn a_silent_multiplexed_link_breaks_although_its_caller_has_given_up() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let sim = Sim::new(0);
    let node = sim.node(Disk::default());
    let io = node.boot();
    let listener = io.listen(node.bind(PORT)).unwrap();
    let hello =
        PeerHello { cluster_id: Some("ours".into()), node: NodeId(2), purpose: LinkPurpose::Registry };
    let to = PeerDestination { address: HostPort { host: node.host.to_string(), port: PORT }, hello };
    let scenario = async {
        let caller = Multiplexer::<(), ()>::open(&io, security(None), to, TIMEOUT);
        let stream = io.adopt(listener.accept().await.unwrap()).unwrap();
        let _silent = Link::accept(&io, &security(None), stream, &image_of("ours")).await.unwrap();
        io.sleep(2 * TIMEOUT).await;
        assert!(io.timeout(TIMEOUT / 2, caller.call(())).await.is_none() && !caller.is_broken());
        io.sleep(TIMEOUT).await;
        assert!(caller.is_broken());
    };
    node.run(scenario).unwrap();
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
        Link::accept(&io, &security(None), io.adopt(listener.accept().await?)?, &Default::default()).await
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
            let client = io.connect(&node.host.to_string(), PORT).await.unwrap();
            let server = Link::new(io.adopt(listener.accept().await.unwrap()).unwrap());
            let trickle = async {
                for byte in *b"\0\0\0\0\0\0\0\x04slow\0\0" {
                    io.sleep(LIMIT / 2).await;
                    client.write(&[vec![byte].into()]).await.unwrap();
                }
            };
            let receive = || server.receive_with_idle_timeout::<()>(&io, LIMIT);
            join(trickle, async { (receive().await, receive().await) }).await.1
        })
        .unwrap();
    assert_eq!(slow.unwrap().1, "slow");
    assert!(matches!(stalled, Err(PeerError::Silent(LIMIT))));
}

fn image_of(cluster_id: &str) -> Image {
    let mut image = Image::default();
    image
        .apply(&MetadataCommand::Format { cluster_id: cluster_id.to_owned(), voters: vec![NodeId(1)] })
        .unwrap();
    image
}
