//! Functional dependencies: which values determine which others. A row's identity is a variable like any value.

use std::collections::{HashMap, HashSet, VecDeque};

pub(crate) type Variable = usize;

/// Rows that agree on all of `from` agree on all of `to`. Null agrees with null.
#[derive(Clone, Debug)]
pub(crate) struct Dependency {
    pub(crate) from: Vec<Variable>,
    pub(crate) to: Vec<Variable>,
    /// If false, the dependency is only what the author of such a query assumes. That is enough to rule out fan-out,
    /// but does not prove a key.
    pub(crate) is_sure: bool,
}

/// Dependencies, indexed so that each question takes linear time.
pub(crate) struct Closure<'a> {
    dependencies: Vec<&'a Dependency>,
    waiting: HashMap<Variable, Vec<usize>>,
}

impl<'a> Closure<'a> {
    pub(crate) fn new(dependencies: impl IntoIterator<Item = &'a Dependency>) -> Self {
        let dependencies: Vec<_> = dependencies.into_iter().collect();
        let mut waiting: HashMap<Variable, Vec<usize>> = HashMap::new();
        for (index, dependency) in dependencies.iter().enumerate() {
            dependency.from.iter().for_each(|&variable| waiting.entry(variable).or_default().push(index));
        }
        Closure { dependencies, waiting }
    }

    /// All the variables that these determine.
    pub(crate) fn of(&self, start: impl IntoIterator<Item = Variable>) -> HashSet<Variable> {
        let mut missing: Vec<usize> = self.dependencies.iter().map(|dependency| dependency.from.len()).collect();
        let constants = self.dependencies.iter().filter(|dependency| dependency.from.is_empty());
        let mut pending: Vec<Variable> = constants.flat_map(|constant| &constant.to).copied().chain(start).collect();
        let mut known = HashSet::new();
        while let Some(variable) = pending.pop() {
            if !known.insert(variable) {
                continue;
            }
            for &index in self.waiting.get(&variable).into_iter().flatten() {
                missing[index] -= 1;
                if missing[index] == 0 {
                    pending.extend(&self.dependencies[index].to);
                }
            }
        }
        known
    }

    /// Some of the minimal subsets of `candidates` that determine `row`. The first one has the earliest variables.
    pub(crate) fn keys(&self, mut candidates: Vec<Variable>, row: Variable) -> Vec<Vec<Variable>> {
        /// More keys are found by leaving out each column of a known key in turn, if that key has at most this many
        /// columns.
        const SHORT: usize = 4;
        /// The number of keys can double with each column.
        const MAX_KEYS: usize = 8;
        const MAX_SEARCHES: usize = 40;
        candidates.retain(|variable| self.waiting.contains_key(variable));
        candidates.sort_unstable();
        candidates.dedup();
        let mut keys: Vec<Vec<Variable>> = Vec::new();
        let mut pending = VecDeque::from([Vec::new()]);
        for _ in 0..MAX_SEARCHES {
            let Some(left_out) = pending.pop_front().filter(|_| keys.len() < MAX_KEYS) else { break };
            let rest = candidates.iter().copied().filter(|candidate| !left_out.contains(candidate));
            let Some(key) = self.least(rest.collect(), row) else { continue };
            let parts = key.iter().filter(|_| key.len() <= SHORT);
            pending.extend(parts.map(|part| [left_out.as_slice(), &[*part]].concat()));
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        keys
    }

    fn least(&self, mut key: Vec<Variable>, row: Variable) -> Option<Vec<Variable>> {
        let determines = |key: &[Variable]| self.of(key.iter().copied()).contains(&row);
        if !determines(&key) {
            return None;
        }
        // Dropping many columns at a time keeps this fast for a wide table with a short key.
        let (mut end, mut length) = (key.len(), key.len());
        while end > 0 {
            length = length.min(end);
            let rest = [&key[..end - length], &key[end..]].concat();
            if determines(&rest) {
                (key, end) = (rest, end - length);
                length *= 2;
            } else if length == 1 {
                end -= 1;
            } else {
                length /= 2;
            }
        }
        Some(key)
    }
}
