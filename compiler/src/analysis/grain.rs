//! What tells the rows of each relation in a plan apart.

use std::ops::Range;
use std::rc::Rc;

use datafusion_common::DFSchema;
use datafusion_expr::{
    Aggregate, Distinct, Expr, FetchType, Join, JoinType, LogicalPlan, TableScan, Unnest, Window, WindowFrame,
};

use super::dependencies::{Closure, Dependency, Variable};
use super::fanout::{Branches, Repetition};
use super::{Inputs, extension, presence, table_name, unaliased};
use crate::lower::{FOUND, Fold, Keep, Verdict};
use crate::plan::rule::{IS_CURRENT, KeyedKind, VALID_FROM, VALID_TO};

/// One of the things that a join puts together: a table, or the result of a grouping or a union.
pub(super) struct Part {
    pub(super) row: Variable,
    /// The tables that its rows are made from.
    pub(super) tables: Vec<String>,
    pub(super) has_key: bool,
    pub(super) is_grouped: bool,
    pub(super) branches: Option<Branches>,
}

#[derive(Clone, Default)]
pub(super) struct Value {
    pub(super) variable: Variable,
    /// The parts that it is computed from, less those that only decide a `case`.
    pub(super) owners: Vec<Rc<Part>>,
    pub(super) is_present: bool,
    /// Where it is not null, these outer joins found a match.
    pub(super) matches: Vec<Variable>,
    pub(super) role: Role,
}

#[derive(Clone, Default)]
pub(super) enum Role {
    #[default]
    Plain,
    /// It counts from 1.
    Rank,
    /// A list that holds no value twice.
    DistinctList,
    /// Among the rows in which it is true, or null, this holds.
    WhenTrue(Dependency),
    WhenNull(Dependency),
}

#[derive(Default)]
pub(super) struct Relation {
    pub(super) columns: Vec<Value>,
    pub(super) row: Variable,
    pub(super) parts: Vec<Rc<Part>>,
    pub(super) dependencies: Vec<Dependency>,
}

impl Relation {
    pub(super) fn depend(&mut self, from: Vec<Variable>, to: Vec<Variable>, is_sure: bool) {
        self.dependencies.push(Dependency { from, to, is_sure });
    }

    fn variables(&self) -> Vec<Variable> {
        variables(&self.columns)
    }

    /// The owner of a value that belongs to the whole row.
    fn as_part(&self) -> Part {
        let has_key = self.parts.iter().all(|part| part.has_key);
        Part { row: self.row, tables: tables(&self.parts), has_key, is_grouped: false, branches: None }
    }
}

pub(super) fn variables(values: &[Value]) -> Vec<Variable> {
    values.iter().map(|value| value.variable).collect()
}

pub(super) fn tables(parts: &[Rc<Part>]) -> Vec<String> {
    let tables: std::collections::BTreeSet<_> = parts.iter().flat_map(|part| &part.tables).collect();
    tables.into_iter().cloned().collect()
}

/// What is known of a plan's result. Columns go by their index.
pub(crate) struct Grain {
    result: Relation,
    pub(crate) repetitions: Vec<Repetition>,
}

impl Grain {
    pub(crate) fn of(plan: &LogicalPlan, inputs: &dyn Inputs) -> Grain {
        let mut walker = Walker { inputs, variables: 0, repetitions: Vec::new() };
        Grain { result: walker.relation(plan), repetitions: walker.repetitions }
    }

    pub(crate) fn is_present(&self, column: usize) -> bool {
        self.result.columns.get(column).is_some_and(|value| value.is_present)
    }

    pub(crate) fn is_unique(&self, columns: &[usize]) -> bool {
        let start = columns.iter().map(|&column| self.result.columns[column].variable);
        self.closure(true).of(start).contains(&self.result.row)
    }

