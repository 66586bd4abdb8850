//! What the keyed steps mean, in plain collections. It shares no code with elt, and replays every batch each time.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Row {
    pub(crate) id: u8,
    /// A day of January, before any load.
    pub(crate) day: u8,
    pub(crate) tier: u8,
    pub(crate) note: u8,
    pub(crate) gone: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    pub(crate) rows: Vec<Row>,
    pub(crate) has_reject: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Load {
    Full,
    Replace,
    Add,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Distinct,
    Dedupe,
    Merge,
    History,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rule {
    pub(crate) kind: Kind,
    pub(crate) load: Load,
    /// `latest day`, or `at day`.
    pub(crate) by_day: bool,
    pub(crate) tracks_all: bool,
    pub(crate) delete_when: bool,
    pub(crate) delete_missing: bool,
    pub(crate) allow_empty: bool,
}

#[derive(Default)]
pub(crate) struct Lake {
    pub(crate) source: BTreeMap<u8, Content>,
    /// Each batch's file, content and day of loading.
    landed: Vec<(u8, Content, u8)>,
    /// Indices into `landed`.
    discarded: BTreeSet<usize>,
}

/// A row, the day it starts and the day it ends.
type Version = (Row, u8, Option<u8>);

impl Row {
    pub(crate) fn csv(&self) -> String {
        format!("{},2025-01-{:02},{},{},{}", self.id, self.day, self.tier, self.note, self.gone)
    }
}

impl Lake {
    pub(crate) fn land(&mut self, today: u8) {
        for (file, content) in &self.source {
            let is_last = |even_discarded| self.last_of(*file, even_discarded).is_some_and(|last| last.1 == *content);
            if !is_last(true) && !is_last(false) {
                self.landed.push((*file, content.clone(), today));
            }
        }
    }

    /// Gives the batch's number.
    pub(crate) fn discard(&mut self, choice: usize) -> Option<usize> {
        let index = choice.checked_rem(self.landed.len())?;
        self.discarded.insert(index);
        Some(index + 1)
    }

    fn last_of(&self, file: u8, even_discarded: bool) -> Option<&(u8, Content, u8)> {
        let counts =
            |index: &usize| self.landed[*index].0 == file && (even_discarded || !self.discarded.contains(index));
        (0..self.landed.len()).rfind(counts).map(|index| &self.landed[index])
    }

    fn batches(&self, load: Load) -> Vec<(u8, Content, u8)> {
        let mut seen = BTreeSet::new();
        let batch = |(index, (file, content, day)): (usize, &(u8, Content, u8))| match load {
            Load::Replace => {
                self.last_of(*file, false).filter(|_| seen.insert(*file)).map(|last| (*file, last.1.clone(), *day))
            }
            _ => (!self.discarded.contains(&index)).then(|| (*file, content.clone(), *day)),
        };
        self.landed.iter().enumerate().filter_map(batch).collect()
    }

    pub(crate) fn refuses(&self, rule: Rule) -> bool {
        let is_empty = |(_, content, _): &(u8, Content, u8)| content.rows.is_empty() && !content.has_reject;
        rule.delete_missing && !rule.allow_empty && self.batches(rule.load).last().is_some_and(is_empty)
    }

    pub(crate) fn table(&self, rule: Rule) -> Vec<String> {
        let (is_dedupe, batches) = (matches!(rule.kind, Kind::Distinct | Kind::Dedupe), self.batches(rule.load));
        let batches =
            &batches[if is_dedupe && rule.load == Load::Full { batches.len().saturating_sub(1) } else { 0 }..];
        let all: BTreeSet<Row> = batches.iter().flat_map(|(_, content, _)| content.rows.clone()).collect();
        let mut table = Vec::new();
        for id in all.iter().map(|row| row.id).collect::<BTreeSet<_>>() {
            // For each batch: its day, this key's rows, and whether it says that the key is gone.
            let turns = batches.iter().map(|(_, content, day)| {
                let rows: Vec<Row> = content.rows.iter().filter(|row| row.id == id).copied().collect();
                let is_whole =
                    rule.delete_missing && !content.has_reject && (rule.allow_empty || !content.rows.is_empty());
                (*day, rows.is_empty() && is_whole, rows)
            });
            match rule.kind {
                Kind::Distinct => table.extend(all.iter().filter(|row| row.id == id).map(Row::csv)),
                Kind::Dedupe | Kind::Merge => table.extend(newest(rule, turns).map(|row| row.csv())),
                Kind::History => {
                    let versions =
                        if rule.by_day { versions_by_day(rule, turns) } else { versions_by_load(rule, turns) };
                    let until = |day: Option<u8>| day.map(|day| day.to_string()).unwrap_or_default();
                    table.extend(
                        versions
                            .iter()
                            .map(|(row, from, to)| format!("{},{from},{},{}", row.csv(), until(*to), to.is_none())),
                    );
                }
            }
        }
        table.sort();
        table
    }
}

fn newest(rule: Rule, turns: impl Iterator<Item = (u8, bool, Vec<Row>)>) -> Option<Row> {
    let (mut best, mut is_there) = (None::<Row>, false);
    for (_, is_missing, rows) in turns {
        is_there &= !is_missing;
        for row in rows {
            if !rule.by_day || best.is_none_or(|best| row.day >= best.day) {
                (best, is_there) = (Some(row), !(rule.delete_when && row.gone));
            }
        }
    }
    best.filter(|_| is_there)
}

fn alike(rule: Rule, one: Row, other: Row) -> bool {
    let rest = |row: Row| (row.note, row.gone, (!rule.by_day).then_some(row.day));
    one.tier == other.tier && (!rule.tracks_all || rest(one) == rest(other))
}

/// Adds what a key is from `day` on, which is not before any day so far.
fn go_on(rule: Rule, versions: &mut Vec<Version>, day: u8, row: Option<Row>) {
    match (versions.last_mut().filter(|(_, _, to)| to.is_none()), row) {
        (Some(open), Some(row)) if alike(rule, open.0, row) => open.0 = row,
        (open, row) => {
            open.into_iter().for_each(|open| open.2 = Some(day));
            versions.extend(row.map(|row| (row, day, None)));
        }
    }
}

fn versions_by_load(rule: Rule, turns: impl Iterator<Item = (u8, bool, Vec<Row>)>) -> Vec<Version> {
    let mut versions = Vec::new();
    for (day, _, rows) in turns.filter(|(_, is_missing, rows)| *is_missing || !rows.is_empty()) {
        go_on(rule, &mut versions, day, rows.last().copied().filter(|row| !(rule.delete_when && row.gone)));
    }
    versions
}

fn versions_by_day(rule: Rule, turns: impl Iterator<Item = (u8, bool, Vec<Row>)>) -> Vec<Version> {
    let mut days: BTreeMap<u8, Option<Row>> = BTreeMap::new();
    // The days on which the key went missing, and those on which it came back.
    let (mut missed, mut returns) = (BTreeSet::new(), BTreeSet::new());
    for (today, is_missing, mut rows) in turns {
        let last = days.last_key_value().map(|(day, row)| (*day, row.is_some()));
        if is_missing && last.is_some_and(|(_, is_there)| is_there) {
            days.insert(today, None);
            missed.insert(today);
        }
        rows.sort_by_key(|row| row.day);
        let comebacks: Vec<(u8, u8)> =
            returns.iter().filter_map(|day| Some((days.get(day).copied().flatten()?.day, *day))).collect();
        for (index, row) in rows.iter().enumerate() {
            let value = Some(*row).filter(|row| !(rule.delete_when && row.gone));
            let day =
                if index + 1 == rows.len() && value.is_some() && last.is_some_and(|(day, _)| missed.contains(&day)) {
                    returns.insert(today);
                    today
                } else {
                    comebacks.iter().rfind(|(since, _)| *since <= row.day).map_or(row.day, |(_, day)| *day)
                };
            days.insert(day, value);
        }
    }
    let mut versions = Vec::new();
    days.into_iter().for_each(|(day, row)| go_on(rule, &mut versions, day, row));
    versions
}
