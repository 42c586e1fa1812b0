//! Holds the architecture: the order of the modules, what each may touch, and that no files import each other.
//!
//! The broker reaches the outside only through `io`, so that a simulator can stand in for it and replay a
//! run from its seed.

#[path = "module_order/cycles.rs"]
mod cycles;
#[path = "module_order/scan.rs"]
mod scan;

use std::fs;
use std::path::Path;

use scan::{File, MUTABLE_STATIC, Mention, Sources};

/// A module may not use one of a later kind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    /// Does no I/O and reads no clock.
    Pure,
    /// Calls the operating system.
    Io,
    /// Reaches the outside through `io` alone.
    Broker,
    /// Runs in other people's threads, with the standard library's I/O.
    Outer,
}

/// Each module may use only those before it. A folder's own line covers whatever in it has none.
const ORDER: &[(&str, Kind)] = &[
    ("protocol::types", Kind::Pure),
    ("protocol::varint", Kind::Pure),
    ("protocol::record", Kind::Pure),
    ("protocol::wire", Kind::Pure),
    ("protocol", Kind::Pure),
    ("config", Kind::Pure),
    ("security", Kind::Pure),
    ("runtime::metrics", Kind::Pure),
    ("runtime::io", Kind::Io),
    ("runtime::blocking", Kind::Outer),
    ("runtime", Kind::Io),
    ("storage::producer_state", Kind::Pure),
    ("storage::bucket", Kind::Broker),
    ("storage", Kind::Broker),
    ("cluster::metadata", Kind::Pure),
    ("cluster::controller", Kind::Pure),
    ("cluster::peer", Kind::Broker),
    ("cluster", Kind::Broker),
    ("replication", Kind::Pure),
    ("replication::partition", Kind::Broker),
    ("shard", Kind::Broker),
    ("coordinator::state_machine", Kind::Pure),
    ("coordinator::share", Kind::Pure),
    ("coordinator::group", Kind::Pure),
    ("coordinator::transaction", Kind::Pure),
    ("coordinator", Kind::Broker),
    ("archive", Kind::Broker),
    ("registry", Kind::Pure),
    ("registry::service", Kind::Broker),
    ("api", Kind::Broker),
    ("server::operation", Kind::Broker),
    ("server", Kind::Broker),
    ("client", Kind::Outer),
    ("console", Kind::Outer),
    ("embed::blocks", Kind::Broker),
    ("embed", Kind::Outer),
    ("tools", Kind::Outer),
    ("simulation", Kind::Broker),
    ("fuzz", Kind::Outer),
];

struct Ban {
    kinds: &'static [Kind],
    in_tests_too: bool,
    /// Separated by spaces. Each matches anywhere in a path that does not lead into this crate.
    names: &'static str,
    reason: &'static str,
}

const BEHIND_IO: &[Kind] = &[Kind::Pure, Kind::Broker];
const IN_THE_BROKER: &[Kind] = &[Kind::Pure, Kind::Io, Kind::Broker];
const CLOCK: &str = "the time comes from `io`, or as an argument";
const GLOBAL_STATE: &str = "the broker has no global state";

