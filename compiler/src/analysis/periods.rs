//! Finds the values of a sliced rule that identify their row's slice. They are needed for keys that hold across slices,
//! and for the warning about a grouping that ignores the period.

use arrow::datatypes::DataType;
use datafusion_common::DFSchema;
use datafusion_common::tree_node::TreeNodeRecursion;
use datafusion_expr::{Distinct, Expr, JoinType, LogicalPlan, TableScan};
use elt_plan::{Calendar, HOUR, MICROSECONDS_PER_DAY, SLICE_BOUNDS, SlicePeriod, Slicing, TimeZone};

use super::facts::InputFacts;
use super::inspect::{extension, group_keys, table_name};
use super::lookback::Lookback;
use crate::kernels::{Kernel, Period};
use crate::python_node::PythonNode;

const DISTINCT: &str = "a `distinct` or `union`";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SliceHint {
    None,
    /// It is computed from the time or from the row's key, in a way that probably identifies the slice.
    Likely,
    /// A time within its row's slice, either as an instant or as a local time in the slices' zone.
    Time {
        is_local: bool,
    },
    /// `$slice_start` or `$slice_end`.
    Bound {
        is_end: bool,
    },
}

pub(crate) struct Periods {
    /// One for each column of the plan.
    pub(crate) hints: Vec<SliceHint>,
    /// The operator that combines rows without regard to their period, as text for a message, such as "a grouping".
    pub(crate) ignored_by: Option<&'static str>,
    /// How many times the plan reads a sliced input.
    pub(crate) scans: usize,
    pub(crate) lookback: Lookback,
    /// As in `Slicing`. The checker sets it, since it knows the kept column.
    pub(crate) keeps_later_times: bool,
}

impl Periods {
    pub(crate) fn of(plan: &LogicalPlan, slicing: &Slicing, inputs: &dyn InputFacts) -> Periods {
        let mut walker = PeriodWalker {
            slicing,
            calendar: slicing.calendar(),
            inputs,
            ignored_by: None,
            scans: 0,
            lookback: Lookback::default(),
        };
        let hints = walker.relation(plan);
        // If the result says which slice each row belongs to, the author wants results by slice.
        let is_meant = |what: &&str| {
            hints
                .iter()
                .any(|hint| matches!(hint, SliceHint::Bound { .. }) || *what == DISTINCT && *hint != SliceHint::None)
        };
        Periods {
            ignored_by: walker.ignored_by.filter(|what| !is_meant(what)),
            hints,
            scans: walker.scans,
            lookback: walker.lookback,
            keeps_later_times: false,
        }
    }
}

struct PeriodWalker<'a> {
    slicing: &'a Slicing,
    calendar: Calendar,
    inputs: &'a dyn InputFacts,
    ignored_by: Option<&'static str>,
    scans: usize,
    lookback: Lookback,
}

