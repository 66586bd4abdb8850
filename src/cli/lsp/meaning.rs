//! What a name may mean, by where it stands. Hover and definition look for it among these, and completion lists them.

use super::columns::{Rows, declared};
use super::index::Index;
use super::outline::{Phrase, is_in_case};
use super::query::{EXPRESSION_KEYWORDS, Output, QUERY_KEYWORDS, Query, Relation};
use super::steps::{Steps, clause, coined, connectives, looked_up};
use super::tokens::{Kind, Spot, Token, index_at, table_names};

pub(super) enum Meaning<'a> {
    /// The keyword of a declaration.
    Keyword,
    /// The first word of a setting or a statement in this block.
    Item(Phrase<'a>),
    /// One of a few words, which the compiler knows.
    Choice,
    Words(&'static [&'static str]),
    Type,
    Label,
    BuiltInFunction,
    /// What a declaration with this keyword names.
    Declared(&'a str),
    /// A zone of this tier.
    Zone(&'static str),
    /// A table's whole name, or the rest of it after this zone or source.
    Table(Option<&'a str>),
    Column(Rows<'a>),
    /// One of a table's own columns, in a list that names each once: a contract, or the header of a test's rows.
    Listed {
        table: String,
        others: Vec<&'a str>,
    },
    Relation(Relation<'a>),
    /// One of these parameters of a function.
    Parameter(Phrase<'a>),
    /// A name that is given here, so that there is nothing to complete.
    New(Box<Meaning<'a>>),
}

/// The likelier meanings come first.
pub(super) fn meanings<'a>(index: &Index<'a>, declaration: Phrase<'a>, spot: Spot<'a>) -> Vec<Meaning<'a>> {
    let reader = Reader { index, declaration, spot };
    let meanings = match (declaration.keyword(), declaration.item_at(spot.offset())) {
        _ if spot.follows("$") => Some(vec![Meaning::Declared("param")]),
        ("function", _) | (_, None) => reader.header(),
        ("test", Some(fixture)) => reader.fixture(fixture),
        (_, Some(item)) => reader.item(item, declaration, item),
    };
    meanings.unwrap_or_default()
}

struct Reader<'r, 'a> {
    index: &'r Index<'a>,
    declaration: Phrase<'a>,
    spot: Spot<'a>,
}

type Found<'a> = Option<Vec<Meaning<'a>>>;

fn one(meaning: Meaning<'_>) -> Found<'_> {
    Some(vec![meaning])
}

fn new(meaning: Meaning<'_>) -> Found<'_> {
    one(Meaning::New(Box::new(meaning)))
}

impl<'a> Reader<'_, 'a> {
    /// The index of the phrase's token that is or holds the spot.
    fn position(&self, phrase: Phrase) -> Option<usize> {
        index_at(phrase.tokens, self.spot.offset())
    }

    fn header(&self) -> Found<'a> {
        let Reader { declaration, spot, .. } = *self;
        let parameters = || Some(Meaning::Parameter(declaration.with(&declaration.tokens.get(2)?.inner)));
        match (declaration.keyword(), self.position(declaration)?) {
            (_, 0) => one(Meaning::Keyword),
            ("l1", 1) => one(Meaning::Zone("trusted")),
            ("l2", 1) => one(Meaning::Zone("curated")),
            ("stream" | "external", 1) => one(Meaning::Declared("source")),
            ("stream", _) if spot.follows("->") => one(Meaning::Zone("raw")),
            (_, 3) if declaration.is_table() => new(Meaning::Table(spot.qualifiers().pop())),
            ("test", 2) => one(Meaning::Words(&["for"])),
            ("test", _) => self.path(),
            (keyword, 1) => new(Meaning::Declared(keyword)),
            ("function", 2) => new(parameters()?),
            ("function", _) => self.expression(vec![parameters()?]),
            ("param", 3) => one(Meaning::Type),
            _ if spot.follows(":") => one(Meaning::Choice),
            _ => None,
        }
    }

    /// In `parent.table.column`.
    fn path(&self) -> Found<'a> {
        match self.spot.qualifiers()[..] {
            [] => one(Meaning::Table(None)),
            [parent] => one(Meaning::Table(Some(parent))),
            [parent, table] => one(Meaning::Column(Rows::Table(format!("{parent}.{table}")))),
            _ => None,
        }
    }

    fn fixture(&self, fixture: Phrase<'a>) -> Found<'a> {
        let Some(row) = fixture.item_at(self.spot.offset()) else {
            return if self.position(fixture)? == 0 { one(Meaning::Words(&["given", "expect"])) } else { self.path() };
        };
        fixture.items().first().filter(|header| header.is_same(row))?;
        let owner = if fixture.keyword() == "given" { fixture } else { self.declaration };
        self.listed(table_names(owner.header().tokens).pop()?, row.tokens.iter())
    }

    fn listed(&self, table: String, names: impl Iterator<Item = &'a Token>) -> Found<'a> {
        let others = names.filter(|name| !std::ptr::eq(*name, self.spot.token)).map(|name| name.text.as_str());
        one(Meaning::Listed { table, others: others.collect() })
    }

    /// The rows that a statement of the declaration works on.
    fn rows_before(&self, statement: Phrase<'a>) -> Option<Meaning<'a>> {
        Some(Meaning::Column(match Steps::through(self.index, self.declaration, statement) {
            Some(steps) if !matches!(self.declaration.keyword(), "stream" | "external") => {
                Rows::Steps(steps.without_last())
            }
            _ => Rows::Table(self.declaration.name()?.0),
        }))
    }

    /// `item` is in the block of `owner`, and is or lies within the declaration's `statement`.
    fn item(&self, statement: Phrase<'a>, owner: Phrase<'a>, item: Phrase<'a>) -> Found<'a> {
        let position = self.position(item)?;
        let inner = item.item_at(self.spot.offset());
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
            _ if item.is_setting() && (self.spot.follows(".") || self.spot.member().is_some()) => self.path(),
            _ if item.is_setting() => one(Meaning::Choice),
            "columns" => self.column_entry(inner?, true),
            "sql" => self.query(Query::new(item)?),
            _ if coined(item).iter().any(|name| std::ptr::eq(*name, self.spot.token)) => {
                new(Meaning::Column(Rows::Steps(Steps::through(self.index, self.declaration, statement)?)))
            }
            "derive" | "fill" | "filter" | "expect" | "pivot" => self.computing_step(item, position),
            "rename" if inner.is_some() => one(self.rows_before(statement)?),
            _ if inner.is_some() => self.item(statement, item, inner?),
            _ => self.statement(item, position),
        }
    }

    fn column_entry(&self, entry: Phrase<'a>, is_outermost: bool) -> Found<'a> {
        match entry.item_at(self.spot.offset()) {
            Some(field) => self.column_entry(field, false),
            None if self.spot.follows(":") || self.spot.follows("<") => one(Meaning::Type),
            None if self.spot.follows("@") => one(Meaning::Label),
            None if self.spot.follows_field_name() => one(Meaning::Words(&["or", "format"])),
            None if self.position(entry)? > 2 && !self.declaration.is_rule() => {
                one(Meaning::Words(&["optional", "from", "format"]))
            }
            None if self.position(entry)? > 0 || !is_outermost => None,
            None if self.declaration.is_rule() => {
                self.listed(self.declaration.name()?.0, declared(self.declaration).map(|other| &other.tokens[0]))
            }
            None => new(Meaning::Column(Rows::Table(self.declaration.name()?.0))),
        }
    }

    /// A step that holds an SQL expression.
    fn computing_step(&self, step: Phrase<'a>, position: usize) -> Found<'a> {
        let before = &step.tokens[..position];
        let is_after = |text| before.iter().any(|token| token.is(text));
        match step.keyword() {
            "expect" if position == 1 => None,
            "expect" if before.last()?.is("else") && !is_in_case(before) => one(Meaning::Choice),
            "expect" if is_after("references") => self.path(),
            "fill" if !is_after("=") => self.statement(step, position),
            "pivot" if position > 2 => self.statement(step, position),
            _ => self.expression(Vec::from_iter(self.rows_before(step))),
        }
    }

    fn statement(&self, statement: Phrase<'a>, position: usize) -> Found<'a> {
        let keyword = statement.keyword();
        let (clause, wants_name) = clause(statement, position);
        let theirs = || one(Meaning::Column(Rows::Table(looked_up(statement)?)));
        match (keyword, clause) {
            _ if statement.tokens[position].is_group() => None,
            ("from", _) => self.path(),
            ("use", _) => one(Meaning::Declared("steps")),
            ("allow", _) if position > 1 => self.path(),
            ("publish", _) if position == 1 => one(Meaning::Words(&["to"])),
            ("publish", _) if position == 2 => one(Meaning::Declared("sink")),
            ("retry", _) if position == 2 => one(Meaning::Words(&["every"])),
            ("load", _) if position == 2 => one(self.rows_before(statement)?),
            _ if connectives(keyword).is_none() => one(Meaning::Choice),
            _ if !wants_name => {
                let words = connectives(keyword)?;
                let next = words.iter().position(|word| *word == clause).map_or(0, |at| at + 1);
                one(Meaning::Words(if position == 1 { words.get(..1)? } else { &words[next..] }))
            }
            ("cast", "as") => one(Meaning::Type),
            ("cast", "format") | ("timezone", "to" | "from") => None,
            ("julian", "as") | ("snapshot", _) => one(Meaning::Choice),
            ("slice", "by") => one(Meaning::Words(&["hour", "day", "month"])),
            ("redact", "with") => one(Meaning::Words(&["null", "mask", "hash"])),
            ("lookup", "from") | ("slice", "on") => self.path(),
            ("lookup", "" | "as") => theirs(),
            ("lookup", "on") if self.spot.follows("=") => theirs(),
            _ => one(self.rows_before(statement)?),
        }
    }

    /// `names` are the columns or parameters in scope.
    fn expression(&self, mut names: Vec<Meaning<'a>>) -> Found<'a> {
        let Spot { before, after, .. } = self.spot;
        if self.spot.follows(".") {
            return None;
        }
        if before.last().is_some_and(|word| word.is_any(&["as"]))
            || matches!(before, [.., first, second] if first.is(":") && second.is(":"))
        {
            return one(Meaning::Type);
        }
        if after.first().is_some_and(|next| next.kind == Kind::Brackets && next.text == "(") {
            names.clear();
        }
        names.extend([Meaning::Declared("function"), Meaning::BuiltInFunction]);
        names.extend(EXPRESSION_KEYWORDS.map(Meaning::Words));
        Some(names)
    }

    fn query(&self, query: Query<'a>) -> Found<'a> {
        let spot = self.spot;
        let selects = query.selects_at(spot.offset());
        let Some(select) = selects.first() else { return self.common_name(&query) };
        let relations: Vec<_> = selects.iter().flat_map(Query::relations).collect();
        let clause = select.clause_at(spot.offset());
        let qualifiers = spot.qualifiers();
        let lead = spot.before.iter().rev().nth(2 * qualifiers.len());
        let is_outermost = self.position(select.body).is_some_and(|at| !select.body.tokens[at].is_group());
        let keywords = QUERY_KEYWORDS.map(Meaning::Words);

        if matches!(clause.as_str(), "from" | "join") {
            let starts_relation = |lead: &Token| lead.is_any(&["from", "join"]) || lead.is(",");
            if lead.is_none_or(starts_relation) {
                let commons = select.commons().filter(|_| qualifiers.is_empty()).map(Meaning::Relation);
                return Some(self.path()?.into_iter().chain(commons).collect());
            }
            if is_outermost {
                let aliases = relations.into_iter().map(|alias| Meaning::New(Box::new(Meaning::Relation(alias))));
                return Some(aliases.chain(keywords).collect());
            }
        }
        let own = Meaning::Column(Rows::Query(select.clone()));
        let is_alias = |output: &Output| matches!(output, Output::Named(name) if std::ptr::eq(*name, spot.token));
        // While the bracket of a cast is not closed, its type looks like an alias.
        let output = spot.before.rsplit(|token| token.is(",")).next().unwrap_or_default();
        let is_in_cast = output.windows(2).any(|pair| pair[0].is_any(&["cast", "try_cast"]) && pair[1].is("("));
        if !is_in_cast && select.outputs().iter().any(is_alias) {
            // With no `as`, it may also be the start of `from`.
            let keywords = keywords.into_iter().filter(|_| !lead.is_some_and(|lead| lead.is_any(&["as"])));
            return Some(new(own)?.into_iter().chain(keywords).collect());
        }
        if let [qualifier] = qualifiers[..]
            && let Some(relation) = relations.iter().find(|relation| relation.is_called(qualifier))
        {
            return one(Meaning::Column(relation.rows.clone()));
        }
        if !qualifiers.is_empty() {
            return self.path();
        }
        let columns = relations.iter().map(|relation| Meaning::Column(relation.rows.clone()));
        let mut names: Vec<_> = if spot.member().is_some() { vec![Meaning::Table(None)] } else { columns.collect() };
        match clause.as_str() {
            "order" => names.insert(0, own),
            "group" | "having" | "qualify" => names.push(own),
            _ => {}
        }
        let aliases = relations.into_iter().map(Meaning::Relation);
        let place = if spot.member().is_some() { 0 } else { names.len() };
        names.splice(place..place, aliases);
        let mut meanings = self.expression(names)?;
        if is_outermost {
            meanings.extend(keywords);
        }
        Some(meanings)
    }

    /// The name that a `with` gives.
    fn common_name(&self, query: &Query<'a>) -> Found<'a> {
        let select = query.selects_at(query.body.tokens.last()?.span.start).pop()?;
        new(Meaning::Relation(select.commons().find(|common| common.is_called(&self.spot.token.text))?))
    }
}
