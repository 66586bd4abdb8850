//! The one transaction that changes a target from the staging table, and records what the target then holds.

use std::time::Instant;

use elt_plan::{Column, Type};

use super::alter::{alter, create_or_add_columns};
use super::apply::{run_in_allowed_order, run_statements};
use super::columns::{ColumnMapping, TargetColumn, is_same_name};
use super::error::TargetError;
use super::inspect::{foreign_keys, target_columns, unique_keys};
use super::records::{prepare_records, read_record, record_name, record_owner, record_version};
use super::resend::{ResendContext, resend_rows};
use super::session::TargetSession;
use super::staging::{StagedRows, fill_new_target, stage};
use super::statements::{self, TargetSql, VERSIONS};
use crate::base::{Result, elapsed_ms};
use crate::connect::database::Dialect;
use crate::connect::sink::change::{Clearing, TargetChange};
use crate::connect::sink::interface::{SendOutcome, SentRows, TargetRecord};
use crate::connect::sink::owner::Owner;
use crate::connect::sink::version::PublishedVersion;

pub(super) const SENT_WHOLE: &str = "something else had changed the target, so it was sent whole";

/// What a target must hold after the publish.
pub(super) struct PublishRequest<'a> {
    pub(super) version: &'a PublishedVersion,
    pub(super) owner: &'a Owner,
    pub(super) columns: &'a [Column],
    pub(super) key: &'a [String],
    /// The number of rows in the table.
    pub(super) count: u64,
    /// The user's SQL, which runs before the commit.
    pub(super) after: Option<&'a str>,
    /// Computes the change. If its argument is true, the change has all of the table's rows.
    pub(super) change: &'a dyn Fn(bool) -> Result<TargetChange>,
    /// Is called with a message when the publish has to wait.
    pub(super) on_wait: &'a dyn Fn(&str),
}

/// Begins the transaction, and waits for the target's lock. Returns false if the record is no longer `published`.
fn begin_locked(session: &mut TargetSession, published: &TargetRecord) -> Result<bool> {
    let start = Instant::now();
    tracing::debug!("waiting for any other publish to the target");
    session.connection.begin()?;
    session.run(statements::start_publish(&session.sql, &record_name(&session.sql)))?;
    tracing::debug!(elapsed_ms = elapsed_ms(start), "no other publish is running");
    prepare_records(session)?;
    Ok(read_record(session)? == *published)
}

/// Records the owner of a target that is up to date, unless its record is no longer `published`. It returns the
/// same as `record_owner`.
pub(super) fn claim(
    session: &mut TargetSession,
    owner: &Owner,
    columns: &[Column],
    published: &TargetRecord,
) -> Result<Option<TargetError>> {
    let outcome = begin_locked(session, published).and_then(|is_current| match is_current {
        true => record_owner(session, owner, columns, &published.columns),
        false => Ok(None),
    });
    let ended = session.connection.end(outcome.is_ok());
    outcome.and_then(|unrecorded| ended.map(|()| unrecorded))
}

/// Returns `None`, and changes nothing, if the target's record is no longer `published`.
pub(super) fn publish(
    session: &mut TargetSession,
    request: &PublishRequest,
    published: &TargetRecord,
) -> Result<Option<SendOutcome>> {
    let mut undo = Vec::new();
    let outcome = change_target(session, request, published, &mut undo);
    if !matches!(outcome, Ok(Some(_))) {
        // The first error is the one to report. A transaction that cannot be rolled back ends with its connection.
        let rolled_back = session.connection.end(false);
        let undone = undo
            .iter()
            .try_for_each(|statement| alter(session, statement, "taking back a change of columns", request.on_wait));
        if let (Err(error), false) = (rolled_back.and(undone), undo.is_empty()) {
            tracing::info!(kind = ?error.kind(), "cannot undo all of an unfinished publish");
        }
        return outcome;
    }
    session.connection.end(true)?;
    // Refreshing statistics would have committed, so it comes last. The rows are published even if it fails.
    let failure = session
        .run(statements::refresh_statistics(&session.sql).filter(|_| session.sql.refreshes_statistics_after_commit()))
        .err();
    let failure = failure.map(|error| format!("its statistics were not refreshed: {error}"));
    outcome.map(|sent| sent.map(|sent| SendOutcome { note: sent.note.or(failure), ..sent }))
}

