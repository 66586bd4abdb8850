//! Explains a syntax error, by parsing the text again with only the rule that it was meant to match.

use pest::Parser;
use pest::error::{ErrorVariant, InputLocation};

use crate::parser::{Grammar, Rule, step_rule};
use crate::tree::{Span, SyntaxError};

/// A declaration or statement, and how it is written.
pub struct Form {
    pub keyword: &'static str,
    rule: Rule,
    usage: &'static str,
}

const fn form(keyword: &'static str, rule: Rule, usage: &'static str) -> Form {
    Form { keyword, rule, usage }
}

pub const DECLARATIONS: &[Form] = &[
    form("project", Rule::project, "`project NAME`"),
    form("param", Rule::param, "`param NAME: TYPE = DEFAULT`"),
    form("env", Rule::env, "`env NAME { PARAM = VALUE }`"),
    form("zone", Rule::zone, "`zone NAME: TIER { location = '…' }`"),
    form("source", Rule::source, "`source NAME: files { location = '…' }`"),
    form("sink", Rule::sink, "`sink NAME: postgres { url = secret('…') }`"),
    form("stream", Rule::stream, "`stream SOURCE.NAME -> RAW_ZONE { … }`"),
    form("external", Rule::external, "`external SOURCE.NAME { … }`"),
    form("l1", Rule::table_rule, "`l1 ZONE.NAME { … }`"),
    form("l2", Rule::table_rule, "`l2 ZONE.NAME { … }`"),
    form("steps", Rule::steps, "`steps NAME { … }`"),
    form("function", Rule::function, "`function NAME(PARAMETER, …) = EXPRESSION`"),
    form("test", Rule::test, "`test 'title' for ZONE.TABLE { given NODE { | rows | } … expect { | rows | } }`"),
];

/// The statements other than steps.
pub const STATEMENTS: &[Form] = &[
    form("columns", Rule::columns, "`columns { NAME: TYPE, … }`"),
    form("format", Rule::format, "`format csv` or `format csv { OPTION = VALUE }`"),
    form("load", Rule::load, "`load full`, `load files` or `load watermark COLUMN [{ OPTION = VALUE }]`"),
    form("rejects", Rule::rejects, "`rejects { limit = 10 }`"),
    form("key", Rule::key, "`key COLUMN, …`"),
    form("from", Rule::from, "`from SOURCE.STREAM` or `from ZONE.TABLE`, on a line of its own"),
    form("sql", Rule::sql, "`sql { select … }` or `sql 'models/orders.sql'`"),
    form("partition", Rule::partition, "`partition by COLUMN, …`"),
    form("allow", Rule::allow, "`allow empty`, `allow fanout ZONE.TABLE`, or `allow` and a warning's code"),
    form("use", Rule::use_steps, "`use STEPS`"),
    form("slice", Rule::slice, "`slice by day on ZONE.TABLE.COLUMN [{ OPTION = VALUE }]`"),
    form("retry", Rule::retry, "`retry 3 every 30s`"),
    form("paginate", Rule::paginate, "`paginate next_link` or `paginate KIND { OPTION = VALUE }`"),
    form("publish", Rule::publish, "`publish to SINK 'table or path' [{ after = 'SQL' }]`"),
    form("assert", Rule::assertion, "`assert NAME { select … } else fail` or `else warn`"),
];

/// Whether some statement or step starts with this word.
pub fn is_statement(keyword: &str) -> bool {
    STATEMENTS.iter().any(|form| form.keyword == keyword) || step_rule(keyword).is_some()
}

pub(crate) const SETTING: Form = form("", Rule::setting, "`NAME = VALUE`, with text in single quotes");
pub(crate) const FRESHNESS: Form =
    form("", Rule::freshness, "`expect fresh within 2d [on COLUMN] else fail` or `else warn`");
pub(crate) const COLUMN: Form =
    form("", Rule::column, "`NAME: TYPE [optional] [from 'field' [or 'field']] [format '…']`");

impl Form {
    pub(crate) fn failure(&self, text: &str, start: usize) -> SyntaxError {
        failure(text, start, self.rule, Some(format!("write {}", self.usage)))
    }
}

