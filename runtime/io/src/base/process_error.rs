//! The ways in which a user's program fails.

use std::fmt::{self, Display};
use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use super::error::{Cause, ErrorKind};

/// How much of standard error a message shows.
const MAX_LINES: usize = 30;
const MAX_BYTES: usize = 4_000;

/// `EX_TEMPFAIL` of `sysexits.h`, by which a program asks to be tried again.
const TEMPORARY_FAILURE: i32 = 75;

#[derive(Clone, Copy, Debug)]
pub(super) enum ProcessEnding {
    Exited(ExitStatus),
    TimedOut(Duration),
    UsedTerminal,
    Cancelled,
}

impl Display for ProcessEnding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            ProcessEnding::Exited(status) => match status.code() {
                Some(code) => write!(formatter, "failed with the exit code {code}"),
                None => write!(formatter, "was killed ({status})"),
            },
            ProcessEnding::TimedOut(timeout) => write!(formatter, "was stopped after its `timeout` of {timeout:?}"),
            ProcessEnding::UsedTerminal => formatter.write_str(
                "was stopped, since it tried to use the terminal, as a prompt does; give it what it asks for in a \
                 variable or a file",
            ),
            ProcessEnding::Cancelled => formatter.write_str("was stopped"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum ProcessError {
    #[error("cannot start `{program}`: {}", advice(cause))]
    CannotStart { program: String, cause: io::Error },
    #[error("`{program}` {ending}")]
    Failed { program: String, ending: ProcessEnding, errors: String },
}

fn advice(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => {
            "there is no such program; put it on `PATH`, or give its path from the project's folder".to_owned()
        }
        io::ErrorKind::PermissionDenied => "it is not executable; use `chmod +x`, or name its interpreter".to_owned(),
        _ => cause.to_string(),
    }
}

impl Cause for ProcessError {
    fn kind(&self) -> ErrorKind {
        match self {
            ProcessError::Failed { ending: ProcessEnding::TimedOut(_), .. } => ErrorKind::Transient,
            ProcessError::Failed { ending: ProcessEnding::Exited(status), .. }
                if status.code() == Some(TEMPORARY_FAILURE) =>
            {
                ErrorKind::Transient
            }
            _ => ErrorKind::Failure,
        }
    }

    fn with_values(&self) -> Option<String> {
        match self {
            ProcessError::Failed { errors, .. } if !errors.is_empty() => {
                Some(format!("{self}; its standard error ends with:\n{errors}"))
            }
            _ => None,
        }
    }

    fn summary(&self) -> Option<String> {
        Some(self.to_string())
    }
}

/// The end of a program's text, without the characters that control a terminal.
pub(crate) fn last_lines(text: &str) -> String {
    let text = text.trim_end();
    let end = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_BYTES))..];
    let lines: Vec<&str> = end.split(['\n', '\r']).filter(|line| !line.trim().is_empty()).collect();
    let shown = lines[lines.len().saturating_sub(MAX_LINES)..].join("\n");
    shown.replace(|letter: char| letter.is_control() && !matches!(letter, '\n' | '\t'), "")
}
