//! Explains why records of JSON or XML lack declared fields: `records` stops short of them, or they were renamed.

use std::collections::BTreeSet;

use elt_compiler::internal::{Column, PathStep, excerpt};

use super::{Dialect, Found, Target, Typing, select};
use crate::format::renamed::{advice, likely_new_name};
use crate::format::tree::{Kind, NodeId, Tree};
use crate::format::{ReadError, Reject};

/// The limits on the search for the declared fields inside the records.
const MAX_DEPTH: usize = 4;
const MAX_PLACES: usize = 500;
const MAX_FIELDS: usize = 1_000;

/// The objects or elements at one path inside the records.
#[derive(Default)]
struct Inner {
    path: Vec<String>,
    /// Whether the path goes through a JSON array.
    is_listed: bool,
    /// Whether it goes on after such an array, which `records` cannot do.
    is_past_list: bool,
    holders: Vec<NodeId>,
}

impl Typing {
    /// Whether `check_records` has reason to look further than a tree with a file's first record.
    pub(in crate::format) fn lacks_most_fields(&self, first: &Tree) -> bool {
        let (present, absent) = self.presence(first, &record_nodes(first));
        absent.len() > present.len()
    }

    /// Refuses a file whose first records would be rows of nulls. `setting` is as for `check_depth`.
    pub(in crate::format) fn check_records(&self, first: &Tree, setting: Option<&str>) -> Result<(), ReadError> {
        self.check_depth(first, setting)?;
        // Where a column may not be null, such records are rejects, and the reject limit decides.
        if self.columns.iter().any(|target| !target.column.nullable) {
            return Ok(());
        }
        let records = record_nodes(first);
        let (present, absent) = self.presence(first, &records);
        let required = absent.iter().map(|&column| &self.columns[column]).find(|target| !target.column.optional);
        let Some(target) = required.filter(|_| present.is_empty()) else { return Ok(()) };
        let fields = field_names(first, &records);
        if fields.is_empty() {
            return Ok(());
        }
        let cause = format!(
            "the first records have none of the declared fields, only {}; check `records`. {}. If such records are \
             expected, declare the columns `optional`",
            excerpt(&fields.join(", ")),
            self.advice_on_new_name(target, &fields).0
        );
        Err(ReadError::new(first.records[0].line, cause))
    }

    /// Refuses records that have more of the declared fields somewhere inside them than they have themselves.
    ///
    /// `setting` is the value of `records`, if it can be made longer. It cannot go on into each element of a JSON array.
    pub(in crate::format) fn check_depth(&self, first: &Tree, setting: Option<&str>) -> Result<(), ReadError> {
        let records = record_nodes(first);
        let (present, mut absent) = self.presence(first, &records);
        // A wrapper may have a declared name too, such as `id`. Then only the columns that are not optional count.
        absent.retain(|&column| present.is_empty() || !self.columns[column].column.optional);
        if absent.len() <= present.len() {
            return Ok(());
        }
        let held = |inner: &Inner| {
            let (there, _) = self.presence(first, &inner.holders);
            absent.iter().copied().filter(|column| there.contains(column)).collect::<Vec<usize>>()
        };
        let places = inner_places(first, records);
        match places.iter().rev().map(|inner| (held(inner), inner)).max_by_key(|(held, _)| held.len()) {
            Some((held, inner)) if held.len() > present.len() => {
                Err(ReadError::new(first.records[0].line, self.columns[held[0]].stops_short(inner, setting)))
            }
            _ => Ok(()),
        }
    }

    pub(in crate::format) fn finds_nothing(&self, tree: &Tree, record: NodeId) -> bool {
        select(tree, &[Found::One(record)], &self.columns).iter().all(|found| matches!(found[0], Found::Absent))
    }

    /// Adds advice to the rejects that lack a column's field, where they have a likely new name for it.
    pub(super) fn suggest_new_names(&self, tree: &Tree, values: &[Vec<Found>], rejects: &mut [Reject]) {
        // Neighbouring rejects mostly have the same fields, and so get the same advice.
        let (mut last, mut advice) = (None, None);
        for reject in rejects {
            let column = self.columns.iter().position(|target| Some(&target.column.name) == reject.column.as_ref());
            let Some(column) = column.filter(|&column| matches!(values[column][reject.position], Found::Absent)) else {
                continue;
            };
            let key = (column, field_names(tree, &[tree.records[reject.position].node]));
            if last.as_ref() != Some(&key) {
                let (text, names_a_field) = self.advice_on_new_name(&self.columns[column], &key.1);
                (last, advice) = (Some(key), names_a_field.then_some(text));
            }
            if let Some(advice) = &advice {
                reject.reason = format!("its field is absent. {advice}");
            }
        }
    }

