//! Finds the parts of a plan in the SQL as the user wrote it. A plan keeps the spans of columns only, so each search
//! starts from one of those. All spans here are bytes of the SQL.

use std::ops::{ControlFlow, Range};

use datafusion_expr::sqlparser::ast::{Expr, Query, Select, Spanned, Visit, Visitor};
use datafusion_expr::sqlparser::tokenizer::{self, Location, Token, TokenWithSpan};
use elt_grammar::internal::Span;

use super::text::SqlText;

/// sqlparser's spans leave out keywords, types and brackets at both ends of an expression. At most this many tokens are
/// tried for those.
const MAX_UNSPANNED_TOKENS: usize = 12;

pub(crate) struct WrittenSql {
    text: String,
    tokens: Vec<TokenWithSpan>,
    spans: Vec<Span>,
    tree: Tree,
}

enum Tree {
    Query(Box<Query>),
    Expression(Box<Expr>),
}

/// The parts of a function call. `arguments` and `window` are without their brackets.
#[derive(Clone, Copy)]
pub(crate) struct WrittenCall {
    pub(crate) whole: Span,
    pub(crate) arguments: Span,
    pub(crate) window: Option<Span>,
}

fn contains(outer: Span, inner: Span) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl WrittenSql {
    pub(crate) fn new(text: &str, is_query: bool) -> Option<WrittenSql> {
        let sql = SqlText::new(text).ok()?;
        let tree = match is_query {
            true => Tree::Query(sql.query().ok()?),
            false => Tree::Expression(Box::new(sql.expression().ok()?)),
        };
        Some(WrittenSql { text: text.to_owned(), tokens: sql.tokens, spans: sql.spans, tree })
    }

    pub(crate) fn slice(&self, span: Span) -> &str {
        self.text.get(span.start..span.end).unwrap_or_default()
    }

    pub(crate) fn planned(&self, span: datafusion_common::Span) -> Option<Span> {
        let location = |place: datafusion_common::Location| Location::new(place.line, place.column);
        self.parsed(tokenizer::Span::new(location(span.start), location(span.end)))
    }

    /// The bytes of a span of the tree, which may lack some tokens at its ends.
    pub(crate) fn parsed(&self, span: tokenizer::Span) -> Option<Span> {
        let first = self.tokens.partition_point(|token| token.span.start < span.start);
        self.bytes(first..self.tokens.partition_point(|token| token.span.end <= span.end))
    }

    /// All the bytes of an expression: the shortest run of tokens that parses as the same expression.
    pub(crate) fn exact(&self, expression: &Expr) -> Option<Span> {
        let Range { start, end } = self.indices(self.parsed(expression.span())?);
        let ends = end..=(end + MAX_UNSPANNED_TOKENS).min(self.tokens.len());
        let starts = (start.saturating_sub(MAX_UNSPANNED_TOKENS)..=start).rev();
        let runs = starts.flat_map(|start| ends.clone().map(move |end| start..end));
        let is_same = |span: &Span| {
            SqlText::new(self.slice(*span)).and_then(|sql| sql.expression()).is_ok_and(|own| own == *expression)
        };
        let is_balanced = |run: &Range<usize>| run.clone().map(|index| self.depth(index)).sum::<i32>() == 0;
        runs.filter(is_balanced).filter_map(|run| self.bytes(run)).find(is_same)
    }

    /// Where a diagnostic about an expression points.
    pub(crate) fn span(&self, expression: &Expr) -> Option<Span> {
        self.exact(expression).or_else(|| self.parsed(expression.span()))
    }

    /// Whether a part of the tree contains `inner`. Without an `inner`, any part does.
    pub(crate) fn holds(&self, part: &impl Spanned, inner: Option<Span>) -> bool {
        inner.is_none_or(|inner| self.parsed(part.span()).is_some_and(|own| contains(own, inner)))
    }

    /// The innermost expression that is wanted and contains `inner`.
    pub(crate) fn expression_around(&self, inner: Option<Span>, wanted: impl Fn(&Expr) -> bool) -> Option<Expr> {
        self.search(|part| match part {
            Part::Expression(own) if wanted(own) && self.holds(own, inner) => Some(own.clone()),
            _ => None,
        })
    }

    pub(crate) fn select_around(&self, inner: Span) -> Option<Select> {
        self.search(|part| match part {
            Part::Select(own) if self.holds(own, Some(inner)) => Some(own.clone()),
            _ => None,
        })
    }

    pub(crate) fn query_around(&self, inner: Option<Span>, wanted: impl Fn(&Query) -> bool) -> Option<Query> {
        self.search(|part| match part {
            Part::Query(own) if wanted(own) && self.holds(own, inner) => Some(own.clone()),
            _ => None,
        })
    }

    /// Each call of a function, from left to right.
    pub(crate) fn calls<'a>(&'a self, function: &'a str) -> impl Iterator<Item = WrittenCall> + 'a {
        let is = |index: usize, word: &str| {
            self.spans.get(index).is_some_and(|span| self.slice(*span).eq_ignore_ascii_case(word))
        };
        let inside = |open: usize, close: usize| Span { start: self.spans[open].end, end: self.spans[close].start };
        (0..self.tokens.len()).filter(move |&index| is(index, function)).filter_map(move |name| {
            let close = self.closing(name + 1)?;
            let last = self.closing(close + 2).filter(|_| is(close + 1, "filter")).unwrap_or(close);
            let window_close = self.closing(last + 2).filter(|_| is(last + 1, "over"));
            Some(WrittenCall {
                whole: self.bytes(name..window_close.unwrap_or(last) + 1)?,
                arguments: inside(name + 1, close),
                window: window_close.map(|close| inside(last + 2, close)),
            })
        })
    }

    /// The innermost call that contains `inner`, or else the function's only call.
    pub(crate) fn call_around(&self, function: &str, inner: Option<Span>) -> Option<WrittenCall> {
        let calls: Vec<WrittenCall> = self.calls(function).collect();
        let around = calls.iter().rfind(|call| inner.is_some_and(|inner| contains(call.whole, inner)));
        around.or(calls.first().filter(|_| calls.len() == 1)).copied()
    }

    /// The tokens within a span.
    pub(crate) fn tokens_in(&self, span: Span) -> &[Span] {
        self.spans.get(self.indices(span)).unwrap_or_default()
    }

    pub(crate) fn tokens_before(&self, span: Span) -> &[Span] {
        &self.spans[..self.indices(span).start]
    }

    pub(crate) fn tokens_after(&self, span: Span) -> &[Span] {
        &self.spans[self.indices(span).end..]
    }

    /// Whether a token is one of these keywords or signs.
    pub(crate) fn is_any(&self, token: Span, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(self.slice(token)))
    }

    fn indices(&self, span: Span) -> Range<usize> {
        let first = self.spans.partition_point(|token| token.start < span.start);
        first..self.spans.partition_point(|token| token.end <= span.end)
    }

    fn bytes(&self, tokens: Range<usize>) -> Option<Span> {
        let spans = self.spans.get(tokens)?;
        Some(Span { start: spans.first()?.start, end: spans.last()?.end })
    }

    fn depth(&self, index: usize) -> i32 {
        i32::from(self.tokens[index].token == Token::LParen) - i32::from(self.tokens[index].token == Token::RParen)
    }

    /// The index of the bracket that closes the one at `open`.
    fn closing(&self, open: usize) -> Option<usize> {
        self.tokens.get(open).filter(|token| token.token == Token::LParen)?;
        let mut depth = 0;
        (open..self.tokens.len()).find(|&index| {
            depth += self.depth(index);
            depth == 0
        })
    }

    /// The first result of `test`, which gets the inner parts of the tree before the outer ones.
    fn search<T>(&self, test: impl Fn(Part) -> Option<T>) -> Option<T> {
        let mut search = Search(&test);
        match &self.tree {
            Tree::Query(query) => query.visit(&mut search).break_value(),
            Tree::Expression(expression) => expression.visit(&mut search).break_value(),
        }
    }
}

enum Part<'a> {
    Query(&'a Query),
    Select(&'a Select),
    Expression(&'a Expr),
}

struct Search<'a, T>(&'a dyn Fn(Part) -> Option<T>);

impl<T> Search<'_, T> {
    fn test(&self, part: Part) -> ControlFlow<T> {
        self.0(part).map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }
}

impl<T> Visitor for Search<'_, T> {
    type Break = T;

    fn post_visit_query(&mut self, query: &Query) -> ControlFlow<T> {
        self.test(Part::Query(query))
    }

    fn post_visit_select(&mut self, select: &Select) -> ControlFlow<T> {
        self.test(Part::Select(select))
    }

    fn post_visit_expr(&mut self, expression: &Expr) -> ControlFlow<T> {
        self.test(Part::Expression(expression))
    }
}
