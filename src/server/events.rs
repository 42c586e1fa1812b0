//! The events that shards, signal handlers and embedders send to the supervising thread.

use std::sync::mpsc;

use super::ServerError;

/// Enough for a few events from each shard. Later ones would only repeat the first failure.
const MAX_EVENTS: usize = 1024;

pub enum ServerEvent {
    Ready,
    StopRequested,
    ReloadRequested,
    Stopped,
    Failed(ServerError),
}

/// Sends events to the supervising thread, from any thread and without blocking.
#[derive(Clone)]
pub struct EventReporter(mpsc::SyncSender<ServerEvent>);

impl EventReporter {
    pub fn channel() -> (Self, mpsc::Receiver<ServerEvent>) {
        let (sender, events) = mpsc::sync_channel(MAX_EVENTS);
        (Self(sender), events)
    }

    pub fn request_stop(&self) {
        self.report(ServerEvent::StopRequested);
    }

    /// Asks the broker to reload its TLS certificates and keys.
    pub fn request_reload(&self) {
        self.report(ServerEvent::ReloadRequested);
    }

    pub fn report(&self, event: ServerEvent) {
        // Sending fails only if the supervisor is gone, or already has a full queue of events to act on.
        let _ = self.0.try_send(event);
    }
}
