//! One worker. Like the stock clients, it gives up its jobs when its connection or their partition's leader changes.

use std::cell::RefCell;

use kafka_protocol::messages::share_fetch_request::{AcknowledgementBatch, FetchPartition, FetchTopic};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{GroupId, ShareFetchRequest, ShareGroupHeartbeatRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::checker::{Delivery, JobChecker};
use super::{GROUP, JOBS};
use crate::coordinator::group::JOIN_EPOCH;
use crate::coordinator::share::AcknowledgeType::{self, Accept, Reject, Release, Renew};
use crate::protocol::record::{Inflater, batches, records};
use crate::protocol::types::ErrorCode;
use crate::protocol::wire::ShareFetchV2;
use crate::runtime::io::Instant;
use crate::simulation::client::connection::SimConnection;
use crate::simulation::client::context::SimClients;
use crate::simulation::client::coordinator::CoordinatorClient;
use crate::simulation::client::metadata::MetadataCache;
use crate::simulation::client::requests::{check_error_code, topic_name};
use crate::simulation::plan::{JOBS_TOPIC, RECORD_LOCK, SHARE_SESSION};

const VERSION: i16 = 2;

struct Worker<'a> {
    clients: &'a SimClients,
    checker: &'a RefCell<JobChecker>,
    coordinator: CoordinatorClient<'a>,
    id: StrBytes,
    member_epoch: i32,
    /// The group keeps it until then, at least.
    member_until: Instant,
    topic: Uuid,
    session_epoch: i32,
    held: Vec<Delivery>,
    /// The locks of `held` last until then, at least.
    held_until: Instant,
}

pub async fn work(clients: &SimClients, checker: &RefCell<JobChecker>) {
    let (metadata, now) = (MetadataCache::new(clients), clients.io.now());
    let mut worker = Worker {
        clients,
        checker,
        coordinator: CoordinatorClient::of_group(clients, GROUP),
        id: StrBytes::default(),
        member_epoch: JOIN_EPOCH,
        member_until: now,
        topic: Uuid::nil(),
        session_epoch: 0,
        held: Vec::new(),
        held_until: now,
    };
    loop {
        if worker.id.is_empty() || clients.one_in(4) {
            (worker.id, worker.member_epoch, worker.member_until) =
                (clients.unique_timestamp().to_string().into(), JOIN_EPOCH, now);
        }
        worker.session_epoch = 0;
        worker.held.clear();
        let (mut leader, _) = metadata.find_leader(clients, JOBS).await;
        while worker.take_turn(&mut leader).await.is_some() {}
        // A worker that hangs keeps its connection, so only its locks' timeouts free its jobs.
        if !clients.winding_down.is_set() && clients.one_in(4) {
            clients.io.sleep(RECORD_LOCK + clients.random_millis(0..1000)).await;
        }
        drop(leader);
        clients.back_off().await;
    }
}

