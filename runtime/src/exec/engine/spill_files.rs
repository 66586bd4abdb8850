//! DataFusion's spill files. These have no name, so no other user can open them, and they disappear even if the process
//! is killed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use datafusion::error::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use elt_io::base::Context;
use futures::{Stream, stream};

const BLOCK_BYTES: usize = 128 << 10;
const FAILED: &str = "cannot keep rows in the temporary folder";

pub(super) struct UnnamedFiles;

impl TempFileFactory for UnnamedFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(UnnamedFile(Arc::new(Mutex::new(tempfile::tempfile().context(FAILED)?)))))
    }
}

/// A shuffle reads its file while it is still being written, so each access sets the position first.
#[derive(Clone)]
struct UnnamedFile(Arc<Mutex<File>>);

impl UnnamedFile {
    fn file(&self) -> MutexGuard<'_, File> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn block_at(&self, offset: u64) -> io::Result<Bytes> {
        let (mut file, mut block) = (self.file(), Vec::with_capacity(BLOCK_BYTES));
        file.seek(SeekFrom::Start(offset))?;
        (&*file).take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
        Ok(block.into())
    }
}

impl SpillFile for UnnamedFile {
    fn size(&self) -> Option<u64> {
        self.file().metadata().ok().map(|metadata| metadata.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        Ok(Box::pin(stream::try_unfold((self.clone(), 0), |(file, offset)| async move {
            let block = file.block_at(offset).context(FAILED)?;
            let end = offset + block.len() as u64;
            Ok((!block.is_empty()).then_some((block, (file, end))))
        })))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for UnnamedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.file();
        let written = file.seek(SeekFrom::End(0)).and_then(|_| file.write_all(bytes));
        written.context(FAILED).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for UnnamedFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
