//! A folder on an SFTP server, as an object store for sources and sinks.
//!
//! OpenSSH's `ssh` makes the connection, checks the host's key and logs in. This module speaks version 3 of SFTP over
//! that program's pipes.

mod askpass;
mod download;
mod error;
mod host_keys;
mod listing;
mod login;
mod operations;
mod packet;
mod paths;
mod session;
mod settle;
mod store;
mod upload;

pub use askpass::answer_ssh_prompt;
pub(super) use login::Login;
pub(super) use store::SftpStore;
