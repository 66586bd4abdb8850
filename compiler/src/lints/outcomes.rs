//! Finds what a condition can be, by trying one column at each literal that it is compared with, and between those.

use std::cmp::Ordering;

use datafusion_common::{Column, ScalarValue};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use elt_plan::MICROSECONDS_PER_DAY;

use super::expressions::{bare, is_comparison};

/// Each literal makes two more tries of the whole condition, so the number of comparisons is limited.
const MAX_COMPARISONS: usize = 100;

/// The results that a condition may have.
#[derive(Clone, Copy)]
pub(super) struct Outcomes {
    pub(super) may_be_true: bool,
    pub(super) may_be_false: bool,
    pub(super) may_be_null: bool,
}

impl Outcomes {
    const ANY: Outcomes = Outcomes { may_be_true: true, may_be_false: true, may_be_null: true };

    fn only(result: Option<bool>) -> Outcomes {
        Outcomes {
            may_be_true: result == Some(true),
            may_be_false: result == Some(false),
            may_be_null: result.is_none(),
        }
    }

    pub(super) fn is_true(self) -> bool {
        !self.may_be_false && !self.may_be_null
    }

    fn not(self) -> Outcomes {
        Outcomes { may_be_true: self.may_be_false, may_be_false: self.may_be_true, ..self }
    }

    fn and(self, other: Outcomes) -> Outcomes {
        let is_left_null = |one: Outcomes, other: Outcomes| one.may_be_null && (other.may_be_true || other.may_be_null);
        Outcomes {
            may_be_true: self.may_be_true && other.may_be_true,
            may_be_false: self.may_be_false || other.may_be_false,
            may_be_null: is_left_null(self, other) || is_left_null(other, self),
        }
    }

    fn or(self, other: Outcomes) -> Outcomes {
        self.not().and(other.not()).not()
    }
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Constant<'a> {
    Number(f64),
    Text(&'a str),
}

const TRUE: Constant<'static> = Constant::Number(1.0);

/// A value to try: a literal, or one just below or above it.
#[derive(Clone, Copy)]
pub(super) struct Trial<'a> {
    subject: &'a Expr,
    /// `None` stands for null.
    value: Option<(Constant<'a>, Ordering)>,
}

/// A column or a computed value that is compared with literals, and each place where it is.
pub(super) struct Subject<'a> {
    pub(super) mentions: Vec<&'a Expr>,
    constants: Vec<Constant<'a>>,
}

impl<'a> Subject<'a> {
    /// The subjects that these conditions test more than once.
    pub(super) fn all_in(conditions: impl IntoIterator<Item = &'a Expr>) -> Vec<Subject<'a>> {
        let mut subjects = Subject::with_tests(conditions);
        subjects.retain(|subject| subject.mentions.len() > 1 && subject.mentions[0].any_column_refs());
        subjects
    }

    fn with_tests(conditions: impl IntoIterator<Item = &'a Expr>) -> Vec<Subject<'a>> {
        let mut tests = Vec::new();
        conditions.into_iter().for_each(|condition| collect_tests(condition, &mut tests));
        let mut subjects: Vec<Subject> = Vec::new();
        if tests.len() > MAX_COMPARISONS {
            return subjects;
        }
        for (tested, constant) in tests {
            match subjects.iter_mut().find(|subject| subject.mentions[0] == tested) {
                Some(subject) => {
                    subject.mentions.push(tested);
                    subject.constants.extend(constant);
                }
                None => subjects.push(Subject { mentions: vec![tested], constants: Vec::from_iter(constant) }),
            }
        }
        subjects
    }

    /// A value from each range that the conditions can tell apart.
    pub(super) fn trials(&self) -> impl Iterator<Item = Trial<'a>> {
        // Any value will do for a subject that is only tested for null.
        let constants =
            self.constants.iter().copied().chain(self.constants.is_empty().then_some(Constant::Number(0.0)));
        let values =
            constants.flat_map(|own| [Ordering::Equal, Ordering::Less, Ordering::Greater].map(|side| (own, side)));
        values.map(|value| Trial { subject: self.mentions[0], value: Some(value) })
    }

    pub(super) fn null(&self) -> Trial<'a> {
        Trial { subject: self.mentions[0], value: None }
    }
}

/// A condition, and a column that it compares with literals.
pub(super) struct ColumnTest<'a> {
    pub(super) column: &'a Column,
    condition: &'a Expr,
    subject: Subject<'a>,
}

impl<'a> ColumnTest<'a> {
    pub(super) fn all_in(condition: &'a Expr) -> Vec<ColumnTest<'a>> {
        let test = |subject: Subject<'a>| {
            let tested: &'a Expr = subject.mentions[0];
            Some(ColumnTest { column: tested.try_as_col()?, condition, subject })
        };
        Subject::with_tests([condition]).into_iter().filter_map(test).collect()
    }

