//! A sliced table on its way to one state of its inputs: what is owed, and the commits that pay it off.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use elt_compiler::internal::{Calendar, arrow_schema, fingerprint};
use object_store::PutMode;

use super::census::Census;
use crate::error::Result;
use crate::run::inputs::Inputs;
use crate::run::key::check_key;
use crate::store::{DamagedFiles, File};
use crate::table::{Bounds, Change, DataFile, Files, Slices, Staged, Table, TableState};
use crate::task::Crew;

pub(super) struct Target<'a> {
    crew: Crew<'a>,
    calendar: Calendar,
    census: &'a Census,
    table: Table,
    state: TableState,
    checks_key: bool,
    /// What the state says is missing.
    owed: BTreeSet<i64>,
    /// Those, and the slices that were asked for.
    due: BTreeSet<i64>,
    /// Where all slices are to appear together: the state that they replace, and the files of those that are done.
    staging: Option<(String, BTreeMap<i64, Vec<DataFile>>)>,
    /// Whether the table has `state`, but for what is owed.
    is_recorded: bool,
    /// Whether a commit of this run names its census, or may.
    has_committed: bool,
    /// Another run has committed for other inputs or another rule.
    pub(super) is_overtaken: bool,
    /// The commit of the staged slices.
    pub(super) published: Option<Placed>,
}

pub(super) struct Placed {
    /// A staged slice has none.
    pub(super) version: Option<u64>,
    pub(super) deleted: u64,
}

impl<'a> Target<'a> {
    pub(super) fn new(
        crew: Crew<'a>,
        calendar: Calendar,
        inputs: &Inputs,
        table: Table,
        state: TableState,
        census: &'a Census,
        staged: bool,
    ) -> Self {
        let is_proved = crew.node.rule().is_some_and(|rule| inputs.prove_key(rule, crew.workspace));
        let (owed, due, has_committed, is_recorded, is_overtaken, published) = Default::default();
        let staging = table.state_hash().filter(|_| staged).map(|base| (base.to_owned(), BTreeMap::new()));
        Target {
            crew,
            calendar,
            census,
            table,
            state,
            checks_key: !is_proved,
            owed,
            due,
            staging,
            is_recorded,
            has_committed,
            is_overtaken,
            published,
        }
    }

    pub(super) async fn owe(
        &mut self,
        stored: Option<&TableState>,
        earlier: Option<&Census>,
        all: bool,
        asked: BTreeSet<i64>,
    ) -> Result<()> {
        let (census, left) =
            (self.census, stored.and_then(|stored| stored.slices.as_ref()).map(Slices::owed).unwrap_or_default());
        let present: HashSet<&str> = self.table.live_files().iter().filter_map(DataFile::slice).collect();
        let known: BTreeSet<i64> =
            census.slices().chain(earlier.into_iter().flat_map(Census::slices)).chain(left.iter().copied()).collect();
        let has_changed = |slice: i64| {
            earlier.is_none_or(|earlier| {
                (earlier.has(slice), earlier.digest(slice)) != (census.has(slice), census.digest(slice))
            })
        };
        let matters = |slice: i64| census.has(slice) || present.contains(&*self.prefix(slice));
        self.owed = known
            .into_iter()
            .filter(|&slice| (all || left.contains(&slice) || has_changed(slice)) && matters(slice))
            .collect();
        self.due = &self.owed | &asked;
        if let Some(base) =
            self.table.state_hash().filter(|_| earlier.is_none() || self.is_mixed() && !self.due.is_empty())
        {
            self.staging = Some((base.to_owned(), BTreeMap::new()));
        }
        if self.staging.is_some() {
            (self.owed, self.due) = (BTreeSet::new(), census.slices().collect());
            for slice in census.slices() {
                self.adopt(slice).await?;
            }
        } else if let Some((stored, slicing)) =
            stored.zip(self.crew.node.rule().and_then(|rule| rule.slicing.as_ref())).filter(|_| !all)
        {
            // Most slices have seen no later state of these.
            let ignored = stored.inputs.iter().filter(|(name, _)| slicing.ignore_changes.contains(name));
            self.state.inputs.extend(ignored.map(|(name, position)| (name.clone(), position.clone())));
        }
        Ok(())
    }

