//! Sources and sinks, and the settings that they share with zones.

use std::collections::BTreeMap;

use elt_grammar::internal::{Block, Name, Span, Value, ValueKind};
use elt_plan::{
    AddressError, Api, Auth, Database, DatabaseKind, Location, SFTP_OPTIONS, SftpOptions, Sink, SinkKind, Source,
    SourceKind, StorageLocation, Text, check_database_url, check_http_url,
};

use super::names::{check_plain_name, declare, declare_parent};
use super::program::check_executable;
use super::stream_rules::stream_rules;
use crate::checker::{BlockRules, CheckedBlock, Checker};
use crate::diagnostic::{Code, Problem};

pub(super) const PLACE: &[&str] = &["location", "options", "auth"];

const SOURCES: &[&str] = &[
    "files",
    "postgres",
    "mysql",
    "sqlite",
    "sqlserver",
    "odbc",
    "adbc",
    "kusto",
    "rest",
    "command",
    "singer",
    "airbyte",
];
const SINKS: &[&str] = SOURCES.split_at(8).0;

fn own_settings(kind: &str) -> &'static [&'static str] {
    match kind {
        "files" => PLACE,
        "rest" => &["url", "headers", "auth", "timeout"],
        "kusto" => &["url", "database", "auth", "timeout"],
        "sqlserver" => &["url", "auth"],
        "adbc" => &["driver", "options"],
        "command" => &["run", "variables"],
        "singer" | "airbyte" => &["run", "variables", "config"],
        _ => &["url"],
    }
}

fn sink_settings(kind: &str) -> &'static [&'static str] {
    match kind {
        "kusto" => &["ingest_url", "deny"],
        "sqlserver" => &["staging", "deny"],
        _ => &["deny"],
    }
}

pub(super) fn check_source<'a>(
    checker: &mut Checker<'a>,
    name: &Name,
    kind: &Name,
    block: &'a Block,
    doc: Option<String>,
) {
    let (declared, before) = (declare_parent(checker, name), checker.errors);
    checker.defaults.insert(name.value.clone(), block);
    match declared.and(check_source_kind(checker, name, kind, block)).filter(|_| checker.errors == before) {
        Some(kind) => drop(checker.pipeline.sources.insert(name.value.clone(), Source { kind, doc })),
        None => drop(checker.broken.insert(name.value.clone())),
    }
}

fn check_source_kind(checker: &mut Checker, name: &Name, kind: &Name, block: &Block) -> Option<SourceKind> {
    let word = checker.kind_among(kind, "kind of source", SOURCES)?;
    let stream = stream_rules(word);
    let settings = [stream.settings, own_settings(word)].concat();
    let body = checker.body(block, &BlockRules { owner: "a source", settings: &settings, ..stream });
    let kind = match word {
        "files" => SourceKind::Files(check_files(checker, body, name.span)?),
        "rest" => SourceKind::Rest(check_api(checker, body, name.span)?),
        "kusto" => {
            let database = checker.required_text(body, name.span, "database = 'NAME'");
            SourceKind::Kusto { api: check_api(checker, body, name.span)?, database: database? }
        }
        "command" => SourceKind::Command(check_executable(checker, body, name.span)?),
        "singer" => SourceKind::Singer(check_executable(checker, body, name.span)?),
        "airbyte" => SourceKind::Airbyte(check_executable(checker, body, name.span)?),
        _ => SourceKind::Database(check_database(checker, word, body, name.span)?),
    };
    body.is_understood.then_some(kind)
}

pub(super) fn check_sink(checker: &mut Checker, name: &Name, kind: &Name, block: &Block, doc: Option<String>) {
    let declared = check_plain_name(checker, name).and_then(|()| declare(checker, "sink", &name.value, name.span));
    let sink = checker.kind_among(kind, "kind of sink", SINKS).and_then(|word| {
        let body =
            checker.body(block, &BlockRules::settings("a sink", &[own_settings(word), sink_settings(word)].concat()));
        let deny = denied_labels(checker, body);
        let kind = match word {
            "files" => SinkKind::Files(check_files(checker, body, name.span)?),
            "kusto" => {
                let database = checker.required_text(body, name.span, "database = 'NAME'");
                let ingest_url =
                    body.get("ingest_url").and_then(|url| checker.checked_text("ingest_url", url, check_http_url));
                SinkKind::Kusto { api: check_api(checker, body, name.span)?, database: database?, ingest_url }
            }
            _ => SinkKind::Database(check_database(checker, word, body, name.span)?),
        };
        Some(Sink { kind, deny, doc })
    });
    match declared.and(sink) {
        Some(sink) => drop(checker.pipeline.sinks.insert(name.value.clone(), sink)),
        None => drop(checker.broken.insert(name.value.clone())),
    }
}

pub(super) fn denied_labels(checker: &mut Checker, body: CheckedBlock) -> Vec<String> {
    checker.words(body.get("deny"), "[pii]", "a label's name, without `@`")
}

/// The folder of a zone, or a staging folder.
pub(super) fn check_storage(checker: &mut Checker, body: CheckedBlock, owner: Span) -> Option<StorageLocation> {
    check_place(checker, body, owner, Location::check_for_lake)
}

