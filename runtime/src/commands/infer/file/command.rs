//! `elt infer FILE`: finds the file, chooses a format by its extension, and returns the declaration.

use std::time::Instant;

use elt_compiler::Plan;
use elt_compiler::internal::syntax;
use elt_io::base::{Context, Result, elapsed_ms};
use elt_io::connect::format::delta::DeltaSnapshot;
use elt_io::connect::format::{
    FormatEntry, UNSUPPORTED_EXTENSIONS, UntypedReader, format_extension, is_archive, rcfile,
};

use super::declaration::StreamDraft;
use super::error::InferFileError;
use super::location::FileLocation;
use super::sample::SampleFile;
use super::{archive, grid, hive, nested, schema};
use crate::commands::infer::quoting::setting_literal;
use crate::exec::environment::Environment;

/// Returns the text of a `stream` that loads the file at `path`. If the environment's folder has a project, pass its
/// `plan`, so that the stream uses that project's sources and zones.
pub fn infer_file(plan: Option<&Plan>, environment: &Environment, path: &str) -> Result<String> {
    let start = Instant::now();
    let location = FileLocation::find(plan, environment, path)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().context("cannot start threads")?;
    let file = location.folder.file(&location.path)?;
    let sample = SampleFile { name: path, file: &file, entry: None, runtime: &runtime };
    let draft = infer_draft(&sample, &location).map_err(|error| error.map(|message| location.scrub(message)))?;
    if draft.columns.is_empty() {
        return Err(InferFileError::NoRecords { path: path.to_owned() }.into());
    }
    tracing::info!(
        format = draft.format,
        columns = draft.columns.len(),
        elapsed_ms = elapsed_ms(start),
        "inferred the columns"
    );
    let text = location.declare(&draft, &setting_literal(&escape_glob(&location.path)));
    syntax::format(&text).ok_or_else(|| InferFileError::UnusableName { path: path.to_owned() }.into())
}

fn escape_glob(path: &str) -> String {
    let escape =
        |character| if "*?[{}".contains(character) { format!("[{character}]") } else { String::from(character) };
    path.chars().map(escape).collect()
}

fn infer_draft(sample: &SampleFile, location: &FileLocation) -> Result<StreamDraft> {
    let runtime = sample.runtime;
    if !runtime.block_on(sample.file.exists())? {
        let folder = location.folder.folder(&location.path)?;
        if runtime.block_on(folder.folder("_delta_log")?.files())?.is_empty() {
            return Err(InferFileError::NotFound { location: folder.to_string() }.into());
        }
        return Ok(schema::delta_draft(&runtime.block_on(DeltaSnapshot::newest(&folder))?));
    }
    if !is_archive(sample.name) {
        return draft_by_extension(sample);
    }
    let (entry, remark) = archive::choose_entry(sample)?;
    let name = format!("{}/{}", sample.name, entry.name);
    let mut draft = draft_by_extension(&SampleFile { name: &name, entry: Some((sample.name, &entry)), ..*sample })?;
    draft.remarks.splice(..0, remark);
    Ok(StreamDraft { member: Some(escape_glob(&entry.name)), ..draft })
}

fn draft_by_extension(sample: &SampleFile) -> Result<StreamDraft> {
    let extension = format_extension(sample.name);
    match FormatEntry::with_extension(&extension) {
        Some((kind, entry)) => match entry.without_columns {
            UntypedReader::Schema(read_fields) => {
                let fields = sample.read(|name, content| read_fields(content.into_seekable(name, None)?))?;
                Ok(schema::draft(entry.name, &fields))
            }
            UntypedReader::Records(reader) => nested::draft(sample, kind, reader),
            UntypedReader::Sheets(open) => grid::workbook(sample, kind, open),
            UntypedReader::Hive => hive::draft(sample),
            UntypedReader::None => Err(InferFileError::FixedWidth { path: sample.name.to_owned() }.into()),
        },
        None if UNSUPPORTED_EXTENSIONS.contains(&extension.as_str()) => {
            Err(InferFileError::UnsupportedExtension { path: sample.name.to_owned(), extension }.into())
        }
        None if rcfile::has_header(sample.name, sample.content()?) => hive::draft(sample),
        None => grid::csv(sample),
    }
}
