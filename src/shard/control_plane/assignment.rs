//! Bringing this node's shards in line with the metadata. It runs on the lead shard, in two parts.
//!
//! [`ControlPlane::apply_image`] changes routes and roles. It never waits for a disk, so a failover waits for
//! nothing else. What it leaves to be deleted, made or opened is done by [`ControlPlane::update_folders`], which
//! follows behind. Until a replica is open it has no role, and a request for it is told to try again.
//!
//! The file `opened` holds the image version up to which this node has made every folder: it is
//! durable before a new replica takes a record, so a folder that is missing below it was lost, and is
//! never mistaken for an empty log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use super::ControlPlane;
use crate::cluster::metadata::{Image, Topic};
use crate::config::{Live, TopicConfig, TopicKind};
use crate::runtime::io::FileError;
use crate::shard::replica_manager::Update;
use crate::shard::router::Loads;
use crate::shard::{CONTROL_SHARD, ReplicaManager, Sharded};
use crate::shard::{Identity, Route, ShardGone, TopicRef};

pub const OPENED_FILE: &str = "opened";

#[derive(Default)]
pub(super) struct Assignment {
    loads: RefCell<Loads>,
    opened_version: Cell<u64>,
    /// Whether folders are still to be made, for want of room.
    pub is_incomplete: Cell<bool>,
}

impl ControlPlane {
    /// Opens what the stored metadata names, and starts the shards' periodic work.
    pub(super) async fn open_stored_replicas(&self, image: &Image) -> Result<(), ShardGone> {
        let node = self.quorum.node_id();
        let identity = Identity { node, incarnation: self.io.random() };
        self.replicas.ask_all(move |replicas| async move { replicas.shard.identity.set(identity) }).await?;
        let stored = self.io.read_file(&self.config.data_dir.join(OPENED_FILE), 32).await.ok().flatten();
        let stored = stored.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok());
        // Without the file, as after an import, every folder must be there.
        let opened_version = stored.unwrap_or(image.version());
        if stored.is_none() {
            self.store_opened_version(opened_version).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        self.assignment.opened_version.set(opened_version);
        self.assignment.loads.replace(Loads::new(self.shard.count));
        self.apply_image(image).await?;
        self.update_folders(image.version()).await?;
        self.replicas.start_upkeep(Some(self.quorum.log().clone()));
        let start_others = |replicas: Rc<ReplicaManager>| async move {
            if replicas.shard.id != CONTROL_SHARD {
                replicas.start_upkeep(None);
            }
        };
        self.replicas.ask_all(start_others).await.map(drop)
    }

