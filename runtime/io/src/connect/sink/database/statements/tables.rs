//! Statements that create, drop and analyse the target and temporary tables.

use elt_plan::{Type, fingerprint};

use super::action::RowAction;
use super::names::{ROW_NUMBER, TargetSql, list};
use super::tsql::scratch_options;
use crate::connect::database::Dialect;
use crate::connect::sink::database::columns::ColumnMapping;

/// Creates a temporary table from `select {columns} from {from}`. `in_mysql` has more definitions for MySQL, each
/// after a comma.
pub(crate) fn create_temporary(sql: &TargetSql, name: &str, columns: &str, from: &str, in_mysql: &str) -> String {
    let (table, query) = (sql.temporary(name), format!("select {columns} from {from}"));
    match sql.dialect {
        Dialect::Postgres => format!("create temporary table {table} on commit drop as {query}"),
        Dialect::Mysql | Dialect::MariaDb => {
            format!(
                "create temporary table {table} ({ROW_NUMBER} bigint auto_increment primary key{in_mysql}) engine = InnoDB {query}"
            )
        }
        Dialect::SqlServer => format!("select {columns} into {table} from {from}"),
        Dialect::Oracle => {
            format!("create private temporary table {table} on commit preserve definition as {query}")
        }
        Dialect::DuckDb | Dialect::Snowflake => format!("create temporary table {table} as {query}"),
        _ => format!("create table {table} as {query}"),
    }
}

pub(crate) fn drop_temporary(sql: &TargetSql, name: &str) -> String {
    // Without the word `temporary`, MySQL would commit.
    format!("drop {}table {}", if sql.dialect.is_mysql() { "temporary " } else { "" }, sql.temporary(name))
}

/// A query that returns 0 if the target's schema is absent, and the statement that creates it.
pub(crate) fn create_schema(sql: &TargetSql) -> Option<(String, String)> {
    // DuckDB's names start with the database.
    let [schema, _] = &sql.parts[usize::from(sql.dialect == Dialect::DuckDb)..] else { return None };
    let name = sql.dialect.text(schema);
    let query = match sql.dialect {
        Dialect::Postgres => format!("select count(*) from pg_namespace where nspname = {name}"),
        Dialect::DuckDb => format!(
            "select count(*) from duckdb_schemas() where database_name = current_database() and lower(schema_name) = lower({name})"
        ),
        Dialect::Mysql | Dialect::MariaDb | Dialect::Snowflake => {
            format!("select count(*) from information_schema.schemata where schema_name = {name}")
        }
        Dialect::SqlServer => format!("select count(*) from sys.schemas where name = {name}"),
        _ => return None,
    };
    Some((query, format!("create schema {}", sql.dialect.table(&sql.parts[..sql.parts.len() - 1]))))
}

fn table_options(sql: &TargetSql) -> &'static str {
    if sql.dialect.is_mysql() { " engine = InnoDB, character set = utf8mb4" } else { "" }
}

pub(crate) fn create_staging(sql: &TargetSql, mappings: &[ColumnMapping], target_exists: bool) -> String {
    let columns = list(mappings.iter().map(|mapping| format!("{} {}", sql.name(mapping), mapping.sql_type)));
    let (kind, options) = match sql.dialect {
        Dialect::Postgres => ("", " on commit drop"),
        Dialect::Oracle => ("private temporary ", " on commit preserve definition"),
        Dialect::Mysql | Dialect::MariaDb => ("temporary ", table_options(sql)),
        Dialect::DuckDb | Dialect::Snowflake => ("temporary ", ""),
        Dialect::SqlServer => ("", scratch_options(sql, &sql.staging)),
        _ => ("", ""),
    };
    let mut more = String::new();
    if sql.dialect.is_mysql() {
        more = format!(", elt_found boolean, {ROW_NUMBER} bigint auto_increment primary key");
        // Creating the index later, once it is known to be needed, would commit.
        let key = list(mappings.iter().filter(|mapping| mapping.is_key).map(|mapping| sql.name(mapping)));
        if target_exists && !key.is_empty() {
            more += &format!(", index ({key})");
        }
    }
    format!("create {kind}table {} ({columns}, {} {}{more}){options}", sql.staging, RowAction::COLUMN, RowAction::TYPE)
}

/// The staging table as `Connection::insert` takes it. In MySQL it has extra columns, so those to fill are listed.
pub(crate) fn staging_to_fill(sql: &TargetSql, mappings: &[ColumnMapping]) -> String {
    match sql.dialect.is_mysql() {
        true => format!(
            "{} ({}, {})",
            sql.staging,
            list(mappings.iter().map(|mapping| sql.name(mapping))),
            RowAction::COLUMN
        ),
        false => sql.staging.clone(),
    }
}

