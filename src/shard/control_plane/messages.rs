//! Serving what the shards' [`ControlClient`](crate::shard::ControlClient)s send.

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
                ControlMessage::Submit(request, reply) => {
                    self.reply_later(reply, async move { control.submit(&request).await });
                }
                ControlMessage::NewProducerId(reply) => {
                    self.reply_later(reply, async move { control.new_producer_id().await });
                }
                ControlMessage::DescribeQuorum(reply) => drop(reply.send(self.quorum_status())),
                ControlMessage::SuspectFullDisk => self.suspect_full_disk(),
                ControlMessage::ReserveMoveBytes(reply) => {
                    self.reply_later(reply, control.reserve_move_bytes())
                }
                ControlMessage::ReportMovedBytes { rate, copied_bytes } => {
                    self.move_throttle.settle(rate, copied_bytes);
                }
            }
            pacer.pace().await;
        }
    }

    /// `work` runs to its end even if the sender stops waiting.
    fn reply_later<T: 'static>(&self, reply: oneshot::Sender<T>, work: impl Future<Output = T> + 'static) {
        self.io.spawn("control request", async move { drop(reply.send(work.await)) });
    }

    fn quorum_status(&self) -> QuorumStatus {
        let (term, commit_index) = self.quorum.position();
        QuorumStatus {
            controller: self.known_controller(),
            term,
            commit_index,
            members: self.quorum.members(),
        }
    }

    async fn reserve_move_bytes(self: Rc<Self>) -> Option<u64> {
        // The shards' own image follows only once a move's replicas are open.
        let rate = || self.quorum.image().move_rate_of(self.shard.router.borrow().node_id());
        self.move_throttle.admit(&self.io, rate).await
    }
}
