//! Fault injection: each write of a run fails in turn, in three ways. No reader may see half a batch, and the next run
//! must repair the lake.

mod branch;
mod erase;
mod iceberg;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use elt_compiler::{Plan, SourceFile};
use elt_io::base::Value;
use elt_io::lake::table::Table;
use elt_io::storage::Folder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{maintain, query};
use crate::exec::environment::Environment;
use crate::exec::workspace::Workspace;
use crate::{QueryOutput, RunOptions, run};

const PIPELINE: &str = "
zone bronze: raw { location = 'raw' }
zone silver: trusted { location = 'trusted' }
zone gold: curated { location = 'curated' }
source drop: files { location = 'in' }
stream drop.events -> bronze {
  path = '*.csv'
  format csv
  load files
  retry 2 every 1ms
  rejects { limit = 1 }
  columns { id: int64, day: date, amount: int64, version: int32, gone: bool }
}
l1 silver.log {
  from drop.events
  retry 2 every 1ms
}
l1 silver.latest {
  from drop.events
  merge by id latest version { delete_when = gone }
  retry 2 every 1ms
}
l1 silver.versions {
  from drop.events
  history by id at version { track = [amount] }
  retry 2 every 1ms
}
l2 gold.daily {
  sql { select day, sum(amount) as amount from silver.latest group by day }
  slice by day on silver.latest.day { parallel = 2 }
  retry 2 every 1ms
}
l2 gold.totals {
  sql { select day, sum(amount) as total from silver.latest group by day union all select day, id from silver.latest }
  refresh = incremental
  retry 2 every 1ms
}
l2 gold.largest {
  sql { select max(total) as total from gold.totals }
  retry 2 every 1ms
}
l2 gold.doubled {
  from gold.largest
  derive total = 2 * total
  refresh = incremental
  retry 2 every 1ms
}
";
const TABLES: [&str; 8] = [
    "drop.events",
    "silver.log",
    "silver.latest",
    "silver.versions",
    "gold.daily",
    "gold.totals",
    "gold.largest",
    "gold.doubled",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum InjectedFault {
    Before,
    /// The write lands, and its answer is lost.
    After,
    /// The write lands, and the process does nothing more.
    Crash,
    /// As `Before`, but the error is transient.
    Timeout,
}

#[derive(Debug)]
struct FaultyStore {
    inner: InMemory,
    /// The number of the write that fails, from 0, and how it fails.
    fault: Option<(usize, InjectedFault)>,
    writes: AtomicUsize,
    is_dead: AtomicBool,
}

impl FaultyStore {
    fn error(kind: io::ErrorKind) -> object_store::Error {
        object_store::Error::Generic { store: "faulty", source: Box::new(io::Error::from(kind)) }
    }

    fn alive(&self) -> object_store::Result<&InMemory> {
        if self.is_dead.load(Ordering::SeqCst) {
            Err(FaultyStore::error(io::ErrorKind::Other))
        } else {
            Ok(&self.inner)
        }
    }

    async fn write<T>(&self, write: impl Future<Output = object_store::Result<T>>) -> object_store::Result<T> {
        self.alive()?;
        let number = self.writes.fetch_add(1, Ordering::SeqCst);
        match self.fault.filter(|(at, _)| *at == number).map(|(_, fault)| fault) {
            None => write.await,
            Some(InjectedFault::Before) => Err(FaultyStore::error(io::ErrorKind::Other)),
            Some(InjectedFault::Timeout) => Err(FaultyStore::error(io::ErrorKind::TimedOut)),
            Some(fault) => {
                self.is_dead.store(fault == InjectedFault::Crash, Ordering::SeqCst);
                write.await.and(Err(FaultyStore::error(io::ErrorKind::Other)))
            }
        }
    }
}

#[derive(Debug)]
struct SharedStore(Arc<FaultyStore>);

impl std::fmt::Display for SharedStore {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a faulty store")
    }
}

