//! Creates and deletes topics while faults are being injected.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::messages::DeleteTopicsRequest;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;

use super::producers;
use crate::simulation::client::admin::{create_topics_request, spawn_admin_task};
use crate::simulation::client::context::SimClients;
use crate::simulation::client::producer::SimProducer;
use crate::simulation::history::EraEnd;
use crate::simulation::plan::TopicPlan;

pub fn create_later(clients: &Rc<SimClients>, topic: TopicPlan, delay: Duration) {
    spawn_admin_task(clients, async move |clients| {
        clients.io.sleep(delay).await;
        topic.partitions().for_each(|partition| clients.history.borrow_mut().begin_era(partition));
        create(clients, topic).await;
    });
}

/// Creates the topic, and produces to it as soon as the creation is acknowledged.
async fn create(clients: &Rc<SimClients>, topic: TopicPlan) {
    let (producer, request) = (SimProducer::start(clients).await, create_topics_request([topic].into_iter()));
    while clients.image.borrow().topic(topic.name).is_none() {
        let made = |response: kafka_protocol::messages::CreateTopicsResponse| {
            (response.topics[0].error_code == 0).then_some(())
        };
        if producer.metadata.ask(clients, 4, &request, made).await.is_some() {
            return producers::burst(clients, producer, &Vec::from_iter(topic.partitions())).await;
        }
        clients.back_off().await;
    }
}

/// Deletes the topic and creates it again. Does nothing if the topic is missing or between two eras.
pub fn delete_and_create(clients: &Rc<SimClients>, topic: TopicPlan) {
    let Some(id) = clients.image.borrow().topic(topic.name).map(|it| it.id) else { return };
    if topic.partitions().any(|partition| clients.era(partition).is_none()) {
        return;
    }
    topic.partitions().for_each(|it| clients.history.borrow_mut().end_era(it, EraEnd::Deleted(id)));
    spawn_admin_task(clients, async move |clients| {
        // Delete by topic id, so that a delayed request cannot delete the recreated topic.
        let doomed = DeleteTopicState::default().with_name(None).with_topic_id(id.0);
        let request = DeleteTopicsRequest::default().with_topics(vec![doomed]).with_timeout_ms(1000);
        while clients.image.borrow().topic_by_id(id).is_some() {
            clients.call_any_broker(6, &request).await;
            clients.back_off().await;
        }
        create(clients, topic).await;
    });
}
