//! Checks all declarations in order, and assembles the plan.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::Arc;

use elt_grammar::internal::{self as syntax, Declaration, DeclarationKind, Name};
use elt_plan::Pipeline;

use super::connection::{check_sink, check_source};
use super::dataset::check_dataset;
use super::files::{parse_files, take_diagnostics};
use super::for_each::link_streams;
use super::levels::{FinishedNode, type_levels};
use super::library::{declare_functions, declare_steps};
use super::order::rules_by_depth;
use super::partial::stopped_nodes;
use super::project::{check_env, check_param, check_project, check_zone};
use super::queries::survey_queries;
use super::reuse::Cache;
use super::rule::{DeclaredRule, declare_rule};
use super::test::check_test;
use crate::analysis::NodeFacts;
use crate::checker::{CheckedNode, CheckedNodes, Checker};
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::plan::{Parameters, Plan, PlanError, StoppedNode};
use crate::source_file::SourceFile;

#[non_exhaustive]
pub struct Compilation {
    /// Absent if there is any error.
    pub plan: Option<Plan>,
    /// In file and line order.
    pub diagnostics: Vec<Diagnostic>,
    /// If there is no plan: the parts that passed their checks.
    partial: Option<Pipeline>,
    /// If there is no plan: the nodes that must not run. `None` if that may be any of them.
    stopped: Option<Vec<StoppedNode>>,
    /// Only `recompile` leaves one.
    cache: Option<Box<Cache>>,
}

impl fmt::Debug for Compilation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = formatter.debug_struct("Compilation");
        fields.field("plan", &self.plan).field("diagnostics", &self.diagnostics).finish_non_exhaustive()
    }
}

/// What a compilation is for.
enum Purpose {
    Run,
    Check,
    Edit(Box<Cache>),
}

impl Compilation {
    /// The same diagnostics as from `compile`, in less time. Unless one is an error, it also returns the number of
    /// nodes, or what is wrong with the parameters.
    #[doc(hidden)]
    pub fn check(files: &[SourceFile], parameters: &Parameters) -> (Vec<Diagnostic>, Option<Result<usize, PlanError>>) {
        let Compilation { plan, diagnostics, .. } = compile_for(files, Purpose::Check);
        (diagnostics, plan.map(|plan| Ok(plan.with_parameters(parameters)?.pipeline().nodes.len())))
    }

    /// Like `compile`, but it reuses the results of `earlier` for the rules that an edit does not concern. After an
    /// error, no part of the project is runnable.
    #[doc(hidden)]
    pub fn recompile(earlier: Option<Compilation>, files: &[SourceFile]) -> Compilation {
        compile_for(files, Purpose::Edit(earlier.and_then(|earlier| earlier.cache).unwrap_or_default()))
    }

    /// Everything that passed its checks, even if the project has errors. An editor needs that.
    #[doc(hidden)]
    pub fn pipeline(&self) -> Option<&Pipeline> {
        self.plan.as_ref().map(Plan::pipeline).or(self.partial.as_ref())
    }

    /// The plan, or after errors a partial one with the nodes that they do not stop. A partial plan is only for running
    /// and querying: in a diff or as JSON, the nodes that it lacks would count as removed.
    #[doc(hidden)]
    pub fn take_runnable(&mut self) -> Option<Plan> {
        self.plan.take().or_else(|| {
            let (mut pipeline, stopped) = (self.partial.take()?, self.stopped.take()?);
            let names: HashSet<&String> = stopped.iter().map(|node| &node.name).collect();
            pipeline.nodes.retain(|node| !names.contains(&node.name));
            pipeline.stopped = stopped.iter().map(|node| node.name.clone()).collect();
            pipeline.tests.clear();
            Some(Plan(pipeline, Some(stopped)))
        })
    }
}

/// Checks a project and compiles it. The order of the files makes no difference.
pub fn compile(files: &[SourceFile]) -> Compilation {
    compile_for(files, Purpose::Run)
}

fn compile_for(files: &[SourceFile], purpose: Purpose) -> Compilation {
    let mut files: Vec<&SourceFile> = files.iter().collect();
    files.sort_by_key(|file| file.path());
    let (is_for_run, is_only_checked) = (matches!(purpose, Purpose::Run), matches!(purpose, Purpose::Check));
    let mut cache = if let Purpose::Edit(cache) = purpose { Some(cache) } else { None };
    let mut work = || {
        let (mut checker, mut cache) = (Checker { is_only_checked, ..Checker::new(&files) }, cache.take());
        let trees: Vec<syntax::File> = parse_files(&mut checker);
        let declarations: Vec<&Declaration> = trees.iter().flat_map(|tree| &tree.declarations).collect();
        let rules = check_declarations(&mut checker, declarations.clone(), cache.as_deref_mut());
        let is_partial = checker.errors > 0 && is_for_run;
        let stopped = is_partial.then(|| stopped_nodes(&checker, &declarations, &rules)).flatten();
        let diagnostics = take_diagnostics(&mut checker);
        if is_partial {
            checker.pipeline.written_secrets = files.iter().flat_map(|file| written_secrets(file.text())).collect();
        }
        let (plan, partial) = match checker.errors {
            0 => (Some(Plan(checker.pipeline, None)), None),
            _ => (None, Some(checker.pipeline)),
        };
        Compilation { plan, diagnostics, partial, stopped, cache }
    };
    // Planning SQL recurses deeply, and the caller's stack may be small.
    let on_thread = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(crate::STACK_SIZE).spawn_scoped(scope, &mut work).ok()?;
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    on_thread.unwrap_or_else(work)
}

