//! Questions about the whole cluster, asked of any broker that answers.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, InitProducerIdRequest, MetadataRequest};

use super::topic::wire_name;
use super::{Boundary, Client, ClientError, ConnectOptions, Connection, Topic};
use crate::types::{ErrorCode, NodeId, Offset, ProducerId, TopicId, TopicName};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);
const WATCHFUL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct NewTopic {
    pub name: TopicName,
    pub partitions: i32,
    /// `None` leaves it to the broker.
    pub replicas: Option<i16>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug)]
pub struct ProducerIdentity {
    pub id: ProducerId,
    pub epoch: i16,
}

pub struct Cluster {
    pub(super) bootstrap: Connection,
    pub(super) options: ConnectOptions,
    /// The last group asked about, with its coordinator.
    pub(super) coordinator: Option<(String, NodeId, Connection)>,
    /// Where it may turn: the addresses that it was given, and the brokers that it last heard of.
    seeds: Vec<String>,
    brokers: Vec<String>,
    /// A broker that has failed it. The next attempt connects anew, and there last.
    suspect: Option<String>,
    /// How long it repeats a request.
    patience: Duration,
}

impl Cluster {
    /// `bootstrap` lists addresses with commas between. The first that answers is used.
    pub fn connect(bootstrap: &str, options: ConnectOptions) -> Result<Self, ClientError> {
        let seeds: Vec<_> =
            bootstrap.split(',').map(str::trim).filter(|seed| !seed.is_empty()).map(str::to_owned).collect();
        let (bootstrap, patience) = (open_any(&seeds, &options)?, options.timeout);
        Ok(Self {
            bootstrap,
            options,
            coordinator: None,
            seeds,
            brokers: Vec::new(),
            suspect: None,
            patience,
        })
    }

    /// One that soon turns from a silent broker to another, for a producer or a consumer.
    pub(super) fn watchful(client: &Client) -> Result<Self, ClientError> {
        let patience = client.options.timeout;
        let options = ConnectOptions { timeout: patience.min(WATCHFUL_TIMEOUT), ..client.options.clone() };
        Ok(Self { patience, ..Self::connect(&client.bootstrap, options)? })
    }

    /// Opens a further connection, to one of a topic's leaders.
    pub fn open(&self, address: &str) -> Result<Connection, ClientError> {
        Connection::open(address, &self.options)
    }

