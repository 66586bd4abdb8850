//! An input as it was when a table read it.

use std::sync::Arc;

use elt_io::base::Result;
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::table::{InputPosition, Table};
use elt_plan::{Node, NodeKind};

use super::file_input::FileInput;
use super::input::Input;
use super::table_input::TableInput;
use crate::exec::workspace::Workspace;

impl Input {
    /// The input with the rows that it had at `position`, which is not its current one. `None` if those are no longer
    /// stored, or would now be read with other settings.
    pub(crate) async fn open_earlier(
        workspace: &Workspace,
        node: &Node,
        replays: bool,
        position: &InputPosition,
    ) -> Result<Option<Input>> {
        let catalog = &workspace.catalog;
        if node.rule().is_some() {
            let mut table = Table::open(catalog, node).await?;
            if !table.go_back_to(position).await? {
                return Ok(None);
            }
            let input = TableInput::of(table, node).await?;
            return Ok(input.portion(node, &[]).is_ok().then(|| Input::Table(Box::new(input))));
        }
        let NodeKind::Stream(stream) = &node.kind else { return Ok(None) };
        let mut log = ManifestLog::read(catalog, node, stream).await?;
        let current = FileInput::of_stream(catalog, node, &log, replays)?;
        if let Some((removed, _)) = current.removed_since(position) {
            let batches = [&current.batches[..position.count()], &removed[..]].concat();
            return Ok(Some(Input::Files(FileInput::of_batches(catalog, &workspace.copies, node, batches)?)));
        }
        // A later batch has replaced a file or an extract. Discarding it, in memory only, brings the earlier one back.
        let later = Vec::from_iter(log.live_batches().rev().map(|manifest| (manifest.batch, manifest.loaded_at)));
        for (batch, time) in later.into_iter().filter(|_| !node.has_current_rows()) {
            log.push(Arc::new(log.draft_discard(batch, time)));
            let earlier = FileInput::of_stream(catalog, node, &log, replays)?;
            if earlier.position() == *position {
                return Ok(Some(Input::Files(earlier)));
            }
        }
        Ok(None)
    }
}
