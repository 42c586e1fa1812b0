//! The real quorum, on simulated disks and a simulated network.

mod harness;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use harness::{Cluster, DATA_DIR, create, store, topic_id};
use raft::eraftpb::{Message, MessageType};

use super::{FOLDER, QuorumError, StoppedQuorum};
use crate::cluster::metadata::Command;
use crate::protocol::types::NodeId;
use crate::runtime::io::sim::{Break, Weather, seeds};

fn set_voters(nodes: &[i32]) -> Command {
    Command::SetVoters(nodes.iter().copied().map(NodeId).collect())
}

#[test]
fn a_sole_voter_leads_at_once_and_restarts_with_all_that_it_committed() {
    let cluster = Cluster::formed(0, 1, 0);
    assert!(cluster.sim.elapsed() < Duration::from_millis(100));
    cluster.commit(create(0));
    cluster.cut_power(0);
    assert!(matches!(cluster.start_as(0, NodeId(2)), Err(QuorumError::WrongNode { .. })));
    cluster.start(0);
    assert!(cluster.at(0).image().topic("t0").is_some());
}

#[test]
fn an_entry_with_a_bad_command_changes_nothing() {
    let cluster = Cluster::formed(0, 3, 3);
    let leader = cluster.settle();
    let refused = cluster.run(cluster.at(leader).propose(vec![create(0), create(0)]));
    assert!(matches!(refused, Err(QuorumError::Refused(_))));
    let misplaced = cluster.run(cluster.at((leader + 1) % 3).propose(vec![create(0)]));
    assert!(matches!(misplaced, Err(QuorumError::NotLeader)));
    assert_eq!(cluster.at(cluster.settle()).image().topics().count(), 0);
}

#[test]
fn a_sole_voter_restarts_and_deletes_on_a_full_disk() {
    let cluster = Cluster::formed(0, 1, 0);
    cluster.commit(create(0));
    let used_bytes = cluster.hosts[0].disk().used_bytes();
    cluster.hosts[0].disk().set_capacity(Some(used_bytes));
    cluster.run(cluster.at(0).close()).unwrap();
    cluster.start(0);
    cluster.settle();
    cluster.start(0);
    cluster.commit(Command::DeleteTopic { id: topic_id(0) });
    let too_much = cluster.run(cluster.at(0).propose((1..5000).map(create).collect()));
    assert!(too_much.is_err_and(|error| error.is_out_of_room()));
    cluster.commit(create(1));
}

#[test]
fn no_cluster_forms_until_every_voter_is_there() {
    let cluster = Cluster::new(0, 3, 3);
    (0..2).for_each(|place| cluster.start(place));
    cluster.pass(5000);
    assert!(cluster.all().iter().all(|quorum| quorum.image().cluster_id().is_none()));
    cluster.start(2);
    cluster.until_voters(&[0, 1, 2]);
}

#[test]
fn any_wiped_voter_comes_back_as_a_new_member() {
    for seed in seeds(3) {
        let cluster = Cluster::formed(seed, 3, 3);
        for place in 0..3 {
            cluster.commit(create(place));
            cluster.wipe(place);
            cluster.start(place);
            cluster.until_voters(&[0, 1, 2]);
        }
        let leader = cluster.at(cluster.settle());
        assert_eq!((leader.image().topics().count(), leader.members().len()), (3, 3));
    }
}

#[test]
fn a_cluster_of_one_grows_and_its_founder_stops_voting() {
    let mut cluster = Cluster::new(0, 4, 0);
    cluster.start(0);
    cluster.commit(create(0));
    cluster.voters = 1;
    (0..3).for_each(|place| cluster.start(place));
    cluster.commit(set_voters(&[1, 2, 3]));
    cluster.until_voters(&[0, 1, 2]);
    cluster.commit(set_voters(&[2, 3]));
    cluster.until_voters(&[1, 2]);
    // It knows only the founder, which no longer leads.
    cluster.start(3);
    assert_ne!(cluster.settle(), 0);
    assert!(cluster.at(3).image().topic("t0").is_some());
}

#[test]
fn a_second_node_with_a_running_nodes_id_is_kept_out() {
    let cluster = Cluster::new(0, 4, 3);
    (0..3).for_each(|place| cluster.start(place));
    let leader = cluster.at(cluster.settle());
    let disks = || leader.members().iter().map(|member| member.disk).collect::<Vec<_>>();
    let before = disks();
    cluster.start_as(3, NodeId(3)).unwrap();
    cluster.pass(5000);
    assert_eq!((disks(), cluster.at(3).image().cluster_id()), (before, None));
}

