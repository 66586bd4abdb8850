//! The turn of a stream of files: land each batch that raw lacks.

use std::sync::Arc;

use elt_compiler::internal::Stream;

use super::job::Job;
use super::{Action, Forecast, State};
use crate::error::{Result, counted};
use crate::raw::{FieldWatch, Landing, Log, Manifest};
use crate::read::Progress;
use crate::source::SourceFile;

impl Job {
    pub(super) async fn ingest(&mut self, stream: &Stream) -> Result<()> {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        let (mut landing, groups) = Landing::open(&run.workspace, &node, stream, run.ledger.as_ref()).await?;
        landing.reloads = run.options.reload;
        landing.reloads_discarded = run.options.reload && run.options.reload_discarded;
        let nothing = match groups.is_empty() {
            true => run.workspace.scrub(&format!("no file matches {}", landing.describe_source())),
            false => "its source has nothing new".to_owned(),
        };
        // With nothing landed either, a mistyped path is likelier than a quiet day.
        self.report.notes.extend((groups.is_empty() && landing.log.next_batch() == 1).then(|| nothing.clone()));
        let mut pending = Vec::new();
        for files in groups {
            if landing.is_new(&files).await? {
                pending.push(files);
            }
        }
        self.conclude(State::Fresh, Action::Skip, nothing);
        // After a retry, earlier attempts may have landed all there was.
        if pending.is_empty() && self.report.batches == 0 {
            if !self.is_dry() {
                self.report.notes.extend(landing.log.summarise().await.err().map(|error| error.to_string()));
            }
            self.forecast(Forecast::Stream(Arc::new(landing.log)));
            return Ok(());
        }
        let reason = format!("its source has {}", counted(pending.iter().flatten().count(), "new or changed file"));
        let bytes = pending.iter().flatten().map(|file| file.size).sum();
        if self.is_dry() {
            pending.iter().for_each(|files| landing.pretend(files));
            (self.report.batches, self.report.bytes) = (pending.len() as u64, bytes);
            self.forecast(Forecast::Stream(Arc::new(landing.log)));
            self.conclude(State::Stale, Action::Land, reason);
            return Ok(());
        }

        self.report.action = Action::Land;
        let progress = self.announce(bytes);
        let mut fields = FieldWatch::start(&run.workspace, &node, stream, &landing.log).await?;
        for files in &pending {
            self.land(&mut landing, files, &progress).await?;
            self.report.notes.extend(fields.note(&landing.log).await);
        }
        self.report.notes.extend(landing.log.summarise().await.err().map(|error| error.to_string()));
        match self.report.batches {
            0 => self.conclude(State::Fresh, Action::Skip, "its new files are landed already, or gone".to_owned()),
            _ => self.conclude(State::Succeeded, Action::Land, reason),
        }
        self.forecast(Forecast::Stream(Arc::new(landing.log)));
        Ok(())
    }

    /// Each lost race means that another run landed a batch, so this ends.
    async fn land(&mut self, landing: &mut Landing<'_>, files: &[SourceFile], progress: &Progress) -> Result<()> {
        let mut files = files.to_vec();
        while !files.is_empty() && landing.is_new(&files).await? {
            self.run.workspace.stop.check()?;
            self.begin()?;
            self.entry.inputs =
                serde_json::to_string(&files.iter().map(|file| self.shown(&file.name)).collect::<Vec<_>>()).ok();
            let length = landing.length();
            let landed = match landing.land(&files, progress).await {
                Ok(landed) => landed,
                Err(error) => {
                    self.recover(error).await.inspect_err(|_| self.has_told = true)?;
                    files = landing.look_again(files).await?;
                    continue;
                }
            };
            let Some(manifest) = landed else {
                self.give_way();
                if landing.length() == length {
                    break;
                }
                files = landing.look_again(files).await?;
                continue;
            };
            self.end_with_batch(&landing.log, &manifest);
            break;
        }
        self.move_on();
        Ok(())
    }

    /// Ends the attempt that landed the batch.
    pub(super) fn end_with_batch(&mut self, log: &Log, manifest: &Manifest) {
        self.report.batches += 1;
        self.report.bytes += manifest.files.iter().map(|file| file.size).sum::<u64>();
        (self.entry.batch, self.entry.output) = (Some(manifest.batch), Some(log.folder.to_string()));
        self.end("succeeded");
    }
}
