//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

/// The end of a command's help.
macro_rules! examples {
    ($($line:literal),+) => {
        concat!("Examples:" $(, "\n  elt ", $line)+)
    };
}

/// Compiles and runs typed data pipelines
#[derive(Parser)]
#[command(name = "elt", version)]
#[command(after_help = "To start:\n  elt init cafe\n  elt -C cafe run\n\n`elt COMMAND --help` has examples.")]
pub(super) struct Arguments {
    /// The project's folder, from which all relative paths start
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".", display_order = 100)]
    pub(super) directory: PathBuf,

    /// Set a param; wins over ELT_PARAM_NAME and --env
    #[arg(long = "param", global = true, value_name = "NAME=VALUE", value_parser = assignment, display_order = 101)]
    pub(super) params: Vec<(String, String)>,

    /// Take params from this `env` declaration
    #[arg(long, global = true, value_name = "NAME", display_order = 102)]
    pub(super) env: Option<String>,

    /// Work on this branch, and change nothing of production's; wins over ELT_BRANCH
    #[cfg(feature = "runtime")]
    #[arg(long, global = true, value_name = "NAME", display_order = 103)]
    pub(super) branch: Option<String>,

    #[cfg(feature = "runtime")]
    #[command(flatten)]
    pub(super) log: super::log::LogArguments,

    #[command(subcommand)]
    pub(super) command: Command,
}

