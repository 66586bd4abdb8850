//! The names that an SQL query brings into scope. An SQL parser gives nothing for a half-typed query, so this reads
//! only its skeleton: `with`, the select list, `from` and `join`.

use std::rc::Rc;

use super::columns::Rows;
use super::outline::Phrase;
use super::tokens::{Kind, Token, index_at, table_name};

const CLAUSES: &[&str] = &[
    "select", "from", "join", "on", "using", "where", "group", "having", "window", "qualify", "order", "limit",
    "offset",
];
const SET_OPERATORS: &[&str] = &["union", "intersect", "except"];
const JOINS: &[&str] = &["inner", "left", "right", "full", "outer", "cross", "natural", "lateral"];
const OPERATORS: &[&str] =
    &["and", "or", "not", "is", "in", "like", "between", "case", "when", "then", "else", "distinct", "all", "over"];
const OTHERS: &[&str] = &["with", "as", "by", "end", "null", "true", "false", "asc", "desc", "cast", "partition"];

pub(super) const QUERY_KEYWORDS: [&[&str]; 3] = [CLAUSES, SET_OPERATORS, JOINS];
pub(super) const EXPRESSION_KEYWORDS: [&[&str]; 2] = [OPERATORS, OTHERS];

/// `name (columns) as (body)` in a `with`.
#[derive(Clone, Copy)]
struct Common<'a> {
    whole: &'a [Token],
    name: &'a Token,
    columns: Option<&'a Token>,
    body: &'a Token,
}

#[derive(Clone)]
pub(super) struct Query<'a> {
    pub(super) body: Phrase<'a>,
    /// The brackets in which an alias names its columns anew.
    pub(super) columns: Option<&'a Token>,
    /// The first `visible` of these are in scope from outside it.
    commons: Rc<[Common<'a>]>,
    visible: usize,
}

/// Something in a `from` or a `with`.
#[derive(Clone)]
pub(super) struct Relation<'a> {
    /// Its alias, or else the last part of its name.
    pub(super) name: Option<Phrase<'a>>,
    pub(super) rows: Rows<'a>,
}

pub(super) enum Output<'a> {
    /// `expression as name`.
    Named(&'a Token),
    /// A column of a relation. With no name, it is `*`.
    Taken { relation: Option<&'a str>, name: Option<&'a str> },
}

impl Relation<'_> {
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name.is_some_and(|own| own.tokens.iter().all(|token| token.text == name))
    }
}

impl<'a> Query<'a> {
    /// Of an `sql { … }` statement.
    pub(super) fn new(statement: Phrase<'a>) -> Option<Query<'a>> {
        Some(Query {
            body: statement.with(&statement.braces()?.inner),
            columns: None,
            commons: Rc::new([]),
            visible: 0,
        })
    }

    /// A query that gives the same rows with nothing round it.
    pub(super) fn standalone(&self) -> String {
        let commons: Vec<_> =
            self.commons[..self.visible].iter().map(|common| self.body.with(common.whole).text()).collect();
        let with = if commons.is_empty() { String::new() } else { format!("with {} ", commons.join(", ")) };
        let columns = self.columns.map_or("", |columns| self.body.only(columns).text());
        format!("{with}select * from ({}) as trial {columns}", self.body.text())
    }

    fn part(&self, tokens: &'a [Token], columns: Option<&'a Token>) -> Query<'a> {
        Query { body: self.body.with(tokens), columns, ..self.clone() }
    }

