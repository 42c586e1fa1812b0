//! The direct API: each call is one operation, run on a shard.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{BoxFuture, Shared};

use super::{Call, TransactionalProducer};
use crate::client::Client;
use crate::protocol::types::{Error, PartitionOffset, Record};
use crate::server::LocalTransport;
use crate::server::operation::{Fetch, Fetched, JoinGroup, Membership, Metadata, NewTopic, Session};

pub(super) type Ended = Shared<BoxFuture<'static, Result<(), Error>>>;

/// Calls a broker in this process, with no socket.
///
/// The calls act on this node. In a cluster, one for a partition or a group that another node leads fails
/// with `NOT_LEADER_OR_FOLLOWER` or `NOT_COORDINATOR`.
#[derive(Clone)]
pub struct Handle {
    pub(crate) local_transport: LocalTransport,
    ended: Ended,
}

impl Handle {
    pub(super) fn new(local_transport: LocalTransport, ended: Ended) -> Self {
        Self { local_transport, ended }
    }

    pub(super) fn call<T, F>(&self, work: impl FnOnce(Rc<Session>) -> F + Send + 'static) -> Call<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + 'static,
    {
        let local_transport = self.local_transport.clone();
        Call::new(async move { local_transport.operate(work).await? })
    }

    /// Comes when the broker has stopped: an error if that was for a failure, such as that of its disk.
    pub fn stopped(&self) -> Call<()> {
        Call::new(self.ended.clone())
    }

    /// For producers and consumers that reach this node with no socket, and its cluster's other nodes over TCP.
    pub fn client(&self) -> Client {
        Client::direct(self.local_transport.clone())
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

    /// The nodes, and all topics.
    pub fn metadata(&self) -> Call<Metadata> {
        self.call(|session| async move { session.metadata(None).await })
    }

    /// Stores all of the records or none, and gives the first one's offset once every in-sync replica has them.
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

    /// Joins a consumer group, and gives this member's partitions once the group has rebalanced.
    /// They are shared out by range, as other Kafka clients do by default.
    pub fn join_group(&self, join: JoinGroup) -> Call<Membership> {
        self.call(|session| async move { session.join_group(join).await })
    }

    /// Keeps a membership alive. After `REBALANCE_IN_PROGRESS`, commit and join again with the member's id.
    pub fn heartbeat(&self, member: &Membership) -> Call<()> {
        let member = member.clone();
        self.call(|session| async move { session.heartbeat(&member).await })
    }

    /// Gives up a membership, so that the others need not wait for its session to end.
    pub fn leave_group(&self, member: &Membership) -> Call<()> {
        let member = member.clone();
        self.call(|session| async move { session.leave_group(&member).await })
    }

    /// Stores the next offsets to read, durably. A member of an old generation is refused.
    pub fn commit_offsets(
        &self,
        member: &Membership,
        offsets: impl IntoIterator<Item = PartitionOffset>,
    ) -> Call<()> {
        let (member, offsets) = (member.clone(), Vec::from_iter(offsets));
        self.call(|session| async move { session.commit_offsets(&member, &offsets).await })
    }

    /// All of a group's offsets, once no open transaction may replace them.
    pub fn committed_offsets(&self, group: impl Into<String>) -> Call<Vec<PartitionOffset>> {
        let group = group.into();
        self.call(|session| async move { session.committed_offsets(&group).await })
    }

    /// Becomes the one producer of a transactional id: its predecessor is fenced, and what that left open
    /// is aborted. So is a transaction of its own that lasts longer than `timeout`.
    pub fn transactional_producer(
        &self,
        id: impl Into<String>,
        timeout: Duration,
    ) -> Call<TransactionalProducer> {
        let (id, handle) = (id.into(), self.clone());
        self.call(move |session| async move {
            Ok(TransactionalProducer::new(handle, session.init_transactions(id, timeout).await?))
        })
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ApiVersionsRequest;

    use crate::client::{ConnectOptions, Connection};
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
        let mut connection = Connection::open(&format!("{IN_PROCESS}:0"), &options).unwrap();
        let pending: Vec<_> =
            (0..50).map(|_| connection.sender.send(&ApiVersionsRequest::default()).unwrap()).collect();
        for each in pending {
            assert_eq!(connection.receiver.receive(each).unwrap().error_code, 0);
        }
    }
}
