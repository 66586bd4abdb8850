//! Which nodes one command takes from its branch. It takes all others from production.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::branch_name::BranchName;
use crate::base::Result;

/// The names of the nodes, by their zone. A zone whose branch folder cannot be read has its error instead.
type NodesByZone = BTreeMap<String, Result<BTreeSet<String>>>;

pub(super) struct BranchView {
    pub(super) name: BranchName,
    zones: Mutex<NodesByZone>,
}

impl BranchView {
    pub(super) fn new(name: BranchName) -> BranchView {
        BranchView { name, zones: Mutex::default() }
    }

    pub(super) fn is_loaded(&self) -> bool {
        !self.zones().is_empty()
    }

    pub(super) fn load(&self, listed: Vec<(String, Result<BTreeSet<String>>)>) {
        self.zones().extend(listed);
    }

    pub(super) fn has(&self, zone: &str, node: &str) -> Result<bool> {
        match self.zones().get(zone) {
            Some(Ok(nodes)) => Ok(nodes.contains(node)),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(false),
        }
    }

    pub(super) fn set(&self, zone: &str, node: &str, is_in_branch: bool) {
        if let Ok(nodes) = self.zones().entry(zone.to_owned()).or_insert_with(|| Ok(BTreeSet::new())) {
            nodes.remove(node);
            nodes.extend(is_in_branch.then(|| node.to_owned()));
        }
    }

    pub(super) fn nodes(&self) -> Vec<(String, String)> {
        let zones = self.zones();
        let pairs = zones.iter().flat_map(|(zone, nodes)| nodes.iter().flatten().map(move |node| (zone, node)));
        pairs.map(|(zone, node)| (zone.clone(), node.clone())).collect()
    }

    fn zones(&self) -> MutexGuard<'_, NodesByZone> {
        self.zones.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
