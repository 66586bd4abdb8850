//! A branch's name, and the name of its folder.

use std::fmt;

use elt_plan::fingerprint;

use crate::base::{Cause, ErrorKind, Result};

const MAX_BYTES: usize = 255;

/// A folder's name has at most this many characters of the branch's name.
const MAX_SHOWN: usize = 48;

#[derive(Debug, thiserror::Error)]
#[error(
    "{name:?} cannot name a branch; use a name that Git accepts, such as fix/late-orders, of up to {MAX_BYTES} bytes"
)]
struct InvalidName {
    name: String,
}

impl Cause for InvalidName {
    fn kind(&self) -> ErrorKind {
        ErrorKind::Usage
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BranchName(String);

impl BranchName {
    pub fn parse(name: &str) -> Result<BranchName> {
        let has_bad_part = name.split('/').any(|part| part.is_empty() || part.starts_with('.'));
        match has_bad_part || name.len() > MAX_BYTES || name.contains(char::is_control) {
            true => Err(InvalidName { name: name.to_owned() }.into()),
            false => Ok(BranchName(name.to_owned())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// One part of a path. Its hash separates names that look alike here, such as `a/b` and `a-b`, and names that differ
    /// only in case, which are one folder on some disks.
    pub fn folder(&self) -> String {
        let safe = |character: char| if character.is_ascii_alphanumeric() { character } else { '-' };
        let shown: String = self.0.chars().take(MAX_SHOWN).map(safe).collect();
        format!("{shown}-{}", &fingerprint(&self.0)[..12])
    }
}

impl fmt::Display for BranchName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
