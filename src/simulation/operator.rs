//! What an operator asks of the cluster, and when a partition's next era may begin.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    ElectLeadersRequest,
};

use super::client::{Clients, name};
use super::cluster::Cluster;
use super::history::Ending;
use super::locator::Locator;
use super::plan::{DELETE_RETENTION, TopicPartition, TopicPlan};
use super::producer::Producer;
use super::{table, workload};
use crate::cluster::metadata::{Image, PartitionState};
use crate::protocol::types::{NodeId, PartitionKey};

/// Longer than any node is paused, and then tries to reach the controller.
const UNCLEAN_PATIENCE: Duration = Duration::from_secs(20);

pub fn state_of(clients: &Clients, partition: TopicPartition) -> Option<PartitionState> {
    clients.image.borrow().topic(partition.topic).map(|topic| topic.partitions[partition.index].clone())
}

/// The run does not end before it has.
fn spawn(clients: &Rc<Clients>, task: impl AsyncFnOnce(&Rc<Clients>) + 'static) {
    clients.operators.update(|count| count + 1);
    let clients = clients.clone();
    clients.io.clone().spawn("operator", async move {
        task(&clients).await;
        clients.operators.update(|count| count - 1);
    });
}

pub fn creation(topics: impl Iterator<Item = TopicPlan>) -> CreateTopicsRequest {
    let wanted = |topic: TopicPlan| {
        let mut settings =
            Vec::from_iter(topic.min_in_sync.map(|it| ("min.insync.replicas", it.to_string())));
        if topic.name == table::TOPIC {
            settings.extend([
                ("cleanup.policy", "compact".to_owned()),
                ("delete.retention.ms", DELETE_RETENTION.as_millis().to_string()),
                ("min.cleanable.dirty.ratio", "0.01".to_owned()),
                ("segment.bytes", "500".to_owned()),
            ]);
        }
        let setting = |(key, value): (&'static str, String)| {
            CreatableTopicConfig::default().with_name(key.into()).with_value(Some(value.into()))
        };
        CreatableTopic::default()
            .with_name(name(topic.name))
            .with_num_partitions(topic.partitions as i32)
            .with_replication_factor(topic.replicas as i16)
            .with_configs(settings.into_iter().map(setting).collect())
    };
    CreateTopicsRequest::default().with_topics(topics.map(wanted).collect())
}

pub fn create_later(clients: &Rc<Clients>, topic: TopicPlan, delay: Duration) {
    spawn(clients, async move |clients| {
        clients.io.sleep(delay).await;
        topic.partitions().for_each(|partition| clients.history.borrow_mut().begin_era(partition));
        create(clients, topic).await;
    });
}

/// An application writes to the topic as soon as it is told that it exists.
async fn create(clients: &Rc<Clients>, topic: TopicPlan) {
    let (producer, request) = (Producer::start(clients).await, creation([topic].into_iter()));
    while clients.image.borrow().topic(topic.name).is_none() {
        let made = |reply: kafka_protocol::messages::CreateTopicsResponse| {
            (reply.topics[0].error_code == 0).then_some(())
        };
        if producer.locator.ask(clients, 4, &request, made).await.is_some() {
            return workload::burst(clients, producer, &Vec::from_iter(topic.partitions())).await;
        }
        clients.back_off().await;
    }
}

/// Unless the topic is missing, or between two eras.
pub fn delete_and_create(clients: &Rc<Clients>, topic: TopicPlan) {
    let Some(id) = clients.image.borrow().topic(topic.name).map(|it| it.id) else { return };
    if topic.partitions().any(|partition| clients.era(partition).is_none()) {
        return;
    }
    topic.partitions().for_each(|it| clients.history.borrow_mut().end_era(it, Ending::Deleted(id)));
    spawn(clients, async move |clients| {
        // By its id, so that a request that is held up cannot delete its successor.
        let doomed = DeleteTopicState::default().with_name(None).with_topic_id(id.0);
        let request = DeleteTopicsRequest::default().with_topics(vec![doomed]).with_timeout_ms(1000);
        while clients.image.borrow().topic_by_id(id).is_some() {
            clients.ask_any(6, &request).await;
            clients.back_off().await;
        }
        create(clients, topic).await;
    });
}

