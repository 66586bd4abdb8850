//! The files on disk and the editor's buffers, grouped into projects. A buffer replaces the file that it shows.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use elt::{Compilation, SourceFile};
use lsp_types::{TextDocumentContentChangeEvent, Uri};
use url::Url;

use super::document::TextDocument;
use crate::cli::project::{is_source, slashed, walk};

/// Two URIs with the same id are one document.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum DocumentId {
    /// With the symbolic links among its folders resolved.
    File(PathBuf),
    Other(String),
}

pub(super) struct CompiledProject {
    /// Keyed by the path that a diagnostic has for the file.
    pub(super) documents: BTreeMap<String, Rc<TextDocument>>,
    /// `None` if the compiler panicked.
    pub(super) compilation: Option<Compilation>,
}

#[derive(Default)]
pub(super) struct EditorWorkspace {
    /// Each folder's real path, and the path by which the editor knows it.
    roots: BTreeMap<PathBuf, PathBuf>,
    buffers: BTreeMap<DocumentId, Rc<TextDocument>>,
    /// The roots, and the projects of buffers from outside them.
    searched: BTreeSet<PathBuf>,
    /// What the last search found. A search may walk through a whole lake, so an edit does not start one.
    paths: Option<BTreeSet<PathBuf>>,
    documents: BTreeMap<DocumentId, Rc<TextDocument>>,
    /// Keyed by folder. A document outside every project is a project of its own.
    projects: BTreeMap<DocumentId, CompiledProject>,
    is_compiled: bool,
}

impl EditorWorkspace {
    pub(super) fn change_roots(&mut self, added: Vec<PathBuf>, removed: &[PathBuf]) {
        self.roots.retain(|_, editor_path| !removed.contains(editor_path));
        self.roots.extend(added.into_iter().map(|root| (real_folder(&root), root)));
        self.search_again();
    }

    pub(super) fn open(&mut self, document: TextDocument) {
        self.buffers.insert(document_id(&document.uri), Rc::new(document));
        self.search_again();
    }

    /// Returns `None` if the document is not open.
    pub(super) fn edit(&mut self, uri: &Uri, version: i32, changes: Vec<TextDocumentContentChangeEvent>) -> Option<()> {
        let buffer = self.buffers.get_mut(&document_id(uri))?;
        for change in changes {
            *buffer = Rc::new(buffer.changed(version, &change));
        }
        self.is_compiled = false;
        Some(())
    }

    pub(super) fn close(&mut self, uri: &Uri) {
        self.buffers.remove(&document_id(uri));
        self.search_again();
    }

    pub(super) fn search_again(&mut self) {
        (self.paths, self.is_compiled) = (None, false);
    }

    pub(super) fn is_compiled(&self) -> bool {
        self.is_compiled
    }

    pub(super) fn projects(&mut self) -> impl Iterator<Item = &CompiledProject> {
        self.compile();
        self.projects.values()
    }

    pub(super) fn find(&mut self, uri: &Uri) -> Option<(&CompiledProject, &TextDocument)> {
        self.compile();
        let document = self.documents.get(&document_id(uri)).filter(|document| !document.is_named_file())?;
        let holds = |project: &&CompiledProject| project.documents.values().any(|own| Rc::ptr_eq(own, document));
        Some((self.projects.values().find(holds)?, document))
    }

    /// Compiles each project in which something has changed.
    fn compile(&mut self) {
        if std::mem::replace(&mut self.is_compiled, true) {
            return;
        }
        let paths = self.paths.take().unwrap_or_else(|| self.search());
        let closed = paths.iter().filter(|&path| !self.buffers.contains_key(&DocumentId::File(path.clone())));
        let on_disk = closed.filter_map(|path| Some((DocumentId::File(path.clone()), self.read(path)?)));
        let declaring = on_disk.chain(self.buffers.clone()).filter(|(_, document)| !document.is_named_file()).collect();
        let mut known_named = std::mem::replace(&mut self.documents, declaring);
        known_named.retain(|_, document| document.is_named_file());
        self.paths = Some(paths);

        let mut earlier = std::mem::take(&mut self.projects);
        let mut groups = self.group_by_project();
        self.documents.append(&mut known_named);
        for (folder, documents) in &mut groups {
            self.add_named_files(folder, documents);
        }
        for (folder, documents) in groups {
            let is_same = |project: &CompiledProject| {
                project.documents.keys().eq(documents.keys())
                    && project.documents.values().zip(documents.values()).all(|(old, new)| Rc::ptr_eq(old, new))
            };
            let project = match earlier.remove(&folder) {
                Some(project) if is_same(&project) => project,
                project => {
                    let files: Vec<_> = documents.iter().map(|(path, document)| document.source_file(path)).collect();
                    let compile = || Compilation::recompile(project.and_then(|own| own.compilation), &files);
                    CompiledProject { compilation: catch_unwind(AssertUnwindSafe(compile)).ok(), documents }
                }
            };
            self.projects.insert(folder, project);
        }
    }

