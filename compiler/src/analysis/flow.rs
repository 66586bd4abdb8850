//! Where one column's values come from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// An input's column, as `node.column`.
pub(crate) type SourceColumn = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flow {
    /// What the values are computed from.
    pub(crate) direct: BTreeSet<SourceColumn>,
    /// Columns that only filter or order the values.
    pub(crate) indirect: BTreeSet<SourceColumn>,
    /// Each label, with the input column that it came from. That is `None` where the label is declared.
    pub(crate) labels: BTreeMap<String, Option<SourceColumn>>,
    /// The column whose values these are, unchanged.
    pub(crate) copy_of: Option<SourceColumn>,
    /// The maximum length of the values, if a cast to `string(n)` has limited it.
    pub(crate) longest: Option<u32>,
    /// For a struct, or a list of structs: the flow of each field, in addition to that of the whole value.
    pub(super) fields: Vec<(String, Flow)>,
}

impl Flow {
    /// The flow of this column inside a rule that reads it as `source`.
    pub(super) fn read_as(&self, source: &SourceColumn) -> Flow {
        Flow { direct: [source.clone()].into(), copy_of: Some(source.clone()), ..self.labels_from(source) }
    }

    fn labels_from(&self, source: &SourceColumn) -> Flow {
        Flow {
            labels: self.labels.keys().map(|label| (label.clone(), Some(source.clone()))).collect(),
            fields: self.fields.iter().map(|(name, field)| (name.clone(), field.labels_from(source))).collect(),
            ..Flow::default()
        }
    }

    /// What `read_as` needs of this flow.
    pub(crate) fn only_labels(&self) -> Flow {
        Flow {
            labels: self.labels.keys().map(|label| (label.clone(), None)).collect(),
            fields: self.fields.iter().map(|(name, field)| (name.clone(), field.only_labels())).collect(),
            ..Flow::default()
        }
    }

    pub(crate) fn declare(&mut self, labels: &[String]) {
        self.labels.extend(labels.iter().map(|label| (label.clone(), None)));
    }

    pub(super) fn has_labels(&self) -> bool {
        !self.labels.is_empty() || self.fields.iter().any(|(_, field)| field.has_labels())
    }

    /// The flow with those of all its fields merged in.
    pub(crate) fn whole(&self) -> Flow {
        let mut whole = Flow::default();
        whole.add(self);
        Flow { copy_of: self.copy_of.clone(), ..whole }
    }

    /// Notes that the values are also computed from the whole of `other`.
    pub(super) fn add(&mut self, other: &Flow) {
        self.add_outside(other);
        other.fields.iter().for_each(|(_, field)| self.add(field));
    }

    /// Like `add`, but ignores the fields of `other`.
    pub(super) fn add_outside(&mut self, other: &Flow) {
        (self.copy_of, self.longest) = (None, None);
        self.direct.extend(other.direct.iter().cloned());
        self.indirect.extend(other.indirect.iter().cloned());
        for (label, source) in &other.labels {
            self.labels.entry(label.clone()).or_insert_with(|| source.clone());
        }
    }

    /// Notes that a value may also be one of `other`'s.
    pub(super) fn unite(&mut self, other: &Flow) {
        let longest = self.longest.zip(other.longest).map(|(own, other)| own.max(other));
        let copy_of = self.copy_of.take().filter(|own| other.copy_of.as_ref() == Some(own));
        if self.fields.is_empty() {
            self.fields = other.fields.clone();
            self.add_outside(other);
        } else if self.field_names().eq(other.field_names()) {
            self.fields.iter_mut().zip(&other.fields).for_each(|((_, own), (_, other))| own.unite(other));
            self.add_outside(other);
        } else {
            if !other.fields.is_empty() {
                *self = self.whole();
            }
            self.add(other);
        }
        (self.copy_of, self.longest) = (copy_of, longest);
    }

    pub(super) fn field_names(&self) -> impl Iterator<Item = &String> {
        self.fields.iter().map(|(name, _)| name)
    }

    pub(super) fn field(&self, name: &str) -> Flow {
        let mut part = match self.fields.iter().find(|(own, _)| own == name) {
            Some((_, field)) => field.clone(),
            None => self.whole(),
        };
        part.add_outside(self);
        part
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = SourceColumn> + use<> {
        let whole = self.whole();
        whole.direct.into_iter().chain(whole.indirect)
    }
}

/// One flow for each column.
pub(super) type Flows = Vec<Arc<Flow>>;

pub(super) fn united(flows: Flows, others: &Flows) -> Flows {
    flows.into_iter().zip(others).map(|(one, other)| Arc::new(one_of(&[one, Arc::clone(other)]))).collect()
}

pub(super) fn one_of(flows: &[Arc<Flow>]) -> Flow {
    let mut all = flows.first().map(|first| Flow::clone(first)).unwrap_or_default();
    flows.iter().skip(1).for_each(|flow| all.unite(flow));
    all
}

pub(super) fn computed_from(flows: &[Arc<Flow>]) -> Flow {
    let mut all = Flow::default();
    flows.iter().for_each(|flow| all.add(flow));
    all
}

pub(super) fn unlabelled(flows: &[Arc<Flow>]) -> Flow {
    Flow { labels: BTreeMap::new(), ..computed_from(flows) }
}

/// The flow of a function such as `array_length`, which reads a struct or a list but none of its fields.
pub(super) fn outside(whole: &Flow) -> Flow {
    let mut flow = Flow::default();
    flow.add_outside(whole);
    flow
}
