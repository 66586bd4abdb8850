//! A format's options: as the plan holds them, and as a reader needs them.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use crate::template::{Bindings, TemplateError, Text};
use crate::text::{InvalidTimeFormat, PathError, PathStep, ValueNotation, check_time_format, json_path, xml_records};
use crate::time_zone::TimeZone;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Format {
    Csv(CsvFormat),
    /// The rows of a database also land in this format.
    Parquet,
    /// Parquet with a `compression` around the whole file.
    WrappedParquet(FileFormat),
    Json(FileFormat),
    Jsonl(FileFormat),
    Xml(FileFormat),
    /// A workbook of any kind, which each file's content decides.
    Xlsx(FileFormat),
    Orc(FileFormat),
    Rcfile(FileFormat),
    Fixed(FileFormat),
    Avro(FileFormat),
    Arrow(FileFormat),
    /// The entries of a zip archive that match the pattern `member`.
    Zip {
        member: Text,
        entries: Box<Format>,
    },
    Delta,
    /// A test's typed rows, as an Arrow stream.
    #[serde(skip_deserializing)]
    Rows,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CsvFormat {
    pub header: bool,
    pub skip: u64,
    pub nulls: Vec<Text>,
    pub type_defaults: bool,
    /// The options among `TEXT_OPTIONS` that are set.
    pub options: BTreeMap<String, Text>,
}

/// The options of a format other than CSV. Only those that are set are stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileFormat {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nulls: Option<Vec<Text>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_serde: Option<bool>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, Text>,
}

#[derive(Clone, Debug, Serialize)]
pub enum FormatOptions {
    Csv(CsvOptions),
    Parquet,
    File(FileOptions),
    Zip { member: String, entries: Box<FormatOptions> },
    Delta,
    Rows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FileKind {
    Json,
    Jsonl,
    Xml,
    Xlsx,
    Parquet,
    Orc,
    Rcfile,
    Fixed,
    Avro,
    Arrow,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileOptions {
    pub kind: FileKind,
    pub records: Vec<PathStep>,
    /// When absent, the first sheet that is not hidden, unless that is a cover page.
    pub sheet: Option<String>,
    pub header: bool,
    pub skip: u64,
    /// When absent, UTF-8 or what an XML file declares.
    pub encoding: Option<&'static str>,
    /// When absent, the file's extension decides.
    pub compression: Option<Compression>,
    /// Stored fingerprints hash it under its first name.
    #[serde(rename = "spelling")]
    pub notation: ValueNotation,
    #[serde(skip_serializing_if = "HiveOptions::is_default")]
    pub hive: HiveOptions,
}

/// How Hive wrote the values of an RCFile. The file itself records none of this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HiveOptions {
    pub serde: HiveSerde,
    /// Whether a file is read even if its values look like those of the other SerDe.
    pub trusts_serde: bool,
    /// The time zone of a writer that stored instants. When absent, UTC.
    pub timezone: Option<String>,
    /// When absent, a value that depends on the calendar fails the read.
    pub calendar: Option<HiveCalendar>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum HiveSerde {
    /// `ColumnarSerDe`, which writes text.
    #[default]
    Columnar,
    /// `LazyBinaryColumnarSerDe`.
    LazyBinary,
}

/// The calendar of the days before 15 October 1582.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum HiveCalendar {
    Julian,
    Gregorian,
}

#[derive(Clone, Debug, Serialize)]
pub struct CsvOptions {
    /// When absent, the header decides.
    pub delimiter: Option<String>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub header: bool,
    pub skip: u64,
    /// A name that `encoding_rs` knows.
    pub encoding: &'static str,
    /// When absent, the file's extension decides.
    pub compression: Option<Compression>,
    /// Stored fingerprints hash it under its first name.
    #[serde(rename = "spelling")]
    pub notation: ValueNotation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Bzip2,
}

/// The options of a format are invalid.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FormatError {
    #[error("`{name}` {cause}")]
    Option { name: String, cause: OptionError },
    #[error("`thousands` and `decimal` (`.` unless it is set) must differ")]
    SameSeparators,
    #[error("`{0}` cannot be both a delimiter and a `quote` or `escape`")]
    DelimiterIsQuote(char),
}

/// One option of a format is invalid. The text continues a sentence that starts with the option's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OptionError {
    #[error("needs a sheet's name")]
    EmptySheet,
    #[error("is not an option of this format")]
    Unknown,
    #[error("has no backslash escapes: write `delimiter = tab`")]
    EscapedTab,
    #[error("needs a character, and no line end")]
    InvalidDelimiter,
    #[error("is one ASCII character, or '' for none")]
    InvalidQuote,
    #[error("is one character, such as ',' or '.'")]
    InvalidSeparator,
    #[error("is not known: try 'utf-8', 'windows-1252' or 'utf-16le'")]
    UnknownEncoding,
    #[error("is `gzip`, `zstd`, `bzip2` or `none`")]
    UnknownCompression,
    #[error("is `columnar` or `lazy_binary`")]
    UnknownSerde,
    #[error("is `julian` or `gregorian`")]
    UnknownCalendar,
    #[error("is a name such as 'Europe/Paris', or an offset such as '+05:30'")]
    UnknownTimeZone,
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    TimeFormat(#[from] InvalidTimeFormat),
}

