//! Random histories of a group whose members speak both protocols, with lost responses, crashes and failovers. The
//! clients are models that keep to the protocols. No two of them may read one partition, and each may commit its own.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::config::Assignor;
use crate::coordinator::group::consumer_protocol::{self, Subscription};
use crate::protocol::types::{PartitionKey, group_by_topic};

const SEEDS: u64 = 300;
const STEPS: usize = 400;
const TOPICS: [&str; 3] = ["t", "u", "v"];
const SUBSCRIPTIONS: [&[&str]; 4] = [&TOPICS, &TOPICS, &["t"], &["u", "v"]];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Protocol {
    Consumer,
    Eager,
    Cooperative,
}

enum Phase {
    /// It has to join, or under the consumer protocol to send a full heartbeat.
    Unsure,
    Joining(Joining),
    Syncing(Syncing),
    Working,
}

struct Client {
    protocol: Protocol,
    id: String,
    /// A classic member's first JoinGroup carries no id.
    has_id: bool,
    topics: &'static [&'static str],
    uses_pattern: bool,
    assignor: Option<Assignor>,
    phase: Phase,
    epoch: i32,
    assigned: Partitions,
    reading: Partitions,
    has_news: bool,
}

impl Client {
    fn act(&mut self, rig: &mut Rig, loses_response: bool) {
        match self.protocol {
            Protocol::Consumer => self.send_heartbeat(rig, loses_response),
            _ => self.take_classic_step(rig, loses_response),
        }
    }

    fn start_over(&mut self) {
        (self.epoch, self.phase, self.assigned, self.reading) = (0, Phase::Unsure, [].into(), [].into());
    }

    /// The application has finished with the partitions that it has to give up.
    fn revoke(&mut self) {
        self.has_news |= self.reading != self.assigned;
        self.reading = self.assigned.clone();
    }

    fn send_heartbeat(&mut self, rig: &mut Rig, loses_response: bool) {
        let mut request = plain_heartbeat(&self.id, self.epoch);
        if matches!(self.phase, Phase::Unsure) {
            let pattern = Some(if self.uses_pattern { self.topics.join("|") } else { String::new() });
            let first = first_heartbeat(&self.id, if self.uses_pattern { &[] } else { self.topics });
            request = ConsumerHeartbeat { epoch: self.epoch, pattern, assignor: self.assignor, ..first };
            self.has_news = true;
        }
        request.owned = std::mem::take(&mut self.has_news).then(|| self.reading.clone());
        match rig.consumer_heartbeat(request) {
            _ if loses_response => self.phase = Phase::Unsure,
            Ok(response) => {
                (self.epoch, self.phase) = (response.epoch, Phase::Working);
                if let Some(assigned) = response.assignment {
                    self.reading.extend(&assigned);
                    self.has_news = self.reading == assigned;
                    self.assigned = assigned;
                }
            }
            Err(error) => {
                assert!(self.reading.is_empty(), "{} is a member, and was refused: {error}", self.id);
                self.start_over();
            }
        }
    }

    fn take_classic_step(&mut self, rig: &mut Rig, loses_response: bool) {
        let outcome = match &mut self.phase {
            Phase::Unsure => Ok(Phase::Joining(self.join(rig))),
            Phase::Joining(joining) => match joining.try_recv() {
                Ok(None) => return,
                Ok(Some(Ok(joined))) if !loses_response => Ok(Phase::Syncing(self.sync(rig, joined))),
                Ok(Some(Err(JoinError::Refused(code)))) => Err(code),
                _ => Ok(Phase::Unsure),
            },
            Phase::Syncing(syncing) => match syncing.try_recv() {
                Ok(None) => return,
                Ok(Some(Ok(synced))) if !loses_response => Ok(self.accept(&synced.assignment, &rig.image)),
                Ok(Some(Err(code))) => Err(code),
                _ => Ok(Phase::Unsure),
            },
            Phase::Working => rig.heartbeat(&self.id, self.epoch).map(|()| Phase::Working),
        };
        self.phase = outcome.unwrap_or_else(|code| {
            if code != ErrorCode::RebalanceInProgress {
                self.start_over();
                self.has_id &= code != ErrorCode::UnknownMemberId;
            }
            Phase::Unsure
        });
    }

