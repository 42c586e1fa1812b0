//! The group coordinator: many groups, a large group, many commits, and loading after a long history.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{JoinGroupRequest, ListGroupsRequest, OffsetCommitRequest, SyncGroupRequest};

use crate::Result;
use crate::basics::rest;
use crate::broker::{BUDGET_MIB, Broker, TIMEOUT};
use crate::client::{Client, check};
use crate::members::{COMMIT, JOIN, Member, SYNC, assignment, check_commit};
use crate::rig::{Rig, ms_since};
use crate::table::{Table, Target, median};

const ROUNDS: u8 = 3;
const NO_DELAY: &str = "group.initial.rebalance.delay.ms=0";
const GROUPS: f64 = 10_000.0;
const MEMBERS: f64 = 500.0;
const CONNECTIONS: f64 = 64.0;
const GROUPS_PER_CONNECTION: usize = 16;
const COMMIT_ROUND: Duration = Duration::from_secs(4);
const LOADED_GROUPS: f64 = 1000.0;
const LOADED_PARTITIONS: i32 = 10;
/// Of each offset, in the shorter history.
const REWRITES: i64 = 100;
const PROMPT_CLEANER: [&str; 2] = ["log.cleaner.backoff.ms=1000", "log.initial.task.delay.ms=0"];
/// Compaction rests once it has logged nothing for this long.
const CLEANER_REST: Duration = Duration::from_secs(3);

pub fn measure(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let scaled = |count: f64| ((count * scale) as usize).max(2);
    many_groups(rig, scaled(GROUPS), table)?;
    large_group(rig, scaled(MEMBERS), table)?;
    commits(rig, scaled(CONNECTIONS), COMMIT_ROUND.mul_f64(scale.clamp(0.1, 1.0)), table)?;
    let short_ms = load(rig, scaled(LOADED_GROUPS), REWRITES, table)?;
    let long_ms = load(rig, scaled(LOADED_GROUPS), 10 * REWRITES, table)?;
    table.add("Ten times the commits: times as long", &[long_ms / short_ms], Some(Target::AtMost(2.0)));
    Ok(())
}

fn start(rig: &Rig, dir: &Path, partitions: i32, settings: &[&str]) -> Result<(Broker, Client)> {
    let broker = Broker::ringlane(rig, dir, settings)?;
    let mut client = Client::connect(&broker)?;
    client.create_topic(partitions)?;
    client.await_coordinators()?;
    Ok((broker, client))
}

fn many_groups(rig: &Rig, count: usize, table: &mut Table) -> Result<()> {
    let (name, dir) = (format!("{count} groups"), rig.scratch()?);
    eprintln!("{name}");
    let (broker, mut client) = start(rig, dir.path(), 1, &[NO_DELAY])?;
    let started = Instant::now();
    let members = client.form_groups(count)?;
    client.commit_all(&members, 1, 1)?;
    table.add(&format!("{name}: join, sync and commit, s"), &[started.elapsed().as_secs_f64()], None);
    let (mib, percent) = rest(&broker)?;
    table.add(&format!("{name}: memory, MiB"), &[mib], Some(Target::Under(BUDGET_MIB)));
    table.add(&format!("{name}: idle CPU, % of a core"), &[percent], Some(Target::Under(1.0)));
    let mut times_ms = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let response = client.call(&ListGroupsRequest::default(), 4)?;
        times_ms.push(ms_since(started));
        check(response.error_code)?;
        let stable = response.groups.iter().filter(|group| &*group.group_state == "Stable").count();
        if stable != count {
            return Err(broker.failure(&format!("lists {stable} of {count} groups as stable")));
        }
    }
    table.add(&format!("{name}: ListGroups, ms"), &times_ms, None);
    broker.stop()
}

fn large_group(rig: &Rig, count: usize, table: &mut Table) -> Result<()> {
    eprintln!("a group of {count}");
    let dir = rig.scratch()?;
    let (broker, mut client) = start(rig, dir.path(), count.try_into()?, &[])?;
    let mut members: Vec<_> = (0..count).map(|_| Member::outside(0)).collect();
    client.enrol(&mut members)?;
    let connect = |member| Ok((member, Client::connect(&broker)?));
    let mut members = members.into_iter().map(connect).collect::<Result<Vec<_>>>()?;
    // The first waits out the initial delay, which gathers everyone into one generation.
    rebalance(&mut members, 0)?;
    let times_ms = (1..=ROUNDS).map(|round| rebalance(&mut members, round)).collect::<Result<Vec<_>>>()?;
    table.add(&format!("Rebalance of {count} members, ms"), &times_ms, Some(Target::Under(1000.0)));
    broker.stop()
}

/// The milliseconds from the last JoinGroup until every member has its assignment.
fn rebalance(members: &mut [(Member, Client)], round: u8) -> Result<f64> {
    let places: BTreeMap<_, _> = members.iter().map(|(member, _)| member.id.clone()).zip(0..).collect();
    let mut last_joined = Instant::now();
    for (member, client) in &mut *members {
        last_joined = Instant::now();
        client.send(&member.join(round)?, JOIN)?;
    }
    for (member, client) in &mut *members {
        let joined = client.receive::<JoinGroupRequest>(JOIN)?;
        if joined.error_code == 0 && joined.generation_id <= member.generation {
            return Err("a changed subscription began no new generation".into());
        }
        client.send(&member.sync(joined, |id| places[id])?, SYNC)?;
    }
    for (member, client) in members {
        let response = client.receive::<SyncGroupRequest>(SYNC)?;
        check(response.error_code)?;
        if response.assignment != assignment(places[&member.id])? {
            return Err("a member did not get the assignment that its leader gave it".into());
        }
    }
    Ok(ms_since(last_joined))
}

