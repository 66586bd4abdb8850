//! What the checker has found so far.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use elt_grammar::internal::{Block, Span, Sql};
use elt_plan::{FORMAT_VERSION, Pipeline, Text};

use crate::diagnostic::Problem;
use crate::source_file::SourceFile;
use crate::sql::{Expansion, ProjectFunction};

#[derive(Clone)]
pub(crate) struct Checker<'a> {
    pub(crate) files: &'a [&'a SourceFile],
    /// The offset at which each file's spans start.
    pub(crate) bases: Vec<usize>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) errors: usize,
    /// The plan so far. Each declaration is added when it passes its checks.
    pub(crate) pipeline: Pipeline,
    /// Where each name was declared, by its namespace and its name in lower case.
    pub(crate) declared: HashMap<(&'static str, String), Span>,
    /// Names whose declarations have errors. A reference to one of them reports no further error.
    pub(crate) broken: HashSet<String>,
    /// Where each name that is declared twice was declared first. The error is at the other place, but either may be
    /// wrong.
    pub(crate) conflicts: Vec<Span>,
    pub(crate) functions: HashMap<String, ProjectFunction>,
    /// Each valid query of a rule or an assertion, by its text. Its spans start at 0.
    pub(crate) queries: Arc<HashMap<String, Expansion>>,
    pub(crate) named_steps: HashMap<String, &'a Block>,
    /// Each source's body, which holds defaults for its streams.
    pub(crate) defaults: HashMap<String, &'a Block>,
    /// For each stream with `for_each`, the spans of the node and of the column that it names.
    pub(crate) repeated: HashMap<String, (Span, Span)>,
    /// Whether only the problems are wanted. The plan then lacks what only a run needs, such as fingerprints.
    pub(crate) is_only_checked: bool,
}

impl<'a> Checker<'a> {
    pub(crate) fn new(files: &'a [&'a SourceFile]) -> Self {
        let pipeline = Pipeline {
            format_version: FORMAT_VERSION,
            project: None,
            ledger: Text::Template(".elt/ledger.db".to_owned()),
            lineage_url: None,
            python: None,
            branches: None,
            params: BTreeMap::new(),
            envs: BTreeMap::new(),
            zones: BTreeMap::new(),
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            nodes: Vec::new(),
            tests: Vec::new(),
            stopped: Vec::new(),
            written_secrets: Vec::new(),
        };
        let bases = files.iter().scan(1, |next, file| Some(std::mem::replace(next, *next + file.text().len() + 1)));
        Checker {
            files,
            bases: bases.collect(),
            functions: HashMap::new(),
            queries: Arc::default(),
            is_only_checked: false,
            named_steps: HashMap::new(),
            defaults: HashMap::new(),
            repeated: HashMap::new(),
            problems: Vec::new(),
            errors: 0,
            pipeline,
            declared: HashMap::new(),
            broken: HashSet::new(),
            conflicts: Vec::new(),
        }
    }

    pub(crate) fn report(&mut self, problem: Problem) {
        self.errors += usize::from(problem.is_error());
        self.problems.push(problem);
    }

    /// Reports a problem and returns `None`.
    pub(crate) fn refuse<T>(&mut self, problem: Problem) -> Option<T> {
        self.report(problem);
        None
    }

    /// Expands the project's functions in some SQL. `None` if the SQL is invalid, or uses an invalid function or param.
    pub(crate) fn expand(&mut self, sql: &Sql) -> Option<Expansion> {
        let is_broken = |name: &String| {
            sql.value.contains(&format!("${name}"))
                || sql.value.contains(name.as_str()) && ProjectFunction::called_in(sql).contains(name)
        };
        if self.broken.iter().any(is_broken) {
            return None;
        } else if let Some(known) = self.queries.get(&sql.value) {
            return Some(known.clone().shifted(sql.span.start));
        }
        let expansion = Expansion::new(sql, &|name| self.functions.get(name));
        expansion.map_err(|problem| self.report(problem)).ok()
    }
}
