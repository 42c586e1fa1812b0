//! The directory tree: as it reads now, and as a power cut may leave it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use rand::Rng;

use super::executor::SimRng;

pub type Inode = usize;
pub const ROOT: Inode = 0;

/// A directory, and a name in it.
pub type Name = (Inode, String);

/// A creation, rename or removal. It is atomic.
#[derive(Clone)]
struct EntryChange {
    step: usize,
    inode: Inode,
    from: Option<Name>,
    to: Option<Name>,
    replaced: Option<Inode>,
    is_durable: bool,
}

impl EntryChange {
    fn apply(&self, tree: &mut BTreeMap<Name, Inode>) {
        if self.from.is_some() {
            // Match by inode, since the change that gave the file that name may have been lost.
            tree.retain(|_, inode| *inode != self.inode);
        }
        tree.extend(self.to.clone().map(|name| (name, self.inode)));
    }
}

#[derive(Clone, Default)]
pub struct DirectoryTree {
    current: BTreeMap<Name, Inode>,
    stable: BTreeMap<Name, Inode>,
    pending: Vec<EntryChange>,
}

impl DirectoryTree {
    pub fn name_of(&self, path: &Path) -> io::Result<Name> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.find(parent)?, name.to_string_lossy().into_owned()))
    }

    pub fn find(&self, path: &Path) -> io::Result<Inode> {
        if path.parent().is_none() {
            return Ok(ROOT);
        }
        Ok(*self.current.get(&self.name_of(path)?).ok_or(ErrorKind::NotFound)?)
    }

    pub fn children(&self, dir: Inode) -> impl Iterator<Item = (&String, Inode)> {
        let names = (dir, String::new())..(dir + 1, String::new());
        self.current.range(names).map(|((_, name), inode)| (name, *inode))
    }

    pub fn relink(&mut self, step: usize, inode: Inode, from: Option<Name>, to: Option<Name>) {
        let replaced = to.as_ref().and_then(|name| self.current.get(name)).copied();
        let change = EntryChange { step, inode, from, to, replaced, is_durable: false };
        change.apply(&mut self.current);
        self.pending.push(change);
    }

    pub fn make_durable(&mut self, dir: Inode, covers: impl Fn(usize) -> bool) {
        for change in self.pending.iter_mut().filter(|change| covers(change.step)) {
            change.is_durable |= change.from.iter().chain(&change.to).any(|(parent, _)| *parent == dir);
        }
        let durable_count = self.pending.iter().take_while(|change| change.is_durable).count();
        self.pending.drain(..durable_count).for_each(|change| change.apply(&mut self.stable));
    }

    /// Simulates a crash: keeps the durable changes, and each of the others with probability `odds`.
    pub fn crash(&mut self, odds: f64, rng: &mut SimRng) {
        for change in self.pending.drain(..) {
            // A name cannot be reused if the change that freed it was lost.
            let occupant = change.to.as_ref().and_then(|name| self.stable.get(name)).copied();
            let is_possible = occupant.is_none() || occupant == change.replaced;
            if change.is_durable || is_possible && rng.random_bool(odds) {
                change.apply(&mut self.stable);
            }
        }
        self.current = self.stable.clone();
    }
}
