//! Stops a program together with all the processes that it has started.

use std::io;
use std::process::{Child, Command};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::temporary::TemporaryFolder;

/// A process group, whose leader only waits for its standard input to close. It then removes the program's private
/// folder and kills the group. The system closes that pipe however this process ends, so even `kill -9` leaves no
/// program running and no secret on the disk.
///
/// The system suspends the whole group if one of its processes tries to use the terminal, as a prompt for a password
/// does. Nothing would resume it, so the leader then prints a line and kills the group.
pub(super) struct ProcessGroup {
    /// `None` once the group is killed, and on a system that has no `/bin/sh`.
    leader: Option<Child>,
    private_folder: Option<TemporaryFolder>,
    /// It is known once the group is killed.
    pub(super) has_used_terminal: bool,
}

impl ProcessGroup {
    pub(super) fn new(private_folder: Option<TemporaryFolder>) -> ProcessGroup {
        ProcessGroup { leader: None, private_folder, has_used_terminal: false }
    }

    #[cfg(unix)]
    pub(super) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        // The script is fixed, and sees nothing of the user's command.
        const SCRIPT: &str = r#"end() { [ -z "$1" ] || command -p rm -rf -- "$1"; kill -s KILL 0; }
            trap '' HUP INT PIPE QUIT TERM TSTP; trap 'trap "" TTIN TTOU; echo; end "$1"' TTIN TTOU
            echo; read -r line; end "$1""#;
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", SCRIPT, "elt"]).args(self.private_folder.as_ref().map(TemporaryFolder::root)).env_clear();
        leader.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        self.leader = leader.spawn().ok();
        if let Some(output) = self.leader.as_mut().and_then(|leader| leader.stdout.as_mut()) {
            // Its first line says that it is ready for signals.
            io::Read::read_exact(output, &mut [0])?;
        }
        command.process_group(self.leader.as_ref().map_or(0, |leader| leader.id().cast_signed())).spawn()
    }

    #[cfg(not(unix))]
    pub(super) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    pub(super) fn kill(&mut self) {
        if let Some(leader) = self.leader.take() {
            // Waiting closes its standard input first.
            self.has_used_terminal = leader.wait_with_output().is_ok_and(|output| !output.stdout.is_empty());
        }
        self.private_folder = None;
    }

    /// Also kills the descendants of `child` that have moved to a group of their own.
    pub(super) fn kill_with(&mut self, child: &mut Child) {
        if matches!(child.try_wait(), Ok(None)) {
            let mut system = System::new();
            let ids_only = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::All, false, ids_only);
            let (mut family, mut processes) =
                (vec![Pid::from_u32(child.id())], system.processes().iter().collect::<Vec<_>>());
            while let Some(parent) = family.pop() {
                for (id, process) in processes.extract_if(.., |(_, process)| process.parent() == Some(parent)) {
                    process.kill();
                    family.push(*id);
                }
            }
            // This fails only if it has just ended.
            let _ = child.kill().and_then(|()| child.wait());
        }
        self.kill();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}
