//! A project as git has it. Nothing here changes the repository or its work tree.

use std::fmt;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use elt::SourceFile;

use super::project::is_source;
use super::{Failure, Outcome};

enum GitError {
    Io(io::Error),
    /// git exited with an error, and printed this on standard error.
    Failed(String),
    NotAFile(String),
}

impl fmt::Display for GitError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            GitError::Io(error) => write!(formatter, "cannot run git: {error}"),
            GitError::Failed(message) => formatter.write_str(message),
            GitError::NotAFile(path) => write!(formatter, "{path} is not a file there"),
        }
    }
}

/// Returns git's standard output.
fn git(directory: &Path, arguments: &[&str], input: &str) -> Result<Vec<u8>, GitError> {
    let mut command = Command::new("git");
    command.args(arguments).current_dir(directory).env("LC_ALL", "C");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(GitError::Io)?;
    let output = std::thread::scope(|scope| {
        let pipe = child.stdin.take();
        scope.spawn(move || pipe.map(|mut pipe| pipe.write_all(input.as_bytes())));
        child.wait_with_output().map_err(GitError::Io)
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    Err(GitError::Failed(String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("fatal: ").to_owned()))
}

/// The id of the commit that a branch, tag or other reference names.
pub(super) fn commit(directory: &Path, reference: &str) -> Outcome<String> {
    let arguments = ["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{reference}^{{commit}}")];
    let id = git(directory, &arguments, "").map_err(|error| {
        Failure::Usage(match error {
            GitError::Failed(message) if message.is_empty() => format!(
                "git has no commit `{reference}`; check its spelling, or fetch it (a shallow clone has no other branch)"
            ),
            // git has the same exit code for every fatal error. `LC_ALL=C` keeps this message in English.
            GitError::Failed(message) if message.starts_with("not a git repository") => {
                format!("the project's folder is not in a git repository, so there is no `{reference}` to compare with; run this in a clone")
            }
            error => error.to_string(),
        })
    })?;
    Ok(String::from_utf8_lossy(&id).trim().to_owned())
}

fn failed(cause: GitError) -> Failure {
    Failure::Pipeline(format!("cannot read the base from git: {cause}"))
}

/// The `.elt` files under a folder at a commit, and the `.sql` and `.py` files that they need.
pub(super) fn files(directory: &Path, commit: &str) -> Outcome<Vec<SourceFile>> {
    let listing = git(directory, &["ls-tree", "-r", "-z", "--name-only", commit], "").map_err(failed)?;
    let listing = String::from_utf8_lossy(&listing);
    let paths = || listing.split('\0');
    let files = read_files(directory, commit, paths().filter(|path| is_source(Path::new(path))).collect())?;
    SourceFile::with_named_files(files, |named| {
        read_files(directory, commit, paths().filter(|path| named.contains(*path)).collect())
    })
}

fn read_files(directory: &Path, commit: &str, paths: Vec<&str>) -> Outcome<Vec<SourceFile>> {
    let requests: String = paths.iter().map(|path| format!("{commit}:./{path}\n")).collect();
    let replies =
        git(directory, &["cat-file", "--batch=%(objectsize)", "--follow-symlinks"], &requests).map_err(failed)?;
    let mut replies = replies.as_slice();
    let mut next = || {
        let mut header = String::new();
        replies.read_line(&mut header).ok()?;
        let mut content = vec![0; header.trim().parse::<usize>().ok()? + 1];
        replies.read_exact(&mut content).ok()?;
        content.pop().map(|_| content)
    };
    let read = |path: &str| {
        next().map(|content| SourceFile::new(path, content)).ok_or_else(|| failed(GitError::NotAFile(path.to_owned())))
    };
    paths.into_iter().map(read).collect()
}
