//! Functional dependencies: which values determine which others. A row's identity is a variable like any value.

use std::collections::VecDeque;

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

/// Variables are small numbers, so each has a flag.
#[derive(Default)]
pub(crate) struct VariableSet(Vec<bool>);

impl VariableSet {
    pub(crate) fn contains(&self, variable: &Variable) -> bool {
        self.0.get(*variable) == Some(&true)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().filter(|&&is_member| is_member).count()
    }

    /// Returns whether it is new.
    fn insert(&mut self, variable: Variable) -> bool {
        if variable >= self.0.len() {
            self.0.resize(variable + 1, false);
        }
        !std::mem::replace(&mut self.0[variable], true)
    }
}

impl FromIterator<Variable> for VariableSet {
    fn from_iter<Variables: IntoIterator<Item = Variable>>(variables: Variables) -> VariableSet {
        let mut set = VariableSet::default();
        for variable in variables {
            set.insert(variable);
        }
        set
    }
}

/// Dependencies, indexed so that each question takes linear time.
pub(crate) struct Closure<'a> {
    dependencies: Vec<&'a Dependency>,
    /// Each variable of a `from`, with the index of that dependency. They are sorted.
    waiting: Vec<(Variable, usize)>,
    /// For each variable, and for one past the last of them, where its part of `waiting` starts.
    starts: Vec<usize>,
}

impl<'a> Closure<'a> {
    pub(crate) fn new(dependencies: impl IntoIterator<Item = &'a Dependency>) -> Self {
        let dependencies: Vec<_> = dependencies.into_iter().collect();
        let mut waiting = Vec::new();
        for (index, dependency) in dependencies.iter().enumerate() {
            waiting.extend(dependency.from.iter().map(|&variable| (variable, index)));
        }
        waiting.sort_unstable();
        let mut starts = Vec::new();
        for (start, &(variable, _)) in waiting.iter().enumerate() {
            starts.resize(variable + 1, start);
        }
        starts.push(waiting.len());
        Closure { dependencies, waiting, starts }
    }

    /// All the variables that these determine.
    pub(crate) fn of(&self, start: impl IntoIterator<Item = Variable>) -> VariableSet {
        let mut missing: Vec<usize> = self.dependencies.iter().map(|dependency| dependency.from.len()).collect();
        let constants = self.dependencies.iter().filter(|dependency| dependency.from.is_empty());
        let mut pending: Vec<Variable> = constants.flat_map(|constant| &constant.to).copied().chain(start).collect();
        let mut known = VariableSet(vec![false; self.starts.len()]);
        while let Some(variable) = pending.pop() {
            if !known.insert(variable) {
                continue;
            }
            for &(_, index) in self.waiting_for(variable) {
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
        candidates.retain(|&variable| !self.waiting_for(variable).is_empty());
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

    fn waiting_for(&self, variable: Variable) -> &[(Variable, usize)] {
        self.starts.get(variable + 1).map_or(&[], |&end| &self.waiting[self.starts[variable]..end])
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
