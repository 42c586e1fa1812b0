//! A bucket that all simulated nodes share. It can be slow, refuse requests, lose answers and write late.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use rand::Rng;

use super::Process;
use crate::runtime::io::bucket::{BucketError, BucketErrorKind, BucketRequest, NamePages, PAGE_NAMES};
use crate::runtime::io::{Backend, Io};

#[derive(Clone, Copy, Debug, Default)]
pub struct BucketFaults {
    pub longest_delay: Duration,
    /// The request fails without effect.
    pub refusal_probability: f64,
    /// The request fails, and takes effect within `longest_lateness`, even if its process has ended by then.
    pub lost_answer_probability: f64,
    pub longest_lateness: Duration,
}

#[derive(Default)]
pub struct SimBucket {
    pub objects: RefCell<BTreeMap<String, Bytes>>,
    pub faults: Cell<BucketFaults>,
    pub request_count: Cell<usize>,
}

impl SimBucket {
    fn apply(&self, request: BucketRequest) -> Result<Bytes, BucketError> {
        let mut objects = self.objects.borrow_mut();
        match request {
            BucketRequest::Put { name, is_exclusive: true, .. } if objects.contains_key(&name) => {
                return Err(BucketError::new(BucketErrorKind::Exists, name));
            }
            BucketRequest::Put { name, chunks, .. } => drop(objects.insert(name, chunks.concat().into())),
            BucketRequest::Delete(names) => names.iter().for_each(|name| drop(objects.remove(name))),
            BucketRequest::Get { name, range } => {
                let missing =
                    || BucketError::new(BucketErrorKind::NotFound, format!("the bucket lacks {name}"));
                let object = objects.get(&name).ok_or_else(missing)?;
                return Ok(
                    range.map_or(object.clone(), |it| object.slice(it.start as usize..it.end as usize))
                );
            }
        }
        Ok(Bytes::new())
    }
}

/// One direction of a request.
async fn travel(io: &Io) -> &Process {
    let Backend::Sim(process) = &io.0.backend else { unreachable!("only a simulation has this bucket") };
    let longest = process.bucket.faults.get().longest_delay;
    let delay = process.world.short_delay() + longest.mul_f64(process.world.rng().random::<f64>().powi(4));
    io.sleep(delay).await;
    process
}

async fn arrive(io: &Io) -> Result<&Process, BucketError> {
    let process = travel(io).await;
    process.bucket.request_count.update(|count| count + 1);
    let is_refused = process.world.rng().random_bool(process.bucket.faults.get().refusal_probability);
    if is_refused { Err(BucketError::other("the bucket refuses")) } else { Ok(process) }
}

impl Io {
    pub(in crate::runtime::io) async fn send_to_simulated_bucket(
        &self,
        request: BucketRequest,
    ) -> Result<Bytes, BucketError> {
        let Process { bucket, world, network, .. } = arrive(self).await?;
        let faults = bucket.faults.get();
        if world.rng().random_bool(faults.lost_answer_probability) {
            let (bucket, lateness) =
                (bucket.clone(), faults.longest_lateness.mul_f64(world.rng().random::<f64>().powi(3)));
            world.after(network.process, lateness, move || drop(bucket.apply(request)));
            return Err(BucketError::other("the bucket's answer was lost"));
        }
        let outcome = bucket.apply(request);
        travel(self).await;
        outcome
    }

    pub(in crate::runtime::io) fn list_simulated_bucket(
        &self,
        folder: &'static str,
        after: Option<String>,
    ) -> NamePages {
        let next = move |(io, after, is_over): (Io, Option<String>, bool)| async move {
            if is_over {
                return Ok(None);
            }
            let objects = &arrive(&io).await?.bucket.objects;
            let is_listed = |name: &&String| name.starts_with(folder) && Some(*name) > after.as_ref();
            let names = Vec::from_iter(objects.borrow().keys().filter(is_listed).take(PAGE_NAMES).cloned());
            travel(&io).await;
            let state = (io, names.last().cloned(), names.len() < PAGE_NAMES);
            Ok(Some((names, state)))
        };
        stream::try_unfold((self.clone(), after, false), next).boxed_local()
    }
}