/// Creates the target. Only key columns are `not null`, because a column that is dropped from the table stays in
/// the target.
pub(crate) fn create_table(sql: &TargetSql, mappings: &[ColumnMapping], needs_primary_key: bool) -> Vec<String> {
    let (create, index) = table_and_key(sql, mappings, needs_primary_key, false);
    [create].into_iter().chain(index).collect()
}

/// As `create_table`, where the second statement may wait until the table is filled. Building an index at once is
/// several times as fast as inserting each row into it. SQLite cannot add a primary key later.
pub(crate) fn create_table_before_key(sql: &TargetSql, mappings: &[ColumnMapping]) -> (String, Option<String>) {
    table_and_key(sql, mappings, false, sql.dialect == Dialect::Postgres)
}

fn table_and_key(
    sql: &TargetSql,
    mappings: &[ColumnMapping],
    needs_primary_key: bool,
    adds_key_later: bool,
) -> (String, Option<String>) {
    let target = &sql.target;
    let keys = || mappings.iter().filter(|mapping| mapping.is_key);
    // SQL Server's indexes ignore trailing spaces and zero bytes, so such a key might not be unique there.
    let ignores_trailing_spaces = |mapping: &ColumnMapping| {
        sql.dialect == Dialect::SqlServer && matches!(mapping.column.data_type, Type::String(_) | Type::Binary)
    };
    let is_primary =
        keys().next().is_some() && keys().all(|mapping| !mapping.column.nullable && !ignores_trailing_spaces(mapping));
    let column = |mapping: &ColumnMapping| {
        format!(
            "{} {}{}",
            sql.name(mapping),
            mapping.sql_type,
            if mapping.is_key && !mapping.column.nullable { " not null" } else { "" }
        )
    };
    let key = list(keys().map(|mapping| sql.name(mapping)));
    // `select *` leaves an invisible column out. MySQL has those from 8.0.23.
    let invisible = if sql.dialect == Dialect::MariaDb { "invisible" } else { "/*!80023 invisible */" };
    let numbered = needs_primary_key.then(|| format!("{ROW_NUMBER} bigint auto_increment {invisible} primary key"));
    let mut primary_key = is_primary.then(|| format!("primary key ({key})")).or(numbered);
    let add_key = primary_key.take_if(|_| adds_key_later).map(|key| format!("alter table {target} add {key}"));
    let columns = list(mappings.iter().map(column).chain(primary_key));
    let create = format!("create table {target} ({columns}){}", table_options(sql));
    // Snowflake has no indexes, and DuckDB uses none for a join.
    let uses_indexes = !matches!(sql.dialect, Dialect::DuckDb | Dialect::Snowflake);
    let index = (uses_indexes && !is_primary && !key.is_empty()).then(|| {
        let name = format!("elt_key_{}", &fingerprint(&sql.parts.last())[..12]);
        // SQLite takes no schema before the table's name here.
        let table = if sql.dialect == Dialect::Sqlite {
            sql.dialect.table(&sql.parts[sql.parts.len() - 1..])
        } else {
            target.clone()
        };
        format!("create index {name} on {table} ({key})")
    });
    (create, add_key.or(index))
}

/// Without statistics or an index on the staging table, PostgreSQL and SQLite would choose slow joins.
pub(crate) fn prepare_joins(sql: &TargetSql, mappings: &[ColumnMapping]) -> Option<String> {
    let key = list(mappings.iter().filter(|mapping| mapping.is_key).map(|mapping| sql.name(mapping)));
    match sql.dialect {
        Dialect::Postgres => Some(format!("analyze {}", sql.staging)),
        Dialect::Sqlite => Some(format!("create index if not exists temp.elt_staged on elt_staging ({key})")),
        _ => None,
    }
}

pub(crate) fn refresh_statistics(sql: &TargetSql) -> Option<String> {
    let target = &sql.target;
    let mut names = sql.parts.iter().rev().map(|part| sql.dialect.text(&sql.dialect.name(part)));
    match sql.dialect {
        Dialect::Postgres | Dialect::Sqlite => Some(format!("analyze {target}")),
        Dialect::Mysql | Dialect::MariaDb => Some(format!("analyze table {target}")),
        Dialect::SqlServer => Some(format!("update statistics {target}")),
        Dialect::Oracle => {
            let table = names.next()?;
            Some(format!(
                "begin dbms_stats.gather_table_stats({}, {table}); end;",
                names.next().unwrap_or("user".to_owned())
            ))
        }
        // These two keep their statistics up to date by themselves.
        Dialect::DuckDb | Dialect::Snowflake => None,
        Dialect::Standard(_) | Dialect::Other(_) => None,
    }
}
