//! What the caller supplies in addition to the plan: a folder, secrets, a time and a limit on memory.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use elt_io::lake::catalog::Scratch;
use elt_plan::Pipeline;
use object_store::ObjectStore;

/// What a plan needs from outside.
#[derive(Clone)]
#[non_exhaustive]
pub struct Environment {
    /// The folder from which relative paths start.
    pub directory: PathBuf,
    /// The environment variables that `secret(…)` reads.
    pub variables: BTreeMap<String, String>,
    /// The logical time, in ISO 8601. By default it is the clock's.
    pub now: Option<String>,
    /// The bytes that queries may hold before they spill to disk. By default, half of the machine's.
    pub memory: Option<usize>,
    /// Set this, from any thread, to end the work early. What is committed stays, and what is not is removed.
    pub stop: Arc<AtomicBool>,
    /// Work on this branch. Its own tables take the place of production's, and nothing of production's is changed.
    pub branch: Option<String>,
    /// Replaces the local disk, for sources and zones alike.
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    pub(crate) scratch: Option<Scratch>,
    /// The whole project, if the plan is a test's copy of it, which lacks its secrets.
    pub(crate) project: Option<Arc<Pipeline>>,
}

impl Environment {
    pub fn new(directory: impl Into<PathBuf>) -> Environment {
        let (variables, now, memory, stop, branch, store, scratch, project) = Default::default();
        Environment { directory: directory.into(), variables, now, memory, stop, branch, store, scratch, project }
    }

    pub(crate) fn in_production(&self) -> Environment {
        Environment { branch: None, ..self.clone() }
    }
}