    /// Keys among `columns`, each in their order. An empty key means that there is at most one row.
    pub(crate) fn keys(&self, columns: &[usize], must_be_sure: bool) -> Vec<Vec<usize>> {
        let variable = |column: &usize| self.result.columns[*column].variable;
        let keys = self.closure(must_be_sure).keys(columns.iter().map(variable).collect(), self.result.row);
        let in_order = |mut key: Vec<Variable>| {
            let mut take = |column: &&usize| {
                key.iter().position(|part| *part == variable(column)).map(|found| key.swap_remove(found)).is_some()
            };
            columns.iter().filter(|column| take(column)).copied().collect()
        };
        keys.into_iter().map(in_order).collect()
    }

    fn closure(&self, must_be_sure: bool) -> Closure<'_> {
        Closure::new(self.result.dependencies.iter().filter(|dependency| dependency.is_sure || !must_be_sure))
    }
}

pub(super) struct Walker<'a> {
    inputs: &'a dyn Inputs,
    variables: usize,
    pub(super) repetitions: Vec<Repetition>,
}

impl Walker<'_> {
    pub(super) fn variable(&mut self) -> Variable {
        self.variables += 1;
        self.variables - 1
    }

    pub(super) fn relation(&mut self, plan: &LogicalPlan) -> Relation {
        match (plan, plan.inputs().as_slice()) {
            (LogicalPlan::TableScan(scan), _) => self.scan(scan),
            (LogicalPlan::Join(join), _) => self.join(join),
            (LogicalPlan::Subquery(lateral), _) => self.relation(&lateral.subquery),
            (_, [input]) => {
                let relation = self.relation(input);
                self.operator(plan, input.schema(), relation)
            }
            (_, inputs) => {
                let inputs: Vec<Relation> = inputs.iter().map(|input| self.relation(input)).collect();
                let parts: Vec<_> = inputs.iter().flat_map(|input| input.parts.clone()).collect();
                let is_single = matches!(plan, LogicalPlan::EmptyRelation(_))
                    || matches!(plan, LogicalPlan::Values(values) if values.values.len() == 1);
                let mut relation = self.afresh(plan.schema(), tables(&parts), is_single);
                if is_single {
                    relation.depend(Vec::new(), vec![relation.row], true);
                } else if let LogicalPlan::Union(_) = plan {
                    Branches::attach(inputs, &mut relation);
                }
                relation
            }
        }
    }

    /// A relation of which nothing is known yet.
    fn afresh(&mut self, schema: &DFSchema, tables: Vec<String>, has_key: bool) -> Relation {
        let row = self.variable();
        let part = Rc::new(Part { row, tables, has_key, is_grouped: false, branches: None });
        let mut relation = Relation { row, parts: vec![Rc::clone(&part)], ..Relation::default() };
        for field in schema.fields() {
            let (variable, owners, is_present) = (self.variable(), vec![Rc::clone(&part)], !field.is_nullable());
            relation.columns.push(Value { variable, owners, is_present, ..Value::default() });
        }
        relation.depend(vec![row], relation.variables(), true);
        relation
    }

    fn scan(&mut self, scan: &TableScan) -> Relation {
        let (name, schema) = (table_name(scan), &scan.projected_schema);
        let Some((node, facts)) = self.inputs.input(&name) else { return self.afresh(schema, Vec::new(), false) };
        let sure = node.proved_keys().map(|key| (key, true));
        let keys: Vec<_> = sure.chain(facts.likely_keys.iter().map(|key| (key.as_slice(), false))).collect();
        let mut relation = self.afresh(schema, vec![name], !keys.is_empty());
        let is_history =
            node.rule().and_then(|rule| rule.keyed()).is_some_and(|keyed| keyed.kind == KeyedKind::History);
        for (key, is_sure) in keys {
            relation.depend(named(&relation, schema, key), vec![relation.row], is_sure);
            // A table that is made from a history mostly keeps its three columns and their meaning.
            let by: Vec<String> = key.iter().filter(|part| *part != VALID_FROM).cloned().collect();
            if by.len() < key.len() {
                let from = named(&relation, schema, &by);
                let current = Dependency { from, to: vec![relation.row], is_sure: is_sure && is_history };
                for (name, role) in [(IS_CURRENT, Role::WhenTrue(current.clone())), (VALID_TO, Role::WhenNull(current))]
                {
                    let column = schema.index_of_column_by_name(None, name).map(|index| &mut relation.columns[index]);
                    column
                        .into_iter()
                        .filter(|column| matches!(column.role, Role::Plain))
                        .for_each(|column| column.role = role.clone());
                }
            }
        }
        relation
    }

    fn operator(&mut self, plan: &LogicalPlan, schema: &DFSchema, mut relation: Relation) -> Relation {
        match plan {
            LogicalPlan::Projection(projection) => {
                relation.columns = self.values(&projection.expr, schema, &mut relation)
            }
            LogicalPlan::Filter(filter) => self.learn(&filter.predicate, schema, &mut relation),
            LogicalPlan::Aggregate(aggregate) => return self.aggregate(aggregate, relation),
            LogicalPlan::Window(window) => self.window(window, &mut relation),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, &mut relation),
            LogicalPlan::Distinct(Distinct::All(_)) => {
                let columns = relation.columns.clone();
                relation.columns = group(&mut relation, columns);
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let on = self.values(&distinct.on_expr, schema, &mut relation);
                relation.columns = self.values(&distinct.select_expr, schema, &mut relation);
                pick(&mut relation, variables(&on));
            }
            LogicalPlan::Limit(limit) if matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(..=1)))) => {
                pick(&mut relation, Vec::new());
            }
            _ => {}
        }
        if let Some(keep) = extension::<Keep>(plan).filter(|keep| !matches!(keep.verdict, Verdict::Warn(_))) {
            self.learn(&keep.condition, schema, &mut relation);
        }
        if let Some(Fold { keyed, .. }) = extension(plan) {
            let mut key = keyed.by.clone();
            if keyed.kind == KeyedKind::Dedupe {
                relation.columns.truncate(plan.schema().fields().len());
            } else {
                // Its rows come from many times, so what holds for the input may not hold for them.
                relation = self.afresh(plan.schema(), tables(&relation.parts), true);
                key.extend((keyed.kind == KeyedKind::History).then(|| VALID_FROM.to_owned()));
            }
            relation.depend(named(&relation, plan.schema(), &key), vec![relation.row], true);
        }
        relation
    }

    /// Each group is taken for one of its rows, so all that holds for the input still holds.
    fn aggregate(&mut self, aggregate: &Aggregate, mut relation: Relation) -> Relation {
        let schema = aggregate.input.schema();
        let has_sets = matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)]);
        let groups = if has_sets { Vec::new() } else { self.values(&aggregate.group_expr, schema, &mut relation) };
        let totals =
            aggregate.aggr_expr.iter().map(|call| self.total(call, &variables(&groups), schema, &mut relation));
        let totals: Vec<Vec<Value>> = totals.collect();
        let all_tables = tables(&relation.parts);
        if has_sets {
            return self.afresh(&aggregate.schema, all_tables, false);
        }
        let has_rows = !groups.is_empty();
        relation.columns = group(&mut relation, groups);
        for (call, arguments) in aggregate.aggr_expr.iter().zip(totals) {
            let own = tables(&arguments.iter().flat_map(|argument| argument.owners.clone()).collect::<Vec<_>>());
            let tables = if own.is_empty() { all_tables.clone() } else { own };
            let part = Part { row: relation.row, tables, has_key: true, is_grouped: true, branches: None };
            let is_present = presence::of_total(unaliased(call), &arguments, has_rows);
            self.add_column(&mut relation, part, is_present, Role::Plain);
        }
        relation
    }

    fn window(&mut self, window: &Window, relation: &mut Relation) {
        let schema = window.input.schema();
        for expression in &window.window_expr {
            let Expr::WindowFunction(call) = unaliased(expression) else {
                self.add_column(relation, relation.as_part(), false, Role::Plain);
                continue;
            };
            let over = &call.params;
            let partition = variables(&self.values(&over.partition_by, schema, relation));
            let order = variables(&self.values(over.order_by.iter().map(|key| &key.expr), schema, relation));
            let arguments = self.total(expression, &partition, schema, relation);
            let has_own_row = [false, true].iter().any(|&strict| over.window_frame == WindowFrame::new(Some(strict)));
            let is_whole = over.window_frame == WindowFrame::new(None) && order.is_empty();
            let is_present = presence::of_total(unaliased(expression), &arguments, has_own_row || is_whole);
            let is_rank = matches!(call.fun.name(), "row_number" | "rank" | "dense_rank");
            let role = if is_rank { Role::Rank } else { Role::Plain };
            let variable = self.add_column(relation, relation.as_part(), is_present, role);
            let with_partition = [partition.as_slice(), &[variable]].concat();
            match call.fun.name() {
                "row_number" => relation.depend(with_partition, vec![relation.row], true),
                "rank" | "dense_rank" => relation.depend(with_partition, order, true),
                "min" | "max" | "sum" | "avg" | "count" if is_whole => relation.depend(partition, vec![variable], true),
                _ => {}
            }
        }
    }

    fn add_column(&mut self, relation: &mut Relation, owner: Part, is_present: bool, role: Role) -> Variable {
        let variable = self.variable();
        relation.depend(vec![relation.row], vec![variable], true);
        relation.columns.push(Value { variable, owners: vec![Rc::new(owner)], is_present, role, matches: Vec::new() });
        variable
    }

    fn unnest(&mut self, unnest: &Unnest, relation: &mut Relation) {
        let (input, parent, position) = (std::mem::take(&mut relation.columns), relation.row, self.variable());
        if !unnest.list_type_columns.is_empty() {
            relation.row = self.variable();
            relation.depend(vec![parent, position], vec![relation.row], true);
            relation.depend(vec![relation.row], vec![parent, position], true);
            // It is no join, and whoever unnests means to have a row for each element.
            let tables = Vec::new();
            relation.parts.push(Rc::new(Part {
                row: position,
                tables,
                has_key: false,
                is_grouped: false,
                branches: None,
            }));
        }
        // Lists that are unnested side by side are padded with nulls, except those of an `unpivot`.
        let are_even =
            unnest.list_type_columns.len() == 1 || unnest.schema.has_column_with_unqualified_name(crate::types::BATCH);
        for &index in &unnest.dependency_indices {
            let is_list = unnest.list_type_columns.iter().any(|(list, _)| *list == index);
            if !is_list && !unnest.struct_type_columns.contains(&index) {
                relation.columns.push(input[index].clone());
                continue;
            }
            let variable = self.add_column(relation, relation.as_part(), false, Role::Plain);
            if is_list && are_even && matches!(input[index].role, Role::DistinctList) {
                relation.depend(vec![parent, variable], vec![position], true);
            }
        }
    }

    fn join(&mut self, join: &Join) -> Relation {
        let start = self.variables;
        let left = self.relation(&join.left);
        let middle = self.variables;
        let mut right = self.relation(&join.right);
        let is_lateral = !join.right.all_out_ref_exprs().is_empty();
        if is_lateral {
            right.dependencies.iter_mut().for_each(|dependency| dependency.from.push(left.row));
        }
        let (pads_left, pads_right, kept): (_, _, Range<Variable>) = match join.join_type {
            JoinType::Inner => (false, false, 0..0),
            JoinType::Left => (false, true, start..middle),
            JoinType::Right => (true, false, middle..self.variables),
            JoinType::Full => (true, true, start..self.variables),
            JoinType::LeftSemi | JoinType::LeftAnti => return left,
            JoinType::RightSemi | JoinType::RightAnti => return right,
            JoinType::LeftMark | JoinType::RightMark => return self.afresh(&join.schema, Vec::new(), false),
        };
        let width = left.columns.len();
        let columns = [left.columns.as_slice(), &right.columns].concat();
        let mut matched = Relation { columns, ..Relation::default() };
        let used = self.learn_join(join, &mut matched);

        let rows = vec![left.row, right.row];
        let mut relation = Relation { row: self.variable(), ..Relation::default() };
        relation.depend(rows.clone(), vec![relation.row], true);
        relation.depend(vec![relation.row], rows.clone(), true);
        // The checker has seen to it that a `lookup` finds at most one row.
        if join.left.schema().has_column_with_unqualified_name(FOUND) {
            relation.depend(vec![right.row], vec![left.row], true);
        }
        let sides = [(left, &matched.columns[..width], pads_left), (right, &matched.columns[width..], pads_right)];
        for (index, (mut side, in_matches, is_padded)) in sides.into_iter().enumerate() {
            if is_padded {
                let found = self.pad(&mut side, in_matches, pads_left && pads_right);
                let other = if index == 0 { middle..self.variables } else { start..middle };
                let deciding = used.iter().copied().filter(|variable| other.contains(variable));
                let deciding = deciding.chain(is_lateral.then_some(rows[1 - index])).collect();
                side.depend(deciding, vec![found], !(pads_left && pads_right));
                matched.dependencies.iter_mut().for_each(|dependency| dependency.from.push(found));
            } else if kept.is_empty() {
                side.columns = in_matches.to_vec();
            }
            relation.columns.extend(side.columns);
            relation.parts.extend(side.parts);
            relation.dependencies.extend(side.dependencies);
        }
        // A condition says nothing sure of a side whose rows stay without a match.
        for mut dependency in matched.dependencies {
            dependency.is_sure &= !dependency.to.iter().any(|variable| kept.contains(variable));
            relation.dependencies.push(dependency);
        }
        relation
    }

    /// Lets a side be all nulls. Gives the variable that says whether it is not.
    fn pad(&mut self, side: &mut Relation, in_matches: &[Value], stays_unmatched: bool) -> Variable {
        let found = self.variable();
        side.dependencies.iter_mut().for_each(|dependency| dependency.from.push(found));
        side.depend(vec![side.row], vec![found], true);
        for (column, in_match) in side.columns.iter_mut().zip(in_matches) {
            if column.is_present || in_match.is_present && !stays_unmatched {
                side.dependencies.push(Dependency { from: vec![column.variable], to: vec![found], is_sure: true });
                column.role = match std::mem::take(&mut column.role) {
                    Role::Plain => Role::WhenNull(Dependency { from: Vec::new(), to: vec![side.row], is_sure: false }),
                    other => other,
                };
            }
            column.is_present = false;
            column.matches.push(found);
        }
        found
    }
}

