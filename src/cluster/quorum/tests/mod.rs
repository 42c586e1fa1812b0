//! The real quorum, on simulated disks and a simulated network.

mod harness;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use harness::{Cluster, DATA_DIR, create, store, topic_id};
use raft::eraftpb::{Message, MessageType};

use super::{METADATA_DIR, OfflineQuorum, QuorumError};
use crate::cluster::metadata::MetadataCommand;
use crate::protocol::types::NodeId;
use crate::runtime::io::sim::{ConnectionFault, NetworkFaults, seeds};

fn set_voters(nodes: &[i32]) -> MetadataCommand {
    MetadataCommand::SetVoters(nodes.iter().copied().map(NodeId).collect())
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
    let leader = cluster.await_convergence();
    let refused = cluster.run(cluster.at(leader).propose(vec![create(0), create(0)]));
    assert!(matches!(refused, Err(QuorumError::Refused(_))));
    let misplaced = cluster.run(cluster.at((leader + 1) % 3).propose(vec![create(0)]));
    assert!(matches!(misplaced, Err(QuorumError::NotLeader)));
    assert_eq!(cluster.at(cluster.await_convergence()).image().topics().count(), 0);
}

#[test]
fn a_sole_voter_restarts_and_deletes_on_a_full_disk() {
    let cluster = Cluster::formed(0, 1, 0);
    cluster.commit(create(0));
    let used_bytes = cluster.hosts[0].disk().used_bytes();
    cluster.hosts[0].disk().set_capacity(Some(used_bytes));
    cluster.run(cluster.at(0).close()).unwrap();
    cluster.start(0);
    cluster.await_convergence();
    cluster.start(0);
    cluster.commit(MetadataCommand::DeleteTopic { id: topic_id(0) });
    let too_much = cluster.run(cluster.at(0).propose((1..5000).map(create).collect()));
    assert!(too_much.is_err_and(|error| error.is_out_of_space()));
    cluster.commit(create(1));
}

#[test]
fn no_cluster_forms_until_every_voter_is_there() {
    let cluster = Cluster::new(0, 3, 3);
    (0..2).for_each(|index| cluster.start(index));
    cluster.advance_ms(5000);
    assert!(cluster.all().iter().all(|quorum| quorum.image().cluster_id().is_none()));
    cluster.start(2);
    cluster.until_voters(&[0, 1, 2]);
}

#[test]
fn any_wiped_voter_comes_back_as_a_new_member() {
    for seed in seeds(3) {
        let cluster = Cluster::formed(seed, 3, 3);
        for index in 0..3 {
            cluster.commit(create(index));
            cluster.wipe(index);
            cluster.start(index);
            cluster.until_voters(&[0, 1, 2]);
        }
        let leader = cluster.at(cluster.await_convergence());
        assert_eq!((leader.image().topics().count(), leader.members().len()), (3, 3));
    }
}

#[test]
fn a_cluster_of_one_grows_and_its_first_node_stops_voting() {
    let mut cluster = Cluster::new(0, 4, 0);
    cluster.start(0);
    cluster.commit(create(0));
    cluster.voters = 1;
    (0..3).for_each(|index| cluster.start(index));
    cluster.commit(set_voters(&[1, 2, 3]));
    cluster.until_voters(&[0, 1, 2]);
    cluster.commit(set_voters(&[2, 3]));
    cluster.until_voters(&[1, 2]);
    // It knows only the founder, which no longer leads.
    cluster.start(3);
    assert_ne!(cluster.await_convergence(), 0);
    assert!(cluster.at(3).image().topic("t0").is_some());
}

#[test]
fn a_second_node_with_a_running_nodes_id_is_kept_out() {
    let cluster = Cluster::new(0, 4, 3);
    (0..3).for_each(|index| cluster.start(index));
    let leader = cluster.at(cluster.await_convergence());
    let disks = || leader.members().iter().map(|member| member.disk).collect::<Vec<_>>();
    let before = disks();
    cluster.start_as(3, NodeId(3)).unwrap();
    cluster.advance_ms(5000);
    assert_eq!((disks(), cluster.at(3).image().cluster_id()), (before, None));
}

#[test]
fn a_voter_that_restarts_does_not_help_to_replace_the_leader_that_it_has_just_confirmed() {
    for seed in seeds(8) {
        let cluster = Cluster::formed(seed, 3, 3);
        let leader = cluster.await_convergence();
        let [restarted, rival] = [1, 2].map(|step| (leader + step) % 3);
        let cut_off = |other: usize| {
            let [one, other] = [leader, other].map(|index| cluster.hosts[index].host);
            cluster.sim.network().block(one, other);
            cluster.sim.network().block(other, one);
        };
        cut_off(rival);
        cluster.advance_ms(2000 + 100 * seed);
        cut_off(restarted);
        cluster.cut_power(restarted);
        cluster.start(restarted);
        cluster.advance_ms(400);
        assert_eq!(cluster.at(rival).leading_term(), None);
        cluster.until(|| [rival, restarted].iter().any(|&index| cluster.at(index).leading_term().is_some()));
    }
}

