//! Changes to the metadata, one at a time, on the lead shard.
//!
//! A new partition's folder is durable before its command is, and it is open on its owner before any
//! shard routes to it. A deletion goes the other way round.

mod start;

use std::rc::{Rc, Weak};
use std::sync::Arc;

use super::router::Loads;
use super::{LEAD, Route, Shard, ShardGone, TopicRef};
use crate::config::{ConfigError, TopicOverrides, ignored_topic_settings};
use crate::io::FileError;
use crate::metadata::{Command, Image, MetadataError};
use crate::quorum::{OldQuorum as Quorum, QuorumError};
use crate::types::{ErrorCode, NodeId, ProducerId, ShardId, TopicId, TopicName};

pub use start::OpenError;

const PRODUCER_ID_BLOCK: i64 = 1000;

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Refused(#[from] MetadataError),
    #[error(transparent)]
    Settings(#[from] ConfigError),
    #[error("the broker would have {wanted} partitions, and max.partitions is {limit}")]
    TooManyPartitions { wanted: usize, limit: usize },
    #[error("the topic has {0} partitions already, and the number can only grow")]
    NoNewPartitions(usize),
    #[error("the topic does not exist")]
    UnknownTopic,
    #[error(transparent)]
    Quorum(#[from] QuorumError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Gone(#[from] ShardGone),
}

impl ControlError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(error) => error.code(),
            Self::Settings(_) => ErrorCode::InvalidConfig,
            Self::TooManyPartitions { .. } => ErrorCode::PolicyViolation,
            Self::NoNewPartitions(_) => ErrorCode::InvalidPartitions,
            Self::UnknownTopic => ErrorCode::UnknownTopicOrPartition,
            Self::Quorum(error) => error.code(),
            Self::File(_) => ErrorCode::KafkaStorageError,
            Self::Gone(_) => ErrorCode::RequestTimedOut,
        }
    }
}

pub struct Control {
    /// Weak, since the shard owns this.
    shard: Weak<Shard>,
    quorum: Quorum,
    loads: Loads,
    /// Ids from here up to the image's next are reserved and unused. A restart skips them.
    next_producer_id: ProducerId,
}

impl Shard {
    /// Runs `change` on the lead shard, alone.
    pub async fn control<T: Send + 'static>(
        self: &Rc<Self>,
        change: impl AsyncFnOnce(&mut Control) -> Result<T, ControlError> + Send + 'static,
    ) -> Result<T, ControlError> {
        let run = async move |lead: Rc<Self>| {
            let control = lead.control.get().expect("the metadata is open before any request is taken");
            change(&mut *control.lock().await).await
        };
        self.ask(LEAD, run).await?
    }
}

impl Control {
    pub async fn create_topic(
        &mut self,
        name: TopicName,
        partitions: usize,
        settings: TopicOverrides,
        validate_only: bool,
    ) -> Result<TopicId, ControlError> {
        if self.quorum.image().topic(&name).is_some() {
            return Err(MetadataError::TopicExists(name).into());
        }
        self.shard().config.topic_defaults.resolve(&settings)?;
        let id = TopicId::from_random(self.shard().io.random());
        let ignored = ignored_topic_settings(&settings);
        let command =
            Command::CreateTopic { name: name.clone(), id, replicas: self.place(partitions)?, settings };
        let image = self.quorum.preview(&command)?;
        if !validate_only {
            self.add_partitions(&command, &image, id, Vec::new()).await?;
            tracing::info!("created topic {name} with {partitions} partitions");
            ignored.iter().for_each(|warning| tracing::warn!("topic {name}: {warning}"));
        }
        Ok(id)
    }

    pub async fn grow_topic(
        &mut self,
        id: TopicId,
        partitions: usize,
        validate_only: bool,
    ) -> Result<(), ControlError> {
        let owners = self.route_of(id)?.owners.clone();
        if partitions <= owners.len() {
            return Err(ControlError::NoNewPartitions(owners.len()));
        }
        let command = Command::CreatePartitions { id, replicas: self.place(partitions - owners.len())? };
        let image = self.quorum.preview(&command)?;
        if validate_only { Ok(()) } else { self.add_partitions(&command, &image, id, owners).await }
    }

    /// Changes a topic's own settings. `edit` sees them as they are now.
    pub async fn configure_topic(
        &mut self,
        id: TopicId,
        edit: impl FnOnce(&mut TopicOverrides),
        validate_only: bool,
    ) -> Result<(), ControlError> {
        let route = self.route_of(id)?;
        let mut settings = route.topic.settings.clone();
        edit(&mut settings);
        self.shard().config.topic_defaults.resolve(&settings)?;
        if validate_only || settings == route.topic.settings {
            return Ok(());
        }
        let ignored = ignored_topic_settings(&settings);
        self.commit(&Command::ConfigureTopic { id, settings }).await?;
        ignored.iter().for_each(|warning| tracing::warn!("topic {}: {warning}", route.topic.name));
        let route = self.new_route(&self.quorum.image().clone(), id, route.owners.clone())?;
        Ok(self.open_and_publish(vec![route]).await?)
    }

