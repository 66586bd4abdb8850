//! What a name may mean at its position. Hover and definition look for it among these, and completion lists them.

use elt_compiler::internal::NameRole;
use elt_compiler::internal::syntax::{Expected, TokenKind, TokenTree, expected_in_column, expected_in_statement};

use super::columns::{ColumnSource, declared};
use super::cursor::CursorToken;
use super::index::ProjectIndex;
use super::query::{EXPRESSION_KEYWORDS, FromItem, QUERY_KEYWORDS, SelectItem, SqlQuery};
use super::steps::{find_step, lookup_table, new_names};
use super::token_range::{TokenRange, index_at, table_names};

pub(super) enum Meaning<'a> {
    /// The keyword of a declaration.
    Keyword,
    /// The first word of a setting or a statement in this block.
    Item(TokenRange<'a>),
    /// One of a few words, which the compiler knows.
    Choice,
    Words(&'static [&'static str]),
    /// A keyword that the parser expects.
    Word(String),
    Type,
    Label,
    BuiltInFunction,
    /// The name of a declaration with this keyword, such as `param`.
    Declared(&'a str),
    /// A zone of this tier.
    Zone(&'static str),
    /// A table's whole name, or the rest of it after this zone or source.
    Table(Option<&'a str>),
    Column(ColumnSource<'a>),
    /// One of a table's own columns, in a list that names each once: a contract, or the header of a test's rows.
    ListedColumn {
        table: String,
        others: Vec<&'a str>,
    },
    Relation(FromItem<'a>),
    /// One of these parameters of a function.
    Parameter(TokenRange<'a>),
    /// A name that is introduced here, so that there is nothing to complete.
    New(Box<Meaning<'a>>),
}

/// The more likely meanings come first.
pub(super) fn meanings<'a>(index: &ProjectIndex<'a>, cursor: CursorToken<'a>) -> Vec<Meaning<'a>> {
    let declaration = cursor.declaration;
    let finder = MeaningFinder { index, declaration, cursor };
    let meanings = match (declaration.keyword(), declaration.item_at(cursor.offset())) {
        _ if cursor.follows("$") => Some(vec![Meaning::Declared("param")]),
        ("function", _) | (_, None) => finder.header(),
        ("test", Some(fixture)) => finder.fixture(fixture),
        (_, Some(item)) => finder.item(item, declaration, item),
    };
    meanings.unwrap_or_default()
}

struct MeaningFinder<'r, 'a> {
    index: &'r ProjectIndex<'a>,
    declaration: TokenRange<'a>,
    cursor: CursorToken<'a>,
}

type Meanings<'a> = Option<Vec<Meaning<'a>>>;

fn one(meaning: Meaning<'_>) -> Meanings<'_> {
    Some(vec![meaning])
}

fn new(meaning: Meaning<'_>) -> Meanings<'_> {
    one(Meaning::New(Box::new(meaning)))
}

impl<'a> MeaningFinder<'_, 'a> {
    /// The index of the token that is or contains the cursor's token.
    fn position(&self, part: TokenRange) -> Option<usize> {
        index_at(part.tokens, self.cursor.offset())
    }

    fn header(&self) -> Meanings<'a> {
        let MeaningFinder { declaration, cursor, .. } = *self;
        let parameters = || Some(Meaning::Parameter(declaration.with(&declaration.tokens.get(2)?.inner)));
        match (declaration.keyword(), self.position(declaration)?) {
            (_, 0) => one(Meaning::Keyword),
            ("l1", 1) => one(Meaning::Zone("trusted")),
            ("l2", 1) => one(Meaning::Zone("curated")),
            ("stream" | "external", 1) => one(Meaning::Declared("source")),
            ("stream", _) if cursor.follows("->") => one(Meaning::Zone("raw")),
            (_, 3) if declaration.is_table() => new(Meaning::Table(cursor.qualifiers().pop())),
            ("test", 2) => one(Meaning::Words(&["for"])),
            ("test", _) => self.path(),
            (keyword, 1) => new(Meaning::Declared(keyword)),
            ("function", 2) => new(parameters()?),
            ("function", _) => self.expression(vec![parameters()?]),
            ("param", 3) => one(Meaning::Type),
            _ if cursor.follows(":") => one(Meaning::Choice),
            _ => None,
        }
    }

    /// A part of `parent.table.column`.
    fn path(&self) -> Meanings<'a> {
        match self.cursor.qualifiers()[..] {
            [] => one(Meaning::Table(None)),
            [parent] => one(Meaning::Table(Some(parent))),
            [parent, table] => one(Meaning::Column(ColumnSource::Table(format!("{parent}.{table}")))),
            _ => None,
        }
    }

    fn fixture(&self, fixture: TokenRange<'a>) -> Meanings<'a> {
        let Some(row) = fixture.item_at(self.cursor.offset()) else {
            return if self.position(fixture)? == 0 { one(Meaning::Words(&["given", "expect"])) } else { self.path() };
        };
        fixture.items().first().filter(|header| header.is_same(row))?;
        let owner = if fixture.keyword() == "given" { fixture } else { self.declaration };
        self.listed(table_names(owner.header().tokens).pop()?, row.tokens.iter())
    }

    fn listed(&self, table: String, names: impl Iterator<Item = &'a TokenTree>) -> Meanings<'a> {
        let others = names.filter(|name| !std::ptr::eq(*name, self.cursor.token)).map(|name| name.text.as_str());
        one(Meaning::ListedColumn { table, others: others.collect() })
    }

    /// The rows that a statement of the declaration works on.
    fn rows_before(&self, statement: TokenRange<'a>) -> Option<Meaning<'a>> {
        Some(Meaning::Column(match self.index.steps_through(self.declaration, statement) {
            Some(steps) if !matches!(self.declaration.keyword(), "stream" | "external") => {
                ColumnSource::Steps(steps.without_last())
            }
            _ => ColumnSource::Table(self.declaration.name()?.0),
        }))
    }

    /// `item` is in the block of `owner`, and is or is part of the declaration's `statement`.
    fn item(&self, statement: TokenRange<'a>, owner: TokenRange<'a>, item: TokenRange<'a>) -> Meanings<'a> {
        let position = self.position(item)?;
        let inner = item.item_at(self.cursor.offset());
        match item.keyword() {
            _ if position == 0 && owner.keyword() == "env" => {
                Some(vec![Meaning::Item(owner), Meaning::Declared("param")])
            }
            _ if position == 0 => one(Meaning::Item(owner)),
            "delete_when" => self.expression(Vec::from_iter(self.rows_before(statement))),
            "track" | "keep" if item.is_setting() => one(self.rows_before(statement)?),
            "deny" if item.is_setting() => one(Meaning::Label),
            "ignore_changes" => self.path(),
            _ if item.is_setting() && inner.is_some() => self.item(statement, item, inner?),
            _ if item.is_setting() && (self.cursor.follows(".") || self.cursor.member().is_some()) => self.path(),
            _ if item.is_setting() => one(Meaning::Choice),
            "columns" => self.column_entry(inner?, true),
            "sql" => self.query(SqlQuery::new(item)?),
            "assert" if item.tokens[position].kind == TokenKind::Braces => self.query(SqlQuery::new(item)?),
            "assert" if self.cursor.follows("else") => one(Meaning::Words(&["fail", "warn"])),
            "assert" => (position > 2).then(|| vec![Meaning::Words(&["else"])]),
            "expect" if matches!(owner.keyword(), "stream" | "source") && position == 1 => {
                one(Meaning::Words(&["fresh"]))
            }
            "expect" if owner.keyword() == "stream" && self.cursor.follows("on") => one(self.rows_before(statement)?),
            _ if new_names(item).iter().any(|name| std::ptr::eq(*name, self.cursor.token)) => {
                new(Meaning::Column(ColumnSource::Steps(self.index.steps_through(self.declaration, statement)?)))
            }
            "python" if inner.is_some() => self.column_entry(inner?, false),
            "rename" if inner.is_some() => one(self.rows_before(statement)?),
            _ => match expected_in_statement(item.text_before(self.cursor.offset())) {
                // The braces of `derive point = { … }` are part of the SQL, not a block.
                Some(Expected::Expression) => self.statement(item, position, Some(Expected::Expression)),
                _ if inner.is_some() => self.item(statement, item, inner?),
                expected => self.statement(item, position, expected),
            },
        }
    }

    fn column_entry(&self, entry: TokenRange<'a>, is_outermost: bool) -> Meanings<'a> {
        if let Some(field) = entry.item_at(self.cursor.offset()) {
            return self.column_entry(field, false);
        }
        let is_contract = self.declaration.is_rule();
        match expected_in_column(entry.text_before(self.cursor.offset())) {
            _ if self.cursor.follows("@") => one(Meaning::Label),
            Some(Expected::Type) => one(Meaning::Type),
            Some(Expected::Keywords(words)) if !is_contract => Some(words.into_iter().map(Meaning::Word).collect()),
            _ if self.position(entry)? > 0 || !is_outermost => None,
            _ if is_contract => {
                self.listed(self.declaration.name()?.0, declared(self.declaration).map(|other| &other.tokens[0]))
            }
            _ => new(Meaning::Column(ColumnSource::Table(self.declaration.name()?.0))),
        }
    }

    /// `expected` is what the parser expects at the cursor, or `None` after a syntax error.
    fn statement(&self, statement: TokenRange<'a>, position: usize, expected: Option<Expected>) -> Meanings<'a> {
        let (keyword, before) = (statement.keyword(), &statement.tokens[..position]);
        let expression = || self.expression(Vec::from_iter(self.rows_before(statement)));
        let column = || one(self.rows_before(statement)?);
        match expected {
            Some(Expected::Expression) if keyword == "expect" && before.iter().any(|word| word.is("references")) => {
                self.path()
            }
            Some(Expected::Expression) => expression(),
            _ if self.cursor.follows(".") => self.path(),
            Some(Expected::Table) => self.path(),
            Some(Expected::Column) => column(),
            Some(Expected::Type) => one(Meaning::Type),
            _ if keyword == "redact" && self.cursor.follows("with") => one(Meaning::Words(&["null", "mask", "hash"])),
            Some(Expected::Keywords(words)) => Some(words.into_iter().map(Meaning::Word).collect()),
            Some(Expected::Name) => match (keyword, position) {
                ("use", _) => one(Meaning::Declared("steps")),
                ("publish", _) => one(Meaning::Declared("sink")),
                ("slice", _) => one(Meaning::Words(&["hour", "day", "month"])),
                ("pivot", 1) => expression(),
                ("lookup", _) if lookup_table(before).is_none() || self.cursor.follows("=") => {
                    one(Meaning::Column(ColumnSource::Table(lookup_table(statement.tokens)?)))
                }
                ("key", _) | ("load", 2) => column(),
                ("expect" | "rename", _) => one(Meaning::Choice),
                _ if find_step(keyword).is_some_and(|help| help.names == NameRole::Column) => column(),
                _ => one(Meaning::Choice),
            },
            None if self.cursor.member().is_some() => self.path(),
            None => find_step(keyword).and_then(|_| column()),
        }
    }

    /// `names` are the columns or parameters in scope.
    fn expression(&self, mut names: Vec<Meaning<'a>>) -> Meanings<'a> {
        let CursorToken { before, after, .. } = self.cursor;
        if self.cursor.follows(".") {
            return None;
        }
        if before.last().is_some_and(|word| word.is_any(&["as"]))
            || matches!(before, [.., first, second] if first.is(":") && second.is(":"))
        {
            return one(Meaning::Type);
        }
        if after.first().is_some_and(|next| next.kind == TokenKind::Brackets && next.text == "(") {
            names.clear();
        }
        names.extend([Meaning::Declared("function"), Meaning::BuiltInFunction]);
        names.extend(EXPRESSION_KEYWORDS.map(Meaning::Words));
        Some(names)
    }

    fn query(&self, query: SqlQuery<'a>) -> Meanings<'a> {
        let cursor = self.cursor;
        let selects = query.selects_at(cursor.offset());
        let Some(select) = selects.first() else { return self.cte_name(&query) };
        let relations: Vec<_> = selects.iter().flat_map(SqlQuery::relations).collect();
        let clause = select.clause_at(cursor.offset());
        let qualifiers = cursor.qualifiers();
        let lead = cursor.before.iter().rev().nth(2 * qualifiers.len());
        let is_outermost = self.position(select.body).is_some_and(|at| !select.body.tokens[at].is_group());
        let keywords = QUERY_KEYWORDS.map(Meaning::Words);

        if matches!(clause.as_str(), "from" | "join") {
            let starts_relation = |lead: &TokenTree| lead.is_any(&["from", "join"]) || lead.is(",");
            if lead.is_none_or(starts_relation) {
                let ctes = select.ctes().filter(|_| qualifiers.is_empty()).map(Meaning::Relation);
                return Some(self.path()?.into_iter().chain(ctes).collect());
            }
            if is_outermost {
                let aliases = relations.into_iter().map(|alias| Meaning::New(Box::new(Meaning::Relation(alias))));
                return Some(aliases.chain(keywords).collect());
            }
        }
        let own = Meaning::Column(ColumnSource::Query(select.clone()));
        let is_alias =
            |output: &SelectItem| matches!(output, SelectItem::Aliased(name) if std::ptr::eq(*name, cursor.token));
        // While the bracket of a cast is not closed, its type looks like an alias.
        let output = cursor.before.rsplit(|token| token.is(",")).next().unwrap_or_default();
        let is_in_cast = output.windows(2).any(|pair| pair[0].is_any(&["cast", "try_cast"]) && pair[1].is("("));
        if !is_in_cast && select.outputs().iter().any(is_alias) {
            // With no `as`, it may also be the start of `from`.
            let keywords = keywords.into_iter().filter(|_| !lead.is_some_and(|lead| lead.is_any(&["as"])));
            return Some(new(own)?.into_iter().chain(keywords).collect());
        }
        if let [qualifier] = qualifiers[..]
            && let Some(relation) = relations.iter().find(|relation| relation.is_called(qualifier))
        {
            return one(Meaning::Column(ColumnSource::of(relation)));
        }
        if !qualifiers.is_empty() {
            return self.path();
        }
        let columns = relations.iter().map(|relation| Meaning::Column(ColumnSource::of(relation)));
        let mut names: Vec<_> = if cursor.member().is_some() { vec![Meaning::Table(None)] } else { columns.collect() };
        match clause.as_str() {
            "order" => names.insert(0, own),
            "group" | "having" | "qualify" => names.push(own),
            _ => {}
        }
        let aliases = relations.into_iter().map(Meaning::Relation);
        let place = if cursor.member().is_some() { 0 } else { names.len() };
        names.splice(place..place, aliases);
        let mut meanings = self.expression(names)?;
        if is_outermost {
            meanings.extend(keywords);
        }
        Some(meanings)
    }

    /// The name of a CTE, where the `with` introduces it.
    fn cte_name(&self, query: &SqlQuery<'a>) -> Meanings<'a> {
        let select = query.selects_at(query.body.tokens.last()?.span.start).pop()?;
        new(Meaning::Relation(select.ctes().find(|cte| cte.is_called(&self.cursor.token.text))?))
    }
}
