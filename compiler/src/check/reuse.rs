//! What one compilation leaves for the next, so that an editor checks only the rules that an edit concerns.
//!
//! A rule's result depends on its text, on what it asks about other nodes (`Lookups`), and on what all rules share.
//! Whatever else typing comes to read from the `Checker` must be added to `Shared`.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use elt_grammar::internal::{Span, StatementKind};
use elt_plan::Type;

use super::files::text_of;
use super::rule::DeclaredRule;
use super::typing::TypedRule;
use crate::checker::{CheckedNodes, Checker, Lookups};
use crate::diagnostic::Problem;
use crate::sql::{Expansion, ProjectFunction};

#[derive(Default)]
pub(super) struct Cache {
    /// As `Checker::queries`.
    queries: Arc<HashMap<String, Expansion>>,
    shared: Shared,
    /// By name. A rule stays here while an error upstream keeps it from being typed, since that error will be fixed.
    rules: HashMap<String, CachedRule>,
    /// The number of rules that the project has had at most.
    most_rules: usize,
}

/// What typing reads from the declarations other than nodes and named steps.
#[derive(Default)]
struct Shared {
    functions: BTreeMap<String, ProjectFunction>,
    params: BTreeMap<String, (Type, Option<String>)>,
    broken: HashSet<String>,
    /// The labels that each zone and each sink denies.
    denied: [Vec<(String, Vec<String>)>; 2],
    /// The path and the bytes' text of each Python file, and whether it is UTF-8.
    scripts: Vec<(String, String, bool)>,
}

pub(super) struct CachedRule {
    /// The text of each of `spans`.
    texts: Vec<String>,
    /// Where the rule and its parts in other places were written.
    spans: Vec<Span>,
    summary: Summary,
    lookups: Lookups,
    problems: Vec<Problem>,
    typed: Option<TypedRule>,
}

/// What a rule's declaration adds to its text.
#[derive(PartialEq)]
struct Summary {
    is_l1: bool,
    is_understood: bool,
    assertions: usize,
    doc: Option<String>,
}

impl Cache {
    /// The queries whose expansion is still the same. The checker must have its functions.
    pub(super) fn take_queries(&mut self, checker: &Checker) -> HashMap<String, Expansion> {
        let changed = differing(&self.shared.functions, &functions(checker));
        let mut queries = Arc::unwrap_or_clone(std::mem::take(&mut self.queries));
        queries.retain(|query, _| !changed.iter().any(|name| mentions(query, name)));
        queries
    }

    /// Forgets the rules that a change in the shared declarations may concern. All of those must have been checked.
    pub(super) fn update(&mut self, checker: &Checker, rules: &[DeclaredRule]) {
        self.queries = Arc::clone(&checker.queries);
        let (old, new) = (std::mem::take(&mut self.shared), Shared::of(checker));
        let mut changed = differing(&old.params, &new.params);
        let uses_changed =
            |function: &ProjectFunction| function.texts().any(|text| changed.iter().any(|param| mentions(text, param)));
        let users = Vec::from_iter(new.functions.iter().filter(|(_, own)| uses_changed(own)).map(|(name, _)| name));
        changed.extend(users.into_iter().cloned());
        changed.extend(differing(&old.functions, &new.functions));
        changed.extend(old.broken.symmetric_difference(&new.broken).cloned());
        changed.extend((old.scripts != new.scripts).then(|| "python".to_owned()));
        if old.denied != new.denied {
            self.rules.clear();
        } else if !changed.is_empty() {
            // The help of an error may list any name.
            let is_concerned = |rule: &CachedRule| {
                rule.problems.iter().any(Problem::is_error)
                    || changed.iter().any(|name| rule.texts.iter().any(|text| mentions(text, name)))
            };
            self.rules.retain(|_, rule| !is_concerned(rule));
        }
        self.shared = new;

        // A quote that is not closed yet may hide many rules for a moment, so those that are gone are not dropped at
        // once.
        self.most_rules = self.most_rules.max(rules.len());
        if self.rules.len() > 2 * self.most_rules {
            let names: HashSet<String> = rules.iter().map(|rule| rule.name.full()).collect();
            self.rules.retain(|name, _| names.contains(name));
        }
    }

