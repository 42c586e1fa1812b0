//! Tests of both back ends: wake-ups, cancelled callers, and operations that fail with EAGAIN.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, mpsc};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::join_all;
use io_uring::opcode;
use io_uring::types::Fd;

use super::disk::run_on_ring;
use super::reactor::Reactor;
use super::resolver::MAX_LOOKUPS;
use super::ring::OnDrop;
use super::{ShardThread, ThreadOptions};
use crate::config::IoBackend;
use crate::runtime::io::{Access, Backend, Io, Stream, ZeroCopyOutcome, oneshot};

const TIMEOUT: Duration = Duration::from_secs(60);
const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Runs `test` on a shard of each back end. Its second argument is a lock that blocks readers until the test
/// calls its third argument.
fn on_shard<F: Future<Output = ()> + 'static>(
    test: impl FnOnce(Io, Arc<RwLock<()>>, Box<dyn FnOnce()>) -> F + Clone + Send + 'static,
) {
    for backend in [IoBackend::IoUring, IoBackend::Epoll] {
        on_backend(backend, test.clone());
    }
}

fn on_backend<F: Future<Output = ()> + 'static>(
    backend: IoBackend,
    test: impl FnOnce(Io, Arc<RwLock<()>>, Box<dyn FnOnce()>) -> F + Send + 'static,
) {
    let (gate, (tell, told)) = (Arc::new(RwLock::new(())), mpsc::channel());
    let (closed, shared, failed) = (gate.write().unwrap(), gate.clone(), tell.clone());
    let on_failure = move |error: super::RuntimeError| drop(failed.send(Err(error.to_string())));
    let options = ThreadOptions { backend, ..ThreadOptions::default() };
    let thread = ShardThread::spawn("test".into(), options, on_failure, |io| async move {
        let open = tell.clone();
        test(io, shared, Box::new(move || open.send(Ok(())).unwrap())).await;
        tell.send(Ok(())).unwrap();
    });
    told.recv_timeout(TIMEOUT).unwrap().unwrap();
    drop(closed);
    told.recv_timeout(TIMEOUT).unwrap().unwrap();
    thread.unwrap().join();
}

/// A connection on the shard, and its other end.
async fn connect(io: &Io) -> (Stream, TcpStream) {
    let listener = TcpListener::bind((ADDRESS, 0)).unwrap();
    let near = io.connect("127.0.0.1", listener.local_addr().unwrap().port()).await.unwrap();
    (near, listener.accept().unwrap().0)
}

#[test]
fn a_cancelled_read_loses_no_bytes() {
    on_shard(|io, _, open| async move {
        open();
        let ((near, mut far), mut buffer) = (connect(&io).await, BytesMut::with_capacity(64));
        buffer.extend_from_slice(b"earlier ");
        assert!(io.timeout(Duration::from_millis(5), near.read(&mut buffer)).await.is_none());
        far.write_all(b"later").unwrap();
        drop(far);
        io.sleep(Duration::from_millis(5)).await;
        while near.read(&mut buffer).await.unwrap() > 0 {}
        assert_eq!(&buffer[..], b"earlier later");
    });
}

#[test]
fn dropping_a_stream_closes_it_while_a_read_and_a_write_wait() {
    on_shard(|io, _, open| async move {
        open();
        let ((near, mut far), chunk) = (connect(&io).await, [Bytes::from(vec![0; 1 << 20])]);
        assert!(near.read(&mut BytesMut::with_capacity(8)).now_or_never().is_none());
        while io.timeout(Duration::from_millis(20), near.write(&chunk)).await.is_some() {}
        drop(near);
        let rest = io.compute(move || std::io::copy(&mut far, &mut std::io::sink())).await;
        assert!(rest.unwrap() > 0);
    });
}

