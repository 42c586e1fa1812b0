//! Publishes each metadata image to this node's shards. It runs on the control shard, in two stages.
//!
//! [`ControlPlane::apply_image`] changes routes and roles. It never waits for the disk, so slow disk work
//! cannot delay a failover. [`ControlPlane::update_directories`] follows it, and deletes, creates and opens
//! partition directories. A replica has no role until it is open, and requests for it get a retriable error.
//!
//! The file `opened` holds the image version up to which this node has created every partition directory. It
//! is durable before a new replica accepts a record. A missing directory from that version or earlier was
//! therefore lost, and is never mistaken for an empty log.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::ControlPlane;
use crate::cluster::metadata::{Image, Topic};
use crate::config::{DynamicConfig, RemoteStorage, TopicConfig, TopicKind};
use crate::protocol::types::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::runtime::io::{FileError, unless};
use crate::shard::replica_manager::ImageUpdate;
use crate::shard::router::ShardLoads;
use crate::shard::{CONTROL_SHARD, NodeIdentity, ReplicaManager, Route, ShardGone, Sharded, TopicRef};

pub const OPENED_VERSION_FILE: &str = "opened";
const RETRY_DIRECTORIES_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct PublisherState {
    loads: RefCell<ShardLoads>,
    opened_version: Cell<u64>,
    /// Whether some directories could not be created yet, as on a full disk.
    is_incomplete: Cell<bool>,
}

impl ControlPlane {
    /// Opens the replicas that the stored metadata lists, and starts the shards' maintenance tasks.
    pub(super) async fn open_stored_replicas(&self, image: &Image) -> Result<(), ShardGone> {
        let node = self.quorum.node_id();
        let identity = NodeIdentity { node, incarnation: self.io.random() };
        self.replicas.ask_all(move |replicas| async move { replicas.shard.identity.set(identity) }).await?;
        let stored =
            self.io.read_file(&self.config.data_dir.join(OPENED_VERSION_FILE), 32).await.ok().flatten();
        let stored = stored.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok());
        // If the file is absent, as after an import, every partition directory must already exist.
        let opened_version = stored.unwrap_or(image.version());
        if stored.is_none() {
            self.store_opened_version(opened_version).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        self.publisher.opened_version.set(opened_version);
        self.publisher.loads.replace(ShardLoads::new(self.shard.count));
        self.apply_image(image).await?;
        self.update_directories(image.version()).await?;
        self.replicas.start_maintenance(Some(self.quorum.log().clone()));
        let start_others = |replicas: Rc<ReplicaManager>| async move {
            if replicas.shard.id != CONTROL_SHARD {
                replicas.start_maintenance(None);
            }
        };
        self.replicas.ask_all(start_others).await.map(drop)
    }

    /// If several images arrive while one is being published, only the newest is published next.
    pub(super) async fn publish_images_forever(self: Rc<Self>) {
        let is_behind = || Some(self.quorum.image().version()) != self.published_version.get();
        while unless(self.closing.wait(), self.quorum.changed.until(is_behind)).await.is_some() {
            let _publish_lock = self.publish_lock.acquire(1).await;
            let image = self.quorum.image();
            if self.closing.is_set() || self.apply_image(&image).await.is_err() {
                return;
            }
            self.published_version.set(Some(image.version()));
            self.version_changed.raise();
        }
    }

    /// Keeps the partition directories in line with the published image, as fast as the disk allows.
    pub(super) async fn update_directories_forever(self: Rc<Self>) {
        let is_behind = || self.published_version.get() > Some(self.directories_version.get());
        loop {
            let is_incomplete = self.publisher.is_incomplete.get();
            let pause = if is_incomplete { RETRY_DIRECTORIES_AFTER } else { Duration::MAX };
            unless(self.closing.wait(), self.io.timeout(pause, self.version_changed.until(is_behind))).await;
            let _directories_lock = self.directories_lock.acquire(1).await;
            let version = self.published_version.get().unwrap_or_default();
            if self.closing.is_set() || self.update_directories(version).await.is_err() {
                return;
            }
            self.directories_version.set(version);
            self.version_changed.raise();
        }
    }

