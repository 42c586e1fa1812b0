//! Which topics a member may see, of those that its pattern matches.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::metadata::{Image, Policy};
use crate::protocol::types::TopicName;

type TopicCheck = dyn Fn(&Policy, &str) -> bool + Send + Sync;

/// Tells which topics a client may describe. The default may describe all.
#[derive(Clone, Default)]
pub struct TopicViewer(Option<Arc<TopicCheck>>);

impl TopicViewer {
    pub fn limited_to(may_describe: impl Fn(&Policy, &str) -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(may_describe)))
    }

    pub(super) fn hidden<'a>(
        &self,
        topics: &'a BTreeSet<TopicName>,
        image: &Image,
    ) -> BTreeSet<&'a TopicName> {
        let Some(may_describe) = &self.0 else { return BTreeSet::new() };
        topics.iter().filter(|topic| !may_describe(image.policy(), topic)).collect()
    }
}
