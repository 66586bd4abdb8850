//! A file of a project.

use std::collections::BTreeSet;

use elt_grammar::internal::{DeclarationKind, StatementKind, parse};

use crate::python_imports::reachable_paths;

pub(crate) const MAX_FILE_BYTES: usize = 16 << 20;

/// One `.elt` file, or a `.sql` or `.py` file that a rule needs.
#[derive(Clone, Debug)]
pub struct SourceFile {
    path: String,
    text: String,
    /// The offset of the first byte that is not UTF-8.
    pub(crate) undecodable: Option<usize>,
}

impl SourceFile {
    /// `path` is relative to the project's folder, with `/` between folders.
    pub fn new(path: impl Into<String>, content: impl AsRef<[u8]>) -> SourceFile {
        let undecodable = str::from_utf8(content.as_ref()).err().map(|error| error.valid_up_to());
        SourceFile { path: path.into(), text: String::from_utf8_lossy(content.as_ref()).into_owned(), undecodable }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The text that a diagnostic's span points into.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it holds a query, and not declarations.
    pub fn is_sql(&self) -> bool {
        self.path.ends_with(".sql")
    }

    /// Whether it holds declarations, and not SQL or Python.
    pub fn has_declarations(&self) -> bool {
        !self.is_sql() && !self.path.ends_with(".py")
    }

    /// The paths that its rules name with `sql 'PATH'` or `python 'PATH'`.
    fn named_paths(&self) -> Vec<String> {
        let may_name_files = self.text.contains(".sql'") || self.text.contains(".py'");
        if !self.has_declarations() || self.text.len() > MAX_FILE_BYTES || !may_name_files {
            return Vec::new();
        }
        let bodies = parse(&self.text, 0).declarations.into_iter().filter_map(|declaration| match declaration.kind {
            DeclarationKind::Rule { body, .. } | DeclarationKind::Steps { body, .. } => Some(body),
            _ => None,
        });
        let paths = bodies.flat_map(|body| body.statements).filter_map(|statement| match statement.kind {
            StatementKind::SqlFile(path) => sql_path(&path.value),
            StatementKind::Step(step) if statement.keyword.value == "python" => named_path(&step.string?.value, ".py"),
            _ => None,
        });
        paths.collect()
    }

    /// Adds the files that `compile` needs beside these `.elt` files: the `.sql` and `.py` files that their rules name,
    /// and the modules that those import. `read` gets some paths, and returns the files among them that exist.
    pub fn with_named_files<E>(
        mut files: Vec<SourceFile>,
        mut read: impl FnMut(&BTreeSet<String>) -> Result<Vec<SourceFile>, E>,
    ) -> Result<Vec<SourceFile>, E> {
        let named: BTreeSet<String> = files.iter().flat_map(SourceFile::named_paths).collect();
        let (mut wanted, mut asked) = (named.clone(), BTreeSet::new());
        while !wanted.is_empty() {
            files.extend(read(&wanted)?);
            asked.append(&mut wanted);
            let text_of = |path: &str| files.iter().find(|file| file.path == path).map(SourceFile::text);
            let scripts = named.iter().filter(|path| path.ends_with(".py"));
            wanted
                .extend(scripts.flat_map(|script| reachable_paths(script, text_of)).filter(|own| !asked.contains(own)));
        }
        Ok(files)
    }
}

pub(crate) fn sql_path(written: &str) -> Option<String> {
    named_path(written, ".sql")
}

/// The path in the form that `SourceFile` has. `None` unless it has the extension, and is within the project's folder.
pub(crate) fn named_path(written: &str, extension: &str) -> Option<String> {
    let parts: Vec<&str> = written.split('/').filter(|part| *part != ".").collect();
    let is_plain = |part: &&str| !matches!(*part, "" | "..") && !part.contains(['\\', ':', '\0']);
    (written.ends_with(extension) && parts.iter().all(is_plain)).then(|| parts.join("/"))
}

/// A file's text in the standard layout. `None` if it does not parse; `compile` says why. SQL and Python stay as they are.
pub fn format(file: &SourceFile) -> Option<String> {
    if !file.has_declarations() {
        return Some(file.text.clone());
    }
    (file.undecodable.is_none() && file.text.len() <= MAX_FILE_BYTES)
        .then(|| elt_grammar::internal::format(&file.text))?
}
