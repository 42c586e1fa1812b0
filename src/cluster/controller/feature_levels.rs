//! Raising the feature level, once every node has announced that it can run at a higher one.

use std::collections::BTreeMap;

use super::draft::MetadataDraft;
use super::{Controller, ControllerError, ControllerRequest};
use crate::cluster::metadata::{Broker, BrokerState, Image, MetadataCommand};
use crate::protocol::types::{ErrorCode, FeatureLevelRange, NodeId};

/// The feature levels that each node's process has announced to this controller. Heartbeats repeat them, so
/// they are not stored.
pub type AnnouncedLevels = BTreeMap<NodeId, (u128, FeatureLevelRange)>;

/// A node's levels are recorded before its registration is committed, and must outlast other nodes' requests.
const MAX_UNREGISTERED_NODES: usize = 1024;

impl Controller {
    /// Records the feature levels that the request's sender supports. Call this before [`Self::handle`].
    pub fn record_supported_levels(
        &mut self,
        image: &Image,
        request: &ControllerRequest,
        levels: FeatureLevelRange,
    ) -> Result<(), ControllerError> {
        let Some((node, incarnation)) = request.session() else { return Ok(()) };
        let (FeatureLevelRange { min, max }, level) = (levels, image.feature_level());
        if !levels.contains(level) {
            let message = format!(
                "the cluster is at feature level {level}, and node {node} runs a ringlane that supports only levels {min} to {max}"
            );
            return Err(ControllerError::new(ErrorCode::UnsupportedVersion, message));
        }
        if self.announced.len() > image.brokers().count() + MAX_UNREGISTERED_NODES {
            self.announced.retain(|node, _| image.broker(*node).is_some());
        }
        self.announced.insert(node, (incarnation, levels));
        Ok(())
    }
}

impl MetadataDraft<'_> {
    /// A node that is down or stopping blocks the raise, since it may come back with any release.
    pub fn raise_feature_level(&mut self, announced: &AnnouncedLevels) {
        let highest_of = |broker: &Broker| {
            let (incarnation, levels) = announced.get(&broker.id)?;
            let runs = !matches!(broker.state, BrokerState::Fenced | BrokerState::Stopping);
            (runs && *incarnation == broker.incarnation).then_some(levels.max)
        };
        if let Some(level) = self.image.brokers().map(highest_of).min().flatten()
            && level > self.image.feature_level()
            && self.image.voters().iter().all(|voter| self.image.broker(*voter).is_some())
        {
            self.push(MetadataCommand::RaiseFeatureLevel(level));
            // Unclean elections may have been waiting for this level.
            self.reconcile_all();
        }
    }
}
