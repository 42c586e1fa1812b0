//! The liveness (`/healthz`) and readiness (`/readyz`) checks. Each result comes with its reason as text.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use crate::api::Services;
use crate::cluster::metadata::BrokerState;
use crate::protocol::types::PartitionKey;
use crate::shard::{ControlPlane, DiskFault, ReplicaStatus, Shard, Sharded};

const SHARD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Serving,
    Stopping,
}

/// An error means that a restart may help. A node that is waiting for other nodes is therefore alive.
pub async fn is_alive(services: &Rc<Services>, control: &ControlPlane) -> Result<String, String> {
    control.quorum().health().map_err(|_| "the metadata log has failed")?;
    match services.shard.io.timeout(SHARD_TIMEOUT, services.ask_all(|_| async {})).await {
        Some(Ok(_)) => Ok("ok".to_owned()),
        Some(Err(gone)) => Err(gone.to_string()),
        None => Err(format!("a shard has not answered for {SHARD_TIMEOUT:?}")),
    }
}

pub async fn is_ready(
    services: &Rc<Services>,
    control: &ControlPlane,
    stage: Stage,
) -> Result<String, String> {
    is_alive(services, control).await?;
    readiness(
        &services.shard,
        control,
        stage,
        &services.replicas.list_replicas().await.map_err(|gone| gone.to_string())?,
    )
}

/// A node stays ready if only some of its replicas have failed: the others still serve, and a full disk is
/// fixed by client requests, such as deletions.
pub fn readiness(
    shard: &Shard,
    control: &ControlPlane,
    stage: Stage,
    replicas: &[ReplicaStatus],
) -> Result<String, String> {
    let state = shard.router.borrow().image().broker(shard.identity().node).map(|own| own.state);
    let offline = replicas.iter().filter(|replica| !replica.is_in_service).count();
    let full = replicas.iter().filter(|replica| replica.is_out_of_space).count();
    // If no other broker can take over, a node with a full disk must stay reachable for the requests that
    // free space.
    let has_other_broker = state == Some(BrokerState::Degraded)
        && shard.router.borrow().image().data_brokers().any(|broker| broker.is_active());
    if let Some(fault) = control.disk_fault().filter(|&it| it != DiskFault::Full || has_other_broker) {
        return Err(fault.to_string());
    }
    let cause = match stage {
        Stage::Starting => "starting: it opens its partitions, or waits for a majority of the voters",
        Stage::Stopping => "stopping",
        Stage::Serving if !control.is_in_contact_with_controller() => {
            "no controller has answered within the broker session timeout"
        }
        Stage::Serving if !matches!(state, Some(BrokerState::Active | BrokerState::Degraded)) => {
            "the controller has fenced this node"
        }
        Stage::Serving if !control.has_been_in_sync() && has_records_to_copy(shard, replicas) => {
            "catching up: it has yet to copy what it missed, so do not stop another node"
        }
        Stage::Serving if offline > 0 && offline == replicas.len() => "every replica on this node is offline",
        Stage::Serving if offline + full == 0 => return Ok("ready".to_owned()),
        Stage::Serving => {
            return Ok(format!(
                "ready, but {offline} replica(s) are offline and {full} are out of disk space"
            ));
        }
    };
    Err(cause.to_owned())
}

/// A replica that is offline, or has no leader to copy from, is not waited for.
fn has_records_to_copy(shard: &Shard, replicas: &[ReplicaStatus]) -> bool {
    let (image, node) = (shard.router.borrow().image().clone(), shard.identity().node);
    let offline = BTreeSet::from_iter(replicas.iter().filter(|it| !it.is_in_service).map(|it| it.key));
    image.topics().any(|topic| {
        topic.partitions.iter().zip(0..).any(|(state, index)| {
            state.is_out_of_sync(node)
                && state.leader.is_some()
                && !offline.contains(&PartitionKey { topic: topic.id, index })
        })
    })
}
