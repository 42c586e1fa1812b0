//! [`ClusterClient`]: a connection to any reachable broker, with retries and failover to the other brokers.
//!
//! Its requests are in the other files of this directory and in `admin`.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::InitProducerIdRequest;

use crate::client::network::address::in_process_address;
use crate::client::{BrokerConnection, Client, ClientError, ConnectOptions};
use crate::protocol::types::{ErrorCode, NodeId, ProducerId};

pub(in crate::client) const RETRY_BACKOFF: Duration = Duration::from_millis(25);
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct ProducerIdentity {
    pub id: ProducerId,
    pub epoch: i16,
}

pub struct ClusterClient {
    pub(in crate::client) bootstrap: BrokerConnection,
    pub(in crate::client) options: ConnectOptions,
    /// The last group asked about, with its coordinator.
    pub(in crate::client) coordinator: Option<(String, NodeId, BrokerConnection)>,
    /// The addresses to fail over to: the bootstrap list, and the brokers in the latest metadata.
    seeds: Vec<String>,
    pub(in crate::client) brokers: Vec<String>,
    /// The broker whose connection failed. The next attempt reconnects, and tries this broker last.
    failed_broker: Option<String>,
    /// How long a request is retried.
    retry_timeout: Duration,
}

impl Client {
    pub(crate) fn connect(&self) -> Result<ClusterClient, ClientError> {
        ClusterClient::connect(&self.bootstrap, self.options.clone())
    }
}

impl ClusterClient {
    /// `bootstrap` is a comma-separated list of addresses. The first that responds is used.
    pub fn connect(bootstrap: &str, options: ConnectOptions) -> Result<Self, ClientError> {
        let seeds: Vec<_> =
            bootstrap.split(',').map(str::trim).filter(|seed| !seed.is_empty()).map(str::to_owned).collect();
        let (bootstrap, retry_timeout) = (open_any(&seeds, &options)?, options.timeout);
        Ok(Self {
            bootstrap,
            options,
            coordinator: None,
            seeds,
            brokers: Vec::new(),
            failed_broker: None,
            retry_timeout,
        })
    }

    /// Connects with a short timeout, so that a producer or consumer soon fails over from an unresponsive
    /// broker.
    pub(in crate::client) fn connect_with_fast_failover(client: &Client) -> Result<Self, ClientError> {
        let retry_timeout = client.options.timeout;
        let options =
            ConnectOptions { timeout: retry_timeout.min(FAILOVER_TIMEOUT), ..client.options.clone() };
        Ok(Self { retry_timeout, ..Self::connect(&client.bootstrap, options)? })
    }

    /// A client with the same options, whose requests go to the broker at `address`.
    pub fn connect_to(&self, address: &str) -> Result<Self, ClientError> {
        Self::connect(address, self.options.clone())
    }

    /// Opens a further connection, to one of a topic's leaders.
    pub fn open(&self, address: &str) -> Result<BrokerConnection, ClientError> {
        BrokerConnection::open(address, &self.options)
    }

    /// A fresh identity for an idempotent producer.
    pub fn init_producer_id(&mut self) -> Result<ProducerIdentity, ClientError> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.reconnecting(|cluster| {
            let response = cluster.bootstrap.call(&request)?;
            ClientError::check(response.error_code, None, || "asking for a producer id".to_owned())?;
            Ok(ProducerIdentity { id: ProducerId(response.producer_id.0), epoch: response.producer_epoch })
        })
    }

    /// The only result in the response to a request about one resource.
    pub(in crate::client) fn single_result<T>(&self, results: Vec<T>) -> Result<T, ClientError> {
        let omitted = || self.bootstrap.protocol_error("its reply has no result");
        results.into_iter().next().ok_or_else(omitted)
    }

    /// Repeats `attempt` while the broker returns a retriable error code, up to the timeout.
    pub(in crate::client) fn retrying<T>(
        &mut self,
        attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        self.retry_while(|error| error.code().is_some_and(|code| code.is_retriable()), attempt)
    }

    /// Like [`Self::retrying`], but also reconnects, so it survives a broker's restart. It does not wait for
    /// an unknown topic to appear. `attempt` must be safe to repeat after a lost response.
    pub(in crate::client) fn reconnecting<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let is_retriable = |error: &ClientError| {
            error.is_retriable() && error.code() != Some(ErrorCode::UnknownTopicOrPartition)
        };
        self.retry_while(is_retriable, |cluster| cluster.attempt_once(&mut attempt))
    }

    /// Makes one attempt, after reconnecting if the previous attempt broke the connection.
    pub(in crate::client) fn attempt_once<T>(
        &mut self,
        attempt: impl FnOnce(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        if let Some(failed_broker) = &self.failed_broker {
            let mut seen = BTreeSet::new();
            let known = self.seeds.iter().chain(&self.brokers).filter(|address| seen.insert(*address));
            let mut known: Vec<_> = known.cloned().collect();
            let after_failed =
                known.iter().position(|address| address == failed_broker).map_or(0, |at| at + 1);
            known.rotate_left(if self.is_in_process_preferred_to(failed_broker) { 0 } else { after_failed });
            (self.bootstrap, self.failed_broker) = (open_any(&known, &self.options)?, None);
        }
        attempt(self).inspect_err(|error| self.failed_broker = error.broken_address().map(str::to_owned))
    }

    /// The next attempt asks another broker, if there is one.
    pub(in crate::client) fn switch_broker(&mut self) {
        self.failed_broker = Some(self.bootstrap.sender.peer.address.clone());
    }

    /// Goes back to the in-process broker, if the client has one and has had to ask another.
    pub(in crate::client) fn return_to_in_process_broker(&mut self) {
        if self.is_in_process_preferred_to(&self.bootstrap.sender.peer.address) {
            self.switch_broker();
        }
    }

    /// Only the in-process broker advertises the in-process address.
    fn is_in_process_preferred_to(&self, address: &str) -> bool {
        self.options.local_transport.is_some() && address != in_process_address()
    }

    fn retry_while<T>(
        &mut self,
        is_retriable: impl Fn(&ClientError) -> bool,
        mut attempt: impl FnMut(&mut Self) -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(error) if is_retriable(&error) && started.elapsed() < self.retry_timeout => {
                    thread::sleep(RETRY_BACKOFF);
                }
                outcome => return outcome,
            }
        }
    }
}

fn open_any(addresses: &[String], options: &ConnectOptions) -> Result<BrokerConnection, ClientError> {
    let mut failures = Vec::new();
    for address in addresses {
        match BrokerConnection::open(address, options) {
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
