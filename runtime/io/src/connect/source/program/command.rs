//! The `command` source. It runs a program for each range, and delivers its standard output as one file.

use std::io::{BufRead, Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use elt_plan::{Dataset, FileKind, FormatOptions, Node, Selection, Text};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};

use super::credentials::Credentials;
use super::launcher::Launcher;
use crate::base::{Cancellation, Cause, Context, Process, Result, Settings, TemporaryFolder};
use crate::connect::format::{Format, FormatEntry, format, format_options};
use crate::connect::records::{MAX_BYTES_IN_MEMORY, WatermarkColumn, reply_records};
use crate::connect::source::feed::{Delivery, Feed, FeedContext, FeedSource, NextValue, WrongSourceError};
use crate::lake::catalog::Catalog;
use crate::lake::raw::{WatermarkRange, WatermarkValue};
use crate::storage::{File, Folder, Store};

/// Secrets are searched for in blocks of about this size, which end with a line.
const BLOCK_BYTES: u64 = 1 << 20;

/// The name of the output in its temporary folder.
const SAVED: &str = "output";

/// What messages call the program's output.
const OUTPUT: &str = "standard output";

#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error(
        "the program printed nothing, which is not a file of `format {format}`; it must write its rows to standard \
         output"
    )]
    NoOutput { format: String },
    #[error("the program printed one of its secrets, which cannot be masked in `format {format}`; leave it out")]
    UnmaskableSecret { format: String },
}

impl Cause for CommandError {}

pub(crate) struct CommandSource<'a> {
    pub(crate) catalog: &'a Catalog,
}

impl FeedSource for CommandSource<'_> {
    fn open(
        &self,
        settings: &Arc<Settings>,
        node: &Node,
        dataset: &Dataset,
        FeedContext { watermark, now, cancel, .. }: FeedContext,
    ) -> Result<Box<dyn Feed>> {
        let (args, timeout_ms) = arguments_of(node, dataset)?;
        let options = format_options(settings, node, dataset)?;
        let (is_binary, may_be_empty) = match &options {
            FormatOptions::Csv(options) => (false, !options.header),
            FormatOptions::File(options) => {
                (FormatEntry::of_kind(options.kind).is_binary, options.kind == FileKind::Jsonl)
            }
            _ => (true, false),
        };
        let planned_format = serde_json::to_value(&dataset.format).context("cannot name the format")?;
        Ok(Box::new(CommandFeed {
            launcher: Launcher::new(self.catalog, node.name_parts().0, cancel)?,
            args: args.to_vec(),
            timeout_ms,
            format: format(options, &node.columns),
            extension: planned_format["kind"].as_str().unwrap_or("bin").to_owned(),
            is_binary,
            may_be_empty: may_be_empty || watermark.is_some(),
            watermark,
            now,
            output: None,
            notes: Vec::new(),
        }))
    }

    fn selection(&self, _: &Settings, node: &Node, dataset: &Dataset) -> Result<Vec<String>> {
        let launcher = Launcher::new(self.catalog, node.name_parts().0, &Cancellation::default())?;
        let placeholder = |name: &str| ["from", "to"].contains(&name).then(|| format!("${{{name}}}"));
        let mut parts = launcher.arguments("run", &launcher.executable.run, &|_| None)?;
        parts.extend(launcher.arguments("args", arguments_of(node, dataset)?.0, &placeholder)?);
        for (name, value) in
            launcher.executable.variables.iter().filter(|(_, value)| matches!(value, Text::Template(_)))
        {
            parts.push(format!("{name}={}", launcher.text("variables", value)?));
        }
        Ok(parts)
    }
}

fn arguments_of<'a>(node: &Node, dataset: &'a Dataset) -> Result<(&'a [Text], Option<u64>), WrongSourceError> {
    match &dataset.selection {
        Selection::Command { args, timeout_ms } => Ok((args, *timeout_ms)),
        _ => Err(WrongSourceError::Mismatch { node: node.name.clone() }),
    }
}