/// On MySQL and Oracle, a rollback does not undo `create table` or `alter table`. `undo` collects statements that do.
fn change_target(
    session: &mut TargetSession,
    request: &PublishRequest,
    published: &TargetRecord,
    undo: &mut Vec<String>,
) -> Result<Option<SendOutcome>> {
    if !begin_locked(session, published)? {
        return Ok(None);
    }
    tracing::info!("inspecting the target");
    let exists = session.connection.has_table(&session.sql.parts)?;
    let existing = if exists { target_columns(session)? } else { Vec::new() };
    let key_from_target = if exists { usable_unique_key(session, request, &existing)? } else { None };
    let mappings =
        session.map_columns(request.columns, key_from_target.as_deref().unwrap_or(request.key), &existing)?;
    let all_rows = mappings.iter().any(|mapping| mapping.existing.is_none());
    // Even a publish that will not use it creates it, so that a missing privilege shows at once, and not at the next.
    session.run([statements::create_staging(&session.sql, &mappings, exists)])?;
    if !exists && session.sql.fills_new_target_directly() {
        return create_and_fill(session, request, &mappings).map(Some);
    }
    tracing::info!("staging the rows");
    let mut change = (request.change)(all_rows)?;
    if !can_compare(&change.clears, &mappings) {
        change = (request.change)(true)?;
    }
    let mut staged = stage(session, &mappings, change)?;

    tracing::info!("changing the target");
    create_or_add_columns(session, &mappings, exists, request.on_wait, undo)?;
    if session.sql.dialect == Dialect::Oracle {
        // Oracle has only table locks, and the statements above would have released one by committing.
        session.run([format!(
            "lock table {} in exclusive mode",
            session.sql.dialect.table(&session.sql.beside(VERSIONS))
        )])?;
        if exists && read_record(session)? != *published {
            return Ok(None);
        }
    }
    let dropped = dropped_columns(&session.sql, request, published, &existing);
    let resend = ResendContext {
        mappings: &mappings,
        existing: &existing,
        dropped,
        is_key_from_target: key_from_target.is_some(),
    };
    let (before, mut note) = (session.count()?, None);
    session.run(statements::allow_identity_values(&session.sql, &mappings, true))?;
    let mut count = apply_staged(session, &resend, &staged, before)?;
    if count != request.count && !matches!(staged.clears, Clearing::All) {
        tracing::info!(in_target = count, in_table = request.count, "the row counts differ, so all rows are sent");
        note = Some(SENT_WHOLE.to_owned());
        session.run([format!("delete from {}", session.sql.staging)])?;
        staged = stage(session, &mappings, (request.change)(true)?)?;
        count = apply_staged(session, &resend, &staged, count)?;
    }
    if exists && count != request.count {
        return Err(TargetError::WrongRowCount { in_target: count, in_table: request.count }.into());
    }
    session.run(statements::allow_identity_values(&session.sql, &mappings, false))?;
    let counts = SentRows { deleted: (before + staged.counts.inserted).saturating_sub(request.count), ..staged.counts };
    finish(session, request, &resend, counts, note).map(Some)
}

/// The first publish, without the staging table. No other session sees the target before the commit.
fn create_and_fill(
    session: &mut TargetSession,
    request: &PublishRequest,
    mappings: &[ColumnMapping],
) -> Result<SendOutcome> {
    tracing::info!("creating and filling the target");
    let (create, add_key) = statements::create_table_before_key(&session.sql, mappings);
    session.run([create])?;
    let counts = fill_new_target(session, mappings, (request.change)(true)?)?;
    session.run(add_key)?;
    let resend = ResendContext { mappings, existing: &[], dropped: Vec::new(), is_key_from_target: false };
    finish(session, request, &resend, counts, None)
}

/// All that follows the change of the target's rows, up to the commit.
fn finish(
    session: &mut TargetSession,
    request: &PublishRequest,
    resend: &ResendContext,
    counts: SentRows,
    note: Option<String>,
) -> Result<SendOutcome> {
    let unrecorded = run_after_and_record(session, request, resend)?;
    let unrecorded = unrecorded.map(|cause| format!("its owner was not recorded: {cause}"));
    let note = note.into_iter().chain(unrecorded).reduce(|first, second| format!("{first}; {second}"));
    session.run(
        statements::refresh_statistics(&session.sql).filter(|_| !session.sql.refreshes_statistics_after_commit()),
    )?;
    Ok(SendOutcome { counts, note, is_final: true })
}

