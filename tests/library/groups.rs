//! Membership and committed offsets.

use ringlane::{JoinGroup, Membership};

use crate::rig::{begun, builder, failure, position, start, until};

fn join() -> JoinGroup {
    JoinGroup::new("g", ["t"])
}

#[test]
fn members_share_the_partitions_and_an_old_generation_is_fenced() {
    let rig = start();
    let handle = &rig.handle;
    let alone = handle.join_group(join()).wait().unwrap();
    assert_eq!(alone.partitions, [("t".to_owned(), 0), ("t".to_owned(), 1)]);
    let joining = begun(handle.join_group(join()));
    assert_eq!(
        until("a rebalance", || handle.heartbeat(&alone).wait().err()).name(),
        "REBALANCE_IN_PROGRESS"
    );
    handle.commit_offsets(&alone, [position(0, 4)]).wait().unwrap();

    let first = handle.join_group(join().member_id(&alone.member_id)).wait().unwrap();
    let second = joining.wait().unwrap();
    let mut shares = [first.partitions.clone(), second.partitions.clone()];
    shares.sort();
    assert_eq!(shares, [[("t".to_owned(), 0)], [("t".to_owned(), 1)]]);
    assert_eq!(failure(handle.commit_offsets(&alone, [position(0, 1)])).name(), "ILLEGAL_GENERATION");
    assert_eq!(handle.committed_offsets("g").wait().unwrap(), [position(0, 4)]);

    handle.leave_group(&second).wait().unwrap();
    assert_eq!(failure(handle.heartbeat(&second)).name(), "UNKNOWN_MEMBER_ID");
    assert_eq!(handle.join_group(join().member_id(first.member_id)).wait().unwrap().partitions.len(), 2);
}

#[test]
fn an_outsiders_offsets_are_there_as_soon_as_the_broker_has_restarted() {
    let rig = start();
    let offsets = [position(0, 3), position(1, 9)];
    rig.handle.commit_offsets(&Membership::outsider("g"), offsets.clone()).wait().unwrap();
    rig.broker.close().wait().unwrap();
    let broker = builder(rig.dir.path()).start().wait().unwrap();
    assert_eq!(broker.handle().committed_offsets("g").wait().unwrap(), offsets);
    assert_eq!(broker.handle().committed_offsets("other").wait().unwrap(), []);
}

#[test]
fn a_close_ends_the_wait_for_a_rebalance() {
    let rig = start();
    let first = rig.handle.join_group(join().session_timeout(crate::rig::FOR_EVER)).wait().unwrap();
    let joining = begun(rig.handle.join_group(join()));
    until("a rebalance", || rig.handle.heartbeat(&first).wait().err());
    rig.broker.close().wait().unwrap();
    assert!(failure(joining).is_retriable());
}
