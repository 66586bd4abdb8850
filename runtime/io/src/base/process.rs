//! Runs a user's program as a child process, which ends with the run.
//!
//! Everything here blocks, so call it on a thread that may block:
//!
//! ```ignore
//! let mut process = Program::new(&settings, &pipeline, "python3").arguments(["fetch.py"]).start(&cancel)?;
//! let copied = std::io::copy(&mut process, &mut file);
//! // The output also ends when the program fails or is stopped, so only this says whether it is complete.
//! process.finish()?;
//! ```

use std::ffi::OsStr;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use elt_plan::Pipeline;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cancel::Cancellation;
use super::error::{Error, Result};
use super::library_errors::Context;
use super::process_error::{ProcessEnding, ProcessError, last_lines};
use super::process_group::ProcessGroup;
use super::process_secrets::secret_variables;
use super::settings::Settings;
use super::temporary::TemporaryFolder;

/// How soon a cancellation or a timeout is noticed.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A process that the program has left behind may keep its output open. After the program's own exit, this much
/// silence counts as the end of the output.
const SILENCE_AFTER_EXIT: Duration = Duration::from_secs(5);

const CHUNK_BYTES: usize = 64 << 10;

/// Much more than an error shows, so that a secret which is cut in two at the start is never shown.
const KEPT_ERROR_BYTES: usize = 256 << 10;

/// A program that has not started yet. It gets no shell, starts in the project's folder, and inherits all environment
/// variables except the project's secrets.
pub struct Program {
    command: Command,
    name: String,
    settings: Arc<Settings>,
    timeout: Option<Duration>,
    private_folder: Option<TemporaryFolder>,
}

impl Program {
    /// A `name` with a folder in it is relative to the project. Any other is looked for on `PATH`.
    pub fn new(settings: &Arc<Settings>, pipeline: &Pipeline, name: &str) -> Program {
        let has_folder = name.contains(std::path::is_separator);
        let mut command = Command::new(if has_folder { settings.path(name) } else { name.into() });
        command.current_dir(&settings.directory).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for variable in secret_variables(pipeline) {
            command.env_remove(variable);
        }
        Program { command, name: name.to_owned(), settings: Arc::clone(settings), timeout: None, private_folder: None }
    }

    /// Other users of the machine can see arguments, so none may hold a secret.
    pub fn arguments(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Program {
        self.command.args(arguments);
        self
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Program {
        self.command.env(name, value);
        self
    }

    /// The time from its start after which it is stopped.
    pub fn timeout(self, timeout: Option<Duration>) -> Program {
        Program { timeout, ..self }
    }

    /// Gives it a pipe as standard input, which is otherwise empty. See `Process::take_input`.
    pub fn with_input(mut self) -> Program {
        self.command.stdin(Stdio::piped());
        self
    }

    /// Writes a file that only this user can read, and that is removed when the process is dropped.
    pub fn private_file(&mut self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let folder = match &mut self.private_folder {
            Some(folder) => folder,
            None => self.private_folder.insert(TemporaryFolder::new().context("cannot make a temporary folder")?),
        };
        let (path, mut options) = (folder.path().join(name), std::fs::File::options());
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(&path);
        file.and_then(|mut file| io::Write::write_all(&mut file, content)).context("cannot write a temporary file")?;
        Ok(path)
    }

    pub fn start(self, cancel: &Cancellation) -> Result<Process> {
        cancel.check()?;
        let Program { mut command, name, settings, timeout, private_folder } = self;
        let mut group = ProcessGroup::new(private_folder);
        let mut child =
            group.spawn(&mut command).map_err(|cause| ProcessError::CannotStart { program: name.clone(), cause })?;
        tracing::debug!(pid = child.id(), "started a program");
        let (stdout, stderr, (sender, chunks)) = (child.stdout.take(), child.stderr.take(), sync_channel(16));
        let mut process = Process {
            name,
            settings,
            cancel: cancel.clone(),
            dropped: CancellationToken::new(),
            started: Instant::now(),
            timeout,
            child,
            group,
            chunks,
            chunk: Bytes::new(),
            errors: Arc::default(),
            error_reader: None,
            ending: None,
        };
        on_thread(stdout, move |chunk| sender.send(Bytes::copy_from_slice(chunk)).is_ok())?;
        let errors = Arc::clone(&process.errors);
        process.error_reader = Some(on_thread(stderr, move |chunk| {
            let mut kept = errors.lock().unwrap_or_else(PoisonError::into_inner);
            kept.extend_from_slice(chunk);
            if let Some(excess) = kept.len().checked_sub(2 * KEPT_ERROR_BYTES) {
                kept.drain(..excess + KEPT_ERROR_BYTES);
            }
            true
        })?);
        Ok(process)
    }
}

/// Passes what a pipe delivers to `take`, until that returns false. A read of a pipe cannot be interrupted, so it has a
/// thread of its own.
fn on_thread(
    pipe: Option<impl Read + Send + 'static>,
    mut take: impl FnMut(&[u8]) -> bool + Send + 'static,
) -> Result<JoinHandle<()>> {
    let mut pipe = pipe.ok_or_else(|| Error::bug("a program has no pipe"))?;
    let work = move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            match pipe.read(&mut buffer) {
                Ok(length @ 1..) if take(&buffer[..length]) => {}
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return,
            }
        }
    };
    std::thread::Builder::new().spawn(work).context("cannot start a thread")
}