impl Format {
    /// The format of the entries if the files are archives, and otherwise the format itself.
    pub fn unpacked(&self) -> &Format {
        if let Format::Zip { entries, .. } = self { entries } else { self }
    }

    pub fn resolve(&self, bindings: Bindings) -> Result<FormatOptions, FormatError> {
        match self {
            Format::Csv(format) => format.resolve(bindings),
            Format::Parquet => Ok(FormatOptions::Parquet),
            Format::WrappedParquet(format) => format.resolve(FileKind::Parquet, bindings),
            Format::Json(format) => format.resolve(FileKind::Json, bindings),
            Format::Jsonl(format) => format.resolve(FileKind::Jsonl, bindings),
            Format::Xml(format) => format.resolve(FileKind::Xml, bindings),
            Format::Xlsx(format) => format.resolve(FileKind::Xlsx, bindings),
            Format::Orc(format) => format.resolve(FileKind::Orc, bindings),
            Format::Rcfile(format) => format.resolve(FileKind::Rcfile, bindings),
            Format::Fixed(format) => format.resolve(FileKind::Fixed, bindings),
            Format::Avro(format) => format.resolve(FileKind::Avro, bindings),
            Format::Arrow(format) => format.resolve(FileKind::Arrow, bindings),
            Format::Zip { member, entries } => {
                let member = member
                    .resolve(bindings)
                    .map_err(|cause| FormatError::Option { name: "member".to_owned(), cause: cause.into() })?;
                Ok(FormatOptions::Zip { member, entries: Box::new(entries.resolve(bindings)?) })
            }
            Format::Delta => Ok(FormatOptions::Delta),
            Format::Rows => Ok(FormatOptions::Rows),
        }
    }
}

impl CsvFormat {
    fn resolve(&self, bindings: Bindings) -> Result<FormatOptions, FormatError> {
        let mut csv = CsvOptions { header: self.header, skip: self.skip, ..CsvOptions::default() };
        csv.notation.nulls = resolve_nulls(&self.nulls, bindings)?;
        csv.notation.type_defaults = self.type_defaults;
        resolve_options(&self.options, bindings, |name, value| csv.set(name, value))?;
        csv.check()?;
        Ok(FormatOptions::Csv(csv))
    }
}

impl FileFormat {
    fn resolve(&self, kind: FileKind, bindings: Bindings) -> Result<FormatOptions, FormatError> {
        let mut file =
            FileOptions { header: self.header.unwrap_or(true), skip: self.skip.unwrap_or(0), ..FileOptions::new(kind) };
        if let Some(nulls) = &self.nulls {
            file.notation.nulls = resolve_nulls(nulls, bindings)?;
        }
        file.hive.trusts_serde = self.check_serde == Some(false);
        resolve_options(&self.options, bindings, |name, value| file.set(name, value))?;
        check_separators(&file.notation)?;
        Ok(FormatOptions::File(file))
    }
}

fn resolve_nulls(nulls: &[Text], bindings: Bindings) -> Result<Vec<String>, FormatError> {
    nulls
        .iter()
        .map(|text| {
            text.resolve(bindings)
                .map_err(|cause| FormatError::Option { name: "nulls".to_owned(), cause: cause.into() })
        })
        .collect()
}

fn resolve_options(
    options: &BTreeMap<String, Text>,
    bindings: Bindings,
    mut set: impl FnMut(&str, &str) -> Result<(), OptionError>,
) -> Result<(), FormatError> {
    options.iter().try_for_each(|(name, text)| {
        let result = text.resolve(bindings).map_err(OptionError::from).and_then(|value| set(name, &value));
        result.map_err(|cause| FormatError::Option { name: name.clone(), cause })
    })
}

impl FileOptions {
    pub fn new(kind: FileKind) -> FileOptions {
        let nulls = match kind {
            FileKind::Xlsx | FileKind::Fixed => vec![String::new()],
            FileKind::Rcfile => vec![HiveOptions::NULL.to_owned()],
            _ => Vec::new(),
        };
        FileOptions {
            kind,
            records: Vec::new(),
            sheet: None,
            header: true,
            skip: 0,
            encoding: None,
            compression: None,
            notation: ValueNotation { nulls, ..ValueNotation::default() },
            hive: HiveOptions::default(),
        }
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), OptionError> {
        match name {
            "records" if self.kind == FileKind::Xml => self.records = xml_records(value)?,
            "records" => self.records = json_path(value)?,
            "sheet" if value.is_empty() => return Err(OptionError::EmptySheet),
            "sheet" => self.sheet = Some(value.to_owned()),
            "encoding" => self.encoding = Some(encoding(value)?),
            "compression" => self.compression = Some(compression(value)?),
            "serde" | "timezone" | "calendar" => self.hive.set(name, value)?,
            _ => set_notation(&mut self.notation, name, value)?,
        }
        Ok(())
    }
}

