//! A record of the newest version of a table that holds a past. A log that has lost its last entries looks whole.
//! Any other table then only does that work again, but this one would lose some of its past.

use object_store::PutMode;
use serde::{Deserialize, Serialize};

use super::Table;
use crate::error::Result;

const FORMAT_VERSION: u32 = 1;

pub(super) const NEWEST: &str = "_elt/log/newest.json";

#[derive(Serialize, Deserialize)]
struct Newest {
    format_version: u32,
    version: u64,
}

impl Table {
    /// A version that the log must have. It is recorded after its commit, so read it before the log.
    pub(super) async fn recorded_version(&self) -> Result<Option<u64>> {
        if !self.rule_holds_past {
            return Ok(None);
        }
        let newest: Option<Newest> = self.folder.file(NEWEST)?.read_derived(FORMAT_VERSION).await?;
        Ok(newest.map(|newest| newest.version))
    }

    pub(super) async fn record_version(&self, version: u64) -> Result<()> {
        if self.rule_holds_past {
            let newest = Newest { format_version: FORMAT_VERSION, version };
            self.folder.file(NEWEST)?.write_document(&newest, PutMode::Overwrite).await?;
        }
        Ok(())
    }
}
