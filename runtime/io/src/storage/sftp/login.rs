//! Starts `ssh` for one server and user. It reads no configuration file, so a project behaves alike on every machine.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use elt_plan::{HostKey, SftpLocation, SftpOptions};

use super::error::{Result, SftpError};
use super::session::Session;
use super::{askpass, host_keys};
use crate::base::{Settings, TemporaryFolder};

/// All that `ssh` inherits, so it sees none of the project's other secrets. The last two are for Windows.
const INHERITED: [&str; 3] = ["PATH", "SystemRoot", "ProgramData"];

const DEFAULT_KEYS: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];

/// Keeps an idle connection open through a firewall, and ends an `ssh` whose parent and server have both gone.
const KEEP_ALIVE_SECONDS: u64 = 15;

pub(crate) struct Login {
    user: String,
    host: String,
    port: String,
    pub(super) options: SftpOptions,
    /// The project's folder, where the options' relative paths start.
    directory: PathBuf,
    /// The home folder of the user who runs this process.
    home: Option<PathBuf>,
    /// Whether that user's keys and agent may be used.
    is_ambient: bool,
    agent: Option<String>,
}

impl Login {
    /// `None` if there is nothing to log in with.
    pub(crate) fn new(
        location: SftpLocation,
        options: SftpOptions,
        ambient: bool,
        settings: &Settings,
    ) -> Option<Login> {
        let has_own = options.password.is_some() || options.private_key.is_some() || options.private_key_path.is_some();
        let home = ["HOME", "USERPROFILE"].into_iter().find_map(|name| settings.variables.get(name));
        (has_own || ambient).then(|| Login {
            user: location.user.replace("%40", "@"),
            host: location.host.trim_matches(['[', ']']).to_owned(),
            port: location.port.to_string(),
            options,
            directory: settings.directory.clone(),
            home: home.map(|home| settings.path(home)),
            is_ambient: ambient,
            agent: settings.variables.get("SSH_AUTH_SOCK").filter(|_| ambient).cloned(),
        })
    }

    pub(super) async fn connect(&self) -> Result<Session> {
        // `ssh` runs in this folder and finds its files by plain names, since it would expand `%` and `~` in a path.
        // The folder is removed as soon as the login is over.
        let folder = TemporaryFolder::new().map_err(SftpError::local("create a temporary folder"))?;
        let mut ssh = program("ssh");
        ssh.current_dir(folder.path()).args(["-F", "none", "-T"]);
        self.check_host(&mut ssh, folder.path()).await?;
        self.identify(&mut ssh, folder.path())?;
        let patience = self.options.timeout.as_secs().min(86_400) + KEEP_ALIVE_SECONDS;
        set(&mut ssh, &format!("ConnectTimeout={patience}"));
        set(&mut ssh, &format!("ServerAliveInterval={KEEP_ALIVE_SECONDS}"));
        set(&mut ssh, &format!("ServerAliveCountMax={}", patience.div_ceil(KEEP_ALIVE_SECONDS)));
        if self.options.allow_sha1 {
            set(&mut ssh, "HostKeyAlgorithms=+ssh-rsa");
            set(&mut ssh, "PubkeyAcceptedKeyTypes=+ssh-rsa");
            set(&mut ssh, "KexAlgorithms=+diffie-hellman-group14-sha1,diffie-hellman-group-exchange-sha1");
        }
        ssh.args(["-l", &self.user, "-p", &self.port, "-s", "--", &self.host, "sftp"]);
        let is_unknown = match Session::start(ssh, self.options.timeout).await {
            Err(SftpError::UnknownHost { .. }) => self.options.host_keys.is_empty(),
            Err(SftpError::WrongHostKey { .. }) => false,
            started => return started,
        };
        let fingerprints = host_keys::fingerprints(&self.offered_keys().await.unwrap_or_default());
        Err(if is_unknown { SftpError::UnknownHost { fingerprints } } else { SftpError::WrongHostKey { fingerprints } })
    }

