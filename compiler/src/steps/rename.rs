//! `rename` changes the names of columns. All names change at once, so two columns can swap theirs.
//!
//! ```elt
//! rename { id -> customer_id }
//! rename snake_case
//! ```

use std::collections::{BTreeMap, HashSet};

use datafusion_expr::ident;
use elt_grammar::internal::{Name, Span, Statement, StatementKind};
use elt_plan::RenameStep;

use super::builder::RuleBuilder;
use super::planned::PlannedStep;
use super::syntax::{StepHelp, StepSyntax};
use crate::checker::Checker;
use crate::diagnostic::{Code, Problem};
use crate::lower::{LowerResult, Lowering};
use crate::notation::{Quoted, comma_separated};

pub(super) const SYNTAX: &[StepSyntax] = &[StepSyntax {
    help: StepHelp {
        keyword: "rename",
        usage: "`rename { OLD -> NEW, … }`",
        summary: "Renames columns, one by one or all to snake case.",
        ..StepHelp::L1
    },
    check,
    ..StepSyntax::ROW_STEP
}];

fn check(checker: &mut Checker, builder: &mut RuleBuilder, statement: &Statement) -> Option<()> {
    let span = statement.keyword.span;
    match &statement.kind {
        StatementKind::Rename(pairs) => check_pairs(checker, builder, pairs, span),
        StatementKind::RenameAll { style } => {
            checker.word(style, &[("snake_case", ())])?;
            let at_style = |value: String| Name { value, span: style.span };
            let changing = builder.lowering.visible_columns().filter(|name| snake_case(name) != *name);
            let pairs: Vec<_> = changing.map(|name| (at_style(name.to_owned()), at_style(snake_case(name)))).collect();
            check_pairs(checker, builder, &pairs, span)
        }
        _ => None,
    }
}

fn check_pairs(checker: &mut Checker, builder: &mut RuleBuilder, pairs: &[(Name, Name)], span: Span) -> Option<()> {
    let before = checker.errors;
    let old = checker
        .column_names(pairs.iter().map(|(old, _)| old), &builder.lowering.nameable_columns().collect::<Vec<_>>());
    let old: HashSet<String> = old.into_iter().collect();
    let staying = builder.lowering.visible_columns().filter(|name| !old.contains(*name));
    let mut taken: BTreeMap<&str, &str> = staying.map(|name| (name, name)).collect();
    for (old, Name { value: new, span }) in pairs {
        if let Some(other) = taken.insert(new, &old.value) {
            let message = format!("`{other}` and `{}` would both be named `{new}`", old.value);
            checker.report(Problem::new(Code::Duplicate, *span, message).help("rename or drop one of them first"));
        }
    }
    if checker.errors > before {
        return None;
    }
    let columns: BTreeMap<String, String> =
        pairs.iter().map(|(old, new)| (old.value.clone(), new.value.clone())).collect();
    let renamed = |name: String| columns.get(&name).cloned().unwrap_or(name);
    builder.declared =
        std::mem::take(&mut builder.declared).into_iter().map(|(name, column)| (renamed(name), column)).collect();
    builder.named_at.extend(pairs.iter().map(|(_, new)| (new.value.clone(), new.span)));
    builder.add(checker, RenameStep { columns }, span)
}

impl PlannedStep for RenameStep {
    fn lower(&self, lowering: &mut Lowering) -> LowerResult {
        let columns = &self.columns;
        // A hidden column is dropped if another column takes its name.
        let new_names: HashSet<&str> = columns.values().map(String::as_str).collect();
        let is_taken = |name: &str| !columns.contains_key(name) && new_names.contains(name);
        let renamed = |name: &str| columns.get(name).map_or_else(|| ident(name), |new| ident(name).alias(new));
        let result = lowering.all_columns().filter(|name| !is_taken(name)).map(renamed).collect();
        lowering.hidden.retain(|hidden| !columns.contains_key(hidden) && !is_taken(hidden));
        lowering.project(result)
    }

    fn describe(&self) -> String {
        let pairs = comma_separated(&self.columns, |(old, new)| format!("{} -> {}", Quoted(old), Quoted(new)));
        format!("rename {{ {pairs} }}")
    }

    fn preserves(&self, column: &str) -> bool {
        self.columns.values().all(|new| new != column)
    }
}

/// A new word starts after anything that is not a letter or digit (`order id`), at a capital that follows a small
/// letter or a digit (`orderId`), and at the last of several capitals if a small letter follows (`HTTPStatus`).
fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut snake: String = letters.iter().take_while(|&&letter| letter == '_').collect();
    let mut starts_word = false;
    for (index, letter) in letters.iter().enumerate() {
        let (before, after) = (letters[index.saturating_sub(1)], letters.get(index + 1));
        // The `s` of `OrderIDs` starts no word.
        let starts_small_word = after.is_some_and(|after| {
            after.is_lowercase() && (*after != 's' || letters.get(index + 2).is_some_and(|next| next.is_lowercase()))
        });
        starts_word |= letter.is_uppercase() && (!before.is_uppercase() || starts_small_word);
        if !letter.is_alphanumeric() {
            starts_word = true;
            continue;
        }
        if std::mem::take(&mut starts_word) && snake.ends_with(char::is_alphanumeric) {
            snake.push('_');
        }
        snake.extend(letter.to_lowercase());
    }
    if snake.is_empty() { name.to_owned() } else { snake }
}