#[async_trait]
impl ObjectStore for SharedStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> object_store::Result<PutResult> {
        self.0.write(self.0.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        unreachable!("no file here is large enough")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        self.0.alive()?.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        let store = Arc::clone(&self.0);
        let delete = move |path: Path| {
            let store = Arc::clone(&store);
            async move { store.write(store.inner.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        stream::iter([self.0.alive().map(|inner| inner.list(prefix))]).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.0.alive()?.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.0.write(self.0.inner.copy_opts(from, to, options)).await
    }
}

/// Each table's rows, sorted. `None` for one that has not been built.
type Contents = BTreeMap<&'static str, Option<Vec<String>>>;

type Work = fn(&TestLake, Option<(usize, InjectedFault)>) -> (bool, usize);

struct CollectedRows(Vec<String>);

impl QueryOutput for CollectedRows {
    fn columns(&mut self, _: &[String]) {}

    fn row(&mut self, values: &[Value]) -> ControlFlow<()> {
        self.0.push(Value::List(values.to_vec()).to_json());
        ControlFlow::Continue(())
    }
}

struct TestLake {
    plan: Plan,
    store: InMemory,
    folder: Arc<tempfile::TempDir>,
    day: usize,
}

impl TestLake {
    fn new() -> TestLake {
        TestLake {
            plan: compile(PIPELINE),
            store: InMemory::new(),
            folder: Arc::new(tempfile::tempdir().unwrap()),
            day: 10,
        }
    }

    /// A lake with a copy of this one's files.
    fn fork(&self) -> TestLake {
        TestLake { plan: self.plan.clone(), store: self.store.fork(), folder: Arc::clone(&self.folder), day: self.day }
    }

    fn environment(&self, fault: Option<(usize, InjectedFault)>) -> (Environment, Arc<FaultyStore>) {
        let (writes, is_dead) = Default::default();
        let store = Arc::new(FaultyStore { inner: self.store.clone(), fault, writes, is_dead });
        let (now, memory) = (Some(format!("2025-01-{}", self.day)), Some(1 << 30));
        (
            Environment {
                now,
                memory,
                store: Some(Arc::new(SharedStore(Arc::clone(&store)))),
                ..Environment::new(self.folder.path())
            },
            store,
        )
    }

    /// Some keys are new, and the others move to another day, stay as they are or are deleted.
    fn deliver(&mut self, random: &mut TestRng) {
        self.day += 1;
        let mut row = |id| {
            let (day, amount) = (random.random_range(1..4), random.random_range(1..3));
            format!("{id},2025-01-0{day},{amount},{},{}\n", self.day, id == 2 && self.day > 11)
        };
        let text =
            format!("id,day,amount,version,gone\n{}no row\n", (1..self.day - 6).map(&mut row).collect::<String>());
        self.add_file(text);
    }

    fn add_file(&self, text: String) {
        let folder = Folder::new(
            elt_io::storage::Store::in_place_of_disk(Arc::new(self.store.clone())),
            &self.folder.path().canonicalize().unwrap(),
        )
        .unwrap();
        let file = folder.file(&format!("in/{}.csv", self.day)).unwrap();
        futures::executor::block_on(self.store.put(&file.path, text.into())).unwrap();
    }

    /// Returns whether it succeeded, and how many writes it made.
    fn run(&self, fault: Option<(usize, InjectedFault)>) -> (bool, usize) {
        let (environment, store) = self.environment(fault);
        let report = run(&self.plan, &environment, &RunOptions::default(), |_| {}).unwrap();
        assert!(fault.is_some() || report.succeeded(), "{report:#?}");
        (report.succeeded(), store.writes.load(Ordering::SeqCst))
    }

    fn maintain(&self, fault: Option<(usize, InjectedFault)>) -> (bool, usize) {
        let (environment, store) = self.environment(fault);
        let reports = maintain(&self.plan, &environment, &[], Duration::ZERO).unwrap();
        (reports.iter().all(|report| report.error.is_none()), store.writes.load(Ordering::SeqCst))
    }

    fn rows(&self, sql: &str) -> Vec<String> {
        let mut rows = CollectedRows(Vec::new());
        query(&self.plan, &self.environment(None).0, sql, &mut rows).unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows.0.sort();
        rows.0
    }

    fn contents(&self) -> Contents {
        let workspace = Workspace::new(&self.plan, &self.environment(None).0).unwrap();
        let exists = |name: &str| {
            let node = workspace.node(name).unwrap();
            node.rule().is_none()
                || workspace.block_on(Table::open(&workspace.catalog, node)).unwrap().current.is_some()
        };
        let rows = |table| (table, exists(table).then(|| self.rows(&format!("select * from {table}"))));
        TABLES.into_iter().map(rows).collect()
    }

    /// Injects each fault at each write of `work`, on copies of the lake, and runs `work` on this lake without a fault.
    /// Returns the number of tries.
    fn sweep(&self, work: Work, is_one_commit: bool) -> usize {
        let (start, before) = (self.fork(), self.contents());
        let (_, writes) = work(self, None);
        let after = self.contents();
        let faults: Vec<_> = (0..writes)
            .flat_map(|at| [InjectedFault::Before, InjectedFault::After, InjectedFault::Crash].map(|fault| (at, fault)))
            .collect();
        let attempt = |&fault: &(usize, InjectedFault)| {
            let lake = start.fork();
            let (succeeded, _) = work(&lake, Some(fault));
            for (table, seen) in lake.contents() {
                // A slice is one row of that table.
                let slices = |contents: &Option<Vec<String>>| BTreeSet::from_iter(contents.iter().flatten().cloned());
                let (old, new) = (slices(&before[table]), slices(&after[table]));
                let is_sliced = table == "gold.daily";
                let days: BTreeSet<&str> = seen.iter().flatten().filter(|_| is_sliced).map(|row| &row[..12]).collect();
                let is_mix_of_slices = is_sliced
                    && !is_one_commit
                    && slices(&seen).is_subset(&(&old | &new))
                    && days.len() == seen.iter().flatten().count()
                    && old.iter().all(|row| days.contains(&row[..12]) || new.iter().all(|new| new[..12] != row[..12]));
                let is_whole = seen == after[table] || !succeeded && (seen == before[table] || is_mix_of_slices);
                assert!(is_whole, "{fault:?} left {table} with {seen:#?}");
            }
            lake.run(None);
            assert_eq!(lake.contents(), after, "after {fault:?}");
        };
        std::thread::scope(|scope| {
            for share in faults.chunks(faults.len().div_ceil(elt_io::base::cores())) {
                scope.spawn(|| share.iter().for_each(attempt));
            }
        });
        faults.len()
    }
}

fn compile(text: &str) -> Plan {
    let compilation = elt_compiler::compile(&[SourceFile::new("main.elt", text)]);
    compilation.plan.unwrap_or_else(|| panic!("{:#?}", compilation.diagnostics))
}

#[test]
fn every_write_may_fail() {
    let (mut lake, mut random) = (TestLake::new(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let mut points = 0;
    for _ in 0..2 {
        lake.deliver(&mut random);
        points += lake.sweep(TestLake::run, false);
    }
    lake.plan = compile(&PIPELINE.replace("sum(amount)", "sum(2 * amount)"));
    points += lake.sweep(TestLake::run, true);
    points += lake.sweep(TestLake::maintain, true);
    let manual = include_str!("../../../docs/storage.md");
    assert!(manual.contains(&format!("{points} fault points")), "the manual must say that there are {points}");
}

#[test]
fn a_transient_error_is_retried_and_each_attempt_is_in_the_ledger() {
    let mut start = TestLake::new();
    start.deliver(&mut TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let clean = start.fork();
    let (_, writes) = clean.run(None);
    for at in 0..writes {
        let lake = start.fork();
        assert!(lake.run(Some((at, InjectedFault::Timeout))).0, "at write {at}");
        let last_run = "run_id = (select max(run_id) from elt.instances)";
        let retried = format!(
            "select attempt, status from elt.instances where {last_run} and (attempt > 1 or status <> 'succeeded')"
        );
        assert_eq!(lake.rows(&retried), [r#"[1, "failed"]"#, r#"[2, "succeeded"]"#], "at write {at}");
        assert_eq!(lake.rows("select * from gold.daily"), clean.rows("select * from gold.daily"));
    }
    let lake = start.fork();
    assert!(!lake.run(Some((0, InjectedFault::Before))).0, "an error that is not transient is not retried");
}
