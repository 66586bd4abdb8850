//! `elt lsp`: the language server.
//!
//! Text in an editor is mostly incomplete, and the syntax tree keeps nothing of what does not parse. So the server
//! works on the grammar's outline, which has every token. No module imports one from a row above its own.
//!
//! | Modules | Job |
//! |---|---|
//! | `server`, `transport` | The protocol |
//! | `actions`, `completion`, `hover`, `diagnostics` | One feature each |
//! | `mention`, `origin`, `meaning` | What the name at the cursor refers to |
//! | `columns`, `probe` | Columns, types and choices, from the compiler where it can compile the text |
//! | `index`, `workspace` | A project's declarations, and which files are a project |
//! | `query`, `steps`, `cursor`, `token_range`, `document` | The text of one file |

mod actions;
mod columns;
mod completion;
mod cursor;
mod diagnostics;
mod document;
mod hover;
mod index;
mod meaning;
mod mention;
mod origin;
mod probe;
mod query;
mod server;
mod steps;
mod token_range;
mod transport;
mod workspace;

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use server::LanguageServer;

use super::project::Project;
use super::{Failure, Outcome};

/// Edits that follow each other within this time are compiled together.
const DEBOUNCE: Duration = Duration::from_millis(5);

pub(super) fn serve(project: &Project) -> Outcome {
    let directory = project.existing_directory()?.to_owned();
    let thread = thread::Builder::new().stack_size(elt_compiler::STACK_SIZE).spawn(move || listen(&directory));
    match thread.and_then(|thread| thread.join().unwrap_or_else(|_| Err(io::Error::other("an internal error")))) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Failure::Pipeline("the editor left without a `shutdown` request".to_owned())),
        Err(error) => Err(Failure::Pipeline(format!("cannot serve the editor: {error}"))),
    }
}

/// Serves until the editor disconnects. Returns true if it asked for a shutdown first.
fn listen(directory: &Path) -> io::Result<bool> {
    let (sender, receiver) = mpsc::channel();
    // Reading continues during a compilation, so an editor never blocks on a full pipe.
    thread::Builder::new().spawn(move || {
        let mut input = io::stdin().lock();
        std::iter::from_fn(|| transport::read(&mut input).transpose()).try_for_each(|body| {
            let is_last = body.is_err();
            sender.send(body).ok().filter(|()| !is_last)
        })
    })?;
    let mut server = LanguageServer::new(directory);
    loop {
        let next = match server.has_pending_diagnostics() {
            true => receiver.recv_timeout(DEBOUNCE),
            false => receiver.recv().map_err(RecvTimeoutError::from),
        };
        let flow = match next {
            Ok(body) => server.receive(&body?)?,
            Err(RecvTimeoutError::Timeout) => ControlFlow::Continue(server.publish_diagnostics()?),
            Err(RecvTimeoutError::Disconnected) => ControlFlow::Break(()),
        };
        if flow.is_break() {
            return Ok(server.is_shut_down());
        }
    }
}
