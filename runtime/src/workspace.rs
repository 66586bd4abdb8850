//! A plan together with the machine that it runs on: its folder, its clock and its secrets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use datafusion::execution::object_store::ObjectStoreUrl;
use elt_compiler::Plan;
use elt_compiler::internal::{
    Bindings, Catalog, CloudLocation, Location, Node, NodeKind, Param, Pipeline, Place, Scope, SourceKind, Text,
    fingerprint, parse_instant,
};
use object_store::ObjectStore;

use crate::engine::Engine;
use crate::error::{Context, Error, Result};
use crate::read::Copies;
use crate::stop::Stop;
use crate::store::{Access, Folder, Store, is_credential};

/// What a plan needs from outside.
#[derive(Clone)]
#[non_exhaustive]
pub struct Environment {
    /// Where relative paths start.
    pub directory: PathBuf,
    /// The environment variables that `secret(…)` reads.
    pub variables: BTreeMap<String, String>,
    /// The logical time, in ISO 8601. By default it is the clock's.
    pub now: Option<String>,
    /// The bytes that queries may hold before they spill to disk. By default, half of the machine's.
    pub memory: Option<usize>,
    /// Set this, from any thread, to end the work early. What is committed stays, and what is not is removed.
    pub stop: Arc<AtomicBool>,
    /// Stands in for the disk, under sources and zones alike.
    pub(crate) store: Option<Arc<dyn ObjectStore>>,
    pub(crate) scratch: Option<Scratch>,
}

/// A place outside the lake for some tables and for all rejects. A run with one keeps no ledger.
#[derive(Clone)]
pub(crate) struct Scratch {
    pub(crate) folder: Folder,
    pub(crate) tables: BTreeSet<String>,
    /// Rules whose errors are to quote no value, though this plan gives them no label.
    pub(crate) private: BTreeSet<String>,
}

impl Environment {
    pub fn new(directory: impl Into<PathBuf>) -> Environment {
        let (variables, now, memory, stop, store, scratch) = Default::default();
        Environment { directory: directory.into(), variables, now, memory, stop, store, scratch }
    }
}

pub(crate) struct Workspace {
    pub(crate) pipeline: Pipeline,
    /// Microseconds from 1970.
    pub(crate) now: i64,
    pub(crate) engine: Engine,
    pub(crate) stop: Stop,
    pub(crate) scratch: Option<Scratch>,
    pub(crate) copies: Copies,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: std::sync::OnceLock<crate::cluster::Cluster>,
    disk: Store,
    /// By the zone, source or sink that each belongs to.
    clouds: Mutex<HashMap<String, Store>>,
    params: Arc<BTreeMap<String, Param>>,
    positions: HashMap<String, usize>,
    pub(crate) directory: PathBuf,
    variables: BTreeMap<String, String>,
    /// The values that have been read as secrets.
    secrets: Mutex<BTreeSet<String>>,
}

impl Workspace {
    pub(crate) fn new(plan: &Plan, environment: &Environment) -> Result<Arc<Workspace>> {
        let now = match &environment.now {
            Some(text) => parse_instant(text)
                .map_err(|_| Error::usage(format!("`{text}` is not a time such as 2025-03-09T10:00:00Z")))?,
            None => clock(),
        };
        let directory = &environment.directory;
        let directory = directory.canonicalize().context(format_args!("cannot open {}", directory.display()))?;
        Workspace::at(plan.pipeline().clone(), directory, now, Engine::new(environment.memory)?, environment)
    }