    /// The result and the problems that typing the rule would have, if they are known.
    pub(super) fn find(
        &self,
        checker: &Checker,
        rule: &DeclaredRule,
        checked: &CheckedNodes,
    ) -> Option<(Option<TypedRule>, Vec<Problem>)> {
        let (cached, spans) = (self.rules.get(&rule.name.full())?, spans_of(rule));
        let is_same = spans.iter().map(|&span| text_of(checker, span)).eq(cached.texts.iter().map(String::as_str))
            && cached.summary == Summary::of(rule)
            && checked.gives_same_answers(&cached.lookups);
        let problems = cached.problems.iter().map(|problem| moved(problem.clone(), &cached.spans, &spans));
        Some((cached.typed.clone(), is_same.then(|| problems.collect::<Option<_>>())??))
    }

    pub(super) fn keep(&mut self, rule: &DeclaredRule, cached: CachedRule) {
        self.rules.insert(rule.name.full(), cached);
    }
}

impl CachedRule {
    pub(super) fn new(
        checker: &Checker,
        rule: &DeclaredRule,
        lookups: Lookups,
        typed: Option<TypedRule>,
        problems: Vec<Problem>,
    ) -> CachedRule {
        let spans = spans_of(rule);
        let texts = spans.iter().map(|&span| text_of(checker, span).to_owned()).collect();
        CachedRule { texts, spans, summary: Summary::of(rule), lookups, problems, typed }
    }
}

impl Summary {
    fn of(rule: &DeclaredRule) -> Summary {
        let (is_understood, assertions) = (rule.body.is_understood, rule.assertions.len());
        Summary { is_l1: rule.is_l1, is_understood, assertions, doc: rule.doc.clone() }
    }
}

impl Shared {
    fn of(checker: &Checker) -> Shared {
        let pipeline = &checker.pipeline;
        let params =
            pipeline.params.iter().map(|(name, own)| (name.clone(), (own.data_type.clone(), own.value.clone())));
        let denying =
            |(name, labels): (&String, &Vec<String>)| (!labels.is_empty()).then(|| (name.clone(), labels.clone()));
        let zones = pipeline.zones.iter().filter_map(|(name, zone)| denying((name, &zone.deny))).collect();
        let sinks = pipeline.sinks.iter().filter_map(|(name, sink)| denying((name, &sink.deny))).collect();
        let scripts = checker.files.iter().filter(|file| !file.has_declarations() && !file.is_sql());
        let scripts = scripts.map(|file| (file.path().to_owned(), file.text().to_owned(), file.undecodable.is_none()));
        Shared {
            functions: functions(checker),
            params: params.collect(),
            broken: checker.broken.clone(),
            denied: [zones, sinks],
            scripts: scripts.collect(),
        }
    }
}

fn functions(checker: &Checker) -> BTreeMap<String, ProjectFunction> {
    checker.functions.clone().into_iter().collect()
}

/// The names that only one map has, or that have different values.
fn differing<T: PartialEq>(old: &BTreeMap<String, T>, new: &BTreeMap<String, T>) -> BTreeSet<String> {
    old.keys().chain(new.keys()).filter(|&name| old.get(name) != new.get(name)).cloned().collect()
}

/// False only if the text certainly does not use a function, a param or a step with this name.
fn mentions(text: &str, name: &str) -> bool {
    let is_word_part = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_use = |start: usize| text[..start].ends_with('$') || !text[start + name.len()..].starts_with(is_word_part);
    // A quote in a name is written twice.
    name.contains(['"', '`'])
        || text.contains(name) && text.char_indices().any(|(start, _)| text[start..].starts_with(name) && is_use(start))
}

/// The rule's own text, and then for each step where it is written. That span is empty for a step in the rule itself.
fn spans_of(rule: &DeclaredRule) -> Vec<Span> {
    let own = Span { start: rule.name.span.start, end: rule.body.block.end };
    let steps = rule.steps.iter().map(|step| match &step.kind {
        _ if !holds(own, step.span) => step.span,
        StatementKind::Sql(query) if !holds(own, query.span) => query.span,
        _ => Span::default(),
    });
    std::iter::once(own).chain(steps).collect()
}

fn holds(outer: Span, inner: Span) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The problem, once each of the `old` spans has become the `new` one at its index. `None` if it is not clear which of
/// them it is in.
fn moved(mut problem: Problem, old: &[Span], new: &[Span]) -> Option<Problem> {
    let edits = problem.fixes.iter_mut().flat_map(|fix| &mut fix.edits).map(|(span, _)| span);
    for span in edits.chain([&mut problem.span]) {
        let mut around = old.iter().zip(new).filter(|(old, _)| holds(**old, *span));
        let (Some((old, new)), None) = (around.next(), around.next()) else { return None };
        *span = Span { start: span.start - old.start, end: span.end - old.start }.shifted(new.start);
    }
    Some(problem)
}