    pub async fn delete_topic(&mut self, id: TopicId) -> Result<(), ControlError> {
        let route = self.route_of(id)?;
        self.commit(&Command::DeleteTopic { id }).await?;
        self.publish(vec![route.clone()]).await?;
        self.discard(&route, 0).await?;
        tracing::info!("deleted topic {}", route.topic.name);
        Ok(())
    }

    pub async fn new_producer_id(&mut self) -> Result<ProducerId, ControlError> {
        let id = self.next_producer_id;
        if id == self.quorum.image().next_producer_id() {
            self.commit(&Command::ReserveProducerIds { next: ProducerId(id.0 + PRODUCER_ID_BLOCK) }).await?;
        }
        self.next_producer_id = ProducerId(id.0 + 1);
        Ok(id)
    }

    pub async fn close(&mut self) -> Result<(), ControlError> {
        Ok(self.quorum.log().close().await.map_err(QuorumError::from)?)
    }

    fn shard(&self) -> Rc<Shard> {
        self.shard.upgrade().expect("only its shard can reach the control")
    }

    fn route_of(&self, id: TopicId) -> Result<Arc<Route>, ControlError> {
        self.shard().router.borrow().route(&TopicRef::Id(id)).map_err(|_| ControlError::UnknownTopic)
    }

    /// The replicas of `count` new partitions.
    fn place(&self, count: usize) -> Result<Vec<Vec<NodeId>>, ControlError> {
        let (wanted, limit) =
            (self.quorum.image().partition_count() + count, self.shard().config.max_partitions);
        if wanted > limit {
            return Err(ControlError::TooManyPartitions { wanted, limit });
        }
        Ok(vec![vec![self.shard().router.borrow().node_id()]; count])
    }

    /// Gives owners to the partitions that `owners` does not cover.
    fn new_route(
        &mut self,
        image: &Image,
        id: TopicId,
        owners: Vec<ShardId>,
    ) -> Result<Arc<Route>, ControlError> {
        let topic = image.topic_by_id(id).ok_or(ControlError::UnknownTopic)?.clone();
        let config = self.shard().config.topic_defaults.resolve(&topic.settings)?;
        Ok(Arc::new(Route { owners: self.loads.assign(owners, topic.partitions.len()), topic, config }))
    }

    async fn add_partitions(
        &mut self,
        command: &Command,
        image: &Image,
        id: TopicId,
        owners: Vec<ShardId>,
    ) -> Result<(), ControlError> {
        let (shard, first) = (self.shard(), owners.len());
        let route = self.new_route(image, id, owners)?;
        let committed = async {
            let route = route.clone();
            let created = shard.ask_all(async move |shard| shard.create_folders(&route, first).await).await?;
            created.into_iter().collect::<Result<(), _>>()?;
            shard.io.sync_dir(&shard.config.data_dir).await?;
            self.commit(command).await
        };
        if let Err(error) = committed.await {
            // If the metadata log has failed, the command may be on disk after all.
            if self.quorum.log().health().is_ok() {
                self.discard(&route, first).await?;
            }
            return Err(error);
        }
        Ok(self.open_and_publish(vec![route]).await?)
    }

    async fn discard(&mut self, route: &Arc<Route>, first: usize) -> Result<(), ShardGone> {
        self.loads.release(&route.owners[first..]);
        let route = route.clone();
        self.shard().ask_all(async move |shard| shard.delete_partitions(&route, first).await).await.map(drop)
    }

    async fn commit(&mut self, command: &Command) -> Result<(), ControlError> {
        let committed = self.quorum.commit(command).await;
        if let Err(error) = self.quorum.log().health() {
            (self.shard().fail)(format!("{}. Mend the disk and start again", QuorumError::from(error)));
        }
        Ok(committed?)
    }

    async fn open_and_publish(&self, routes: Vec<Arc<Route>>) -> Result<(), ShardGone> {
        let to_open = routes.clone();
        self.shard().ask_all(async move |shard| shard.open_partitions(&to_open).await).await?;
        self.publish(routes).await
    }

    async fn publish(&self, changed: Vec<Arc<Route>>) -> Result<(), ShardGone> {
        let image = self.quorum.image().clone();
        self.shard()
            .ask_all(async move |shard| shard.router.borrow_mut().update(image, &changed))
            .await
            .map(drop)
    }
}
