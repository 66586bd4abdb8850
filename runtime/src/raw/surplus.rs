//! Which of the records that were just read raw lacks. Records are compared by hashes, which wait on disk and are taken
//! up a share at a time, so memory does not grow with their number.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use elt_compiler::internal::Column;
use futures::TryStreamExt;

use super::records::{EACH, REJECT, Records};
use super::replaced::Replaced;
use super::scale::field_of;
use super::shared::Shared;
use super::{LandedFile, Mark, Marks, Range, Scale, Spooled};
use crate::database::Cell;
use crate::error::{Context, Result};
use crate::format::fold;
use crate::stop::Stop;
use crate::store::Folder;

const RECORDS_AT_ONCE: u64 = 1 << 20;

/// Stands for the content of a record that cannot equal a new one, and may still be its key's newest.
const OTHER: u128 = 0;

/// Stands for the watermark value of a record that is not in the margin.
const OUTSIDE: u128 = 0;

/// What is kept of each record. Both kinds start with its identity, and its watermark value within the margin.
const IDENTITY: usize = 0;
const VALUE: usize = 1;
/// A new record goes on with a bit for each set of shared columns that it extends, and then its content over each set.
const EXTENDS: usize = 2;
const CONTENTS: usize = 3;
/// A landed record goes on with its content, and with its file and place if its batch stands.
const CONTENT: usize = 2;
const LOCATION: usize = 3;
const LANDED_WIDTH: usize = 4;
const DISCARDED: u128 = u128::MAX;

pub(super) struct Comparison<'a> {
    pub(super) records: &'a Records,
    pub(super) scale: Option<&'a Scale>,
    pub(super) key: &'a [Column],
    pub(super) declared: &'a [Column],
    pub(super) folder: &'a Folder,
    /// In the order in which they landed.
    pub(super) landed: Vec<Landed<'a>>,
    /// If there are any, the new records all lie within these.
    pub(super) ranges: &'a [Range],
    /// As in `Pass`.
    pub(super) margin: Option<Range>,
    /// Whether a new record replaces its landed copy if it has a declared column that the copy lacks.
    pub(super) is_reload: bool,
    pub(super) stop: &'a Stop,
}

#[derive(Clone, Copy)]
pub(super) struct Landed<'a> {
    pub(super) file: &'a LandedFile,
    pub(super) batch: u64,
    pub(super) is_standing: bool,
    /// For a reply, the columns that were declared when it landed.
    pub(super) declared: Option<&'a [String]>,
}

pub(super) struct Surplus {
    /// A bit for each new record.
    pub(super) lacking: BooleanBuffer,
    /// The landed records whose place some of those take.
    pub(super) replaced: Vec<Replaced>,
}

impl Surplus {
    pub(super) fn all(count: u64) -> Surplus {
        Surplus { lacking: BooleanBuffer::new_set(count as usize), replaced: Vec::new() }
    }

    pub(super) fn count(&self) -> u64 {
        self.lacking.count_set_bits() as u64
    }
}

/// What is known of the new records that share a key.
#[derive(Default)]
struct Identity {
    times: u32,
    newest: u128,
    newest_standing: u128,
    /// Of that standing record.
    location: u128,
}

/// The landed records of one content that no new record has matched yet, and those to replace.
#[derive(Default)]
struct Copies {
    standing: u64,
    discarded: u64,
    replaced: u64,
}

