//! Raising the feature level, once every node has announced that it can run at a higher one.

use std::collections::BTreeMap;

use super::draft::Draft;
use super::{Controller, Refused, Request};
use crate::cluster::metadata::{Broker, BrokerState, Command, Image};
use crate::protocol::types::{ErrorCode, LevelRange, NodeId};

/// What each node's process has announced to this controller. Heartbeats repeat it, so nothing is stored.
pub type Announced = BTreeMap<NodeId, (u128, LevelRange)>;

impl Controller {
    /// Call it before [`Self::handle`], with the levels of the request's sender.
    pub fn note_levels(
        &mut self,
        image: &Image,
        request: &Request,
        levels: LevelRange,
    ) -> Result<(), Refused> {
        let Some((node, incarnation)) = request.session() else { return Ok(()) };
        let (LevelRange { min, max }, level) = (levels, image.feature_level());
        if !levels.contains(level) {
            let message = format!(
                "the cluster is at feature level {level}, and node {node} runs a ringlane for levels {min} to {max}"
            );
            return Err(Refused::new(ErrorCode::UnsupportedVersion, message));
        }
        self.announced.retain(|node, _| image.broker(*node).is_some());
        self.announced.insert(node, (incarnation, levels));
        Ok(())
    }
}

impl Draft<'_> {
    /// A node that is down or stopping holds the level back, since it may return with any release.
    pub fn raise_feature_level(&mut self, announced: &Announced) {
        let highest_of = |broker: &Broker| {
            let (incarnation, levels) = announced.get(&broker.id)?;
            let runs = !matches!(broker.state, BrokerState::Fenced | BrokerState::Stopping);
            (runs && *incarnation == broker.incarnation).then_some(levels.max)
        };
        if let Some(level) = self.image.brokers().map(highest_of).min().flatten()
            && level > self.image.feature_level()
            && self.image.voters().iter().all(|voter| self.image.broker(*voter).is_some())
        {
            self.push(Command::RaiseFeatureLevel(level));
            // Elections may have waited for it.
            self.settle_all();
        }
    }
}
