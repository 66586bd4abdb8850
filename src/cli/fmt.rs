//! `elt fmt`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use elt::{Severity, SourceFile};

use super::project::Project;
use super::{Failure, Outcome, diagnostics, print, printable, tell};

pub(super) fn format(project: &Project, check: bool) -> Outcome {
    let mut files = project.files()?;
    files.sort_by(|left, right| left.path().cmp(right.path()));
    let (mut unparsed, mut faults, mut untidy) = (Vec::new(), Vec::new(), 0);
    for file in &files {
        match elt::format(file) {
            None => unparsed.push(file.path()),
            Some(text) if text == file.text() => {}
            Some(_) if check => {
                untidy += 1;
                print(&format!("Would format {}\n", printable(file.path())))?;
            }
            Some(text) => match replace(&project.directory.join(file.path()), file.text(), &text) {
                Ok(()) => print(&format!("Formatted {}\n", printable(file.path())))?,
                Err(error) => faults.push(format!("cannot write {}: {error}", file.path())),
            },
        }
    }
    explain(&unparsed, &files);
    faults.extend(unparsed.iter().map(|path| format!("cannot format {path}; mend its syntax first")));
    if untidy > 0 {
        faults.push(format!("{untidy} {} would change; run `elt fmt`", if untidy == 1 { "file" } else { "files" }));
    }
    faults.iter().for_each(|fault| tell(&format!("error: {fault}")));
    if faults.is_empty() { Ok(()) } else { Err(Failure::Reported) }
}

/// The whole project is compiled, since one file alone would be blamed for every name that another declares.
fn explain(unparsed: &[&str], files: &[SourceFile]) {
    if !unparsed.is_empty() {
        let mut errors = elt::compile(files).diagnostics;
        errors.retain(|error| error.severity == Severity::Error && unparsed.contains(&error.file.as_str()));
        diagnostics::show(&errors, files);
    }
}

/// Renames a finished copy over the file, so that a crash leaves the old text or the new and never a part.
fn replace(path: &Path, old: &str, new: &str) -> io::Result<()> {
    // A link stays a link.
    let path = fs::canonicalize(path)?;
    let permissions = fs::metadata(&path)?.permissions();
    if permissions.readonly() {
        return Err(io::Error::other("it is read-only; make it writable and run again"));
    }
    // Hidden, so that one left by a crash is no part of the project.
    let copy = path.with_file_name(format!(".elt-fmt-{}", std::process::id()));
    let _ = fs::remove_file(&copy);
    let mut file = File::create_new(&copy)?;
    let finish = || {
        file.set_permissions(permissions)?;
        file.write_all(new.as_bytes())?;
        file.sync_all()?;
        drop(file);
        if fs::read(&path)? != old.as_bytes() {
            return Err(io::Error::other("it was edited meanwhile; run again"));
        }
        fs::rename(&copy, &path)
    };
    finish().inspect_err(|_| drop(fs::remove_file(&copy)))
}
