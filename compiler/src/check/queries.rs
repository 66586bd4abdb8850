//! Reads the queries of all rules ahead of their declarations, so that several threads can share that work.

use std::collections::HashMap;
use std::sync::Arc;

use elt_grammar::internal::{Declaration, DeclarationKind, StatementKind};

use super::parallel;
use crate::checker::Checker;
use crate::sql::Expansion;

/// Fills `Checker::queries`, with those of `known` that are still in use. The checker must have its functions.
pub(super) fn survey_queries(
    checker: &mut Checker,
    declarations: &[&Declaration],
    mut known: HashMap<String, Expansion>,
) {
    let (mut queries, mut unknown) = (HashMap::with_capacity(declarations.len()), Vec::new());
    for declaration in declarations {
        let DeclarationKind::Rule { body, .. } = &declaration.kind else { continue };
        for statement in &body.statements {
            let (StatementKind::Sql(query) | StatementKind::Assert { query, .. }) = &statement.kind else { continue };
            match known.remove_entry(&query.value) {
                Some((text, expansion)) => drop(queries.insert(text, expansion)),
                None if !queries.contains_key(&query.value) => unknown.push(&query.value),
                None => {}
            }
        }
    }
    let functions = &checker.functions;
    let surveyed =
        parallel::map(&unknown, |&text| Some((text.clone(), Expansion::of_query(text, &|name| functions.get(name))?)));
    queries.extend(surveyed.into_iter().flatten());
    checker.queries = Arc::new(queries);
}