impl HiveOptions {
    /// The text that `ColumnarSerDe` writes for a null, unless the table sets another.
    pub const NULL: &str = "\\N";

    fn is_default(&self) -> bool {
        *self == HiveOptions::default()
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), OptionError> {
        match (name, value) {
            ("serde", "columnar") => self.serde = HiveSerde::Columnar,
            ("serde", "lazy_binary") => self.serde = HiveSerde::LazyBinary,
            ("serde", _) => return Err(OptionError::UnknownSerde),
            ("calendar", "julian") => self.calendar = Some(HiveCalendar::Julian),
            ("calendar", "gregorian") => self.calendar = Some(HiveCalendar::Gregorian),
            ("calendar", _) => return Err(OptionError::UnknownCalendar),
            _ if TimeZone::parse(value).is_some() => self.timezone = Some(value.to_owned()),
            _ => return Err(OptionError::UnknownTimeZone),
        }
        Ok(())
    }
}

impl Default for CsvOptions {
    fn default() -> Self {
        CsvOptions {
            delimiter: None,
            quote: Some(b'"'),
            escape: None,
            header: true,
            skip: 0,
            encoding: encoding_rs::UTF_8.name(),
            compression: None,
            notation: ValueNotation::default(),
        }
    }
}

impl CsvOptions {
    pub const TEXT_OPTIONS: &[&str] = &[
        "delimiter",
        "quote",
        "escape",
        "encoding",
        "compression",
        "decimal",
        "thousands",
        "date_format",
        "timestamp_format",
    ];

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), OptionError> {
        match name {
            "delimiter" => self.delimiter = Some(delimiter(value)?),
            "quote" => self.quote = mark(value)?,
            "escape" => self.escape = mark(value)?,
            "encoding" => self.encoding = encoding(value)?,
            "compression" => self.compression = Some(compression(value)?),
            _ => set_notation(&mut self.notation, name, value)?,
        }
        Ok(())
    }

    /// Refuses options that contradict each other.
    pub fn check(&self) -> Result<(), FormatError> {
        check_separators(&self.notation)?;
        let delimiter = self.delimiter.as_deref().unwrap_or(",;|");
        match [self.quote, self.escape].into_iter().flatten().find(|mark| delimiter.as_bytes().contains(mark)) {
            Some(mark) => Err(FormatError::DelimiterIsQuote(char::from(mark))),
            None => Ok(()),
        }
    }
}

fn set_notation(notation: &mut ValueNotation, name: &str, value: &str) -> Result<(), OptionError> {
    match name {
        "decimal" => notation.decimal = separator(value)?,
        "thousands" => notation.thousands = Some(separator(value)?),
        "date_format" => notation.date_format = Some(check_time_format(value)?),
        "timestamp_format" => notation.timestamp_format = Some(check_time_format(value)?),
        _ => return Err(OptionError::Unknown),
    }
    Ok(())
}

pub fn check_separators(notation: &ValueNotation) -> Result<(), FormatError> {
    if notation.thousands == Some(notation.decimal) {
        return Err(FormatError::SameSeparators);
    }
    Ok(())
}

fn delimiter(value: &str) -> Result<String, OptionError> {
    match value {
        "tab" => Ok("\t".to_owned()),
        "\\t" => Err(OptionError::EscapedTab),
        _ if value.is_empty() || value.contains(['\n', '\r']) => Err(OptionError::InvalidDelimiter),
        _ => Ok(value.to_owned()),
    }
}

fn mark(value: &str) -> Result<Option<u8>, OptionError> {
    match value.as_bytes() {
        [] => Ok(None),
        [byte] if !byte.is_ascii_whitespace() => Ok(Some(*byte)),
        _ => Err(OptionError::InvalidQuote),
    }
}

fn separator(value: &str) -> Result<char, OptionError> {
    let character = value.parse::<char>().ok().filter(|one| !one.is_alphanumeric() && !matches!(one, '+' | '-'));
    character.ok_or(OptionError::InvalidSeparator)
}

fn encoding(value: &str) -> Result<&'static str, OptionError> {
    let known = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    let encoding = known(value).or_else(|| known(&value.replace(['-', '_'], "")));
    encoding.map(Encoding::name).ok_or(OptionError::UnknownEncoding)
}

fn compression(value: &str) -> Result<Compression, OptionError> {
    match value {
        "none" => Ok(Compression::None),
        "gzip" => Ok(Compression::Gzip),
        "zstd" => Ok(Compression::Zstd),
        "bzip2" => Ok(Compression::Bzip2),
        _ => Err(OptionError::UnknownCompression),
    }
}