    pub(super) fn due(&self) -> &BTreeSet<i64> {
        &self.due
    }

    pub(super) fn wants(&self, slice: i64) -> bool {
        !self.is_overtaken && self.due.contains(&slice)
    }

    pub(super) fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// Another engine's compaction mixes slices, and then none can be replaced alone.
    fn is_mixed(&self) -> bool {
        self.table.live_files().iter().any(|file| file.slice().is_none())
    }

    fn prefix(&self, slice: i64) -> String {
        self.calendar.file_prefix(slice)
    }

    /// A hash of what a table of that state is made from. `sliced` says whether that takes in the sliced inputs.
    fn basis(&self, state: &TableState, sliced: bool) -> String {
        let rule = self.crew.node.rule();
        let counts = |name: &String| {
            let slicing = rule.and_then(|rule| rule.slicing.as_ref());
            slicing.is_none_or(|slicing| {
                !slicing.ignore_changes.contains(name) && (sliced || !slicing.on.contains_key(name))
            })
        };
        let inputs: Vec<_> =
            state.inputs.iter().filter(|(name, _)| counts(name)).map(|(_, position)| position.rows()).collect();
        let now = rule.is_some_and(|rule| rule.uses_now).then_some(self.crew.workspace.now);
        fingerprint(&(state.semantics, &state.fingerprint, &state.params, &state.secrets, inputs, now))
    }

    fn staged_file(&self, base: &str, slice: i64) -> Result<File> {
        Staged::file(
            &self.table.folder,
            base,
            &fingerprint(&(self.basis(&self.state, false), slice, self.census.digest(slice))),
        )
    }

    /// Takes the files that any run has staged for just this slice's rows, unless they or their list are damaged.
    async fn adopt(&mut self, slice: i64) -> Result<bool> {
        let Some((base, _)) = &self.staging else { return Ok(false) };
        let Some(files) = Staged::read(&self.staged_file(base, slice)?).await? else { return Ok(false) };
        let (files, mut damaged) = (self.table.files(files), DamagedFiles::default());
        files.verify(&mut damaged, "", &self.crew.workspace.stop).await?;
        if damaged.0.is_empty() {
            self.stage(slice, files);
        }
        Ok(damaged.0.is_empty())
    }

    fn stage(&mut self, slice: i64, files: Files) {
        if let Some((_, done)) = &mut self.staging {
            done.insert(slice, files.files);
            self.due.remove(&slice);
        }
    }

    /// Makes these files the slice's. `None` if another run has made it, or has overtaken this one.
    pub(super) async fn place(&mut self, slice: i64, files: Files) -> Result<Option<Placed>> {
        if let Some((base, _)) = &self.staging {
            let list = self.staged_file(base, slice)?;
            if !Staged::write(&list, &files.files, PutMode::Create).await? {
                if self.adopt(slice).await? {
                    files.discard().await;
                    return Ok(None);
                }
                Staged::write(&list, &files.files, PutMode::Overwrite).await?;
            }
            self.stage(slice, files);
            return Ok(Some(Placed { version: None, deleted: 0 }));
        }
        let prefix = self.prefix(slice);
        while self.wants(slice) {
            if let Err(error) = self.check_beside_others(slice, &files).await {
                files.discard().await;
                return Err(error);
            }
            let removed: Vec<DataFile> =
                self.table.live_files().iter().filter(|file| file.slice() == Some(&prefix)).cloned().collect();
            let (deleted, owed) = (removed.iter().map(|file| file.rows).sum(), &self.owed - &[slice].into());
            if let Some(version) = self.commit(removed, files.clone(), &owed).await? {
                self.owed = owed;
                self.due.remove(&slice);
                return Ok(Some(Placed { version: Some(version), deleted }));
            }
        }
        files.discard().await;
        Ok(None)
    }

