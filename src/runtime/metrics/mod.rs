//! What a shard counts and times. It alone writes its figures, and copies them out when asked.

mod exposition;
mod histogram;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

pub use exposition::{Exposition, Kind};
pub use histogram::{BOUNDS_SECONDS, Histogram};

/// A timer that is later than this shows that something held the shard up.
const STALL: Duration = Duration::from_millis(100);

macro_rules! counters {
    ($($variant:ident $name:literal $help:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter {
            $($variant,)*
        }

        /// Each with its name and its help.
        pub const COUNTERS: &[(Counter, &str, &str)] = &[$((Counter::$variant, $name, $help),)*];
    };
}

counters! {
    ProducedBytes "produced_bytes_total" "Bytes of valid batches that producers sent.",
    ProducedRecords "produced_records_total" "Records in those batches.",
    FetchedBytes "fetched_bytes_total" "Bytes of batches that went to consumers.",
    ReceivedBytes "received_bytes_total" "Bytes of clients' requests.",
    SentBytes "sent_bytes_total" "Bytes of replies to clients.",
    DiskWrittenBytes "disk_written_bytes_total" "Bytes written to files, with their padding.",
    DiskReadBytes "disk_read_bytes_total" "Bytes read from files.",
    CacheHits "cache_hits_total" "Runs of batches that were read from the cache of recent writes.",
    CacheMisses "cache_misses_total" "Runs of batches that came from the disk.",
    CrossShardMessages "cross_shard_messages_total" "Jobs sent to another shard.",
    Stalls "shard_stalls_total" "Times that a timer fired more than 100 ms late.",
    OpenedConnections "connections_opened_total" "Client connections that were taken.",
    ClosedConnections "connections_closed_total" "Client connections that have ended.",
    DroppedConnections "connections_dropped_total" "Connections closed for their client's fault.",
    RefusedConnections "connections_refused_total" "Connections turned away by a limit.",
    AcceptErrors "accept_errors_total" "Times that accepting a connection failed.",
    FailedLogins "failed_logins_total" "Failed logins and TLS handshakes.",
    Denials "authorization_denials_total" "Uses of a resource that the ACLs refused.",
    ThrottledRequests "throttled_requests_total" "Requests that went over a quota.",
}

#[derive(Clone, Default)]
pub struct Tally {
    counts: [u64; COUNTERS.len()],
    /// By API key.
    pub requests: BTreeMap<i16, Histogram>,
    pub syncs: Histogram,
    pub timer_delays: Histogram,
}

impl Tally {
    pub fn count(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }

    pub fn sum<'a>(tallies: impl Iterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        for tally in tallies {
            sum.counts.iter_mut().zip(tally.counts).for_each(|(sum, count)| *sum += count);
            tally.requests.iter().for_each(|(api, times)| sum.requests.entry(*api).or_default().merge(times));
            sum.syncs.merge(&tally.syncs);
            sum.timer_delays.merge(&tally.timer_delays);
        }
        sum
    }
}

#[derive(Default)]
pub struct Metrics(RefCell<Tally>);

impl Metrics {
    pub fn add(&self, counter: Counter, amount: usize) {
        self.0.borrow_mut().counts[counter as usize] += amount as u64;
    }

    /// Counts one event. Gives the count for the first, second, fourth and so on, so that a flood stays readable.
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

    pub fn tally(&self) -> Tally {
        self.0.borrow().clone()
    }
}
