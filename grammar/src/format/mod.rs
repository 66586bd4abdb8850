//! The formatter. It moves white space only, and knows few rules by name, so a new statement needs nothing here.

mod layout;
mod sql;
mod table;
mod tokens;

use pest::Parser;
use pest::iterators::Pairs;

use crate::parser::{Grammar, Rule};

/// All the white space that the grammar knows.
const BLANK: [char; 4] = [' ', '\t', '\r', '\n'];
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Wider text is left to stick out, or one long cell would pad every other line without bound.
const WIDEST_ALIGNED: usize = 100;

/// The text in the standard layout. `None` if it does not parse.
pub fn format(text: &str) -> Option<String> {
    let (mark, body) = text.strip_prefix(BYTE_ORDER_MARK).map_or(("", text), |body| (BYTE_ORDER_MARK, body));
    let before = parse(body).filter(|_| !body.starts_with(BYTE_ORDER_MARK))?;
    let (tokens, line_end) = tokens::read(body, before.clone());
    let formatted = layout::write(&tokens, line_end);
    // Line ends have meaning in this language, so a layout that parses differently must never reach a file.
    let is_same = formatted == body || shape(parse(&formatted)?).eq(shape(before));
    is_same.then(|| format!("{mark}{formatted}"))
}

fn parse(text: &str) -> Option<Pairs<'_, Rule>> {
    let is_broken = |rule| matches!(rule, Rule::broken_declaration | Rule::broken_item | Rule::broken_column);
    Grammar::parse(Rule::file, text).ok().filter(|pairs| !shape(pairs.clone()).any(is_broken))
}

/// The rules that matched, in order, less the one that white space alone can match.
fn shape(pairs: Pairs<'_, Rule>) -> impl Iterator<Item = Rule> {
    pairs.flatten().map(|pair| pair.as_rule()).filter(|&rule| rule != Rule::sql_plain)
}

/// The column that follows `text`, from 0.
fn width(text: &str) -> usize {
    text.chars().fold(0, |column, character| if character == '\t' { column / 4 * 4 + 4 } else { column + 1 })
}
