//! A rule's steps as they are typed, and the column names that they introduce.

use elt_compiler::internal::syntax::{Expected, TokenTree, expected_in_statement};
use elt_compiler::internal::{NameRole, StepHelp, step_help};

use super::token_range::{TokenRange, table_name};

/// A rule up to some step.
#[derive(Clone)]
pub(super) struct RuleSteps<'a> {
    pub(super) rule: TokenRange<'a>,
    /// With named steps in place of each `use`.
    pub(super) steps: Vec<TokenRange<'a>>,
}

impl<'a> RuleSteps<'a> {
    pub(super) fn without_last(mut self) -> RuleSteps<'a> {
        self.steps.pop();
        self
    }
}

/// What the compiler says about the step with this keyword. `None` for any other word.
pub(super) fn find_step(keyword: &str) -> Option<&'static StepHelp> {
    step_help().find(|step| step.keyword == keyword)
}

/// The table after the `from` of a `lookup`.
pub(super) fn lookup_table(step: &[TokenTree]) -> Option<String> {
    step.windows(4).find_map(|tokens| table_name(&tokens[1..]).filter(|_| tokens[0].is("from")))
}

/// The tokens with which a step names new columns, such as `total` in `derive total = price * quantity`.
pub(super) fn new_names(step: TokenRange<'_>) -> Vec<&TokenTree> {
    fn after<'a>(tokens: &'a [TokenTree], mark: &str) -> Vec<&'a TokenTree> {
        tokens.windows(2).filter(|pair| pair[0].is(mark)).map(|pair| &pair[1]).collect()
    }
    let mut names: Vec<&TokenTree> = match step.keyword() {
        "explode" | "lookup" => after(step.tokens, "as"),
        "rename" => step.tokens.iter().flat_map(|group| after(&group.inner, "->")).collect(),
        "python" => step.items().into_iter().filter_map(|column| column.tokens.first()).collect(),
        "pivot" => after(step.tokens, "in").into_iter().flat_map(|cells| after(&cells.inner, "as")).collect(),
        keyword if find_step(keyword).is_some_and(|help| help.names == NameRole::NewColumn) => {
            let names = step.tokens.iter().skip(1).filter(|token| token.is_name());
            names
                .map_while(|name| Some((name, expected_in_statement(step.text_before(name.span.start))?)))
                .take_while(|(_, expected)| !matches!(expected, Expected::Expression))
                .filter_map(|(name, expected)| matches!(expected, Expected::Name).then_some(name))
                .collect()
        }
        _ => Vec::new(),
    };
    names.retain(|token| token.is_name());
    names
}