    /// Adds the `.sql` and `.py` files that a project's rules need.
    fn add_named_files(&mut self, folder: &DocumentId, documents: &mut BTreeMap<String, Rc<TextDocument>>) {
        let Some(folder) = folder.path() else { return };
        let files: Vec<SourceFile> = documents.iter().map(|(path, document)| document.source_file(path)).collect();
        let mut add = |name: &String| {
            let path = folder.join(name);
            let id = DocumentId::File(path.clone());
            let on_disk = || path.is_file().then(|| self.read(&path)).flatten();
            let document = self.buffers.get(&id).cloned().or_else(on_disk)?;
            self.documents.insert(id, Rc::clone(&document));
            documents.insert(name.clone(), Rc::clone(&document));
            Some(document.source_file(name))
        };
        let Ok(_) = SourceFile::with_named_files::<std::convert::Infallible>(files, |named| {
            Ok(named.iter().filter_map(&mut add).collect())
        });
    }

    fn search(&mut self) -> BTreeSet<PathBuf> {
        let is_outside = |path: &&Path| !self.roots.keys().any(|root| is_source_under(path, root));
        let outside = self.buffers.keys().filter_map(DocumentId::path).filter(is_outside);
        let has_project = |folder: &&Path| {
            source_paths(folder, 1).any(|path| self.read(&path).is_some_and(|document| document.declares_project()))
        };
        let others = outside.filter_map(|path| path.ancestors().skip(1).find(has_project));
        self.searched = self.roots.keys().cloned().chain(others.map(Path::to_owned)).collect();
        self.searched.iter().flat_map(|folder| source_paths(folder, usize::MAX)).collect()
    }

    fn read(&self, path: &Path) -> Option<Rc<TextDocument>> {
        let content = std::fs::read(path).ok()?;
        // An editor hides a byte order mark, and does not count it in a position.
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content);
        let known = self.documents.get(&DocumentId::File(path.to_owned()));
        if let Some(known) = known.filter(|known| known.version.is_none() && known.content() == content) {
            return Some(Rc::clone(known));
        }
        let editor_path =
            self.roots.iter().find_map(|(root, editor_root)| Some(editor_root.join(path.strip_prefix(root).ok()?)));
        let uri = Url::from_file_path(editor_path.as_deref().unwrap_or(path)).ok()?;
        Some(Rc::new(TextDocument::new(uri.as_str().into(), None, content)))
    }

    /// A file belongs to the nearest folder with a file that declares `project`, or else to its root.
    fn group_by_project(&self) -> BTreeMap<DocumentId, BTreeMap<String, Rc<TextDocument>>> {
        let is_searched = |path: &&Path| self.searched.iter().any(|folder| is_source_under(path, folder));
        let declaring = self.documents.iter().filter(|(_, document)| document.declares_project());
        let project_folders: BTreeSet<&Path> =
            declaring.filter_map(|(id, _)| id.path().filter(is_searched)?.parent()).collect();
        let mut projects = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (id, document) in &self.documents {
            let placed = id.path().and_then(|path| {
                let folders = || path.ancestors().skip(1).take_while(|folder| is_source_under(path, folder));
                let nearest = folders().find(|folder| project_folders.contains(folder));
                let folder = nearest.or_else(|| folders().find(|&folder| self.searched.contains(folder)))?;
                Some((DocumentId::File(folder.to_owned()), slashed(path.strip_prefix(folder).ok()?)))
            });
            let (folder, path) = placed.unwrap_or_else(|| (id.clone(), document.uri.to_string()));
            projects.entry(folder).or_default().insert(path, Rc::clone(document));
        }
        projects
    }
}

impl DocumentId {
    fn path(&self) -> Option<&Path> {
        if let DocumentId::File(path) = self { Some(path) } else { None }
    }
}

pub(super) fn file_path(uri: &Uri) -> Option<PathBuf> {
    Url::parse(uri.as_ref()).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

fn document_id(uri: &Uri) -> DocumentId {
    let real = file_path(uri).and_then(|path| Some(real_folder(path.parent()?).join(path.file_name()?)));
    real.map_or_else(|| DocumentId::Other(uri.to_string()), DocumentId::File)
}

/// Resolves as much of a path as exists, since a new buffer's folder may not.
fn real_folder(folder: &Path) -> PathBuf {
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(folder.strip_prefix(start).ok()?));
    folder.ancestors().find_map(resolve).unwrap_or_else(|| folder.to_owned())
}

/// Whether `elt check` in this folder would read the file.
fn is_source_under(path: &Path, folder: &Path) -> bool {
    path.strip_prefix(folder).is_ok_and(is_source)
}

/// Unlike a command, this skips what it cannot read, because a workspace also has folders that are not projects.
fn source_paths(folder: &Path, depth: usize) -> impl Iterator<Item = PathBuf> {
    walk(folder, depth).flatten().filter(|path| path.is_file())
}
