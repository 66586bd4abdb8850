//! The names of a target and of the tables that go with it, as SQL.

use crate::connect::database::Dialect;
use crate::connect::sink::database::columns::ColumnMapping;
use crate::connect::sink::database::sql_server::Warehouse;

/// Records the version of the table that each target holds.
pub(crate) const VERSIONS: &str = "elt_published";

/// Records the owner of each target. It is a separate table because earlier releases insert into `elt_published` by
/// position, so that table cannot get more columns.
pub(crate) const OWNERS: &str = "elt_owners";

pub(crate) const STAGING: &str = "elt_staging";

/// The primary key that a MySQL table gets if it has no other, since a server may be set to require one.
pub(crate) const ROW_NUMBER: &str = "elt_row";

pub(crate) struct TargetSql {
    pub(crate) dialect: Dialect,
    /// The quoted names of the target and of the staging table.
    pub(crate) target: String,
    pub(crate) staging: String,
    /// The target's name without quotes, such as `["mart", "sales"]`.
    pub(crate) parts: Vec<String>,
    /// Set if the server is Synapse or Fabric, whose dialect is that of SQL Server.
    pub(crate) warehouse: Option<Warehouse>,
    /// Set for a database of SQL Server in which `Sales` and `sales` are different tables.
    pub(crate) is_case_sensitive: bool,
}

pub(crate) fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

impl TargetSql {
    pub(crate) fn new(dialect: Dialect, parts: &[String]) -> TargetSql {
        let sql = TargetSql {
            dialect,
            target: dialect.table(parts),
            staging: String::new(),
            parts: parts.to_vec(),
            warehouse: None,
            is_case_sensitive: false,
        };
        TargetSql { staging: sql.temporary(STAGING), ..sql }
    }

    /// How a statement refers to a temporary table.
    pub(crate) fn temporary(&self, name: &str) -> String {
        match self.dialect {
            Dialect::Postgres => format!("pg_temp.{name}"),
            Dialect::Sqlite => format!("temp.{name}"),
            Dialect::DuckDb => format!("temp.main.{name}"),
            // A publish makes the target's schema the current one.
            Dialect::Snowflake => name.to_owned(),
            Dialect::SqlServer => format!("#{name}"),
            Dialect::Oracle => format!("ora$ptt_{name}"),
            dialect => dialect.table(&self.beside(name)),
        }
    }

    /// Whether creating a table, adding a column and refreshing statistics each commit the transaction.
    pub(crate) fn commits_by_itself(&self) -> bool {
        self.dialect.is_mysql() || self.dialect == Dialect::Oracle
    }

    /// Whether the rows for a new target skip the staging table. A rollback must also undo `create table`.
    pub(crate) fn fills_new_target_directly(&self) -> bool {
        matches!(self.dialect, Dialect::Postgres | Dialect::Sqlite)
    }

    /// Whether a publish takes the steps in `warehouse/`.
    pub(crate) fn is_warehouse(&self) -> bool {
        self.warehouse.is_some() || self.dialect == Dialect::Snowflake
    }

    /// Whether a transaction can go on after a statement has failed.
    pub(crate) fn has_savepoints(&self) -> bool {
        !matches!(self.dialect, Dialect::SqlServer | Dialect::DuckDb | Dialect::Snowflake)
    }

    /// On SQL Server it needs a privilege that a user may lack, and its failure would end the transaction.
    pub(crate) fn refreshes_statistics_after_commit(&self) -> bool {
        self.commits_by_itself() || self.dialect == Dialect::SqlServer
    }

    /// The target as it is written after `delete`, where a `from` follows. Synapse and Fabric document no alias there.
    pub(crate) fn deleted_table(&self) -> &str {
        if self.dialect == Dialect::SqlServer { &self.target } else { "t" }
    }

    pub(crate) fn name(&self, mapping: &ColumnMapping) -> String {
        self.dialect.name(&mapping.column.name)
    }

    /// A column of the target, as it is written on the left of `=` in an `update`.
    pub(crate) fn assigned(&self, column: &str) -> String {
        let qualifier = if self.dialect.is_mysql() || self.dialect == Dialect::Oracle { "t." } else { "" };
        format!("{qualifier}{}", self.dialect.name(column))
    }

    /// The name of another table in the target's schema.
    pub(crate) fn beside(&self, name: &str) -> Vec<String> {
        [&self.parts[..self.parts.len() - 1], &[name.to_owned()]].concat()
    }

    /// The target's schema and its table name, as SQL expressions.
    pub(crate) fn schema_and_table(&self) -> (String, String) {
        let mut names = self.parts.iter().rev().map(|part| self.dialect.text(part));
        let own_schema = match self.dialect {
            Dialect::Sqlite => "'main'",
            Dialect::Oracle => "user",
            _ => "database()",
        };
        let table = names.next().unwrap_or_default();
        (names.next().unwrap_or(own_schema.to_owned()), table)
    }
}
