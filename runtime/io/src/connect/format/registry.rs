//! The list of formats. A new format needs one row in the table below.

use std::sync::Arc;

use elt_plan::{Column, Compression, FileKind, FileOptions, FormatOptions};

use super::archive::Zipped;
use super::century::ByLoadTime;
use super::compression::compression_of;
use super::csv::Csv;
use super::delta::Delta;
use super::fixed::Fixed;
use super::interface::Format;
use super::table::TableFormat;
use super::test_rows::TestRows;
use super::untyped::{RecordReader, UntypedReader};
use super::{avro, ipc, json, orc, parquet, rcfile, xlsx, xml};

/// What the runtime knows about a kind of file.
#[derive(Clone, Copy)]
pub struct FormatEntry {
    /// The word after `format` in a project.
    pub name: &'static str,
    /// In lower case. The first is `name`.
    extensions: &'static [&'static str],
    /// Whether the file is not plain text, so that a secret in it cannot be masked.
    pub(crate) is_binary: bool,
    with_columns: fn(FileOptions, &[Column]) -> Arc<dyn Format>,
    pub without_columns: UntypedReader,
}

/// Expands the table to a list and to a `match`, so that a `FileKind` without a row does not compile.
macro_rules! formats {
    ($($kind:path => $entry:expr,)*) => {
        const FILE_KINDS: &[FileKind] = &[$($kind),*];

        fn entry(kind: FileKind) -> FormatEntry {
            match kind {
                $($kind => $entry,)*
            }
        }
    };
}

// CSV and Delta are not here. CSV has its own type of options, and is the format of every file that has none of these
// extensions. A Delta table is a folder.
formats! {
    FileKind::Json => FormatEntry {
        name: "json",
        extensions: &["json", "geojson"],
        is_binary: false,
        with_columns: |options, columns| Arc::new(json::Json::new(options, columns)),
        without_columns: UntypedReader::Records(RecordReader {
            find_records: Some(json::find_records),
            parse: json::parse_records,
        }),
    },
    FileKind::Jsonl => FormatEntry {
        name: "jsonl",
        extensions: &["jsonl", "ndjson"],
        is_binary: false,
        with_columns: |options, columns| Arc::new(json::Json::new(options, columns)),
        without_columns: UntypedReader::Records(RecordReader { find_records: None, parse: json::parse_records }),
    },
    FileKind::Xml => FormatEntry {
        name: "xml",
        extensions: &["xml", "rss", "atom"],
        is_binary: false,
        with_columns: |options, columns| Arc::new(xml::Xml::new(options, columns)),
        without_columns: UntypedReader::Records(RecordReader {
            find_records: Some(xml::find_records),
            parse: xml::parse_records,
        }),
    },
    FileKind::Xlsx => FormatEntry {
        name: "xlsx",
        extensions: &["xlsx", "xlsm", "xlsb", "xls", "ods"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(xlsx::Xlsx::new(options, columns)),
        without_columns: UntypedReader::Sheets(xlsx::open_sheet),
    },
    FileKind::Parquet => FormatEntry {
        name: "parquet",
        extensions: &["parquet", "parq", "pq"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(TableFormat::new(parquet::open, &options, columns)),
        without_columns: UntypedReader::Schema(|file| Ok(parquet::open(file)?.fields)),
    },
    FileKind::Orc => FormatEntry {
        name: "orc",
        extensions: &["orc"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(TableFormat::new(|file| parquet::open_or_rewritten(file, orc::open), &options, columns)),
        without_columns: UntypedReader::Schema(orc::measured_fields),
    },
    FileKind::Rcfile => FormatEntry {
        name: "rcfile",
        extensions: &["rcfile", "rc"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(rcfile::RcFile::new(options, columns)),
        without_columns: UntypedReader::Hive,
    },
    FileKind::Fixed => FormatEntry {
        name: "fixed",
        extensions: &["fixed", "fwf"],
        is_binary: false,
        with_columns: |options, columns| Arc::new(Fixed::new(options, columns)),
        without_columns: UntypedReader::None,
    },
    FileKind::Avro => FormatEntry {
        name: "avro",
        extensions: &["avro"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(TableFormat::new(|file| parquet::open_or_rewritten(file, avro::open), &options, columns)),
        without_columns: UntypedReader::Schema(|file| Ok(avro::open(file)?.fields)),
    },
    FileKind::Arrow => FormatEntry {
        name: "arrow",
        extensions: &["arrow", "arrows", "feather", "ipc"],
        is_binary: true,
        with_columns: |options, columns| Arc::new(TableFormat::new(|file| parquet::open_or_rewritten(file, ipc::open), &options, columns)),
        without_columns: UntypedReader::Schema(|file| Ok(ipc::open(file)?.fields)),
    },
}

/// The extensions of common files that no format reads, and that should not be mistaken for CSV.
pub const UNSUPPORTED_EXTENSIONS: &[&str] = &["pdf", "doc", "docx", "jpg", "png", "7z", "rar", "tar", "tgz"];

impl FormatEntry {
    pub fn of_kind(kind: FileKind) -> FormatEntry {
        entry(kind)
    }

    /// `extension` is in lower case.
    pub fn with_extension(extension: &str) -> Option<(FileKind, FormatEntry)> {
        FILE_KINDS.iter().map(|&kind| (kind, entry(kind))).find(|(_, entry)| entry.extensions.contains(&extension))
    }
}

/// The extension that shows a file's format, in lower case. For `orders.JSON.gz` it is `json`.
pub fn format_extension(name: &str) -> String {
    let is_compressed = compression_of(name) != Compression::None;
    name.rsplit('.').nth(usize::from(is_compressed)).unwrap_or_default().to_lowercase()
}

/// Creates the reader for files with these options and declared columns.
pub fn format(options: FormatOptions, columns: &[Column]) -> Arc<dyn Format> {
    match ByLoadTime::new(&options, columns, with_fixed_century) {
        Some(format) => Arc::new(format),
        None => with_fixed_century(options, columns),
    }
}

fn with_fixed_century(options: FormatOptions, columns: &[Column]) -> Arc<dyn Format> {
    match options {
        FormatOptions::Csv(options) => Arc::new(Csv::new(options, columns)),
        FormatOptions::Parquet => with_fixed_century(FormatOptions::File(FileOptions::new(FileKind::Parquet)), columns),
        FormatOptions::File(options) => (entry(options.kind).with_columns)(options, columns),
        FormatOptions::Zip { member, entries } => Arc::new(Zipped::new(member, format(*entries, columns), columns)),
        FormatOptions::Delta => Arc::new(Delta::new(columns)),
        FormatOptions::Rows => Arc::new(TestRows),
    }
}