impl PeriodWalker<'_> {
    fn relation(&mut self, plan: &LogicalPlan) -> Vec<SliceHint> {
        let before = self.scans;
        let inputs: Vec<Vec<SliceHint>> = plan.inputs().into_iter().map(|input| self.relation(input)).collect();
        let (input, schema) =
            (inputs.concat(), plan.inputs().first().map_or(plan.schema(), |input| input.schema()).clone());
        let hints = |expressions: &mut dyn Iterator<Item = &Expr>| -> Vec<SliceHint> {
            expressions.map(|expression| self.hint(expression, &schema, &input)).collect()
        };
        let (mut result, gathering) = match plan {
            LogicalPlan::TableScan(scan) => return self.scan(scan),
            LogicalPlan::Projection(projection) => (hints(&mut projection.expr.iter()), None),
            LogicalPlan::Aggregate(aggregate) => {
                let mut groups = hints(&mut group_keys(&aggregate.group_expr).into_iter());
                groups.resize(aggregate.schema.fields().len() - aggregate.aggr_expr.len(), SliceHint::None);
                ([groups.clone(), hints(&mut aggregate.aggr_expr.iter())].concat(), Some(("a grouping", groups)))
            }
            LogicalPlan::Window(window) => {
                let partitions = window.window_expr.iter().filter(|_| self.slicing.overlap == 0).filter_map(|call| {
                    match call.clone().unalias() {
                        Expr::WindowFunction(call) => Some(hints(&mut call.params.partition_by.iter())),
                        _ => None,
                    }
                });
                let loosest = partitions.min_by_key(|hints| hints.iter().max().copied());
                (
                    [input.clone(), hints(&mut window.window_expr.iter())].concat(),
                    loosest.map(|hints| ("a window", hints)),
                )
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                (hints(&mut distinct.select_expr.iter()), Some(("`distinct on`", hints(&mut distinct.on_expr.iter()))))
            }
            LogicalPlan::Distinct(_) => (input.clone(), Some((DISTINCT, input))),
            LogicalPlan::Limit(_) => (input, Some(("`limit`", Vec::new()))),
            LogicalPlan::Unnest(unnest) => {
                (unnest.dependency_indices.iter().map(|&index| input[index]).collect(), None)
            }
            LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
                let common = |one: SliceHint, other: SliceHint| {
                    if one == other { one } else { one.min(other).min(SliceHint::Likely) }
                };
                let both = |all: Vec<SliceHint>, next: Vec<SliceHint>| {
                    all.into_iter().zip(next).map(|(one, other)| common(one, other)).collect()
                };
                (inputs.iter().cloned().reduce(both).unwrap_or_default(), None)
            }
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti) => {
                (inputs[1].clone(), None)
            }
            _ if extension::<PythonNode>(plan).is_some() => (Vec::new(), None),
            _ => (input, None),
        };
        if let Some((what, _)) =
            gathering.filter(|(_, by)| self.scans > before && by.iter().all(|hint| *hint == SliceHint::None))
        {
            self.ignored_by = self.ignored_by.filter(|earlier| *earlier != DISTINCT).or(Some(what));
        }
        if self.scans > before {
            self.look_back(plan, &schema, &inputs.concat());
        }
        let scans = self.scans;
        let _ = plan.apply_subqueries(|subquery| {
            if let LogicalPlan::Subquery(inner) = subquery {
                self.relation(&inner.subquery);
            }
            Ok(TreeNodeRecursion::Continue)
        });
        self.scans = scans;
        result.resize(plan.schema().fields().len(), SliceHint::None);
        result
    }

    /// `schema` and `input` are those of the plan's input.
    fn look_back(&mut self, plan: &LogicalPlan, schema: &DFSchema, input: &[SliceHint]) {
        let (LogicalPlan::Window(_) | LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_)) = plan else { return };
        // The computed columns come last.
        let (expressions, fields) = (plan.expressions(), plan.schema().fields());
        let computed = || fields.iter().rev().map(|field| field.name().as_str()).zip(expressions.iter().rev());
        self.lookback.add_columns(computed());
        for (name, expression) in computed() {
            let Expr::WindowFunction(call) = expression.clone().unalias() else { continue };
            match call.params.partition_by.iter().map(|key| self.hint(key, schema, input)).max() {
                None | Some(SliceHint::None) => self.lookback.add_window(name, expression, &call, None),
                Some(SliceHint::Likely) => {
                    self.lookback.add_window(name, expression, &call, Some(self.slicing.by.length()))
                }
                Some(_) => {}
            }
        }
    }

    fn scan(&mut self, scan: &TableScan) -> Vec<SliceHint> {
        let name = table_name(scan);
        let (time, key) = (self.slicing.on.get(&name), self.inputs.input(&name).map(|(node, _)| node.key.as_slice()));
        self.scans += usize::from(time.is_some());
        let hint = |field: &arrow::datatypes::FieldRef| match time {
            Some(time) if time == field.name() => {
                SliceHint::Time { is_local: !matches!(field.data_type(), DataType::Timestamp(_, Some(_))) }
            }
            Some(_) if key == Some(std::slice::from_ref(field.name())) => SliceHint::Likely,
            _ => SliceHint::None,
        };
        scan.projected_schema.fields().iter().map(hint).collect()
    }

    fn hint(&self, expression: &Expr, schema: &DFSchema, input: &[SliceHint]) -> SliceHint {
        let of = |operand: &Expr| self.hint(operand, schema, input);
        let first = |arguments: &[Expr]| arguments.first().map_or(SliceHint::None, of);
        match expression {
            Expr::Alias(alias) => of(&alias.expr),
            Expr::Column(column) => schema
                .maybe_index_of_column(column)
                .and_then(|index| input.get(index).copied())
                .unwrap_or(SliceHint::None),
            Expr::Cast(cast) => self.cast(of(&cast.expr), cast.field.data_type()),
            Expr::AggregateFunction(call) if matches!(call.func.name(), "min" | "max") => first(&call.params.args),
            Expr::ScalarFunction(call) => match (Kernel::of(&call.func), first(&call.args)) {
                (Some(Kernel::RunTimeValue), _) => match call.args.first() {
                    Some(Expr::Literal(_, Some(mark))) => {
                        SliceHint::Bound { is_end: mark.inner().contains_key(SLICE_BOUNDS[1]) }
                    }
                    _ => SliceHint::None,
                },
                (None, _)
                    if call.name() == "date_part" && call.args.first().is_some_and(|unit| self.is_coarser(unit)) =>
                {
                    SliceHint::None
                }
                (Some(Kernel::Present | Kernel::Nullable), hint) => hint,
                (Some(Kernel::Convert(convert)), hint) => self.cast(hint, &convert.to.to_arrow()),
                (Some(Kernel::ToLocal(zone)), SliceHint::Time { is_local: false }) if self.is_slice_zone(*zone) => {
                    SliceHint::Time { is_local: true }
                }
                (Some(Kernel::Truncate(period)), SliceHint::Time { is_local }) => self.truncated(*period, is_local),
                _ => call.args.iter().map(of).max().unwrap_or(SliceHint::None).min(SliceHint::Likely),
            },
            _ => expression
                .column_refs()
                .into_iter()
                .map(|column| of(&Expr::Column(column.clone())))
                .max()
                .unwrap_or(SliceHint::None)
                .min(SliceHint::Likely),
        }
    }

    /// When the clocks go back, two hours have the same local times.
    fn is_slice_zone(&self, zone: TimeZone) -> bool {
        zone == self.calendar.zone && (self.calendar.by != SlicePeriod::Hour || matches!(zone, TimeZone::Fixed(_)))
            || self.calendar.is_utc() && zone == TimeZone::Named(chrono_tz::UTC)
    }

    fn is_coarser(&self, unit: &Expr) -> bool {
        match unit.as_literal().and_then(|unit| unit.try_as_str().flatten()).map(str::to_lowercase).as_deref() {
            Some("year" | "quarter") => true,
            Some("month" | "week" | "dow") => self.calendar.by != SlicePeriod::Month,
            Some("day" | "doy") => self.calendar.by == SlicePeriod::Hour,
            _ => false,
        }
    }

    fn cast(&self, hint: SliceHint, to: &DataType) -> SliceHint {
        match (hint, to) {
            (SliceHint::Time { is_local }, DataType::Date32) => {
                self.truncated(Period::Fixed { length: MICROSECONDS_PER_DAY, origin: 0 }, is_local)
            }
            (SliceHint::Time { is_local }, DataType::Timestamp(_, zone))
                if is_local == zone.is_none() || self.calendar.is_utc() =>
            {
                hint
            }
            (SliceHint::Bound { .. }, DataType::Date32)
                if self.calendar.by != SlicePeriod::Hour && self.calendar.is_utc() =>
            {
                hint
            }
            _ => hint.min(SliceHint::Likely),
        }
    }

    /// A truncated time stays in its slice if each slice consists of whole periods of that length.
    fn truncated(&self, period: Period, is_local: bool) -> SliceHint {
        let is_aligned = is_local || self.calendar.is_utc();
        let stays = match (period, self.calendar.by) {
            (Period::Months(months), by) => months == 1 && by == SlicePeriod::Month && is_aligned,
            (Period::Fixed { length, origin }, by) => {
                let grid = match by {
                    SlicePeriod::Day | SlicePeriod::Month if is_aligned => MICROSECONDS_PER_DAY,
                    _ if is_local || self.calendar.past_the_hour == 0 => HOUR,
                    _ => HOUR / 4,
                };
                grid.checked_rem(length) == Some(0) && origin % length == 0
            }
        };
        if stays { SliceHint::Time { is_local } } else { SliceHint::None }
    }
}