/// The folder of a source or a sink, which may also be on an SFTP server.
fn check_files(checker: &mut Checker, body: CheckedBlock, owner: Span) -> Option<StorageLocation> {
    let place = check_place(checker, body, owner, |text| Location::parse(text).map(drop))?;
    if let Some(ValueKind::Map(options)) = body.get("options").map(|options| &options.value)
        && let Some(location) = checker.known_value(&place.location)
        && let Ok(Location::Sftp(_)) = Location::parse(&location)
    {
        for option in &options.settings {
            let Name { value: name, span } = &option.name;
            if !SFTP_OPTIONS.contains(&name.as_str()) {
                checker.report(Problem::unknown(Code::UnknownSetting, *span, "option of SFTP", name, SFTP_OPTIONS));
            } else if let Some(value) = place.options.get(name).and_then(|text| checker.known_value(text))
                && let Err(cause) = SftpOptions::default().set(name, &value)
            {
                checker.report(Problem::new(Code::InvalidValue, option.value.span, format!("`{name}` {cause}")));
            }
        }
    }
    Some(place)
}

fn check_place(
    checker: &mut Checker,
    body: CheckedBlock,
    owner: Span,
    check_location: fn(&str) -> Result<(), AddressError>,
) -> Option<StorageLocation> {
    let options = text_map(checker, body.get("options"), "{ 'aws_region' = 'eu-west-1' }");
    let ambient = checker.choice(body.get("auth"), &[("ambient", true)]).unwrap_or(false);
    let location = checker.required(body.get("location"), body, owner, "location = 'folder'")?;
    let location = checker.checked_text("location", location, check_location)?;
    Some(StorageLocation { location, options, ambient })
}

fn check_database(checker: &mut Checker, kind: &str, body: CheckedBlock, owner: Span) -> Option<Database> {
    let kind = DatabaseKind::ALL.into_iter().find(|known| known.name() == kind)?;
    let (setting, example) = match kind {
        DatabaseKind::Adbc => ("driver", "driver = 'duckdb'"),
        DatabaseKind::Sqlite => ("url", "url = 'file.db'"),
        _ => ("url", "url = secret('DATABASE_URL')"),
    };
    let options = text_map(checker, body.get("options"), "{ path = 'dw.duckdb' }");
    let auth = body.get("auth").and_then(|auth| match check_auth(checker, auth)? {
        Auth::Basic { .. } => {
            checker.expected(auth, "`oauth2 { … }` or `bearer(TOKEN)`, since a password goes in `url`")
        }
        token => Some(token),
    });
    let staging = body.get("staging").and_then(|staging| check_staging(checker, staging));
    let url = checker.required(body.get(setting), body, owner, example)?;
    let url = checker.checked_text(setting, url, |url| check_database_url(kind, url))?;
    Some(Database { kind, url, options, auth, staging })
}

fn check_staging(checker: &mut Checker, value: &Value) -> Option<StorageLocation> {
    let ValueKind::Map(block) = &value.value else {
        return checker.expected(value, "a folder, as in `{ location = 'abfss://…', auth = ambient }`");
    };
    let body = checker.body(block, &BlockRules::settings("`staging`", PLACE));
    check_storage(checker, body, value.span)
}

fn check_api(checker: &mut Checker, body: CheckedBlock, owner: Span) -> Option<Api> {
    let headers = text_map(checker, body.get("headers"), "{ 'Accept' = 'text/csv' }");
    let auth = body.get("auth").and_then(|auth| check_auth(checker, auth));
    let timeout_ms = body
        .get("timeout")
        .and_then(|timeout| checker.duration(timeout))
        .map(|length| length.unsigned_abs().div_ceil(1_000).max(1));
    let url = checker.required(body.get("url"), body, owner, "url = 'https://…'")?;
    Some(Api { url: checker.checked_text("url", url, check_http_url)?, headers, auth, timeout_ms })
}

fn check_auth(checker: &mut Checker, value: &Value) -> Option<Auth> {
    let forms = "`bearer(TOKEN)`, `basic(USER, PASSWORD)` or `oauth2 { token_url, client_id, client_secret, scope }`";
    match &value.value {
        ValueKind::Call { function, arguments } => match (function.value.as_str(), arguments.as_slice()) {
            ("bearer", [token]) => Some(Auth::Bearer { token: checker.text(token)? }),
            ("basic", [user, password]) => {
                Some(Auth::Basic { user: checker.text(user)?, password: checker.text(password)? })
            }
            _ => checker.expected(value, forms),
        },
        ValueKind::NamedMap(kind, block) if kind.value == "oauth2" => {
            let body = checker
                .body(block, &BlockRules::settings("`oauth2`", &["token_url", "client_id", "client_secret", "scope"]));
            let token_url = checker.required(body.get("token_url"), body, kind.span, "token_url = 'https://…'");
            let token_url = token_url.and_then(|url| checker.checked_text("token_url", url, check_http_url));
            let client_id = checker.required_text(body, kind.span, "client_id = '…'");
            let client_secret = checker.required_text(body, kind.span, "client_secret = secret('…')");
            let scope = body.get("scope").and_then(|scope| checker.text(scope));
            Some(Auth::Oauth2 { token_url: token_url?, client_id: client_id?, client_secret: client_secret?, scope })
        }
        _ => checker.expected(value, forms),
    }
}

fn text_map(checker: &mut Checker, map: Option<&Value>, example: &str) -> BTreeMap<String, Text> {
    let entries = map.map_or(&[][..], |map| checker.map(map, example));
    entries.iter().filter_map(|entry| Some((entry.name.value.clone(), checker.scalar(&entry.value, &[])?))).collect()
}
