//! Handles the messages that the shards send through their [`ControlClient`](crate::shard::ControlClient).

use std::rc::Rc;

use futures::StreamExt;

use super::ControlPlane;
use crate::runtime::io::oneshot;
use crate::shard::control_client::{ControlMailbox, ControlMessage, QuorumStatus};

impl ControlPlane {
    pub(super) async fn serve_messages(self: Rc<Self>, mut mailbox: ControlMailbox) {
        let mut pacer = self.io.pacer();
        while let Some(message) = mailbox.0.next().await {
            let control = self.clone();
            match message {
                ControlMessage::Submit(request, sender) => {
                    self.respond_later(sender, async move { control.submit(&request).await });
                }
                ControlMessage::NewProducerId(sender) => {
                    self.respond_later(sender, async move { control.new_producer_id().await });
                }
                ControlMessage::DescribeQuorum(sender) => drop(sender.send(self.quorum_status())),
                ControlMessage::SuspectFullDisk => self.suspect_full_disk(),
                ControlMessage::ReserveReassignmentBytes(sender) => {
                    self.respond_later(sender, control.reserve_reassignment_bytes())
                }
                ControlMessage::ReportReassignmentBytes { rate, copied_bytes } => {
                    self.reassignment_throttle.adjust(rate, copied_bytes);
                }
            }
            pacer.pace().await;
        }
    }

    /// `work` runs to its end even if the sender stops waiting.
    fn respond_later<T: 'static>(&self, sender: oneshot::Sender<T>, work: impl Future<Output = T> + 'static) {
        self.io.spawn("control request", async move { drop(sender.send(work.await)) });
    }

    fn quorum_status(&self) -> QuorumStatus {
        let (term, commit_index) = self.quorum.term_and_commit_index();
        QuorumStatus {
            controller: self.known_controller(),
            term,
            commit_index,
            members: self.quorum.members(),
        }
    }

    async fn reserve_reassignment_bytes(self: Rc<Self>) -> Option<u64> {
        // The rate comes from the quorum's image, since the shards' copy may lag behind it.
        let rate = || self.quorum.image().reassignment_rate_of(self.shard.router.borrow().node_id());
        self.reassignment_throttle.admit(&self.io, rate).await
    }
}
