//! Gives `ssh` a password or a passphrase. It takes one only from a terminal or from the program in `SSH_ASKPASS`, so
//! it is told to start this program again. The answers travel in variables, and never in arguments.

use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use elt_plan::SftpOptions;

use super::error::{Result, SftpError};

const IS_ASKED: &str = "ELT_SSH_ASKPASS";
const PASSWORD: &str = "ELT_SSH_PASSWORD";
const PASSPHRASE: &str = "ELT_SSH_PASSPHRASE";

/// Whether this program would answer. One that embeds the runtime may not, and must then not be started again.
static CAN_ANSWER: AtomicBool = AtomicBool::new(false);

/// Lets SFTP log in with a password, or with a key that has a passphrase. Call it first in `main`.
///
/// If it returns true, `ssh` has started this process only to ask for one of those, and `main` must return at once.
pub fn answer_ssh_prompt() -> bool {
    CAN_ANSWER.store(true, Ordering::Relaxed);
    if std::env::var_os(IS_ASKED).is_none() {
        return false;
    }
    // `ssh` puts the user and the host before a prompt of the server's, so a server cannot ask for the passphrase.
    let prompt = std::env::args_os().nth(1).unwrap_or_default();
    let is_for_key = prompt.to_string_lossy().starts_with("Enter passphrase for ");
    let answer = std::env::var(if is_for_key { PASSPHRASE } else { PASSWORD }).unwrap_or_default();
    let _ = writeln!(std::io::stdout(), "{answer}");
    true
}

/// Makes `ssh` ask this program, or nobody if there is nothing to answer.
pub(super) fn configure(ssh: &mut Command, options: &SftpOptions) -> Result<()> {
    if options.password.is_none() && options.passphrase.is_none() {
        ssh.args(["-o", "BatchMode=yes"]);
        return Ok(());
    }
    if !CAN_ANSWER.load(Ordering::Relaxed) {
        return Err(SftpError::NoAskpass);
    }
    let program = std::env::current_exe().map_err(SftpError::local("find this program's own file"))?;
    ssh.env("SSH_ASKPASS", program).env("SSH_ASKPASS_REQUIRE", "force").env(IS_ASKED, "1");
    ssh.envs(options.password.iter().map(|password| (PASSWORD, password)));
    ssh.envs(options.passphrase.iter().map(|passphrase| (PASSPHRASE, passphrase)));
    Ok(())
}
