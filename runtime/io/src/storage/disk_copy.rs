//! Copies a large file within one disk, so that the page cache does not hold it twice.
//!
//! Filling the cache takes several times as long as writing to a fast disk, so the copy goes past it. The command that
//! made the copy usually reads it next. It then reads the original, which is still cached, and checks each block
//! against a checksum from the time of the copy. A block that has changed since is read from the copy.
//!
//! The original is hashed in a pass of its own, which does not wait for the disk. So the command can begin to read
//! before the copy is complete.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, mpsc};
use std::thread::Builder;

use xxhash_rust::xxh3::xxh3_64;

use super::copied_file::{BLOCK_BYTES, CopiedFile, Original};
use super::disk::DraftFile;
use crate::base::{Context, Result};

/// A smaller file is copied through the cache.
const MIN_BYTES: u64 = 16 << 20;
/// One part is written while the next ones are read.
const PART_BYTES: usize = 32 * BLOCK_BYTES;
const PARTS: usize = 4;
/// A part of this size stays in a core's cache while it is hashed.
const CACHED_BYTES: usize = 4 * BLOCK_BYTES;
/// A write can pass the cache only from an address that is a multiple of this.
const ALIGNMENT: usize = 4096;

/// The copies that one command has made, by their paths.
#[derive(Debug, Default)]
pub(super) struct DiskCopies(Mutex<HashMap<PathBuf, Arc<Original>>>);

pub(crate) enum DiskCopy {
    /// The file is small, or on another disk than the copy. Nothing has been done.
    NotApplicable,
    /// The file changed while it was read. There is no copy.
    Changed,
    Done(CopiedContent),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CopiedContent {
    pub(crate) size: u64,
    pub(crate) hash: blake3::Hash,
}

/// Takes the number of bytes that have just been copied. An error stops the copy.
pub(crate) type CopyWatcher<'a> = &'a (dyn Fn(u64) -> Result<()> + Sync);

impl DiskCopies {
    /// Calls `on_readable` as soon as `open` works, which may be long before the copy exists. This blocks.
    pub(super) fn copy(
        &self,
        (from, to): (&Path, &Path),
        watcher: CopyWatcher,
        on_readable: impl FnOnce(CopiedContent),
    ) -> Result<DiskCopy> {
        if !is_large_on_disk_of(from, to) {
            return Ok(DiskCopy::NotApplicable);
        }
        let unwritable = format!("cannot write {}", to.display());
        let draft = DraftFile::new(to.to_owned()).context(&unwritable)?;
        let copying = Arc::new(RwLock::new(()));
        let _lock = copying.write();
        let copied = std::thread::scope(|scope| {
            let ((send_full, full), (send_empty, empty)) = (mpsc::channel(), mpsc::channel());
            let writer = Builder::new().spawn_scoped(scope, || write_parts(&draft.file, full, send_empty));
            let writer = writer.context(&unwritable)?;
            let reader = Builder::new().spawn_scoped(scope, move || send_parts(from, watcher, send_full, empty));
            let reader = reader.context(&unwritable)?;
            let (original, content) = hash(from, watcher, Arc::clone(&copying))?;
            self.originals().insert(to.to_owned(), Arc::clone(&original));
            on_readable(content);
            writer.join().unwrap_or_else(|panic| resume_unwind(panic)).context(&unwritable)?;
            if reader.join().unwrap_or_else(|panic| resume_unwind(panic))? != original.checksums {
                return Ok(DiskCopy::Changed);
            }
            draft.publish(true).context(&unwritable).map(|_| DiskCopy::Done(content))
        });
        if !matches!(copied, Ok(DiskCopy::Done(_))) {
            self.originals().remove(to);
        }
        copied
    }

    /// `None` if the file is not one of the copies, or if its original is gone. In that case it waits for the copy.
    pub(super) fn open(&self, copy: &Path) -> Option<CopiedFile> {
        let original = Arc::clone(self.originals().get(copy)?);
        CopiedFile::open(original, copy)
    }

    fn originals(&self) -> MutexGuard<'_, HashMap<PathBuf, Arc<Original>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn hash(path: &Path, watcher: CopyWatcher, copying: Arc<RwLock<()>>) -> Result<(Arc<Original>, CopiedContent)> {
    let unreadable = format!("cannot read {}", path.display());
    let (source, mut part) = (fs::File::open(path).context(&unreadable)?, Part::new(CACHED_BYTES));
    let (mut hasher, mut checksums) = (blake3::Hasher::new(), Vec::new());
    loop {
        watcher(0)?;
        part.fill(&source).context(&unreadable)?;
        hasher.update(part.bytes());
        checksums.extend(part.checksums());
        if !part.is_full() {
            let content = CopiedContent { size: hasher.count(), hash: hasher.finalize() };
            return Ok((Arc::new(Original { path: path.to_owned(), size: content.size, checksums, copying }), content));
        }
    }
}

/// Reads the file for `write_parts`, and returns the checksums of what it has read.
fn send_parts(
    path: &Path,
    watcher: CopyWatcher,
    full: mpsc::Sender<Part>,
    empty: mpsc::Receiver<Part>,
) -> Result<Vec<u64>> {
    let unreadable = format!("cannot read {}", path.display());
    let (source, mut checksums) = (fs::File::open(path).context(&unreadable)?, Vec::new());
    // If the writer fails, no more parts come back.
    for mut part in std::iter::repeat_with(|| Part::new(PART_BYTES)).take(PARTS).chain(empty) {
        part.fill(&source).context(&unreadable)?;
        watcher(part.length as u64)?;
        checksums.extend(part.checksums());
        let is_last = !part.is_full();
        if full.send(part).is_err() || is_last {
            break;
        }
    }
    Ok(checksums)
}

#[cfg(target_os = "linux")]
fn is_large_on_disk_of(from: &Path, to: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let target = to.ancestors().find_map(|folder| folder.metadata().ok());
    let both = from.metadata().ok().zip(target);
    both.is_some_and(|(source, target)| source.is_file() && source.len() >= MIN_BYTES && source.dev() == target.dev())
}

#[cfg(not(target_os = "linux"))]
fn is_large_on_disk_of(_: &Path, _: &Path) -> bool {
    let _ = MIN_BYTES;
    false
}

/// Some file systems refuse this, and then writes go through the cache as usual.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn pass_cache(file: &fs::File, passes: bool) {
    #[cfg(target_os = "linux")]
    let _ =
        rustix::fs::fcntl_setfl(file, if passes { rustix::fs::OFlags::DIRECT } else { rustix::fs::OFlags::empty() });
}