const BANS: &[Ban] = &[
    Ban {
        kinds: &[Kind::Pure, Kind::Broker, Kind::Outer],
        in_tests_too: true,
        names: "glommio io_uring libc mio unsafe",
        reason: "only `io` may use it",
    },
    Ban {
        kinds: BEHIND_IO,
        in_tests_too: false,
        names: "std::* std::fs std::os::unix::fs std::os::unix::net std::net::* std::net::TcpStream \
                std::net::TcpListener std::net::UdpSocket ToSocketAddrs socket2 std::thread \
                .exists .try_exists .is_dir .is_file .read_dir .canonicalize",
        reason: "files, sockets and threads come from `io`",
    },
    Ban {
        kinds: &[Kind::Pure],
        in_tests_too: false,
        names: "std::env std::process std::io::stdin std::io::stdout std::io::stderr print println eprint eprintln",
        reason: "this module does no I/O",
    },
    Ban { kinds: BEHIND_IO, in_tests_too: false, names: "Instant::now SystemTime::now", reason: CLOCK },
    Ban {
        kinds: BEHIND_IO,
        in_tests_too: false,
        names: "OsRng ThreadRng thread_rng rand::rng rand::random from_os_rng try_from_os_rng getrandom \
                RandomState new_v4",
        reason: "randomness comes from `io`, or as an argument",
    },
    Ban {
        kinds: IN_THE_BROKER,
        in_tests_too: false,
        names: "HashMap HashSet",
        reason: "nothing may depend on hash order; use a BTreeMap or BTreeSet",
    },
    Ban { kinds: IN_THE_BROKER, in_tests_too: false, names: "thread_local", reason: GLOBAL_STATE },
];

fn rank(path: &[String]) -> Option<usize> {
    let place =
        |depth| ORDER.iter().position(|(name, _)| path.get(..depth).is_some_and(|it| it.join("::") == *name));
    place(2).or(place(1))
}

fn names(mention: &Mention, name: &str) -> bool {
    let wanted: Vec<&str> = name.split("::").collect();
    mention.path[0] != "crate" && mention.path.windows(wanted.len()).any(|window| window == wanted)
}

/// Why the module at `own_rank` may not make this mention, if it may not.
fn objection(file: &File, mention: &Mention, own_rank: usize) -> Option<&'static str> {
    if let [root, target @ ..] = &mention.path[..]
        && root == "crate"
        && !target.is_empty()
    {
        return match rank(target) {
            // As in `pub(in crate::storage)`.
            Some(_) if mention.owner.starts_with(target) => None,
            Some(target_rank) if target_rank > own_rank => Some("a module may use only those before it"),
            Some(target_rank) if ORDER[target_rank].1 > ORDER[own_rank].1 => {
                Some("it does I/O that this module may not")
            }
            Some(_) => None,
            None => Some("name the module that it comes from, not the crate root"),
        };
    }
    let kind = ORDER[own_rank].1;
    if !mention.in_test {
        if IN_THE_BROKER.contains(&kind) && names(mention, MUTABLE_STATIC) {
            return Some(GLOBAL_STATE);
        }
        if BEHIND_IO.contains(&kind) && names(mention, ".elapsed") && uses_std_clock_types(file) {
            return Some(CLOCK);
        }
    }
    BANS.iter()
        .filter(|ban| ban.kinds.contains(&kind) && (ban.in_tests_too || !mention.in_test))
        .find(|ban| ban.names.split_whitespace().any(|name| names(mention, name)))
        .map(|ban| ban.reason)
}

fn uses_std_clock_types(file: &File) -> bool {
    let types = ["Instant", "SystemTime", "UNIX_EPOCH"];
    file.mentions.iter().any(|mention| !mention.in_test && types.iter().any(|name| names(mention, name)))
}

fn violations(sources: &Sources) -> Vec<String> {
    let (files, top_level) = scan::scan_crate(sources);
    let unlisted = top_level.iter().filter(|module| rank(std::slice::from_ref(module)).is_none());
    let mut found: Vec<String> = unlisted.map(|module| format!("`{module}` has no place in ORDER")).collect();
    for file in &files {
        for mention in &file.mentions {
            let own_rank = rank(&mention.owner);
            if let Some(reason) = own_rank.and_then(|own_rank| objection(file, mention, own_rank)) {
                found.push(format!(
                    "src/{}:{}: `{}`: {reason}",
                    file.name,
                    mention.line,
                    mention.path.join("::")
                ));
            }
        }
    }
    found.extend(cycles::find(&files));
    found
}

fn read_sources(root: &Path, folder: &Path, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            read_sources(root, &path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            sources.insert(name, fs::read_to_string(&path).unwrap());
        }
    }
}

