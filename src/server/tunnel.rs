//! Carries the console's Kafka connections to other nodes over peer links, as the user who logged in here.
//!
//! The first message names the user. Each later one has a Kafka frame as its payload.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, Stream, StreamExt};

use super::local_connection::LocalConnection;
use crate::api::{ClientInfo, DelegatedUser, Services};
use crate::cluster::peer::{Link, LinkPurpose};
use crate::protocol::types::{Error, ErrorCode, FeatureLevel, NodeId};
use crate::runtime::io::{mpsc, unless};
use crate::shard::Shard;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn open(shard: &Rc<Shard>, node: NodeId, user: &DelegatedUser) -> Result<LocalConnection, Error> {
    let unreachable = |cause: String| Error::new(ErrorCode::NetworkException, cause);
    if shard.router.borrow().image().feature_level() < FeatureLevel::SECOND {
        return Err(unreachable("the console reaches other nodes once all of them are upgraded".to_owned()));
    }
    let to = shard.peer_destination(node, LinkPurpose::Console);
    let to = to.ok_or_else(|| unreachable(format!("node {node} has no peer address")))?;
    let connect = async {
        let link = Link::connect(&shard.io, &shard.peer_security(), &to).await?;
        link.send(user, Vec::new()).await.map(|()| link)
    };
    let link = shard.io.timeout(CONNECT_TIMEOUT, connect).await;
    let link =
        link.ok_or_else(|| unreachable(format!("node {node} did not answer within {CONNECT_TIMEOUT:?}")))?;
    let link = link.map_err(|error| unreachable(error.to_string()))?;
    let ((requests, outgoing), (incoming, responses)) = (mpsc::channel(0), mpsc::channel(0));
    let (shard, outgoing) = (shard.clone(), outgoing.map(|frame| vec![frame]));
    shard
        .io
        .clone()
        .spawn("tunnel", async move { relay(&shard, link, outgoing, incoming, |frame| vec![frame]).await });
    Ok(LocalConnection { requests, responses })
}

pub async fn serve(services: Rc<Services>, link: Link) {
    let shard = services.shard.clone();
    let Some(Ok((user, _))) = shard.io.timeout(CONNECT_TIMEOUT, link.receive()).await else { return };
    let client = ClientInfo::delegated(user, shard.identity().node);
    let LocalConnection { requests, responses } = LocalConnection::open(services, client, None);
    relay(&shard, link, responses, requests, |frame| frame).await;
}

/// Ends as soon as either side closes.
async fn relay<T>(
    shard: &Shard,
    link: Link,
    mut outgoing: impl Stream<Item = Vec<Bytes>> + Unpin,
    mut incoming: mpsc::Sender<T>,
    wrap: fn(Bytes) -> T,
) {
    let stall_timeout = Duration::from_millis(shard.config.connections_max_stall_ms);
    let send = async {
        while let Some(frame) = outgoing.next().await
            && let Some(Ok(())) = shard.io.timeout(stall_timeout, link.send(&(), frame)).await
        {}
    };
    let receive = async {
        while let Ok(((), frame)) = link.receive().await
            && incoming.feed(wrap(frame)).await.is_ok()
        {}
    };
    unless(shard.stopping.wait(), unless(send, receive)).await;
}
