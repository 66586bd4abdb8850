//! Folders and files, on this machine's disk, in a cloud store or on an SFTP server. This layer does not know what the
//! files contain.

mod azure;
mod cloud;
mod copied_file;
mod damage;
mod disk;
mod disk_copy;
mod document;
mod file;
mod folder;
mod listing;
mod page_cache;
mod parts;
mod sftp;
mod store;
mod stores;
mod transfer;
mod version;

pub use damage::{DamagedFile, DamagedFiles, OnDamage};
pub(crate) use damage::{checksum, checksum_text};
pub(crate) use disk_copy::{CopiedContent, CopyWatcher, DiskCopy};
pub use file::File;
pub use folder::Folder;
pub(crate) use page_cache::OnePass;
pub(crate) use parts::PART_SIZE;
pub use sftp::answer_ssh_prompt;
pub use store::Store;
pub use stores::Stores;
pub use transfer::Linking;
pub(crate) use version::is_untouched;