    fn join(&mut self, rig: &mut Rig) -> Joining {
        if self.protocol == Protocol::Eager {
            self.reading.clear();
        }
        let owned: BTreeSet<_> = self.reading.iter().filter_map(|key| named(key, &rig.image)).collect();
        let subscription =
            FieldWriter::versioned(1).array(self.topics.iter(), |out, name| out.text(name)).int32(-1);
        let subscription = subscription.array(group_by_topic(&owned).into_iter(), |out, (name, indexes)| {
            out.text(name).array(indexes.into_iter(), FieldWriter::int32)
        });
        let is_known = std::mem::replace(&mut self.has_id, true);
        if !is_known {
            self.id.push('+');
        }
        let request = if is_known { rejoin(&self.id) } else { new_member(&self.id) };
        rig.join(JoinRequest { protocols: vec![("range".into(), subscription.finish().into())], ..request })
    }

    /// A leader withholds the partitions that another member still owns.
    fn sync(&mut self, rig: &mut Rig, joined: JoinResponse) -> Syncing {
        self.epoch = joined.generation;
        let members =
            joined.members.iter().map(|it| (it.id.clone(), Subscription::decode(&it.metadata).unwrap()));
        let members: BTreeMap<_, _> = members.collect();
        let topics = members.iter().map(|(id, it)| (id.clone(), it.topics.clone())).collect();
        let size = |name: &TopicName| rig.image.topic(name).map_or(0, |topic| topic.partitions.len());
        let assignments =
            consumer_protocol::assign_ranges(&topics, size).into_iter().map(|(id, mut partitions)| {
                partitions.retain(|it| {
                    members.iter().all(|(other, theirs)| *other == id || !theirs.owned.contains(it))
                });
                (id, consumer_protocol::encode_assignment(&partitions))
            });
        let assignments = assignments.filter(|_| !joined.skip_assignment).collect();
        let member = member_ref(&self.id);
        rig.sync_with(SyncRequest { member, generation: self.epoch, assignments, ..Default::default() })
    }

    fn accept(&mut self, assignment: &[u8], image: &Image) -> Phase {
        let key =
            |(name, index): TopicPartition| PartitionKey { topic: image.topic(&name).unwrap().id, index };
        let assigned: Partitions =
            consumer_protocol::decode_assignment(assignment).unwrap().into_iter().map(key).collect();
        let has_revoked = !self.reading.is_subset(&assigned);
        self.reading = assigned;
        if has_revoked { Phase::Unsure } else { Phase::Working }
    }

    fn leave(self, rig: &mut Rig) {
        let epoch = if self.id.contains('/') { STATIC_LEAVE_EPOCH } else { -1 };
        match self.protocol {
            Protocol::Consumer => _ = rig.consumer_heartbeat(plain_heartbeat(&self.id, epoch)),
            _ => _ = rig.leave(&self.id),
        }
    }
}

fn named(key: &PartitionKey, image: &Image) -> Option<TopicPartition> {
    Some((image.topic_by_id(key.topic)?.name.clone(), key.index))
}

struct History {
    rig: Rig,
    random: ChaCha8Rng,
    protocols: &'static [Protocol],
    /// Those with an even index are static members.
    clients: [Option<Client>; 5],
}

impl History {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn new_client(&mut self, slot: usize, number: usize) -> Client {
        Client {
            protocol: self.pick(self.protocols),
            id: if slot.is_multiple_of(2) { format!("s{slot}/{number}") } else { format!("m{number}") },
            has_id: false,
            topics: self.pick(&SUBSCRIPTIONS),
            uses_pattern: self.random.random_bool(0.3),
            assignor: self.pick(&[None, None, None, Some(Assignor::Range)]),
            phase: Phase::Unsure,
            epoch: 0,
            assigned: Partitions::new(),
            reading: Partitions::new(),
            has_news: false,
        }
    }