#[test]
fn a_hand_over_is_quicker_than_an_election() {
    let cluster = Cluster::formed(0, 3, 3);
    let (old, began) = (cluster.settle(), cluster.sim.elapsed());
    cluster.run(cluster.at(old).hand_over());
    assert_ne!(cluster.settle(), old);
    assert!(cluster.sim.elapsed() - began < Duration::from_millis(200));
}

#[test]
fn an_answer_to_an_earlier_process_confirms_nothing() {
    let cluster = Cluster::formed(0, 3, 3);
    let place = cluster.settle();
    cluster.pass(5000);
    let mut answer = Message { msg_type: MessageType::MsgHeartbeat, ..Message::default() };
    cluster.at(place).stamp(&mut answer);
    answer.msg_type = MessageType::MsgHeartbeatResponse;
    answer.from = cluster.at((place + 1) % 3).disk;
    cluster.cut_power(place);
    cluster.start(place);
    answer.term = cluster.at(place).view.borrow().term;
    cluster.at(place).note_answer(&answer);
    assert!(cluster.at(place).followed_at.borrow().is_empty());
}

#[test]
fn a_leader_that_is_cut_off_steps_down_and_its_entry_is_dropped() {
    let cluster = Cluster::formed(0, 3, 3);
    let old = cluster.settle();
    cluster.hosts.iter().for_each(|other| cluster.sim.network().block(cluster.hosts[old].host, other.host));
    assert!(matches!(cluster.run(cluster.at(old).propose(vec![create(0)])), Err(QuorumError::Unknown)));
    cluster.until(|| cluster.leading().is_some());
    cluster.sim.network().unblock_all();
    cluster.settle();
    cluster.cut_power(old);
    cluster.start(old);
    assert_eq!(cluster.at(cluster.settle()).image().topics().count(), 0);
}

#[test]
fn snapshots_shorten_the_log_and_bring_a_laggard_up() {
    let cluster = Cluster::formed(0, 3, 3);
    cluster.commit(create(0));
    let place = cluster.settle();
    let (leader, laggard) = (cluster.at(place), (place + 1) % 3);
    cluster.cut_power(laggard);
    for _ in 0..25 {
        let proposals = (0..100).map(|rate| leader.propose(vec![Command::SetMoveRate(Some(rate))]));
        cluster.run(futures::future::try_join_all(proposals)).unwrap();
    }
    let files = cluster.hosts[place].disk().list(&std::path::Path::new(DATA_DIR).join(FOLDER)).unwrap();
    let first = format!("{:020}.log", leader.log().start_offset().0);
    assert!(leader.log().start_offset().0 > 2000);
    assert!(files.iter().map(|file| &file.name).filter(|name| name.ends_with(".log")).eq([&first]));
    cluster.start(laggard);
    let image = cluster.at(cluster.settle()).image().encode();
    for place in 0..3 {
        cluster.cut_power(place);
        cluster.start(place);
        assert_eq!(cluster.at(place).image().encode(), image);
    }
}

#[test]
fn only_a_cluster_of_one_is_changed_offline() {
    let open = |cluster: &Cluster| {
        cluster.cut_power(0);
        let io = cluster.hosts[0].boot();
        cluster.run(StoppedQuorum::open(&io, &store(&io), DATA_DIR.as_ref(), "other", NodeId(9)))
    };
    assert!(matches!(open(&Cluster::formed(0, 2, 1)), Err(QuorumError::NotAlone)));
    let cluster = Cluster::formed(0, 1, 0);
    cluster.commit(create(0));
    cluster.run(open(&cluster).unwrap().commit(&create(1))).unwrap();
    cluster.start(0);
    cluster.commit(create(2));
    assert_eq!(cluster.at(0).image().topics().count(), 3);
}

