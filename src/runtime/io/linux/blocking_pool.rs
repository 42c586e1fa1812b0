//! Runs blocking work on a shard's thread pool, and counts the jobs in flight.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use crate::runtime::io::Permit;

const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub(super) struct BlockingPool {
    jobs: Rc<Cell<usize>>,
}

impl BlockingPool {
    pub(super) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.run_with_permit(None, work).await
    }

    pub(super) async fn run_with_permit<T: Send + 'static>(
        &self,
        permit: Option<Permit>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let jobs = self.jobs.clone();
        jobs.set(jobs.get() + 1);
        // A separate task, so that the job stays counted and keeps its permit even if the caller is
        // cancelled.
        let task = glommio::spawn_local(async move {
            let result = crate::runtime::io::contain_panic(glommio::executor().spawn_blocking(work)).await;
            jobs.set(jobs.get() - 1);
            drop(permit);
            result
        });
        task.detach().await.expect("nothing cancels a job").unwrap_or_else(|cause| panic!("{cause}"))
    }

    /// Waits for all jobs. One that outlived the executor would panic, and could touch files after the data
    /// directory is unlocked.
    pub(super) async fn wait_until_idle(&self) {
        while self.jobs.get() > 0 {
            glommio::timer::sleep(IDLE_CHECK_INTERVAL).await;
        }
    }
}