impl Comparison<'_> {
    pub(super) async fn surplus(&self, fresh: &Spooled) -> Result<Surplus> {
        let Some(first) = fresh.files.first() else { return Ok(Surplus::all(0)) };
        let names = self.names(&fresh.folder, first).await?;
        // Files differ in the columns that they share with the new records, which are hashed once for each such set.
        let shared = self.shared_columns(&names).await?;
        let mut sets = Vec::from_iter(BTreeSet::from_iter(&shared));
        sets.sort_by_key(|set| std::cmp::Reverse(set.names.len()));
        let mut common = Shared::default();
        common.names = sets.iter().map(|set| set.names.clone()).reduce(|all, set| &all & &set).unwrap_or_default();
        let is_keyed = !self.key.is_empty() && self.key.iter().all(|part| field_of(part, names.iter()).is_ok());
        let identities = |rows: &RecordBatch| if is_keyed { self.keys(rows) } else { self.contents(rows, &common) };
        let margin = self.margin.filter(|_| !is_keyed);

        let (mut new, mut marks) = (Tape::new()?, Marks::default());
        for file in &fresh.files {
            let (mut batches, value) =
                (self.stop.rows(self.records.read(&fresh.folder, file).await?), values(margin, file));
            while let Some(rows) = batches.try_next().await? {
                let found = self.scale.map(|scale| scale.marks(&rows)).transpose()?.unwrap_or_default();
                found.iter().for_each(|mark| marks.add(*mark));
                let contents: Vec<_> = sets.iter().map(|set| self.contents(&rows, set)).collect();
                for (row, identity) in identities(&rows).into_iter().enumerate() {
                    let is_extended = |(set, _): &(&&Shared, u32)| self.is_reload && set.is_extended_by(&rows, row);
                    let extends =
                        sets.iter().zip(0..u128::BITS).filter(is_extended).map(|(_, bit)| 1_u128 << bit).sum();
                    let start = [identity, value(found.get(row).copied().flatten()), extends];
                    new.write(start.into_iter().chain(contents.iter().map(|hashes| hashes[row])))?;
                }
            }
        }
        let is_asked = |mark| self.ranges.is_empty() || self.ranges.iter().any(|range| range.contains(mark));
        let mut old = Tape::new()?;
        for (number, (Landed { file, is_standing, .. }, set)) in self.landed.iter().zip(&shared).enumerate() {
            let (mut batches, mut place) = (self.stop.rows(self.records.read(self.folder, file).await?), 0..);
            let value = values(margin.filter(|_| *is_standing), file);
            while let Some(rows) = batches.try_next().await? {
                let found = self.scale.and_then(|scale| scale.marks(&rows).ok());
                let is_near = |row: &usize| {
                    found.as_ref().is_none_or(|found| marks.covers(found[*row]) && found[*row].is_none_or(is_asked))
                };
                let near: Vec<usize> = (0..rows.num_rows()).filter(is_near).collect();
                let keys = is_keyed.then(|| self.keys(&rows));
                let (contents, commons) =
                    (self.hashes(&rows, set, &near), self.hashes(&rows, &common, if is_keyed { &[] } else { &near }));
                let mut near = near.iter().enumerate().peekable();
                for (row, place) in (0..rows.num_rows()).zip(&mut place) {
                    let index = near.next_if(|(_, near)| **near == row).map(|(index, _)| index);
                    let identity = keys.as_ref().map(|keys| keys[row]).or_else(|| Some(commons[index?]));
                    if let Some(identity) = identity.filter(|_| !file.is_repeat(place)) {
                        let mark = found.as_ref().and_then(|found| found[row]);
                        let location =
                            if *is_standing { (number as u128) << 64 | u128::from(place) } else { DISCARDED };
                        old.write([identity, value(mark), index.map_or(OTHER, |index| contents[index]), location])?;
                    }
                }
            }
        }
        tokio::task::block_in_place(|| {
            let width = CONTENTS + sets.len();
            let mut surplus = self.judge(fresh.rows(), width, is_keyed, &mut new, &mut old)?;
            if margin.is_some() && surplus.count() > 0 {
                surplus.lacking = without_changes_in_place(&surplus.lacking, width, &mut new, &mut old)?;
            }
            Ok(surplus)
        })
    }

    fn judge(&self, count: u64, width: usize, is_keyed: bool, new: &mut Tape, old: &mut Tape) -> Result<Surplus> {
        let mut lacking = BooleanBufferBuilder::new(count as usize);
        lacking.append_n(count as usize, false);
        let mut replaced: BTreeMap<usize, BooleanBufferBuilder> = BTreeMap::new();
        let mut replace = |location: u128| {
            let (bits, place) = (replaced.entry((location >> 64) as usize), location as u64 as usize);
            let bits = bits.or_insert_with(|| BooleanBufferBuilder::new(0));
            bits.append_n((place + 1).saturating_sub(bits.len()), false);
            bits.set_bit(place, true);
        };
        let shares = u128::from(count.div_ceil(RECORDS_AT_ONCE));
        for share in 0..shares {
            self.stop.check()?;
            let (mut identities, mut copies) = (HashMap::<u128, Identity>::new(), HashMap::<u128, Copies>::new());
            new.each(width, |_, record| {
                if record[IDENTITY] % shares == share {
                    identities.entry(record[IDENTITY]).or_default().times += 1;
                }
            })?;
            old.each(LANDED_WIDTH, |_, record| {
                let Some(identity) = identities.get_mut(&record[IDENTITY]) else { return };
                let is_standing = record[LOCATION] != DISCARDED;
                identity.newest = record[CONTENT];
                if is_standing {
                    (identity.newest_standing, identity.location) = (record[CONTENT], record[LOCATION]);
                }
                if !is_keyed || identity.times > 1 {
                    let copies = copies.entry(record[CONTENT]).or_default();
                    *(if is_standing { &mut copies.standing } else { &mut copies.discarded }) += 1;
                }
            })?;
            new.each(width, |place, record| {
                let (Some(identity), contents) = (identities.get(&record[IDENTITY]), &record[CONTENTS..]) else {
                    return;
                };
                let extends = |set: usize| record[EXTENDS].checked_shr(set as u32).is_some_and(|bits| bits & 1 == 1);
                // Where the source repeats a key, its rows would otherwise take turns at being new.
                let is_lacking = if is_keyed && identity.times == 1 {
                    let is_discarded =
                        identity.newest != identity.newest_standing && contents.contains(&identity.newest);
                    match contents.iter().position(|content| *content == identity.newest_standing) {
                        _ if is_discarded => false,
                        Some(set) if extends(set) => {
                            replace(identity.location);
                            true
                        }
                        found => found.is_none(),
                    }
                } else {
                    let mut sets = contents.iter().enumerate();
                    sets.find_map(|(set, content)| copies.get_mut(content)?.take(extends(set))).unwrap_or(true)
                };
                lacking.set_bit(place, is_lacking);
            })?;
            if copies.values().any(|copies| copies.replaced > 0) {
                old.each(LANDED_WIDTH, |_, record| {
                    let is_due = |copies: &&mut Copies| copies.replaced > 0 && record[LOCATION] != DISCARDED;
                    if let Some(copies) = copies.get_mut(&record[CONTENT]).filter(is_due) {
                        copies.replaced -= 1;
                        replace(record[LOCATION]);
                    }
                })?;
            }
        }
        let describe = |(number, mut bits): (usize, BooleanBufferBuilder)| Replaced {
            batch: self.landed[number].batch,
            path: self.landed[number].file.path.clone(),
            records: bits.finish().set_slices().map(|(start, end)| (start as u64, end as u64)).collect(),
        };
        Ok(Surplus { lacking: lacking.finish(), replaced: replaced.into_iter().map(describe).collect() })
    }

    fn keys(&self, rows: &RecordBatch) -> Vec<u128> {
        let names = || rows.schema_ref().fields().iter().map(|field| field.name());
        let own = [EACH, REJECT].map(|name| names().position(|own| own == name));
        let columns: Vec<usize> =
            self.key.iter().map(|part| field_of(part, names()).ok()).chain(own).flatten().collect();
        (0..rows.num_rows()).map(|row| hash(blake3::Hasher::new(), rows, &columns, row)).collect()
    }

    fn contents(&self, rows: &RecordBatch, set: &Shared) -> Vec<u128> {
        self.hashes(rows, set, &Vec::from_iter(0..rows.num_rows()))
    }

    /// Over the columns of the set, in the order of their names.
    fn hashes(&self, rows: &RecordBatch, set: &Shared, wanted: &[usize]) -> Vec<u128> {
        let names = rows.schema_ref().fields().iter().map(|field| fold(field.name()));
        let mut named: Vec<_> = names.zip(0..).filter(|(name, _)| set.names.contains(name)).collect();
        named.sort();
        let (mut start, columns) = (blake3::Hasher::new(), Vec::from_iter(named.into_iter().map(|(_, index)| index)));
        start.update(blake3::hash(format!("{set:?}").as_bytes()).as_bytes());
        wanted.iter().map(|&row| hash(start.clone(), rows, &columns, row)).collect()
    }
}

