//! Decides whether production can take over a branch's table, and what its state is then.

use elt_io::base::{Error, Result};
use elt_io::lake::branch_folder::{BranchFolder, NodeMarker};
use elt_io::lake::raw::ManifestLog;
use elt_io::lake::table::{InputPosition, StreamInput, Table, TableState};
use elt_plan::{Load, Node, NodeKind};

use super::situation::InputStates;
use super::update::Update;

/// A branch's table, with the state that it will have in production.
pub(crate) struct Adoptable {
    pub(crate) table: Table,
    pub(crate) state: TableState,
}

/// Why a branch's table is of no use, so that production builds its own.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotAdopted {
    #[error("the branch has not finished building it")]
    Unfinished,
    #[error("the branch built it from another definition")]
    Definition,
    #[error("the branch built it with other values of params")]
    Params,
    #[error("the branch built it with another hash key")]
    HashKey,
    #[error("another release of elt built it in the branch")]
    Release,
    #[error("it uses the run's time")]
    UsesRunTime,
    #[error("the branch built it from rows of `{input}` that production does not have")]
    OtherRows { input: String },
    #[error("production has recorded history since the branch copied it")]
    HistoryMovedOn,
    #[error("the branch has discarded some of its history")]
    HistoryDiscarded,
    #[error("its history in the branch reaches past this run's time")]
    HistoryInFuture,
    #[error("{}", .0.summary())]
    Failed(Error),
}

/// Returns `None` if the branch lacks the table, or if production's already has all of the branch's edits. In a dry run,
/// `would_adopt` says whether an input would have been adopted first.
pub(crate) async fn find_adoptable(
    update: Update<'_>,
    own: &Table,
    branch: &BranchFolder,
    would_adopt: impl Fn(&str) -> bool,
) -> Result<Option<Result<Adoptable, NotAdopted>>> {
    let Update { runner, stored, wanted, .. } = update;
    let Some(marker) = branch.marker(&runner.node.name).await? else { return Ok(None) };
    if marker.definition.is_none() {
        return Ok(Some(Err(NotAdopted::Unfinished)));
    }
    let table = Table::open_in(branch.data(&runner.node.name)?, runner.node).await?;
    table.check_rows_are_ours()?;
    let Some(mut state) = table.state().await? else { return Ok(Some(Err(NotAdopted::Unfinished))) };
    let mut is_behind = stored.is_none_or(|stored| difference(stored, wanted).is_some());
    let mut refusal = difference(&state, wanted).or_else(|| obstacle(update, own, &state, &marker));
    for (name, position) in state.inputs.clone() {
        if refusal.is_some() {
            break;
        } else if would_adopt(&name) {
            is_behind = true;
            continue;
        }
        let (input, earlier) = (runner.workspace.node(&name)?, stored.and_then(|stored| stored.inputs.get(&name)));
        match in_production(update, input, &state, &position).await? {
            None => refusal = Some(NotAdopted::OtherRows { input: name }),
            Some(found) => {
                // The two differ only if the input was the branch's own.
                is_behind |= found != position && earlier.is_none_or(|earlier| is_before(earlier, &found));
                state.inputs.insert(name, found);
            }
        }
    }
    (state.declared, state.copied_from) = (wanted.declared.clone(), None);
    Ok(match refusal {
        Some(refusal) => Some(Err(refusal)),
        None => is_behind.then_some(Ok(Adoptable { table, state })),
    })
}

/// How the definition behind a state differs from the wanted one.
fn difference(state: &TableState, wanted: &TableState) -> Option<NotAdopted> {
    let is_read_alike = |(name, position): (&String, &InputPosition)| {
        state.inputs.get(name).is_some_and(|own| own.settings() == position.settings())
    };
    Some(match () {
        _ if state.fingerprint != wanted.fingerprint || !wanted.inputs.iter().all(is_read_alike) => {
            NotAdopted::Definition
        }
        _ if state.params != wanted.params => NotAdopted::Params,
        _ if state.secrets != wanted.secrets => NotAdopted::HashKey,
        _ if state.semantics != wanted.semantics => NotAdopted::Release,
        _ => return None,
    })
}

fn obstacle(update: Update, own: &Table, state: &TableState, marker: &NodeMarker) -> Option<NotAdopted> {
    if state.slices.as_ref().is_some_and(|slices| !slices.pending.is_empty()) {
        return Some(NotAdopted::Unfinished);
    }
    let Some(history) = &state.history else { return update.rule.uses_now.then_some(NotAdopted::UsesRunTime) };
    if marker.has_discarded {
        Some(NotAdopted::HistoryDiscarded)
    } else if state.copied_from.as_deref() != own.state_hash() {
        Some(NotAdopted::HistoryMovedOn)
    } else {
        (history.time > update.runner.workspace.now).then_some(NotAdopted::HistoryInFuture)
    }
}

/// Production's position for what the branch has read of an input. `None` if production does not have those rows.
async fn in_production(
    update: Update<'_>,
    input: &Node,
    state: &TableState,
    position: &InputPosition,
) -> Result<Option<InputPosition>> {
    let catalog = &update.runner.workspace.catalog;
    match (&input.kind, position) {
        (_, InputPosition::Table { id, rows, .. }) => {
            let table = Table::open(catalog, input).await?;
            match table.current.as_ref().map(|current| current.position()) {
                Some(InputPosition::Table { id: own, .. }) if own == *id => Ok(Some(position.clone())),
                _ => table.position_of_rows(rows).await,
            }
        }
        (NodeKind::Stream(stream), _) => {
            let (log, name) = (ManifestLog::read(catalog, input, stream).await?, &input.name);
            let has_seen = StreamInput { catalog, reader: update.runner.node, stream: input }.has_seen(state, &log)?;
            // Otherwise a batch was replaced or discarded, and its rows must not return to production, even for a moment.
            let has_its_batches = stream.load == Load::Full
                || update.wanted.inputs.get(name) == Some(position)
                || update.inputs.changed_rows(name, position).is_some();
            Ok((has_seen && has_its_batches).then(|| position.clone()))
        }
        _ => Ok(Some(position.clone())),
    }
}

/// Whether `earlier` has other rows than `later`, and is not a later version of the same table.
fn is_before(earlier: &InputPosition, later: &InputPosition) -> bool {
    match (earlier, later) {
        _ if earlier.rows() == later.rows() => false,
        (InputPosition::Table { id, version, .. }, InputPosition::Table { id: other, version: next, .. }) => {
            id != other || version < next
        }
        _ => true,
    }
}
