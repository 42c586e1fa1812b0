//! Reads a request's body, within the shard's memory budget.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::server::stall_timeout::StallTimeout;
use crate::shard::{MemoryCharge, Shard};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("The body did not arrive in time.")]
    Late,
    #[error("The body has more than {0} bytes.")]
    TooLarge(usize),
    #[error(transparent)]
    Broken(#[from] hyper::Error),
}

pub async fn read(
    shard: &Shard,
    mut body: Incoming,
    max_bytes: usize,
) -> Result<(Bytes, MemoryCharge), BodyError> {
    let read = async {
        let (mut bytes, mut charge) = (Vec::new(), shard.budget.empty_charge());
        let mut stall_timeout = StallTimeout::new(shard);
        while bytes.len() as u64 + body.size_hint().lower() <= max_bytes as u64 {
            let next = stall_timeout.wait(body.frame().map(Ok)).await.map_err(|_| BodyError::Late)?;
            let Some(frame) = next else {
                charge.end_overdraft();
                return Ok((bytes.into(), charge));
            };
            bytes.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
            if bytes.capacity() > charge.permit.units() {
                shard.budget.grow_charge(&mut charge, bytes.capacity()).await;
            }
        }
        Err(BodyError::TooLarge(max_bytes))
    };
    shard.io.timeout(TIMEOUT, read).await.ok_or(BodyError::Late)?
}