fn check_declarations<'a>(
    checker: &mut Checker<'a>,
    mut declarations: Vec<&'a Declaration>,
    mut cache: Option<&mut Cache>,
) -> Vec<DeclaredRule<'a>> {
    declarations.sort_by_key(|declaration| phase(&declaration.kind));

    let mut checked = CheckedNodes::default();
    let (mut rules, mut tests) = (Vec::new(), Vec::new());
    let (mut datasets, mut node_names, mut rule_names) = (BTreeMap::new(), Vec::new(), Vec::new());
    declare_functions(checker, &declarations);
    let known = cache.as_mut().map(|cache| cache.take_queries(checker)).unwrap_or_default();
    survey_queries(checker, &declarations, known);
    for declaration in declarations {
        let doc = declaration.doc.clone();
        match &declaration.kind {
            DeclarationKind::Broken { unknown_keyword, name } => {
                report_broken(checker, unknown_keyword.as_ref(), name.clone())
            }
            DeclarationKind::Param { name, data_type, default } => {
                check_param(checker, name, data_type, default.as_ref(), doc)
            }
            DeclarationKind::Project { name, body } => check_project(checker, name, body),
            DeclarationKind::Steps { name, body } => declare_steps(checker, name, body),
            DeclarationKind::Function { .. } => {}
            DeclarationKind::Test { title, subject, fixtures } => tests.push((title, subject, fixtures)),
            DeclarationKind::Env { name, body } => check_env(checker, name, body),
            DeclarationKind::Zone { name, tier, body } => check_zone(checker, name, tier, body, doc),
            DeclarationKind::Source { name, kind, body } => check_source(checker, name, kind, body, doc),
            DeclarationKind::Sink { name, kind, body } => check_sink(checker, name, kind, body, doc),
            DeclarationKind::Stream { name, body, .. } | DeclarationKind::External { name, body } => {
                node_names.push(name.full());
                let zone = if let DeclarationKind::Stream { zone, .. } = &declaration.kind { Some(zone) } else { None };
                datasets.extend(check_dataset(checker, name, zone, body, doc).map(|node| (name.full(), node)));
            }
            DeclarationKind::Rule { level, name, body } => {
                rule_names.push(name.full());
                rules.extend(declare_rule(checker, level, name, body, doc));
            }
        }
    }

    let mut finished = Vec::new();
    for node in link_streams(checker, datasets, &node_names) {
        let facts = NodeFacts::declared_by(&node);
        let node = CheckedNode::new(node, facts);
        checked.add(Arc::clone(&node));
        finished.push(FinishedNode::of_dataset(node));
    }
    node_names.extend(rule_names);
    node_names.sort();
    if let Some(cache) = &mut cache {
        cache.update(checker, &rules);
    }
    let levels = rules_by_depth(checker, &rules, &node_names);
    finished.extend(type_levels(checker, levels, &mut checked, cache));
    for (title, subject, fixtures) in tests {
        let test = check_test(checker, title, subject, fixtures, &checked, &node_names);
        checker.pipeline.tests.extend(test);
    }
    // Without this second owner, the nodes need not be copied.
    drop(checked);
    checker.pipeline.nodes = finished.into_iter().flat_map(FinishedNode::into_nodes).collect();
    rules
}

/// It searches the text, since a declaration that does not parse has no tree.
fn written_secrets(text: &str) -> impl Iterator<Item = String> {
    let name = |rest: &str| {
        let (name, _) = rest.trim_start().strip_prefix('(')?.trim_start().strip_prefix('\'')?.split_once('\'')?;
        Some(name.to_owned())
    };
    text.match_indices("secret").filter_map(move |(start, word)| name(&text[start + word.len()..]))
}

fn report_broken(checker: &mut Checker, unknown_keyword: Option<&Name>, name: Option<String>) {
    checker.broken.extend(name);
    if let Some(word) = unknown_keyword {
        let known: Vec<_> = syntax::DECLARATIONS.iter().map(|form| form.keyword).collect();
        checker.report(Problem::unknown(Code::UnknownKeyword, word.span, "declaration", &word.value, &known));
    }
}

/// Each kind of declaration is checked after those that it may refer to.
fn phase(kind: &DeclarationKind) -> u8 {
    match kind {
        DeclarationKind::Broken { .. } => 0,
        DeclarationKind::Param { .. } => 1,
        DeclarationKind::Steps { .. }
        | DeclarationKind::Function { .. }
        | DeclarationKind::Project { .. }
        | DeclarationKind::Env { .. }
        | DeclarationKind::Zone { .. }
        | DeclarationKind::Source { .. }
        | DeclarationKind::Sink { .. } => 2,
        DeclarationKind::Stream { .. } | DeclarationKind::External { .. } | DeclarationKind::Rule { .. } => 3,
        DeclarationKind::Test { .. } => 4,
    }
}