#[test]
fn the_crate_keeps_every_rule() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Sources::new();
    read_sources(&root, &root, &mut sources);
    let found = violations(&sources);
    assert!(found.is_empty(), "\n{}", found.join("\n"));
}

/// The violations in a crate that has `code` in `<module>/inner.rs`.
fn violations_in(module: &str, declaration: &str, code: &str) -> Vec<String> {
    let folder = module.replace("::", "/");
    let mut sources = Sources::from([
        (format!("{folder}/mod.rs"), declaration.to_owned()),
        (format!("{folder}/inner.rs"), code.to_owned()),
    ]);
    let (top, below) = module.split_once("::").unzip();
    sources.insert("lib.rs".to_owned(), format!("mod {};", top.unwrap_or(module)));
    sources.extend(top.zip(below).map(|(top, below)| (format!("{top}/mod.rs"), format!("mod {below};"))));
    violations(&sources)
}

#[track_caller]
fn assert_refused(module: &str, code: &str, reason: &str) {
    let found = violations_in(module, "mod inner;", code);
    assert!(found.iter().any(|line| line.contains(reason)), "{code:?} in {module} gave {found:?}");
}

#[track_caller]
fn assert_allowed(module: &str, code: &str) {
    assert_eq!(violations_in(module, "mod inner;", code), [""; 0], "{code:?} in {module}");
}

#[test]
fn a_later_module_is_refused_however_it_is_named() {
    for code in [
        "use crate::api::Context;",
        "use crate::{protocol::types::Offset, api};",
        "use crate::{protocol::types::{Offset, NodeId}, {api::Context as C}};",
        "use {crate::api, std::fmt};",
        "use super::super::api;",
        "use super::{super::api};",
        "use crate as root; fn f() { root::api::run() }",
        "mod deep { use super::super::super::api; }",
        "fn f() { assert!(crate::api::ready()); }",
        "fn f() { g::<crate::api::Context>() }",
        "#[cfg(test)] mod tests { use crate::api; }",
    ] {
        assert_refused("storage", code, "only those before it");
        assert_allowed("server", code);
    }
}

#[test]
fn the_crate_root_is_no_way_round_the_order() {
    assert_refused("storage", "use crate::*;", "not the crate root");
    assert_refused("storage", "use crate::run_command;", "not the crate root");
}

#[test]
fn an_unlisted_module_is_refused() {
    assert_refused("helpers", "", "no place in ORDER");
}

#[test]
fn only_io_touches_the_runtime_or_is_unsafe() {
    for code in
        ["use glommio::Task;", "use ::io_uring::IoUring;", "fn f() { libc::sync() }", "unsafe fn f() {}"]
    {
        assert_allowed("runtime::io", code);
        for module in ["protocol::record", "storage", "tools"] {
            assert_refused(module, code, "only `io`");
            assert_refused(module, &format!("#[cfg(test)] mod tests {{ {code} }}"), "only `io`");
        }
    }
}

#[test]
fn pure_and_broker_modules_do_not_reach_the_outside_except_in_tests() {
    for (code, reason) in [
        ("use std::fs;", "come from `io`"),
        ("use std::{fmt, fs::File};", "come from `io`"),
        ("use std::net::{SocketAddr, TcpStream};", "come from `io`"),
        ("use std::net; fn f() { net::TcpListener::bind(a); }", "come from `io`"),
        ("fn f() { std::thread::spawn(g); }", "come from `io`"),
        ("fn f() { path.exists(); }", "come from `io`"),
        ("fn f() { std::time::SystemTime::now(); }", CLOCK),
        ("use std::time::Instant as Moment; fn f() { Moment::now(); }", CLOCK),
        ("fn f(start: Instant) { start.elapsed(); }", CLOCK),
        ("use rand::rngs::OsRng;", "randomness"),
        ("fn f() { Uuid::new_v4(); }", "randomness"),
    ] {
        for module in ["protocol::types", "cluster::controller", "storage", "server"] {
            assert_refused(module, code, reason);
            assert_allowed(module, &format!("#[cfg(test)] mod tests {{ {code} }}"));
            assert_eq!(violations_in(module, "#[cfg(test)] mod inner;", code), [""; 0]);
        }
        assert_allowed("runtime::io", code);
        assert_allowed("client", code);
    }
}

