//! All that one command needs to run a plan's queries. The layers below take only the parts that they use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use elt_compiler::Plan;
use elt_compiler::internal::Scope;
use elt_io::base::{
    Cancellation, Cause, Context, ErrorKind, Result, Settings, block_on, clock, remove_abandoned_folders,
};
use elt_io::lake::branch_name::BranchName;
use elt_io::lake::catalog::Catalog;
use elt_io::storage::Store;
use elt_plan::{Node, Pipeline, parse_instant};
use futures::FutureExt;

use super::engine::{Engine, QueryMemory, QueryTables};
use super::environment::Environment;
use super::live::LiveCopies;
use super::python::PythonRunner;

pub(crate) struct Workspace {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) engine: Engine,
    pub(crate) cancel: Cancellation,
    /// The run's time, in microseconds from 1970.
    pub(crate) now: i64,
    pub(super) copies: LiveCopies,
    /// The same as `pipeline`, except in a test.
    project: Arc<Pipeline>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{text}` is not a time such as 2025-03-09T10:00:00Z")]
struct InvalidRunTime {
    text: String,
}

impl Cause for InvalidRunTime {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}

impl Workspace {
    pub(crate) fn new(plan: &Plan, environment: &Environment) -> Result<Arc<Workspace>> {
        let now = match &environment.now {
            Some(text) => parse_instant(text).map_err(|_| InvalidRunTime { text: text.clone() })?,
            None => clock(),
        };
        let directory = &environment.directory;
        let directory = directory.canonicalize().context(format_args!("cannot open {}", directory.display()))?;
        remove_abandoned_folders();
        let (memory, cancel) = (QueryMemory::new(environment.memory), Cancellation::following(&environment.stop));
        Workspace::at(plan.pipeline().clone(), directory, now, &memory, cancel, environment)
    }

    /// `directory` is absolute, and need not exist.
    pub(super) fn at(
        pipeline: Pipeline,
        directory: PathBuf,
        now: i64,
        memory: &QueryMemory,
        cancel: Cancellation,
        environment: &Environment,
    ) -> Result<Arc<Workspace>> {
        install_tls_provider();
        let settings = Arc::new(Settings::new(directory, pipeline.params.clone(), environment.variables.clone()));
        let (pipeline, disk) =
            (Arc::new(pipeline), environment.store.clone().map_or_else(Store::disk, Store::in_place_of_disk));
        // A test or a replay has a folder of its own, and ignores the branch.
        let branch = environment.branch.as_deref().filter(|_| environment.scratch.is_none());
        let catalog = Catalog::new(Arc::clone(&pipeline), Arc::clone(&settings), disk, environment.scratch.clone());
        let catalog = Arc::new(catalog.on_branch(branch.map(BranchName::parse).transpose()?));
        let engine = Engine::new(memory, &catalog.stores)?;
        let project = environment.project.clone().unwrap_or_else(|| Arc::clone(&pipeline));
        Ok(Arc::new(Workspace {
            project,
            pipeline,
            settings,
            catalog,
            engine,
            cancel,
            now,
            copies: LiveCopies::default(),
        }))
    }

    pub(crate) fn node(&self, name: &str) -> Result<&Node> {
        self.catalog.node(name)
    }

    /// A mistyped branch would silently show production's rows, so a command that only reads must call this.
    pub(crate) async fn check_branch_exists(&self) -> Result<()> {
        match self.catalog.branch() {
            Some(name) => elt_io::lake::branch::check_exists(&self.catalog, name).await,
            None => Ok(()),
        }
    }

    /// What the names in a query over these tables refer to.
    pub(crate) fn scope<'a>(&self, tables: &'a QueryTables) -> Scope<'a> {
        let params = Arc::clone(&self.settings.params);
        Scope { catalog: tables, params, now: Some(self.now), secrets: BTreeMap::new() }
    }

    pub(crate) fn python_runner(&self) -> PythonRunner {
        let (project, settings) = (Arc::clone(&self.project), Arc::clone(&self.settings));
        PythonRunner { project, settings, cancel: self.cancel.clone() }
    }

    /// Runs a command to its end.
    pub(crate) fn block_on<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        // A node's errors are in its report. These are errors of commands such as `query`, whose user may read the
        // rows.
        let result = block_on(&self.cancel, async {
            self.cancel.run(self.catalog.load_branch().map(Ok)).await?;
            work.await
        });
        result.map_err(|error| error.showing_values().map(|message| self.settings.scrub(message)))
    }
}

/// Two providers of cryptography are linked, so rustls has no default.
pub(super) fn install_tls_provider() {
    // This fails only if one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