    /// The advice, and whether it names one of the fields.
    fn advice_on_new_name(&self, target: &Target, fields: &[String]) -> (String, bool) {
        let columns: Vec<&Column> = self.columns.iter().map(|target| &target.column).collect();
        // In XML, a column with no `from` also takes an attribute of its name.
        let bare: Vec<String> = match target.dialect {
            Dialect::Xml => fields.iter().map(|field| field.trim_start_matches('@').to_owned()).collect(),
            _ => fields.to_vec(),
        };
        let new_name = likely_new_name(&target.column, &columns, &bare).filter(|_| target.path.len() == 1);
        let new_name = new_name.and_then(|name| bare.iter().position(|field| field.trim() == name));
        let new_name = new_name.map(|index| target.spelled_step(&fields[index]));
        let own = match new_name.as_ref().is_some_and(|name| name.starts_with('@')) && target.dialect == Dialect::Xml {
            true => format!("@{}", target.column.name),
            false => target.spelled_step(&target.column.name),
        };
        let old_names = if target.column.from.is_some() { target.column.field_names().collect() } else { vec![&*own] };
        (advice(&target.column, &old_names, new_name.as_deref()), new_name.is_some())
    }

    /// The columns that some holder has, and those that none has. Columns that take the whole record, or an attribute
    /// above it, are in neither, since they say nothing about what it holds.
    fn presence(&self, tree: &Tree, holders: &[NodeId]) -> (Vec<usize>, Vec<usize>) {
        let values = select(tree, &Vec::from_iter(holders.iter().copied().map(Found::One)), &self.columns);
        let is_field = |&column: &usize| matches!(self.columns[column].path.first(), Some(PathStep::Name(name)) if !name.starts_with("../"));
        let is_present = |&column: &usize| values[column].iter().any(|value| !matches!(value, Found::Absent));
        (0..self.columns.len()).filter(is_field).partition(is_present)
    }
}

impl Target {
    /// A name as a path writes it.
    fn spelled_step(&self, name: &str) -> String {
        match self.dialect == Dialect::Json && name.contains(['.', '[', '"']) {
            true => format!("\"{}\"", name.replace('"', "\"\"")),
            false => name.to_owned(),
        }
    }

    /// The message for records that hold this column's field only further in.
    fn stops_short(&self, inner: &Inner, records: Option<&str>) -> String {
        let separator = if self.dialect == Dialect::Xml { "/" } else { "." };
        let path = Vec::from_iter(inner.path.iter().map(|name| self.spelled_step(name))).join(separator);
        let field = self.column.field_names().next().unwrap_or_default();
        let way_out = match records.filter(|_| !inner.is_past_list) {
            Some("") => format!("set `records = {}`", excerpt(&path)),
            Some(records) => format!("set `records = {}`", excerpt(&[records, &path].join(separator))),
            None if inner.is_listed => "declare that as a list of structs, and `explode` it".to_owned(),
            None => format!("give each column its path, as in `from {}`", excerpt(&[&path, field].join(separator))),
        };
        format!(
            "the declared fields, such as `{field}`, are not in the records but inside their {}; {way_out}",
            excerpt(&path)
        )
    }
}

fn record_nodes(tree: &Tree) -> Vec<NodeId> {
    tree.records.iter().map(|record| record.node).filter(|&node| is_holder(tree, node)).collect()
}

fn is_holder(tree: &Tree, node: NodeId) -> bool {
    matches!(tree.kind(node), Kind::Object | Kind::Element) && tree.children(node).next().is_some()
}

/// The names of the holders' fields, each once, in the order in which they first stand.
fn field_names(tree: &Tree, holders: &[NodeId]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    let names = holders.iter().flat_map(|&holder| tree.children(holder)).map(|field| tree.name(field));
    names.filter(|name| !name.starts_with("../") && seen.insert(*name)).take(MAX_FIELDS).map(str::to_owned).collect()
}

/// The places inside the records that hold fields, the least deep first.
fn inner_places(tree: &Tree, records: Vec<NodeId>) -> Vec<Inner> {
    let mut places = vec![Inner { holders: records, ..Inner::default() }];
    let mut next = 0;
    while let Some(outer) = places.get(next).filter(|outer| outer.path.len() < MAX_DEPTH) {
        let mut found: Vec<Inner> = Vec::new();
        for field in outer.holders.iter().flat_map(|&holder| tree.children(holder)) {
            let is_array = tree.kind(field) == Kind::Array;
            let values = if is_array { tree.children(field).collect() } else { vec![field] };
            let holders: Vec<NodeId> = values.into_iter().filter(|&value| is_holder(tree, value)).collect();
            if holders.is_empty() {
                continue;
            }
            let name = tree.name(field);
            match found.iter().position(|inner| inner.path.last().is_some_and(|last| last == name)) {
                Some(index) => found[index].holders.extend(holders),
                None if places.len() + found.len() < MAX_PLACES => {
                    let path = [&outer.path[..], &[name.to_owned()]].concat();
                    found.push(Inner {
                        path,
                        is_listed: outer.is_listed || is_array,
                        is_past_list: outer.is_listed,
                        holders,
                    });
                }
                None => {}
            }
        }
        places.append(&mut found);
        next += 1;
    }
    places.split_off(1)
}