pub fn delete_records(clients: &Rc<Clients>, partition: TopicPartition) {
    let Some(before) = clients.history.borrow_mut().allow_deletion(partition) else { return };
    let wanted =
        DeleteRecordsPartition::default().with_partition_index(partition.index as i32).with_offset(before.0);
    let wanted = DeleteRecordsTopic::default().with_name(name(partition.topic)).with_partitions(vec![wanted]);
    let (request, clients) = (DeleteRecordsRequest::default().with_topics(vec![wanted]), clients.clone());
    clients.io.clone().spawn("operator", async move {
        Locator::new(&clients).find_leader(&clients, partition).await.0.call(1, &request).await;
    });
}

/// Starts a move, or with no target cancels one, if the request gets through.
pub async fn reassign(clients: &Clients, partition: TopicPartition, target: Option<&[NodeId]>) {
    let wanted = ReassignablePartition::default()
        .with_partition_index(partition.index as i32)
        .with_replicas(target.map(|nodes| nodes.iter().map(|node| node.0.into()).collect()));
    let wanted = ReassignableTopic::default().with_name(name(partition.topic)).with_partitions(vec![wanted]);
    clients.ask_any(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![wanted])).await;
}

fn election(partition: TopicPartition, is_unclean: bool) -> ElectLeadersRequest {
    let wanted = TopicPartitions::default()
        .with_topic(name(partition.topic))
        .with_partitions(vec![partition.index as i32]);
    ElectLeadersRequest::default()
        .with_election_type(is_unclean.into())
        .with_topic_partitions(Some(vec![wanted]))
}

pub async fn make_leader(clients: &Clients, partition: TopicPartition, node: NodeId) {
    while let Some(mut state) = state_of(clients, partition)
        && (state.leader, state.replicas[0]) != (Some(node), node)
    {
        state.replicas.sort_by_key(|each| *each != node);
        reassign(clients, partition, Some(&state.replicas)).await;
        clients.ask_any(1, &election(partition, false)).await;
        clients.io.sleep(Duration::from_millis(100)).await;
    }
}

/// Gives up what a wipe has left without a copy, and begins each era that every running node is ready for.
pub fn attend(cluster: &Cluster) {
    let clients = &cluster.clients;
    for (partition, key, state) in cluster.judged_partitions().filter(|_| cluster.has_wiped) {
        let may_be_lost = clients.plan.copies(partition.topic) == 1
            && clients.plan.topic(partition.topic).is_some_and(|topic| topic.is_plain());
        if may_be_lost && state.is_lost() {
            give_up(clients, partition, key, state);
        }
    }
    let endings: Vec<_> = clients.history.borrow().endings.iter().map(|(it, (how, _))| (*it, *how)).collect();
    for (partition, ending) in endings {
        let is_past = |image: &Image| match ending {
            Ending::Deleted(id) => image.topic_by_id(id).is_none(),
            Ending::GivingUp => false,
            Ending::GivenUp(id, epoch) => {
                image.topic_by_id(id).is_none_or(|it| it.partitions[partition.index].leader_epoch > epoch)
            }
        };
        let mut shards = cluster.members.iter().flat_map(|member| member.shards());
        if is_past(&clients.image.borrow())
            && shards.all(|replicas| is_past(replicas.shard.router.borrow().image()))
        {
            tracing::info!("{partition} begins a new era after {ending:?}");
            clients.history.borrow_mut().begin_era(partition);
        }
    }
}

fn give_up(clients: &Rc<Clients>, partition: TopicPartition, key: PartitionKey, state: &PartitionState) {
    clients.history.borrow_mut().end_era(partition, Ending::GivingUp);
    let epoch = state.leader_epoch;
    spawn(clients, async move |clients| {
        clients.io.sleep(clients.millis(0..1000)).await;
        tracing::info!("the operator gives {partition} up");
        while state_of(clients, partition).is_some_and(|state| state.leader_epoch == epoch) {
            // It waits for the answer, lest a request that is held up should cause a second unclean election.
            if let Some(mut connection) = clients.connect(clients.any_node()).await {
                connection.patience = UNCLEAN_PATIENCE;
                connection.call(1, &election(partition, true)).await;
            }
            clients.back_off().await;
        }
        clients.history.borrow_mut().end_era(partition, Ending::GivenUp(key.topic, epoch));
    });
}