    fn act(&mut self, number: usize) {
        let (slot, topics) = (self.random.random_range(0..self.clients.len()), self.pick(&SUBSCRIPTIONS));
        let (action, loses_response) = (self.random.random_range(0..100), self.random.random_bool(0.1));
        match (action, &mut self.clients[slot]) {
            (0..15, None) => self.clients[slot] = Some(self.new_client(slot, number)),
            (0..65, Some(client)) => client.act(&mut self.rig, loses_response),
            (65..80, Some(client)) if client.protocol == Protocol::Consumer => client.revoke(),
            (80..82, Some(client)) => (client.topics, client.phase) = (topics, Phase::Unsure),
            (82..87, client) => client.take().into_iter().for_each(|client| client.leave(&mut self.rig)),
            (87, client) => *client = None,
            (88..90, _) => self.rig.grow_topic(topics[slot % topics.len()], 1 + number / 60),
            (90..93, _) => self.rig = self.rig.loaded_from(compacted(&self.rig.log)),
            (93.., _) => {
                let ms = self.pick(&[1, 500, 500, 3000, 3000, SESSION_MS, REBALANCE_MS]);
                self.pass(ms);
            }
            _ => {}
        }
    }

    /// Only time can remove a member. One that it has removed counts as having noticed.
    fn pass(&mut self, ms: u64) {
        self.rig.pass(ms);
        let members = self.rig.members();
        let removed = self.clients.iter_mut().flatten().filter(|client| !members.contains(&client.id));
        for client in removed {
            (client.assigned, client.reading) = Default::default();
            if matches!(client.phase, Phase::Syncing(_)) {
                client.phase = Phase::Unsure;
            }
        }
    }

    /// Returns the partitions that are being read.
    fn check(&mut self) -> Partitions {
        let mut readers = BTreeMap::new();
        for client in self.clients.iter().flatten() {
            for partition in &client.reading {
                let other = readers.insert(*partition, &client.id);
                assert_eq!(other, None, "{} reads {partition:?} too", client.id);
            }
            // A classic member's generation can end while it joins, under either kind of group.
            let may_commit = client.protocol == Protocol::Consumer || matches!(client.phase, Phase::Working);
            if let Some(group) =
                self.rig.groups.consumer_group(GROUP).filter(|_| may_commit && !client.reading.is_empty())
            {
                let partitions = client.reading.iter().copied().map(Some);
                let fenced = group.fence_commit(&member_ref(&client.id), client.epoch, false, partitions);
                assert_eq!(fenced, Ok(()), "{} cannot commit", client.id);
            }
        }
        readers.into_keys().collect()
    }

    fn settle(&mut self) {
        // As a classic client does when it sees that a topic has grown.
        let classic = self.clients.iter_mut().flatten().filter(|it| it.protocol != Protocol::Consumer);
        classic.for_each(|client| client.phase = Phase::Unsure);
        for _ in 0..120 {
            for slot in 0..self.clients.len() {
                let Some(client) = &mut self.clients[slot] else { continue };
                client.act(&mut self.rig, false);
                if client.protocol == Protocol::Consumer {
                    client.revoke();
                }
                self.check();
            }
            self.pass(1000);
        }
        let names: BTreeSet<_> = self.clients.iter().flatten().flat_map(|client| client.topics).collect();
        let subscribed =
            names.iter().filter_map(|name| self.rig.image.topic(name)).map(|it| it.partitions.len());
        assert_eq!(subscribed.sum::<usize>(), self.check().len(), "a partition has no reader");
        assert!(names.is_empty() || self.rig.state() == "Stable", "{}", self.rig.state());
    }
}

#[test]
fn no_partition_has_two_readers_and_in_the_end_each_has_one() {
    use Protocol::{Consumer, Cooperative, Eager};
    let mut conversions = 0;
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let protocols = [&[Consumer][..], &[Consumer, Eager, Eager], &[Consumer, Cooperative, Cooperative]];
        let mut history = History {
            rig: Rig::new(),
            random: ChaCha8Rng::seed_from_u64(seed),
            protocols: protocols[seed as usize % protocols.len()],
            clients: Default::default(),
        };
        history.rig.grow_topic("t", 3);
        for number in 0..STEPS {
            let was_classic = history.rig.groups.describe(GROUP).is_some();
            let was_read = !history.check().is_empty();
            history.act(number);
            conversions +=
                usize::from(was_read && was_classic != history.rig.groups.describe(GROUP).is_some());
        }
        history.settle();
        history.rig.pass(3 * RETENTION_MS);
        for Rig { groups, .. } in [history.rig.reloaded(), history.rig] {
            assert_eq!((groups.by_id.len(), groups.timers.len(), groups.size_bytes), (0, 0, 0));
        }
    }
    assert!(
        conversions > SEEDS as usize / 3,
        "too few groups were converted while they were read: {conversions}"
    );
}
