//! Names datasets by <https://openlineage.io/docs/spec/naming>, so that the names match those that other tools report.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use elt_plan::{
    AdbcDriver, Api, Bindings, Database, DatabaseKind, Location, Node, NodeKind, Pipeline, Selection, Service,
    SinkKind, SourceKind, StorageLocation, Text, duckdb_file, snowflake_name, table_parts,
};

use super::query;
use super::server::ServerAddress;

#[derive(Clone, Debug, PartialEq)]
pub struct DatasetName {
    pub namespace: String,
    pub name: String,
}

/// A pipeline, with the folder and the environment that it runs in.
#[derive(Clone, Copy)]
pub struct Naming<'a> {
    pub pipeline: &'a Pipeline,
    /// Where relative paths start.
    pub directory: &'a Path,
    /// An environment variable's value.
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Naming<'_> {
    pub(super) fn project(&self) -> &str {
        self.pipeline.project.as_deref().unwrap_or("elt")
    }

    /// Where a node's rows are stored. `None` if that depends on a secret or on an unset param.
    pub fn home(&self, node: &Node) -> Option<DatasetName> {
        let (parent, name) = node.name_parts();
        let zone = |zone: &str| self.pipeline.zones.get(zone).map(|zone| &zone.place);
        match &node.kind {
            NodeKind::Stream(stream) => self.file(zone(&stream.zone)?, &format!("{parent}/{name}")),
            NodeKind::External(_) => self.origin(node),
            NodeKind::L1(_) | NodeKind::L2(_) => self.file(zone(parent)?, name),
            NodeKind::Publish(publish) => {
                let target = self.plain(&publish.target)?;
                match &self.pipeline.sinks.get(&publish.sink)?.kind {
                    SinkKind::Files(place) => self.file(place, &target),
                    SinkKind::Kusto { api, database, .. } => self.kusto_table(api, database, &target),
                    SinkKind::Database(database) => self.table(database, &table_parts(&target).ok()?),
                }
            }
        }
    }

    /// The files, table or URL that a stream or an external reads.
    pub fn origin(&self, node: &Node) -> Option<DatasetName> {
        let selection = &node.dataset()?.selection;
        let chosen = self.plain(selection.setting().1).filter(|_| !matches!(selection, Selection::Query { .. }))?;
        match self.source(node)? {
            SourceKind::Files(place) => self.file(place, folder_of(&chosen)),
            SourceKind::Database(database) => self.table(database, &table_parts(&chosen).ok()?),
            SourceKind::Rest(api) => self.named(&api.url, |url| {
                // A secret's path may hold a token.
                let base = if let Text::Secret { .. } = api.url {
                    ServerAddress::of_url(url)?.namespace()
                } else {
                    url.into()
                };
                let base = base.split(['?', '#']).next()?.trim_end_matches('/');
                let path = chosen.split(['?', '#']).next()?.trim_start_matches('/');
                let server =
                    ServerAddress::of_url(&if path.contains("://") { path.into() } else { format!("{base}/{path}") })?;
                Some((server.namespace(), format!("/{}", server.path)))
            }),
            SourceKind::Kusto { api, database } => self.kusto_table(api, database, &chosen),
            // Only the program knows what it reads.
            SourceKind::Command(_) | SourceKind::Singer(_) | SourceKind::Airbyte(_) => None,
        }
    }

    /// A substitute for a name that is unknown or secret.
    pub(super) fn placeholder(&self, name: String) -> DatasetName {
        DatasetName { namespace: format!("elt://{}", self.project()), name }
    }

    /// The `query` of a stream or an external, and its dialect.
    pub(super) fn query(&self, node: &Node) -> Option<(String, &'static str)> {
        let Selection::Query { query } = &node.dataset()?.selection else { return None };
        Some((self.plain(query)?, self.source(node)?.name()))
    }

    /// The tables in that query, if it is SQL that can be parsed.
    pub(super) fn queried(&self, node: &Node) -> Option<Vec<DatasetName>> {
        let SourceKind::Database(database) = self.source(node)? else { return None };
        let (text, kind) = self.query(node)?;
        let system = match database.kind {
            DatabaseKind::Odbc => ServerAddress::of_odbc(&self.reveal(&database.url)?)?.scheme,
            DatabaseKind::Sqlserver => "mssql".to_owned(),
            _ => kind.to_owned(),
        };
        let names: Option<Vec<_>> =
            query::tables(&text, &system)?.iter().map(|parts| self.table(database, parts)).collect();
        names.filter(|names| !names.is_empty())
    }

    fn source(&self, node: &Node) -> Option<&SourceKind> {
        Some(&self.pipeline.sources.get(node.name_parts().0)?.kind)
    }

    /// A setting's value, unless it is a secret.
    pub fn plain(&self, text: &Text) -> Option<String> {
        let params = &self.pipeline.params;
        let is_own = |name: &str| name == "each" || ["from", "to"].contains(&name) && !params.contains_key(name);
        text.resolve_with(Bindings { params, secret: &|_| None }, &|name| is_own(name).then(|| format!("{{{name}}}")))
            .ok()
    }

    fn reveal(&self, address: &Text) -> Option<String> {
        address.resolve(Bindings { params: &self.pipeline.params, secret: self.variable }).ok()
    }

    /// The name that `name` derives from an address, unless it would reveal the whole of a secret.
    fn named(&self, address: &Text, name: impl Fn(&str) -> Option<(String, String)>) -> Option<DatasetName> {
        let value = self.reveal(address)?;
        let (namespace, name) = name(&value)?;
        let whole = value.trim_end_matches('/').to_lowercase();
        let gives_away = [&namespace, &name].iter().any(|part| part.to_lowercase().contains(&whole));
        (!gives_away || matches!(address, Text::Template(_))).then_some(DatasetName { namespace, name })
    }

    fn table(&self, database: &Database, parts: &[String]) -> Option<DatasetName> {
        if database.kind == DatabaseKind::Adbc {
            return self.adbc_table(database, parts);
        }
        let on = |server: ServerAddress| Some((server.namespace(), server.qualify(parts)?));
        self.named(&database.url, |url| match database.kind {
            DatabaseKind::Adbc => None,
            DatabaseKind::Postgres | DatabaseKind::Mysql | DatabaseKind::Sqlserver => {
                ServerAddress::of_url(url).and_then(on)
            }
            DatabaseKind::Odbc => ServerAddress::of_odbc(url).and_then(on),
            DatabaseKind::Sqlite => {
                Some((format!("sqlite://{}", self.local(&self.plain(&database.url)?, "")), parts.join(".")))
            }
        })
    }

    fn adbc_table(&self, database: &Database, parts: &[String]) -> Option<DatasetName> {
        let plain = |(name, value): (&String, &Text)| Some((name.clone(), self.plain(value)?));
        let options: BTreeMap<String, String> = database.options.iter().filter_map(plain).collect();
        match AdbcDriver::of(&self.reveal(&database.url)?) {
            AdbcDriver::DuckDb => {
                let namespace = format!("duckdb://{}", self.local(duckdb_file(&options)?, ""));
                let schema = if parts.len() == 1 { "main." } else { "" };
                Some(DatasetName { namespace, name: format!("{schema}{}", parts.join(".")) })
            }
            AdbcDriver::Snowflake => {
                let option = |name: &str| options.get(&format!("adbc.snowflake.sql.{name}"));
                let missing = ["db", "schema"].into_iter().take(3_usize.saturating_sub(parts.len())).map(option);
                let all = missing.chain(parts.iter().map(Some)).map(|part| Some(snowflake_name(part?)));
                let name = all.collect::<Option<Vec<_>>>()?.join(".");
                Some(DatasetName { namespace: format!("snowflake://{}", option("account")?), name })
            }
            AdbcDriver::Other => self.named(database.options.get("uri")?, |url| {
                let server = ServerAddress::of_url(url)?;
                Some((server.namespace(), server.qualify(parts)?))
            }),
        }
    }

    fn kusto_table(&self, api: &Api, database: &Text, table: &str) -> Option<DatasetName> {
        self.named(&api.url, |url| {
            let cluster = ServerAddress::of_url(url)?;
            let namespace = cluster.namespace().replacen(&cluster.scheme, "azurekusto", 1);
            Some((namespace, format!("{}/{table}", self.plain(database)?)))
        })
    }

    fn file(&self, place: &StorageLocation, path: &str) -> Option<DatasetName> {
        let location = self.plain(&place.location)?;
        let cloud = match Location::parse(&location).ok()? {
            Location::Local(folder) => {
                return Some(DatasetName { namespace: "file".to_owned(), name: self.local(folder, path) });
            }
            // This is the convention for a remote file system, which Airflow's SFTP operator follows too.
            Location::Sftp(server) => {
                let namespace = format!("file://{}:{}", server.host.to_lowercase(), server.port);
                return Some(DatasetName { namespace, name: format!("/{}", joined(server.path, path)) });
            }
            Location::Cloud(cloud) => cloud,
        };
        let account = place.options.iter().find(|(key, _)| key.to_lowercase().ends_with("account_name"));
        let namespace = match (cloud.service, cloud.host, account.and_then(|(_, account)| self.plain(account))) {
            (Service::Azure, None, Some(account)) => format!("abfss://{}@{account}.dfs.core.windows.net", cloud.bucket),
            _ => cloud.root.to_lowercase().replace("az://", "abfss://"),
        };
        let name = joined(cloud.path, path);
        Some(DatasetName { namespace, name: if name.is_empty() { "/".to_owned() } else { name } })
    }

    fn local(&self, folder: &str, path: &str) -> String {
        let mut tidied = PathBuf::new();
        for part in self.directory.join(folder).join(path).components() {
            match part {
                Component::ParentDir if tidied.file_name().is_some() => drop(tidied.pop()),
                Component::CurDir => {}
                _ => tidied.push(part),
            }
        }
        tidied.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
    }
}

fn joined(folder: &str, path: &str) -> String {
    let parts = folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | "."));
    parts.collect::<Vec<_>>().join("/")
}

/// A pattern that matches all files of a folder is named by that folder, as in Spark. A narrower pattern is kept, so
/// that streams get different names.
fn folder_of(pattern: &str) -> &str {
    let (folder, last) = pattern.rsplit_once('/').unwrap_or(("", pattern));
    let takes_all = last.split('.').next().is_some_and(|stem| matches!(stem, "*" | "**"));
    if takes_all { folder_of(folder) } else { pattern }
}
