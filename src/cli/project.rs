//! A project on disk.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use elt::{Compilation, Diagnostic, Parameters, Plan, SourceFile};
use walkdir::{DirEntry, WalkDir};

use super::{Failure, Outcome, diagnostics};

pub(super) struct Project {
    pub(super) directory: PathBuf,
    /// Only a build with the runtime has branches.
    pub(super) branch: Option<String>,
    parameters: Parameters,
}

impl Project {
    pub(super) fn new(directory: PathBuf, env: Option<String>, values: Vec<(String, String)>) -> Project {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut parameters = Parameters::default();
        (parameters.env, parameters.variables, parameters.values) =
            (env, variables.collect(), BTreeMap::from_iter(values));
        Project { directory, branch: None, parameters }
    }

    /// Without a `name`, it takes that of ELT_BRANCH.
    #[cfg(feature = "runtime")]
    pub(super) fn on_branch(self, name: Option<String>) -> Project {
        let variable = self.parameters.variables.get("ELT_BRANCH").filter(|name| !name.is_empty());
        Project { branch: name.or(variable.cloned()), ..self }
    }

    pub(super) fn existing_directory(&self) -> Outcome<&Path> {
        match self.directory.is_dir() {
            true => Ok(&self.directory),
            false => Err(Failure::Usage(format!("there is no folder {}", self.directory.display()))),
        }
    }

    /// The `.elt` files, and the `.sql` and `.py` files that they need.
    pub(super) fn files(&self) -> Outcome<Vec<SourceFile>> {
        let directory = self.existing_directory()?;
        let read = |path: PathBuf| {
            let content = std::fs::read(&path)
                .map_err(|error| Failure::Pipeline(format!("cannot read {}: {error}", path.display())))?;
            Ok(SourceFile::new(slashed(path.strip_prefix(directory).unwrap_or(&path)), content))
        };
        let files: Vec<SourceFile> = source_paths(directory)?.into_iter().map(read).collect::<Outcome<_>>()?;
        if files.is_empty() {
            return Err(Failure::Pipeline(format!(
                "there is no .elt file under {}; name the project's folder with `-C DIR`, or start one with `elt init`",
                directory.display()
            )));
        }
        // The compiler reports a missing one, at the rule that names it.
        SourceFile::with_named_files(files, |named| {
            named.iter().map(|path| directory.join(path)).filter(|path| path.is_file()).map(read).collect()
        })
    }

    /// The diagnostics, and the number of nodes if none of them is an error.
    pub(super) fn check(&self, files: &[SourceFile]) -> (Vec<Diagnostic>, Option<Outcome<usize>>) {
        let (diagnostics, nodes) = Compilation::check(files, &self.parameters);
        (diagnostics, nodes.map(|nodes| nodes.map_err(|error| Failure::Usage(error.to_string()))))
    }

    /// Compiles the project, and shows its errors and warnings.
    pub(super) fn plan(&self) -> Outcome<Plan> {
        self.compile(true)
    }

    pub(super) fn compile(&self, show_warnings: bool) -> Outcome<Plan> {
        let files = self.files()?;
        let compilation = elt::compile(&files);
        if show_warnings || compilation.plan.is_none() {
            diagnostics::show(&compilation.diagnostics, &files);
        }
        self.bind(compilation.plan.ok_or(Failure::Reported)?)
    }

    /// Compiles the project for a command that can do without the nodes that its errors stop. The errors are shown only
    /// if `needs_stopped` says that they concern the command.
    #[cfg(feature = "runtime")]
    pub(super) fn runnable(&self, show_warnings: bool, needs_stopped: impl FnOnce(&Plan) -> bool) -> Outcome<Plan> {
        let files = self.files()?;
        let mut compilation = elt::compile(&files);
        let (plan, found) = (compilation.take_runnable(), &compilation.diagnostics);
        match &plan {
            Some(plan) if !plan.is_partial() && !show_warnings => {}
            Some(plan) if plan.is_partial() && !needs_stopped(plan) => {
                super::tell(
                    "warning: the project has compile errors, which stop the nodes that they concern; `elt check` shows them",
                );
            }
            _ => diagnostics::show(found, &files),
        }
        self.bind(plan.ok_or(Failure::Reported)?)
    }

