//! The in-process API: each call runs one operation on a shard.

use std::ops::Range;
use std::rc::Rc;

use futures::future::{BoxFuture, Shared};

use super::Call;
use crate::client::Client;
use crate::protocol::types::{Error, PartitionOffset, Record};
use crate::server::LocalTransport;
use crate::server::operation::{Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, OperationSession};

pub(super) type StopResult = Shared<BoxFuture<'static, Result<(), Error>>>;

/// Calls a broker in this process, without a socket.
///
/// Calls are not forwarded to other nodes. In a cluster, a call fails with `NOT_LEADER_OR_FOLLOWER` or
/// `NOT_COORDINATOR` if another node leads its partition or coordinates its group.
#[derive(Clone)]
pub struct Handle {
    pub(crate) local_transport: LocalTransport,
    ended: StopResult,
}

impl Handle {
    pub(super) fn new(local_transport: LocalTransport, ended: StopResult) -> Self {
        Self { local_transport, ended }
    }

    pub(super) fn call<T, F>(&self, work: impl FnOnce(Rc<OperationSession>) -> F + Send + 'static) -> Call<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + 'static,
    {
        let local_transport = self.local_transport.clone();
        Call::new(async move { local_transport.run_operation(work).await? })
    }

    /// Completes when the broker has stopped. Returns an error if a failure, such as a disk error, stopped
    /// it.
    pub fn stopped(&self) -> Call<()> {
        Call::new(self.ended.clone())
    }

    /// Returns a client for building producers and consumers. It reaches this node without a socket, and the
    /// cluster's other nodes over TCP.
    pub fn client(&self) -> Client {
        Client::in_process(self.local_transport.clone())
    }

    /// Creates a topic, which is ready for use on return.
    pub fn create_topic(&self, topic: NewTopic) -> Call<()> {
        self.call(|session| async move { session.create_topic(topic).await })
    }

    /// Deletes a topic with its records and its committed offsets.
    pub fn delete_topic(&self, name: impl Into<String>) -> Call<()> {
        let name = name.into();
        self.call(|session| async move { session.delete_topic(&name).await })
    }

    /// Describes the cluster's nodes and all topics.
    pub fn metadata(&self) -> Call<Metadata> {
        self.call(|session| async move { session.metadata(None).await })
    }

    /// Appends the records atomically. Returns the first record's offset once every in-sync replica has them
    /// all.
    pub fn produce(
        &self,
        topic: impl Into<String>,
        partition: i32,
        records: impl IntoIterator<Item = Record>,
    ) -> Call<i64> {
        let (topic, records) = (topic.into(), records.into_iter().collect());
        self.call(move |session| async move { session.produce(&topic, partition, records).await })
    }

    /// Reads one partition, as `read_committed` unless the fetch says otherwise.
    pub fn fetch(&self, fetch: Fetch) -> Call<Fetched> {
        self.call(|session| async move { session.fetch(fetch).await })
    }

    /// The offsets that a partition holds, from the start of its log to its high watermark.
    pub fn offsets(&self, topic: impl Into<String>, partition: i32) -> Call<Range<i64>> {
        let topic = topic.into();
        self.call(move |session| async move { session.offsets(&topic, partition).await })
    }

    /// Joins a consumer group, and returns this member's partitions once the group has rebalanced. It uses
    /// the range assignor, which is the default of other Kafka clients.
    pub fn join_group(&self, join: JoinGroup) -> Call<Membership> {
        self.call(|session| async move { session.join_group(join).await })
    }

    /// Keeps a membership alive. If this fails with `REBALANCE_IN_PROGRESS`, commit offsets and then rejoin
    /// with the same member ID.
    pub fn heartbeat(&self, member: &Membership) -> Call<()> {
        let member = member.clone();
        self.call(|session| async move { session.heartbeat(&member).await })
    }

    /// Leaves the group, so that the other members need not wait for this one's session to time out.
    pub fn leave_group(&self, member: &Membership) -> Call<()> {
        let member = member.clone();
        self.call(|session| async move { session.leave_group(&member).await })
    }

    /// Durably commits the next offsets to read. It fails if the member's generation is out of date.
    pub fn commit_offsets(
        &self,
        member: &Membership,
        offsets: impl IntoIterator<Item = PartitionOffset>,
    ) -> Call<()> {
        let (member, offsets) = (member.clone(), Vec::from_iter(offsets));
        self.call(|session| async move { session.commit_offsets(&member, &offsets).await })
    }

    /// Returns all of a group's committed offsets. It waits for any open transaction that could change them.
    pub fn committed_offsets(&self, group: impl Into<String>) -> Call<Vec<PartitionOffset>> {
        let group = group.into();
        self.call(|session| async move { session.committed_offsets(&group).await })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiVersionsRequest;

    use crate::client::{BrokerConnection, ConnectOptions};
    use crate::embed::Broker;
    use crate::server::IN_PROCESS;

    #[test]
    fn a_direct_client_may_send_many_requests_before_it_reads() {
        let dir = tempfile::tempdir().unwrap();
        let broker = Broker::builder(&dir).start().wait().unwrap();
        let options = ConnectOptions {
            local_transport: Some(broker.handle().local_transport.clone()),
            ..Default::default()
        };
        let mut connection = BrokerConnection::open(&format!("{IN_PROCESS}:0"), &options).unwrap();
        let pending: Vec<_> =
            (0..50).map(|_| connection.sender.send(&ApiVersionsRequest::default()).unwrap()).collect();
        for each in pending {
            assert_eq!(connection.receiver.receive(each).unwrap().error_code, 0);
        }
    }
}
