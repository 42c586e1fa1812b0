//! The web console. Its page is in `web`, and asks for everything with the calls in `calls`.
//!
//! A call is an ordinary client of the cluster that acts as the user who logged in, so the handlers, ACLs and
//! quotas of the Kafka listeners apply to it. Calls run on a few threads of their own, never on a shard's.

mod calls;
mod files;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use hyper::StatusCode;

use crate::registry::format::STACK_BYTES;
use crate::runtime::io::{host, oneshot};
use crate::server::{Console, ConsoleCall, ConsoleError, LocalTransport};

const THREADS: usize = 4;
const MAX_WAITING_CALLS: usize = 64;

type Job = (ConsoleCall, oneshot::Sender<Result<Vec<u8>, ConsoleError>>);

/// Its threads end once it is dropped.
struct CallQueue(Sender<Job>);

pub fn start(transport: LocalTransport) -> io::Result<Arc<dyn Console>> {
    let (queue, jobs) = crossbeam_channel::bounded(MAX_WAITING_CALLS);
    for _ in 0..THREADS {
        let (jobs, transport) = (jobs.clone(), transport.clone());
        let builder = thread::Builder::new().name("console".to_owned()).stack_size(STACK_BYTES);
        builder.spawn(move || work(&jobs, &transport))?;
    }
    Ok(Arc::new(CallQueue(queue)))
}

impl Console for CallQueue {
    fn file(&self, path: &str) -> Option<(&'static str, &'static str)> {
        files::find(path)
    }

    fn start(&self, call: ConsoleCall) -> oneshot::Receiver<Result<Vec<u8>, ConsoleError>> {
        let (responder, response) = oneshot::channel();
        // If the queue is full, dropping the responder tells the caller.
        drop(self.0.try_send((call, responder)));
        response
    }
}

fn work(jobs: &Receiver<Job>, transport: &LocalTransport) {
    host::yield_to_other_threads();
    for (call, responder) in jobs.iter().filter(|(_, responder)| !responder.is_canceled()) {
        let panicked = |_| {
            let message = "The call failed. The broker's log says why.".to_owned();
            Err(ConsoleError { status: StatusCode::INTERNAL_SERVER_ERROR, message })
        };
        drop(
            responder.send(
                catch_unwind(AssertUnwindSafe(|| calls::run(call, transport))).unwrap_or_else(panicked),
            ),
        );
    }
}