#[test]
fn a_voter_stops_if_an_older_copy_of_another_has_undone_what_it_committed() {
    let cluster = Cluster::formed(0, 3, 3);
    cluster.commit(create(0));
    cluster.await_convergence();
    cluster.cut_power(2);
    let older = cluster.hosts[0].disk().clone();
    (1..4).for_each(|number| cluster.commit(create(number)));
    cluster.await_convergence();
    (0..2).for_each(|index| cluster.cut_power(index));
    *cluster.hosts[0].disk() = older;
    [0, 2].into_iter().for_each(|index| cluster.start(index));
    for number in 4..12 {
        cluster.commit(create(number));
        // Its term must pass the one that the third voter has.
        [0, 2].into_iter().for_each(|index| cluster.cut_power(index));
        [0, 2].into_iter().for_each(|index| cluster.start(index));
    }
    cluster.start(1);
    cluster.until(|| cluster.at(1).health().is_err());
    assert!(matches!(cluster.at(1).health(), Err(QuorumError::Diverged(_))));
}

#[test]
fn a_leadership_transfer_is_quicker_than_an_election() {
    let cluster = Cluster::formed(0, 3, 3);
    let (old, began) = (cluster.await_convergence(), cluster.sim.elapsed());
    cluster.run(cluster.at(old).transfer_leadership());
    assert_ne!(cluster.await_convergence(), old);
    assert!(cluster.sim.elapsed() - began < Duration::from_millis(200));
}

#[test]
fn a_heartbeat_response_to_an_earlier_process_confirms_nothing() {
    let cluster = Cluster::formed(0, 3, 3);
    let index = cluster.await_convergence();
    cluster.advance_ms(5000);
    let mut response = Message { msg_type: MessageType::MsgHeartbeat, ..Message::default() };
    cluster.at(index).timestamp_heartbeat(&mut response);
    response.msg_type = MessageType::MsgHeartbeatResponse;
    response.from = cluster.at((index + 1) % 3).disk;
    cluster.cut_power(index);
    cluster.start(index);
    response.term = cluster.at(index).view.borrow().term;
    cluster.at(index).record_heartbeat_response(&response);
    assert!(cluster.at(index).heartbeat_acked_at.borrow().is_empty());
}

#[test]
fn a_leader_that_is_cut_off_steps_down_and_its_entry_is_dropped() {
    let cluster = Cluster::formed(0, 3, 3);
    let old = cluster.await_convergence();
    cluster.hosts.iter().for_each(|other| cluster.sim.network().block(cluster.hosts[old].host, other.host));
    assert!(matches!(cluster.run(cluster.at(old).propose(vec![create(0)])), Err(QuorumError::ResultUnknown)));
    cluster.until(|| cluster.leading().is_some());
    cluster.sim.network().unblock_all();
    cluster.await_convergence();
    cluster.cut_power(old);
    cluster.start(old);
    assert_eq!(cluster.at(cluster.await_convergence()).image().topics().count(), 0);
}

#[test]
fn snapshots_shorten_the_log_and_catch_up_a_lagging_member() {
    let cluster = Cluster::formed(0, 3, 3);
    cluster.commit(create(0));
    let index = cluster.await_convergence();
    let (leader, laggard) = (cluster.at(index), (index + 1) % 3);
    cluster.cut_power(laggard);
    for _ in 0..25 {
        let proposals = (0..100).map(|rate| leader.propose(vec![MetadataCommand::SetMoveRate(Some(rate))]));
        cluster.run(futures::future::try_join_all(proposals)).unwrap();
    }
    let files = cluster.hosts[index].disk().list(&std::path::Path::new(DATA_DIR).join(METADATA_DIR)).unwrap();
    let first = format!("{:020}.log", leader.log().start_offset().0);
    assert!(leader.log().start_offset().0 > 2000);
    assert!(files.iter().map(|file| &file.name).filter(|name| name.ends_with(".log")).eq([&first]));
    cluster.start(laggard);
    let image = cluster.at(cluster.await_convergence()).image().encode();
    for index in 0..3 {
        cluster.cut_power(index);
        cluster.start(index);
        assert_eq!(cluster.at(index).image().encode(), image);
    }
}

