//! A connection to whichever broker answers, and the rules for trying again.
//!
//! The requests that a `Cluster` makes are in a file for each subject.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::InitProducerIdRequest;

use super::{Client, ClientError, ConnectOptions, Connection};
use crate::protocol::types::{ErrorCode, NodeId, ProducerId};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);
const WATCHFUL_TIMEOUT: Duration = Duration::from_secs(5);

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
    pub(super) brokers: Vec<String>,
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

    /// A fresh identity for an idempotent producer.
    pub fn init_producer(&mut self) -> Result<ProducerIdentity, ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.reconnecting(|cluster| {
            let reply = cluster.bootstrap.call(&request)?;
            ClientError::check(reply.error_code, None, || "asking for a producer id".to_owned())?;
            Ok(ProducerIdentity { id: ProducerId(reply.producer_id.0), epoch: reply.producer_epoch })
        })
    }

    /// The one result of a request about one thing.
    pub(super) fn sole<T>(&self, results: Vec<T>) -> Result<T, ClientError> {
        let omitted = || self.bootstrap.receiver.peer.protocol_error("its reply has no result");
        results.into_iter().next().ok_or_else(omitted)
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
            known.rotate_left(if self.options.local_transport.is_some() { 0 } else { after_suspect });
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

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') && !host.starts_with('[') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
