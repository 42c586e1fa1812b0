//! The directory tree: as it reads now, and as a power cut may leave it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use rand::Rng;

use super::executor::Chance;

pub type Inode = usize;
pub const ROOT: Inode = 0;

/// A directory, and a name in it.
pub type Name = (Inode, String);

/// A creation, a rename or a removal. It happens whole or not at all.
#[derive(Clone)]
struct Move {
    step: usize,
    inode: Inode,
    from: Option<Name>,
    to: Option<Name>,
    replaced: Option<Inode>,
    is_durable: bool,
}

impl Move {
    fn apply(&self, tree: &mut BTreeMap<Name, Inode>) {
        if self.from.is_some() {
            // By inode, since the move that gave it that name may have been lost.
            tree.retain(|_, inode| *inode != self.inode);
        }
        tree.extend(self.to.clone().map(|name| (name, self.inode)));
    }
}

#[derive(Clone, Default)]
pub struct Names {
    current: BTreeMap<Name, Inode>,
    stable: BTreeMap<Name, Inode>,
    pending: Vec<Move>,
}

impl Names {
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
        let change = Move { step, inode, from, to, replaced, is_durable: false };
        change.apply(&mut self.current);
        self.pending.push(change);
    }

    pub fn make_durable(&mut self, dir: Inode, covers: impl Fn(usize) -> bool) {
        for change in self.pending.iter_mut().filter(|change| covers(change.step)) {
            change.is_durable |= change.from.iter().chain(&change.to).any(|(parent, _)| *parent == dir);
        }
        let settled = self.pending.iter().take_while(|change| change.is_durable).count();
        self.pending.drain(..settled).for_each(|change| change.apply(&mut self.stable));
    }

    /// Keeps what is durable, and each of the other moves with probability `odds`.
    pub fn settle(&mut self, odds: f64, chance: &mut Chance) {
        for change in self.pending.drain(..) {
            // A name cannot be taken if the move that freed it was lost.
            let occupant = change.to.as_ref().and_then(|name| self.stable.get(name)).copied();
            let is_possible = occupant.is_none() || occupant == change.replaced;
            if change.is_durable || is_possible && chance.random_bool(odds) {
                change.apply(&mut self.stable);
            }
        }
        self.current = self.stable.clone();
    }
}
