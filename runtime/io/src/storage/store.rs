//! One object store: this machine's disk, a bucket, a container or an SFTP server.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use datafusion::execution::object_store::ObjectStoreUrl;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};

use super::disk::DurableDisk;
use super::disk_copy::DiskCopies;
use super::sftp::SftpStore;
use super::version::file_version;

#[derive(Clone, Debug)]
pub struct Store {
    pub objects: Arc<dyn ObjectStore>,
    /// The name under which DataFusion finds this store. Two containers of one account have different keys, and so does
    /// one container with two sets of credentials.
    pub key: ObjectStoreUrl,
    /// The start of its files' URLs. It is empty for the disk.
    pub(crate) root: Arc<str>,
    /// The same store as `objects`, if it is an SFTP server.
    pub(crate) sftp: Option<SftpStore>,
    /// `None` unless this is the real disk.
    pub(super) copies: Option<Arc<DiskCopies>>,
}

impl Store {
    pub fn disk() -> Store {
        static DISK: LazyLock<Arc<DurableDisk>> = LazyLock::new(Arc::default);
        Store { copies: Some(Arc::default()), ..Store::in_place_of_disk(DISK.clone()) }
    }

    /// Makes local paths refer to another store, such as one in memory for a test.
    pub fn in_place_of_disk(objects: Arc<dyn ObjectStore>) -> Store {
        Store { objects, key: ObjectStoreUrl::local_filesystem(), root: Arc::default(), sftp: None, copies: None }
    }

    /// The path on this machine's disk, or `None` for a cloud store.
    pub(crate) fn local_path(&self, path: &Path) -> Option<PathBuf> {
        // `object_store` converts only the paths of files, so convert that of a file inside, and take its parent.
        let inner = (!self.is_remote()).then(|| LocalFileSystem::new().path_to_filesystem(&path.clone().join("file")));
        Some(inner?.ok()?.parent()?.to_owned())
    }

    /// A text that changes whenever the file is written.
    pub(crate) fn version_of(&self, meta: &ObjectMeta) -> String {
        file_version(meta, !self.is_remote())
    }

    pub(crate) fn is_remote(&self) -> bool {
        !self.root.is_empty()
    }
}

impl std::ops::Deref for Store {
    type Target = Arc<dyn ObjectStore>;

    fn deref(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }
}
