//! Turns the option `host_key` into a `known_hosts` file, which is the only form that `ssh` checks.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use elt_plan::HostKey;
use sha2::{Digest, Sha256};

use super::error::{Result, SftpError};

/// Lines that accept the `expected` keys from any host. A fingerprint stands for the key among `offered` that has it.
///
/// `offered` need not be trusted: the server must still prove to `ssh` that it owns the key.
pub(super) fn known_hosts(expected: &[HostKey], offered: &[HostKey]) -> Result<String> {
    let is_expected =
        |key: &&HostKey| fingerprint(key).is_some_and(|own| expected.contains(&HostKey::Fingerprint(own)));
    let line = |key: &HostKey| match key {
        HostKey::Public { kind, key } => Some(format!("* {kind} {key}\n")),
        HostKey::Fingerprint(_) => None,
    };
    let lines: String = expected.iter().chain(offered.iter().filter(is_expected)).filter_map(line).collect();
    match (lines.is_empty(), offered.is_empty()) {
        (false, _) => Ok(lines),
        (true, true) => Err(SftpError::NoHostKey),
        (true, false) => Err(SftpError::WrongHostKey { fingerprints: fingerprints(offered) }),
    }
}

/// Each key's fingerprint and type, for a message.
pub(super) fn fingerprints(keys: &[HostKey]) -> Vec<String> {
    let describe = |public: &HostKey| match public {
        HostKey::Public { kind, .. } => Some(format!("{} ({kind})", fingerprint(public)?)),
        HostKey::Fingerprint(_) => None,
    };
    let mut all: Vec<String> = keys.iter().filter_map(describe).collect();
    all.sort();
    all
}

fn fingerprint(key: &HostKey) -> Option<String> {
    let HostKey::Public { key, .. } = key else { return None };
    Some(format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(BASE64_STANDARD.decode(key).ok()?))))
}