#[test]
fn only_a_cluster_of_one_is_changed_offline() {
    let open = |cluster: &Cluster| {
        cluster.cut_power(0);
        let io = cluster.hosts[0].boot();
        cluster.run(OfflineQuorum::open(&io, &store(&io), DATA_DIR.as_ref(), "other", NodeId(9)))
    };
    assert!(matches!(open(&Cluster::formed(0, 2, 1)), Err(QuorumError::NotSingleNode)));
    let cluster = Cluster::formed(0, 1, 0);
    cluster.commit(create(0));
    cluster.run(open(&cluster).unwrap().commit(&create(1))).unwrap();
    cluster.start(0);
    cluster.commit(create(2));
    assert_eq!(cluster.at(0).image().topics().count(), 3);
}

/// Returns the last image and the time that the run took.
fn run_with_faults(seed: u64) -> (Vec<u8>, Duration) {
    let cluster = Cluster::formed(seed, 4, 3);
    let (network, outcomes) = (cluster.sim.network(), Rc::new(RefCell::new(Vec::new())));
    network.set_faults(NetworkFaults {
        delay_probability: 0.02,
        longest_delay: Duration::from_millis(300),
        duplicate_probability: 0.0,
    });
    let choose = |count: usize| (cluster.io.random() % count as u128) as usize;
    for round in 0..80 {
        for (index, quorum) in cluster.all().into_iter().enumerate() {
            let (number, outcomes) = (4 * round + index, outcomes.clone());
            cluster.io.spawn("propose", async move {
                let outcome = quorum.propose(vec![create(number)]).await;
                outcomes.borrow_mut().push((number, outcome));
            });
        }
        cluster.advance_ms(choose(8) as u64);
        let index = cluster.leading().filter(|_| choose(2) == 0).unwrap_or(choose(4));
        let host = cluster.hosts[index].host;
        match choose(8) {
            0 | 1 => {
                let version = cluster.at(index).image().version();
                cluster.cut_power(index);
                cluster.advance_ms(choose(1500) as u64);
                cluster.start(index);
                assert!(cluster.at(index).image().version() >= version);
            }
            2 => network.block(host, cluster.hosts[choose(4)].host),
            3 => network.break_connections(
                host,
                0.7,
                [ConnectionFault::Reset, ConnectionFault::Blackhole][choose(2)],
            ),
            4 | 5 => network.unblock_all(),
            _ => {}
        }
        cluster.advance_ms(choose(600) as u64);
    }
    network.unblock_all();
    network.set_faults(NetworkFaults::default());
    cluster.advance_ms(5000);
    let image = cluster.at(cluster.await_convergence()).image();
    for (number, outcome) in outcomes.borrow().iter() {
        if !matches!(outcome, Err(QuorumError::ResultUnknown)) {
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
fn proposal_results_hold_through_power_cuts_and_broken_connections() {
    seeds(12).for_each(|seed| drop(run_with_faults(seed)));
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(run_with_faults(100), run_with_faults(100));
}

#[test]
fn a_voter_is_replaced_at_an_address_that_the_others_do_not_list() {
    let cluster = Cluster::new(0, 4, 3);
    (0..3).for_each(|index| cluster.start(index));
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

fn fill_disk(cluster: &Cluster, index: usize) {
    let used_bytes = cluster.hosts[index].disk().used_bytes();
    cluster.hosts[index].disk().set_capacity(Some(used_bytes));
}

fn propose_much(cluster: &Cluster, index: usize) -> Result<(), QuorumError> {
    cluster.run(cluster.at(index).propose((1..5000).map(create).collect()))
}

#[test]
fn a_leader_with_a_full_disk_transfers_leadership_and_catches_up_once_space_is_free() {
    let cluster = Cluster::formed(0, 3, 3);
    let old = cluster.await_convergence();
    fill_disk(&cluster, old);
    assert!(matches!(propose_much(&cluster, old), Err(QuorumError::NotLeader)));
    cluster.until(|| cluster.leading().is_some_and(|index| index != old));
    propose_much(&cluster, cluster.leading().unwrap()).unwrap();
    cluster.hosts[old].disk().set_capacity(None);
    assert!(cluster.at(cluster.await_convergence()).image().topic("t1").is_some());
}

#[test]
fn leadership_stops_moving_when_no_majority_has_disk_space() {
    for is_one_down in [false, true] {
        let cluster = Cluster::formed(0, 3, 3);
        cluster.commit(create(0));
        (0..3).for_each(|index| fill_disk(&cluster, index));
        if is_one_down {
            cluster.cut_power((cluster.await_convergence() + 1) % 3);
        }
        let refusal = (0..4).position(|_| {
            cluster.advance_ms(1500);
            propose_much(&cluster, cluster.await_convergence()).is_err_and(|error| error.is_out_of_space())
        });
        assert_eq!(refusal, Some(if is_one_down { 0 } else { 3 }));
        cluster.commit(MetadataCommand::DeleteTopic { id: topic_id(0) });
    }
}
