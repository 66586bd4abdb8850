//! Opens the location of a zone, a source or a sink: a folder on this machine, in a cloud store or on an SFTP server.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl};
use elt_plan::{CloudLocation, Location, SftpLocation, SftpOptions, StorageLocation, Text, fingerprint};

use super::cloud::{AccessError, CloudAccess, is_credential};
use super::sftp::{Login, SftpStore};
use super::{Folder, Store};
use crate::base::{Cause, Result, Settings};

#[derive(Debug, thiserror::Error)]
enum OpenStoreError {
    #[error("the location of {owner} {problem}")]
    BadLocation { owner: String, problem: String },
    #[error("{owner} {cause}")]
    NoAccess { owner: String, cause: AccessError },
    #[error(
        "{owner} has no credentials; add `password`, `private_key` or `private_key_path` to its `options`, or allow \
        your own keys and agent with `auth = ambient`"
    )]
    NoLogin { owner: String },
}

impl Cause for OpenStoreError {}

pub struct Stores {
    settings: Arc<Settings>,
    disk: Store,
    /// The remote stores that are open, by the name of their zone, source or sink.
    remotes: Mutex<HashMap<String, Store>>,
    /// Every store that has been opened, for DataFusion's scans.
    pub registry: Arc<dyn ObjectStoreRegistry>,
}

impl Stores {
    pub fn new(settings: Arc<Settings>, disk: Store) -> Stores {
        let registry = Arc::new(DefaultObjectStoreRegistry::new());
        registry.register_store(disk.key.as_ref(), Arc::clone(&disk.objects));
        Stores { settings, disk, remotes: Mutex::default(), registry }
    }

    /// As `open`, for a folder that holds a lake's tables or batches.
    pub(crate) fn open_lake(&self, owner: &str, place: &StorageLocation) -> Result<Folder> {
        self.settings.parse(&format!("the location of {owner}"), &place.location, Location::check_for_lake)?;
        self.open(owner, place)
    }

    /// `owner` names the zone, source or sink that has this location.
    pub fn open(&self, owner: &str, place: &StorageLocation) -> Result<Folder> {
        let location = self.settings.text(&format!("the location of {owner}"), &place.location)?;
        let parsed = Location::parse(&location)
            .map_err(|problem| OpenStoreError::BadLocation { owner: owner.to_owned(), problem: problem.to_string() })?;
        let folder = match parsed {
            Location::Local(path) => Folder::new(self.disk.clone(), &self.settings.path(path))?,
            Location::Cloud(cloud) => {
                self.remote(owner, |key| self.cloud(owner, place, cloud, key))?.folder(cloud.path)?
            }
            Location::Sftp(server) => {
                self.remote(owner, |key| self.sftp(owner, place, server, key))?.folder(server.path)?
            }
        };
        // Messages show a path in its normalised form, so that form is a secret too.
        if let Text::Secret { .. } = place.location {
            self.settings.keep_secret(&folder.to_string());
        }
        Ok(folder)
    }

    /// The top folder of the owner's store, which `build` makes when it is first asked for.
    fn remote(&self, owner: &str, build: impl FnOnce(ObjectStoreUrl) -> Result<Store>) -> Result<Folder> {
        let mut remotes = self.remotes.lock().unwrap_or_else(PoisonError::into_inner);
        if !remotes.contains_key(owner) {
            let store = build(ObjectStoreUrl::parse(format!("store://{}", fingerprint(&owner)))?)?;
            self.registry.register_store(store.key.as_ref(), Arc::clone(&store.objects));
            remotes.insert(owner.to_owned(), store);
        }
        Ok(Folder { store: remotes[owner].clone(), path: Default::default() })
    }

    fn cloud(
        &self,
        owner: &str,
        place: &StorageLocation,
        location: CloudLocation,
        key: ObjectStoreUrl,
    ) -> Result<Store> {
        let mut options = BTreeMap::new();
        for (name, text) in &place.options {
            let value = self.settings.text(&format!("the option '{name}' of {owner}"), text)?;
            if is_credential(name) {
                self.settings.keep_secret(&value);
            }
            options.insert(name.clone(), value);
        }
        let access = CloudAccess { location, options, ambient: place.ambient.then_some(&self.settings.variables) };
        let objects = access.build().map_err(|cause| OpenStoreError::NoAccess { owner: owner.to_owned(), cause })?;
        tracing::debug!(owner, ambient = place.ambient, "opened a cloud store");
        Ok(Store { objects, key, root: location.root.into(), sftp: None, copies: None })
    }

    fn sftp(&self, owner: &str, place: &StorageLocation, location: SftpLocation, key: ObjectStoreUrl) -> Result<Store> {
        let mut options = SftpOptions::default();
        for (name, text) in &place.options {
            self.settings.parse(&format!("the option '{name}' of {owner}"), text, |value| options.set(name, value))?;
        }
        let credentials = [&options.password, &options.passphrase, &options.private_key];
        credentials.into_iter().flatten().for_each(|value| self.settings.keep_secret(value));
        // The errors of `ssh` name the host and the user outside a URL.
        if let Text::Secret { .. } = place.location {
            let host = location.host.trim_matches(['[', ']']);
            [host, &host.to_lowercase(), location.user].iter().for_each(|part| self.settings.keep_secret(part));
        }
        let login = Login::new(location, options, place.ambient, &self.settings);
        let server = SftpStore::new(login.ok_or_else(|| OpenStoreError::NoLogin { owner: owner.to_owned() })?);
        Ok(Store {
            objects: Arc::new(server.clone()),
            key,
            root: location.root.into(),
            sftp: Some(server),
            copies: None,
        })
    }
}
