//! How fast the schema registry loads and answers, and what checking on produce costs.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::Result;
use crate::broker::{Broker, TIMEOUT, free_address};
use crate::http::Http;
use crate::load::GIB;
use crate::rig::{Rig, ms_since, output, ringlane};
use crate::table::{Table, Target, each, ratios};

const ROUNDS: usize = 3;
const CONNECTIONS: usize = 16;
const LOOKED_UP_SCHEMAS: usize = 1000;

pub fn measure(rig: &Rig, karapace: Option<&Path>, scale: f64, table: &mut Table) -> Result<()> {
    eprintln!("registry");
    loading(rig, scale, table)?;
    look_ups(rig, karapace, scale, table)?;
    checking(rig, scale, table)
}

impl Http {
    fn register(&mut self, subject: &str, number: usize) -> Result<()> {
        self.call(
            &format!("POST /subjects/{subject}/versions"),
            &json!({ "schema": schema(number) }).to_string(),
        )
        .map(drop)
    }
}

/// About 1,000 bytes.
fn schema(number: usize) -> String {
    let fields = (0..18)
        .map(|index| json!({ "name": format!("field{index}"), "type": ["null", "string"], "default": null }));
    json!({ "type": "record", "name": format!("Record{number}"), "fields": Vec::from_iter(fields) })
        .to_string()
}

fn serve(rig: &Rig, dir: &Path) -> Result<(Broker, SocketAddr)> {
    let address = free_address()?;
    Ok((Broker::ringlane(rig, dir, &[&format!("registry.listen={address}")])?, address))
}

fn command(broker: &Broker, words: &str) -> Command {
    let mut command = Command::new(ringlane());
    command.args(words.split(' ')).args(["--bootstrap", &broker.address.to_string()]);
    command
}

fn loading(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    let mut times = Vec::new();
    for count in [10_000.0, 100_000.0].map(|count| (count * scale) as usize) {
        let dir = rig.scratch()?;
        let line = |id| {
            let subject = format!("topic-{id}-value");
            let value =
                json!({ "subject": subject, "version": 1, "id": id, "schema": schema(id), "deleted": false });
            format!(r#"{{"keytype":"SCHEMA","subject":"{subject}","version":1,"magic":1}}|{value}"#) + "\n"
        };
        let records = dir.path().join("records");
        fs::write(&records, String::from_iter((1..=count).map(line)))?;
        let (broker, _) = serve(rig, dir.path())?;
        output(command(&broker, "produce _schemas --key-separator |").stdin(File::open(records)?))?;
        broker.stop()?;
        let (mut load_ms, mut added_mib) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let (broker, address) = serve(rig, dir.path())?;
            let (before_mib, started) = (broker.resident_mib()?, Instant::now());
            Http::connect(address)?.call(&format!("GET /schemas/ids/{count}"), "")?;
            load_ms.push(ms_since(started));
            added_mib.push(broker.resident_mib()? - before_mib);
            broker.stop()?;
        }
        let name = format!("{count} schemas of {} bytes", schema(count).len());
        table.add(&format!("{name}: first look-up after a start, ms"), &load_ms, None);
        table.add(&format!("{name}: added memory, MiB"), &added_mib, None);
        times.push(load_ms);
    }
    table.add(
        "Ten times the schemas: times the time to load",
        &ratios(&times[1], &times[0]),
        Some(Target::Under(12.0)),
    );
    Ok(())
}

/// Look-ups a second, and the registry's CPU time for each in microseconds.
fn look_up_round(process: &Broker, address: SocketAddr, duration: Duration) -> Result<(f64, f64)> {
    let (cpu_before_s, started) = (process.cpu_s()?, Instant::now());
    let ask = |first: usize| -> Result<usize> {
        let (mut http, mut count) = (Http::connect(address)?, 0);
        while started.elapsed() < duration {
            http.call(&format!("GET /schemas/ids/{}", 1 + (first + 7 * count) % LOOKED_UP_SCHEMAS), "")?;
            count += 1;
        }
        Ok(count)
    };
    let count = thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..CONNECTIONS).map(|first| scope.spawn(move || ask(first).map_err(|it| it.to_string()))),
        );
        threads
            .into_iter()
            .map(|thread| thread.join().expect("it does not panic"))
            .sum::<std::result::Result<usize, _>>()
    })? as f64;
    Ok((count / started.elapsed().as_secs_f64(), (process.cpu_s()? - cpu_before_s) * 1e6 / count))
}