    /// Creates a topic, and says whether it is new.
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<bool, ClientError> {
        let configs = topic.configs.iter().cloned().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
        });
        let wanted = CreatableTopic::default()
            .with_name(wire_name(&topic.name))
            .with_num_partitions(topic.partitions)
            .with_replication_factor(topic.replicas.unwrap_or(-1))
            .with_configs(configs.collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![wanted])
            .with_timeout_ms(self.options.broker_timeout_ms());
        let reply = self.bootstrap.call(&request)?;
        let result = reply.topics.first().ok_or_else(|| self.omitted(&topic.name))?;
        if result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(false);
        }
        let action = || format!("creating topic {}", topic.name);
        ClientError::check(result.error_code, result.error_message.as_ref(), action).map(|()| true)
    }

    /// Looks a topic up, without creating it. A partition with no leader is a retriable refusal.
    pub fn topic(&mut self, name: &TopicName) -> Result<Topic, ClientError> {
        match self.look_up(name, false)? {
            (topic, offline) if offline.is_empty() && !topic.leaders.is_empty() => Ok(topic),
            _ => Err(leaderless(format!("looking up topic {name}"))),
        }
    }

    /// A topic without the partitions that have no leader, and those.
    pub(super) fn look_up(
        &mut self,
        name: &TopicName,
        create: bool,
    ) -> Result<(Topic, Vec<i32>), ClientError> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(wire_name(name)))]))
            .with_allow_auto_topic_creation(create);
        let reply = self.bootstrap.call(&request)?;
        self.brokers = reply.brokers.iter().map(|broker| address(&broker.host, broker.port)).collect();
        let action = || format!("looking up topic {name}");
        ClientError::check(reply.error_code, None, action)?;
        let topic = reply.topics.first().ok_or_else(|| self.omitted(name))?;
        ClientError::check(topic.error_code, None, action)?;

        let (mut leaders, mut offline) = (BTreeMap::<String, Vec<i32>>::new(), Vec::new());
        for partition in &topic.partitions {
            let leader = reply.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
            leader
                .map_or(&mut offline, |leader| leaders.entry(address(&leader.host, leader.port)).or_default())
                .push(partition.partition_index);
        }
        leaders.values_mut().for_each(|partitions| partitions.sort_unstable());
        Ok((Topic { name: name.clone(), id: TopicId(topic.topic_id), leaders }, offline))
    }

    /// All of a topic's partitions, with a leader or not.
    pub fn partitions(&mut self, name: &TopicName) -> Result<BTreeSet<i32>, ClientError> {
        let (topic, offline) = self.reconnecting(|cluster| cluster.look_up(name, false))?;
        Ok(topic.leaders.into_values().flatten().chain(offline).collect())
    }

    /// A place in each of `partitions`. It waits for their leaders; the topic's others may be offline.
    pub fn await_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        boundary: Boundary,
    ) -> Result<BTreeMap<i32, Offset>, ClientError> {
        self.reconnecting(|cluster| {
            let (offsets, failures) = cluster.reachable_offsets(name, partitions, boundary)?;
            failures.into_iter().next().map_or(Ok(offsets), Err)
        })
    }

    /// A place in those of `partitions` whose leaders answer now, and why the others have none.
    pub fn reachable_offsets(
        &mut self,
        name: &TopicName,
        partitions: &BTreeSet<i32>,
        boundary: Boundary,
    ) -> Result<(BTreeMap<i32, Offset>, Vec<ClientError>), ClientError> {
        let (topic, offline) = self.look_up(name, false)?;
        let (mut offsets, mut failures, mut unled) = (BTreeMap::new(), Vec::new(), partitions.clone());
        for (address, led) in &topic.leaders {
            let wanted: Vec<_> = led.iter().copied().filter(|partition| unled.remove(partition)).collect();
            if wanted.is_empty() {
                continue;
            }
            match self.open(address).and_then(|mut leader| leader.list_offsets(&topic, &wanted, boundary)) {
                Ok(mut found) => offsets.append(&mut found),
                Err(error) => failures.push(error),
            }
        }
        failures.extend(unled.into_iter().map(|partition| {
            let action = format!("listing the offsets of {}", topic.label(partition));
            if offline.contains(&partition) {
                return leaderless(action);
            }
            ClientError::Refused { action, code: ErrorCode::UnknownTopicOrPartition, message: None }
        }));
        Ok((offsets, failures))
    }

    /// Waits until every partition's leader serves it, which takes a moment after creation.
    pub fn await_topic(&mut self, name: &TopicName) -> Result<Topic, ClientError> {
        self.retrying(|cluster| {
            let topic = cluster.topic(name)?;
            cluster.offsets(&topic, Boundary::Latest)?;
            Ok(topic)
        })
    }

    /// Where each partition starts or ends.
    pub fn offsets(&self, topic: &Topic, boundary: Boundary) -> Result<BTreeMap<i32, Offset>, ClientError> {
        let mut offsets = BTreeMap::new();
        for (address, partitions) in &topic.leaders {
            offsets.append(&mut self.open(address)?.list_offsets(topic, partitions, boundary)?);
        }
        Ok(offsets)
    }

    /// A fresh identity for an idempotent producer.
    pub fn init_producer(&mut self) -> Result<ProducerIdentity, ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.reconnecting(|cluster| {
            let reply = cluster.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, None, || "asking for a producer id".to_owned())?;
            Ok(ProducerIdentity { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch })
        })
    }

    /// Repeats `attempt` while the broker refuses it with a retriable code, up to the time-out.
    pub(super) fn retrying<T>(
        &mut self,
        attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.repeating(|error| error.code().is_some_and(|code| code.is_retriable()), attempt)
    }

    /// Like [`Self::retrying`], but it outlasts a broker's restart, and waits for no topic to appear.
    /// `attempt` must be safe to repeat after a lost reply.
    pub(super) fn reconnecting<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let may_pass = |error: &ClientError| {
            error.may_pass() && error.code() != Some(ErrorCode::UnknownTopicOrPartition)
        };
        self.repeating(may_pass, |cluster| cluster.once(&mut attempt))
    }

    /// One attempt, on a new connection if the one before lost its own.
    pub(super) fn once<T>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        if let Some(suspect) = &self.suspect {
            let mut seen = BTreeSet::new();
            let known = self.seeds.iter().chain(&self.brokers).filter(|address| seen.insert(*address));
            let mut known: Vec<_> = known.cloned().collect();
            let after_suspect = known.iter().position(|address| address == suspect).map_or(0, |at| at + 1);
            // Only the broker in this process knows that it can be reached without a socket, so it stays first.
            known.rotate_left(if self.options.entrance.is_some() { 0 } else { after_suspect });
            (self.bootstrap, self.suspect) = (open_any(&known, &self.options)?, None);
        }
        attempt(self).inspect_err(|error| self.suspect = error.broken_address().map(str::to_owned))
    }

    /// The next attempt asks another broker, if there is one.
    pub(super) fn distrust(&mut self) {
        self.suspect = Some(self.bootstrap.sender.peer.address.clone());
    }

    fn repeating<T>(
        &mut self,
        may_pass: impl Fn(&ClientError) -> bool,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(error) if may_pass(&error) && started.elapsed() < self.patience => {
                    thread::sleep(RETRY_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }

    fn omitted(&self, name: &TopicName) -> ClientError {
        self.bootstrap.receiver.peer.protocol_error(format_args!("its reply omits topic {name}"))
    }
}

fn open_any(addresses: &[String], options: &ConnectOptions) -> Result<Connection, ClientError> {
    let mut failures = Vec::new();
    for address in addresses {
        match Connection::open(address, options) {
            Ok(connection) => return Ok(connection),
            Err(error) if addresses.len() == 1 => return Err(error),
            Err(error) => failures.push(error.to_string()),
        }
    }
    Err(ClientError::NoBroker(if failures.is_empty() {
        "no address is given".to_owned()
    } else {
        failures.join("; ")
    }))
}

fn leaderless(action: String) -> ClientError {
    ClientError::Refused { action, code: ErrorCode::LeaderNotAvailable, message: None }
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
