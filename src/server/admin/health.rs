//! Whether the process is sound, and whether clients should be sent to it. Each answer has its grounds in words.

use std::rc::Rc;
use std::time::Duration;

use crate::api::Services;
use crate::cluster::metadata::BrokerState;
use crate::shard::{ControlPlane, DiskFault, Replica, Shard, Sharded};

const SHARD_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Starting,
    Serving,
    Stopping,
}

/// A no means that a restart may help. Waiting for other nodes is no cause for one.
pub async fn is_alive(services: &Rc<Services>, control: &ControlPlane) -> Result<String, String> {
    control.quorum().health().map_err(|_| "the metadata log has failed")?;
    match services.shard.io.timeout(SHARD_PATIENCE, services.ask_all(|_| async {})).await {
        Some(Ok(_)) => Ok("ok".to_owned()),
        Some(Err(gone)) => Err(gone.to_string()),
        None => Err(format!("a shard has not answered for {SHARD_PATIENCE:?}")),
    }
}

pub async fn is_ready(
    services: &Rc<Services>,
    control: &ControlPlane,
    stage: Stage,
) -> Result<String, String> {
    is_alive(services, control).await?;
    judge(
        &services.shard,
        control,
        stage,
        &services.replicas.list_replicas().await.map_err(|gone| gone.to_string())?,
    )
}

/// A node with some replicas in trouble is ready: the others serve, and a full disk is mended by requests.
pub fn judge(
    shard: &Shard,
    control: &ControlPlane,
    stage: Stage,
    replicas: &[Replica],
) -> Result<String, String> {
    let state = shard.router.borrow().image().broker(shard.identity().node).map(|own| own.state);
    let offline = replicas.iter().filter(|replica| !replica.is_in_service).count();
    let full = replicas.iter().filter(|replica| replica.is_out_of_room).count();
    // With nobody to hand over to, a full node must stay within reach of the requests that make room.
    let has_stand_in = state == Some(BrokerState::Degraded)
        && shard.router.borrow().image().brokers().any(|broker| broker.is_active());
    if let Some(fault) = control.disk_fault().filter(|&it| it != DiskFault::Full || has_stand_in) {
        return Err(fault.to_string());
    }
    let cause = match stage {
        Stage::Starting => "starting: it opens its partitions, or waits for a majority of the voters",
        Stage::Stopping => "stopping",
        Stage::Serving if !control.is_in_contact() => "no controller has answered for a whole session",
        Stage::Serving if !matches!(state, Some(BrokerState::Active | BrokerState::Degraded)) => {
            "the controller has fenced this node"
        }
        Stage::Serving if offline > 0 && offline == replicas.len() => "every replica on this node is offline",
        Stage::Serving if offline + full == 0 => return Ok("ready".to_owned()),
        Stage::Serving => {
            return Ok(format!(
                "ready, but {offline} replica(s) are offline and {full} have no room on the disk"
            ));
        }
    };
    Err(cause.to_owned())
}
