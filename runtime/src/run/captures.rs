//! What the streams that are read together share during a run: those with `load changes`, and those of a connector.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use elt_io::base::Result;
use elt_io::connect::landing::{ConnectorRead, StreamOutcome};
use elt_plan::{Load, Node, NodeKind, Selection};

/// The streams of one source that have not ended, each with its outcome once the source has been read.
type WaitingStreams<T> = BTreeMap<String, Option<T>>;

#[derive(Default)]
pub(super) struct Captures {
    /// By the source's name. Its lock is held while the log is read.
    pub(super) sources: BTreeMap<String, tokio::sync::Mutex<WaitingStreams<StreamOutcome>>>,
    /// The same for connectors. The lock is held while one runs.
    pub(super) connectors: BTreeMap<String, tokio::sync::Mutex<WaitingStreams<Result<ConnectorRead>>>>,
    warnings: Mutex<BTreeSet<String>>,
}

impl Captures {
    /// `nodes` are those that will run.
    pub(super) fn of<'a>(nodes: impl Iterator<Item = &'a Node>) -> Captures {
        let mut captures = Captures::default();
        for node in nodes {
            let NodeKind::Stream(stream) = &node.kind else { continue };
            let (source, name) = (node.name_parts().0.to_owned(), node.name.clone());
            if stream.load == Load::Changes {
                captures.sources.entry(source).or_default().get_mut().insert(name, None);
            } else if let Selection::Connector { .. } = stream.dataset.selection {
                captures.connectors.entry(source).or_default().get_mut().insert(name, None);
            }
        }
        captures
    }

    pub(super) fn warn(&self, warnings: impl Iterator<Item = String>) {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).extend(warnings);
    }

    pub(super) fn warnings(&self) -> BTreeSet<String> {
        self.warnings.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
