//! Notes when this process has joined the ISR of all its partitions for the first time.

use std::rc::Rc;
use std::time::Duration;

use super::ControlPlane;
use crate::cluster::metadata::{BrokerState, Image};
use crate::shard::NodeIdentity;

/// Each check may look at every partition, so not every image gets one.
const CHECK_PAUSE: Duration = Duration::from_millis(100);

impl ControlPlane {
    /// It stays true if a replica falls behind later.
    pub fn has_been_in_sync(&self) -> bool {
        self.has_been_in_sync.get()
    }

    pub(super) async fn watch_catch_up(self: Rc<Self>) {
        self.registered.wait().await;
        loop {
            let (version, image) = (self.published_version.get(), self.shard.router.borrow().image().clone());
            if self.is_in_every_isr(&image).await {
                return self.has_been_in_sync.set(true);
            }
            self.io.sleep(CHECK_PAUSE).await;
            self.version_changed.until(|| self.published_version.get() != version).await;
        }
    }

    async fn is_in_every_isr(&self, image: &Image) -> bool {
        let (NodeIdentity { node, incarnation }, mut pacer) = (self.shard.identity(), self.io.pacer());
        // Otherwise the ISRs may describe an earlier process.
        if !image
            .broker(node)
            .is_some_and(|it| it.incarnation == incarnation && it.state != BrokerState::Fenced)
        {
            return false;
        }
        for topic in image.topics() {
            if topic.partitions.iter().any(|state| state.is_out_of_sync(node)) {
                return false;
            }
            pacer.pace().await;
        }
        true
    }
}
