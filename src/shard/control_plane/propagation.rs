//! Holds back the response to a change of settings, ACLs, users or quotas until every active broker acts on it.
//!
//! Each heartbeat says which image its node has published. The wait ends after a session timeout, by which time a
//! node without the change has lost its session lease, or before the request would time out.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use super::ControlPlane;
use super::submit::SUBMIT_TIMEOUT;
use crate::cluster::metadata::Broker;
use crate::protocol::types::NodeId;

#[derive(Default)]
pub(super) struct Propagation {
    /// The last published image that had such a change. A heartbeat follows it at once.
    pub changed_version: Cell<u64>,
    /// On the controller: what each other node has published.
    reported: RefCell<BTreeMap<NodeId, u64>>,
}

impl ControlPlane {
    /// `version` is `None` from a release that does not report it, and which is therefore not waited for.
    pub(super) fn record_published(&self, node: NodeId, version: Option<u64>) {
        let version = version.unwrap_or(u64::MAX);
        if self.quorum.image().broker(node).is_some()
            && self.propagation.reported.borrow_mut().insert(node, version) != Some(version)
        {
            self.version_changed.raise();
        }
    }

    pub(super) async fn await_propagation(&self, version: u64) {
        let has_published = |broker: &Broker| match broker.id == self.quorum.node_id() {
            true => self.published_version.get() >= Some(version),
            false => self.propagation.reported.borrow().get(&broker.id) >= Some(&version),
        };
        let is_everywhere =
            || self.quorum.image().data_brokers().filter(|it| it.is_active()).all(has_published);
        self.io
            .timeout(
                self.session_timeout().min(SUBMIT_TIMEOUT / 2),
                self.version_changed.until(is_everywhere),
            )
            .await;
    }
}
