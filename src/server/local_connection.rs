//! A Kafka connection over channels, for a client in this process.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};

use super::close_reason::CloseReason;
use super::connection::{self, RequestSource, ResponseSink};
use super::stall_timeout::StallTimeout;
use crate::api::{ClientInfo, ConnectionContext, Services};
use crate::protocol::wire::ResponseFrame;
use crate::runtime::io::mpsc;
use crate::shard::{MemoryCharge, Shard};

/// An in-process connection that carries Kafka frames without their size prefixes. Each direction buffers one
/// frame besides the one being sent.
pub struct LocalConnection {
    pub requests: mpsc::Sender<Bytes>,
    /// Each response comes as the chunks of a vectored write.
    pub responses: mpsc::Receiver<Vec<Bytes>>,
}

impl LocalConnection {
    /// Holds `token` for as long as the connection is served.
    pub(super) fn open(services: Rc<Services>, client: Rc<ClientInfo>, token: Option<Arc<()>>) -> Self {
        let ((requests, request_receiver), (response_sender, responses)) =
            (mpsc::channel(0), mpsc::channel(0));
        services.shard.io.clone().spawn("direct connection", async move {
            let (shard, ctx) = (&services.shard, ConnectionContext::new(services.clone(), client));
            let mut source = ChannelSource { shard, frames: request_receiver, next: None };
            connection::serve(&ctx, None, None, &mut source, ChannelSink { shard, frames: response_sender })
                .await;
            drop(token);
        });
        Self { requests, responses }
    }
}

struct ChannelSource<'a> {
    shard: &'a Shard,
    frames: mpsc::Receiver<Bytes>,
    next: Option<Bytes>,
}

impl RequestSource for ChannelSource<'_> {
    async fn wait_for_frame(&mut self) -> Result<(), CloseReason> {
        if self.next.is_none() {
            self.next = Some(self.frames.next().await.ok_or(CloseReason::ByPeer)?);
        }
        Ok(())
    }

    async fn read_frame(
        &mut self,
        _is_only_request: bool,
        _pre_auth_limit: Option<usize>,
    ) -> Result<(Bytes, MemoryCharge), CloseReason> {
        let (frame, limit) = (self.next.take().expect("it has begun"), self.shard.config.request_max_bytes);
        if frame.len() > limit {
            return Err(CloseReason::FrameSize {
                announced: frame.len().try_into().unwrap_or(i32::MAX),
                limit,
            });
        }
        let mut charge = self.shard.budget.empty_charge();
        self.shard.budget.grow_charge(&mut charge, frame.len()).await;
        Ok((frame, charge))
    }
}

struct ChannelSink<'a> {
    shard: &'a Shard,
    frames: mpsc::Sender<Vec<Bytes>>,
}

impl ResponseSink for ChannelSink<'_> {
    const HAS_BUFFER: bool = false;

    async fn write(&mut self, frames: Vec<ResponseFrame>) -> Result<(), CloseReason> {
        let mut stall_timeout = StallTimeout::new(self.shard);
        for frame in frames {
            stall_timeout
                .wait(async {
                    self.frames.feed(frame.into_chunks_without_size()).await.map_err(std::io::Error::other)
                })
                .await?;
        }
        Ok(())
    }
}
