//! Gives rust-rdkafka's tests a broker that runs already, where they would start a container.

use std::env::var;
use std::sync::Arc;

#[derive(Debug)]
pub struct KafkaContext {
    pub bootstrap_servers: String,
    pub version: String,
}

impl KafkaContext {
    pub async fn shared() -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self { bootstrap_servers: var("BROKERS")?, version: var("KAFKA_VERSION")? }))
    }
}
