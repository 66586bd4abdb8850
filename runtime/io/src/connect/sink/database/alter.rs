//! Creates a target, or changes its columns without blocking its readers for long.
//!
//! `alter table` needs a lock that waits for every open transaction that has read the table, and new readers queue
//! behind that request. So each try waits only briefly, and a pause lets the readers through before the next.

use std::time::{Duration, Instant};

use super::columns::ColumnMapping;
use super::error::{LockWait, TargetError};
use super::records::delete_version;
use super::session::TargetSession;
use super::statements;
use crate::base::{Result, elapsed_ms};
use crate::connect::database::Dialect;

/// After this the attempt fails, and `retry` decides about another.
const MAX_WAIT: Duration = Duration::from_secs(20);

const PAUSE: Duration = Duration::from_secs(1);

/// Creates the target, or adds the columns that it lacks.
pub(super) fn create_or_add_columns(
    session: &mut TargetSession,
    mappings: &[ColumnMapping],
    exists: bool,
    on_wait: &dyn Fn(&str),
    undo: &mut Vec<String>,
) -> Result<()> {
    let target = session.sql.target.clone();
    if !exists {
        if session.sql.commits_by_itself() {
            // After a crash, the record of a target that was dropped by hand would describe the new, empty table.
            delete_version(session)?;
        }
        let needs_primary_key = session.sql.dialect.is_mysql() && requires_primary_keys(session)?;
        for (index, statement) in
            statements::create_table(&session.sql, mappings, needs_primary_key).into_iter().enumerate()
        {
            session.run([statement])?;
            undo.extend((index == 0 && session.sql.commits_by_itself()).then(|| format!("drop table {target}")));
        }
        return Ok(());
    }
    for mapping in mappings.iter().filter(|mapping| mapping.existing.is_none()) {
        let (name, doing) = (session.sql.name(mapping), format!("adding the column `{}`", mapping.column.name));
        alter(session, &format!("alter table {target} add {name} {}", mapping.sql_type), &doing, on_wait)?;
        undo.extend(session.sql.commits_by_itself().then(|| format!("alter table {target} drop column {name}")));
    }
    Ok(())
}

fn requires_primary_keys(session: &mut TargetSession) -> Result<bool> {
    let query = "show variables where variable_name in ('sql_require_primary_key', 'innodb_force_primary_key')";
    Ok(session.connection.texts(query)?.concat().contains(&Some("ON".to_owned())))
}

/// `doing` describes the change for messages. `on_wait` is called once if the change has to wait.
pub(super) fn alter(session: &mut TargetSession, statement: &str, doing: &str, on_wait: &dyn Fn(&str)) -> Result<()> {
    let (before, after_timeout, after): (&[&str], _, _) = match session.sql.dialect {
        // Autovacuum gives up its lock only for a request that has waited for a second.
        Dialect::Postgres => (
            &["set local lock_timeout = 1500", "savepoint elt_alter"],
            "rollback to savepoint elt_alter",
            "set local lock_timeout to default",
        ),
        Dialect::Mysql | Dialect::MariaDb => {
            (&["set lock_wait_timeout = 1"], "do 0", "set lock_wait_timeout = default")
        }
        _ => return session.connection.execute(statement),
    };
    before.iter().try_for_each(|setting| session.connection.execute(setting))?;
    let (start, mut has_reported) = (Instant::now(), false);
    while let Err(error) = session.connection.execute(statement) {
        // Of the transient errors, only a lock timeout leaves a connection that can run `after_timeout`.
        if !error.is_transient() || session.connection.execute(after_timeout).is_err() {
            return Err(error);
        }
        let wait = LockWait { change: doing.to_owned(), sessions: lock_holders(session)? };
        if start.elapsed() >= MAX_WAIT {
            return Err(TargetError::LockTimeout { wait }.into());
        }
        tracing::info!(
            sessions = wait.sessions,
            elapsed_ms = elapsed_ms(start),
            "waiting for a lock to alter the target"
        );
        if !std::mem::replace(&mut has_reported, true) {
            on_wait(&wait.to_string());
        }
        session.cancel.block_on(async {
            tokio::time::sleep(PAUSE).await;
            Ok(())
        })?;
    }
    session.connection.execute(after)
}

/// The ids of the other sessions that have a lock on the target, if the server reports them.
fn lock_holders(session: &mut TargetSession) -> Result<Option<String>> {
    if session.sql.dialect == Dialect::Postgres {
        return session.connection.value(&format!(
                "select string_agg(distinct pid::text, ', ') from pg_locks where granted and pid <> pg_backend_pid()
                    and relation = {}::regclass and database = (select oid from pg_database where datname = current_database())",
                session.sql.dialect.text(&session.sql.target)
            ));
    }
    let (schema, table) = session.sql.schema_and_table();
    let query = format!(
            "select group_concat(distinct processlist_id separator ', ') from performance_schema.metadata_locks
            join performance_schema.threads on thread_id = owner_thread_id
            where object_schema = {schema} and object_name = {table} and lock_status = 'GRANTED' and processlist_id <> connection_id()"
        );
    // Few users may read these tables.
    Ok(session.connection.value(&query).unwrap_or_else(|error| {
        tracing::debug!(kind = ?error.kind(), "cannot list the sessions that hold a lock");
        None
    }))
}
