//! What a comparison knows so far about pairs of nodes, and how much work it has left.

use std::collections::{BTreeMap, VecDeque};

use jsonschema::Validator;

use super::super::interface::Steps;
use super::graph::NodeId;
use super::pattern::Pattern;

/// What a remembered pair costs in steps. This bounds their memory too.
const PAIR_STEPS: usize = 20;
/// What compiling a pattern costs beyond its states.
const COMPILE_STEPS: usize = 1000;
/// This bounds the memory of the compiled patterns too.
const STATE_STEPS: usize = 10;

/// "Can `reader` read what `writer` writes?"
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pair {
    pub writer: NodeId,
    pub reader: NodeId,
    /// Under a `not` the two schemas change places.
    pub swapped: bool,
}

#[derive(Default)]
struct Verdict {
    failed: bool,
    queued: bool,
    /// The pairs that rely on this one.
    dependents: Vec<Pair>,
}

/// A pair holds until it is shown to fail, and then those that relied on it are judged again. That is exact
/// for recursive schemas, and needs no recursion.
#[derive(Default)]
pub struct Verdicts {
    pairs: BTreeMap<Pair, Verdict>,
    queue: VecDeque<Pair>,
    patterns: BTreeMap<String, Option<Validator>>,
    pub steps: Steps,
}

impl Verdicts {
    /// False once the work is used up, after which no verdict counts.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.steps.spend(steps)
    }

    pub fn holds(&mut self, pair: Pair, dependent: Pair) -> bool {
        let verdict = self.pairs.entry(pair).or_insert_with(|| {
            self.steps.spend(PAIR_STEPS);
            self.queue.push_back(pair);
            Verdict { queued: true, ..Verdict::default() }
        });
        if !verdict.failed && verdict.dependents.last() != Some(&dependent) {
            verdict.dependents.push(dependent);
        }
        !verdict.failed
    }

    pub fn next(&mut self) -> Option<Pair> {
        let pair = self.queue.pop_front()?;
        self.pairs.get_mut(&pair)?.queued = false;
        Some(pair)
    }

    pub fn fail(&mut self, pair: Pair) {
        let verdict = self.pairs.entry(pair).or_default();
        verdict.failed = true;
        for dependent in std::mem::take(&mut verdict.dependents) {
            if let Some(verdict) = self.pairs.get_mut(&dependent).filter(|it| !it.failed && !it.queued) {
                verdict.queued = true;
                self.queue.push_back(dependent);
            }
        }
    }

    /// A pattern that the engine cannot read matches nothing, and one that is too costly uses up the steps.
    pub fn matches(&mut self, pattern: &Pattern, name: &str) -> bool {
        let cost = pattern.states.map_or(usize::MAX, |states| COMPILE_STEPS + states * STATE_STEPS);
        if !self.patterns.contains_key(&pattern.text) && self.spend(cost) {
            self.patterns.insert(pattern.text.clone(), pattern.compile());
        }
        self.spend(pattern.match_cost(name) + pattern.text.len() / 64)
            && matches!(self.patterns.get(&pattern.text), Some(Some(compiled)) if compiled.is_valid(&name.into()))
    }
}
