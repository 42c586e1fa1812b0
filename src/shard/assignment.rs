//! Bringing this node's shards in line with a new image of the metadata. It runs on the lead shard.
//!
//! A replica is open on its owner before any shard routes to it, and a deletion goes the other way
//! round. The file `opened` holds the image version up to which this node has made every folder: it is
//! durable before a new replica takes a record, so a folder that is missing below it was lost, and is
//! never mistaken for an empty log.

use std::rc::Rc;
use std::sync::Arc;

use super::router::Loads;
use super::{Identity, Route, Shard, ShardGone, TopicRef};
use crate::config::{Live, TopicConfig};
use crate::io::FileError;
use crate::metadata::{Image, Topic};

pub const OPENED_FILE: &str = "opened";

#[derive(Default)]
pub(super) struct Assignment {
    loads: Loads,
    opened_version: u64,
    /// Whether folders are still to be made, for want of room.
    is_incomplete: bool,
}

/// What a shard needs to take on its replicas of some topics.
#[derive(Clone)]
pub(super) struct Update {
    pub routes: Vec<Arc<Route>>,
    pub opened_version: u64,
    /// This process's, once the metadata knows it. Until then it neither leads nor follows.
    pub broker_epoch: Option<u64>,
}

impl Shard {
    /// Opens what the stored metadata names, and starts the shards' periodic work.
    pub(super) async fn recover(self: &Rc<Self>, image: &Image) -> Result<(), ShardGone> {
        let node = self.control.get().expect("the metadata is opened first").quorum().node_id();
        let identity = Identity { node, incarnation: self.io.random() };
        self.ask_all(move |shard| async move { shard.identity.set(identity) }).await?;
        let stored = self.io.read_file(&self.config.data_dir.join(OPENED_FILE), 32).await.ok().flatten();
        let stored = stored.and_then(|text| str::from_utf8(&text).ok()?.trim().parse().ok());
        // Without the file, as after an import, every folder must be there.
        let opened_version = stored.unwrap_or(image.version());
        if stored.is_none() {
            self.store_opened_version(opened_version).await.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
        *self.assignment.lock().await =
            Assignment { loads: Loads::new(self.outboxes.len()), opened_version, is_incomplete: false };
        self.apply_image(image).await?;
        self.ask_all(|shard| async move { shard.start_upkeep() }).await.map(drop)
    }

    pub(super) async fn apply_image(self: &Rc<Self>, image: &Image) -> Result<(), ShardGone> {
        self.assign(&mut *self.assignment.lock().await, image.clone()).await
    }

    /// Tries again to make the folders for which there was no room.
    pub(super) async fn complete_assignment(self: Rc<Self>) {
        let mut assignment = self.assignment.lock().await;
        if assignment.is_incomplete {
            let image = self.router.borrow().image().clone();
            drop(self.assign(&mut assignment, image).await);
        }
    }

    async fn assign(self: &Rc<Self>, assignment: &mut Assignment, image: Image) -> Result<(), ShardGone> {
        let (old, Identity { node, incarnation }) = (self.router.borrow().image().clone(), self.identity());
        let route_of = |topic: &Topic| self.router.borrow().route(&TopicRef::Id(topic.id)).ok();
        for route in old
            .topics()
            .filter(|topic| image.topic_by_id(topic.id).is_none())
            .filter_map(|topic| route_of(topic))
        {
            assignment.loads.release(&route.owners);
            let id = route.topic.id;
            self.ask_all(move |shard| async move { shard.router.borrow_mut().forget(id) }).await?;
            tracing::info!("deleted topic {}", route.topic.name);
            self.ask_all(move |shard| async move { shard.delete_replicas(&route, |_| true).await }).await?;
        }

        let broker_epoch =
            image.broker(node).filter(|broker| broker.incarnation == incarnation).map(|broker| broker.epoch);
        let live = (old.policy().settings != image.policy().settings)
            .then(|| image.policy().live(&self.config, node));
        let is_all_due =
            assignment.is_incomplete || live.is_some() || broker_epoch != self.broker_epoch.get();
        let is_due = |topic: &&Arc<Topic>| {
            is_all_due || old.topic_by_id(topic.id).is_none_or(|known| !Arc::ptr_eq(known, topic))
        };
        let (mut routes, mut moved_away) = (Vec::new(), Vec::new());
        for topic in image.topics().filter(is_due) {
            let earlier = route_of(topic);
            let route = Arc::new(self.new_route(
                topic,
                live.as_ref().unwrap_or(&self.live()),
                earlier.as_deref(),
                &mut assignment.loads,
            ));
            let has_lost_one = |earlier: &Arc<Route>| {
                earlier.owners.iter().zip(&route.owners).any(|(old, new)| old != new && new.is_none())
            };
            moved_away.extend(earlier.filter(has_lost_one).map(|earlier| (earlier, route.clone())));
            routes.push(route);
        }

        let mut update = Update { routes, opened_version: assignment.opened_version, broker_epoch };
        let made = self.make_folders(&update, image.version()).await?;
        if let Some(error) = made.as_ref().err().filter(|_| !assignment.is_incomplete) {
            tracing::error!("new partitions are waiting for their folders: {error}");
        }
        assignment.is_incomplete = made.is_err();
        assignment.opened_version = made.unwrap_or(assignment.opened_version);
        update.opened_version = assignment.opened_version;
        self.ask_all(move |shard| async move { shard.take_on_replicas(&update).await }).await?;
        self.ask_all(move |shard| async move {
            shard.router.borrow_mut().set_image(node, image);
            live.map(|live| shard.live.replace(Rc::new(live)));
            shard.reassigned.raise();
        })
        .await?;
        for (earlier, route) in moved_away {
            self.ask_all(move |shard| async move {
                shard.delete_replicas(&earlier, |index| route.owners[index].is_none()).await
            })
            .await?;
        }
        Ok(())
    }

    fn new_route(
        &self,
        topic: &Arc<Topic>,
        live: &Live,
        earlier: Option<&Route>,
        loads: &mut Loads,
    ) -> Route {
        let node = self.identity().node;
        let is_held: Vec<_> = topic.partitions.iter().map(|state| state.replicas.contains(&node)).collect();
        let owners = loads.assign(earlier.map_or(Vec::new(), |route| route.owners.clone()), &is_held);
        let config = live.topic_defaults.resolve(&topic.settings).unwrap_or_else(|error| {
            (self.fail)(format!("topic {} has settings that this ringlane cannot take: {error}", topic.name));
            // Nothing may be deleted by rules that are not the topic's own.
            TopicConfig { delete: false, ..Default::default() }
        });
        let (durability, is_journal) = (topic.durability(&config), topic.name.is_internal());
        let config = TopicConfig { durability, is_journal, ..config };
        Route { topic: topic.clone(), config, owners, node }
    }

    /// Returns the version up to which all folders now exist.
    async fn make_folders(
        self: &Rc<Self>,
        update: &Update,
        version: u64,
    ) -> Result<Result<u64, FileError>, ShardGone> {
        let (wanted, opened_version) = (update.clone(), update.opened_version);
        let made = self.ask_all(move |shard| async move { shard.make_own_folders(&wanted).await }).await?;
        Ok(async {
            if !made.into_iter().collect::<Result<Vec<bool>, _>>()?.contains(&true) {
                return Ok(opened_version);
            }
            self.io.sync_dir(&self.config.data_dir).await?;
            self.store_opened_version(version.max(opened_version)).await.map(|()| version.max(opened_version))
        }
        .await)
    }

    async fn store_opened_version(&self, version: u64) -> Result<(), FileError> {
        let path = self.config.data_dir.join(OPENED_FILE);
        let draft = path.with_extension("new");
        self.io.write_file(&draft, format!("{version}\n").into()).await?;
        self.io.rename(&draft, &path).await?;
        self.io.sync_dir(&self.config.data_dir).await
    }
}
