//! A lab: a leader dies with records that its followers never got. What did each `acks` promise?
//!
//! `cargo run --example lab_leader_failure`. Each of the three nodes is this program, run again as a child.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use ringlane::client::{Acks, Client};
use ringlane::{Broker, Fetch, Handle, NewTopic, Record};
use socket2::{Domain, Socket, Type};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TOPIC: &str = "payments";
const PATIENCE: Duration = Duration::from_secs(60);
const DOOMED_WAIT: Duration = Duration::from_secs(1);

fn main() -> Result<()> {
    match &Vec::from_iter(env::args().skip(1))[..] {
        [] => lab(),
        [id, dir, voters] => serve(id, dir, voters),
        _ => Err("this lab takes no arguments".into()),
    }
}

fn lab() -> Result<()> {
    let (dir, ports) = (tempfile::tempdir()?, [reserve_port()?, reserve_port()?, reserve_port()?]);
    let voters =
        Vec::from_iter((1..).zip(&ports).map(|(id, (address, _))| format!("{id}@{address}"))).join(",");
    let start = |id: i32| Node::start(id, dir.path(), &voters).map(|node| (id, node));

    let mut nodes = (1..=3).map(start).collect::<Result<BTreeMap<_, _>>>()?;
    ask_until_answered(&mut nodes, "create")?;
    let (leader, address) = ask_until_answered(&mut nodes, "address")?;
    println!("1. Three nodes keep a topic, with min.insync.replicas=2. Node {leader} leads.");
    let producer = |acks| Client::new(&address).producer(TOPIC).acks(acks);
    let (none, one, all) =
        (producer(Acks::None).connect()?, producer(Acks::Leader).connect()?, producer(Acks::All));
    let (patient, hasty) = (all.connect()?, producer(Acks::All).delivery_timeout(DOOMED_WAIT).connect()?);
    let offset = patient.send(&Record::new("safe"))?.wait()?;
    println!("   acks=all: \"safe\" is acknowledged at offset {offset}.");

    println!("2. Both followers are killed. The leader cannot tell them from slow ones, and takes writes.");
    nodes.retain(|id, _| *id == leader);
    none.send(&Record::new("unconfirmed"))?.wait()?;
    println!("   acks=0:   \"unconfirmed\" is sent, and there is no reply to wait for.");
    let lost_offset = one.send(&Record::new("acknowledged"))?.wait()?;
    println!(
        "   acks=1:   \"acknowledged\" is acknowledged at offset {lost_offset}, on the leader's disk alone."
    );
    let refusal = hasty.send(&Record::new("refused"))?.wait().expect_err("no follower has it");
    println!("   acks=all: \"refused\" is not acknowledged: {}.", refusal.name());
    drop((none, one, patient, hasty));

    println!("3. The leader is killed, and the followers start again.");
    nodes.clear();
    nodes = (1..=3).filter(|id| *id != leader).map(start).collect::<Result<_>>()?;
    let (heir, log) = ask_until_answered(&mut nodes, "read")?;
    println!("   Node {heir} leads now. Its log: {log}");
    assert_eq!(log, "0=safe");

    println!("4. The old leader returns, and drops what the new one does not have.");
    nodes.extend([start(leader)?]);
    let (_, address) = ask_until_answered(&mut nodes, "address")?;
    Client::new(address).producer(TOPIC).connect()?.send(&Record::new("later"))?.wait()?;
    let (_, log) = ask_until_answered(&mut nodes, "read")?;
    println!("   All three are in sync again. After one more write, the log is: {log}");
    assert_eq!(log, "0=safe 1=later");

    println!("acks=0 and acks=1 each lost a record, and their producers saw no error.");
    println!("acks=all kept all that it acknowledged. Its producer knows which record to send again.");
    Ok(())
}

/// Bound and not listening, it keeps the port from all but the node that is told of it.
fn reserve_port() -> Result<(SocketAddr, Socket)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    Ok((socket.local_addr()?.as_socket().ok_or("no IP address")?, socket))
}

/// Dropping it is `kill -9`.
struct Node(Child);

impl Node {
    fn start(id: i32, dir: &Path, voters: &str) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(id.to_string()).arg(dir.join(id.to_string())).arg(voters);
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    fn ask(&mut self, question: &str) -> Result<String> {
        let mut answer = String::new();
        writeln!(self.0.stdin.as_mut().expect("it is piped"), "{question}")?;
        BufReader::new(self.0.stdout.as_mut().expect("it is piped")).read_line(&mut answer)?;
        Ok(answer.strip_suffix('\n').ok_or("a node has exited")?.to_owned())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The first node that has an answer, and that answer.
fn ask_until_answered(nodes: &mut BTreeMap<i32, Node>, question: &str) -> Result<(i32, String)> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        for (id, node) in nodes.iter_mut() {
            let answer = node.ask(question)?;
            if !answer.is_empty() {
                return Ok((*id, answer));
            }
        }
        thread::sleep(Duration::from_millis(20));
    }
    Err(format!("no node could answer {question:?}").into())
}

/// A child: a broker that answers a question a line, with an empty line if it cannot. It ends with its parent.
fn serve(id: &str, dir: &str, voters: &str) -> Result<()> {
    let node = Broker::builder(dir).set("node.id", id).set("controller.quorum.voters", voters);
    let broker = node.listen("127.0.0.1:0").start().wait()?;
    let (handle, address) = (broker.handle(), broker.address().expect("it listens"));
    for question in io::stdin().lines() {
        let answer = match question?.as_str() {
            "create" => create(&handle),
            "address" => lead_all_three(&handle).map(|()| address.to_string()),
            _ => read(&handle),
        };
        println!("{}", answer.unwrap_or_default());
    }
    Ok(())
}

fn create(handle: &Handle) -> Result<String> {
    handle.create_topic(NewTopic::new(TOPIC).replicas(3).set("min.insync.replicas", 2)).wait()?;
    Ok("created".to_owned())
}

fn lead_all_three(handle: &Handle) -> Result<()> {
    handle.offsets(TOPIC, 0).wait()?;
    let in_sync = handle.metadata().wait()?.topics[0].partitions[0].in_sync.len();
    if in_sync == 3 { Ok(()) } else { Err("a follower is behind".into()) }
}

fn read(handle: &Handle) -> Result<String> {
    let records = handle.fetch(Fetch::new(TOPIC, 0, 0)).wait()?.records.into_iter();
    let shown = records.map(|it| format!("{}={}", it.offset, it.value.unwrap_or_default().escape_ascii()));
    Ok(Vec::from_iter(shown).join(" "))
}
