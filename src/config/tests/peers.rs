//! How a node finds its id, its peer listener and the voters.

use crate::config::*;

/// The node's id, its peer listener and the number of voters.
fn membership(settings: &str) -> Result<(Option<i32>, Option<String>, usize), ConfigError> {
    let sets = settings.split_whitespace().map(str::to_owned).collect();
    let (config, _) = BrokerConfig::load(&ConfigSources { sets, ..ConfigSources::default() })?;
    Ok((config.node_id.map(|id| id.0), config.peer_listen.map(|at| at.to_string()), config.voters.len()))
}

const KAFKA: &str = "listeners=PLAINTEXT://:9092,CTL://:9093 controller.listener.names=CTL node.id=1";

#[test]
fn a_single_node_opens_no_peer_port_unless_asked() {
    assert_eq!(membership(""), Ok((None, None, 0)));
    assert_eq!(membership(&format!("{KAFKA} controller.quorum.voters=1@a:9093")), Ok((Some(1), None, 0)));
    assert_eq!(membership("peer-listen=a:1"), Ok((None, Some("a:1".into()), 0)));
}

#[test]
fn a_voter_listens_on_the_flag_or_the_controllers_listener_or_its_own_entry() {
    assert_eq!(membership("voters=1@a:1,2@b:2 node.id=2"), Ok((Some(2), Some("b:2".into()), 2)));
    assert_eq!(membership("voters=1@a:1,2@b:2 peer-listen=b:2"), Ok((Some(2), Some("b:2".into()), 2)));
    let kafka = format!("{KAFKA} controller.quorum.voters=1@a:1,2@b:2");
    assert_eq!(membership(&kafka), Ok((Some(1), Some("0.0.0.0:9093".into()), 2)));
    assert_eq!(membership(&format!("{kafka} peer-listen=c:3")), Ok((Some(1), Some("c:3".into()), 2)));
    let protected = membership(&format!("{kafka} listener.security.protocol.map=CTL:SSL"));
    assert!(protected.unwrap_err().to_string().contains("needs ssl.certificate.location"));
}

#[test]
fn a_node_that_is_not_listed_joins_on_a_free_port() {
    let broker = membership("controller.quorum.voters=1@a:1 node.id=4 process.roles=broker");
    assert_eq!(broker, Ok((Some(4), Some("127.0.0.1:0".into()), 1)));
}
