//! The limit on the memory of groups.

use ErrorCode::PolicyViolation;

use super::*;

const MAX_BYTES: usize = 64 << 10;

fn with_metadata_bytes(join: JoinRequest, size_bytes: usize) -> JoinRequest {
    JoinRequest { protocols: vec![("range".into(), vec![0; size_bytes].into())], ..join }
}

#[test]
fn members_and_assignments_beyond_the_memory_limit_are_refused_until_memory_is_freed() {
    let mut rig = Rig::with(|config| config.max_bytes = MAX_BYTES);
    assert_eq!(
        (refusal(rig.join(with_metadata_bytes(new_member("a"), MAX_BYTES))), rig.state()),
        (PolicyViolation, "Dead")
    );
    response(rig.join(with_metadata_bytes(new_member("a"), MAX_BYTES / 2))).unwrap();
    assert_eq!(refusal(rig.join(with_metadata_bytes(new_member("b"), MAX_BYTES / 2))), PolicyViolation);
    assert_eq!(refusal(rig.join(with_metadata_bytes(rejoin("a"), MAX_BYTES))), PolicyViolation);
    let assignments = vec![("a".into(), vec![0; MAX_BYTES / 2].into())];
    let request = SyncRequest { member: member_ref("a"), generation: 1, assignments, ..Default::default() };
    assert_eq!(response(rig.sync_with(request)), Err(PolicyViolation));
    rig.leave("a").unwrap();
    response(rig.join(with_metadata_bytes(new_member("b"), MAX_BYTES / 2))).unwrap();
}

#[test]
fn new_groups_leave_memory_for_existing_groups() {
    let mut rig = Rig::with(|config| config.max_bytes = MAX_BYTES);
    rig.form(&["a"]);
    let refused = (0..100).find_map(|at| rig.commit(&at.to_string(), rig.offset_of("t", 1)).err());
    assert_eq!(refused, Some(PolicyViolation));
    drop(rig.join(new_member("b")));
    let generation = response(rig.join(rejoin("a"))).unwrap().generation;
    response(rig.sync("a", generation)).unwrap();
    let refused = (0..100).find_map(|at| rig.commit("0", rig.offset_of(&format!("t{at}"), 1)).err());
    assert_eq!(refused, Some(PolicyViolation));
    assert!(rig.groups.size_bytes <= MAX_BYTES);
}

#[test]
fn a_log_beyond_the_memory_limit_is_loaded_and_requests_that_add_nothing_succeed() {
    let mut rig = Rig::new();
    let generation = rig.form(&["a", "b"]);
    rig.commit_as("a", generation, 1).unwrap();
    rig.groups.config.max_bytes = 1;
    let mut rig = rig.reloaded();
    assert_eq!((rig.members().len(), rig.committed("t")), (2, Some(1)));
    response(rig.join(rejoin("b"))).unwrap();
    assert_eq!(rig.commit_as("a", generation, 2), Ok(()));
    let commit = OffsetCommit { transaction: Some((ProducerId(7), 0)), ..rig.offset_of("t", 3) };
    assert_eq!(rig.commit(GROUP, commit), Ok(()));
    assert_eq!(refusal(rig.join(new_member("c"))), PolicyViolation);
}

#[test]
fn the_offsets_of_a_group_with_a_long_id_count_for_what_their_deletion_writes() {
    let (mut rig, id) = (Rig::with(|config| config.max_bytes = MAX_BYTES), "g".repeat(4000));
    let taken =
        (0..100).take_while(|at| rig.commit(&id, rig.offset_of(&format!("t{at}"), 1)).is_ok()).count();
    assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&(taken * id.len())), "{taken}");
}
