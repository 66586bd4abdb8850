//! The URL and the options of a folder on an SFTP server. An error never quotes a value, since it may be a secret.

use std::net::Ipv6Addr;
use std::time::Duration;

use crate::text::parse_duration;

pub const SFTP_OPTIONS: &[&str] = &[
    "password",
    "private_key",
    "private_key_path",
    "passphrase",
    "host_key",
    "known_hosts_path",
    "timeout",
    "settle",
    "allow_sha1",
];

/// Its text continues a sentence that starts with the name of the setting or the option.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SftpSettingError {
    #[error("must be a URL such as sftp://user@host/folder or sftp://user@host:2222/folder")]
    NotAUrl,
    #[error("must not hold a password; write `options = {{ password = secret('NAME') }}`")]
    PasswordInUrl,
    #[error("is not an option of SFTP, which has {}", SFTP_OPTIONS.join(", "))]
    UnknownOption,
    #[error("is empty")]
    Empty,
    #[error("has a line break, which `ssh` cannot send")]
    LineBreak,
    #[error("must be a fingerprint such as 'SHA256:…', or a public key such as 'ssh-ed25519 AAAA…'")]
    NotAHostKey,
    #[error("must be a duration such as '30s' or '5m', of at least one second")]
    NotADuration,
    #[error("must be true or false")]
    NotAFlag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SftpLocation<'a> {
    /// The URL up to its path.
    pub root: &'a str,
    pub user: &'a str,
    /// An IPv6 address has its brackets.
    pub host: &'a str,
    pub port: u16,
    /// Without a `/` at either end. If its first folder is `~`, it starts in the user's home folder.
    pub path: &'a str,
}

impl<'a> SftpLocation<'a> {
    /// `root` starts with the scheme.
    pub(crate) fn parse(root: &'a str, path: &'a str) -> Result<SftpLocation<'a>, SftpSettingError> {
        let authority = root.split_once("://").map_or(root, |(_, authority)| authority);
        // Some servers have e-mail addresses as the names of users.
        let (user, server) = authority.rsplit_once('@').ok_or(SftpSettingError::NotAUrl)?;
        if user.contains(':') {
            return Err(SftpSettingError::PasswordInUrl);
        }
        let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "22"));
        let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok(),
            None => host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)),
        };
        // `ssh` must not take either for an option.
        let is_argument = |name: &str| !name.is_empty() && !name.starts_with('-') && !name.contains(char::is_control);
        match port.parse() {
            Ok(port @ 1..) if is_host && is_argument(host) && is_argument(user) && !path.contains('?') => {
                Ok(SftpLocation { root, user, host, port, path })
            }
            _ => Err(SftpSettingError::NotAUrl),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostKey {
    /// `SHA256:` and the hash in Base64, without padding.
    Fingerprint(String),
    /// The key's type, such as `ssh-ed25519`, and the key in Base64.
    Public { kind: String, key: String },
}

impl HostKey {
    /// Finds the keys and fingerprints in a text, such as a `.pub` file or the output of `ssh-keyscan`.
    pub fn parse_all(text: &str) -> Result<Vec<HostKey>, SftpSettingError> {
        let is_base64 = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
        let (mut keys, mut previous) = (Vec::new(), "");
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        for word in lines.flat_map(|line| line.split([' ', '\t', ','])).filter(|word| !word.is_empty()) {
            let is_after_kind = previous.starts_with("ssh-") || previous.starts_with("ecdsa-");
            match word.strip_prefix("SHA256:").map(|hash| hash.trim_end_matches('=')) {
                Some(hash) if hash.len() == 43 && is_base64(hash) => {
                    keys.push(HostKey::Fingerprint(format!("SHA256:{hash}")));
                }
                None if is_after_kind && word.starts_with("AAAA") && is_base64(word) => {
                    keys.push(HostKey::Public { kind: previous.to_owned(), key: word.to_owned() });
                }
                // After `@revoked` or `@cert-authority`, a key is not one to accept from the server.
                None if !word.starts_with('@') => {}
                _ => return Err(SftpSettingError::NotAHostKey),
            }
            previous = word;
        }
        if keys.is_empty() { Err(SftpSettingError::NotAHostKey) } else { Ok(keys) }
    }
}

/// It has no `Debug`, since it holds credentials.
pub struct SftpOptions {
    pub password: Option<String>,
    pub private_key: Option<String>,
    pub private_key_path: Option<String>,
    pub passphrase: Option<String>,
    /// If there are none, a `known_hosts` file decides.
    pub host_keys: Vec<HostKey>,
    pub known_hosts_path: Option<String>,
    /// How long the server may be silent.
    pub timeout: Duration,
    /// How long a file must be unchanged before it is read.
    pub settle: Duration,
    pub allow_sha1: bool,
}

impl Default for SftpOptions {
    fn default() -> SftpOptions {
        SftpOptions {
            password: None,
            private_key: None,
            private_key_path: None,
            passphrase: None,
            host_keys: Vec::new(),
            known_hosts_path: None,
            timeout: Duration::from_secs(60),
            settle: Duration::from_secs(5),
            allow_sha1: false,
        }
    }
}

impl SftpOptions {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), SftpSettingError> {
        let duration = || {
            let length = parse_duration(value).map(|length| Duration::from_micros(length.unsigned_abs()));
            length.filter(|length| length.as_secs() > 0).ok_or(SftpSettingError::NotADuration)
        };
        match name {
            _ if value.is_empty() => return Err(SftpSettingError::Empty),
            "password" | "passphrase" if value.contains(['\r', '\n']) => return Err(SftpSettingError::LineBreak),
            "password" => self.password = Some(value.to_owned()),
            "private_key" => self.private_key = Some(value.to_owned()),
            "private_key_path" => self.private_key_path = Some(value.to_owned()),
            "passphrase" => self.passphrase = Some(value.to_owned()),
            "host_key" => self.host_keys = HostKey::parse_all(value)?,
            "known_hosts_path" => self.known_hosts_path = Some(value.to_owned()),
            "timeout" => self.timeout = duration()?,
            "settle" => self.settle = duration()?,
            "allow_sha1" => self.allow_sha1 = value.parse().map_err(|_| SftpSettingError::NotAFlag)?,
            _ => return Err(SftpSettingError::UnknownOption),
        }
        Ok(())
    }
}
