//! Rules: first what can be known of one alone, and later, once its inputs are typed, the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use elt_grammar::internal::{Block, Name, NodeName, Span, Statement, StatementKind};

use super::settings::{Body, Shape};
use super::steps::Typing;
use super::{Checked, Checker};
use crate::diagnostic::{Code, Problem};
use crate::plan::model::{Load, Node, NodeKind, Param, Rejects, Rule, Schedule, Step, Strategy, Tier, fingerprint};
use crate::sql::{self, Scope, SqlText};

const ROW_STEPS: &[&str] = &["trim", "rename", "select", "drop", "derive", "filter"];

const RULE: Shape = Shape {
    owner: "a rule",
    settings: &["enabled", "manual", "tags"],
    statements: &["from", "sql", "key", "rejects"],
    steps: ROW_STEPS,
    later: &["columns"],
};

pub(super) struct DeclaredRule<'a> {
    pub(super) file: usize,
    pub(super) name: &'a NodeName,
    /// Each mention of an input, with its place in the file.
    pub(super) inputs: Vec<Name>,
    is_l1: bool,
    doc: Option<String>,
    body: Body<'a>,
    /// The `from` or `sql` that its rows come from, if that is in order.
    start: Option<&'a Statement>,
    rejects: Rejects,
    schedule: Schedule,
    sound: bool,
}

