//! One `ssh` process, with many requests under way at once.
//!
//! It has threads of its own and needs no async runtime, so a request can be sent from `drop`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::error::{Result, SftpError};
use super::packet::{Reply, Request, VERSION, decode};

/// Far above any server's own limit. Text that is taken for a length is larger still.
const MAX_PACKET_BYTES: usize = 16 << 20;

/// How long the server has to answer the last requests, and `ssh` then has to exit.
const EXIT_GRACE: Duration = Duration::from_secs(2);

const TIMEOUT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Session {
    requests: Arc<Requests>,
    /// Dropping it closes the input of `ssh`.
    outgoing: Option<Sender<Vec<u8>>>,
    /// Tells the supervisor that the session is over, with the reason if that is known.
    ending: Sender<Option<SftpError>>,
    supervisor: Option<JoinHandle<()>>,
    extensions: Vec<Bytes>,
}

struct Requests(Mutex<RequestState>);

struct RequestState {
    waiting: HashMap<u32, oneshot::Sender<Result<Reply>>>,
    next_id: u32,
    /// Since when a reply has been due.
    silent_since: Instant,
    /// Why the session is over.
    failure: Option<SftpError>,
}

impl Requests {
    fn lock(&self) -> MutexGuard<'_, RequestState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Session {
    /// Returns once `ssh` has logged in and the server has answered.
    pub(super) async fn start(mut ssh: Command, timeout: Duration) -> Result<Session> {
        let log = tempfile::tempfile().and_then(|log| Ok((log.try_clone()?, log.try_clone()?, log)));
        let (errors, mut login_log, log) = log.map_err(SftpError::local("create a temporary file"))?;
        let child = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn();
        let child = child.map_err(|cause| SftpError::NoProgram { program: "ssh", cause: cause.to_string() })?;
        let mut session = Session::attach(child, log, timeout).map_err(SftpError::local("start a thread"))?;
        let Reply::Version(extensions) = session.send(Request::Init).await? else { return Err(SftpError::Protocol) };
        session.extensions = extensions;
        // The server's banner is no cause of a later failure.
        let _ = login_log.set_len(0).and_then(|()| login_log.rewind());
        Ok(session)
    }

    fn attach(mut child: Child, log: File, timeout: Duration) -> io::Result<Session> {
        let (input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let state =
            RequestState { waiting: HashMap::new(), next_id: VERSION, silent_since: Instant::now(), failure: None };
        let requests = Arc::new(Requests(Mutex::new(state)));
        let ((outgoing, packets), (ending, ended)) = (mpsc::channel(), mpsc::channel());
        let (answered, watched, reader_ending) = (Arc::clone(&requests), Arc::clone(&requests), ending.clone());
        let supervisor = thread::Builder::new().spawn(move || supervise(child, log, &watched, &ended, timeout))?;
        thread::Builder::new().spawn(move || write_requests(input, &packets))?;
        thread::Builder::new().spawn(move || reader_ending.send(read_replies(output, &answered)))?;
        Ok(Session { requests, outgoing: Some(outgoing), ending, supervisor: Some(supervisor), extensions: Vec::new() })
    }

    /// Sends the request at once, whether or not its reply is awaited. Requests go out in the order of the calls.
    pub(super) fn send(&self, request: Request) -> impl Future<Output = Result<Reply>> + Send + use<> {
        let (sender, reply) = oneshot::channel();
        let mut state = self.requests.lock();
        if let Some(failure) = &state.failure {
            let _ = sender.send(Err(failure.clone()));
        } else {
            let id = state.next_id;
            state.next_id = id.wrapping_add(1);
            if state.waiting.is_empty() {
                state.silent_since = Instant::now();
            }
            state.waiting.insert(id, sender);
            // If `ssh` has gone, the supervisor answers.
            let _ = self.outgoing.as_ref().map(|outgoing| outgoing.send(request.encode(id)));
        }
        async { reply.await.unwrap_or(Err(SftpError::Protocol)) }
    }

    pub(super) fn is_open(&self) -> bool {
        self.requests.lock().failure.is_none()
    }

    pub(super) fn supports(&self, extension: &str) -> bool {
        self.extensions.iter().any(|name| name == extension.as_bytes())
    }
}

impl Drop for Session {
    /// Waits for `ssh`, so that it does not outlive this process.
    fn drop(&mut self) {
        // At the end of its input, a server drops the requests that it has not reached, such as a draft's removal.
        wait_briefly(|| self.requests.lock().waiting.is_empty());
        self.outgoing = None;
        let _ = self.ending.send(None);
        let _ = self.supervisor.take().map(JoinHandle::join);
    }
}

fn wait_briefly(mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < EXIT_GRACE {
        thread::sleep(Duration::from_millis(2));
    }
}

fn write_requests(mut input: ChildStdin, packets: &Receiver<Vec<u8>>) -> io::Result<()> {
    packets.iter().try_for_each(|packet| input.write_all(&packet))
}

/// Returns `None` at the end of the output.
fn read_replies(output: ChildStdout, requests: &Requests) -> Option<SftpError> {
    let mut output = BufReader::with_capacity(256 << 10, output);
    loop {
        let mut length = [0; 4];
        output.read_exact(&mut length).ok()?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_PACKET_BYTES {
            return Some(SftpError::Protocol);
        }
        let mut packet = vec![0; length];
        output.read_exact(&mut packet).ok()?;
        let Some((id, reply)) = decode(packet.into()) else { return Some(SftpError::Protocol) };
        let mut state = requests.lock();
        state.silent_since = Instant::now();
        let Some(sender) = state.waiting.remove(&id) else { return Some(SftpError::Protocol) };
        drop(state);
        let _ = sender.send(reply);
    }
}

/// Waits until the session is over or the server is silent for too long. Then it ends `ssh`, and fails all requests.
fn supervise(
    mut child: Child,
    mut log: File,
    requests: &Requests,
    ended: &Receiver<Option<SftpError>>,
    timeout: Duration,
) {
    let known = loop {
        match ended.recv_timeout(TIMEOUT_CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {
                let state = requests.lock();
                if !state.waiting.is_empty() && state.silent_since.elapsed() > timeout {
                    break Some(SftpError::TimedOut { timeout });
                }
            }
            ending => break ending.ok().flatten(),
        }
    };
    wait_briefly(|| known.is_some() || !matches!(child.try_wait(), Ok(None)));
    let _ = (child.kill(), child.wait());
    let failure = known.unwrap_or_else(|| {
        let mut output = Vec::new();
        let _ = log.rewind().and_then(|()| log.take(64 << 10).read_to_end(&mut output));
        SftpError::from_ssh_output(&String::from_utf8_lossy(&output))
    });
    let mut state = requests.lock();
    state.failure = Some(failure.clone());
    for (_, sender) in state.waiting.drain() {
        let _ = sender.send(Err(failure.clone()));
    }
}
