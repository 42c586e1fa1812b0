//! The threads that do what would block a shard.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::runtime::io::Permit;

const SETTLE_CHECK: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub(super) struct Helpers {
    jobs: Rc<Cell<usize>>,
}

impl Helpers {
    pub(super) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_holding(None, work).await
    }

    pub(super) async fn run_holding<T: Send + 'static>(
        &self,
        turn: Option<Permit>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let jobs = self.jobs.clone();
        jobs.set(jobs.get() + 1);
        // A task of its own, which sees the job to its end even if the caller is cancelled.
        let task = glommio::spawn_local(async move {
            let result = crate::runtime::io::contain_panic(glommio::executor().spawn_blocking(work)).await;
            jobs.set(jobs.get() - 1);
            drop(turn);
            result
        });
        task.detach().await.expect("nothing cancels a job").unwrap_or_else(|cause| panic!("{cause}"))
    }

    /// A job that outlived the executor would panic, and could touch files after the lock is gone.
    pub(super) async fn settle(&self) {
        while self.jobs.get() > 0 {
            glommio::timer::sleep(SETTLE_CHECK).await;
        }
    }
}