/// Returns the last image and the time that the run took.
fn storm(seed: u64) -> (Vec<u8>, Duration) {
    let cluster = Cluster::formed(seed, 4, 3);
    let (network, outcomes) = (cluster.sim.network(), Rc::new(RefCell::new(Vec::new())));
    network.set_weather(Weather {
        late_odds: 0.02,
        longest_delay: Duration::from_millis(300),
        repeat_odds: 0.0,
    });
    let choose = |count: usize| (cluster.io.random() % count as u128) as usize;
    for round in 0..80 {
        for (place, quorum) in cluster.all().into_iter().enumerate() {
            let (number, outcomes) = (4 * round + place, outcomes.clone());
            cluster.io.spawn("propose", async move {
                let outcome = quorum.propose(vec![create(number)]).await;
                outcomes.borrow_mut().push((number, outcome));
            });
        }
        cluster.pass(choose(8) as u64);
        let place = cluster.leading().filter(|_| choose(2) == 0).unwrap_or(choose(4));
        let host = cluster.hosts[place].host;
        match choose(8) {
            0 | 1 => {
                let version = cluster.at(place).image().version();
                cluster.cut_power(place);
                cluster.pass(choose(1500) as u64);
                cluster.start(place);
                assert!(cluster.at(place).image().version() >= version);
            }
            2 => network.block(host, cluster.hosts[choose(4)].host),
            3 => network.break_connections(host, 0.7, [Break::Reset, Break::Silence][choose(2)]),
            4 | 5 => network.unblock_all(),
            _ => {}
        }
        cluster.pass(choose(600) as u64);
    }
    network.unblock_all();
    network.set_weather(Weather::default());
    cluster.pass(5000);
    let image = cluster.at(cluster.settle()).image();
    for (number, outcome) in outcomes.borrow().iter() {
        if !matches!(outcome, Err(QuorumError::Unknown)) {
            assert_eq!(
                image.topic_by_id(topic_id(*number)).is_some(),
                outcome.is_ok(),
                "{number}: {outcome:?}"
            );
        }
    }
    assert!(image.topics().count() > 10);
    (image.encode(), cluster.sim.elapsed())
}

#[test]
fn answers_hold_through_power_cuts_and_broken_links() {
    seeds(12).for_each(|seed| drop(storm(seed)));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(storm(100), storm(100));
}

#[test]
fn a_voter_is_replaced_at_an_address_that_the_others_do_not_list() {
    let cluster = Cluster::new(0, 4, 3);
    (0..3).for_each(|place| cluster.start(place));
    cluster.commit(create(0));
    cluster.cut_power(2);
    cluster.start_as(3, NodeId(3)).unwrap();
    cluster.until_voters(&[0, 1, 3]);
    cluster.cut_power(0);
    cluster.cut_power(1);
    cluster.start(1);
    cluster.commit(create(1));
    assert_eq!(cluster.at(3).image().cluster_id(), cluster.at(1).image().cluster_id());
}

fn fill_disk(cluster: &Cluster, place: usize) {
    let used_bytes = cluster.hosts[place].disk().used_bytes();
    cluster.hosts[place].disk().set_capacity(Some(used_bytes));
}

fn propose_much(cluster: &Cluster, place: usize) -> Result<(), QuorumError> {
    cluster.run(cluster.at(place).propose((1..5000).map(create).collect()))
}

#[test]
fn a_leader_with_a_full_disk_hands_over_and_catches_up_once_it_has_room() {
    let cluster = Cluster::formed(0, 3, 3);
    let old = cluster.settle();
    fill_disk(&cluster, old);
    assert!(matches!(propose_much(&cluster, old), Err(QuorumError::NotLeader)));
    cluster.until(|| cluster.leading().is_some_and(|place| place != old));
    propose_much(&cluster, cluster.leading().unwrap()).unwrap();
    cluster.hosts[old].disk().set_capacity(None);
    assert!(cluster.at(cluster.settle()).image().topic("t1").is_some());
}

#[test]
fn the_lead_comes_to_rest_when_no_majority_has_room() {
    for is_one_down in [false, true] {
        let cluster = Cluster::formed(0, 3, 3);
        cluster.commit(create(0));
        (0..3).for_each(|place| fill_disk(&cluster, place));
        if is_one_down {
            cluster.cut_power((cluster.settle() + 1) % 3);
        }
        let refusal = (0..4).position(|_| {
            cluster.pass(1500);
            propose_much(&cluster, cluster.settle()).is_err_and(|error| error.is_out_of_room())
        });
        assert_eq!(refusal, Some(if is_one_down { 0 } else { 3 }));
        cluster.commit(Command::DeleteTopic { id: topic_id(0) });
    }
}