impl Checker<'_> {
    pub(super) fn declare_rule<'a>(
        &mut self,
        level: &Name,
        name: &'a NodeName,
        block: &'a Block,
        doc: Option<String>,
    ) -> Option<DeclaredRule<'a>> {
        let before = self.errors;
        let declared = self.declare_node(name);
        let is_l1 = level.value == "l1";
        let (tier, writer) = if is_l1 { (Tier::Trusted, "an `l1` rule") } else { (Tier::Curated, "an `l2` rule") };
        self.zone_of_tier(&name.parent, tier, writer);
        if declared.is_some() {
            self.claim_folder(name);
        }
        let body = self.body(block, &RULE);
        let (rejects, schedule) = (self.rejects(body), self.schedule(body));
        let start = self.start(body, name, is_l1);
        let inputs = start.and_then(|start| self.inputs(start));
        let (start, inputs) = (start.filter(|_| inputs.is_some()), inputs.unwrap_or_default());
        let sound = body.understood && self.errors == before;
        declared.map(|()| DeclaredRule {
            file: self.file,
            name,
            inputs,
            is_l1,
            doc,
            body,
            start,
            rejects,
            schedule,
            sound,
        })
    }

    /// Two zones may share a location, but then not a table's name.
    fn claim_folder(&mut self, name: &NodeName) {
        let Some(zone) = self.pipeline.zones.get(&name.parent.value) else { return };
        let location = self.known_value(&zone.location).unwrap_or_else(|| format!("{:?}", zone.location));
        let folder = format!("{}/{}", location.trim_start_matches("./").trim_end_matches('/'), name.name.value);
        self.declare("folder", &folder, name.span);
    }

    fn start<'a>(&mut self, body: Body<'a>, name: &NodeName, is_l1: bool) -> Option<&'a Statement> {
        let is_start = |statement: &&Statement| matches!(statement.keyword.value.as_str(), "from" | "sql");
        let statements = &body.block.statements;
        let start = self.required(statements.iter().find(is_start), body, name.span, "from SOURCE.STREAM")?;
        let misplaced =
            |statement: &Statement, message: &str| Problem::new(Code::Misplaced, statement.keyword.span, message);
        let sql = statements.iter().find(|statement| statement.keyword.value == "sql");
        let earlier = statements.iter().take_while(|statement| !is_start(statement));
        let early_step = { earlier }.find(|statement| ROW_STEPS.contains(&statement.keyword.value.as_str()));
        let problem = match (sql, early_step) {
            (Some(sql), _) if is_l1 => misplaced(sql, "`sql` may change the grain, so it cannot stand in an `l1` rule")
                .help("use `from` and steps, or make this an `l2` rule in a curated zone"),
            (Some(sql), _) if body.statement("from").is_some() => {
                misplaced(sql, "a rule has `from` or `sql`, not both")
                    .help("name the input in the query, and remove `from`")
            }
            (_, Some(step)) => misplaced(step, "this step has no rows to work on yet")
                .help(format!("steps apply in order: move it below `{}`", start.keyword.value)),
            _ => return Some(start),
        };
        self.refuse(problem)
    }

    fn inputs(&mut self, start: &Statement) -> Option<Vec<Name>> {
        match &start.kind {
            StatementKind::From(inputs) => match inputs.as_slice() {
                [input] => Some(vec![Name { value: input.full(), span: input.span }]),
                _ => self.refuse(
                    Problem::unsupported(inputs.get(1)?.span, "`from` with several inputs")
                        .help("use `union all` in `sql`"),
                ),
            },
            StatementKind::Sql(query) => {
                let offset = query.span.start;
                let in_file = |Name { value, span }| Name {
                    value,
                    span: Span { start: span.start + offset, end: span.end + offset },
                };
                match SqlText::new(&query.value).and_then(|sql| sql::tables(&sql)) {
                    Ok(tables) => Some(tables.into_iter().map(in_file).collect()),
                    Err(problem) => self.refuse(problem.shifted(offset)),
                }
            }
            _ => None,
        }
    }

    /// `None` if the rule or anything upstream of it is wrong.
    pub(super) fn type_rule(
        &mut self,
        declared: &DeclaredRule,
        checked: &Checked,
        params: &Arc<BTreeMap<String, Param>>,
    ) -> Option<Node> {
        self.file = declared.file;
        let before = self.errors;
        let start = declared.start?;
        let inputs: Vec<&Node> =
            declared.inputs.iter().map(|input| checked.node(&input.value)).collect::<Option<_>>()?;
        if let (true, [Node { kind: NodeKind::L2(_), name, .. }]) = (declared.is_l1, inputs.as_slice()) {
            let message = format!("an `l1` rule cannot read the curated table `{name}`");
            let problem = Problem::new(Code::WrongTier, declared.inputs[0].span, message);
            self.report(problem.help("read a stream, an external or a trusted table, or make this an `l2` rule"));
        }

        let mut typing = Typing::new(Scope { catalog: checked, params: Arc::clone(params), now: None });
        self.first_step(&mut typing, start, &inputs)?;
        for statement in
            declared.body.block.statements.iter().skip_while(|statement| !std::ptr::eq(*statement, start)).skip(1)
        {
            self.row_step(&mut typing, statement)?;
        }
        let key = match declared.body.statement("key") {
            Some(StatementKind::Key(names)) => self.column_names(names, &typing.lowering.shown().collect::<Vec<_>>()),
            _ => Vec::new(),
        };
        if self.errors > before {
            return None;
        }
        let mut columns = self.result_columns(&typing, declared.name.span)?;
        // A key is checked before each commit, so its columns hold no null.
        columns.iter_mut().for_each(|column| column.nullable &= !key.contains(&column.name));

        let (steps, usage) = (typing.steps, typing.lowering.usage);
        let grows =
            |input: &Node| matches!(&input.kind, NodeKind::Stream(stream) if matches!(stream.load, Load::Files { .. }));
        let appends =
            matches!(steps.first(), Some(Step::From { .. })) && inputs.iter().all(|input| grows(input)) && !usage.now;
        let mut inputs: Vec<String> = inputs.iter().map(|input| input.name.clone()).collect();
        inputs.sort();
        inputs.dedup();
        let shape: Vec<_> = columns.iter().map(|column| (&column.name, &column.data_type, column.nullable)).collect();
        let rule = Rule {
            fingerprint: fingerprint(&(&steps, shape, &key, declared.rejects)),
            inputs,
            steps,
            rejects: declared.rejects,
            params: usage.params.into_iter().collect(),
            uses_now: usage.now,
            strategy: if appends { Strategy::Append } else { Strategy::Rebuild },
        };
        let kind = if declared.is_l1 { NodeKind::L1(rule) } else { NodeKind::L2(rule) };
        let (doc, schedule) = (declared.doc.clone(), declared.schedule.clone());
        declared.sound.then(|| Node { name: declared.name.full(), doc, kind, columns, key, schedule })
    }
}