    /// Once nothing is due. False if another run has overtaken this one.
    pub(super) async fn finish(&mut self) -> Result<bool> {
        let Some((base, done)) = self.staging.take() else {
            while !self.is_recorded
                && !self.is_overtaken
                && self.commit(Vec::new(), self.table.files(Vec::new()), &self.owed.clone()).await?.is_none()
            {
            }
            return Ok(!self.is_overtaken && self.owed.is_empty());
        };
        let files = self.table.files(done.into_values().flatten().collect());
        self.check_key(&files).await?;
        while self.table.state_hash() == Some(&base) {
            let removed = self.table.live_files().to_vec();
            let rows = removed.iter().map(|file| file.rows).sum();
            if let version @ Some(_) = self.commit(removed, files.clone(), &BTreeSet::new()).await? {
                self.published = Some(Placed { version, deleted: rows });
                return Ok(true);
            }
        }
        // The files stay, since the other run may have committed these very ones.
        Ok(false)
    }

    async fn commit(&mut self, removed: Vec<DataFile>, added: Files, owed: &BTreeSet<i64>) -> Result<Option<u64>> {
        let slices = match self.state.slices.take() {
            Some(slices) => slices,
            None => {
                let end = self.census.slices().next_back().map(|last| self.calendar.start(last + 1, true));
                Slices { census: self.census.write(&self.table).await?, end, ..Slices::default() }
            }
        };
        self.state.slices = Some(slices.owing(owed));
        let partition_by = self.crew.node.rule().map(|rule| rule.partition_by.clone()).unwrap_or_default();
        let (columns, newly_kept, state) =
            (self.crew.node.columns.clone(), self.table.kept(Vec::new())?, self.state.clone());
        let before = self.table.state_hash().map(str::to_owned);
        let version = self
            .table
            .commit(&Change { columns, partition_by, removed, added, newly_kept, state })
            .await
            .inspect_err(|_| self.has_committed = true)?;
        self.has_committed |= version.is_some();
        if let Some(unused) = self.state.slices.take_if(|_| !self.has_committed) {
            self.table.folder.file(&unused.census)?.discard().await;
        }
        if version.is_some() {
            self.is_recorded = true;
        } else if self.table.state_hash() != before.as_deref() {
            // Until the other run's state has been read, this one knows too little to commit.
            self.is_overtaken = true;
            let theirs =
                self.table.state().await?.filter(|theirs| self.basis(theirs, true) == self.basis(&self.state, true));
            if let Some(owed) = theirs.and_then(|theirs| theirs.slices).map(|slices| slices.owed()) {
                // It works towards the same table, so what it has done need not be done here.
                self.due.retain(|slice| owed.contains(slice) || !self.owed.contains(slice));
                (self.is_overtaken, self.is_recorded, self.owed) = (!owed.is_subset(&self.due), true, owed);
            }
        } else {
            self.is_overtaken |= self.is_mixed();
        }
        Ok(version)
    }

    /// A row may have moved here from a slice that is still owed, so those are left out.
    async fn check_beside_others(&self, slice: i64, new: &Files) -> Result<()> {
        if !self.checks_key || self.crew.node.key.is_empty() {
            return Ok(());
        }
        let (schema, due): (_, HashSet<String>) = (
            arrow_schema(&self.crew.node.columns, &[]),
            self.owed.iter().chain([&slice]).map(|&slice| self.prefix(slice)).collect(),
        );
        let fields: Vec<_> = schema.fields().iter().filter(|field| self.crew.node.key.contains(field.name())).collect();
        let may_clash = |old: &DataFile, new: &DataFile| {
            fields
                .iter()
                .all(|field| Bounds::of(old, field).zip(Bounds::of(new, field)).is_none_or(|(old, new)| old.meet(&new)))
        };
        let settled =
            self.table.live_files().iter().filter(|file| file.slice().is_none_or(|prefix| !due.contains(prefix)));
        let near: Vec<DataFile> =
            settled.filter(|old| new.files.iter().any(|new| may_clash(old, new))).cloned().collect();
        if near.is_empty() {
            Ok(())
        } else {
            self.check_key(&self.table.files([near, new.files.clone()].concat())).await
        }
    }

    async fn check_key(&self, files: &Files) -> Result<()> {
        if self.checks_key { check_key(self.crew, files.files.clone()).await } else { Ok(()) }
    }
}