#[test]
fn a_zero_copy_write_keeps_its_chunks_until_the_peer_has_them() {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    if release.split('.').map_while(|number| number.parse::<u32>().ok()).lt([6, 2]) {
        return assert!(std::env::var_os("CI").is_none(), "Linux {release} cannot report on SEND_ZC");
    }
    on_backend(IoBackend::IoUring, |io, _, open| async move {
        open();
        let (near, mut far) = connect(&io).await;
        socket2::SockRef::from(&far).set_recv_buffer_size(4096).unwrap();
        near.enable_zero_copy();
        let chunks = [(0..1 << 20).map(|number: u32| (number % 251) as u8).collect::<Bytes>()];
        let sent = near.write(&chunks).await.unwrap();
        let mut outcome = Box::pin(near.next_zero_copy_outcome().unwrap());
        assert_eq!(io.timeout(Duration::from_millis(50), outcome.as_mut()).await, None);
        assert!(!chunks[0].is_unique());
        let read = move || {
            let mut received = vec![0; sent];
            far.read_exact(&mut received).map(|()| received)
        };
        assert_eq!(io.compute(read).await.unwrap(), chunks[0][..sent]);
        assert_eq!(outcome.await, ZeroCopyOutcome::Copied);
        assert!(chunks[0].is_unique() && near.next_zero_copy_outcome().is_none());
    });
}

#[test]
fn more_reads_than_the_submission_queue_holds_all_complete() {
    on_shard(|io, _, open| async move {
        open();
        let dir = tempfile::tempdir().unwrap();
        let file = io.create(&dir.path().join("file"), Access::Buffered).await.unwrap();
        let contents: Bytes = (0..5000_u32).map(|number| number as u8).collect();
        file.write_durably_at(0, contents.clone()).await.unwrap();
        let reads = join_all((0..5000).map(|position| file.read_at(position, 1))).await;
        assert_eq!(reads.into_iter().flat_map(Result::unwrap).collect::<Bytes>(), contents);
    });
}

#[test]
fn no_wake_up_from_another_thread_is_lost() {
    on_shard(|_, _, open| async move {
        open();
        let (ask, asked) = mpsc::channel::<oneshot::Sender<()>>();
        let other = std::thread::spawn(move || asked.iter().map(|done| done.send(()).unwrap()).count());
        for _ in 0..20_000 {
            let (done, answer) = oneshot::channel();
            ask.send(done).unwrap();
            answer.await.unwrap();
        }
        drop(ask);
        assert_eq!(other.join().unwrap(), 20_000);
    });
}

#[test]
fn tasks_that_keep_waking_themselves_hold_up_neither_sockets_nor_timers() {
    on_shard(|io, _, open| async move {
        open();
        io.spawn(
            "busy",
            std::future::poll_fn(|cx| {
                cx.waker().wake_by_ref();
                std::task::Poll::Pending
            }),
        );
        let (near, mut far) = connect(&io).await;
        io.sleep(Duration::from_millis(1)).await;
        far.write_all(b"x").unwrap();
        assert_eq!(near.read(&mut BytesMut::with_capacity(8)).await.unwrap(), 1);
    });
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
    on_backend(IoBackend::IoUring, |io, _, open| async move {
        open();
        let Backend::Linux(linux) = &io.0.backend else { panic!() };
        let Reactor::Ring(ring) = &linux.reactor else { panic!() };
        let ((near, mut far), mut buffer) = (UnixStream::pair().unwrap(), vec![0_u8; 8]);
        // Without waiting, so that the kernel answers EAGAIN until there are bytes.
        let entry =
            opcode::Recv::new(Fd(near.as_raw_fd()), buffer.as_mut_ptr(), 8).flags(libc::MSG_DONTWAIT).build();
        // SAFETY: the entry points into the buffer, which the ring keeps together with the socket.
        let reading = unsafe { run_on_ring(ring, entry, (buffer, near), OnDrop::Finish) };
        let writing = async {
            io.sleep(Duration::from_millis(20)).await;
            far.write_all(b"late").unwrap();
        };
        let ((count, (buffer, _)), ()) = futures::future::join(reading, writing).await;
        assert_eq!(&buffer[..count.unwrap()], b"late");
    });
}
