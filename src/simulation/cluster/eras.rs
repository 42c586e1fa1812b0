//! Ends and begins the eras of the history as the cluster changes, and plays the operator who forces an unclean
//! election once a partition's only copy is lost.

use std::rc::Rc;
use std::time::Duration;

use super::SimCluster;
use crate::cluster::metadata::{Image, PartitionState};
use crate::protocol::types::PartitionKey;
use crate::simulation::client::admin::{elect_leaders_request, partition_state, spawn_admin_task};
use crate::simulation::client::context::SimClients;
use crate::simulation::history::EraEnd;
use crate::simulation::plan::TopicPartition;

/// Longer than the longest pause of a node plus the time that it then spends trying to reach the controller.
const UNCLEAN_ELECTION_TIMEOUT: Duration = Duration::from_secs(20);

/// Forces an unclean election for each partition whose only copy was wiped. Begins a partition's next era once every
/// running node has seen the end of the previous one.
pub fn update_eras(cluster: &SimCluster) {
    let clients = &cluster.clients;
    for (partition, key, state) in cluster.checked_partitions().filter(|_| cluster.has_wiped) {
        let may_be_lost = clients.plan.copies(partition.topic) == 1
            && clients.plan.topic(partition.topic).is_some_and(|topic| topic.is_plain());
        if may_be_lost && state.is_lost() {
            force_unclean_election(clients, partition, key, state);
        }
    }
    let endings: Vec<_> = clients.history.borrow().endings.iter().map(|(it, (how, _))| (*it, *how)).collect();
    for (partition, ending) in endings {
        let is_past = |image: &Image| match ending {
            // A node may lack the topic because it has yet to learn of its creation.
            EraEnd::Deleted(id) => image.was_deleted(id),
            EraEnd::UncleanElectionRequested => false,
            EraEnd::UncleanElectionDone(id, epoch) => {
                image.topic_by_id(id).is_none_or(|it| it.partitions[partition.index].leader_epoch > epoch)
            }
        };
        let mut shards = cluster.brokers.iter().flat_map(|broker| broker.shards());
        if is_past(&clients.image.borrow())
            && shards.all(|replicas| is_past(replicas.shard.router.borrow().image()))
        {
            tracing::info!("{partition} begins a new era after {ending:?}");
            clients.history.borrow_mut().begin_era(partition);
        }
    }
}

fn force_unclean_election(
    clients: &Rc<SimClients>,
    partition: TopicPartition,
    key: PartitionKey,
    state: &PartitionState,
) {
    clients.history.borrow_mut().end_era(partition, EraEnd::UncleanElectionRequested);
    let epoch = state.leader_epoch;
    spawn_admin_task(clients, async move |clients| {
        clients.io.sleep(clients.random_millis(0..1000)).await;
        tracing::info!("the operator forces an unclean election for {partition}");
        while partition_state(clients, partition).is_some_and(|state| state.leader_epoch == epoch) {
            // Wait for the response, because a delayed request could cause a second unclean election.
            if let Some(mut connection) = clients.connect(clients.any_node()).await {
                connection.timeout = UNCLEAN_ELECTION_TIMEOUT;
                connection.call(1, &elect_leaders_request(partition, true)).await;
            }
            clients.back_off().await;
        }
        clients.history.borrow_mut().end_era(partition, EraEnd::UncleanElectionDone(key.topic, epoch));
    });
}