/// The last steps before the commit. It returns the same as `record_owner`.
pub(super) fn run_after_and_record(
    session: &mut TargetSession,
    request: &PublishRequest,
    resend: &ResendContext,
) -> Result<Option<TargetError>> {
    if let Some(after) = request.after {
        tracing::info!("running the publish's `after`");
        session.connection.execute(after).map_err(|error| error.map(|cause| format!("its `after` failed: {cause}")))?;
    }
    record_version(session, request.version)?;
    let dropped: Vec<String> = resend.dropped.iter().map(|column| column.field.name.clone()).collect();
    record_owner(session, request.owner, request.columns, &dropped)
}

/// False for spans of integers that the target stores as something else, such as text, which has another order.
pub(super) fn can_compare(clears: &Clearing, mappings: &[ColumnMapping]) -> bool {
    let Clearing::Spans { column, .. } = clears else { return true };
    let is_exact =
        |own: &TargetColumn| own.field.data_type.is_integer() || matches!(own.field.data_type, Type::Decimal(..));
    let mut integers = mappings.iter().filter(|own| own.column.name == *column && own.column.data_type.is_integer());
    integers.all(|own| own.existing.as_ref().is_some_and(is_exact))
}

/// If the rule has no key that can find the target's rows, this looks for a unique key of the target whose columns
/// are all sent.
fn usable_unique_key(
    session: &mut TargetSession,
    request: &PublishRequest,
    existing: &[TargetColumn],
) -> Result<Option<Vec<String>>> {
    let dialect = session.sql.dialect;
    let exists = |name: &String| existing.iter().any(|column| is_same_name(dialect, &column.field.name, name));
    if !request.key.is_empty() && request.key.iter().all(exists) {
        return Ok(None);
    }
    let sent = |name: &String| {
        let column = request.columns.iter().find(|column| is_same_name(dialect, &column.name, name))?;
        (!column.data_type.is_nested()).then(|| column.name.clone())
    };
    Ok(unique_keys(session)?.iter().find_map(|key| key.iter().map(sent).collect()))
}

/// The target's columns that were sent before, and that the table no longer has. Columns that were never sent
/// belong to the target's users.
pub(super) fn dropped_columns<'e>(
    sql: &TargetSql,
    request: &PublishRequest,
    published: &TargetRecord,
    existing: &'e [TargetColumn],
) -> Vec<&'e TargetColumn> {
    let is_named = |column: &TargetColumn, name: &str| is_same_name(sql.dialect, &column.field.name, name);
    let was_sent = |column: &&TargetColumn| match (&published.owner, &published.version) {
        (Some(_), _) => published.columns.iter().any(|name| is_named(column, name)),
        // Earlier releases recorded no column names, but they never gave a column a default.
        (None, Some(version)) if version.shape != request.version.shape => {
            column.definition.as_ref().is_none_or(|own| own.is_nullable && own.default.is_none())
        }
        _ => false,
    };
    let is_sent = |column: &TargetColumn| request.columns.iter().any(|own| is_named(column, &own.name));
    existing.iter().filter(|column| !is_sent(column)).filter(was_sent).collect()
}

/// Applies the staged rows to a target that has `count` rows. Returns its new number of rows.
pub(super) fn apply_staged(
    session: &mut TargetSession,
    resend: &ResendContext,
    staged: &StagedRows,
    count: u64,
) -> Result<u64> {
    match staged.clears {
        Clearing::All | Clearing::Spans { .. } if count > 0 => resend_rows(session, resend, staged)?,
        Clearing::Keys => {
            session.run(statements::prepare_joins(&session.sql, resend.mappings))?;
            let referring_keys = foreign_keys(session)?;
            run_in_allowed_order(
                session,
                statements::apply_actions(&session.sql, resend.mappings, &staged.actions, !resend.has_unsent_columns()),
                &referring_keys,
            )?;
        }
        _ => run_statements(
            session,
            &statements::clear_and_insert(&session.sql, resend.mappings, &staged.clears, &staged.actions),
            &[],
        )?,
    }
    // A target that was just created has no trigger that could change its rows.
    if resend.existing.is_empty() { Ok(staged.counts.inserted) } else { session.count() }
}