fn commits(rig: &Rig, connections: usize, length: Duration, table: &mut Table) -> Result<()> {
    let (count, dir) = (connections * GROUPS_PER_CONNECTION, rig.scratch()?);
    let name = format!("Durable commits of {count} groups");
    eprintln!("{name}");
    let (broker, mut client) = start(rig, dir.path(), 1, &[NO_DELAY])?;
    let (members, mut offsets) = (client.form_groups(count)?, vec![0; count]);
    let mut clients = (0..connections).map(|_| Client::connect(&broker)).collect::<Result<Vec<_>>>()?;
    let (mut rates, mut p50_ms, mut p99_ms) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let started = Instant::now();
        let shares = members.chunks(GROUPS_PER_CONNECTION).zip(offsets.chunks_mut(GROUPS_PER_CONNECTION));
        let mut latencies_ms = thread::scope(|scope| -> Result<Vec<f64>> {
            let threads = clients.iter_mut().zip(shares).map(|(client, (members, offsets))| {
                scope.spawn(move || {
                    keep_committing(client, members, offsets, started + length)
                        .map_err(|error| error.to_string())
                })
            });
            let mut all = Vec::new();
            for thread in threads.collect::<Vec<_>>() {
                all.extend(thread.join().expect("a committer does not panic")?);
            }
            Ok(all)
        })?;
        rates.push(latencies_ms.len() as f64 / started.elapsed().as_secs_f64());
        latencies_ms.sort_by(f64::total_cmp);
        p50_ms.push(latencies_ms[latencies_ms.len() / 2]);
        p99_ms.push(latencies_ms[latencies_ms.len() * 99 / 100]);
    }
    let expected: Vec<_> = offsets.into_iter().map(|offset| vec![offset]).collect();
    restart(rig, dir.path(), broker, &members, &expected)?.0.stop()?;
    table.add(&format!("{name}, a second"), &rates, Some(Target::AtLeast(20_000.0)));
    table.add(&format!("{name}: p50, ms"), &p50_ms, None);
    table.add(&format!("{name}: p99, ms"), &p99_ms, None);
    Ok(())
}

/// Each member commits its next offset as soon as its last is answered. Gives every commit's milliseconds.
fn keep_committing(
    client: &mut Client,
    members: &[Member],
    offsets: &mut [i64],
    until: Instant,
) -> Result<Vec<f64>> {
    let mut send = |client: &mut Client, place: usize| -> Result<(usize, Instant)> {
        offsets[place] += 1;
        let sent = Instant::now();
        client.send(&members[place].commit(1, offsets[place]), COMMIT).map(|()| (place, sent))
    };
    let mut in_flight =
        (0..members.len()).map(|place| send(client, place)).collect::<Result<VecDeque<_>>>()?;
    let mut latencies_ms = Vec::new();
    while let Some((place, sent)) = in_flight.pop_front() {
        check_commit(&client.receive::<OffsetCommitRequest>(COMMIT)?)?;
        latencies_ms.push(ms_since(sent));
        if Instant::now() < until {
            in_flight.push_back(send(client, place)?);
        }
    }
    Ok(latencies_ms)
}

/// Returns the median milliseconds until a restarted broker has given every offset.
fn load(rig: &Rig, groups: usize, rewrites: i64, table: &mut Table) -> Result<f64> {
    let (live, dir) = (groups as i64 * i64::from(LOADED_PARTITIONS), rig.scratch()?);
    let name = format!("{live} offsets after {} commits", live * rewrites);
    eprintln!("{name}");
    let (mut broker, mut client) = start(rig, dir.path(), LOADED_PARTITIONS, &PROMPT_CLEANER)?;
    let members: Vec<_> = (0..groups).map(Member::outside).collect();
    (1..=rewrites).try_for_each(|offset| client.commit_all(&members, LOADED_PARTITIONS, offset))?;
    await_cleaner(&broker)?;
    let expected = vec![vec![rewrites; LOADED_PARTITIONS as usize]; groups];
    let mut times_ms = vec![0.0; ROUNDS.into()];
    for time_ms in &mut times_ms {
        (broker, *time_ms) = restart(rig, dir.path(), broker, &members, &expected)?;
    }
    broker.stop()?;
    table.add(&format!("{name}: loaded after kill -9, ms"), &times_ms, None);
    Ok(median(&times_ms))
}

fn await_cleaner(broker: &Broker) -> Result<()> {
    let (started, passes) = (Instant::now(), || broker.compactions());
    while started.elapsed() < TIMEOUT {
        let before = passes();
        thread::sleep(CLEANER_REST);
        if passes() == before {
            return Ok(());
        }
    }
    Err(broker.failure("did not finish compacting"))
}

/// Kills the broker. Also gives the milliseconds from `exec` until every group's offsets are back.
fn restart(
    rig: &Rig,
    dir: &Path,
    broker: Broker,
    members: &[Member],
    expected: &[Vec<i64>],
) -> Result<(Broker, f64)> {
    broker.kill()?;
    let broker = Broker::ringlane(rig, dir, &[])?;
    let offsets = Client::connect(&broker)?.await_offsets(members)?;
    let time_ms = ms_since(broker.started);
    if offsets != expected {
        return Err(broker.failure("lost acknowledged commits in a restart"));
    }
    Ok((broker, time_ms))
}
