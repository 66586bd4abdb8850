//! Ballista's scheduler and executor, set up for our stages.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::start_server;
use elt_io::base::{Context, Result, TemporaryFolder, cores, threads};

use super::address::SchedulerAddress;
use super::client::{SchedulerClient, WAIT_FOR_EXECUTOR};
use super::codec::StageCodec;
use super::error::ClusterError;
use super::worker::{TaskRegistry, Worker};
use crate::exec::engine::QueryMemory;
use crate::exec::environment::Environment;
use crate::exec::workspace::install_tls_provider;

const HEARTBEAT_SECONDS: u64 = 2;
/// An executor with no heartbeat for this long counts as dead, and its tasks go to other executors.
const EXECUTOR_TIMEOUT_SECONDS: u64 = 15;

pub struct Listener {
    pub bind: IpAddr,
    pub port: u16,
    /// The name by which other machines reach it.
    pub advertise: Option<String>,
}

impl Listener {
    /// The bound address as it is written in a URL.
    fn host(&self) -> String {
        if self.bind.is_ipv6() { format!("[{}]", self.bind) } else { self.bind.to_string() }
    }

    fn name(&self) -> String {
        let machine = || sysinfo::System::host_name().filter(|_| self.bind.is_unspecified());
        self.advertise.clone().or_else(machine).unwrap_or_else(|| self.host())
    }

    /// Ballista would only log that a port is taken.
    fn check(&self, port: u16, flag: &str) -> Result<SocketAddr> {
        let address = SocketAddr::new(self.bind, port);
        let bound = TcpListener::bind(address).context(format_args!("cannot listen on {address}"));
        bound
            .map(|_| address)
            .map_err(|error| error.map(|cause| format!("{cause}; choose another `{flag}` or `--bind`")))
    }
}

/// Serves until the process is ended. `ready` receives the scheduler's URL. A record of each job is kept in `history`.
pub fn serve_scheduler(listener: &Listener, history: Option<PathBuf>, ready: impl FnOnce(&str)) -> Result<()> {
    let address = listener.check(listener.port, "--port")?;
    if let Some(folder) = &history {
        std::fs::create_dir_all(folder).context(format_args!("cannot make {}", folder.display()))?;
    }
    let config = SchedulerConfig {
        bind_host: listener.host(),
        bind_port: listener.port,
        external_host: listener.name(),
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: EXECUTOR_TIMEOUT_SECONDS,
        expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
        // Longer than a run waits, so that the user gets the run's error and not Ballista's.
        no_executors_grace_period_seconds: 2 * WAIT_FOR_EXECUTOR.as_secs(),
        // No run reads the rows between stages once its job has ended.
        finished_job_data_clean_up_interval_seconds: 1,
        override_physical_codec: Some(Arc::new(StageCodec::default())),
        event_log_dir: history.map(|folder| folder.display().to_string()),
        ..SchedulerConfig::default()
    };
    ready(&SchedulerAddress { host: listener.name(), port: listener.port }.to_string());
    threads()?.block_on(async {
        let cluster = BallistaCluster::new_from_config(&config).await.context("cannot start the scheduler")?;
        start_server(cluster, address, Arc::new(config)).await.context("the scheduler has stopped")
    })
}

pub struct Executor {
    pub scheduler: String,
    /// Where other executors fetch its rows.
    pub listener: Listener,
    /// Where the scheduler sends it tasks.
    pub grpc_port: u16,
    /// How many tasks it runs at once. By default, one for each core.
    pub tasks: Option<usize>,
}

impl Executor {
    /// Serves until the process is asked to end. `ready` is called once the scheduler has answered.
    pub(crate) fn serve(&self, environment: &Environment, tasks: TaskRegistry, ready: impl FnOnce()) -> Result<()> {
        let (scheduler, listener) = (SchedulerAddress::parse(&self.scheduler)?, &self.listener);
        if listener.port == self.grpc_port {
            return Err(ClusterError::SamePorts.into());
        }
        listener.check(listener.port, "--port").and(listener.check(self.grpc_port, "--grpc-port"))?;
        install_tls_provider();
        // Heartbeats have threads of their own, so that no amount of work holds them up.
        let (serving, working, memory) = (threads()?, threads()?, QueryMemory::new(environment.memory));
        let folder = TemporaryFolder::new().context("cannot make a temporary folder")?;
        let exchange_memory = (memory.limit as u64 / 4).max(64 << 20);
        let worker = Worker { environment: environment.clone(), tasks, memory, threads: working.handle().clone() };
        let config = ExecutorProcessConfig {
            bind_host: listener.host(),
            external_host: Some(listener.name()),
            port: listener.port,
            grpc_port: self.grpc_port,
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            vcores: self.tasks.unwrap_or_else(cores),
            work_dir: Some(folder.path().display().to_string()),
            executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
            memory_pool_size: Some(exchange_memory),
            override_physical_codec: Some(Arc::new(StageCodec {
                worker: Some(Arc::new(worker)),
                ..StageCodec::default()
            })),
            ..ExecutorProcessConfig::default()
        };
        serving.block_on(async {
            SchedulerClient::new(scheduler)?.await_scheduler().await?;
            ready();
            start_executor_process(Arc::new(config))
                .await
                .context("the executor cannot join its scheduler, which must reach it at `--advertise`")
        })
    }
}