#[cfg(feature = "runtime")]
impl Command {
    pub(super) fn kind(&self) -> super::log::CommandKind {
        match self {
            #[cfg(feature = "cluster")]
            Command::Cluster(_) => super::log::CommandKind::Server,
            Command::Query { .. } | Command::Why(_) => super::log::CommandKind::Query,
            _ => super::log::CommandKind::Other,
        }
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a small project that runs as it is
    #[command(after_help = examples!("init cafe"))]
    Init {
        /// Where to create it [default: the project's folder]
        #[arg(id = "target", value_name = "DIR")]
        target: Option<PathBuf>,
    },
    /// Write a project from a dbt project
    #[command(after_help = examples!("import dbt shop -o shop-elt", "import dbt shop -o shop-elt --format json"))]
    Import(super::import::ImportArguments),
    /// Print `stream` declarations to start from, for a file or for a database's tables
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("infer exports/orders.csv", "infer erp 'sales.*'"))]
    Infer {
        /// A file's path, or the name of a source
        #[arg(value_name = "FILE | SOURCE")]
        subject: String,
        /// The source's tables, such as 'sales.*'
        #[arg(value_name = "TABLE_GLOB")]
        tables: Option<String>,
    },
    /// Report every error, with no data or secrets
    #[command(after_help = examples!("check", "check --deny warnings", "check --env prod --format github"))]
    Check {
        /// Fail on these too, as a pull request should
        #[arg(long, value_enum)]
        deny: Option<super::check::Denied>,
        #[arg(long, value_enum, default_value = "human")]
        format: super::check::CheckFormat,
    },
    /// Say how each table is kept up to date, and what forces a rebuild, or what an error or a warning means
    #[command(after_help = examples!("explain", "explain -s 'gold.*' --format json", "explain not-in-null"))]
    Explain {
        /// Show a wrong and a right example for this code of an error or a warning
        #[arg(conflicts_with_all = ["selectors", "format"])]
        code: Option<String>,
        /// Explain only these rules, as `run` selects them
        #[arg(short, long = "select", value_name = "SELECTOR")]
        selectors: Vec<String>,
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Say what changed since a git commit, what will rebuild, and what breaks
    #[command(after_help = examples!(
        "diff --base main",
        "diff --base origin/main --format markdown --fail-on breaking",
        "diff --base HEAD --data",
        "diff --data --branch fix/late-orders"
    ))]
    Diff(super::diff::DiffArguments),
    /// Run the project's `test` blocks in memory, with no data or secrets
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("test", "test -s silver.orders"))]
    Test {
        /// Run only the tests for these rules, as `run` selects them
        #[arg(short, long = "select", value_name = "SELECTOR")]
        selectors: Vec<String>,
        /// The logical time, for now() and for load times, such as 2025-03-09T10:00:00Z
        #[arg(long, value_name = "TIME")]
        now: Option<String>,
    },
    /// Lay the project's files out in the standard way
    #[command(after_help = examples!("fmt", "fmt --check"))]
    Fmt {
        /// Change nothing, and fail if a file would change
        #[arg(long)]
        check: bool,
    },
    /// Serve an editor by the Language Server Protocol, on standard input and output
    #[command(after_help = examples!("-C pipelines/shop lsp"))]
    Lsp {
        /// Some editors pass this, and it changes nothing
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Print the plan as JSON
    #[command(after_help = examples!("compile -o plan.json"))]
    Compile {
        /// Write it to this file instead
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Bring tables up to date
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!(
        "run",
        "run --dry-run",
        "run --every 10s",
        "run -s +gold.daily_sales --env prod",
        "run --exclude tag:slow --no-publish",
        "run -s gold.hourly --from 2025-03-01 --to 2025-04-01",
        "run --branch fix/late-orders",
        "run --adopt fix/late-orders",
        "run --plan plan.json --format json"
    ))]
    Run(RunArguments),
    /// List or remove the branches that `run --branch` has made
    #[cfg(feature = "runtime")]
    #[command(subcommand)]
    #[command(after_help = examples!("branch list", "branch drop fix/late-orders"))]
    Branch(super::branch::BranchCommand),
    /// Say for each node whether it is fresh or stale, why, and what is missing
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("status", "status -s 'gold.*' --format json"))]
    Status {
        /// Show only these nodes, as `run` selects them
        #[arg(short, long = "select", value_name = "SELECTOR")]
        selectors: Vec<String>,
        /// The logical time, such as 2025-03-09T10:00:00Z
        #[arg(long, value_name = "TIME")]
        now: Option<String>,
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Read a stream's source again, and land what raw lacks
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("reload erp.orders --from 2025-03-01 --to 2025-04-01", "reload drop.sales --discarded"))]
    Reload {
        stream: String,
        /// Read from this value of the watermark column on [default: its `start`]
        #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
        from: Option<String>,
        /// Read only what is before this value
        #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
        to: Option<String>,
        /// Land the content of discarded batches again too
        #[arg(long)]
        discarded: bool,
        /// The load time, such as 2025-03-09T10:00:00Z
        #[arg(long, value_name = "TIME")]
        now: Option<String>,
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Withdraw a bad batch; the next run repairs what is downstream
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("discard erp.orders 12"))]
    Discard {
        stream: String,
        /// Its number, from 1, as in `_batch` and elt.instances
        batch: u64,
    },
    /// Remove the rows that have a value from a stream, and from all that is built from it
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!(
        "erase drop.people --column email --value a@example.com",
        "erase drop.people --column id --values-from ids.txt --yes"
    ))]
    Erase(EraseArguments),
    /// Make a PostgreSQL source stop keeping its log for streams that are gone
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("release erp", "release erp --all"))]
    Release {
        source: String,
        /// Drop the slot even if streams still use it; their next run copies the tables again
        #[arg(long)]
        all: bool,
    },
    /// Join small files, write checkpoints, and remove files that no recent version needs
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("maintain", "maintain -s 'silver.*' --retain 30d"))]
    Maintain {
        /// Look after only these nodes, as `run` selects them
        #[arg(short, long = "select", value_name = "SELECTOR")]
        selectors: Vec<String>,
        /// How long a replaced version stays readable; keep it above the longest run or query
        #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration)]
        retain: std::time::Duration,
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Check every stored file, and name each damaged one with the way out
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!("verify", "verify -s 'silver.*' --format json"))]
    Verify {
        /// Check only these nodes, as `run` selects them
        #[arg(short, long = "select", value_name = "SELECTOR")]
        selectors: Vec<String>,
        #[arg(long, value_enum, default_value = "human")]
        format: ReportFormat,
    },
    /// Run read-only SQL over tables, streams, externals, elt.instances and elt.rejects
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!(
        "query 'select * from silver.orders limit 10'",
        "query 'select file, line, reason from elt.rejects' --format csv",
        "query 'describe silver.orders'",
        "query < report.sql",
        "query"
    ))]
    Query {
        /// One `select`, `explain`, `describe` or `show tables` [default: standard input, or a prompt on a terminal]
        #[arg(allow_hyphen_values = true)]
        sql: Option<String>,
        /// Read each table as it was at this time, such as 2025-03-09T10:00:00Z
        #[arg(long, value_name = "TIME")]
        at: Option<String>,
        #[arg(long, value_enum, default_value = "table")]
        format: QueryFormat,
    },
    /// Show the rows that differ between two tables or externals
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!(
        "compare gold.orders warehouse.orders",
        "compare gold.orders warehouse.orders --key order_id --format json"
    ))]
    Compare(super::compare::CompareArguments),
    /// Trace rows to the lines of their files, or say what became of source rows
    #[cfg(feature = "runtime")]
    #[command(after_help = examples!(
        "why gold.spend --where \"email = 'a@example.com'\"",
        "why shop.orders --where 'person = 1' --to silver.orders --format json"
    ))]
    Why(super::why::WhyArguments),
    #[cfg(feature = "runtime")]
    #[command(hide = true)]
    TestSql,
    /// Show which node reads which, or where a column comes from and what uses it
    #[command(after_help = examples!("lineage --format mermaid", "lineage gold.daily_sales.revenue"))]
    Lineage {
        /// Show only what is upstream and downstream of this
        #[arg(value_name = "NODE[.COLUMN]")]
        node: Option<String>,
        #[arg(long, value_enum, default_value = "text")]
        format: LineageFormat,
    },
    /// Print one HTML page that works offline: the graph, the columns and the runs
    #[command(after_help = examples!("docs -o pipeline.html"))]
    Docs {
        /// Write it to this file instead
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Start a process for `run --cluster`
    #[cfg(feature = "cluster")]
    #[command(subcommand)]
    #[command(after_help = examples!(
        "cluster scheduler --port 50050",
        "cluster executor --scheduler http://127.0.0.1:50050",
        "run --cluster http://127.0.0.1:50050"
    ))]
    Cluster(super::cluster::Process),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples!(
        "completions bash > ~/.local/share/bash-completion/completions/elt",
        "completions fish > ~/.config/fish/completions/elt.fish"
    ))]
    Completions { shell: clap_complete::Shell },
}

