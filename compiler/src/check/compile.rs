//! Checks all declarations in order, and assembles the plan.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use elt_grammar::internal::{self as syntax, Declaration, DeclarationKind, Name};
use elt_plan::Pipeline;

use super::connection::{check_sink, check_source};
use super::dataset::check_dataset;
use super::files::{parse_file, take_diagnostics};
use super::for_each::link_streams;
use super::library::{declare_functions, declare_steps};
use super::order::rules_by_depth;
use super::parallel::Workers;
use super::partial::stopped_nodes;
use super::project::{check_env, check_param, check_project, check_zone};
use super::publish::publish_node;
use super::rule::{DeclaredRule, declare_rule};
use super::test::check_test;
use super::typing::type_rule;
use crate::analysis::NodeFacts;
use crate::checker::{CheckedNodes, Checker};
use crate::diagnostic::{Code, Diagnostic, Problem};
use crate::plan::{Plan, StoppedNode};
use crate::source_file::SourceFile;

#[derive(Debug)]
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
}

impl Compilation {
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
    let mut files: Vec<&SourceFile> = files.iter().collect();
    files.sort_by_key(|file| file.path());
    let work = || {
        let mut checker = Checker::new(&files);
        let trees: Vec<syntax::File> = (0..files.len()).map(|file| parse_file(&mut checker, file)).collect();
        let declarations: Vec<&Declaration> = trees.iter().flat_map(|tree| &tree.declarations).collect();
        let rules = check_declarations(&mut checker, declarations.clone());
        let stopped = (checker.errors > 0).then(|| stopped_nodes(&checker, &declarations, &rules)).flatten();
        let diagnostics = take_diagnostics(&mut checker);
        if checker.errors > 0 {
            checker.pipeline.written_secrets = files.iter().flat_map(|file| written_secrets(file.text())).collect();
        }
        match checker.errors {
            0 => Compilation { plan: Some(Plan(checker.pipeline, None)), diagnostics, partial: None, stopped },
            _ => Compilation { plan: None, diagnostics, partial: Some(checker.pipeline), stopped },
        }
    };
    // Planning SQL recurses deeply, and the caller's stack may be small.
    std::thread::scope(|scope| {
        match std::thread::Builder::new().stack_size(crate::STACK_SIZE).spawn_scoped(scope, work) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(),
        }
    })
}

fn check_declarations<'a>(checker: &mut Checker<'a>, mut declarations: Vec<&'a Declaration>) -> Vec<DeclaredRule<'a>> {
    declarations.sort_by_key(|declaration| phase(&declaration.kind));

    let mut checked = CheckedNodes::default();
    let (mut rules, mut tests) = (Vec::new(), Vec::new());
    let (mut datasets, mut node_names, mut rule_names) = (BTreeMap::new(), Vec::new(), Vec::new());
    declare_functions(checker, &declarations);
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

    let (mut order, mut publishes) = (Vec::new(), HashMap::new());
    for node in link_streams(checker, datasets, &node_names) {
        let facts = NodeFacts::declared_by(&node);
        order.push(node.name.clone());
        checked.add(node, facts);
    }
    node_names.extend(rule_names);
    node_names.sort();
    let params = Arc::new(checker.pipeline.params.clone());
    let mut workers = Workers::default();
    for level in rules_by_depth(checker, &rules, &node_names) {
        let typed = workers.map(checker, &level, |checker, rule| type_rule(checker, rule, &checked, &params));
        for (rule, (node, facts)) in level.iter().zip(typed).filter_map(|(rule, typed)| Some((rule, typed?))) {
            order.push(node.name.clone());
            for publish in &rule.publishes {
                let Some(published) = publish_node(checker, &node, publish) else { continue };
                order.push(published.name.clone());
                publishes.insert(published.name.clone(), published);
            }
            checked.add(node, facts);
        }
    }
    for (title, subject, fixtures) in tests {
        let test = check_test(checker, title, subject, fixtures, &checked, &node_names);
        checker.pipeline.tests.extend(test);
    }
    let take = |name: &String| publishes.remove(name).or_else(|| checked.remove(name));
    checker.pipeline.nodes = order.iter().filter_map(take).collect();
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
