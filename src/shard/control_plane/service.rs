//! The controller at work on the node that leads Raft: decide, propose, answer, one request at a time.

use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ControlPlane;
use crate::cluster::controller::{Controller, Refused, Reply, Request};
use crate::cluster::metadata::{Command, Image};
use crate::cluster::peer::Link;
use crate::cluster::quorum::QuorumError;
use crate::protocol::types::{ErrorCode, LevelRange};
use crate::runtime::io::{Access, Instant, oneshot};

const TICK: Duration = Duration::from_millis(100);
/// A node without a peer port has nobody to watch.
const LONE_TICK: Duration = Duration::from_secs(1);
/// A link whose other end has vanished is never closed from there.
const IDLE_LINK: Duration = Duration::from_secs(120);
const PROBE_FILE: &str = ".room";
const PROBE_BYTES: u64 = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    /// An image of `version` shows the result, or the grounds for the refusal.
    Decided { result: Result<Reply, Refused>, version: u64 },
    /// Nothing was done.
    NotController,
    /// The request may yet take effect.
    Unknown,
}

impl ControlPlane {
    /// Answers another node's requests until it goes away.
    pub async fn serve_requests(self: &Rc<Self>, link: Link) {
        while let Some(Ok((request, levels))) = self.io.timeout(IDLE_LINK, link.receive()).await {
            let levels = postcard::from_bytes(&levels).unwrap_or_default();
            #[cfg(test)]
            self.io.perhaps_repeat({
                let (control, request) = (self.clone(), Request::clone(&request));
                async move { drop(control.answer(request, levels).await) }
            });
            let answer = self.answer(request, levels).await;
            let level = postcard::to_stdvec(&self.feature_level()).expect("this is a number");
            let sent = self.io.timeout(IDLE_LINK, link.send(&answer, vec![level.into()])).await;
            if !matches!(sent, Some(Ok(()))) {
                return;
            }
        }
    }

    pub(super) async fn answer(self: &Rc<Self>, request: Request, levels: LevelRange) -> Answer {
        match self.with_controller(|controller, image, _| controller.note_levels(image, &request, levels)) {
            None => return Answer::NotController,
            Some(Err(refused)) => return self.decided(Err(refused)),
            Some(Ok(())) => {}
        }
        // A heartbeat that changes nothing must not wait for the disk, or a busy controller would fence.
        if matches!(request, Request::Heartbeat { .. } | Request::DegradedHeartbeat { .. }) {
            let handle = |controller: &mut Controller, image: &Image, now| {
                (controller.handle(image, request.clone(), now), controller.is_fencing(&request))
            };
            match self.with_controller(handle) {
                None => return Answer::NotController,
                // The session is renewed, but the answer would be a lease, which a successor might not honour.
                Some(_) if self.quorum.confirmed_at().is_none() => return Answer::NotController,
                Some((Err(refused), _)) => return self.decided(Err(refused)),
                Some((Ok((commands, _)), _)) if !commands.is_empty() => {}
                // Nor would a fencing that is being committed.
                Some((Ok(_), true)) => return Answer::NotController,
                Some((Ok((_, reply)), false)) => return self.decided(Ok(reply)),
            }
        }
        let _place =
            if request.is_administrative() { Some(self.administering.acquire(1).await) } else { None };
        let creates = matches!(request, Request::CreateTopic { .. } | Request::GrowTopic { .. });
        // Before the turn, so that fencing does not wait for a disk that is busy with folders.
        let lacks_room = creates && !self.has_room_for_folders().await;
        let (control, turn) = (self.clone(), self.deciding.acquire(1).await);
        let (answer, answered) = oneshot::channel();
        // In a task of its own, since the turn must last until the proposal ends even if the caller gives up.
        self.spawn("decision", async move {
            drop(answer.send(control.decide(request, lacks_room).await));
            drop(turn);
        });
        answered.await.unwrap_or(Answer::Unknown)
    }

