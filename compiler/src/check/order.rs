//! The graph of rules: its edges, its cycles, and an order in which each rule follows its inputs.

use std::collections::HashMap;

use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use super::rule::DeclaredRule;
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};

/// Groups the rules by their depth in the graph, and sorts each group by name. Rules in a cycle are left out.
pub(super) fn rules_by_depth<'r, 'a>(
    checker: &mut Checker,
    rules: &'r [DeclaredRule<'a>],
    nodes: &[String],
) -> Vec<Vec<&'r DeclaredRule<'a>>> {
    // An edge leads from a rule to one that it reads.
    let mut graph = DiGraph::<&DeclaredRule, ()>::new();
    let indices: HashMap<String, NodeIndex> =
        rules.iter().map(|rule| (rule.name.full(), graph.add_node(rule))).collect();
    // Each search for a similar name reads all names, and many rules may lack the same input.
    let mut unknown: HashMap<&String, Problem> = HashMap::new();
    for reader in graph.node_indices() {
        let rule = graph[reader];
        for input in rule.dependencies() {
            if let Some(&read) = indices.get(&input.value) {
                graph.update_edge(reader, read, ());
            } else if nodes.binary_search(&input.value).is_err() && !checker.broken.contains(&input.value) {
                let search = || Problem::unknown_table(&input.value, input.span, nodes);
                checker
                    .report(Problem { span: input.span, ..unknown.entry(&input.value).or_insert_with(search).clone() });
            }
        }
    }

    let mut depths = HashMap::new();
    // Each component comes after those that it reads.
    for component in kosaraju_scc(&graph) {
        match component.as_slice() {
            &[only] if !graph.contains_edge(only, only) => {
                let deepest = graph.neighbors(only).filter_map(|input| depths.get(&input)).max();
                depths.insert(only, deepest.map_or(0, |depth| depth + 1));
            }
            cycle => report_cycle(checker, &graph, cycle),
        }
    }
    let mut ordered: Vec<(usize, &DeclaredRule)> =
        depths.into_iter().map(|(index, depth)| (depth, graph[index])).collect();
    ordered.sort_by_cached_key(|(depth, rule)| (*depth, rule.name.full()));
    ordered.chunk_by(|one, next| one.0 == next.0).map(|level| level.iter().map(|(_, rule)| *rule).collect()).collect()
}

fn report_cycle(checker: &mut Checker, graph: &DiGraph<&DeclaredRule, ()>, members: &[NodeIndex]) {
    let Some(&first) = members.iter().min() else { return };
    let closes = |last| graph.contains_edge(last, first);
    let Some((_, path)) = astar(graph, first, closes, |_| 1, |_| 0) else { return };
    let names: Vec<String> = path.iter().chain([&first]).map(|&index| graph[index].name.full()).collect();
    let rule = graph[first];
    let span = rule.dependencies().find(|input| input.value == names[1]).map_or(rule.name.span, |input| input.span);
    let problem = Problem::new(Code::Cycle, span, format!("these rules form a cycle: {}", names.join(" -> ")));
    let only_asserts = |(&index, next): (&NodeIndex, &String)| graph[index].inputs.iter().all(|own| own.value != *next);
    checker.report(problem.help(match path.iter().zip(&names[1..]).find(|&edge| only_asserts(edge)) {
        Some((_, read)) => {
            format!("an assertion reads `{read}`, which is built later; move the assertion to that rule")
        }
        None => "each reads the next; let one of them read something else".to_owned(),
    }));
}
