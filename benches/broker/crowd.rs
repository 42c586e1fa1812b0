//! One healthy client among thousands that stall, trickle, never read or send junk.

use std::io::{self, Read, Write};
use std::iter::once;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::ApiVersionsRequest;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Result;
use crate::broker::{BUDGET_MIB, Broker};
use crate::client::{Client, fetch_from, frame};
use crate::rig::{Rig, ms_since};
use crate::table::{Table, Target};

const CONNECTIONS: f64 = 5000.0;
const EAGER_CONSUMERS: f64 = 900.0;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(5);
const BETWEEN_TRIPS: Duration = Duration::from_millis(1);
/// Each of the crowd has a turn this often.
const TURN: Duration = Duration::from_secs(1);
const BACKLOG_BATCHES: i64 = 1024;

#[derive(Clone, Copy)]
enum Manner {
    Idle,
    HalfSent,
    Trickling,
    DeafToRecords,
    DeafToSmallResponses,
    Junk,
}

/// A tenth of the crowd each.
const MANNERS: [Manner; 10] = {
    use Manner::*;
    [Idle, Idle, Idle, HalfSent, HalfSent, Trickling, Trickling, DeafToRecords, DeafToSmallResponses, Junk]
};

struct Nuisance {
    manner: Manner,
    socket: TcpStream,
}

impl Nuisance {
    fn arrive(broker: &Broker, manner: Manner, random: &mut impl Rng) -> Result<Self> {
        let opening = match manner {
            Manner::Idle => frame(&ApiVersionsRequest::default(), 0)?,
            Manner::HalfSent => [&32_000_u32.to_be_bytes()[..], &[0; 30_000]].concat(),
            Manner::Trickling => [&(90_u32 << 20).to_be_bytes()[..], &[0; 1000]].concat(),
            Manner::DeafToRecords => frame(&fetch_from(0), 4)?.repeat(200),
            Manner::DeafToSmallResponses => frame(&ApiVersionsRequest::default(), 0)?.repeat(100),
            Manner::Junk => (0..256).map(|_| random.random()).collect(),
        };
        let mut socket = TcpStream::connect(broker.address)?;
        socket.write_all(&opening)?;
        socket.set_nonblocking(true)?;
        Ok(Self { manner, socket })
    }

    /// One that the broker has closed comes back.
    fn take_turn(&mut self, broker: &Broker, random: &mut impl Rng) -> Result<()> {
        let more = match self.manner {
            Manner::Idle | Manner::HalfSent => return Ok(()),
            Manner::Trickling | Manner::Junk => vec![0],
            Manner::DeafToRecords => frame(&fetch_from(0), 4)?,
            Manner::DeafToSmallResponses => frame(&ApiVersionsRequest::default(), 0)?.repeat(10),
        };
        if self.socket.write(&more).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
            *self = Self::arrive(broker, self.manner, random)?;
        }
        Ok(())
    }
}

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("crowd");
    let (dir, count) = (rig.scratch()?, (CONNECTIONS * scale) as usize);
    rig.allow_open_files(2 * count + 1024)?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let (mut client, mut offset) = (Client::connect(&broker)?, BACKLOG_BATCHES);
    client.create_topic(1)?;
    (0..BACKLOG_BATCHES).try_for_each(|_| client.append(once(Bytes::new()), &vec![0; 16_000].into()))?;
    let mut rounds =
        || (0..ROUNDS).map(|_| round_trips(&mut client, &mut offset)).collect::<Result<Vec<_>>>();
    let alone = rounds()?;

    let mut random = ChaCha8Rng::seed_from_u64(0);
    let crowd =
        MANNERS.into_iter().cycle().take(count).map(|manner| Nuisance::arrive(&broker, manner, &mut random));
    let (mut crowd, is_over) = (crowd.collect::<Result<Vec<_>>>()?, AtomicBool::new(false));
    let crowded = thread::scope(|scope| {
        let pestering =
            scope.spawn(|| pester(&broker, &mut crowd, &is_over).map_err(|error| error.to_string()));
        let crowded = rounds();
        is_over.store(true, Ordering::Relaxed);
        pestering.join().expect("the crowd does not panic")?;
        crowded
    })?;
    for (company, rounds) in [("alone".to_owned(), alone), (format!("among {count}"), crowded)] {
        for (place, name) in ["p50", "p99", "longest"].into_iter().enumerate() {
            let times: Vec<_> = rounds.iter().map(|round| round[place]).collect();
            table.add(&format!("A write and its read, {company}: {name}, ms"), &times, None);
        }
    }
    table.add("Peak memory with the crowd, MiB", &[broker.peak_mib()?], Some(Target::Under(BUDGET_MIB)));
    drop(crowd);
    broker.stop()
}

