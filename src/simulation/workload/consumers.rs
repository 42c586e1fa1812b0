//! Consumers of the plain topics, which report every batch that they receive to the history.

use std::pin::pin;
use std::rc::Rc;

use futures::future::select;

use crate::protocol::record::batches;
use crate::protocol::types::Offset;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::fetcher::PartitionFetcher;
use crate::simulation::client::requests::check_error_code;
use crate::simulation::history::{DATA_LOST, EraId, Observer};
use crate::simulation::plan::TopicPartition;

/// Follows the partition during the run, and reads it again from the start at the end.
pub async fn consume(clients: Rc<SimClients>, partition: TopicPartition) {
    let follow = async {
        loop {
            read(&clients, partition, |_| false).await;
        }
    };
    select(pin!(follow), pin!(clients.reading_back.wait())).await;
    let end = || clients.history.borrow().era(partition).expect("the operator has finished").end();
    read(&clients, partition, |position| position >= end()).await;
    clients.running_consumers.update(|count| count - 1);
}

/// Reads from the start of the partition until `is_done` is true or the era ends.
async fn read(clients: &SimClients, partition: TopicPartition, is_done: impl Fn(Offset) -> bool) {
    let era = Some(clients.await_era(partition).await);
    let (mut fetcher, mut position) = (PartitionFetcher::new(clients, partition), Offset(0));
    while clients.era(partition) == era {
        fetcher.rack = clients.one_in(3).then(|| clients.any_node());
        // A new leader must not report an end offset below what the previous leader served.
        if let Some(end) = fetcher.end_offset().await.filter(|_| clients.era(partition) == era) {
            assert!(end >= position, "{DATA_LOST}: {partition} ends at {end}, and was read to {position}");
        }
        while !is_done(position)
            && let Some(next) = fetch_and_observe(&mut fetcher, era, position).await
        {
            position = next;
        }
        if is_done(position) {
            return;
        }
        clients.back_off().await;
    }
}

async fn fetch_and_observe(
    fetcher: &mut PartitionFetcher<'_>,
    era: Option<EraId>,
    mut position: Offset,
) -> Option<Offset> {
    let (clients, partition) = (fetcher.clients, fetcher.partition);
    let response = fetcher.fetch(position, clients.choose(&[2000, 1 << 20])).await?;
    let mut history = clients.history.borrow_mut();
    let era = history.unchanged_era(partition, era)?;
    if response.error_code != 0 && position < era.start {
        return Some(era.start);
    }
    check_error_code(response.error_code, partition, "a fetch")?;
    for (header, bytes) in batches(response.records.as_ref().unwrap()).map(Result::unwrap) {
        header.check_crc(bytes).unwrap();
        era.observe_next(position, &header, Observer::Consumer);
        position = header.next_offset();
    }
    Some(position)
}
