//! Erases the rows from one table, and from its rejects.

use std::collections::HashMap;

use elt_io::base::{Cause, Result};
use elt_io::lake::rejects::{ErasureMark, RejectFiles};
use elt_io::lake::table::Table;
use elt_plan::{Node, Rule};

use super::context::EraseContext;
use super::flow::Flow;
use super::pasts::{PastMatcher, PendingRows, erased_columns};
use super::report::{EraseAction, ErasedNode};
use crate::run::RunOptions;
use crate::strategy::PastErasure;

#[derive(Debug, thiserror::Error)]
#[error(
    "it keeps history, and what came from the erased rows cannot be told from the rest; to erase that too, run this \
    command again with `--discard-history`, which loses all its history"
)]
struct Untraced;

impl Cause for Untraced {}

impl EraseContext<'_> {
    /// Returns false if there is nothing to erase, since no run has stored anything for the table.
    pub(super) fn erase_from_table(
        &self,
        (node, rule): (&Node, &Rule),
        (flows, pending): (&HashMap<String, Flow>, &[&PendingRows]),
        report: &mut ErasedNode,
    ) -> Result<bool> {
        let (workspace, is_dry) = (self.workspace, !self.options.is_confirmed);
        let (catalog, cancel) = (&workspace.catalog, &workspace.cancel);
        if !is_dry {
            self.block_on(ErasureMark::renew(catalog, node))?;
        }
        let old_rejects = self.block_on(RejectFiles::list(catalog, node))?;
        if !self.block_on(self.has_files(node))? {
            return if is_dry { Ok(false) } else { self.erase_rejects(node, &old_rejects, None).map(|()| false) };
        }
        let rows = || {
            self.block_on(async {
                let table = Table::open_even_if_changed(catalog, node).await?;
                Ok(table.current.is_some().then(|| table.rows()))
            })
        };
        // A rebuild repairs a table that cannot be opened.
        let before = if rule.keeps_history() { rows()? } else { rows().unwrap_or(None) };
        let columns = erased_columns((self.stream, &self.erased), node, flows);
        let matcher = PastMatcher { salted: &self.erased[0], columns, pending: pending.to_vec() };
        let has_past = rule.keeps_history() && before.is_some();
        let is_traced = !has_past || matcher.is_complete(node);
        if has_past && (is_traced || !self.options.discard_history) {
            report.action = EraseAction::Delete;
            let erasure = PastErasure { workspace, node, rule, is_erased: &|rows| matcher.matches(rows) };
            report.rows = Some(self.block_on(erasure.run(is_dry))?);
        } else {
            report.action = if has_past { EraseAction::DiscardHistory } else { EraseAction::Rebuild };
            if !is_dry {
                self.run(
                    node,
                    RunOptions { rebuild: true, no_publish: true, discard_history: has_past, ..RunOptions::default() },
                )?;
                report.rows = before.zip(rows()?).map(|(before, after)| before.saturating_sub(after));
            }
        }
        if !is_dry {
            self.block_on(Table::purge(catalog, node, cancel))?;
            self.erase_rejects(node, &old_rejects, (report.action == EraseAction::Delete).then_some(&matcher))?;
        }
        if is_traced || self.options.discard_history { Ok(true) } else { Err(Untraced.into()) }
    }
}
