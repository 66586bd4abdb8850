//! `elt cluster`: the processes behind `run --cluster`.

use std::net::IpAddr;
use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use elt_runtime::internal::{Executor, Listener, serve_executor, serve_scheduler};

use super::arguments::size;
use super::project::Project;
use super::{Outcome, tell};

#[derive(Subcommand)]
pub(super) enum Process {
    /// Hand out the tasks of runs to executors
    Scheduler {
        /// The port for runs and executors
        #[arg(long, value_name = "N", default_value = "50050")]
        port: NonZero<u16>,
        #[command(flatten)]
        network: Network,
        /// Keep a record of each job, with its tasks and who did them, in this folder
        #[arg(long, value_name = "DIR")]
        history: Option<PathBuf>,
    },
    /// Do the rules' work, with the secrets of this process's own environment
    Executor {
        /// The scheduler to join, such as http://127.0.0.1:50050
        #[arg(long, value_name = "URL")]
        scheduler: String,
        /// The port on which other executors fetch rows
        #[arg(long, value_name = "N", default_value = "50051")]
        port: NonZero<u16>,
        /// The port on which the scheduler sends tasks
        #[arg(long, value_name = "N", default_value = "50052")]
        grpc_port: NonZero<u16>,
        #[command(flatten)]
        network: Network,
        /// How many tasks to take at once [default: one for each core]
        #[arg(long, value_name = "N")]
        tasks: Option<NonZero<u16>>,
        /// What its queries may hold together before they spill to disk [default: half of the machine's]
        #[arg(long, value_name = "SIZE", value_parser = size)]
        memory: Option<usize>,
    },
}

#[derive(Args)]
pub(super) struct Network {
    /// The address to listen on. There is no login or TLS, so use only a private network
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The name by which the other processes reach this one [default: the address, or for 0.0.0.0 the host's name]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
}

impl Network {
    fn listener(self, port: NonZero<u16>) -> Listener {
        if !self.bind.is_loopback() {
            tell(
                "warning: whoever reaches this process can read and write what it can, so keep it on a private network",
            );
        }
        Listener { bind: self.bind, port: port.get(), advertise: self.advertise }
    }
}

pub(super) fn serve(project: &Project, process: Process) -> Outcome {
    Ok(match process {
        Process::Scheduler { port, network, history } => {
            let history = history.map(|folder| project.directory.join(folder));
            serve_scheduler(&network.listener(port), history, |url| tell(&format!("The scheduler listens at {url}")))
        }
        Process::Executor { scheduler, port, grpc_port, network, tasks, memory } => {
            super::allocator::fit_to(memory);
            let mut environment = project.environment();
            environment.memory = memory;
            let (listener, tasks) = (network.listener(port), tasks.map(|tasks| tasks.get().into()));
            let executor = Executor { scheduler, listener, grpc_port: grpc_port.get(), tasks };
            serve_executor(&executor, &environment, || tell(&format!("The executor joins {}", executor.scheduler)))
        }
    }?)
}