impl Worker<'_> {
    /// Works on the jobs that it holds, reports on them, and may fetch more. `None` ends the session.
    async fn take_turn(&mut self, leader: &mut SimConnection) -> Option<()> {
        let clients = self.clients;
        let is_unreliable = !clients.winding_down.is_set() && !self.held.is_empty();
        if is_unreliable {
            clients.io.sleep(clients.random_millis(0..clients.choose(&[20, 20, 500, 2500, 4000]))).await;
            (!clients.one_in(10)).then_some(())?;
        }
        let is_renewal = is_unreliable && clients.one_in(5);
        let fetches = !is_renewal && (self.held.is_empty() || clients.one_in(2));
        if self.member_until < clients.io.now() + RECORD_LOCK {
            self.heartbeat().await;
        }
        let choices = if is_renewal {
            &[Renew, Renew, Accept][..]
        } else {
            &[Accept, Accept, Accept, Release, Release, Reject]
        };
        let outcomes = Vec::from_iter(
            std::mem::take(&mut self.held).into_iter().map(|job| (job, clients.choose(choices))),
        );
        outcomes.iter().for_each(|&(job, kind)| self.checker.borrow_mut().note_sent(job, kind));
        let (request, sent_at) = (self.request(&outcomes, fetches, is_renewal), clients.io.now());
        leader.send(VERSION, &request).await?;
        (!is_unreliable || !clients.one_in(10)).then_some(())?;
        let mut response = leader.receive::<ShareFetchV2>(VERSION).await?.base;
        check_error_code(response.error_code, JOBS, "a share fetch")?;
        self.session_epoch += 1;

        let (now, mut checker) = (clients.io.now(), self.checker.borrow_mut());
        let data = response.responses.pop().and_then(|mut topic| topic.partitions.pop()).unwrap_or_default();
        outcomes.iter().for_each(|&(job, _)| checker.check_held(job, self.held_until.min(sent_at)));
        if data.acknowledge_error_code == 0 {
            outcomes.iter().for_each(|&(job, kind)| {
                checker.note_answer(job, kind, (sent_at, now), now < self.held_until)
            });
            self.held.extend(outcomes.iter().filter(|(_, kind)| *kind == Renew).map(|(job, _)| *job));
        } else if data.acknowledge_error_code != ErrorCode::InvalidRecordState.code()
            && data.acknowledge_error_code != ErrorCode::InvalidRequest.code()
        {
            check_error_code(data.acknowledge_error_code, JOBS, "an acknowledgement");
        }
        self.held_until = (sent_at + RECORD_LOCK).min(self.member_until);
        for (offset, count, timestamp) in acquired_in(&data) {
            let delivery = Delivery { offset, count, asked_at: sent_at, received_at: now };
            checker.note_delivery(
                delivery,
                (!clients.has_clock_jumped.get()).then(|| timestamp - clients.io.wall_ms()),
            );
            self.held.push(delivery);
        }
        let is_leader =
            data.acknowledge_error_code != ErrorCode::NotLeaderOrFollower.code() || !self.held.is_empty();
        check_error_code(data.error_code, JOBS, "a share fetch").filter(|()| is_leader)
    }

    async fn heartbeat(&mut self) {
        loop {
            let request = ShareGroupHeartbeatRequest::default()
                .with_group_id(GroupId(GROUP.into()))
                .with_member_id(self.id.clone())
                .with_member_epoch(self.member_epoch)
                .with_subscribed_topic_names(
                    (self.member_epoch == JOIN_EPOCH).then(|| vec![topic_name(JOBS_TOPIC)]),
                );
            let sent_at = self.clients.io.now();
            let response = self.coordinator.call(1, &request, |response| response.error_code).await;
            match ErrorCode::try_from_code(response.error_code) {
                None => {
                    self.topic = response.assignment.map_or(self.topic, |it| it.topic_partitions[0].topic_id);
                    (self.member_epoch, self.member_until) = (response.member_epoch, sent_at + SHARE_SESSION);
                    return;
                }
                Some(ErrorCode::UnknownMemberId) => self.member_epoch = JOIN_EPOCH,
                Some(error) => panic!("a worker is answered with {error:?}"),
            }
        }
    }

    fn request(
        &self,
        outcomes: &[(Delivery, AcknowledgeType)],
        fetches: bool,
        is_renewal: bool,
    ) -> ShareFetchV2 {
        let batches = outcomes.iter().map(|(job, kind)| {
            AcknowledgementBatch::default()
                .with_first_offset(job.offset)
                .with_last_offset(job.offset)
                .with_acknowledge_types(vec![*kind as i8])
        });
        let partition = FetchPartition::default().with_acknowledgement_batches(batches.collect());
        let mut request = ShareFetchRequest::default()
            .with_group_id(Some(GroupId(GROUP.into())))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(self.session_epoch)
            .with_max_bytes(0)
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic).with_partitions(vec![partition]),
            ]);
        if fetches {
            request = request
                .with_max_records(self.clients.choose(&[1, 3, 50]))
                .with_max_bytes(self.clients.choose(&[1000, 1 << 20]))
                .with_max_wait_ms(500);
        }
        ShareFetchV2::from(request).with_flags(self.clients.one_in(2), is_renewal)
    }
}

/// Each acquired record's offset, delivery count and timestamp.
fn acquired_in(data: &PartitionData) -> Vec<(i64, i16, i64)> {
    let mut sent = Vec::new();
    for (header, batch) in batches(data.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        header.check_crc(batch).unwrap();
        sent.extend(
            records(batch, &mut Inflater::default(), 0)
                .unwrap()
                .map(Result::unwrap)
                .map(|it| (it.offset.0, it.timestamp)),
        );
    }
    let offsets = data.acquired_records.iter().flat_map(|range| {
        (range.first_offset..=range.last_offset).map(|offset| (offset, range.delivery_count))
    });
    let timestamp_of =
        |offset| sent.iter().find(|(it, _)| *it == offset).expect("an acquired record is in the response").1;
    offsets.map(|(offset, count)| (offset, count, timestamp_of(offset))).collect()
}