pub(crate) fn failure(text: &str, start: usize, rule: Rule, help: Option<String>) -> SyntaxError {
    let (offset, rules) = match Grammar::parse(rule, &text[start..]) {
        Ok(_) => (0, Vec::new()),
        Err(error) => {
            let (InputLocation::Pos(offset) | InputLocation::Span((offset, _))) = error.location;
            match error.variant {
                ErrorVariant::ParsingError { positives, .. } => (offset, positives),
                ErrorVariant::CustomError { .. } => (offset, Vec::new()),
            }
        }
    };
    let position = start + offset;
    let rest = &text[position..];
    if rules.contains(&Rule::within_depth) {
        let span = Span { start: text.floor_char_boundary(position.saturating_sub(1)), end: position };
        let help = Some("split it into several steps or rules".to_owned());
        return SyntaxError {
            span,
            message: "this is nested more than 64 deep".to_owned(),
            help,
            step: None,
            too_deep: true,
        };
    }
    let closes = |quote| rest.lines().next().is_some_and(|line| line.matches(quote).count() % 2 == 0);
    if let Some(quote) = rest.chars().next().filter(|&first| matches!(first, '\'' | '"') && !closes(first)) {
        let help = format!("close it with {quote}; inside, a quote is written twice");
        return error(Span { start: position, end: position + 1 }, "this quote is never closed", Some(help));
    }
    if rules.contains(&Rule::close_brace) && (rest.is_empty() || starts_declaration(text, position)) {
        let header = text[start..].find('{').map_or(position, |brace| start + brace + 1);
        let help = "add the missing `}`, here or in a block inside".to_owned();
        return error(Span { start, end: header }, "this block is never closed", Some(help));
    }
    SyntaxError { help, ..unexpected(text, position, &expectation(&rules)) }
}

pub(crate) fn unexpected(text: &str, position: usize, expected: &str) -> SyntaxError {
    let rest = &text[position..];
    let token = match (leading_word(rest), rest.chars().next()) {
        ("", None | Some('\n' | '\r')) => "",
        ("", Some(first)) => &rest[..first.len_utf8()],
        (word, _) => word,
    };
    let found = match token {
        "" => "the end of the line".to_owned(),
        "'" | "\"" => format!("a quote ({token})"),
        _ => format!("`{}`", token.escape_debug()),
    };
    let message = match expected {
        "" => format!("did not expect {found}"),
        _ => format!("expected {expected}, found {found}"),
    };
    error(Span { start: position, end: position + token.len() }, &message, None)
}

pub(crate) fn leading_word(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap_or_default()
}

fn starts_declaration(text: &str, position: usize) -> bool {
    let word = leading_word(&text[position..]);
    DECLARATIONS.iter().any(|form| form.keyword == word)
}

fn error(span: Span, message: &str, help: Option<String>) -> SyntaxError {
    SyntaxError { span, message: message.to_owned(), help, step: None, too_deep: false }
}

fn expectation(rules: &[Rule]) -> String {
    let mut words: Vec<&str> = rules.iter().filter_map(|&rule| describe(rule)).collect();
    words.sort_unstable();
    words.dedup();
    words.join(" or ")
}

fn describe(rule: Rule) -> Option<&'static str> {
    Some(match rule {
        Rule::name | Rule::word | Rule::renaming | Rule::column_list | Rule::aliased | Rule::pairing => "a name",
        Rule::node_name => "a name such as `zone.table`",
        Rule::value | Rule::cell | Rule::long_string => "a value",
        Rule::string => "a string",
        Rule::number => "a number",
        Rule::data_type => "a type",
        Rule::expression => "an SQL expression",
        Rule::node_column => "a column such as `zone.table.column`",
        Rule::duration => "a duration such as `30s`",
        Rule::fixture => "`given` or `expect`",
        Rule::bar | Rule::table_row => "`|`",
        Rule::word_every => "`every`",
        Rule::arrow => "`->`",
        Rule::colon => "`:`",
        Rule::comma => "`,`",
        Rule::dot => "`.`",
        Rule::equals => "`=`",
        Rule::open_brace | Rule::block => "`{`",
        Rule::close_brace => "`}`",
        Rule::close_bracket => "`]`",
        Rule::close_paren => "`)`",
        Rule::open_paren => "`(`",
        Rule::word_as => "`as`",
        Rule::word_at => "`at`",
        Rule::word_by => "`by`",
        Rule::word_else => "`else`",
        Rule::word_for => "`for`",
        Rule::word_from => "`from`",
        Rule::word_in => "`in`",
        Rule::word_into => "`into`",
        Rule::word_latest => "`latest`",
        Rule::word_on => "`on`",
        Rule::word_returns => "`returns`",
        Rule::word_to => "`to`",
        Rule::word_with => "`with`",
        Rule::word_within => "`within`",
        Rule::case_end => "`end`",
        Rule::at_line_end => "the end of the line",
        _ => return None,
    })
}
