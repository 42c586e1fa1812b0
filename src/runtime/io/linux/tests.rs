//! Tests of blocking work whose caller is cancelled, and of operations that fail with EAGAIN.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;

use futures::FutureExt;
use io_uring::opcode;
use io_uring::types::Fd;

use super::resolver::MAX_LOOKUPS;
use super::{ShardThread, ThreadOptions};
use crate::runtime::io::{Backend, Io};

const TIMEOUT: Duration = Duration::from_secs(60);
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Runs `test` on a shard. Its second argument is a lock that blocks readers until the test calls its third
/// argument.
fn on_shard<F: Future<Output = ()> + 'static>(
    test: impl FnOnce(Io, Arc<RwLock<()>>, Box<dyn FnOnce()>) -> F + Send + 'static,
) {
    let (gate, (tell, told)) = (Arc::new(RwLock::new(())), mpsc::channel());
    let (closed, shared, failed) = (gate.write().unwrap(), gate.clone(), tell.clone());
    let on_failure = move |error: super::RuntimeError| drop(failed.send(Err(error.to_string())));
    let thread = ShardThread::spawn("test".into(), ThreadOptions::default(), on_failure, |io| async move {
        let open = tell.clone();
        test(io, shared, Box::new(move || open.send(Ok(())).unwrap())).await;
        tell.send(Ok(())).unwrap();
    });
    told.recv_timeout(TIMEOUT).unwrap().unwrap();
    drop(closed);
    told.recv_timeout(TIMEOUT).unwrap().unwrap();
    thread.unwrap().join();
}

#[test]
fn a_job_keeps_its_permit_when_its_caller_is_cancelled() {
    on_shard(|io, gate, open| async move {
        assert!(io.compute(move || drop(gate.read())).now_or_never().is_none());
        assert_eq!(io.0.compute_lock.taken(), 1);
        open();
        assert_eq!(io.compute(|| 7).await, 7);
        assert_eq!(io.0.compute_lock.taken(), 0);
    });
}

#[test]
fn slow_name_lookups_hold_up_no_file_and_are_shared_and_bounded() {
    on_shard(|io, gate, open| async move {
        let (Backend::Linux(linux), started) = (&io.0.backend, Arc::new(AtomicUsize::new(0))) else {
            panic!()
        };
        let resolve = async |name: usize| {
            let (gate, started) = (gate.clone(), started.clone());
            let slowly = move |_: &str| {
                started.fetch_add(usize::from(name == 0), Ordering::Relaxed);
                drop(gate.read());
                Ok(vec![ADDRESS])
            };
            linux.resolver.resolve(&name.to_string(), slowly).await
        };
        for name in (0..MAX_LOOKUPS).chain([0; 10]) {
            assert!(resolve(name).now_or_never().is_none());
        }
        assert!(resolve(MAX_LOOKUPS).await.unwrap_err().to_string().contains("still being looked up"));
        let dir = tempfile::tempdir().unwrap();
        io.create_dir(&dir.path().join("new")).await.unwrap();
        open();
        for count in [1, 2] {
            assert_eq!((resolve(0).await.unwrap(), started.load(Ordering::Relaxed)), (vec![ADDRESS], count));
        }
    });
}

#[test]
fn an_operation_that_ends_in_eagain_is_tried_again() {
    on_shard(|io, _, open| async move {
        open();
        let Backend::Linux(linux) = &io.0.backend else { panic!() };
        let ((near, mut far), mut buffer) = (UnixStream::pair().unwrap(), vec![0_u8; 8]);
        // Without waiting, so that the kernel answers EAGAIN until there are bytes.
        let entry =
            opcode::Recv::new(Fd(near.as_raw_fd()), buffer.as_mut_ptr(), 8).flags(libc::MSG_DONTWAIT).build();
        // SAFETY: the entry points into the buffer, which the ring keeps together with the socket.
        let reading = unsafe { linux.ring.run(entry, (buffer, near)) };
        let writing = async {
            io.sleep(Duration::from_millis(20)).await;
            far.write_all(b"late").unwrap();
        };
        let ((count, (buffer, _)), ()) = futures::future::join(reading, writing).await;
        assert_eq!(&buffer[..count.unwrap()], b"late");
    });
}
