//! Checks that the simulated network behaves as other tests assume.

use std::cell::Cell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::join;

use crate::runtime::io::sim::{ConnectionFault, Disk, Node, Sim, seeds};
use crate::runtime::io::{Io, Stream};

const PORT: u16 = 7;
const LONG: Duration = Duration::from_secs(60);

struct Pair {
    client: Node,
    server: Node,
    io: Io,
    near: Stream,
    far: Stream,
    sim: Sim,
}

impl Pair {
    fn new(seed: u64) -> Self {
        let sim = Sim::new(seed);
        let (client, server) = (sim.node(Disk::default()), sim.node(Disk::default()));
        let (io, server_io) = (client.boot(), server.boot());
        let listener = server_io.listen(server.bind(PORT)).unwrap();
        let (near, far) =
            client.run(join(io.connect(&server.host.to_string(), PORT), listener.accept())).unwrap();
        Self { near: near.unwrap(), far: server_io.adopt(far.unwrap()).unwrap(), client, server, io, sim }
    }

    fn write(&self, stream: &Stream) {
        self.client.run(stream.write(&[Bytes::from_static(b"x")])).unwrap().unwrap();
    }

    /// What a read gives after a long time.
    fn read(&self, stream: &Stream) -> Result<Option<usize>, ErrorKind> {
        self.client.run(self.io.sleep(LONG));
        stream.read(&mut BytesMut::with_capacity(8)).now_or_never().transpose().map_err(|error| error.kind())
    }
}

#[test]
fn more_than_a_window_arrives_whole_and_in_order_before_the_end() {
    let sent: Bytes = (0..200_000_u32).map(|n| (n % 251) as u8).collect();
    for pair in seeds(5).map(Pair::new) {
        let write = async {
            let mut rest = sent.clone();
            while !rest.is_empty() {
                rest = rest.slice(pair.near.write(&[rest.clone()]).await.unwrap()..);
            }
            pair.near.shutdown_write();
        };
        let mut received = BytesMut::with_capacity(sent.len() + 1);
        let read = async { while pair.far.read(&mut received).await.unwrap() > 0 {} };
        pair.client.run(join(write, read));
        assert_eq!(received, sent);
    }
}

#[test]
fn a_blocked_path_holds_back_one_direction_until_it_opens() {
    let pair = Pair::new(0);
    pair.sim.network().block(pair.client.host, pair.server.host);
    pair.write(&pair.near);
    pair.write(&pair.far);
    assert_eq!((pair.read(&pair.far), pair.read(&pair.near)), (Ok(None), Ok(Some(1))));
    pair.sim.network().unblock_all();
    assert_eq!(pair.read(&pair.far), Ok(Some(1)));
}

#[test]
fn a_broken_connection_loses_what_was_in_flight() {
    for (how, seen) in
        [(ConnectionFault::Reset, Err(ErrorKind::ConnectionReset)), (ConnectionFault::Blackhole, Ok(None))]
    {
        let pair = Pair::new(0);
        pair.write(&pair.near);
        pair.sim.network().break_connections(pair.server.host, 1.0, how);
        assert_eq!(pair.read(&pair.far), seen);
    }
}

#[test]
fn a_kill_closes_connections_and_ports() {
    let pair = Pair::new(0);
    let _port = pair.server.bind(PORT);
    pair.server.kill();
    assert_eq!(pair.read(&pair.near), Ok(Some(0)));
    let again = pair.client.run(pair.io.connect(&pair.server.host.to_string(), PORT)).unwrap();
    assert_eq!(again.err().map(|error| error.kind()), Some(ErrorKind::ConnectionRefused));
}

#[test]
fn a_power_cut_is_silent_until_the_host_is_back() {
    let pair = Pair::new(0);
    pair.server.cut_power();
    pair.write(&pair.near);
    assert_eq!(pair.read(&pair.near), Ok(None));
    pair.server.boot();
    assert_eq!(pair.read(&pair.near), Err(ErrorKind::ConnectionReset));
}

#[test]
fn a_paused_process_runs_only_once_it_is_resumed() {
    let (pair, has_run) = (Pair::new(0), Rc::new(Cell::new(false)));
    let mark = has_run.clone();
    pair.server.boot().spawn("test", async move { mark.set(true) });
    pair.server.pause();
    pair.client.run(pair.io.sleep(LONG));
    assert!(!has_run.get());
    pair.server.resume();
    pair.client.run(pair.io.sleep(LONG));
    assert!(has_run.get());
}
