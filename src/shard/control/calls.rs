//! One attempt to put a request to the controller, wherever it runs.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;

use super::service::Answer;
use super::{Control, unless};
use crate::config::HostPort;
use crate::controller::{Refused, Reply, Request};
use crate::io::Semaphore;
use crate::metadata::MetadataError;
use crate::peer::{Hello, Link, Purpose};
use crate::types::NodeId;

const MAX_LINKS: usize = 4;
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error("no controller is elected, which takes a majority of the voters")]
    NoController,
    #[error("the controller, node {0}, cannot be reached: {1}")]
    Unreachable(NodeId, String),
    /// The only one after which the request may have taken effect.
    #[error("the controller, node {0}, did not say whether the request took effect")]
    Unanswered(NodeId),
}

/// Links to the controller. Each carries one request at a time.
pub(super) struct Links {
    turns: Semaphore,
    idle: RefCell<Vec<(NodeId, Link)>>,
}

impl Default for Links {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_LINKS), idle: RefCell::default() }
    }
}

impl Links {
    fn take_idle(&self, to: NodeId) -> Option<Link> {
        let mut idle = self.idle.borrow_mut();
        // An idle link has something to read only if it was closed.
        idle.retain(|(node, link)| *node == to && link.receive::<Answer>().now_or_never().is_none());
        idle.pop().map(|(_, link)| link)
    }
}

/// The controller's verdict, and the version of the image that shows it.
pub(super) type Verdict = (Result<Reply, Refused>, u64);

fn verdict_of(controller: NodeId, answer: Option<Answer>) -> Result<Verdict, CallError> {
    match answer {
        Some(Answer::Decided { result, version }) => Ok((result, version)),
        Some(Answer::NotController) => Err(CallError::NoController),
        Some(Answer::Unknown) | None => Err(CallError::Unanswered(controller)),
    }
}

impl Control {
    pub(super) async fn call(
        self: &Rc<Self>,
        links: &Links,
        request: &Request,
        patience: Duration,
    ) -> Result<Verdict, CallError> {
        let (needed, current) = (request.level(), self.feature_level());
        if needed > current {
            return Ok((Err(MetadataError::LevelTooLow { needed, current }.into()), 0));
        }
        // Until this node has learnt the cluster's id, the controller would take it for a stranger.
        let has_joined = self.quorum.image().cluster_id().is_some();
        let (leader, address) = self.quorum.leader().filter(|_| has_joined).ok_or(CallError::NoController)?;
        let answer = match address {
            _ if leader == self.quorum.node_id() => {
                self.io.timeout(patience, self.answer(request.clone(), self.announced.levels)).await
            }
            Some(address) => {
                let is_replaced = || self.quorum.leader().is_some_and(|(now, _)| now != leader);
                let calling = self.io.timeout(patience, self.call_remote(links, leader, &address, request));
                unless(self.quorum.changed.until(is_replaced), calling).await.flatten().transpose()?
            }
            None => return Err(CallError::Unreachable(leader, "its address is not known yet".to_owned())),
        };
        verdict_of(leader, answer)
    }

    /// For a controller that may have been replaced while it waits for its disk, and so cannot learn by whom.
    pub(super) async fn call_other_voters(
        &self,
        links: &Links,
        request: &Request,
        patience: Duration,
    ) -> Result<Verdict, CallError> {
        let call = |(node, address)| async move {
            let answer = self.io.timeout(patience, self.call_remote(links, node, &address, request)).await;
            verdict_of(node, answer.transpose()?)
        };
        let calls: Vec<_> = self.quorum.other_voters().into_iter().map(call).map(Box::pin).collect();
        if calls.is_empty() {
            return Err(CallError::NoController);
        }
        select_ok(calls).await.map(|(verdict, _)| verdict)
    }

    async fn call_remote(
        &self,
        links: &Links,
        leader: NodeId,
        address: &HostPort,
        request: &Request,
    ) -> Result<Answer, CallError> {
        let _turn = links.turns.acquire(1).await;
        let link = match links.take_idle(leader) {
            Some(link) => link,
            None => self.connect(address).await.map_err(|cause| CallError::Unreachable(leader, cause))?,
        };
        // As the payload, which a controller of any level can pass over.
        let levels = postcard::to_stdvec(&self.announced.levels).expect("these are two numbers");
        link.send(request, vec![levels.into()]).await.map_err(|_| CallError::Unanswered(leader))?;
        let (answer, level) = link.receive().await.map_err(|_| CallError::Unanswered(leader))?;
        self.told_level.update(|told| told.max(postcard::from_bytes(&level).unwrap_or_default()));
        self.last_answer.set(Some((leader, self.io.now())));
        links.idle.borrow_mut().push((leader, link));
        Ok(answer)
    }

    async fn connect(&self, address: &HostPort) -> Result<Link, String> {
        let hello =
            Hello { cluster_id: self.cluster_id(), node: self.quorum.node_id(), purpose: Purpose::Control };
        match self
            .io
            .timeout(CONNECT_PATIENCE, Link::connect(&self.io, &self.shard().trust(), address, hello))
            .await
        {
            Some(connected) => connected.map_err(|error| format!("{address}: {error}")),
            None => Err(format!("{address} is silent")),
        }
    }
}