impl Copies {
    /// Matches one with a new record, and says whether that replaces it. `None` if there is none left.
    fn take(&mut self, is_extended: bool) -> Option<bool> {
        if self.standing == 0 {
            self.discarded = self.discarded.checked_sub(1)?;
            return Some(false);
        }
        self.standing -= 1;
        self.replaced += u64::from(is_extended);
        Some(is_extended)
    }
}

/// Gives a number for each watermark value within the margin. It differs between the values of `for_each`.
fn values(margin: Option<Range>, file: &LandedFile) -> impl Fn(Option<Mark>) -> u128 + use<> {
    let each = u128::from_le_bytes(
        blake3::hash(file.each.as_deref().unwrap_or_default().as_bytes()).as_bytes().as_chunks().0[0],
    );
    move |mark| {
        let inside = mark.filter(|mark| margin.is_some_and(|margin| margin.contains(*mark)));
        inside.map_or(OUTSIDE, |mark| mark.0.cast_unsigned() ^ each)
    }
}

/// Where the source has as many rows of a watermark value as raw, those that differ are old rows that were changed in place.
fn without_changes_in_place(
    lacking: &BooleanBuffer,
    width: usize,
    new: &mut Tape,
    old: &mut Tape,
) -> Result<BooleanBuffer> {
    let mut balances = HashMap::<u128, i64>::new();
    new.each(width, |place, record| {
        if lacking.value(place) && record[VALUE] != OUTSIDE {
            balances.insert(record[VALUE], 0);
        }
    })?;
    new.each(width, |_, record| _ = balances.get_mut(&record[VALUE]).map(|balance| *balance += 1))?;
    old.each(LANDED_WIDTH, |_, record| _ = balances.get_mut(&record[VALUE]).map(|balance| *balance -= 1))?;
    let mut kept = BooleanBufferBuilder::new(lacking.len());
    new.each(width, |place, record| kept.append(lacking.value(place) && balances.get(&record[VALUE]) != Some(&0)))?;
    Ok(kept.finish())
}

