//! The turn of a stream of a database or an API: read each range, and land what raw lacks of it.

use std::sync::Arc;
use std::time::Instant;

use elt_compiler::internal::{Load, Node, NodeKind, Stream};

use super::job::Job;
use super::{Action, Counts, Forecast, RunOptions, State};
use crate::error::{Error, Result, counted};
use crate::raw::{Extraction, FieldWatch, Mark, Pass, Passes, Range, Ranges, Scale, scale_of};
use crate::source::{Feed, open_feed};

/// Refuses a `reload` whose range means nothing.
pub(super) fn check_range(options: &RunOptions, nodes: &[&Node]) -> Result<()> {
    for node in nodes.iter().filter(|_| options.from.is_some() || options.to.is_some()) {
        let scale = if let NodeKind::Stream(stream) = &node.kind { scale_of(node, stream) } else { None };
        let lacks = || {
            Error::usage(format!(
                "`--from` and `--to` are values of a watermark, and `{}` has no `load watermark`",
                node.name
            ))
        };
        asked_range(options, &scale.ok_or_else(lacks)?)?;
    }
    Ok(())
}

fn asked_range(options: &RunOptions, scale: &Scale) -> Result<Range> {
    let kind = if scale.is_time() { "a date or a time such as 2025-03-09T10:00:00Z" } else { "a whole number" };
    let mark = |text: &String| {
        scale.parse(text).ok_or_else(|| Error::usage(format!("`{text}` is not {kind}, as `{}` is", scale.column.name)))
    };
    match (options.from.as_ref().map(mark).transpose()?, options.to.as_ref().map(mark).transpose()?) {
        (Some(from), Some(to)) if from >= to => {
            Err(Error::usage("`--to` is the first value that is left out, so it must be after `--from`"))
        }
        (from, to) => Ok(Range { from, to }),
    }
}

impl Job {
    pub(super) async fn extract(&mut self, stream: &Stream) -> Result<()> {
        let (run, node) = (Arc::clone(&self.run), Arc::clone(&self.node));
        let workspace = &run.workspace;
        let mut extraction = Extraction::open(workspace, &node, stream).await?;
        (extraction.reloads, extraction.is_dry) = (run.options.reload, self.is_dry());
        extraction.reloads_discarded = run.options.reload && run.options.reload_discarded;
        let changing = node.inputs().iter().find(|input| self.would_change(input));
        let foregone = changing.map(|input| format!("`{input}` would change"));
        let foregone = foregone.or((stream.load == Load::Full && extraction.log.next_batch() == 1)
            .then(|| "it has landed nothing yet".to_owned()));
        if let Some(reason) = foregone.filter(|_| self.is_dry()) {
            return self.foresee(extraction, reason);
        }

        let mut feed = open_feed(workspace, &node, &stream.dataset, extraction.declared.clone()).await?;
        feed.expect_rows_for(extraction.values_with_rows());
        let mut fields = FieldWatch::start(workspace, &node, stream, &extraction.log).await?;
        let (passes, planned) = workspace.stop.watch(self.passes(stream, &extraction, &mut *feed)).await?;
        extraction.restarts = planned.as_ref().is_some_and(|planned| planned.is_restart);
        let scale = extraction.records_scale().cloned();
        let window = match (&stream.load, &scale) {
            (Load::Watermark(settings), Some(scale)) => settings.window.map(|window| scale.length(window)),
            _ => None,
        };
        let now = scale.as_ref().filter(|scale| scale.is_time()).map(|_| Mark::at(workspace.now));
        for pass in passes {
            if let Some(values) = &pass.each {
                feed.select_each(values.clone());
            }
            let mut windows = Ranges::new(pass.span(), window.filter(|_| !pass.is_recheck), now);
            while let Some(range) = workspace.stop.watch(windows.next(&mut *feed, scale.as_ref())).await? {
                let part = if pass.is_recheck { pass.clone() } else { Pass { ranges: vec![range], ..pass.clone() } };
                if self.load_batch(&mut extraction, &mut *feed, &part).await? {
                    if self.is_dry() {
                        return self.foresee(extraction, "its source has new or changed rows".to_owned());
                    }
                    self.report.notes.extend(fields.note(&extraction.log).await);
                    if let Some((planned, end)) = planned.as_ref().zip(range.to).filter(|_| pass.follows_on) {
                        planned.save_progress(&mut extraction, end).await?;
                    }
                }
                self.entry = Default::default();
                self.report.notes.extend(feed.notes());
            }
        }
        if let Some(planned) = planned.filter(|_| !self.is_dry()) {
            planned.save(&mut extraction).await?;
        }
        match self.report.rows {
            // After a retry, earlier attempts may have landed all there was.
            Some(rows) => {
                self.report.notes.extend(extraction.log.summarise().await.err().map(|error| error.to_string()));
                let reason = match stream.load {
                    Load::Full => "its source's rows changed".to_owned(),
                    _ => format!("its source has {}", counted(rows.inserted, "new or changed row")),
                };
                self.conclude(State::Succeeded, Action::Land, reason);
            }
            None => self.conclude(State::Fresh, Action::Skip, "its source has nothing new".to_owned()),
        }
        self.forecast(Forecast::Stream(Arc::new(extraction.log)));
        Ok(())
    }