    /// Where a rule is declared, such as `marts/sales.elt:12`.
    #[cfg(feature = "runtime")]
    pub(super) fn place_of_rule(&self, rule: &str) -> Option<String> {
        use elt_compiler::internal::syntax::{DeclarationKind, parse};
        self.files().ok()?.iter().filter(|file| file.has_declarations() && file.text().contains(rule)).find_map(
            |file| {
                let start =
                    parse(file.text(), 0).declarations.iter().find_map(|declaration| match &declaration.kind {
                        DeclarationKind::Rule { name, .. } if name.full() == rule => Some(name.parent.span.start),
                        _ => None,
                    })?;
                Some(format!("{}:{}", file.path(), file.text()[..start].matches('\n').count() + 1))
            },
        )
    }

    pub(super) fn bind(&self, plan: Plan) -> Outcome<Plan> {
        plan.with_parameters(&self.parameters).map_err(|error| Failure::Usage(error.to_string()))
    }

    /// Like `bind`, but for another commit's plan. It ignores a param or an env that the plan does not have.
    pub(super) fn bind_known(&self, plan: Plan) -> Outcome<Plan> {
        let (mut parameters, pipeline) = (self.parameters.clone(), plan.pipeline());
        parameters.values.retain(|name, _| pipeline.params.contains_key(name));
        parameters.env.take_if(|name| !pipeline.envs.contains_key(name));
        plan.with_parameters(&parameters).map_err(|error| Failure::Usage(format!("at the base, {error}")))
    }

    #[cfg(feature = "runtime")]
    pub(super) fn environment(&self) -> elt::Environment {
        let mut environment = elt::Environment::new(&self.directory);
        (environment.variables, environment.branch) = (self.parameters.variables.clone(), self.branch.clone());
        environment
    }
}

/// A relative path with `/` between its parts, on every operating system.
pub(super) fn slashed(path: &Path) -> String {
    path.iter().map(|part| part.to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// Whether a command would read the file at this path within a project, unless it is in the folder of a table or a
/// stream.
pub(super) fn is_source(relative: &Path) -> bool {
    relative.extension().is_some_and(|extension| extension == "elt") && !relative.iter().any(is_hidden)
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// The `*.elt` files under a folder, down to a depth. It skips hidden files and folders, and those of tables and
/// streams.
pub(super) fn walk(directory: &Path, depth: usize) -> impl Iterator<Item = walkdir::Result<PathBuf>> {
    let may_hold_sources = |entry: &DirEntry| {
        let has = |marker: &&str| entry.path().join(marker).exists();
        let is_stored = || entry.file_type().is_dir() && ["_delta_log", "_elt/0000000001.json"].iter().any(has);
        entry.depth() == 0 || !is_hidden(entry.file_name()) && !is_stored()
    };
    // The listing says what an entry is, so only a link needs a call to the file system.
    let is_folder = |entry: &DirEntry| entry.file_type().is_dir() || entry.path_is_symlink() && entry.path().is_dir();
    let is_other = move |entry: &DirEntry| !is_source(Path::new(entry.file_name())) || is_folder(entry);
    let entries = WalkDir::new(directory).max_depth(depth).into_iter().filter_entry(may_hold_sources);
    entries.filter(move |entry| !entry.as_ref().is_ok_and(is_other)).map(|entry| entry.map(DirEntry::into_path))
}

pub(super) fn source_paths(directory: &Path) -> Outcome<Vec<PathBuf>> {
    // A lake under the project may be changing while it is walked.
    let is_gone = |error: &walkdir::Error| error.io_error().is_some_and(|cause| cause.kind() == ErrorKind::NotFound);
    let paths = walk(directory, usize::MAX).filter(|path| !path.as_ref().is_err_and(is_gone));
    paths.collect::<Result<_, _>>().map_err(|error| Failure::Pipeline(format!("cannot search the project: {error}")))
}