/// Of the values' text, which stays the same where a column lands as another type.
fn hash(mut hasher: blake3::Hasher, rows: &RecordBatch, columns: &[usize], row: usize) -> u128 {
    fn feed(hasher: &mut blake3::Hasher, cell: &Cell) {
        let mut bytes = |bytes: &[u8]| _ = hasher.update(&(bytes.len() as u32).to_le_bytes()).update(bytes);
        match cell {
            Cell::Null => _ = hasher.update(&u32::MAX.to_le_bytes()),
            Cell::Bytes(own) => bytes(own),
            Cell::List(items) => {
                bytes(&items.len().to_le_bytes());
                items.iter().for_each(|item| feed(hasher, item));
            }
            other => bytes(other.shortest_text().unwrap_or_default().as_bytes()),
        }
    }
    columns.iter().for_each(|&column| feed(&mut hasher, &Cell::at(rows.column(column), row)));
    u128::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0])
}

/// Hashes in a temporary file.
struct Tape(BufWriter<std::fs::File>);

const TAPE: &str = "cannot use a temporary file";

impl Tape {
    fn new() -> Result<Tape> {
        tempfile::tempfile().map(BufWriter::new).map(Tape).context(TAPE)
    }

    fn write(&mut self, record: impl IntoIterator<Item = u128>) -> Result<()> {
        record.into_iter().try_for_each(|hash| self.0.write_all(&hash.to_le_bytes())).context(TAPE)
    }

    fn each(&mut self, width: usize, mut take: impl FnMut(usize, &[u128])) -> Result<()> {
        let count = self.0.seek(std::io::SeekFrom::End(0)).context(TAPE)? as usize / (16 * width);
        self.0.rewind().context(TAPE)?;
        let (mut reader, mut record, mut bytes) = (BufReader::new(self.0.get_ref()), vec![0; width], [0; 16]);
        for place in 0..count {
            for hash in &mut record {
                reader.read_exact(&mut bytes).context(TAPE)?;
                *hash = u128::from_le_bytes(bytes);
            }
            take(place, &record);
        }
        Ok(())
    }
}