    /// Lands what raw lacks of the pass, and says whether there was any. A dry run lands nothing.
    async fn load_batch(&mut self, extraction: &mut Extraction<'_>, feed: &mut dyn Feed, pass: &Pass) -> Result<bool> {
        let show = |mark: Option<Mark>| Some(extraction.declared.as_ref()?.show(mark?));
        let shown = (show(pass.span().from), show(pass.span().to));
        // Each lost race means that another run landed a batch, so this ends.
        loop {
            self.entry.since = Some(Instant::now());
            self.set_range(shown.clone());
            let mut begin = || {
                if self.is_dry() {
                    return Ok(());
                } else if self.report.action != Action::Land {
                    self.report.action = Action::Land;
                    self.announce(0);
                }
                self.begin().map(drop)
            };
            let Some(draft) = extraction.read(feed, pass, &mut begin).await? else { return Ok(false) };
            if self.is_dry() {
                return Ok(true);
            }
            let Some(manifest) = extraction.land(&draft, pass).await? else {
                self.give_way();
                continue;
            };
            let counts = Counts {
                read: draft.read,
                inserted: draft.lacking,
                unchanged: draft.read - draft.lacking,
                ..Counts::default()
            };
            *self.report.rows.get_or_insert_default() += counts;
            self.entry.counts = Some(counts);
            self.end_with_batch(&extraction.log, &manifest);
            self.move_on();
            return Ok(true);
        }
    }

    fn foresee(&mut self, mut extraction: Extraction, reason: String) -> Result<()> {
        extraction.log.pretend(Vec::new(), self.run.workspace.now);
        self.report.batches = 1;
        self.forecast(Forecast::Stream(Arc::new(extraction.log)));
        self.conclude(State::Stale, Action::Land, reason);
        Ok(())
    }

    /// What to read. An ordinary run of a watermark stream also has a checkpoint to save.
    async fn passes(
        &self,
        stream: &Stream,
        extraction: &Extraction<'_>,
        feed: &mut dyn Feed,
    ) -> Result<(Vec<Pass>, Option<Passes>)> {
        let (Load::Watermark(settings), Some(scale)) = (&stream.load, &extraction.declared) else {
            return Ok((vec![Pass::over(Range::default(), true)], None));
        };
        let (workspace, options) = (&self.run.workspace, &self.run.options);
        let parse = |text: &str| scale.parse(text).ok_or_else(|| format!("is not a value of `{}`", scale.column.name));
        let start = settings.start.as_ref().map(|start| workspace.setting("`start`", start, parse)).transpose()?;
        if options.reload {
            let asked = asked_range(options, scale)?;
            let range = Range { from: asked.from.or(start), ..asked };
            return Ok((vec![Pass::over(range, range.from <= extraction.watermark().max(start))], None));
        }
        let planned = Passes::plan(extraction, feed, scale, settings, start).await?;
        Ok((planned.all.clone(), Some(planned)))
    }
}
