//! A rule's turn: decide, have the files written and checked, commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_compiler::internal::{Redaction, Rule, Text, fingerprint};

use super::attempt::Attempt;
use super::decide::{Situation, Work};
use super::inputs::Inputs;
use super::job::Job;
use super::{Forecast, State};
use crate::error::Result;
use crate::table::{Past, Table, TableState};

impl Job {
    /// Each lost race means that another run committed, so this ends.
    pub(super) async fn build(&mut self, rule: &Rule) -> Result<()> {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        let secrets = self.hash_keys(rule)?;
        let mut frugal = false;
        for number in 1.. {
            (self.report.rows, self.report.notes) = Default::default();
            // The table comes first: inputs read after it cannot be older than those it was built from.
            let table = Table::open(&run.workspace, &node).await?;
            let stored = table.state().await?;
            let inputs = Inputs::open(self, rule).await?;
            let wanted = self.wanted_state(rule, &inputs, &secrets);
            let (exists, rebuild, discard_history) = (table.current.is_some(), run.rebuild, run.discard_history);
            let decision = Situation {
                rule,
                exists,
                stored: stored.as_ref(),
                wanted: &wanted,
                inputs: &inputs,
                rebuild,
                discard_history,
            }
            .decide()?;
            let (work, reason) = (decision.work, decision.reason.clone());
            if work == Work::Nothing {
                self.conclude(State::Fresh, work.action(), reason);
                break;
            } else if self.is_dry() {
                self.forecast(Forecast::Table {
                    only_grows: matches!(work, Work::Append | Work::Snapshot { replaces: false }),
                });
                self.conclude(State::Stale, work.action(), reason);
                break;
            }

            self.conclude(State::Succeeded, work.action(), reason);
            let instance = self.begin(number)?;
            self.entry.inputs = serde_json::to_string(&wanted.inputs).ok();
            self.entry.output = Some(table.folder.to_string());
            let stored = stored.filter(|_| work != Work::Rebuild);
            let attempt = Attempt {
                workspace: &run.workspace,
                node: &node,
                rule,
                table: &table,
                stored,
                inputs: &inputs,
                decision,
                secrets: &secrets,
                instance,
                frugal,
            };
            let (change, counts) = match attempt.prepare(wanted, self).await {
                Err(error) if error.is_out_of_memory() && !frugal => {
                    frugal = true;
                    self.entry.error = Some("out of memory; trying again with joins that spill to disk".to_owned());
                    self.end("failed");
                    continue;
                }
                prepared => prepared?,
            };
            let Some(version) = table.commit(change).await? else {
                self.give_way();
                continue;
            };
            self.record(counts);
            self.entry.table_version = Some(version);
            self.end("succeeded");
            break;
        }
        Ok(())
    }

    fn hash_keys(&self, rule: &Rule) -> Result<BTreeMap<String, String>> {
        let names = rule
            .redactions()
            .filter_map(|(_, with)| if let Redaction::Hash { secret } = with { Some(secret) } else { None });
        let filled = |key: &str| {
            if key.is_empty() { Err("needs a key that is not empty".to_owned()) } else { Ok(key.to_owned()) }
        };
        names
            .map(|name| {
                Ok((
                    name.clone(),
                    self.run.workspace.setting("`hash`", &Text::Secret { secret: name.clone() }, filled)?,
                ))
            })
            .collect()
    }

    fn wanted_state(&self, rule: &Rule, inputs: &Inputs, secrets: &BTreeMap<String, String>) -> TableState {
        let workspace = &self.run.workspace;
        let mut state = TableState::new(rule.fingerprint.clone(), inputs.positions());
        let value = |name: &String| {
            fingerprint(&workspace.pipeline.params.get(name).map(|param| (&param.data_type, &param.value)))
        };
        state.params = rule.params.iter().map(|name| (name.clone(), value(name))).collect();
        state.secrets =
            secrets.iter().map(|(name, key)| (name.clone(), fingerprint(&(&self.node.name, key)))).collect();
        state.past = rule.holds_past().then(|| Past {
            key: rule.past_key(&self.node.key),
            redaction: fingerprint(&(rule.sorted_redactions(), secrets.values().collect::<Vec<_>>())),
            types: self.node.columns.iter().map(|column| (column.name.clone(), column.data_type.clone())).collect(),
            time: workspace.now,
            period: rule.snapshot().map(|period| period.start(workspace.now)),
        });
        state
    }
}