    /// Whether no value passes both tests, although some pass each. The two may have different names for the column.
    pub(super) fn excludes(&self, other: &ColumnTest<'a>) -> bool {
        let passes = |test: &ColumnTest<'a>, trial: &Trial<'a>| {
            Trial { subject: test.subject.mentions[0], value: trial.value }.of(test.condition).may_be_true
        };
        let trials = self.subject.trials().chain(other.subject.trials()).chain([self.subject.null()]);
        let results: Vec<(bool, bool)> = trials.map(|trial| (passes(self, &trial), passes(other, &trial))).collect();
        results.contains(&(true, false)) && results.contains(&(false, true)) && !results.contains(&(true, true))
    }
}

impl Trial<'_> {
    pub(super) fn of(self, condition: &Expr) -> Outcomes {
        let negated = |outcomes: Outcomes, is_negated: bool| if is_negated { outcomes.not() } else { outcomes };
        match bare(condition) {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => self.of(left).and(self.of(right)),
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => self.of(left).or(self.of(right)),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => match op.swap() {
                Some(swapped) if bare(right) == self.subject => self.compare(right, swapped, left),
                _ => self.compare(left, *op, right),
            },
            Expr::Not(inner) => self.of(inner).not(),
            Expr::Between(test) => {
                let low = self.compare(&test.expr, Operator::GtEq, &test.low);
                negated(low.and(self.compare(&test.expr, Operator::LtEq, &test.high)), test.negated)
            }
            Expr::InList(test) => {
                let items = test.list.iter().map(|item| self.compare(&test.expr, Operator::Eq, item));
                negated(items.fold(Outcomes::only(Some(false)), Outcomes::or), test.negated)
            }
            Expr::IsNull(tested) if bare(tested) == self.subject => Outcomes::only(Some(self.value.is_none())),
            Expr::IsNotNull(tested) if bare(tested) == self.subject => Outcomes::only(Some(self.value.is_some())),
            flag @ Expr::Column(_) if flag == self.subject => {
                Outcomes::only(self.value.map(|value| value == (TRUE, Ordering::Equal)))
            }
            _ => Outcomes::ANY,
        }
    }

    fn compare(self, tested: &Expr, operator: Operator, other: &Expr) -> Outcomes {
        let Some(other) = constant(other).filter(|_| bare(tested) == self.subject) else { return Outcomes::ANY };
        let Some((own, side)) = self.value else { return Outcomes::only(None) };
        let Some(order) = own.partial_cmp(&other).map(|order| order.then(side)) else { return Outcomes::ANY };
        Outcomes::only(Some(match operator {
            Operator::Eq => order.is_eq(),
            Operator::NotEq => order.is_ne(),
            Operator::Lt => order.is_lt(),
            Operator::LtEq => order.is_le(),
            Operator::Gt => order.is_gt(),
            _ => order.is_ge(),
        }))
    }
}

/// As `true` and `1 = 1` are.
pub(super) fn is_literally_true(condition: &Expr) -> bool {
    match bare(condition) {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => constant(left).is_some() && left == right,
        other => other.as_literal() == Some(&ScalarValue::Boolean(Some(true))),
    }
}

/// Each tested value, with the literal that it is compared with.
fn collect_tests<'a>(condition: &'a Expr, tests: &mut Vec<(&'a Expr, Option<Constant<'a>>)>) {
    let mut compare =
        |tested: &'a Expr, other: &'a Expr| tests.extend(constant(other).map(|own| (bare(tested), Some(own))));
    match bare(condition) {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And | Operator::Or, right }) => {
            collect_tests(left, tests);
            collect_tests(right, tests);
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            compare(left, right);
            compare(right, left);
        }
        Expr::Not(inner) => collect_tests(inner, tests),
        Expr::Between(test) => [&test.low, &test.high].into_iter().for_each(|bound| compare(&test.expr, bound)),
        Expr::InList(test) => test.list.iter().for_each(|item| compare(&test.expr, item)),
        Expr::IsNull(tested) | Expr::IsNotNull(tested) => tests.push((bare(tested), None)),
        flag @ Expr::Column(_) => tests.push((flag, Some(TRUE))),
        _ => {}
    }
}

fn constant(expression: &Expr) -> Option<Constant<'_>> {
    /// A float tells apart all integers below this.
    const MAX_EXACT: i128 = 1 << 52;
    let exact = |digits: i128| (digits.abs() < MAX_EXACT).then_some(digits as f64);
    Some(Constant::Number(match bare(expression).as_literal()? {
        ScalarValue::Utf8(Some(text)) => return Some(Constant::Text(text)),
        ScalarValue::Boolean(Some(value)) => f64::from(u8::from(*value)),
        ScalarValue::Int32(Some(value)) => f64::from(*value),
        ScalarValue::Int64(Some(value)) | ScalarValue::TimestampMicrosecond(Some(value), _) => exact((*value).into())?,
        ScalarValue::Date32(Some(days)) => exact(i128::from(*days) * i128::from(MICROSECONDS_PER_DAY))?,
        ScalarValue::Decimal128(Some(digits), _, scale) => exact(*digits)? / 10_f64.powi((*scale).into()),
        _ => return None,
    }))
}