    /// What follows its `with`, and has that in scope.
    fn after_with(&self) -> Query<'a> {
        let mut rest = self.body.tokens;
        if !rest.first().is_some_and(|first| first.is_any(&["with"])) {
            return self.clone();
        }
        let mut commons = self.commons[..self.visible].to_vec();
        while let [lead, tail @ ..] = rest
            && (lead.is_any(&["with", "recursive"]) || lead.is(","))
        {
            let (length, columns) = match tail {
                [_, word, body, ..] if word.is_any(&["as"]) && body.is_group() => (3, None),
                [_, columns, word, body, ..] if columns.is_group() && word.is_any(&["as"]) && body.is_group() => {
                    (4, Some(columns))
                }
                _ => (0, None),
            };
            let whole;
            (whole, rest) = tail.split_at(length);
            if let [name, .., body] = whole {
                commons.push(Common { whole, name, columns, body });
            }
        }
        Query { body: self.body.with(rest), columns: self.columns, visible: commons.len(), commons: commons.into() }
    }

    /// Each `select` of a union. One whose bracket is not closed yet counts as the next.
    fn selects(&self) -> impl Iterator<Item = Query<'a>> {
        let arms = self.body.tokens.split(|token| token.is_any(SET_OPERATORS));
        let selects = arms.flat_map(|arm| arm.chunk_by(|_, next| !next.is_any(&["select"])));
        selects.map(|tokens| self.part(tokens, None))
    }

    /// The `select` that names its columns.
    pub(super) fn first_select(&self) -> Option<Query<'a>> {
        let first = self.after_with().selects().next()?;
        match first.body.tokens {
            [group, ..] if group.is_group() => first.part(&group.inner, None).first_select(),
            _ => Some(first),
        }
    }

    /// The `select`s round a byte, from the innermost outwards.
    pub(super) fn selects_at(&self, offset: usize) -> Vec<Query<'a>> {
        let main = self.after_with();
        let mut own_commons = (self.visible..main.visible).map(|at| (at, main.commons[at].body));
        if let Some((visible, body)) = own_commons.find(|(_, body)| body.span.contains(&offset)) {
            return Query { visible, ..main.part(&body.inner, None) }.selects_at(offset);
        }
        let Some(select) = main.selects().find(|select| select.body.span().contains(&offset)) else {
            return Vec::new();
        };
        let mut tokens = select.body.tokens;
        let mut selects = Vec::new();
        while let Some(at) = index_at(tokens, offset) {
            tokens = &tokens[at].inner;
            if is_query(tokens) {
                selects = select.part(tokens, None).selects_at(offset);
                break;
            }
        }
        selects.push(select);
        selects
    }

    /// The keyword of the clause in which a byte of this `select` stands, in lower case.
    pub(super) fn clause_at(&self, offset: usize) -> String {
        let tokens = self.body.tokens;
        let start = (0..index_at(tokens, offset).unwrap_or(0)).rfind(|&at| starts_clause(tokens, at));
        start.map(|at| tokens[at].text.to_lowercase()).unwrap_or_default()
    }

    /// What a `with` has named for this `select`.
    pub(super) fn commons(&self) -> impl Iterator<Item = Relation<'a>> {
        (0..self.visible).rev().map(|visible| {
            let Common { name, columns, body, .. } = self.commons[visible];
            let rows = Rows::Query(Query { visible, ..self.part(&body.inner, columns) });
            Relation { name: Some(self.body.only(name)), rows }
        })
    }

    /// What this `select` reads.
    pub(super) fn relations(&self) -> Vec<Relation<'a>> {
        self.relations_in(self.body.tokens, false)
    }

    fn relations_in(&self, tokens: &'a [Token], mut is_in_from: bool) -> Vec<Relation<'a>> {
        let mut relations = if is_in_from { self.relation(tokens) } else { Vec::new() };
        for (at, token) in tokens.iter().enumerate() {
            let is_keyword = starts_clause(tokens, at);
            if is_keyword {
                is_in_from = token.is_any(&["from", "join", "on", "using"]);
            }
            if is_in_from && (token.is(",") || is_keyword && token.is_any(&["from", "join"])) {
                relations.extend(self.relation(&tokens[at + 1..]));
            }
        }
        relations
    }

    /// The one with which the tokens start, or those of a join in brackets.
    fn relation(&self, tokens: &'a [Token]) -> Vec<Relation<'a>> {
        let tokens = without(tokens, &["lateral"]);
        let table = table_name(tokens);
        let Some((written, rest)) = tokens.split_at_checked(if table.is_some() { 3 } else { 1 }) else {
            return Vec::new();
        };
        let (alias, columns) = match without(rest, &["as"]) {
            [alias, rest @ ..] if alias.is_name() && !QUERY_KEYWORDS.iter().any(|words| alias.is_any(words)) => {
                (Some(alias), rest.first().filter(|columns| columns.kind == Kind::Brackets))
            }
            _ => (None, None),
        };
        let rows = match (table, &written[0]) {
            (Some(table), _) => Some(Rows::Table(table)),
            (_, group) if is_query(&group.inner) => Some(Rows::Query(self.part(&group.inner, columns))),
            (_, group) if group.is_group() => return self.relations_in(&group.inner, true),
            (_, name) => self.commons().find(|common| common.is_called(&name.text)).map(|common| common.rows),
        };
        let name = alias.or(written.last().filter(|name| name.is_name())).map(|name| self.body.only(name));
        rows.map(|rows| Relation { name, rows }).into_iter().collect()
    }

    /// The items of this `select`'s list whose names can be told.
    pub(super) fn outputs(&self) -> Vec<Output<'a>> {
        let tokens = self.body.tokens;
        let end = (1..tokens.len()).find(|&at| starts_clause(tokens, at)).unwrap_or(tokens.len());
        let list = without(without(&tokens[..end], &["select"]), &["distinct", "all"]);
        let output = |item: &'a [Token]| {
            let (relation, last) = match item {
                [last] => (None, last),
                [relation, dot, last] | [_, _, relation, dot, last] if dot.is(".") && item[1].is(".") => {
                    (Some(relation.text.as_str()), last)
                }
                [.., before, name] if before.kind != Kind::Mark && !before.is_any(OPERATORS) => {
                    return (name.is_name() && !name.is_any(&["end", "null"])).then_some(Output::Named(name));
                }
                _ => return None,
            };
            let name = last.is_name().then_some(last.text.as_str());
            (name.is_some() || last.is("*")).then_some(Output::Taken { relation, name })
        };
        list.split(|token| token.is(",")).filter_map(output).collect()
    }
}

fn without<'a>(tokens: &'a [Token], keywords: &[&str]) -> &'a [Token] {
    tokens.split_first().filter(|(first, _)| first.is_any(keywords)).map_or(tokens, |(_, rest)| rest)
}

fn is_query(tokens: &[Token]) -> bool {
    tokens.first().is_some_and(|first| first.is_any(&["select", "with", "values"]))
}

/// Not so the `from` of `is distinct from`, nor the `group` of `within group` or `o.group`.
fn starts_clause(tokens: &[Token], at: usize) -> bool {
    let is_part = |before: &Token| before.is_any(&["distinct", "within"]) || before.is(".");
    tokens[at].is_any(CLAUSES) && !tokens[..at].last().is_some_and(is_part)
}
