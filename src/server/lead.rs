//! The order of a start and of a stop, as the lead shard runs them.

use std::pin::pin;
use std::rc::Rc;

use futures::future::select;

use super::acceptor::Acceptor;
use super::{Event, Reporter, ServerError};
use crate::io::{BoundSocket, oneshot};
use crate::shard::{Control, Shard};

pub struct Lead {
    pub socket: BoundSocket,
    pub max_sockets: usize,
    /// Its sender is dropped to ask for a stop.
    pub stop: oneshot::Receiver<()>,
    pub reporter: Reporter,
}

impl Lead {
    pub async fn run(self, shard: Rc<Shard>) {
        let reporter = self.reporter.clone();
        if let Err(error) = self.serve(&shard).await {
            reporter.report(Event::Failed(error));
        }
        reporter.report(Event::Stopped);
    }

    async fn serve(self, shard: &Rc<Shard>) -> Result<(), ServerError> {
        Control::start(shard).await?;
        let acceptor = Acceptor::new(shard, self.socket, self.max_sockets)
            .map_err(|error| ServerError::Listen(shard.config.listen.clone(), error))?;
        self.reporter.report(Event::Ready);
        select(pin!(acceptor.accept_for_ever()), self.stop).await;

        let failed =
            |cause: &dyn std::error::Error| ServerError::Failed(format!("the stop was not clean: {cause}"));
        acceptor.drain().await.map_err(|gone| failed(&gone))?;
        let closed = shard
            .ask_all(async |shard| shard.close_partitions().await)
            .await
            .map_err(|gone| failed(&gone))?;
        shard.control(async |control| control.close().await).await.map_err(|error| failed(&error))?;
        closed.into_iter().collect::<Result<(), _>>().map_err(|error| failed(&error))
    }
}
