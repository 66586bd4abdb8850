//! Stops a program together with all the processes that it has started.

use std::io;
use std::process::{Child, Command};

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::TempDir;

/// A process group, whose leader only waits for its standard input to close. It then removes the program's private
/// folder and kills the group. The system closes that pipe however this process ends, so even `kill -9` leaves no
/// program running and no secret on the disk.
pub(super) struct ProcessGroup {
    /// `None` once the group is killed, and on a system that has no `/bin/sh`.
    leader: Option<Child>,
    private_folder: Option<TempDir>,
}

impl ProcessGroup {
    pub(super) fn new(private_folder: Option<TempDir>) -> ProcessGroup {
        ProcessGroup { leader: None, private_folder }
    }

    #[cfg(unix)]
    pub(super) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        use std::os::unix::process::CommandExt;
        use std::process::Stdio;

        // The script is fixed, and sees nothing of the user's command.
        const SCRIPT: &str =
            r#"trap '' HUP INT TERM; read -r line; [ -z "$1" ] || command -p rm -rf -- "$1"; kill -s KILL 0"#;
        let mut leader = Command::new("/bin/sh");
        leader.args(["-c", SCRIPT, "elt"]).args(self.private_folder.as_ref().map(TempDir::path)).env_clear();
        leader.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        self.leader = leader.spawn().ok();
        command.process_group(self.leader.as_ref().map_or(0, |leader| leader.id().cast_signed())).spawn()
    }

    #[cfg(not(unix))]
    pub(super) fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        command.spawn()
    }

    pub(super) fn kill(&mut self) {
        if let Some(mut leader) = self.leader.take() {
            // Waiting closes its standard input first.
            let _ = leader.wait();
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
