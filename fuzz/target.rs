//! Every fuzz target: the binary's name picks the parser.
#![no_main]

use std::fs;

use ringlane::fuzz::{TARGETS, Target};

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/corpus/", env!("CARGO_BIN_NAME"));

fn target() -> &'static Target {
    TARGETS.iter().find(|target| target.name == env!("CARGO_BIN_NAME")).expect("the name is a target's")
}

fn sow() {
    fs::create_dir_all(CORPUS).expect("the corpus can be written");
    for (number, seed) in (target().seeds)().into_iter().enumerate() {
        fs::write(format!("{CORPUS}/seed-{number}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |bytes: &[u8]| (target().run)(bytes));