    async fn decide(&self, request: Request, lacks_room: bool) -> Answer {
        let creates = matches!(request, Request::CreateTopic { .. } | Request::GrowTopic { .. });
        // What may free space lives off the metadata log's reserve.
        let lacks_room = lacks_room || creates && !self.quorum.has_room().await;
        let (commands, reply) =
            match self.with_controller(|controller, image, now| controller.handle(image, request, now)) {
                None => return Answer::NotController,
                Some(Err(refused)) => return self.decided(Err(refused)),
                Some(Ok(decision)) => decision,
            };
        if lacks_room && !commands.is_empty() {
            return self.decided(Err(Refused::new(
                ErrorCode::KafkaStorageError,
                "the controller has no room on its disk, or no file descriptor to spare",
            )));
        }
        match self.propose(commands).await {
            Ok(()) => self.decided(Ok(reply)),
            Err(QuorumError::NotLeader) => Answer::NotController,
            Err(QuorumError::Unknown) => Answer::Unknown,
            Err(error) => self.decided(Err(Refused::new(error.code(), error))),
        }
    }

    /// Folders are made once their topic exists, which is too late to refuse it.
    async fn has_room_for_folders(&self) -> bool {
        let path = self.config.data_dir.join(PROBE_FILE);
        let probe = async { self.io.create(&path, Access::Buffered).await?.allocate(0, PROBE_BYTES).await };
        let is_full = probe.await.is_err_and(|error| error.is_exhaustion());
        // One that stays behind is used again the next time.
        drop(self.io.remove(&path).await);
        !is_full
    }

    pub(super) async fn tick_for_ever(self: Rc<Self>) {
        let period = if self.announced.peer.is_some() { TICK } else { LONE_TICK };
        loop {
            self.quorum.changed.until(|| self.quorum.leading_term().is_some()).await;
            let turn = self.deciding.acquire(1).await;
            let commands = self.with_controller(Controller::tick).unwrap_or_default();
            // What does not get through is decided again at the next tick.
            drop(self.propose(commands).await);
            drop(turn);
            self.io.sleep(period).await;
        }
    }

    /// `None` unless this node leads.
    fn with_controller<T>(&self, work: impl FnOnce(&mut Controller, &Image, Instant) -> T) -> Option<T> {
        let term = self.quorum.leading_term()?;
        let (mut current, image, now) = (self.controller.borrow_mut(), self.quorum.image(), self.io.now());
        current.take_if(|(elected_in, _)| *elected_in != term);
        let (_, controller) = current.get_or_insert_with(|| (term, self.take_office(term, &image, now)));
        Some(work(controller, &image, now))
    }

    fn take_office(&self, term: u64, image: &Image, now: Instant) -> Controller {
        if self.announced.peer.is_some() {
            tracing::info!("this node is the controller, in term {term}");
        }
        let mut controller = Controller::new(self.config.clone(), image, now);
        #[cfg(test)]
        {
            controller.planted_bug = self.shard.planted_bug;
        }
        if let Some((previous, heard_at)) = self.last_answer.take() {
            let most = self.session_timeout().saturating_sub(self.successors_grace());
            controller.presume_silent_since(previous, now - most.min(now - heard_at));
        }
        controller
    }

    /// How long a new controller gives the one before to say that it is alive after all.
    pub(super) fn successors_grace(&self) -> Duration {
        Duration::from_millis(2 * self.config.broker_heartbeat_interval_ms).min(self.session_timeout())
    }

    async fn propose(&self, commands: Vec<Command>) -> Result<(), QuorumError> {
        if commands.is_empty() {
            return Ok(());
        }
        let before = self.quorum.image().feature_level();
        self.quorum.propose(commands).await?;
        let level = self.quorum.image().feature_level();
        if level > before && self.announced.peer.is_some() {
            tracing::info!("the cluster is now at feature level {level}");
        }
        Ok(())
    }

    fn decided(&self, result: Result<Reply, Refused>) -> Answer {
        Answer::Decided { result, version: self.quorum.image().version() }
    }
}