    /// On return every shard has given up the roles that `image` takes away, and its router has `image`.
    /// One call at a time.
    pub(super) async fn apply_image(&self, image: &Image) -> Result<(), ShardGone> {
        let (old, Identity { node, incarnation }) =
            (self.shard.router.borrow().image().clone(), self.shard.identity());
        let broker_epoch =
            image.broker(node).filter(|broker| broker.incarnation == incarnation).map(|broker| broker.epoch);
        let live = (old.policy().settings != image.policy().settings)
            .then(|| image.policy().live(&self.config, node));
        let mut due = image.topics_changed_since(&old);
        if live.is_some() || broker_epoch != self.replicas.broker_epoch.get() {
            due.extend(image.topics().map(|topic| topic.id));
        }

        let route_of = |id| self.shard.router.borrow().route(&TopicRef::Id(id)).ok();
        let mut update =
            Update { version: image.version(), routes: Vec::new(), deleted: Vec::new(), broker_epoch };
        for route in due.iter().filter(|&&id| image.topic_by_id(id).is_none()).filter_map(|&id| route_of(id))
        {
            self.assignment.loads.borrow_mut().release(&route.owners);
            tracing::info!("topic {} is deleted, and its replicas here go", route.topic.name);
            update.deleted.push(route.topic.id);
        }
        let mut topics: Vec<_> = due.into_iter().filter_map(|id| image.topic_by_id(id)).collect();
        // Ids are random, and the same topics should go to the same shards each time.
        topics.sort_by_key(|topic| &topic.name);
        let (current, mut pacer) = (self.shard.live(), self.io.pacer());
        for topic in topics {
            let route =
                self.new_route(topic, live.as_ref().unwrap_or(&current), route_of(topic.id).as_deref());
            update.routes.push(Arc::new(route));
            pacer.pace().await;
        }

        let (update, image) = (Arc::new(update), image.clone());
        self.replicas.ask_all(move |replicas| async move { replicas.apply_update(&update).await }).await?;
        // Only now, so that no shard shows a client what another has yet to act on.
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.shard.router.borrow_mut().set_image(node, image);
                live.map(|live| replicas.shard.live.replace(Rc::new(live)));
                replicas.shard.reassigned.raise();
            })
            .await
            .map(drop)
    }

    fn new_route(&self, topic: &Arc<Topic>, live: &Live, earlier: Option<&Route>) -> Route {
        let node = self.shard.identity().node;
        let is_held: Vec<_> = topic.partitions.iter().map(|state| state.replicas.contains(&node)).collect();
        let owners = earlier.map_or(Vec::new(), |route| route.owners.clone());
        let owners = self.assignment.loads.borrow_mut().assign(owners, &is_held);
        let config = live.topic_defaults.resolve(&topic.settings).unwrap_or_else(|error| {
            (self.shard.fail)(format!(
                "topic {} has settings that this ringlane cannot take: {error}",
                topic.name
            ));
            // Nothing may be deleted by rules that are not the topic's own.
            TopicConfig { delete: false, ..Default::default() }
        });
        let kind = if topic.name.is_internal() { TopicKind::Coordinator } else { config.kind };
        let config = TopicConfig { durability: topic.durability(&config), kind, ..config };
        Route { topic: topic.clone(), config, owners, node }
    }

    /// Does the disk's part for the images up to `version`, which every shard must have. Each step ends on
    /// all shards before the next begins, since a folder's name may pass from one shard to another. One call
    /// at a time.
    pub(super) async fn update_folders(&self, version: u64) -> Result<(), ShardGone> {
        self.replicas.ask_all(move |replicas| async move { replicas.delete_replicas(version).await }).await?;

        let opened_version = self.assignment.opened_version.get();
        let make = move |replicas: Rc<ReplicaManager>| async move {
            replicas.make_folders(version, opened_version).await
        };
        let made = self.replicas.ask_all(make).await?;
        let Some(made) = made.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
        let mut failure = made.iter().find_map(|made| made.failure.clone());
        let mut is_synced = false;
        if made.iter().any(|made| made.needs_sync) {
            let synced = self.io.sync_dir(&self.config.data_dir).await;
            is_synced = synced.is_ok();
            failure = failure.or(synced.err());
        }
        if is_synced && failure.is_none() && version > opened_version {
            match self.store_opened_version(version).await {
                Ok(()) => self.assignment.opened_version.set(version),
                Err(error) => failure = Some(error),
            }
        }
        let was_incomplete = self.assignment.is_incomplete.replace(failure.is_some());
        if let Some(error) = failure.filter(|_| !was_incomplete) {
            tracing::error!("new partitions are waiting for their folders: {error}");
        }

        let opened_version = self.assignment.opened_version.get();
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.open_replicas(version, opened_version, is_synced).await
            })
            .await?;
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.shard.router.borrow_mut().set_folders_version(version);
                replicas.shard.reassigned.raise();
            })
            .await
            .map(drop)
    }

    async fn store_opened_version(&self, version: u64) -> Result<(), FileError> {
        let path = self.config.data_dir.join(OPENED_FILE);
        let draft = path.with_extension("new");
        self.io.write_file(&draft, format!("{version}\n").into()).await?;
        self.io.rename(&draft, &path).await?;
        self.io.sync_dir(&self.config.data_dir).await
    }
}