fn named(relation: &Relation, schema: &DFSchema, names: &[String]) -> Vec<Variable> {
    let variable =
        |name: &String| schema.index_of_column_by_name(None, name).map(|index| relation.columns[index].variable);
    names.iter().map(|name| variable(name).unwrap_or(relation.row)).collect()
}

/// Leaves one row for each value of `key`.
fn pick(relation: &mut Relation, key: Vec<Variable>) {
    let known = Closure::new(&relation.dependencies).of(key.iter().copied());
    let picked = Part { has_key: true, is_grouped: true, ..relation.as_part() };
    relation.parts.retain(|part| known.contains(&part.row));
    relation.parts.push(Rc::new(picked));
    relation.depend(key, vec![relation.row], true);
}

/// As `pick`. A value stays its owner's only if each group has just one of the owner's rows.
fn group(relation: &mut Relation, mut groups: Vec<Value>) -> Vec<Value> {
    let known = Closure::new(&relation.dependencies).of(variables(&groups));
    pick(relation, variables(&groups));
    for value in groups.iter_mut().filter(|value| value.owners.iter().any(|owner| !known.contains(&owner.row))) {
        let tables = tables(&value.owners);
        value.owners =
            vec![Rc::new(Part { row: relation.row, tables, has_key: true, is_grouped: true, branches: None })];
    }
    groups
}