/// Consumers whose partition limit is far below the batches on disk all fetch at once, and then take their responses.
pub fn large_first_batches(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let (dir, count) = (rig.scratch()?, (EAGER_CONSUMERS * scale) as usize);
    rig.allow_open_files(2 * count + 1024)?;
    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let mut client = Client::connect(&broker)?;
    client.create_topic(1)?;
    (0..count).try_for_each(|_| client.append(once(Bytes::new()), &vec![0; 1_000_000].into()))?;
    broker.stop()?;

    let broker = Broker::ringlane(rig, dir.path(), &[])?;
    let ask = |offset| -> Result<TcpStream> {
        let (mut socket, mut request) = (TcpStream::connect(broker.address)?, fetch_from(offset));
        request.topics[0].partitions[0].partition_max_bytes = 32 << 10;
        socket.write_all(&frame(&request, 4)?)?;
        Ok(socket)
    };
    let consumers = (0..count as i64).map(ask).collect::<Result<Vec<_>>>()?;
    thread::sleep(TURN);
    let take = |mut socket: TcpStream| {
        let mut size = [0; 4];
        socket.read_exact(&mut size)?;
        io::copy(&mut socket.take(u32::from_be_bytes(size).into()), &mut io::sink())
    };
    let takers: Vec<_> = consumers.into_iter().map(|socket| thread::spawn(move || take(socket))).collect();
    for taker in takers {
        if taker.join().expect("a consumer does not panic")? < 1_000_000 {
            return Err("a consumer did not get its batch".into());
        }
    }
    let name = format!("Peak memory with {count} fetches of a 1 MB batch over their limit, MiB");
    table.add(&name, &[broker.peak_mib()?], Some(Target::Under(BUDGET_MIB)));
    broker.stop()
}

fn pester(broker: &Broker, crowd: &mut [Nuisance], is_over: &AtomicBool) -> Result<()> {
    let (mut random, pause) =
        (ChaCha8Rng::seed_from_u64(1), TURN * MANNERS.len() as u32 / crowd.len().max(1) as u32);
    while !is_over.load(Ordering::Relaxed) {
        for few in crowd.chunks_mut(MANNERS.len()) {
            few.iter_mut().try_for_each(|nuisance| nuisance.take_turn(broker, &mut random))?;
            thread::sleep(pause);
        }
    }
    Ok(())
}

/// The median, the 99th percentile and the longest, in milliseconds.
fn round_trips(client: &mut Client, offset: &mut i64) -> Result<[f64; 3]> {
    let (started, value, mut times) = (Instant::now(), Bytes::from(vec![1; 1024]), Vec::new());
    while started.elapsed() < ROUND {
        let began = Instant::now();
        client.append(once(Bytes::new()), &value)?;
        if client.fetch(*offset)?.len() != 1 {
            return Err("the record that was just written was not read".into());
        }
        times.push(ms_since(began));
        *offset += 1;
        thread::sleep(BETWEEN_TRIPS);
    }
    times.sort_by(f64::total_cmp);
    Ok([0.5, 0.99, 1.0].map(|share| times[((times.len() - 1) as f64 * share) as usize]))
}
