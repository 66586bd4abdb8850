//! Chooses the entry of a zip archive from which a declaration is inferred.

use std::cmp::Reverse;

use elt_io::base::Result;
use elt_io::connect::format::{Archive, ArchiveEntry, FormatEntry, UNSUPPORTED_EXTENSIONS, format_extension};
use elt_plan::excerpt;

use super::error::InferFileError;
use super::sample::SampleFile;

const MAX_NAMES_SHOWN: usize = 5;

/// Returns the largest entry that looks like data, and a remark if there are others.
pub(super) fn choose_entry(sample: &SampleFile) -> Result<(ArchiveEntry, Option<String>)> {
    let list =
        |name: &str, content| Archive::open(name, content)?.map_or(Ok(Vec::new()), |archive| archive.matching("**"));
    let mut entries = sample.read(list)?;
    // A `.txt` file beside a `.csv` file is more likely a readme than the data.
    let rank = |entry: &ArchiveEntry| {
        let extension = format_extension(&entry.name);
        let is_data = ["csv", "tsv"].contains(&&*extension) || FormatEntry::with_extension(&extension).is_some();
        Reverse((is_data, !UNSUPPORTED_EXTENSIONS.contains(&&*extension), entry.size))
    };
    let best = (0..entries.len()).min_by_key(|&index| rank(&entries[index]));
    let chosen = entries.remove(best.ok_or_else(|| InferFileError::NoRecords { path: sample.name.to_owned() })?);
    let mut others = Vec::from_iter(entries.iter().take(MAX_NAMES_SHOWN).map(|entry| excerpt(&entry.name))).join(", ");
    if entries.len() > MAX_NAMES_SHOWN {
        others += &format!(" and {} more", entries.len() - MAX_NAMES_SHOWN);
    }
    let remark = format!("The archive also has {others}. A pattern in `member` can choose several.");
    Ok((chosen, (!entries.is_empty()).then_some(remark)))
}
