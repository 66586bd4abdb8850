//! Sources that are a user's program: how one is started, and the `command` source, whose output is a file.

mod command;
mod credentials;
mod launcher;

pub(super) use command::CommandSource;
pub(super) use credentials::Credentials;
pub(super) use launcher::Launcher;
