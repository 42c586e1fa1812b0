//! Measures what validating by a schema would take, since the crate recurses and has no bounds of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::graph::NodeId;

/// Of `$ref`s, `allOf`s and the like within each other that apply to one value. Each takes stack.
const MAX_CHAIN: usize = 100;
/// The subschemas that apply to one value, counting each once for every way to it.
const MAX_APPLIED: usize = 100_000;
/// Of all distinct patterns together.
const MAX_PATTERN_STATES: usize = 1_000_000;

/// Of finding out where an invalid record is wrong.
const MAX_EXPLAINING_STEPS: usize = 5_000_000;

/// What validating by a schema would take.
#[derive(Default)]
pub struct Demands {
    /// From a subschema to one that applies to the same value.
    pub in_place: BTreeSet<(NodeId, NodeId)>,
    /// From a subschema to those for its properties, and under `None` to those for any property or item.
    pub beneath: BTreeMap<NodeId, BTreeMap<Option<String>, Vec<NodeId>>>,
    /// States, by pattern.
    pub patterns: BTreeMap<String, usize>,
    /// The path to a pattern that must not be compiled.
    pub costly_pattern: Option<String>,
}

impl Demands {
    pub fn check(&self, nodes: usize, dynamic_anchors: usize) -> Result<(), String> {
        if let Some(path) = &self.costly_pattern {
            return Err(format!("the pattern at '{path}' is too complex, or calls a subroutine"));
        }
        if self.patterns.values().sum::<usize>() > MAX_PATTERN_STATES {
            return Err(format!("its patterns need more than {MAX_PATTERN_STATES} states"));
        }
        let (mut parents, mut waiting) = (vec![Vec::new(); nodes], vec![0; nodes]);
        for &(parent, child) in &self.in_place {
            parents[child].push(parent);
            waiting[parent] += 1;
        }
        let (mut chain, mut applied) = (vec![1; nodes], vec![1; nodes]);
        let mut ready: Vec<_> = (0..nodes).filter(|id| waiting[*id] == 0).collect();
        while let Some(id) = ready.pop() {
            // A dynamic reference can join chains that are apart here, once for each anchor.
            if chain[id] * (1 + dynamic_anchors) > MAX_CHAIN {
                return Err(format!("it chains more than {MAX_CHAIN} subschemas on one value"));
            }
            if applied[id] > MAX_APPLIED {
                return Err(format!("it applies more than {MAX_APPLIED} subschemas to one value"));
            }
            for &parent in &parents[id] {
                chain[parent] = chain[parent].max(chain[id] + 1);
                applied[parent] += applied[id];
                waiting[parent] -= 1;
                if waiting[parent] == 0 {
                    ready.push(parent);
                }
            }
        }
        if waiting.iter().any(|children| *children > 0) {
            return Err("a $ref applies a subschema to the same value without end".into());
        }
        Ok(())
    }

    /// The crate remembers verdicts but not errors. It collects those of every alternative on every path,
    /// each with a copy of its value.
    pub fn can_explain(&self, record: &Value) -> bool {
        let (mut stack, mut steps) = (vec![(0, record, 1)], 0);
        while let Some((id, value, level)) = stack.pop() {
            let waiting = stack.len();
            for &(_, child) in self.in_place.range((id, 0)..(id + 1, 0)) {
                stack.push((child, value, level + 1));
            }
            if stack.len() > waiting {
                steps += (stack.len() - waiting) * size(value);
            }
            steps += level;
            if let Some(beneath) = self.beneath.get(&id) {
                for (name, member) in members(value) {
                    let named = name.and_then(|name| beneath.get(&Some(name.clone())));
                    let children = named.into_iter().chain(beneath.get(&None)).flatten();
                    stack.extend(children.map(|child| (*child, member, level + 1)));
                    steps += 1;
                    if steps + stack.len() > MAX_EXPLAINING_STEPS {
                        return false;
                    }
                }
            }
            if steps > MAX_EXPLAINING_STEPS {
                return false;
            }
        }
        true
    }
}

fn members(value: &Value) -> impl Iterator<Item = (Option<&String>, &Value)> {
    let properties = value.as_object().into_iter().flatten().map(|(name, member)| (Some(name), member));
    properties.chain(value.as_array().into_iter().flatten().map(|item| (None, item)))
}

fn size(value: &Value) -> usize {
    1 + value.as_str().map_or(0, str::len) / 64
        + members(value).map(|(_, member)| size(member)).sum::<usize>()
}