#[test]
fn pure_modules_neither_print_nor_read_the_environment() {
    assert_refused("config", "fn f() { std::env::vars(); }", "does no I/O");
    assert_refused("config", "fn f() { eprintln!(); }", "does no I/O");
}

#[test]
fn the_broker_has_no_hash_order_and_no_global_state() {
    for (code, reason) in [
        ("use std::collections::HashMap;", "hash order"),
        ("fn f() { g.collect::<HashSet<_>>(); }", "hash order"),
        ("thread_local! { static N: u8 = 0; }", GLOBAL_STATE),
        ("static mut N: u8 = 0;", GLOBAL_STATE),
        ("static N: [AtomicU64; 2] = ZEROS;", GLOBAL_STATE),
        ("static N: LazyLock<Mutex<u8>> = LazyLock::new(f);", GLOBAL_STATE),
    ] {
        for module in ["cluster::metadata", "runtime::io", "shard"] {
            assert_refused(module, code, reason);
        }
        assert_allowed("tools", code);
    }
}

#[test]
fn test_code_ends_with_its_item() {
    assert_refused("storage", "#[cfg(test)] use std::fmt; use std::fs;", "come from `io`");
    assert_refused("storage", "#[cfg(test)] mod tests {} use std::fs;", "come from `io`");
    assert_refused("storage", "#[cfg(not(test))] use std::fs;", "come from `io`");
}

#[test]
fn lookalikes_are_allowed() {
    assert_allowed("storage", "// unsafe crate::api\nconst WHY: &str = \"std::fs and HashMap\";");
    assert_allowed(
        "storage",
        "use super::api; pub(crate) use self::x::*; use crate::{runtime::io::fs, storage::segment};",
    );
    assert_allowed("storage", "use crate::runtime::io::Instant; fn f() { Instant::now().elapsed(); }");
    assert_allowed("storage", "use std::{net::SocketAddr, time::Instant}; static NAMES: &[&str] = &[];");
    assert_allowed("storage", "fn f(a: &'static mut u8, b: &'static Cell<u8>) {}");
}

#[test]
fn a_violation_names_its_file_and_line() {
    assert_eq!(
        violations_in("storage", "mod inner;", "\nuse crate::api;"),
        ["src/storage/inner.rs:2: `crate::api`: a module may use only those before it"]
    );
}

#[test]
fn a_pure_module_uses_no_module_that_does_io() {
    assert_refused("coordinator::group", "use crate::runtime::io::Io;", "does I/O");
    assert_refused("storage", "use crate::runtime::blocking::block_on;", "does I/O");
    assert_allowed("coordinator::group", "use crate::cluster::metadata::Image;");
}

#[test]
fn files_that_import_each_other_are_refused_also_through_their_parent() {
    let found = |third: &str| {
        let files = [
            ("lib.rs", "mod config;"),
            ("config/mod.rs", "mod a; mod b; mod c; pub use a::A; pub struct Shared;"),
            ("config/a.rs", "use super::b::B;"),
            ("config/b/mod.rs", "mod deep;"),
            ("config/b/deep.rs", "use crate::config::c;"),
            ("config/c.rs", third),
        ];
        violations(&files.map(|(name, code)| (name.to_owned(), code.to_owned())).into())
    };
    for code in ["use super::a::A;", "use super::A;", "fn f() { crate::config::A::new(); }"] {
        assert_eq!(found(code), ["in src/config, these import each other: a, b, c"], "{code}");
    }
    for code in ["use super::Shared;", "#[cfg(test)] mod tests { use crate::config::A; }"] {
        assert_eq!(found(code), [""; 0], "{code}");
    }
}