/// A running program. Reading it reads its standard output, and dropping it stops it and all that it has started.
pub struct Process {
    name: String,
    settings: Arc<Settings>,
    cancel: Cancellation,
    dropped: CancellationToken,
    started: Instant,
    timeout: Option<Duration>,
    child: Child,
    group: ProcessGroup,
    chunks: Receiver<Bytes>,
    chunk: Bytes,
    /// The end of standard error.
    errors: Arc<Mutex<Vec<u8>>>,
    error_reader: Option<JoinHandle<()>>,
    /// Set once the output has ended.
    ending: Option<ProcessEnding>,
}

impl Process {
    /// Write to it on another thread than the one that reads. Writing fails once the program has ended.
    pub fn take_input(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    /// For the owner of the thread that reads: dropping the guard ends the output, as a cancellation does.
    pub fn stop_on_drop(&self) -> DropGuard {
        self.dropped.clone().drop_guard()
    }

    /// Skips the rest of the output, and waits for the exit. Fails unless the program has ended by itself with success.
    pub fn finish(&mut self) -> Result<()> {
        while self.ending.is_none() {
            self.receive();
        }
        self.stop();
        match self.ending {
            Some(ProcessEnding::Exited(status)) if status.success() => Ok(()),
            Some(ProcessEnding::Cancelled) | None => Err(Error::interrupted()),
            Some(ending) => {
                let ending = if self.group.has_used_terminal { ProcessEnding::UsedTerminal } else { ending };
                Err(ProcessError::Failed { program: self.name.clone(), ending, errors: self.error_output() }.into())
            }
        }
    }

    /// The last lines of standard error, without secrets. They may quote rows, whose values may be labelled.
    pub fn error_output(&self) -> String {
        let kept = self.errors.lock().unwrap_or_else(PoisonError::into_inner);
        last_lines(&self.settings.scrub(&String::from_utf8_lossy(&kept)))
    }

    /// Waits for the next chunk of output, or else sets `ending`.
    fn receive(&mut self) {
        let mut exited_at = None;
        self.ending = Some(loop {
            if self.cancel.check().is_err() || self.dropped.is_cancelled() {
                break ProcessEnding::Cancelled;
            } else if let Some(timeout) = self.timeout.filter(|timeout| self.started.elapsed() > *timeout) {
                break ProcessEnding::TimedOut(timeout);
            }
            // This is asked first, so that all that the program wrote before its exit is received after it.
            let status: Option<ExitStatus> = self.child.try_wait().ok().flatten();
            if status.is_some_and(|status| !status.success()) {
                self.group.kill();
            }
            match (self.chunks.recv_timeout(POLL_INTERVAL), status) {
                (Ok(chunk), _) => return self.chunk = chunk,
                (Err(RecvTimeoutError::Disconnected), Some(status)) => break ProcessEnding::Exited(status),
                (Err(RecvTimeoutError::Disconnected), None) => std::thread::sleep(POLL_INTERVAL),
                (Err(RecvTimeoutError::Timeout), Some(status)) => {
                    if exited_at.get_or_insert_with(Instant::now).elapsed() > SILENCE_AFTER_EXIT {
                        break ProcessEnding::Exited(status);
                    }
                }
                (Err(RecvTimeoutError::Timeout), None) => {}
            }
        });
        self.stop();
    }

    fn stop(&mut self) {
        self.group.kill_with(&mut self.child);
        // A process that has left the group may still hold the pipe, so this wait has a limit.
        let (reader, since) = (self.error_reader.take(), Instant::now());
        while reader.as_ref().is_some_and(|reader| !reader.is_finished()) && since.elapsed() < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl BufRead for Process {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.chunk.is_empty() && self.ending.is_none() {
            self.receive();
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, length: usize) {
        self.chunk.advance(length);
    }
}

impl Read for Process {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}
