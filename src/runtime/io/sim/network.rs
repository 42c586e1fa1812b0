//! The simulated network. As with TCP, a connection's bytes arrive in order, but delayed and in pieces, until
//! the connection breaks. A blocked path holds them back until it is unblocked.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rand::Rng;

use super::executor::World;
use super::socket::{Backlog, Connection, End, Port, Socket, Watched};
use crate::runtime::io::{Signal, oneshot};

const USUAL_DELAY: Duration = Duration::from_micros(500);

/// Random network faults, in addition to those that a test injects explicitly.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkFaults {
    /// The probability that a packet is delayed, by up to `longest_delay`.
    pub delay_probability: f64,
    pub longest_delay: Duration,
    /// The probability that a message between nodes is sent twice.
    pub duplicate_probability: f64,
}

/// How a connection breaks. In both cases the data in flight is lost.
#[derive(Clone, Copy, Debug)]
pub enum ConnectionFault {
    Reset,
    /// Neither end is told.
    Blackhole,
}

pub struct Network {
    world: Rc<World>,
    /// Owns the tasks that carry bytes, which outlive their sender's process.
    pub(super) process: u64,
    pub(super) faults: Cell<NetworkFaults>,
    round_trip: Cell<Duration>,
    ports: RefCell<BTreeMap<SocketAddr, Weak<Backlog>>>,
    connections: RefCell<Vec<([IpAddr; 2], Connection)>>,
    /// The blocked paths, as (from, to).
    blocked: RefCell<BTreeSet<(IpAddr, IpAddr)>>,
    unpowered: RefCell<BTreeSet<IpAddr>>,
    opened: Signal,
}

/// For tests.
impl Network {
    pub fn set_faults(&self, faults: NetworkFaults) {
        self.faults.set(faults);
    }

    /// Sets the minimum round-trip time. Random delays are added to it.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.round_trip.set(round_trip);
    }

    /// Blocks traffic in this direction only.
    pub fn block(&self, from: IpAddr, to: IpAddr) {
        self.blocked.borrow_mut().insert((from, to));
    }

    pub fn unblock_all(&self) {
        self.blocked.borrow_mut().clear();
        self.opened.raise();
    }

    /// Breaks each of the host's connections with probability `odds`.
    pub fn break_connections(&self, host: IpAddr, odds: f64, how: ConnectionFault) {
        self.for_connections_of(host, |ends, _| {
            if self.world.rng().random_bool(odds) {
                for end in ends {
                    end.is_blackholed = true;
                    end.is_reset |= matches!(how, ConnectionFault::Reset);
                }
            }
        });
    }
}

impl Network {
    pub(super) fn new(world: Rc<World>) -> Self {
        Self {
            process: world.start_process().0,
            world,
            faults: Cell::default(),
            round_trip: Cell::default(),
            ports: RefCell::default(),
            connections: RefCell::default(),
            blocked: RefCell::default(),
            unpowered: RefCell::default(),
            opened: Signal::default(),
        }
    }

    pub(super) fn bind(&self, address: SocketAddr) -> Port {
        let backlog = Watched::new(VecDeque::new());
        self.ports.borrow_mut().insert(address, Arc::downgrade(&backlog));
        Port { address, backlog }
    }

    /// What a kernel does for a process that has ended.
    pub(super) fn close_sockets(&self, host: IpAddr) {
        self.ports.borrow_mut().retain(|address, _| address.ip() != host);
        self.for_connections_of(host, |ends, side| ends[side].close());
    }

    /// The host's peers notice only when they write to it after it has restarted.
    pub(super) fn power_off(&self, host: IpAddr) {
        self.unpowered.borrow_mut().insert(host);
        self.for_connections_of(host, |ends, side| ends[side].is_blackholed = true);
    }

    pub(super) fn power_on(&self, host: IpAddr) {
        self.unpowered.borrow_mut().remove(&host);
        self.opened.raise();
    }

    fn for_connections_of(&self, host: IpAddr, mut change: impl FnMut(&mut [End; 2], usize)) {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|(_, connection)| Arc::strong_count(connection) > 1);
        for (hosts, connection) in connections.iter() {
            for side in (0..2).filter(|&side| hosts[side] == host) {
                connection.change(|ends| change(ends, side));
            }
        }
    }

    pub(super) async fn connect(self: &Rc<Self>, from: IpAddr, to: SocketAddr) -> io::Result<Socket> {
        self.travel(from, to.ip()).await;
        self.travel(to.ip(), from).await;
        let backlog = self.ports.borrow().get(&to).and_then(Weak::upgrade);
        let backlog = backlog.ok_or(ErrorKind::ConnectionRefused)?;
        let (hosts, connection) = ([from, to.ip()], Watched::new(<[End; 2]>::default()));
        self.connections.borrow_mut().push((hosts, connection.clone()));
        let [near, far] = [0, 1].map(|side| {
            self.world.spawn(self.process, Box::pin(self.clone().carry(hosts, connection.clone(), side)));
            Socket { connection: connection.clone(), side }
        });
        backlog.change(|waiting| waiting.push_back((far, (from, 0).into())));
        Ok(near)
    }

    /// Delivers what the end at `side` writes, until its FIN has arrived.
    async fn carry(self: Rc<Self>, hosts: [IpAddr; 2], connection: Connection, side: usize) {
        let mut goes_on = true;
        while goes_on {
            connection.until(|ends| !ends[side].outgoing.is_empty() || ends[side].is_finished).await;
            let mut count = connection.look(|ends| ends[side].outgoing.len());
            if count > 0 && self.world.rng().random_ratio(1, 8) {
                count = self.world.rng().random_range(1..=count);
            }
            self.travel(hosts[side], hosts[1 - side]).await;
            goes_on = connection.change(|ends| {
                let [from, to] = ends.get_disjoint_mut([side, 1 - side]).expect("the sides differ");
                match count {
                    _ if from.is_blackholed => return false,
                    0 => to.is_eof = true,
                    _ if to.is_closed => from.is_reset = true,
                    _ => to.arrived.extend_from_slice(&from.outgoing.split_to(count)),
                }
                !to.is_eof && !from.is_reset
            });
        }
    }

    async fn travel(&self, from: IpAddr, to: IpAddr) {
        let NetworkFaults { delay_probability, longest_delay, .. } = self.faults.get();
        let longest =
            if self.world.rng().random_bool(delay_probability) { longest_delay } else { USUAL_DELAY };
        let delay = self.round_trip.get() / 2 + longest.mul_f64(self.world.rng().random());
        let (done, wait) = oneshot::channel();
        self.world.after(self.process, delay, move || done.send(()).unwrap_or(()));
        wait.await.expect("the network lasts as long as the world");
        let is_shut = || self.blocked.borrow().contains(&(from, to)) || self.unpowered.borrow().contains(&to);
        self.opened.until(|| !is_shut()).await;
    }
}
