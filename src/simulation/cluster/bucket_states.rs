//! Remembers what the bucket held under each manifest, so that restore points can be checked after they have expired.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::protocol::types::Offset;
use crate::runtime::io::sim::SimBucket;
use crate::simulation::history::{EraId, History};
use crate::storage::bucket::parse_manifest_name;

pub type Objects = BTreeMap<String, Bytes>;

pub struct BucketState {
    pub last_manifest: Option<u64>,
    /// As late as possible, so after whatever was deleted under that manifest.
    pub objects: Objects,
    /// What had been committed by then.
    pub ends: BTreeMap<EraId, Offset>,
}

#[derive(Default)]
pub struct BucketStates {
    pub all: Vec<BucketState>,
    request_count: usize,
}

impl BucketStates {
    pub fn update(&mut self, bucket: &SimBucket, history: &History) {
        if self.request_count == bucket.request_count.get() {
            return;
        }
        self.request_count = bucket.request_count.get();
        let objects = bucket.objects.borrow().clone();
        let last_manifest = objects.keys().filter_map(|name| parse_manifest_name(name)).max();
        let ends = history.eras().map(|era| (era.id, era.end())).collect();
        self.all.pop_if(|last| last.last_manifest == last_manifest);
        self.all.push(BucketState { last_manifest, objects, ends });
    }
}
