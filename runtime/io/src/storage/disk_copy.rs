//! Copies a large file within one disk, so that the page cache does not hold it twice.
//!
//! Filling the cache takes several times as long as writing to a fast disk, so the copy goes past it. The command that
//! made the copy usually reads it next. It then reads the original, which is still cached, and checks each block
//! against a checksum from the time of the copy. A block that has changed since is read from the copy.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::disk::DraftFile;
use crate::base::{Context, Result};

/// A smaller file is copied through the cache.
const MIN_BYTES: u64 = 16 << 20;
/// Each block of this size has a checksum.
const BLOCK_BYTES: usize = 64 << 10;
/// One part is written while the next ones are read.
const PART_BYTES: usize = 32 * BLOCK_BYTES;
const PARTS: usize = 4;
/// A write can pass the cache only from an address that is a multiple of this.
const ALIGNMENT: usize = 4096;

/// The copies that one command has made, by their paths.
#[derive(Debug, Default)]
pub(super) struct DiskCopies(Mutex<HashMap<PathBuf, Arc<Original>>>);

#[derive(Debug)]
struct Original {
    path: PathBuf,
    size: u64,
    checksums: Vec<u64>,
}

impl DiskCopies {
    /// Shows each part of the file to `inspect`, in order. Returns false, and copies nothing, unless the file is large
    /// and on the disk of `to`. This blocks.
    pub(super) fn copy(&self, from: &Path, to: &Path, inspect: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        if !is_large_on_disk_of(from, to) {
            return Ok(false);
        }
        let [unreadable, unwritable] =
            [("read", from), ("write", to)].map(|(verb, path)| format!("cannot {verb} {}", path.display()));
        let source = fs::File::open(from).context(&unreadable)?;
        let draft = DraftFile::new(to.to_owned()).context(&unwritable)?;
        let mut original = Original { path: from.to_owned(), size: 0, checksums: Vec::new() };
        std::thread::scope(|scope| {
            let ((send_full, full), (send_empty, empty)) = (mpsc::channel(), mpsc::channel());
            let file = &draft.file;
            let writer = std::thread::Builder::new().spawn_scoped(scope, move || write_parts(file, full, send_empty));
            let writer = writer.context(&unwritable)?;
            // If the writer fails, no more parts come back.
            for mut part in std::iter::repeat_with(Part::new).take(PARTS).chain(empty) {
                part.fill(&source).context(&unreadable)?;
                inspect(part.bytes())?;
                original.size += part.length as u64;
                original.checksums.extend(part.bytes().chunks(BLOCK_BYTES).map(xxh3_64));
                let is_last = part.length < PART_BYTES;
                if send_full.send(part).is_err() || is_last {
                    break;
                }
            }
            drop(send_full);
            writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).context(&unwritable)
        })?;
        draft.publish(true).context(&unwritable)?;
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(to.to_owned(), Arc::new(original));
        Ok(true)
    }

    /// `None` if the file is not one of the copies, or if its original is gone.
    pub(super) fn open(&self, copy: &Path) -> Option<CopiedFile> {
        let original = Arc::clone(self.0.lock().unwrap_or_else(PoisonError::into_inner).get(copy)?);
        // Opening a named pipe would wait for a writer.
        let source = original.path.is_file().then(|| fs::File::open(&original.path).ok())??;
        let files = Arc::new(Mutex::new([source, fs::File::open(copy).ok()?]));
        Some(CopiedFile { original, files, position: 0 })
    }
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
    fn new() -> Part {
        let memory = vec![0; PART_BYTES + ALIGNMENT];
        Part { start: memory.as_ptr().addr().wrapping_neg() % ALIGNMENT, memory, length: 0 }
    }

    fn bytes(&self) -> &[u8] {
        &self.memory[self.start..][..self.length]
    }

    /// Only the end of the file leaves it shorter than `PART_BYTES`.
    fn fill(&mut self, mut source: &fs::File) -> io::Result<()> {
        self.length = 0;
        while self.length < PART_BYTES {
            match source.read(&mut self.memory[self.start..][self.length..PART_BYTES]) {
                Ok(0) => break,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => self.length += read?,
            }
        }
        Ok(())
    }
}

/// The bytes of a copy, read from its original wherever that is unchanged. Reading blocks.
#[derive(Clone)]
pub(crate) struct CopiedFile {
    original: Arc<Original>,
    /// The original and the copy.
    files: Arc<Mutex<[fs::File; 2]>>,
    position: u64,
}

impl CopiedFile {
    pub(crate) fn stream(&self) -> impl Read + Send + use<> {
        BufReader::with_capacity(BLOCK_BYTES, self.clone())
    }

    pub(crate) fn range(&self, range: Range<u64>) -> io::Result<Bytes> {
        let start = range.start - range.start % BLOCK_BYTES as u64;
        let end = range.end.next_multiple_of(BLOCK_BYTES as u64).min(self.original.size).max(range.end);
        let mut bytes = vec![0; (end - start) as usize];
        self.read_blocks(start, &mut bytes)?;
        Ok(Bytes::from(bytes).slice((range.start - start) as usize..(range.end - start) as usize))
    }

    fn read_blocks(&self, start: u64, bytes: &mut [u8]) -> io::Result<()> {
        let read =
            |file: &mut fs::File, bytes: &mut [u8]| file.seek(SeekFrom::Start(start)).and(file.read_exact(bytes));
        let [source, copy] = &mut *self.files.lock().unwrap_or_else(PoisonError::into_inner);
        let checksums = self.original.checksums.iter().skip((start / BLOCK_BYTES as u64) as usize).copied();
        let checksums = checksums.take(bytes.len().div_ceil(BLOCK_BYTES));
        if read(source, bytes).is_ok() && bytes.chunks(BLOCK_BYTES).map(xxh3_64).eq(checksums) {
            return Ok(());
        }
        read(copy, bytes)
    }
}

impl Read for CopiedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position;
        // `BufReader` usually asks for whole blocks, but its `read_to_end` asks for any number of bytes.
        let is_aligned = start.is_multiple_of(BLOCK_BYTES as u64) && buffer.len() >= BLOCK_BYTES;
        let wanted = if is_aligned { buffer.len() - buffer.len() % BLOCK_BYTES } else { buffer.len() };
        let end = self.original.size.min(start + wanted as u64);
        let buffer = &mut buffer[..(end - start) as usize];
        if is_aligned {
            self.read_blocks(start, buffer)?;
        } else {
            buffer.copy_from_slice(&self.range(start..end)?);
        }
        self.position = end;
        Ok(buffer.len())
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
        let mut seen = Vec::new();
        assert!(copies.copy(&from, &to, &mut |part| seen.write_all(part).context("no memory")).unwrap());
        assert!(seen == bytes && fs::read(&to).unwrap() == bytes);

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
}
