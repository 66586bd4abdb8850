//! A file that a listing has found.

use object_store::ObjectMeta;

use crate::storage::File;

#[derive(Clone, Debug)]
pub struct ListedFile {
    /// Relative to the source's location.
    pub name: String,
    pub file: File,
    pub size: u64,
    pub version: String,
    /// Its other names, which come from symbolic links. The oldest is first.
    pub(crate) aliases: Vec<String>,
}

impl ListedFile {
    /// A file that is not in the source. Its size and version are found when it is read.
    pub(crate) fn temporary(name: String, file: File) -> ListedFile {
        ListedFile { name, file, size: 0, version: String::new(), aliases: Vec::new() }
    }
}

/// A text that changes whenever the file is written.
pub fn version(meta: &ObjectMeta) -> String {
    meta.e_tag.clone().unwrap_or_else(|| meta.last_modified.to_rfc3339())
}
