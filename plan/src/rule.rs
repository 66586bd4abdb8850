//! A rule in the plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checks::Assertion;
use crate::fingerprint::fingerprint;
use crate::refresh::{Obstacle, RefreshMode, RefreshPlan, Refreshability};
use crate::rejects::Rejects;
use crate::slice::Slicing;
use crate::step::{Keyed, LookupStep, Otherwise, PythonStep, RedactStep, Redaction, SnapshotPeriod, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    /// These include the tables that it looks up or references.
    pub inputs: Vec<String>,
    pub steps: Vec<Step>,
    /// Where each step is written: a file's path, and an offset in it. Layout is no part of a plan, so JSON lacks this.
    #[serde(skip)]
    pub step_offsets: Vec<(String, usize)>,
    pub rejects: Rejects,
    pub partition_by: Vec<String>,
    pub slicing: Option<Slicing>,
    /// Whether its steps and its inputs' keys make the node's key unique, so that it needs no check.
    pub key_is_proved: bool,
    pub other_keys: Vec<Vec<String>>,
    /// Columns, at any step or in a stream that it reads, whose values no reject or example may show.
    pub withheld: Vec<String>,
    /// Columns, at any step, that have a label. A reject may contain their values, but a message must not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labelled: Vec<String>,
    /// Whether it has labelled values, but redacts nothing and passes none of them to a function. The errors of its
    /// functions are then safe to show.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_copies_labelled: bool,
    pub lineage: RuleLineage,
    /// The params that its SQL uses.
    pub params: Vec<String>,
    pub uses_now: bool,
    pub strategy: StrategyKind,
    /// Whether its query ends with an `order by`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ordered: bool,
    #[serde(default, skip_serializing_if = "RefreshMode::is_auto")]
    pub refresh: RefreshMode,
    /// `None` where a refresh has no use, as for a sliced rule or one that takes the batches of streams.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refreshability: Option<Refreshability>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assertions: Vec<Assertion>,
    /// Changes when the rule's meaning does, and not with its layout or comments.
    pub fingerprint: String,
}

/// The inputs' columns, each as `node.column`, that a rule's result comes from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleLineage {
    /// The columns that filter, join or group its rows.
    pub rows: Vec<String>,
    /// For each of its columns, the input columns that the values are computed from.
    pub direct: BTreeMap<String, Vec<String>>,
    /// For each of its columns, the input columns that only select or order its values, such as a window's `partition
    /// by`.
    pub indirect: BTreeMap<String, Vec<String>>,
}

/// The cheapest way, other than a refresh, by which a rule can catch up with its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StrategyKind {
    Append,
    Merge,
    Slices,
    Rebuild,
}

impl Rule {
    pub fn refresh_plan(&self) -> Option<&RefreshPlan> {
        if let Some(Refreshability::Possible(plan)) = &self.refreshability { Some(plan) } else { None }
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        if let Some(Refreshability::Prevented(obstacle)) = &self.refreshability { Some(obstacle) } else { None }
    }

    /// Whether its steps or its assertions use this param.
    pub fn uses_param(&self, name: &str) -> bool {
        self.params.iter().chain(self.assertions.iter().flat_map(|own| &own.params)).any(|own| own == name)
    }

    /// Whether an assertion can prevent a commit.
    pub fn has_strict_assertion(&self) -> bool {
        self.assertions.iter().any(|assertion| assertion.otherwise == Otherwise::Fail)
    }

    /// The inputs whose rows it takes one by one, in the order of its `from`.
    pub fn sources(&self) -> &[String] {
        if let Some(Step::From(from)) = self.steps.first() { &from.inputs } else { &[] }
    }

    /// Whether its steps see the rows of its inputs, and not those of a query, a `pivot` or a script.
    pub fn is_row_wise(&self) -> bool {
        !self.sources().is_empty() && !self.steps.iter().any(Step::regroups)
    }

    pub fn python_steps(&self) -> impl Iterator<Item = &PythonStep> {
        self.steps.iter().filter_map(|step| if let Step::Python(python) = step { Some(python) } else { None })
    }

    pub fn has_python(&self) -> bool {
        self.python_steps().next().is_some()
    }

    /// Whether it looks up or references this table.
    pub fn consults(&self, name: &str) -> bool {
        self.references(name)
            || self.steps.iter().any(|step| matches!(step, Step::Lookup(LookupStep { table, .. }) if table == name))
    }

    /// Whether an expectation of it references this table.
    pub fn references(&self, name: &str) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Reference(reference) if reference.table == name))
    }

    pub fn keyed(&self) -> Option<&Keyed> {
        self.steps.iter().find_map(|step| if let Step::Keyed(keyed) = step { Some(keyed) } else { None })
    }

    pub fn snapshot(&self) -> Option<SnapshotPeriod> {
        if let Some(Step::Snapshot(snapshot)) = self.steps.last() { Some(snapshot.by) } else { None }
    }

    /// Whether its table keeps history that cannot be rebuilt from raw.
    pub fn keeps_history(&self) -> bool {
        self.snapshot().is_some() || self.keyed().is_some_and(Keyed::keeps_history)
    }

    /// A hash of the columns that identify the rows of that history. `key` is the node's key.
    pub fn history_key(&self, key: &[String]) -> String {
        fingerprint(&(self.keyed().map(|keyed| (&keyed.by, &keyed.at)), self.snapshot().map(|period| (period, key))))
    }

    pub fn sorted_redactions(&self) -> Vec<(&str, &Redaction)> {
        let mut redactions: Vec<_> = self.redactions().collect();
        redactions.sort_by_key(|(column, _)| *column);
        redactions
    }

    pub fn redactions(&self) -> impl Iterator<Item = (&str, &Redaction)> {
        self.steps.iter().filter_map(|step| {
            if let Step::Redact(RedactStep { column, with }) = step { Some((column.as_str(), with)) } else { None }
        })
    }
}