    async fn check_host(&self, ssh: &mut Command, folder: &Path) -> Result<()> {
        let SftpOptions { host_keys: expected, known_hosts_path, .. } = &self.options;
        let known = if !expected.is_empty() {
            let has_fingerprint = expected.iter().any(|key| matches!(key, HostKey::Fingerprint(_)));
            let offered = if has_fingerprint { self.offered_keys().await? } else { Vec::new() };
            host_keys::known_hosts(expected, &offered)?.into_bytes()
        } else if let Some(path) = known_hosts_path {
            fs::read(self.local_path(path)).map_err(SftpError::local("read the file in `known_hosts_path`"))?
        } else {
            self.home.as_ref().and_then(|home| fs::read(home.join(".ssh/known_hosts")).ok()).unwrap_or_default()
        };
        write_private(&folder.join("known_hosts"), &known)?;
        if !expected.is_empty() || known_hosts_path.is_some() {
            set(ssh, "GlobalKnownHostsFile=none");
        }
        set(ssh, "UserKnownHostsFile=known_hosts");
        set(ssh, "StrictHostKeyChecking=yes");
        set(ssh, "UpdateHostKeys=no");
        set(ssh, "CheckHostIP=no");
        Ok(())
    }

    fn identify(&self, ssh: &mut Command, folder: &Path) -> Result<()> {
        let from_file = self.options.private_key_path.as_ref().map(|path| fs::read_to_string(self.local_path(path)));
        let from_file = from_file.transpose().map_err(SftpError::local("read the file in `private_key_path`"))?;
        // This stops `ssh` from trying its default keys.
        set(ssh, "IdentityFile=none");
        for (name, key) in [("key", &self.options.private_key), ("key_from_file", &from_file)] {
            let Some(key) = key else { continue };
            // `ssh` requires a Unix line end after each line, and no indent. A key often changes on its way into a
            // variable.
            let key = key.replace("\\n", "\n");
            let key: String = key.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
            write_private(&folder.join(name), key.as_bytes())?;
            ssh.args(["-i", name]);
        }
        if let Some(home) = self.home.as_ref().filter(|_| self.is_ambient) {
            for key in DEFAULT_KEYS.map(|name| home.join(".ssh").join(name)).iter().filter(|key| key.is_file()) {
                ssh.arg("-i").arg(key);
            }
        }
        ssh.envs(self.agent.iter().map(|socket| ("SSH_AUTH_SOCK", socket)));
        let by_password = if self.options.password.is_some() { ",password,keyboard-interactive" } else { "" };
        set(ssh, &format!("PreferredAuthentications=publickey{by_password}"));
        set(ssh, "NumberOfPasswordPrompts=1");
        askpass::configure(ssh, &self.options)
    }

    /// The file that an option names.
    fn local_path(&self, path: &str) -> PathBuf {
        match (path.strip_prefix("~/"), &self.home) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.directory.join(path),
        }
    }

    /// The keys that the server claims to have. There are none if it cannot be reached.
    async fn offered_keys(&self) -> Result<Vec<HostKey>> {
        let (mut scan, seconds) = (program("ssh-keyscan"), self.options.timeout.as_secs().min(86_400).to_string());
        scan.args(["-t", "ed25519,ecdsa,rsa", "-T", &seconds, "-p", &self.port, "--", &self.host]).stdin(Stdio::null());
        let output = tokio::task::spawn_blocking(move || scan.output()).await.unwrap_or_else(|panic| Err(panic.into()));
        let output =
            output.map_err(|cause| SftpError::NoProgram { program: "ssh-keyscan", cause: cause.to_string() })?;
        let mut keys = HostKey::parse_all(&String::from_utf8_lossy(&output.stdout)).unwrap_or_default();
        keys.retain(|key| matches!(key, HostKey::Public { .. }));
        Ok(keys)
    }
}

fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().envs(INHERITED.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // Ctrl-C must not end the connection before an unfinished upload is removed.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    command
}

fn set(ssh: &mut Command, option: &str) {
    ssh.args(["-o", option]);
}

/// Writes a file that only this user can read.
fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = fs::OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    let written = file.write(true).create_new(true).open(path).and_then(|mut file| file.write_all(content));
    written.map_err(SftpError::local("write a temporary file"))
}
