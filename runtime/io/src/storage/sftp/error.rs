//! What can go wrong with an SFTP server. This is the one place that matches on the wording of `ssh`.

use std::time::Duration;

use object_store::path::Path;

use crate::base::{Cause, Error, ErrorKind};

pub(super) type Result<T> = std::result::Result<T, SftpError>;

/// Each text follows what was being done, as in "cannot list sftp://…: ".
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum SftpError {
    #[error("cannot start `{program}`: {cause}; install OpenSSH's client, which Debian calls `openssh-client`")]
    NoProgram { program: &'static str, cause: String },
    #[error("cannot {action}: {cause}")]
    Local { action: &'static str, cause: String },
    #[error("this program cannot give `ssh` a password or a passphrase; call `elt::answer_ssh_prompt` first in `main`")]
    NoAskpass,
    #[error(
        "the server's host key is unknown{}. Ask the server's owner for its fingerprint. If they match, add \
        `host_key = 'SHA256:…'` to `options`, or add the key to `known_hosts`",
        offered(.fingerprints)
    )]
    UnknownHost { fingerprints: Vec<String> },
    #[error(
        "the server's host key is not the expected one{}. Another machine may be posing as the server. If its owner \
        confirms the new key, update `host_key` or `known_hosts`",
        offered(.fingerprints)
    )]
    WrongHostKey { fingerprints: Vec<String> },
    #[error("the server did not send its host key; check the host and the port, or give the whole key in `host_key`")]
    NoHostKey,
    #[error("the server refused the login; check the user, and the password or the key and its `passphrase`")]
    LoginRefused,
    #[error(
        "`ssh` cannot read the private key; give its whole text in `private_key`, or its file in `private_key_path`. \
        It must be in OpenSSH's format or PEM, so convert a `.ppk` file first"
    )]
    UnreadableKey,
    #[error("`ssh` does not accept a character in the user's name, such as a quote, `;`, `&` or a bracket")]
    InvalidUser,
    #[error(
        "the server and `ssh` share no algorithm ({offer}); for an old server, add `allow_sha1 = true` to `options`"
    )]
    NoCommonAlgorithm { offer: String },
    #[error("the server does not offer SFTP to this user")]
    NoSubsystem,
    #[error("the server's reply is not SFTP version 3; check that the user's login scripts print nothing")]
    Protocol,
    #[error("the server was silent for {} s; if it is only slow, raise `timeout` in `options`", .timeout.as_secs())]
    TimedOut { timeout: Duration },
    #[error("the connection failed: {cause}")]
    Disconnected { cause: String },
    #[error("the server has no such file or folder")]
    NotFound,
    #[error("the server denies this user the permission")]
    Denied,
    #[error("the server does not support this operation")]
    Unsupported,
    #[error("the server answered \"{message}\"; check its free space, and that no file or folder is in the way")]
    Refused { message: String },
    #[error("the server does not report the size and the time of files, so their changes cannot be found")]
    NoAttributes,
    #[error("it changed while it was being read; run again once it is complete")]
    Changed,
    #[error("it is still being written; run again once it is complete")]
    StillWritten,
}

impl Cause for SftpError {
    fn kind(&self) -> ErrorKind {
        use SftpError::{Changed, Disconnected, NoHostKey, StillWritten, TimedOut};
        match self {
            NoHostKey | TimedOut { .. } | Disconnected { .. } | Changed | StillWritten => ErrorKind::Transient,
            _ => ErrorKind::Failure,
        }
    }
}

impl SftpError {
    /// Why `ssh` has ended, by its standard error.
    pub(super) fn from_ssh_output(output: &str) -> SftpError {
        let has = |text: &str| output.contains(text);
        let last_line = output.lines().map(str::trim).rfind(|line| !line.is_empty());
        if has("HOST IDENTIFICATION HAS CHANGED") || has("REVOKED HOST KEY") {
            SftpError::WrongHostKey { fingerprints: Vec::new() }
        } else if has("Host key verification failed") {
            SftpError::UnknownHost { fingerprints: Vec::new() }
        } else if has("Permission denied (") || has("Too many authentication failures") {
            let is_key = has("Load key") && !has("incorrect passphrase");
            if is_key { SftpError::UnreadableKey } else { SftpError::LoginRefused }
        } else if let Some((_, offer)) = last_line.and_then(|line| line.split_once("Their offer: ")) {
            SftpError::NoCommonAlgorithm { offer: printable(offer) }
        } else if has("remote username contains invalid characters") {
            SftpError::InvalidUser
        } else if has("subsystem request failed") {
            SftpError::NoSubsystem
        } else {
            SftpError::Disconnected { cause: printable(last_line.unwrap_or("the server closed it")) }
        }
    }

    pub(super) fn local(action: &'static str) -> impl Fn(std::io::Error) -> SftpError {
        move |cause| SftpError::Local { action, cause: cause.to_string() }
    }

    /// Whether the server has answered one request with a refusal, and the connection is still good.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, SftpError::NotFound | SftpError::Denied | SftpError::Unsupported | SftpError::Refused { .. })
    }

    pub(super) fn at(self, path: &Path) -> object_store::Error {
        let is_missing = matches!(self, SftpError::NotFound);
        let source = Box::new(Error::from(self));
        if is_missing {
            object_store::Error::NotFound { path: path.to_string(), source }
        } else {
            object_store::Error::Generic { store: "SFTP", source }
        }
    }
}

/// Shortens a server's text, and removes what could control a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(300).collect()
}

fn offered(fingerprints: &[String]) -> String {
    if fingerprints.is_empty() { String::new() } else { format!(": it offers {}", fingerprints.join(", ")) }
}
