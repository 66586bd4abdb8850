//! Collections of values that may repeat, in which a change and a search take logarithmic time.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

/// Bytes that sort as their value does.
pub(super) trait Key: Ord + Clone + AsRef<[u8]> + for<'a> TryFrom<&'a [u8]> + Send + Sync + 'static {}

impl<K: Ord + Clone + AsRef<[u8]> + for<'a> TryFrom<&'a [u8]> + Send + Sync + 'static> Key for K {}

struct Multiset<K> {
    counts: BTreeMap<K, usize>,
    len: usize,
}

impl<K: Key> Multiset<K> {
    fn new() -> Self {
        Multiset { counts: BTreeMap::new(), len: 0 }
    }

    /// Returns how often the set has the key now.
    fn insert(&mut self, key: K) -> usize {
        self.len += 1;
        *self.counts.entry(key).and_modify(|count| *count += 1).or_insert(1)
    }

    /// As `insert`, or `None` if the set does not have the key.
    fn remove(&mut self, key: &K) -> Option<usize> {
        let Entry::Occupied(mut entry) = self.counts.entry(key.clone()) else { return None };
        self.len -= 1;
        *entry.get_mut() -= 1;
        Some(if *entry.get() == 0 { entry.remove() } else { *entry.get() })
    }

    fn move_to(&mut self, other: &mut Self, key: K) {
        self.remove(&key);
        other.insert(key);
    }
}

/// Finds a value by its position. That is quick if the position is near the one that was last asked for.
pub(super) struct ByRank<K> {
    /// No value in `lower` is above one in `upper`.
    lower: Multiset<K>,
    upper: Multiset<K>,
}

impl<K: Key> ByRank<K> {
    pub(super) fn new() -> Self {
        ByRank { lower: Multiset::new(), upper: Multiset::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.lower.len + self.upper.len
    }

    pub(super) fn insert(&mut self, key: K) {
        let is_lower = self.lower.counts.last_key_value().is_some_and(|(highest, _)| key < *highest);
        if is_lower { &mut self.lower } else { &mut self.upper }.insert(key);
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.lower.remove(key).or_else(|| self.upper.remove(key));
    }

    /// The values in order, without the first `skipped`.
    pub(super) fn starting_at(&mut self, skipped: usize) -> impl Iterator<Item = &[u8]> {
        while self.lower.len > skipped
            && let Some(highest) = self.lower.counts.keys().next_back().cloned()
        {
            self.lower.move_to(&mut self.upper, highest);
        }
        while self.lower.len < skipped
            && let Some(lowest) = self.upper.counts.keys().next().cloned()
        {
            self.upper.move_to(&mut self.lower, lowest);
        }
        self.upper.counts.iter().flat_map(|(key, count)| std::iter::repeat_n(key.as_ref(), *count))
    }
}

pub(super) struct ByCount<K> {
    values: Multiset<K>,
    /// The commonest value is first.
    ranking: BTreeSet<(Reverse<usize>, K)>,
}

impl<K: Key> ByCount<K> {
    pub(super) fn new() -> Self {
        ByCount { values: Multiset::new(), ranking: BTreeSet::new() }
    }

    pub(super) fn change(&mut self, key: K, is_entering: bool) {
        let count = if is_entering { self.values.insert(key.clone()) } else { self.values.remove(&key).unwrap_or(0) };
        self.ranking.remove(&(Reverse(if is_entering { count - 1 } else { count + 1 }), key.clone()));
        self.ranking.extend((count > 0).then_some((Reverse(count), key)));
    }

    /// The lowest of the values that occur most often.
    pub(super) fn commonest(&self) -> Option<&[u8]> {
        self.ranking.first().map(|(_, key)| key.as_ref())
    }
}
