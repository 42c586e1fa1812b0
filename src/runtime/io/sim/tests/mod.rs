//! Checks that the simulator keeps synced data, can lose everything else, and is deterministic.

mod network;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;

use super::*;
use crate::runtime::io::{Access, File};

/// A file `/f` that durably holds 1,024 ones.
fn with_file(sim: &Sim) -> (Node, Io, File) {
    let node = sim.node(Disk::default());
    node.disk().put(Path::new("/f"), vec![1; 1024]);
    let io = node.boot();
    let file = node.run(io.open(Path::new("/f"), Access::Buffered)).unwrap().unwrap();
    (node, io, file)
}

fn filled(byte: u8, len: usize) -> Bytes {
    vec![byte; len].into()
}

/// Every way in which `/f` came through a power cut, as the byte that fills each sector.
fn outcomes(act: impl Fn(&Node, &File)) -> Vec<Vec<u8>> {
    let outcome = |seed| {
        let sim = Sim::new(seed);
        let (node, _, file) = with_file(&sim);
        act(&node, &file);
        node.cut_power();
        let bytes = node.disk().contents(Path::new("/f")).unwrap();
        assert!(bytes.chunks(512).all(|sector| sector.iter().all(|byte| *byte == sector[0])));
        bytes.into_iter().step_by(512).collect()
    };
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn an_unsynced_write_tears_by_sector_even_after_a_kill() {
    let found = outcomes(|node, file| {
        node.run(file.write_at(0, filled(2, 1024))).unwrap().unwrap();
        node.kill();
        assert_eq!(node.disk().contents(Path::new("/f")).unwrap(), [2; 1024]);
    });
    assert_eq!(found, [[1, 1], [1, 2], [2, 1], [2, 2]]);
}

#[test]
fn a_durable_write_saves_only_its_own_range_and_length() {
    let found = outcomes(|node, file| {
        node.run(file.set_len(512)).unwrap().unwrap();
        node.run(file.write_durably_at(1024, filled(3, 512))).unwrap().unwrap();
    });
    assert_eq!(found, [[1, 0, 3], [1, 1, 3]]);
}

#[test]
fn a_sync_saves_all_unless_it_is_halted_ignored_or_fails() {
    let after = |fault: Option<Fault>| {
        outcomes(|node, file| {
            node.run(file.allocate(1024, 512)).unwrap().unwrap();
            let next = node.disk().steps().len();
            fault.into_iter().for_each(|fault| node.disk().schedule_fault(next, fault));
            let synced = node.run(file.sync());
            assert_eq!(synced.is_none(), fault == Some(Fault::Halt));
            if fault == Some(Fault::Eio) {
                assert!(synced.unwrap().is_err());
                node.run(file.sync()).unwrap().unwrap();
            }
        })
    };
    assert_eq!(after(None), [[1, 1, 0]]);
    assert_eq!(after(Some(Fault::Eio)), [[1, 1]]);
    assert_eq!(after(Some(Fault::Halt)), [vec![1, 1], vec![1, 1, 0]]);
    assert_eq!(after(Some(Fault::IgnoreSync)), [vec![1, 1], vec![1, 1, 0]]);
}

#[test]
fn any_subset_of_unsynced_names_survives_and_a_rename_is_atomic() {
    let names = |is_synced: bool| {
        let outcome = |seed| {
            let sim = Sim::new(seed);
            let (node, io, _) = with_file(&sim);
            node.run(async {
                io.rename(Path::new("/f"), Path::new("/g")).await.unwrap();
                io.write_file(Path::new("/h"), filled(1, 1)).await.unwrap();
                if is_synced {
                    io.sync_dir(Path::new("/")).await.unwrap();
                }
            });
            node.cut_power();
            node.disk().list(Path::new("/")).unwrap().into_iter().map(|entry| entry.name).collect()
        };
        Vec::from_iter((0..100).map(outcome).collect::<BTreeSet<String>>())
    };
    assert_eq!(names(false), ["f", "fh", "g", "gh"]);
    assert_eq!(names(true), ["gh"]);
}

#[test]
fn a_full_disk_takes_what_fits() {
    let sim = Sim::new(0);
    let (node, _, file) = with_file(&sim);
    node.disk().set_capacity(Some(8192));
    assert!(node.run(file.write_at(0, filled(2, 9000))).unwrap().unwrap_err().is_resource_exhausted());
    assert_eq!(node.disk().used_bytes(), 8192);
    node.run(file.write_at(0, filled(3, 8192))).unwrap().unwrap();
}

#[test]
fn a_hung_disk_holds_changes_until_it_is_released_and_goes_on_reading() {
    let sim = Sim::new(0);
    let (node, io, file) = with_file(&sim);
    node.hang_disk();
    let wait = Duration::from_secs(100);
    assert!(node.run(io.timeout(wait, file.write_at(0, filled(2, 1024)))).unwrap().is_none());
    assert!(node.run(io.timeout(wait, file.sync())).unwrap().is_none());
    assert!(node.run(io.timeout(wait, io.create_dir(Path::new("/d")))).unwrap().is_none());
    assert_eq!(node.run(file.read_at(0, 1024)).unwrap().unwrap(), filled(1, 1024));
    node.release_disk();
    node.run(io.sleep(wait));
    assert_eq!(node.disk().contents(Path::new("/f")).unwrap(), [2; 1024]);
    assert!(node.disk().list(Path::new("/d")).is_ok());
}

#[test]
fn a_clock_jump_moves_one_wall_clock_and_outlasts_a_restart() {
    let sim = Sim::new(0);
    let [jumping, steady] = [(); 2].map(|()| sim.node(Disk::default()));
    jumping.jump_clock(5000);
    jumping.jump_clock(-7000);
    assert_eq!(jumping.boot().wall_ms() - steady.boot().wall_ms(), -2000);
}

#[test]
fn an_unaligned_direct_write_is_refused() {
    let sim = Sim::new(0);
    let (node, io, _) = with_file(&sim);
    let file = node.run(io.open(Path::new("/f"), Access::Direct)).unwrap().unwrap();
    assert!(node.run(file.write_at(0, filled(2, 512))).unwrap().is_err());
}

#[test]
#[should_panic(expected = "two writes to one block")]
fn two_writes_to_one_block_are_caught() {
    let sim = Sim::new(0);
    let (node, _, file) = with_file(&sim);
    node.run(join_all([0, 512].map(|position| file.write_at(position, filled(2, 512)))));
}

#[test]
fn the_seed_alone_decides_the_order_of_completions() {
    let order = |seed| {
        let sim = Sim::new(seed);
        let (node, io, _) = with_file(&sim);
        let paths = ["/a", "/b", "/c", "/d", "/e", "/g"].map(Path::new);
        node.run(join_all(paths.map(|path| io.write_file(path, filled(1, 1)))));
        (node.disk().steps().to_vec(), io.random())
    };
    assert_eq!(order(1), order(1));
    assert_ne!(order(1).0, order(2).0);
}

#[test]
fn nodes_share_virtual_time_and_a_kill_ends_only_its_own_tasks() {
    let sim = Sim::new(0);
    let (nodes, woken) = ([(); 2].map(|()| sim.node(Disk::default())), Rc::new(Cell::new(0)));
    let ios = nodes.each_ref().map(Node::boot);
    for io in &ios {
        let (own, woken) = (io.clone(), woken.clone());
        io.spawn("sleeper", async move {
            own.sleep(Duration::from_secs(3600)).await;
            woken.set(woken.get() + 1);
        });
    }
    nodes[0].kill();
    let began_ms = ios[1].wall_ms();
    nodes[1].run(ios[1].sleep(Duration::from_secs(7200)));
    assert_eq!((woken.get(), ios[1].wall_ms() - began_ms), (1, 7_200_000));
}
