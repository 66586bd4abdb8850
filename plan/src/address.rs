//! Parses the addresses in settings: folders, files, tables and servers. An error never quotes one, since it may be a
//! secret.

use crate::connection::DatabaseKind;
use crate::pipeline::Pipeline;
use crate::sftp::{SftpLocation, SftpSettingError};

/// Its text continues a sentence that starts with the setting's name, as in "`location` is empty".
#[derive(Clone, Debug, thiserror::Error)]
pub enum AddressError {
    #[error("is empty")]
    Empty,
    #[error("is a folder, or starts with s3://, az://, abfss://, wasbs://, gs:// or sftp://")]
    UnknownScheme,
    #[error(transparent)]
    Sftp(#[from] SftpSettingError),
    #[error("may start with sftp:// only in a `files` source or sink; use a local folder or cloud storage")]
    SftpNotAllowed,
    #[error("names a bucket or container and a folder in it; credentials go in `options`")]
    InvalidBucket,
    #[error("has a folder that is called `.` or `..`, or has no name")]
    InvalidFolder,
    #[error("is a file's path or a postgres:// URL")]
    NotALedger,
    #[error("must be {}", database_url_form(*.0))]
    NotADatabaseUrl(DatabaseKind),
    #[error("must start with https:// or http://")]
    NotHttp,
    #[error("is not a table's name in Data Explorer, which has up to 1,024 letters, digits, spaces, `_`, `.` and `-`")]
    InvalidKustoTable,
    #[error("starts with a host and a port, so put http:// or https:// before it")]
    MissingScheme,
    #[error("is a name such as 'orders' or 'sales.orders', with \"…\" round a part that holds a dot")]
    InvalidTableName,
    #[error("must name a file inside the sink's `location`")]
    OutsideSink,
    #[error("must end in .parquet or .csv")]
    UnknownExtension,
    #[error("is not a valid pattern: {0}")]
    InvalidPattern(globset::ErrorKind),
    #[error("must name files inside the source's `location`")]
    OutsideSource,
    #[error("must name entries inside the archive, as in '**/*.csv'")]
    OutsideArchive,
    #[error("is longer than 1,024 bytes or has more than 16 `{{`")]
    PatternTooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location<'a> {
    Local(&'a str),
    Cloud(CloudLocation<'a>),
    Sftp(SftpLocation<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CloudLocation<'a> {
    pub service: Service,
    /// The URL up to its path.
    pub root: &'a str,
    /// On Azure, the container.
    pub bucket: &'a str,
    /// What follows the `@` in an Azure URL, such as `account.dfs.core.windows.net`.
    pub host: Option<&'a str>,
    /// Without a `/` at either end.
    pub path: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    S3,
    Azure,
    Google,
}

impl Location<'_> {
    pub fn parse(text: &str) -> Result<Location<'_>, AddressError> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return if text.is_empty() { Err(AddressError::Empty) } else { Ok(Location::Local(text)) };
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (root, path) = (&text[..scheme.len() + 3 + authority.len()], folder_path(path));
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" => Service::S3,
            "az" | "abfss" | "wasbs" => Service::Azure,
            "gs" => Service::Google,
            "sftp" => return Ok(Location::Sftp(SftpLocation::parse(root, path?)?)),
            _ => return Err(AddressError::UnknownScheme),
        };
        let (bucket, host) = match authority.split_once('@') {
            Some((container, host)) if service == Service::Azure => (container, Some(host)),
            _ => (authority, None),
        };
        let is_plain = |name: &str| {
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if rest.contains('?') || !is_plain(bucket) || !host.is_none_or(is_plain) {
            return Err(AddressError::InvalidBucket);
        }
        Ok(Location::Cloud(CloudLocation { service, root, bucket, host, path: path? }))
    }

    /// Checks the location of a zone or a staging folder. SFTP has no conditional writes, which commits need.
    pub fn check_for_lake(text: &str) -> Result<(), AddressError> {
        match Location::parse(text) {
            Ok(Location::Sftp(_)) | Err(AddressError::Sftp(_)) => Err(AddressError::SftpNotAllowed),
            parsed => parsed.map(drop),
        }
    }
}

fn folder_path(path: &str) -> Result<&str, AddressError> {
    let path = path.trim_matches('/');
    let is_valid = path.is_empty() || path.split('/').all(|part| !matches!(part, "" | "." | ".."));
    if is_valid { Ok(path) } else { Err(AddressError::InvalidFolder) }
}

pub fn is_postgres_url(text: &str) -> bool {
    text.starts_with("postgres://") || text.starts_with("postgresql://")
}

pub fn check_ledger(text: &str) -> Result<(), AddressError> {
    let is_path = !text.is_empty() && !text.contains("://");
    if is_path || is_postgres_url(text) { Ok(()) } else { Err(AddressError::NotALedger) }
}

pub fn check_database_url(kind: DatabaseKind, text: &str) -> Result<(), AddressError> {
    let is_valid = match kind {
        DatabaseKind::Postgres => is_postgres_url(text),
        DatabaseKind::Mysql => text.starts_with("mysql://"),
        DatabaseKind::Sqlite => !text.is_empty() && !text.contains("://"),
        DatabaseKind::Odbc => text.contains('='),
        DatabaseKind::Sqlserver => text.starts_with("sqlserver://"),
        DatabaseKind::Adbc => !text.is_empty() && !text.contains("://"),
    };
    if is_valid { Ok(()) } else { Err(AddressError::NotADatabaseUrl(kind)) }
}

fn database_url_form(kind: DatabaseKind) -> &'static str {
    match kind {
        DatabaseKind::Postgres => "a URL such as postgres://user:password@host:5432/database",
        DatabaseKind::Mysql => "a URL such as mysql://user:password@host:3306/database",
        DatabaseKind::Sqlite => "the path of the database's file",
        DatabaseKind::Odbc => "a connection string such as Driver={…};Server=… or DSN=…",
        DatabaseKind::Sqlserver => "a URL such as sqlserver://user:password@host:1433/database",
        DatabaseKind::Adbc => "a driver's name, such as duckdb, or the path of its library",
    }
}

/// Data Explorer's rule for the name of a table.
pub fn check_kusto_table(name: &str) -> Result<(), AddressError> {
    let is_allowed = |character: char| character.is_alphanumeric() || "_ .-".contains(character);
    let is_valid = (1..=1_024).contains(&name.chars().count()) && name.chars().all(is_allowed);
    if is_valid { Ok(()) } else { Err(AddressError::InvalidKustoTable) }
}

pub fn check_http_url(text: &str) -> Result<(), AddressError> {
    let is_http = text.starts_with("https://") || text.starts_with("http://");
    if is_http { Ok(()) } else { Err(AddressError::NotHttp) }
}

impl Pipeline {
    /// Accepts an HTTP URL or a file's path.
    pub fn check_lineage_url(text: &str) -> Result<(), AddressError> {
        if text.contains("://") {
            return check_http_url(text);
        }
        match text.split('/').next().and_then(|first| first.rsplit_once(':')) {
            Some((_, port)) if port.parse::<u16>().is_ok() => Err(AddressError::MissingScheme),
            _ => Ok(()),
        }
    }
}

/// Splits a name such as `schema.table`. A part that contains a dot is written in `"…"`, `[…]` or backticks.
pub fn table_parts(text: &str) -> Result<Vec<String>, AddressError> {
    let wrong = || AddressError::InvalidTableName;
    let (mut parts, mut characters) = (Vec::new(), text.chars().peekable());
    loop {
        let mut part = String::new();
        if let Some(open) = characters.next_if(|first| matches!(first, '"' | '[' | '`')) {
            let close = if open == '[' { ']' } else { open };
            loop {
                match characters.next().ok_or_else(wrong)? {
                    end if end == close && characters.next_if_eq(&close).is_none() => break,
                    other => part.push(other),
                }
            }
        } else {
            part.extend(std::iter::from_fn(|| characters.next_if(|next| *next != '.')));
        }
        if part.is_empty() || part.contains('\0') || parts.len() == 3 {
            return Err(wrong());
        }
        parts.push(part);
        match characters.next() {
            None => return Ok(parts),
            Some('.') => {}
            Some(_) => return Err(wrong()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Export {
    Parquet,
    Csv,
}

/// The normalised path of a file that a `files` sink writes, and the format that its extension selects.
pub fn export_path(path: &str) -> Result<(String, Export), AddressError> {
    let segments: Vec<&str> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    if path.starts_with('/') || segments.contains(&"..") {
        return Err(AddressError::OutsideSink);
    }
    match path.rsplit_once('.').map(|(_, extension)| extension.to_lowercase()).as_deref() {
        Some("parquet") => Ok((segments.join("/"), Export::Parquet)),
        Some("csv") => Ok((segments.join("/"), Export::Csv)),
        _ => Err(AddressError::UnknownExtension),
    }
}

/// Names of zones, sources and nodes become folder names, so they are kept plain.
pub fn is_plain_name(name: &str) -> bool {
    let plain = |character: char| character.is_alphanumeric() || matches!(character, '_' | '-');
    (1..=128).contains(&name.len()) && !name.starts_with(['_', '-']) && name.chars().all(plain)
}

/// One segment of a `path` setting, as a matcher. `*` stops at a folder's end.
pub fn path_glob(pattern: &str) -> Result<globset::GlobMatcher, AddressError> {
    let glob = globset::GlobBuilder::new(pattern).literal_separator(true).backslash_escape(false).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| AddressError::InvalidPattern(error.kind().clone()))
}

/// The folder names and the file name of a `member` setting.
pub fn member_segments(member: &str) -> Result<Vec<&str>, AddressError> {
    match path_segments(member) {
        Err(AddressError::OutsideSource) => Err(AddressError::OutsideArchive),
        other => other,
    }
}

/// The folder names and the file name of a `path` setting.
pub fn path_segments(path: &str) -> Result<Vec<&str>, AddressError> {
    let segments: Vec<&str> = path.split('/').filter(|segment| !matches!(*segment, "" | ".")).collect();
    if path.starts_with('/') || segments.is_empty() || segments.contains(&"..") {
        return Err(AddressError::OutsideSource);
    }
    if path.len() > 1024 || path.matches('{').count() > 16 {
        return Err(AddressError::PatternTooLarge);
    }
    segments.iter().try_for_each(|segment| path_glob(segment).map(drop))?;
    Ok(segments)
}
