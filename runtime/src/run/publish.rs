//! A publish's turn: make the sink's copy equal to the table.

use std::sync::Arc;

use elt_compiler::internal::{Publish, path_glob};

use super::job::Job;
use super::{Action, Event, State};
use crate::error::{Error, Result};
use crate::sink::{self, Outgoing, Published, Publisher, Relation, Sending};

impl Job {
    /// Each further round means that another run published or committed, so this ends.
    pub(super) async fn publish(&mut self, publish: &Publish) -> Result<()> {
        let run = Arc::clone(&self.run);
        let (workspace, rule) = (&run.workspace, &publish.rule);
        if self.would_change(rule) {
            self.conclude(State::Stale, Action::Publish, format!("`{rule}` would change"));
            return Ok(());
        }
        let (mut sink, mut whole) = (sink::open(workspace, publish)?, run.options.rebuild);
        let publisher = Publisher::new(workspace, publish, sink.local_file())?;
        let (node, target) = (Arc::clone(&self.node), sink.describe());
        let refusal = |cause: &str| format!("cannot publish to `{target}` in the sink `{}`: {cause}", publish.sink);
        let tell = |cause: &str| (run.observe)(Event::Retrying { node: &node.name, error: &workspace.scrub(cause) });
        loop {
            // The sink comes first: a table read after it cannot be older than what another run has sent there.
            let published = workspace.stop.watch(sink.published()).await?;
            let table = Outgoing::open(workspace, workspace.node(rule)?).await?;
            let own = &table.version;
            let relation = publisher.relation(&published).await.map_err(|error| error.map(refusal))?;
            let copy = published.version.as_ref().filter(|copy| copy.table_id == own.table_id);
            if !whole && copy.is_some_and(|copy| (&copy.rows, &copy.shape) == (&own.rows, &own.shape)) {
                let is_recorded = published.owner.as_ref().is_some_and(|other| other.is_same(&publisher.owner));
                if !is_recorded && !matches!(relation, Relation::Foreign) && !self.is_dry() {
                    // The target is right even if this fails, and the next run tries again.
                    let failure = sink.claim(&table, &published, &publisher.owner).await.err();
                    self.report.notes.extend(failure.map(|error| format!("its owner was not recorded: {error}")));
                }
                if self.report.rows.is_none() {
                    self.conclude(State::Fresh, Action::Skip, "it is up to date".to_owned());
                }
                return Ok(());
            }
            let takeover = match (published.owner.as_ref().map(|other| publisher.describe(other)), relation) {
                (Some(other), Relation::Foreign) if !self.is_told_to_take_over() => {
                    return Err(Error::new(refusal(&format!(
                        "it belongs to {other}. Give this lake a target of its own. If it is to replace that one, as \
                        after a move, take the target over with `elt run -s '{}' --rebuild`",
                        node.name
                    ))));
                }
                (Some(other), Relation::Foreign | Relation::Moved) => {
                    Some(format!("took the target over from {other}"))
                }
                (None, _) if published.version.is_some() && copy.is_none() => {
                    Some("the target held another table, of an unknown lake, which this one has replaced".to_owned())
                }
                _ => None,
            };
            if !self.is_told_to_take_over()
                && let Some(conflict) = conflict(&table, &published, rule).await?
            {
                return Err(Error::new(refusal(&format!(
                    "{conflict}, so the lake was restored from a backup or a copy of it has published. Give each copy a \
                    target of its own. To send this lake's rows, run `elt run -s '{}' --rebuild`",
                    node.name
                ))));
            }
            let reason = match copy {
                _ if whole => "a rebuild was asked for".to_owned(),
                None => "its target does not have the table yet".to_owned(),
                Some(_) => format!("`{rule}` changed"),
            };
            self.conclude(if self.is_dry() { State::Stale } else { State::Succeeded }, Action::Publish, reason);
            if self.is_dry() {
                return Ok(());
            }
            self.announce(0);
            self.entry.inputs = serde_json::to_string(&serde_json::json!({ rule: own })).ok();
            (self.entry.output, self.entry.table_version) = (Some(target.clone()), Some(own.number));
            self.begin()?;
            let sending = Sending { owner: &publisher.owner, is_whole: whole, tell: &tell };
            let Some(sent) = sink.send(&table, &published, &sending).await? else {
                self.give_way();
                continue;
            };
            self.record(sent.counts);
            self.report.notes = takeover.into_iter().chain(sent.note).collect();
            self.end("succeeded");
            if sent.is_final {
                return Ok(());
            }
            whole = false;
        }
    }

    /// `--rebuild` alone is not enough, since it is routine on a developer's copy of a lake. The publish must be named too.
    fn is_told_to_take_over(&self) -> bool {
        let names_it = |selector: &String| {
            selector.contains("->")
                && path_glob(selector.trim_matches('+')).is_ok_and(|glob| glob.is_match(&self.node.name))
        };
        self.run.options.rebuild && self.run.options.selectors.iter().any(names_it)
    }
}

/// Says so if the target holds a version of the table that this lake has never had. Unlike the owner, this tells apart
/// copies of a lake that lie at the same path on different machines.
async fn conflict(table: &Outgoing, published: &Published, rule: &str) -> Result<Option<String>> {
    let own = &table.version;
    let Some(copy) = published.last_sent().filter(|copy| copy.table_id == own.table_id) else { return Ok(None) };
    let held = format!("it has version {} of `{rule}`", copy.number);
    if copy.number > own.number {
        return Ok(Some(format!("{held}, and this lake only version {}", own.number)));
    }
    Ok(table.has_diverged_from(copy).await?.then(|| format!("{held}, but not this lake's version {}", copy.number)))
}
