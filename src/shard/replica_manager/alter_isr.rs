//! The leaders' periodic check of their followers and leases, and the AlterIsr request that shrinks or
//! expands their ISRs.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;
use crate::cluster::controller::ControllerRequest;

pub(super) const ISR_CHECK_INTERVAL: Duration = Duration::from_millis(200);

impl ReplicaManager {
    pub(super) async fn propose_isr_changes(self: Rc<Self>) {
        let (image, max_lag) = (
            self.shard.router.borrow().image().clone(),
            Duration::from_millis(self.shard.config.replica_lag_time_max_ms),
        );
        let live_epoch =
            |node| image.broker(node).filter(|broker| broker.is_active()).map(|broker| broker.epoch);
        let (mut changes, mut serves_again) = (Vec::new(), false);
        let mut lacks_space = self.log_manager.has_run_out_of_space.take();
        for (&key, partition) in self.partitions.borrow().iter() {
            serves_again |= partition.check_lease();
            lacks_space |= partition.log().is_ok_and(|log| log.is_out_of_space());
            changes.extend(partition.tick(key, max_lag, live_epoch));
        }
        if serves_again {
            self.shard.roles_changed.raise();
        }
        if lacks_space {
            drop(self.shard.control.suspect_full_disk().await);
        }
        if let Some(broker_epoch) =
            self.broker_epoch.get().filter(|_| !changes.is_empty() && !self.is_altering_isr.replace(true))
        {
            // This runs in its own task, so that writes still time out while the controller is unreachable.
            // The result arrives with the metadata, and changes that are still needed are requested again.
            self.shard.io.clone().spawn("ISR change", async move {
                let request =
                    ControllerRequest::AlterIsr { node: self.shard.identity().node, broker_epoch, changes };
                drop(self.shard.control.submit(request).await);
                self.is_altering_isr.set(false);
            });
        }
    }
}