    /// `directory` is absolute, and need not exist.
    pub(crate) fn at(
        pipeline: Pipeline,
        directory: PathBuf,
        now: i64,
        engine: Engine,
        environment: &Environment,
    ) -> Result<Arc<Workspace>> {
        let disk = environment.store.clone().map_or_else(Store::disk, Store::in_place_of_disk);
        engine.register(&disk);
        // With two of them linked, rustls has no default.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Ok(Arc::new(Workspace {
            now,
            engine,
            stop: Stop(Arc::clone(&environment.stop)),
            scratch: environment.scratch.clone(),
            copies: Copies::default(),
            #[cfg(feature = "cluster")]
            cluster: Default::default(),
            disk,
            clouds: Mutex::default(),
            params: Arc::new(pipeline.params.clone()),
            positions: pipeline.nodes.iter().enumerate().map(|(index, node)| (node.name.clone(), index)).collect(),
            directory,
            variables: environment.variables.clone(),
            secrets: Mutex::default(),
            pipeline,
        }))
    }

    pub(crate) fn node(&self, name: &str) -> Result<&Node> {
        let position = self.positions.get(name).ok_or_else(|| Error::new(format!("the plan has no node `{name}`")))?;
        Ok(&self.pipeline.nodes[*position])
    }

    /// The copy of a database's table lies on this machine, so a rule that reads one runs here.
    pub(crate) fn can_send(&self, node: &Node) -> bool {
        node.rule().is_some_and(|rule| !rule.inputs.iter().any(|name| self.node(name).is_ok_and(Node::is_live)))
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn cluster_for(&self, node: &Node) -> Option<&crate::cluster::Cluster> {
        self.cluster.get().filter(|_| self.can_send(node))
    }

    pub(crate) fn scope<'a>(&self, catalog: &'a dyn Catalog) -> Scope<'a> {
        Scope { catalog, params: Arc::clone(&self.params), now: Some(self.now), secrets: BTreeMap::new() }
    }

    pub(crate) fn with_bindings<T>(&self, resolve: impl FnOnce(Bindings) -> T) -> T {
        let secret = |name: &str| {
            let value = self.variables.get(name)?.clone();
            self.keep_secret(&value);
            Some(value)
        };
        resolve(Bindings { params: &self.params, secret: &secret })
    }

    /// A setting's value, passed through `check`. `setting` names it in an error.
    pub(crate) fn setting<T>(
        &self,
        setting: &str,
        text: &Text,
        check: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T> {
        let value = self.with_bindings(|bindings| text.resolve(bindings));
        value.and_then(|value| check(&value)).map_err(|cause| Error::new(format!("{setting} {cause}")))
    }

    /// Has `scrub` hide a value, such as the password in a URL.
    pub(crate) fn keep_secret(&self, value: &str) {
        // A server may quote it as JSON.
        let json = serde_json::Value::from(value).to_string();
        let json = &json[1..json.len() - 1];
        self.secrets.lock().unwrap_or_else(PoisonError::into_inner).extend([
            value.to_owned(),
            json.to_owned(),
            json.replace('/', "\\/"),
        ]);
    }

    pub(crate) fn text(&self, setting: &str, text: &Text) -> Result<String> {
        self.setting(setting, text, |value| Ok(value.to_owned()))
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.directory.join(relative)
    }

    pub(crate) fn source(&self, name: &str) -> Result<&SourceKind> {
        let source = self.pipeline.sources.get(name).map(|source| &source.kind);
        source.ok_or_else(|| Error::new(format!("the plan has no source `{name}`")))
    }

    pub(crate) fn zone(&self, name: &str) -> Result<Folder> {
        let zone = self.pipeline.zones.get(name).ok_or_else(|| Error::new(format!("the plan has no zone `{name}`")))?;
        self.folder(&format!("`{name}`"), &zone.place)
    }

    /// `owner` names its zone, source or sink.
    pub(crate) fn folder(&self, owner: &str, place: &Place) -> Result<Folder> {
        let setting = format!("the location of {owner}");
        let location = self.text(&setting, &place.location)?;
        let folder = match Location::parse(&location).map_err(|cause| Error::new(format!("{setting} {cause}")))? {
            Location::Local(path) => Folder::new(self.disk.clone(), &self.path(path))?,
            Location::Cloud(cloud) => {
                Folder { store: self.cloud(owner, place, cloud)?, path: Default::default() }.folder(cloud.path)?
            }
        };
        // Messages show a path in its tidied form.
        if let Text::Secret { .. } = place.location {
            self.keep_secret(&folder.to_string());
        }
        Ok(folder)
    }

    fn cloud(&self, owner: &str, place: &Place, location: CloudLocation) -> Result<Store> {
        let mut clouds = self.clouds.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(store) = clouds.get(owner) {
            return Ok(store.clone());
        }
        let mut options = BTreeMap::new();
        for (name, text) in &place.options {
            let value = self.text(&format!("the option '{name}' of {owner}"), text)?;
            if is_credential(name) {
                self.keep_secret(&value);
            }
            options.insert(name.clone(), value);
        }
        let access = Access { location, options, ambient: place.ambient.then_some(&self.variables) };
        let store = Store {
            objects: access.build().map_err(|cause| Error::new(format!("{owner} {cause}")))?,
            key: ObjectStoreUrl::parse(format!("store://{}", fingerprint(&owner)))?,
            root: location.root.into(),
        };
        self.engine.register(&store);
        Ok(clouds.entry(owner.to_owned()).or_insert(store).clone())
    }

    /// Where a stream or a rule keeps its data.
    pub(crate) fn home(&self, node: &Node) -> Result<Folder> {
        if let Some(scratch) = self.scratch.as_ref().filter(|scratch| scratch.tables.contains(&node.name)) {
            return scratch.folder.folder(&node.name);
        }
        match (&node.kind, node.name_parts()) {
            (NodeKind::Stream(stream), (source, name)) => self.zone(&stream.zone)?.folder(&format!("{source}/{name}")),
            (_, (zone, name)) => self.zone(zone)?.folder(name),
        }
    }

    /// Params and secrets can give two zones one location, which the compiler cannot see.
    pub(crate) fn check_homes(&self) -> Result<()> {
        let stored = self.pipeline.nodes.iter().filter(|node| node.is_stored());
        let mut homes: Vec<_> =
            stored.filter_map(|node| Some((format!("{}/", self.home(node).ok()?), &node.name))).collect();
        homes.sort();
        match homes.array_windows().find(|[(outer, _), (inner, _)]| inner.starts_with(outer)) {
            Some([(folder, first), (_, second)]) => Err(Error::new(format!(
                "`{first}` and `{second}` would both be stored in {folder}; give their zones separate locations"
            ))),
            None => Ok(()),
        }
    }

    /// Makes a text fit to be shown or stored: without secrets, and with paths as the project spells them.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let secrets = self.secrets.lock().unwrap_or_else(PoisonError::into_inner);
        let mut forms: Vec<&str> = secrets.iter().map(String::as_str).filter(|secret| secret.len() > 1).collect();
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        let hidden = forms.iter().fold(text.to_owned(), |text, form| hide(&text, form));
        match self.directory.parent() {
            Some(_) => hidden.replace(&format!("{}{}", self.directory.display(), std::path::MAIN_SEPARATOR), ""),
            None => hidden,
        }
    }

    /// As `scrub`, and without the labelled values that a path of the node's files may hold.
    pub(crate) fn shown(&self, node: &Node, text: &str) -> String {
        self.scrub(&self.pipeline.without_labelled_folders(node, text))
    }

    /// Runs `work` to its end on threads with room for deep plans.
    pub(crate) fn block_on<T: Send>(&self, work: impl Future<Output = Result<T>> + Send) -> Result<T> {
        // The caller may be async code, on whose thread no runtime may be entered or shut down.
        let run = || {
            let runtime = threads()?;
            let result = runtime.block_on(work);
            // Waiting lets cancelled writers remove their unfinished files.
            runtime.shutdown_timeout(std::time::Duration::from_secs(5));
            result
        };
        let result = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(elt_compiler::STACK_SIZE).spawn_scoped(scope, run);
            thread.context("cannot start a thread")?.join().unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
        });
        // A node's errors are in its report. These are of commands such as `query`, whose user may read the rows.
        result.map_err(|error| error.showing_values().map(|message| self.scrub(message)))
    }
}

pub(crate) fn threads() -> Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.enable_all().thread_stack_size(elt_compiler::STACK_SIZE / 4).build().context("cannot start threads")
}

/// A short secret is hidden only as a whole word, since its letters are bound to turn up in others.
fn hide(text: &str, secret: &str) -> String {
    let pieces: Vec<&str> = text.split(secret).collect();
    let joined = pieces.array_windows().map(|[before, after]| {
        let is_in_word = before.ends_with(char::is_alphanumeric) || after.starts_with(char::is_alphanumeric);
        format!("{}{after}", if secret.len() < 6 && is_in_word { secret } else { "***" })
    });
    std::iter::once(pieces[0].to_owned()).chain(joined).collect()
}

/// The wall clock in microseconds from 1970.
pub(crate) fn clock() -> i64 {
    chrono::DateTime::<chrono::Utc>::from(SystemTime::now()).timestamp_micros()
}
