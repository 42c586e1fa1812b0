//! Random events on one partition, checked against a model of which replicas hold every committed record.

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Silence(i32),
    Resume(i32),
    Restart(i32),
    Reboot(i32),
    Stop(i32),
    CatchUp(i32),
    Lag(i32),
    Minimum(i32),
    OwnMinimum(i32, i32),
    /// 0 removes the setting.
    ClusterMinimum(i32),
    Inherit,
    Move(Option<Vec<i32>>),
    Prefer,
    FailOver,
    Tick,
    Wipe(i32),
    Damage(i32),
}

fn step() -> impl Strategy<Value = Step> {
    let node = || 1..=4;
    prop_oneof![
        3 => node().prop_map(Step::Silence),
        3 => node().prop_map(Step::Resume),
        2 => node().prop_map(Step::Restart),
        2 => node().prop_map(Step::Reboot),
        1 => node().prop_map(Step::Stop),
        9 => node().prop_map(Step::CatchUp),
        2 => node().prop_map(Step::Lag),
        2 => (1..=3).prop_map(Step::Minimum),
        2 => prop::option::of(subsequence(vec![1, 2, 3, 4], 2..=3).prop_shuffle()).prop_map(Step::Move),
        3 => (node(), 0..=3).prop_map(|(node, count)| Step::OwnMinimum(node, count)),
        2 => (0..=3).prop_map(Step::ClusterMinimum),
        2 => Just(Step::Inherit),
        1 => Just(Step::Prefer),
        1 => Just(Step::FailOver),
        2 => Just(Step::Tick),
        1 => node().prop_map(Step::Wipe),
        1 => node().prop_map(Step::Damage),
    ]
}

struct Model {
    cluster: Cluster,
    key: PartitionKey,
    durability: &'static str,
    complete: BTreeSet<NodeId>,
    lost_a_copy: bool,
}

impl Model {
    fn apply(&mut self, step: &Step) {
        let (cluster, key) = (&mut self.cluster, self.key);
        let state = cluster.state(key).clone();
        let others = |node| state.isr.iter().map(|each| each.0).filter(move |each| *each != node);
        match *step {
            Step::Silence(node) => cluster.silence(&[node]),
            Step::Resume(node) => _ = cluster.down.remove(&node),
            Step::Restart(node) => cluster.restart(node),
            Step::Reboot(node) => {
                cluster.reboot(node);
                if self.durability == "write" {
                    self.complete.remove(&NodeId(node));
                }
            }
            Step::Stop(node) => _ = cluster.stop(node),
            Step::CatchUp(node) if state.leader.is_some() => {
                self.complete.insert(NodeId(node));
                _ = cluster.set_isr(key, &others(node).chain([node]).collect::<Vec<_>>());
            }
            Step::Lag(node) if state.leader.is_some() => {
                _ = cluster.set_isr(key, &others(node).collect::<Vec<_>>())
            }
            Step::CatchUp(_) | Step::Lag(_) => {}
            Step::Minimum(count) => {
                cluster.configure(
                    key,
                    &[("durability", self.durability), ("min.insync.replicas", &count.to_string())],
                );
            }
            Step::OwnMinimum(node, count) => {
                cluster.start(node, |process| process.defaults.min_insync_replicas = count).unwrap();
            }
            Step::ClusterMinimum(count) => {
                let value = (count > 0).then(|| count.to_string());
                let change = crate::cluster::metadata::PolicyChange::Setting {
                    node: None,
                    key: MIN_2.0.into(),
                    value,
                };
                cluster.request(ControllerRequest::ChangePolicy(vec![change])).unwrap();
            }
            Step::Inherit => cluster.configure(key, &[("durability", self.durability)]),
            Step::Move(ref target) => _ = cluster.reassign(key, target.as_deref()),
            Step::Prefer => _ = cluster.elect(key, false),
            Step::FailOver => cluster.fail_over(),
            Step::Tick => cluster.advance_ms(100),
            Step::Wipe(node) | Step::Damage(node) => {
                match step {
                    Step::Wipe(_) => cluster.wipe(node),
                    _ => _ = cluster.damage(node, key),
                }
                self.complete.remove(&NodeId(node));
                self.lost_a_copy = true;
            }
        }
    }

    /// Removed replicas delete their copies, and the leader commits a record if it may.
    fn commit_record(&mut self) {
        let (cluster, state) = (&self.cluster, self.cluster.state(self.key));
        let overrides = &cluster.image.topic_by_id(self.key.topic).unwrap().settings;
        let live = cluster.image.policy().dynamic_config(&cluster.controller.config, NodeId(1));
        let mut config = live.topic_defaults.resolve(overrides).unwrap();
        if let Some(leader) = state.leader.filter(|_| config.min_insync_replicas.is_none()) {
            let count = cluster.processes[&leader.0].defaults.min_insync_replicas;
            config.min_insync_replicas = (count > 0).then_some(count as usize);
        }
        let commits = state.isr.len() >= state.min_isr(&config);
        self.complete.retain(|node| if commits { &state.isr } else { &state.replicas }.contains(node));
    }

    fn check(&self, before: &PartitionState) {
        let state = self.cluster.state(self.key);
        let listed = [&state.isr[..], &state.eligible, &state.last_known].concat();
        assert!(
            state.isr.iter().chain(&state.eligible).all(|node| self.complete.contains(node)),
            "{state:?}"
        );
        assert_eq!(listed.iter().collect::<BTreeSet<_>>().len(), listed.len(), "{state:?}");
        assert!(listed.iter().all(|node| state.replicas.contains(node)), "{state:?}");
        assert!(self.lost_a_copy || !listed.is_empty());
        assert!(state.isr.iter().all(|node| self.cluster.broker(node.0) != Some(BrokerState::Fenced)));
        match state.leader {
            Some(leader) => assert!(state.isr.contains(&leader)),
            None => {
                let could_lead = |node: &NodeId| self.cluster.broker(node.0) == Some(BrokerState::Active);
                let may_wait = |node: &NodeId| self.cluster.controller.log_ends.has_just_started(*node);
                let next = state.eligible.iter().find(|node| could_lead(node));
                assert!(state.isr.is_empty() && next.is_none_or(may_wait), "{state:?}");
            }
        }
        assert!(state == before || state.epoch > before.epoch);
        assert!(state.leader_epoch.0 >= before.leader_epoch.0 + i32::from(state.leader != before.leader));
    }
}

proptest! {
    #[test]
    fn only_complete_replicas_may_lead_and_one_does_once_all_are_back(
        steps in prop::collection::vec(step(), 0..50), write: bool,
    ) {
        let (mut cluster, durability) = (Cluster::of(4), if write { "write" } else { "fsync" });
        let key = cluster.partition(&[1, 2, 3], &[MIN_2, ("durability", durability)]);
        let complete = nodes(&[1, 2, 3]).into_iter().collect();
        let mut model = Model { cluster, key, durability, complete, lost_a_copy: false };
        for step in &steps {
            let before = model.cluster.state(key).clone();
            model.apply(step);
            model.check(&before);
            model.commit_record();
        }
        let cluster = &mut model.cluster;
        (1..=4).for_each(|node| cluster.restart(node));
        (1..=4).for_each(|node| cluster.report(node, key, 0, 1));
        prop_assert!(model.lost_a_copy || cluster.state(key).leader.is_some());
        prop_assert_eq!(&Image::decode(&cluster.image.encode()).unwrap(), &cluster.image);
    }
}