    /// On return, every shard has given up the roles that `image` takes away, and its router has `image`.
    /// Calls must not overlap.
    pub(super) async fn apply_image(&self, image: &Image) -> Result<(), ShardGone> {
        let (old, NodeIdentity { node, incarnation }) =
            (self.shard.router.borrow().image().clone(), self.shard.identity());
        let broker_epoch =
            image.broker(node).filter(|broker| broker.incarnation == incarnation).map(|broker| broker.epoch);
        let dynamic = (old.policy().settings != image.policy().settings)
            .then(|| image.policy().dynamic_config(&self.config, node));
        let mut changed = image.topics_changed_since(&old);
        if dynamic.is_some() || broker_epoch != self.replicas.broker_epoch.get() {
            changed.extend(image.topics().map(|topic| topic.id));
        }

        let route_of = |id| self.shard.router.borrow().route(&TopicRef::Id(id)).ok();
        let mut update =
            ImageUpdate { version: image.version(), routes: Vec::new(), deleted: Vec::new(), broker_epoch };
        for route in
            changed.iter().filter(|&&id| image.topic_by_id(id).is_none()).filter_map(|&id| route_of(id))
        {
            self.publisher.loads.borrow_mut().release(&route.owners);
            tracing::info!("topic {} was deleted; removing its replicas from this node", route.topic.name);
            update.deleted.push(route.topic.id);
        }
        let mut topics: Vec<_> = changed.into_iter().filter_map(|id| image.topic_by_id(id)).collect();
        let has_new_settings = !Arc::ptr_eq(old.policy(), image.policy())
            || topics
                .iter()
                .any(|new| old.topic_by_id(new.id).is_some_and(|old| old.settings != new.settings));
        // Sort by name, since ids are random and the same topics should go to the same shards each time.
        topics.sort_by_key(|topic| &topic.name);
        let (current, mut pacer) = (self.shard.dynamic_settings(), self.io.pacer());
        for topic in topics {
            let route =
                self.new_route(topic, dynamic.as_ref().unwrap_or(&current), route_of(topic.id).as_deref());
            update.routes.push(Arc::new(route));
            pacer.pace().await;
        }

        let (update, version, image) = (Arc::new(update), image.version(), image.clone());
        self.replicas.ask_all(move |replicas| async move { replicas.apply_update(&update).await }).await?;
        // The routers get the image last, so that no shard shows a client a change that another shard has not
        // applied.
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.shard.router.borrow_mut().set_image(node, image);
                dynamic.map(|dynamic| replicas.shard.dynamic_settings.replace(Rc::new(dynamic)));
                replicas.shard.roles_changed.raise();
            })
            .await?;
        if has_new_settings {
            self.propagation.changed_version.set(version);
        }
        Ok(())
    }

    fn new_route(&self, topic: &Arc<Topic>, dynamic: &DynamicConfig, earlier: Option<&Route>) -> Route {
        let node = self.shard.identity().node;
        let preferred_leaders: Vec<_> = (topic.partitions.iter())
            .map(|state| state.replicas.first().copied().filter(|_| state.replicas.contains(&node)))
            .collect();
        let owners = earlier.map_or(Vec::new(), |route| route.owners.clone());
        let owners = self.publisher.loads.borrow_mut().assign(owners, &preferred_leaders);
        let config = dynamic.topic_defaults.resolve(&topic.settings).unwrap_or_else(|error| {
            (self.shard.fail)(format!(
                "topic {} has settings that this version of ringlane does not accept: {error}",
                topic.name
            ));
            // The default retention is not this topic's own, so it must not delete anything.
            TopicConfig { delete: false, ..Default::default() }
        });
        let kind = if topic.name.is_internal() { TopicKind::Coordinator } else { config.kind };
        let remote_storage = match &*topic.name {
            // A restore ends every transaction and fences its producer, so it needs nothing of their coordinators.
            TRANSACTIONS_TOPIC => RemoteStorage::Off,
            OFFSETS_TOPIC if self.config.bucket.is_some() => RemoteStorage::Copied,
            _ => config.remote_storage,
        };
        let config = TopicConfig { durability: topic.durability(&config), kind, remote_storage, ..config };
        Route { topic: topic.clone(), config, owners, node }
    }

    /// Does the disk work for the images up to `version`, which every shard must already have. Each step
    /// finishes on all shards before the next begins, since a directory name may pass from one shard to
    /// another. Calls must not overlap.
    pub(super) async fn update_directories(&self, version: u64) -> Result<(), ShardGone> {
        self.replicas.ask_all(move |replicas| async move { replicas.delete_replicas(version).await }).await?;

        let opened_version = self.publisher.opened_version.get();
        let create = move |replicas: Rc<ReplicaManager>| async move {
            replicas.create_directories(version, opened_version).await
        };
        let created = self.replicas.ask_all(create).await?;
        let Some(created) = created.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
        let mut failure = created.iter().find_map(|created| created.failure.clone());
        let mut is_synced = false;
        if created.iter().any(|created| created.needs_sync) {
            let synced = self.io.sync_dir(&self.config.data_dir).await;
            is_synced = synced.is_ok();
            failure = failure.or(synced.err());
        }
        if is_synced && failure.is_none() && version > opened_version {
            match self.store_opened_version(version).await {
                Ok(()) => self.publisher.opened_version.set(version),
                Err(error) => failure = Some(error),
            }
        }
        let was_incomplete = self.publisher.is_incomplete.replace(failure.is_some());
        if let Some(error) = failure.filter(|_| !was_incomplete) {
            tracing::error!("new partitions are unavailable until their directories can be created: {error}");
        }

        let opened_version = self.publisher.opened_version.get();
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.open_replicas(version, opened_version, is_synced).await
            })
            .await?;
        self.replicas
            .ask_all(move |replicas| async move {
                replicas.shard.router.borrow_mut().set_directories_version(version);
                replicas.shard.roles_changed.raise();
            })
            .await
            .map(drop)
    }

    async fn store_opened_version(&self, version: u64) -> Result<(), FileError> {
        let path = self.config.data_dir.join(OPENED_VERSION_FILE);
        let temporary = path.with_extension("new");
        self.io.write_file(&temporary, format!("{version}\n").into()).await?;
        self.io.rename(&temporary, &path).await?;
        self.io.sync_dir(&self.config.data_dir).await
    }
}
