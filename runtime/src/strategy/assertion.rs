//! Runs one assertion over some files of its rule's table.

use std::sync::Arc;

use arrow::array::RecordBatch;
use elt_io::base::{Result, Value, rows_of};
use elt_io::lake::table::DataFiles;
use elt_plan::{Assertion, Node, NodeKind, arrow_schema, clipped, excerpt, fingerprint};
use futures::TryStreamExt;

use super::select::SelectInputs;
use crate::exec::engine::BatchSizing;
use crate::exec::read::Input;
use crate::exec::workspace::Workspace;

const MAX_EXAMPLES: usize = 5;
const MAX_COLUMNS_SHOWN: usize = 12;
const MAX_VALUE_LENGTH: usize = 80;

/// An assertion whose streams and tables have been opened.
pub(crate) struct AssertionQuery<'a> {
    workspace: &'a Workspace,
    node: &'a Node,
    assertion: &'a Assertion,
    stored: Vec<(&'a Node, Input)>,
    /// These are opened only to run the query, since that contacts their source.
    externals: Vec<&'a Node>,
}

/// The rows that an assertion's query gave.
#[derive(Default)]
pub(crate) struct Violations {
    pub(crate) rows: u64,
    /// The first few, as in `id = 7, email = ***`.
    pub(crate) examples: Vec<String>,
}

impl<'a> AssertionQuery<'a> {
    pub(crate) async fn open(workspace: &'a Workspace, node: &'a Node, assertion: &'a Assertion) -> Result<Self> {
        let (mut stored, mut externals) = (Vec::new(), Vec::new());
        for name in &assertion.inputs {
            let input = workspace.node(name)?;
            match input.kind {
                NodeKind::External(_) => externals.push(input),
                _ => stored.push((input, Input::open(workspace, input, false).await?)),
            }
        }
        Ok(AssertionQuery { workspace, node, assertion, stored, externals })
    }

    /// A hash of all that its result depends on, other than the rule's own rows, the time and externals.
    pub(crate) fn basis(&self) -> String {
        let value = |name| self.workspace.settings.params.get(name).map(|param| (&param.data_type, &param.value));
        let params = Vec::from_iter(self.assertion.params.iter().map(value));
        let positions = Vec::from_iter(self.stored.iter().map(|(_, input)| input.position().rows()));
        fingerprint(&(&self.assertion.query, self.assertion.otherwise, params, positions))
    }

    /// Whether its result may change although the lake has not.
    pub(crate) fn is_volatile(&self) -> bool {
        self.assertion.uses_now || !self.externals.is_empty()
    }

    /// The query sees `files` under the name of the rule's table.
    pub(crate) async fn run(&self, files: &DataFiles) -> Result<Violations> {
        let attempt = |low_memory| BatchSizing::retrying(move || self.attempt(files, low_memory));
        match attempt(false).await {
            Err(error) if error.is_out_of_memory() => attempt(true).await,
            result => result,
        }
    }

    async fn attempt(&self, files: &DataFiles, low_memory: bool) -> Result<Violations> {
        let (workspace, mut inputs) = (self.workspace, SelectInputs::default());
        let own = files.table(&arrow_schema(&self.node.columns, &[]))?;
        inputs.add_rows(&self.node.name, Arc::new(own), files.files.iter().map(|file| file.size).sum());
        for (node, input) in &self.stored {
            inputs.add(node, input)?;
        }
        for node in &self.externals {
            inputs.add(node, &Input::open(workspace, node, false).await?)?;
        }
        let query = inputs.plan(workspace, &self.assertion.query)?;
        let names = Vec::from_iter(query.plan().schema().fields().iter().map(|field| field.name().clone()));
        let (mut batches, mut found) = (inputs.rows(workspace, &query, low_memory).await?, Violations::default());
        while let Some(rows) = batches.try_next().await? {
            found.rows += rows.num_rows() as u64;
            let wanted = rows.num_rows().min(MAX_EXAMPLES - found.examples.len());
            found.examples.extend(self.describe(&names, &rows.slice(0, wanted))?);
        }
        Ok(found)
    }

    fn describe(&self, names: &[String], rows: &RecordBatch) -> Result<Vec<String>> {
        let Workspace { catalog, .. } = self.workspace;
        let cell = |(index, (name, value)): (usize, (&String, &Value))| {
            // Secrets go before a value is cut short, since a part of one would not be recognised.
            let scrub = |text: &str| catalog.scrub_for(self.node, text);
            let shown = match value {
                _ if self.assertion.withheld.contains(&index) || catalog.is_private(self.node) => "***".to_owned(),
                Value::Text(text) => excerpt(&scrub(text)),
                Value::Other(text) => clipped(text, MAX_VALUE_LENGTH),
                other => clipped(&scrub(&other.to_json()), MAX_VALUE_LENGTH),
            };
            format!("{name} = {shown}")
        };
        let line = |row: &Vec<Value>| {
            let cells = names.iter().zip(row).enumerate().take(MAX_COLUMNS_SHOWN).map(cell);
            Vec::from_iter(cells.chain((row.len() > MAX_COLUMNS_SHOWN).then(|| "…".to_owned()))).join(", ")
        };
        Ok(rows_of(rows)?.iter().map(line).collect())
    }
}
