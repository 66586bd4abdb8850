//! Reads the command line, calls the libraries and shows what they return. No pipeline logic lives here.

#[cfg(feature = "runtime")]
mod allocator;
mod annotation;
mod arguments;
#[cfg(feature = "runtime")]
mod branch;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
#[cfg(feature = "runtime")]
mod compare;
mod diagnostics;
mod diff;
mod docs;
#[cfg(feature = "runtime")]
mod erase;
mod explain;
mod fmt;
mod git;
mod github;
#[cfg(feature = "runtime")]
mod grid;
mod import;
#[cfg(feature = "runtime")]
mod infer;
mod init;
mod lineage;
#[cfg(feature = "runtime")]
mod log;
mod lsp;
#[cfg(feature = "runtime")]
mod maintain;
mod markdown;
#[cfg(feature = "runtime")]
mod progress;
mod project;
#[cfg(feature = "runtime")]
mod query;
#[cfg(feature = "runtime")]
mod run;
mod sarif;
#[cfg(feature = "runtime")]
mod signals;
#[cfg(feature = "runtime")]
mod status;
#[cfg(feature = "runtime")]
mod test;
#[cfg(feature = "runtime")]
mod test_sql;
#[cfg(feature = "runtime")]
mod verify;
#[cfg(feature = "runtime")]
mod why;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use project::Project;

enum Failure {
    /// The pipeline is wrong, or a node failed.
    Pipeline(String),
    /// As `Pipeline`, with the cause shown already.
    Reported,
    /// The call is wrong.
    Usage(String),
    /// This signal ended the work.
    #[cfg(feature = "runtime")]
    Stopped(u8),
}

type Outcome<T = ()> = Result<T, Failure>;

#[cfg(feature = "runtime")]
impl From<elt::Error> for Failure {
    fn from(error: elt::Error) -> Failure {
        if error.is_usage() { Failure::Usage(error.to_string()) } else { Failure::Pipeline(error.to_string()) }
    }
}

pub(crate) fn main() -> ExitCode {
    let (message, status) = match perform(Arguments::parse()) {
        Ok(()) => (None, 0),
        Err(Failure::Reported) => (None, 1),
        Err(Failure::Pipeline(message)) => (Some(message), 1),
        Err(Failure::Usage(message)) => (Some(message), 2),
        #[cfg(feature = "runtime")]
        Err(Failure::Stopped(signal)) => (
            Some("interrupted; what was committed stays, and running again continues from there".to_owned()),
            128 + signal,
        ),
    };
    if let Some(message) = message {
        tell_error(&format!("error: {message}"));
    }
    ExitCode::from(status)
}

fn perform(arguments: Arguments) -> Outcome {
    #[cfg(feature = "runtime")]
    log::start(&arguments.log, arguments.command.kind())?;
    let project = Project::new(arguments.directory, arguments.env, arguments.params);
    #[cfg(feature = "runtime")]
    let project = project.on_branch(arguments.branch);
    match arguments.command {
        Command::Init { target } => init::init(&project.directory, target.as_deref()),
        Command::Import(arguments) => import::import(&project, &arguments),
        #[cfg(feature = "runtime")]
        Command::Infer { subject, tables } => infer::infer(&project, &subject, tables.as_deref()),
        Command::Check { deny, format } => check::check(&project, deny, format),
        Command::Explain { code: Some(code), .. } => explain::explain_code(&code),
        Command::Explain { code: None, selectors, format } => explain::explain(&project, &selectors, format),
        Command::Diff(arguments) => diff::diff(&project, &arguments),
        #[cfg(feature = "runtime")]
        Command::Test { selectors, now } => test::test(&project, &selectors, now),
        Command::Fmt { check } => fmt::format(&project, check),
        Command::Lsp { .. } => lsp::serve(&project),
        Command::Compile { output } => deliver(&project, output, &project.plan()?.to_json()),
        #[cfg(feature = "runtime")]
        Command::Run(arguments) => run::run(&project, arguments, None),
        #[cfg(feature = "runtime")]
        Command::Reload { stream, from, to, discarded, now, format } => run::run(
            &project,
            arguments::RunArguments { selectors: vec![stream], from, to, now, format, ..Default::default() },
            Some(run::Reload { discarded }),
        ),
        #[cfg(feature = "runtime")]
        Command::Branch(command) => branch::branch(&project, command),
        #[cfg(feature = "runtime")]
        Command::Status { selectors, now, format } => status::status(&project, &selectors, now, format),
        #[cfg(feature = "runtime")]
        Command::Discard { stream, batch } => maintain::discard(&project, &stream, batch),
        #[cfg(feature = "runtime")]
        Command::Erase(arguments) => erase::erase(&project, arguments),
        #[cfg(feature = "runtime")]
        Command::Release { source, all } => maintain::release(&project, &source, all),
        #[cfg(feature = "runtime")]
        Command::Maintain { selectors, retain, format } => maintain::maintain(&project, &selectors, retain, format),
        #[cfg(feature = "runtime")]
        Command::Verify { selectors, format } => verify::verify(&project, &selectors, format),
        #[cfg(feature = "runtime")]
        Command::Query { sql, at, format } => query::query(&project, sql.as_deref(), at.as_deref(), format),
        #[cfg(feature = "runtime")]
        Command::Compare(arguments) => compare::compare(&project, &arguments),
        #[cfg(feature = "runtime")]
        Command::Why(arguments) => why::why(&project, &arguments),
        #[cfg(feature = "runtime")]
        Command::TestSql => test_sql::run(&project),
        Command::Lineage { node, format } => lineage::lineage(&project, node.as_deref(), format),
        Command::Docs { output } => deliver(&project, output, &docs::page(&project)?),
        #[cfg(feature = "cluster")]
        Command::Cluster(process) => cluster::serve(&project, process),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "elt", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

/// The runtime reports a panic in a library as an error. Rust's own report is shown only to those who ask for it.
#[cfg(feature = "runtime")]
fn hide_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// A result, in the file that `-o` names or else on standard output.
fn deliver(project: &Project, output: Option<PathBuf>, text: &str) -> Outcome {
    let Some(file) = output else { return print(text) };
    std::fs::write(project.directory.join(&file), text)
        .map_err(|error| Failure::Pipeline(format!("cannot write {}: {error}", file.display())))
}

/// A result, on standard output.
fn print(text: &str) -> Outcome {
    written(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()))
}

fn print_json(value: &impl serde::Serialize) -> Outcome {
    print(&(serde_json::to_string_pretty(value).unwrap_or_default() + "\n"))
}

/// A reader such as `head` may leave early, and that is no failure.
fn written(result: io::Result<()>) -> Outcome {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Pipeline(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// A line of progress or a warning, on standard error.
fn tell(line: &str) {
    write_message(&printable_lines(line), false);
}

/// An error, on standard error.
fn tell_error(line: &str) {
    write_message(&printable_lines(line), true);
}

/// `text` must be safe for a terminal.
#[cfg_attr(not(feature = "runtime"), expect(unused_variables))]
fn write_message(text: &str, is_error: bool) {
    #[cfg(feature = "runtime")]
    if log::takes_message(text, is_error) {
        return;
    }
    let _ = writeln!(io::stderr(), "{text}");
}

fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Text from data must not steer the terminal.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() { safe.extend(character.escape_debug()) } else { safe.push(character) }
    }
    safe
}