#[cfg(feature = "runtime")]
#[derive(clap::Args)]
pub(super) struct EraseArguments {
    pub(super) stream: String,
    /// The stream's column that has the values
    #[arg(long, value_name = "COLUMN")]
    pub(super) column: String,
    /// Erase the rows with this value; repeat it for several
    #[arg(long = "value", value_name = "VALUE", allow_hyphen_values = true, required_unless_present = "values_from")]
    pub(super) values: Vec<String>,
    /// Take one value from each line of this file, or of standard input for `-`
    #[arg(long, value_name = "FILE")]
    pub(super) values_from: Option<PathBuf>,
    /// Erase, which cannot be undone [default: only say what would be removed]
    #[arg(long)]
    pub(super) yes: bool,
    /// Let a snapshot or a history in which the rows cannot be found lose all its past
    #[arg(long)]
    pub(super) discard_history: bool,
    /// The logical time of the rebuilds, such as 2025-03-09T10:00:00Z
    #[arg(long, value_name = "TIME")]
    pub(super) now: Option<String>,
    #[arg(long, value_enum, default_value = "human")]
    pub(super) format: ReportFormat,
}

#[cfg(feature = "runtime")]
#[derive(Default, clap::Args)]
pub(super) struct RunArguments {
    /// Run only these: a node, a glob (silver.*), tag:NAME, +node (with upstream) or node+ (with downstream)
    #[arg(short, long = "select", value_name = "SELECTOR")]
    pub(super) selectors: Vec<String>,
    /// Leave these nodes out, given as for --select
    #[arg(long, value_name = "SELECTOR")]
    pub(super) exclude: Vec<String>,
    /// Build the tables, and send nothing to a sink
    #[arg(long)]
    pub(super) no_publish: bool,
    /// Run a plan that `elt compile` wrote, in place of the project's files
    #[arg(long, value_name = "FILE")]
    pub(super) plan: Option<PathBuf>,
    /// Repeat the run at this interval until it is stopped, such as 10s
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    #[arg(conflicts_with_all = ["dry_run", "rebuild", "discard_history", "discard_column", "discard_future", "from", "to", "now"])]
    pub(super) every: Option<std::time::Duration>,
    /// Say what would run and why, and write nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Rebuild the selected tables even if they are up to date
    #[arg(long)]
    pub(super) rebuild: bool,
    /// Take over the tables that this branch has built, in place of building them again
    #[arg(long, value_name = "BRANCH", conflicts_with_all = ["rebuild", "every"])]
    pub(super) adopt: Option<String>,
    /// Let a snapshot, or a history over a table, lose its past where an edit or --rebuild needs that
    #[arg(long)]
    pub(super) discard_history: bool,
    /// Let such a table lose the past values of this column, which its rule no longer has
    #[arg(long, value_name = "COLUMN")]
    pub(super) discard_column: Vec<String>,
    /// Let such a table lose what it recorded at later times than this run's, as after a run with a wrong clock
    #[arg(long)]
    pub(super) discard_future: bool,
    /// Redo the slices from this date or time on
    #[arg(long, value_name = "TIME")]
    pub(super) from: Option<String>,
    /// Redo the slices before this date or time
    #[arg(long, value_name = "TIME")]
    pub(super) to: Option<String>,
    /// The logical time, for now() and for load times, such as 2025-03-09T10:00:00Z
    #[arg(long, value_name = "TIME")]
    pub(super) now: Option<String>,
    /// The memory to use, such as 2GiB, apart from a fixed allowance [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub(super) memory: Option<usize>,
    /// Have the executors of this scheduler do the rules' work, such as http://127.0.0.1:50050
    #[arg(long, value_name = "URL")]
    pub(super) cluster: Option<String>,
    #[arg(long, value_enum, default_value = "human")]
    pub(super) format: ReportFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum ReportFormat {
    #[default]
    #[value(alias = "text")]
    Human,
    Json,
}

#[cfg(feature = "runtime")]
#[derive(Clone, Copy, ValueEnum)]
pub(super) enum QueryFormat {
    Table,
    Csv,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LineageFormat {
    Text,
    Json,
    Dot,
    Mermaid,
    /// A job event on each line
    Openlineage,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

#[cfg(feature = "runtime")]
fn duration(text: &str) -> Result<std::time::Duration, &'static str> {
    let length = elt_plan::parse_duration(text).ok_or("write a duration such as 12h or 7d")?;
    Ok(std::time::Duration::from_micros(length.unsigned_abs()))
}

#[cfg(feature = "runtime")]
fn interval(text: &str) -> Result<std::time::Duration, &'static str> {
    duration(text).ok().filter(|length| !length.is_zero()).ok_or("write a duration above zero, such as 10s or 5m")
}

#[cfg(feature = "runtime")]
pub(super) fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_lowercase();
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| ["", "b", "ib"].iter().any(|rest| unit == format!("{prefix}{rest}")));
    let base: f64 = if unit.len() == 2 { 1000.0 } else { 1024.0 };
    let bytes = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * base.powi(power as i32));
    bytes
        .filter(|&bytes| bytes >= 1e6)
        .map(|bytes| bytes as usize)
        .ok_or("write a size of 1MB or more, such as 512MiB or 2GiB")
}
