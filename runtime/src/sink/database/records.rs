//! The two tables, beside the targets, that say what each target holds and whose it is.

use elt_compiler::internal::{Column, Type};

use super::columns;
use super::statements::Statements;
use super::target::Target;
use crate::database::Dialect;
use crate::error::Result;
use crate::sink::{Owner, Published, Version};

pub(super) const VERSIONS: &str = "elt_published";

/// It is a table of its own, since earlier releases insert into `elt_published` by position.
pub(super) const OWNERS: &str = "elt_owners";

const OWNER_COLUMNS: [&str; 7] = ["project", "node", "target_hash", "zone", "zone_hash", "host", "sent_columns"];

impl Target<'_> {
    pub(super) fn beside(&self, name: &str) -> Vec<String> {
        [&self.sql.parts[..self.sql.parts.len() - 1], &[name.to_owned()]].concat()
    }

    /// What the records call this target.
    pub(super) fn record_name(&self) -> String {
        let name = &self.sql.parts[self.sql.parts.len() - 1];
        if matches!(self.sql.dialect, Dialect::Sqlite | Dialect::SqlServer) {
            name.to_lowercase()
        } else {
            name.clone()
        }
    }

    /// What follows `from` to pick this target's row.
    fn own_row(&self, table: &str) -> String {
        let dialect = self.sql.dialect;
        let (table, name) = (dialect.table(&self.beside(table)), dialect.text(&self.record_name()));
        format!("{table} where {} = {name}", dialect.name("target"))
    }

    fn read_row<const N: usize>(&mut self, table: &str, names: [&str; N]) -> Result<Option<[String; N]>> {
        if !self.connection.has_table(&self.beside(table))? {
            return Ok(None);
        }
        let names = names.map(|name| self.sql.dialect.name(name)).join(", ");
        let row = self.connection.texts(&format!("select {names} from {}", self.own_row(table)))?.pop();
        Ok(row.and_then(|row| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().try_into().ok()))
    }

    fn write_row(&mut self, table: &str, values: &str) -> Result<()> {
        let dialect = self.sql.dialect;
        let row = format!(
            "into {} values ({}, {values})",
            dialect.table(&self.beside(table)),
            dialect.text(&self.record_name())
        );
        match dialect.is_mysql() {
            // There, deleting a row that is absent locks a gap, and two first publishes would deadlock.
            true => self.run([format!("replace {row}")]),
            false => self.run([format!("delete from {}", self.own_row(table)), format!("insert {row}")]),
        }
    }

    pub(super) fn published(&mut self) -> Result<Published> {
        let mut published = Published::default();
        if self.connection.has_table(&self.sql.parts)? {
            let row = self.read_row(VERSIONS, ["table_id", "table_version", "table_rows", "shape"])?;
            published.version = row.and_then(|[table_id, number, rows, shape]| {
                Some(Version { table_id, number: number.parse().ok()?, rows, shape })
            });
        }
        if published.version.is_some()
            && let Some([project, node, target_hash, zone, zone_hash, host, columns]) =
                self.read_row(OWNERS, OWNER_COLUMNS)?
        {
            published.owner = Some(Owner { project, node, target_hash, zone, zone_hash, host });
            published.columns = serde_json::from_str(&columns).unwrap_or_default();
        }
        Ok(published)
    }

    /// Makes the tables, and their schema, if they are absent.
    pub(super) fn prepare_records(&mut self) -> Result<()> {
        if self.connection.has_table(&self.beside(OWNERS))? && self.connection.has_table(&self.beside(VERSIONS))? {
            return Ok(());
        }
        // The first publishes of several tables may all come here at once.
        self.run(self.sql.lock(VERSIONS))?;
        // MySQL would go on reading as of the time before the wait.
        self.run(self.sql.dialect.is_mysql().then(|| "commit".to_owned()))?;
        if let Some((question, creation)) = self.sql.schema()
            && self.connection.value(&question)? == Some(0)
        {
            self.run([creation])?;
        }
        let text = |name, length| Column::new(name, Type::String(Some(length)), false);
        let (number, time) =
            (Column::new("table_version", Type::Int64, false), Column::new("published_at", Type::Timestamptz, false));
        let versions = vec![text("table_id", 64), number, text("table_rows", 64), text("shape", 64), time];
        let owners = OWNER_COLUMNS.map(|name| Column::new(name, Type::String(None), true)).to_vec();
        for (name, columns) in [(VERSIONS, versions), (OWNERS, owners)] {
            let table = self.beside(name);
            if !self.connection.has_table(&table)? {
                let columns = [vec![text("target", 128)], columns].concat();
                let slots = columns::slots(self.sql.dialect, &columns, &["target".to_owned()], &[])?;
                self.run(Statements::new(self.sql.dialect, &table).create(&slots, false))?;
            }
        }
        Ok(())
    }

    pub(super) fn record_version(&mut self, version: &Version) -> Result<()> {
        let dialect = self.sql.dialect;
        let [id, rows, shape] = [&version.table_id, &version.rows, &version.shape].map(|text| dialect.text(text));
        let now = if dialect == Dialect::SqlServer { "sysutcdatetime()" } else { "current_timestamp" };
        self.write_row(VERSIONS, &format!("{id}, {}, {rows}, {shape}, {now}", version.number))
    }

    /// `earlier` are the columns that the target was sent before.
    pub(super) fn record_owner(&mut self, owner: &Owner, columns: &[Column], earlier: &[String]) -> Result<()> {
        let names: std::collections::BTreeSet<&str> =
            columns.iter().map(|column| &column.name).chain(earlier).map(String::as_str).collect();
        let Owner { project, node, target_hash, zone, zone_hash, host } = owner;
        let names = serde_json::Value::from_iter(names).to_string();
        let values =
            [project, node, target_hash, zone, zone_hash, host, &names].map(|text| self.sql.dialect.text(text));
        self.write_row(OWNERS, &values.join(", "))
    }
}