struct CommandFeed {
    launcher: Launcher,
    args: Vec<Text>,
    timeout_ms: Option<u64>,
    format: Arc<dyn Format>,
    /// The extension of the files that land. It is the name of their format.
    extension: String,
    /// Whether replacing bytes would damage the output.
    is_binary: bool,
    /// Whether no output means no rows. Otherwise it would replace a full extract, although the program has failed.
    may_be_empty: bool,
    watermark: Option<WatermarkColumn>,
    /// The run's time, in microseconds.
    now: i64,
    /// The last output. A delivery refers to it, so it stays until the next read.
    output: Option<TemporaryFolder>,
    notes: Vec<String>,
}

impl CommandFeed {
    async fn run(&mut self, range: WatermarkRange) -> Result<Option<Delivery>> {
        let bound = |name: &str| {
            let mark = match name {
                "from" => range.from.unwrap_or(WatermarkValue(0)),
                "to" => range.to.unwrap_or(WatermarkValue::at(self.now)),
                _ => return None,
            };
            Some(self.watermark.as_ref()?.show(mark))
        };
        let args = self.launcher.arguments("args", &self.args, &bound)?;
        let (credentials, program) = (self.launcher.credentials()?, self.launcher.program(self.timeout_ms)?);
        let process = program.arguments(args).start(&self.launcher.cancel)?;
        let _stops_with_the_read = process.stop_on_drop();
        let (output, size, had_secret) = tokio::task::spawn_blocking(move || save(process, &credentials)).await??;

        let extension = self.extension.clone();
        if had_secret && self.is_binary {
            return Err(CommandError::UnmaskableSecret { format: extension }.into());
        } else if size == 0 {
            return if self.may_be_empty { Ok(None) } else { Err(CommandError::NoOutput { format: extension }.into()) };
        }
        self.notes.extend(had_secret.then(|| Credentials::NOTE.to_owned()));
        let path = std::path::absolute(self.output.insert(output).path().join(SAVED))
            .context("cannot find a temporary file")?;
        if size > MAX_BYTES_IN_MEMORY {
            let Folder { store, path } = Folder::new(Store::disk(), &path)?;
            let (name, format) = (OUTPUT.to_owned(), Arc::clone(&self.format));
            return Ok(Some(Delivery::File { file: File { store, path }, name, extension, each: None, format }));
        }
        let bytes = bytes::Bytes::from(tokio::fs::read(path).await.context("cannot read a temporary file")?);
        let records = reply_records(&*self.format, OUTPUT, bytes.clone(), None)?;
        Ok(Some(Delivery::Reply { bytes, extension, each: None, records }))
    }
}

/// Returns the folder with the output of a program that has succeeded, its size, and whether a secret in it was masked.
fn save(mut process: Process, credentials: &Credentials) -> Result<(TemporaryFolder, u64, bool)> {
    const FAILED: &str = "cannot write the program's output to a temporary file";
    let folder = TemporaryFolder::new().context(FAILED)?;
    let mut output = std::fs::File::create_new(folder.path().join(SAVED)).context(FAILED)?;
    let (mut block, mut size, mut had_secret) = (Vec::new(), 0, false);
    loop {
        block.clear();
        (&mut process).take(BLOCK_BYTES).read_to_end(&mut block).context(FAILED)?;
        (&mut process).take(BLOCK_BYTES).read_until(b'\n', &mut block).context(FAILED)?;
        if block.is_empty() {
            return process.finish().map(|()| (folder, size, had_secret));
        }
        let masked = credentials.mask(&block);
        output.write_all(masked.as_ref().unwrap_or(&block)).context(FAILED)?;
        size += block.len() as u64;
        had_secret |= masked.is_some();
    }
}

#[async_trait]
impl Feed for CommandFeed {
    fn read(&mut self, range: WatermarkRange) -> BoxStream<'_, Result<Delivery>> {
        stream::once(self.run(range)).try_filter_map(future::ok).boxed()
    }

    /// A program cannot be asked for this, so no window is skipped.
    async fn next_value(&mut self, from: Option<WatermarkValue>) -> Result<NextValue> {
        Ok(NextValue::Known(from))
    }

    fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }
}
