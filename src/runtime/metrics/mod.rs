//! A shard's counters and histograms. Only the shard updates them, and it hands out copies on request.
//!
//! To add a counter, add a line to `counters!` below. `/metrics` then exports it.

mod exposition;
mod histogram;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

pub use exposition::{Exposition, MetricKind};
pub use histogram::{BOUNDS_SECONDS, Histogram};

/// A timer that fires later than this counts as a stall of the shard.
const STALL: Duration = Duration::from_millis(100);

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter {
            $($variant,)*
        }

        /// Every counter, with its metric name and help text.
        pub const COUNTERS: &[(Counter, &str, &str)] = &[$((Counter::$variant, $name, $help),)*];
    };
}

counters! {
    ProducedBytes "produced_bytes_total" "Bytes of valid batches that producers sent.",
    ProducedRecords "produced_records_total" "Records in valid batches that producers sent.",
    FetchedBytes "fetched_bytes_total" "Bytes of batches that went to consumers.",
    ReceivedBytes "received_bytes_total" "Bytes of clients' requests.",
    SentBytes "sent_bytes_total" "Bytes of responses to clients.",
    ZeroCopySends "zero_copy_sends_total" "Large writes to clients that the network card read without a copy.",
    ZeroCopyFallbacks "zero_copy_fallbacks_total" "Large writes to clients that the kernel copied although asked not to.",
    DiskWrittenBytes "disk_written_bytes_total" "Bytes written to files, with their padding.",
    DiskReadBytes "disk_read_bytes_total" "Bytes read from files.",
    CacheHits "cache_hits_total" "Runs of consecutive batches read from the cache of recent writes.",
    CacheMisses "cache_misses_total" "Runs of consecutive batches read from the disk.",
    CrossShardMessages "cross_shard_messages_total" "Jobs sent to another shard.",
    Stalls "shard_stalls_total" "Times that a timer fired more than 100 ms late.",
    OpenedConnections "connections_opened_total" "Client connections accepted.",
    ClosedConnections "connections_closed_total" "Client connections that have ended.",
    MovedConnections "connections_moved_total" "Times that a client connection moved to this shard from another.",
    DroppedConnections "connections_dropped_total" "Connections that the broker closed for an invalid request, a stall or failed authentication.",
    RefusedConnections "connections_refused_total" "Connections refused or evicted by a connection limit.",
    AcceptErrors "accept_errors_total" "Times that accepting a connection failed.",
    FailedLogins "failed_logins_total" "Failed authentications and TLS handshakes.",
    Denials "authorization_denials_total" "Operations that the ACLs denied.",
    ThrottledRequests "throttled_requests_total" "Requests that went over a quota.",
    ShareDeliveries "share_delivered_records_total" "Records that workers of share groups acquired, redeliveries included.",
    ShareAccepts "share_accepted_records_total" "Records that workers accepted.",
    ShareReleases "share_released_records_total" "Records that workers released, or held when their session ended.",
    ShareRejects "share_rejected_records_total" "Records that workers rejected.",
    ShareLockTimeouts "share_timed_out_records_total" "Records whose lock timed out.",
    ShareDiscards "share_discarded_records_total" "Records that were rejected or out of tries in a group without a dead-letter topic.",
    DeadLetters "share_dead_letters_total" "Records written to dead-letter topics.",
    BucketRequests "bucket_requests_total" "Requests to the bucket, without their retries.",
    BucketErrors "bucket_errors_total" "Requests to the bucket that failed.",
    BucketUploadedBytes "bucket_uploaded_bytes_total" "Bytes of segments and their indexes written to the bucket.",
    BucketDownloadedBytes "bucket_downloaded_bytes_total" "Bytes read from the bucket.",
    RegistryRequests "registry_requests_total" "Requests to the schema registry that this node took.",
    RegistryErrors "registry_errors_total" "Those of them that failed with a status of 500 or more.",
    SchemaRejections "schema_rejected_batches_total" "Batches refused because a record's schema is not registered for its topic.",
}

#[derive(Clone)]
pub struct MetricValues {
    counts: [u64; COUNTERS.len()],
    /// By API key.
    pub requests: BTreeMap<i16, Histogram>,
    pub syncs: Histogram,
    pub timer_delays: Histogram,
}

impl Default for MetricValues {
    fn default() -> Self {
        let (requests, syncs, timer_delays) = Default::default();
        Self { counts: [0; _], requests, syncs, timer_delays }
    }
}

impl MetricValues {
    pub fn count(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }

    pub fn sum<'a>(shards: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for values in shards {
            sum.counts.iter_mut().zip(values.counts).for_each(|(sum, count)| *sum += count);
            values
                .requests
                .iter()
                .for_each(|(api, times)| sum.requests.entry(*api).or_default().merge(times));
            sum.syncs.merge(&values.syncs);
            sum.timer_delays.merge(&values.timer_delays);
        }
        sum
    }
}

#[derive(Default)]
pub struct Metrics(RefCell<MetricValues>);

impl Metrics {
    pub fn add(&self, counter: Counter, amount: usize) {
        self.0.borrow_mut().counts[counter as usize] += amount as u64;
    }

    /// Counts one event. Returns the total only when it is a power of two, so that callers can rate-limit
    /// their logging.
    pub fn count_for_log(&self, counter: Counter) -> Option<u64> {
        self.add(counter, 1);
        Some(self.0.borrow().count(counter)).filter(|count| count.is_power_of_two())
    }

    pub fn time_request(&self, api: i16, took: Duration) {
        self.0.borrow_mut().requests.entry(api).or_default().observe(took);
    }

    pub fn time_sync(&self, took: Duration) {
        self.0.borrow_mut().syncs.observe(took);
    }

    pub fn time_timer_delay(&self, late_by: Duration) {
        self.0.borrow_mut().timer_delays.observe(late_by);
        self.add(Counter::Stalls, usize::from(late_by > STALL));
    }

    pub fn values(&self) -> MetricValues {
        self.0.borrow().clone()
    }
}