fn look_ups(rig: &Rig, karapace: Option<&Path>, scale: f64, table: &mut Table) -> Result<()> {
    let dirs = [rig.scratch()?, rig.scratch()?, rig.scratch()?];
    let (mut registries, mut backing) = (vec![("ringlane", serve(rig, dirs[0].path())?)], None);
    if let Some(launcher) = karapace {
        let (broker, address) =
            (backing.insert(Broker::ringlane(rig, dirs[1].path(), &[])?), free_address()?);
        let mut command = rig.on_broker_cpu(std::path::absolute(launcher)?);
        command.arg(broker.address.to_string()).arg(address.port().to_string());
        registries.push(("Karapace", (Broker::spawn(rig, command, dirs[2].path(), address)?, address)));
    }
    for (name, (process, address)) in &registries {
        while Http::connect(*address)
            .map_err(Into::into)
            .and_then(|mut http| http.register("first", 1))
            .is_err()
        {
            if process.started.elapsed() > TIMEOUT {
                return Err(process.failure("did not take a schema"));
            }
            thread::sleep(Duration::from_millis(100));
        }
        let (mut http, started) = (Http::connect(*address)?, Instant::now());
        (2..=LOOKED_UP_SCHEMAS)
            .try_for_each(|number| http.register(&format!("topic-{number}-value"), number))?;
        table.add(
            &format!("{name}: a registration, ms"),
            &[ms_since(started) / (LOOKED_UP_SCHEMAS - 1) as f64],
            None,
        );
    }
    let mut rounds = vec![Vec::new(); registries.len()];
    for _ in 0..ROUNDS {
        for ((_, (process, address)), rounds) in registries.iter().zip(&mut rounds) {
            rounds.push(look_up_round(process, *address, Duration::from_secs(3).mul_f64(scale))?);
        }
    }
    for ((name, _), rounds) in registries.iter().zip(&rounds) {
        table.add(&format!("{name}: look-ups by id a second"), &each(rounds, |it| it.0), None);
        table.add(&format!("{name}: CPU for a look-up, µs"), &each(rounds, |it| it.1), None);
    }
    if let [own, other] = &rounds[..] {
        table.add(
            "Look-ups by id: times Karapace's rate",
            &ratios(&each(own, |it| it.0), &each(other, |it| it.0)),
            None,
        );
    }
    Ok(())
}

fn checking(rig: &Rig, scale: f64, table: &mut Table) -> Result<()> {
    const PREFIX: &[u8] = b"\0\0\0\0\x01";
    for (value_bytes, codec) in [(1000, "none"), (100, "none"), (100, "lz4")] {
        let (dir, count) = (rig.scratch()?, (5e8 * scale) as usize / value_bytes);
        let (input, (broker, address)) = (dir.path().join("input"), serve(rig, dir.path())?);
        let lines = (0..10_000_u64).flat_map(|number| {
            let text =
                format!("{:<1$}\n", number.wrapping_mul(0x9e37_79b9_7f4a_7c15), value_bytes - PREFIX.len());
            [PREFIX, text.as_bytes()].concat()
        });
        let lines = Vec::from_iter(lines).repeat(count.div_ceil(10_000));
        fs::write(&input, &lines).map_err(Into::into).and_then(|()| rig.sync())?;
        Http::connect(address)?.register("checked-value", 1)?;
        output(&mut command(
            &broker,
            "topic create checked --config confluent.value.schema.validation=true",
        ))?;
        output(&mut command(&broker, "topic create plain"))?;
        let cost = |topic: &str| -> Result<f64> {
            let before_s = broker.cpu_s()?;
            output(
                command(&broker, &format!("produce {topic} --compression {codec}"))
                    .stdin(File::open(&input)?),
            )?;
            Ok((broker.cpu_s()? - before_s) * GIB as f64 / lines.len() as f64)
        };
        cost("plain")?;
        let rounds =
            (0..ROUNDS).map(|_| Ok((cost("plain")?, cost("checked")?))).collect::<Result<Vec<_>>>()?;
        let (name, plain) =
            (format!("Records of {value_bytes} bytes, compression {codec}"), each(&rounds, |it| it.0));
        table.add(&format!("{name}: unchecked, CPU-s/GiB"), &plain, None);
        table.add(
            &format!("{name}: checked, times the CPU"),
            &ratios(&each(&rounds, |it| it.1), &plain),
            None,
        );
    }
    Ok(())
}
