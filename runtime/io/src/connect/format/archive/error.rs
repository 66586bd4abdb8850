//! Why the entries of a zip archive cannot be read.

use elt_plan::excerpt;

use crate::base::Cause;
use crate::connect::format::error::ReadError;

#[derive(Debug, thiserror::Error)]
pub(super) enum ArchiveError {
    #[error("this cannot be read as a zip archive ({cause}); replace the file, or remove `member`")]
    Unreadable { cause: String },
    #[error("the archive has {found} entries, and the limit is {limit}; split it")]
    TooManyEntries { found: usize, limit: usize },
    #[error(
        "the chosen entries unpack to {size} bytes, and the limit for an archive of this size is {limit}; unpack it \
         yourself if you trust it"
    )]
    TooLarge { size: u128, limit: u64 },
    #[error("the archive has several entries with the same name; pack it again")]
    DuplicateNames,
    #[error("no entry matches {}{}; fix `member`", excerpt(.member), examples(.names))]
    NoMatch { member: String, names: Vec<String> },
    #[error("this entry is encrypted; ask for an archive without a password, or leave the entry out of `member`")]
    Encrypted,
    #[error("this entry is compressed with {method}, which is not supported; pack it again with Deflate")]
    UnsupportedMethod { method: zip::CompressionMethod },
    #[error("this entry is itself a zip archive; unpack the outer one, or leave the entry out of `member`")]
    Nested,
    #[error("this entry is damaged ({cause}); replace the archive")]
    DamagedEntry { cause: String },
}

impl Cause for ArchiveError {}

impl From<ArchiveError> for ReadError {
    fn from(error: ArchiveError) -> ReadError {
        ReadError::new(None, error)
    }
}

impl From<zip::result::ZipError> for ArchiveError {
    fn from(error: zip::result::ZipError) -> ArchiveError {
        let cause = match error {
            // The library's own text names parts of the format, as in "Could not find EOCD".
            zip::result::ZipError::InvalidArchive(_) => "it is incomplete, damaged or another kind of file".to_owned(),
            other => other.to_string(),
        };
        ArchiveError::Unreadable { cause }
    }
}

fn examples(names: &[String]) -> String {
    const SHOWN: usize = 5;
    let shown = Vec::from_iter(names.iter().take(SHOWN).map(|name| excerpt(name))).join(", ");
    match names.len() {
        0 => String::new(),
        1..=SHOWN => format!(": the archive has {shown}"),
        count => format!(": the archive has {shown} and {} more", count - SHOWN),
    }
}