fn write_parts(mut file: &fs::File, full: mpsc::Receiver<Part>, empty: mpsc::Sender<Part>) -> io::Result<()> {
    pass_cache(file, true);
    for part in full {
        let start = file.stream_position()?;
        match file.write_all(part.bytes()) {
            // The part is not a whole number of the disk's blocks, as is usual for the last one.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                pass_cache(file, false);
                file.seek(SeekFrom::Start(start))?;
                file.write_all(part.bytes())?;
            }
            written => written?,
        }
        let _ = empty.send(part);
    }
    file.sync_data()
}

struct Part {
    memory: Vec<u8>,
    /// The offset of the first aligned byte.
    start: usize,
    length: usize,
}

impl Part {
    fn new(capacity: usize) -> Part {
        let memory = vec![0; capacity + ALIGNMENT];
        Part { start: memory.as_ptr().addr().wrapping_neg() % ALIGNMENT, memory, length: 0 }
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.length]
    }

    fn checksums(&self) -> impl Iterator<Item = u64> {
        self.bytes().chunks(BLOCK_BYTES).map(xxh3_64)
    }

    fn capacity(&self) -> usize {
        self.memory.len() - ALIGNMENT
    }

    fn is_full(&self) -> bool {
        self.length == self.capacity()
    }

    /// It is full afterwards, unless the file has ended.
    fn fill(&mut self, mut source: &fs::File) -> io::Result<()> {
        let capacity = self.capacity();
        self.length = 0;
        while self.length < capacity {
            match source.read(&mut self.memory[self.start..][self.length..capacity]) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => self.length += read?,
            }
        }
        Ok(())
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    /// From outside, no test can change a source between the moments at which a run lands it and reads it.
    #[test]
    fn a_copy_reads_the_same_whatever_happens_to_its_original() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to, copies) = (folder.path().join("a"), folder.path().join("raw/b"), DiskCopies::default());
        let bytes = Vec::from_iter(0..251_u8).repeat(MIN_BYTES as usize / 250);
        fs::write(&from, &bytes).unwrap();
        let mut early = Vec::new();
        let read_early = |_| _ = copies.open(&to).unwrap().stream().read_to_end(&mut early).unwrap();
        let DiskCopy::Done(content) = copies.copy((&from, &to), &|_| Ok(()), read_early).unwrap() else { panic!() };
        assert_eq!(content, CopiedContent { size: bytes.len() as u64, hash: blake3::hash(&bytes) });
        assert!(early == bytes && fs::read(&to).unwrap() == bytes);

        let mut edited = bytes.clone();
        edited[70_000] ^= 1;
        for source in [&bytes[..], &edited, &bytes[..100_000]] {
            fs::write(&from, source).unwrap();
            let (file, mut read) = (copies.open(&to).unwrap(), Vec::new());
            file.stream().read_to_end(&mut read).unwrap();
            assert!(read == bytes);
            for range in [69_000..140_000, bytes.len() - 9..bytes.len()] {
                assert!(file.range(range.start as u64..range.end as u64).unwrap() == bytes[range]);
            }
        }
        fs::remove_file(&from).unwrap();
        assert!(copies.open(&to).is_none());
    }

    #[test]
    fn there_is_no_copy_of_other_bytes_than_were_hashed() {
        let folder = tempfile::tempdir().unwrap();
        let (from, to, copies) = (folder.path().join("a"), folder.path().join("raw/b"), DiskCopies::default());
        fs::write(&from, vec![1; MIN_BYTES as usize]).unwrap();
        // The copy waits after its first part until the file has been hashed and changed.
        let is_changed = std::sync::OnceLock::new();
        let watcher = |bytes| {
            if bytes > 0 {
                is_changed.wait();
            }
            Ok(())
        };
        let change = |_| *is_changed.get_or_init(|| fs::write(&from, vec![2; MIN_BYTES as usize]).unwrap());
        assert!(matches!(copies.copy((&from, &to), &watcher, change), Ok(DiskCopy::Changed)));
        assert!(copies.open(&to).is_none() && fs::read_dir(folder.path().join("raw")).unwrap().next().is_none());
    }
}
