//! A rule's turn: decide, have the files written and checked, commit.

use std::sync::Arc;

use elt_compiler::internal::{Rule, fingerprint};

use super::attempt::Attempt;
use super::decide::{Situation, Work};
use super::hash_keys::HashKeys;
use super::inputs::Inputs;
use super::job::Job;
use super::repair::OpenTable;
use super::slices::{Order, Range};
use super::{Forecast, State};
use crate::error::Result;
use crate::read::{Input, RejectStore};
use crate::table::{Effort, Past, TableState};
use crate::task::Crew;
use crate::workspace::clock;

impl Job {
    /// Each lost race means that another run committed, so this ends.
    pub(super) async fn build(&mut self, rule: &Rule) -> Result<()> {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        let crew = Crew { workspace: &run.workspace, node: &node };
        let secrets = match HashKeys::read(&run.workspace, &node) {
            Err(_) if run.options.lake_only => None,
            secrets => Some(secrets?),
        };
        let (options, mut frugal) = (&run.options, false);
        let mut range = Range::new(options, rule);
        if !self.is_dry() {
            RejectStore::withhold_earlier(&run.workspace, &node).await?;
        }
        let (mut damage, mut is_repairing) = (None, false);
        loop {
            run.workspace.stop.check()?;
            // The table comes first: inputs read after it cannot be older than those it was built from.
            let OpenTable { mut table, stored, repair } = self.open_table(damage.take()).await?;
            let inputs = Inputs::open(self, rule, stored.as_ref(), true).await?;
            let wanted = self.wanted_state(rule, &inputs, secrets.as_ref(), stored.as_ref());
            let decision = Situation {
                rule,
                columns: table.current.as_ref().map(|current| current.columns.as_slice()),
                stored: stored.as_ref(),
                wanted: &wanted,
                inputs: &inputs,
                options,
                present: if run.has_given_time { run.workspace.now } else { clock() },
                has_range: range.is_some(),
            }
            .decide()?;
            let (work, reason) = (decision.work, repair.unwrap_or_else(|| decision.reason.clone()));
            if work == Work::Nothing {
                self.report.missing_slices.clear();
                if self.report.slices == 0 {
                    self.conclude(State::Fresh, work.action(), reason);
                }
                return Ok(());
            }
            self.conclude(if self.is_dry() { State::Stale } else { State::Succeeded }, work.action(), reason);
            if let (Work::Slices { all, staged }, Some(slicing), true) =
                (work, &rule.slicing, inputs.assumed.is_empty())
            {
                let order = Order { rule, slicing, table, stored, inputs, wanted, all, staged };
                if self.build_slices(order, &mut range).await? {
                    return Ok(());
                }
                continue;
            } else if self.is_dry() {
                let only_grows = matches!(work, Work::Append | Work::Snapshot { replaces: false });
                self.forecast(Forecast::Table { only_grows });
                return Ok(());
            }

            let instance = self.begin()?;
            self.entry.inputs = serde_json::to_string(&wanted.inputs).ok();
            self.entry.output = Some(table.folder.to_string());
            let attempt = Attempt {
                crew,
                rule,
                table: &table,
                stored: stored.filter(|_| work != Work::Rebuild),
                inputs: &inputs,
                decision,
                instance,
                frugal,
                slice: None,
            };
            let prepared = match attempt.prepare(wanted, self).await {
                Err(error) if error.is_damage() && !std::mem::replace(&mut is_repairing, true) => {
                    damage = Some(error);
                    continue;
                }
                prepared => prepared,
            };
            let Some((change, counts)) = self.unless_short_of_memory(prepared, &mut frugal)? else { continue };
            let Some(version) = table.commit(&change).await? else {
                change.discard().await;
                self.give_way();
                (self.report.rows, self.report.notes) = Default::default();
                continue;
            };
            self.record(counts);
            self.entry.table_version = Some(version);
            self.end("succeeded");
            // The commit stands, so this is no failure.
            let tidied = table.compact(crew, Effort::Passing).await;
            self.report.notes.extend(tidied.err().map(|error| format!("its small files were not joined: {error}")));
            return Ok(());
        }
    }

    /// `None` if the attempt is to be made again, `frugal` this time.
    pub(super) fn unless_short_of_memory<T>(&mut self, result: Result<T>, frugal: &mut bool) -> Result<Option<T>> {
        match result {
            Err(error) if error.is_out_of_memory() && !std::mem::replace(frugal, true) => {
                self.entry.error = Some("out of memory; trying again with joins that spill to disk".to_owned());
                self.end("failed");
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Hash keys that are not at hand are taken to be those of the `stored` state.
    fn wanted_state(
        &self,
        rule: &Rule,
        inputs: &Inputs,
        secrets: Option<&HashKeys>,
        stored: Option<&TableState>,
    ) -> TableState {
        let workspace = &self.run.workspace;
        let mut state = TableState::new(rule.fingerprint.clone(), inputs.positions());
        let value = |name: &String| {
            fingerprint(&workspace.pipeline.params.get(name).map(|param| (&param.data_type, &param.value)))
        };
        state.params = rule.params.iter().map(|name| (name.clone(), value(name))).collect();
        state.secrets =
            secrets.map(HashKeys::fingerprints).or_else(|| Some(stored?.secrets.clone())).unwrap_or_default();
        state.seen = inputs.seen.clone();
        state.loaded_through = inputs.opened.values().filter_map(Input::loaded_through).max();
        state.past = rule.holds_past().then(|| Past {
            key: rule.past_key(&self.node.key),
            redaction: match secrets {
                Some(secrets) => fingerprint(&(rule.sorted_redactions(), secrets.values.values().collect::<Vec<_>>())),
                None => stored
                    .and_then(|stored| stored.past.as_ref())
                    .map(|past| past.redaction.clone())
                    .unwrap_or_default(),
            },
            types: self.node.columns.iter().map(|column| (column.name.clone(), column.data_type.clone())).collect(),
            time: workspace.now,
            period: rule.snapshot().map(|period| period.start(workspace.now)),
        });
        state
    }
}
