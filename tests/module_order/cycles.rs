//! Finds files, or folders, that stand side by side and import each other, directly or by way of others.
//!
//! A file may use what its folder's `mod.rs` defines. What that only passes on counts for the file that defines it.

use std::collections::{BTreeMap, BTreeSet};

use super::scan::File;

type Module = Vec<String>;

pub fn find(files: &[File]) -> BTreeSet<String> {
    let by_module: BTreeMap<_, _> = files.iter().map(|file| (&file.module[..], file)).collect();
    let mut uses = BTreeMap::<&[String], BTreeSet<&[String]>>::new();
    let mentions = files.iter().flat_map(|file| &file.mentions);
    for mention in mentions.filter(|it| !it.owner.iter().any(|name| name == "tests")) {
        let Some(path) = mention.path.strip_prefix(&["crate".to_owned()]) else { continue };
        let (user, used) = (&mention.owner, home_of(path.to_vec(), &by_module));
        let shared = user.iter().zip(used).take_while(|(one, other)| one == other).count();
        if let Some((user, used)) = user.get(..=shared).zip(used.get(..=shared)) {
            uses.entry(user).or_default().insert(used);
        }
    }
    let reach: BTreeMap<_, _> = uses.keys().map(|&module| (module, reachable(module, &uses))).collect();
    let describe = |(module, reached): (&&[String], &BTreeSet<&[String]>)| {
        let circle = reached.iter().filter(|other| reach.get(*other).is_some_and(|it| it.contains(module)));
        let names: Vec<_> = circle.filter_map(|other| other.last().cloned()).collect();
        let folder = module[..module.len() - 1].join("/");
        (!names.is_empty()).then(|| format!("in src/{folder}, these import each other: {}", names.join(", ")))
    };
    reach.iter().filter_map(describe).collect()
}

/// The module whose file defines what `path` names.
fn home_of<'a>(path: Module, files: &BTreeMap<&[String], &'a File>) -> &'a [String] {
    let file = (0..=path.len()).rev().find_map(|depth| files.get(&path[..depth])).expect("lib.rs is one");
    let import = path.get(file.module.len()).and_then(|name| file.imports.get(name));
    let Some((first, rest)) = import.and_then(|import| import.split_first()) else { return &file.module };
    let child = [&file.module[..], std::slice::from_ref(first)].concat();
    match first.as_str() {
        "crate" => home_of(rest.to_vec(), files),
        _ if files.contains_key(&child[..]) => home_of([&child, rest].concat(), files),
        _ => &file.module,
    }
}

fn reachable<'a>(
    from: &'a [String],
    uses: &BTreeMap<&'a [String], BTreeSet<&'a [String]>>,
) -> BTreeSet<&'a [String]> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        pending.extend(uses.get(module).into_iter().flatten().copied().filter(|&next| reached.insert(next)));
    }
    reached
}
