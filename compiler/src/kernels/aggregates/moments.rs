//! Sums, averages, variances and regressions of floats over a moving frame. Nothing is ever subtracted, so a NaN, an
//! infinity or a rounding error leaves with its row.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::Float64Type;
use datafusion_common::{Result, ScalarValue, internal_err};
use datafusion_expr::Accumulator;

/// Gives `None` for null. It is asked only about one row or more.
pub(super) type Statistic = fn(&Moments) -> Option<f64>;

pub(super) fn statistic(function: &str) -> Option<Statistic> {
    Some(match function {
        "sum" => |all| Some(all.y.sum),
        "avg" | "regr_avgy" => |all| Some(all.y.sum / all.count),
        "regr_avgx" => |all| Some(all.x.sum / all.count),
        "var" => |all| all.of_sample(all.y.squares),
        "var_pop" => |all| Some(all.y.squares / all.count),
        "stddev" => |all| all.of_sample(all.y.squares).map(f64::sqrt),
        "stddev_pop" => |all| Some((all.y.squares / all.count).sqrt()),
        "covar_samp" => |all| all.of_sample(all.products),
        "covar_pop" => |all| Some(all.products / all.count),
        "corr" => |all| all.both_vary().then(|| all.products / all.x.squares.sqrt() / all.y.squares.sqrt()),
        "regr_r2" => |all| all.both_vary().then(|| all.products * all.products / (all.x.squares * all.y.squares)),
        "regr_slope" => Moments::slope,
        "regr_intercept" => |all| Some(all.y.mean - all.slope()? * all.x.mean),
        "regr_sxx" => |all| Some(all.x.squares),
        "regr_syy" => |all| Some(all.y.squares),
        "regr_sxy" => |all| Some(all.products),
        _ => return None,
    })
}

/// A summary of some rows. `y` is the first argument, and `x` the last.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    count: f64,
    y: Variable,
    x: Variable,
    /// The sum of the products of the two deviations.
    products: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Variable {
    sum: f64,
    mean: f64,
    /// The sum of the squared deviations from the mean.
    squares: f64,
}

impl Moments {
    fn of_row(y: f64, x: f64) -> Moments {
        let deviation = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        let variable = |value| Variable { sum: value, mean: value, squares: deviation(value) };
        Moments { count: 1.0, y: variable(y), x: variable(x), products: deviation(y) * deviation(x) }
    }

    /// Works from the gap between the means, so that equal values have a variance of exactly zero.
    fn merge(self, later: Moments) -> Moments {
        if self.count == 0.0 || later.count == 0.0 {
            return if self.count == 0.0 { later } else { self };
        }
        let count = self.count + later.count;
        let (share, weight) = (later.count / count, self.count * later.count / count);
        let (y_gap, x_gap) = (later.y.mean - self.y.mean, later.x.mean - self.x.mean);
        let merge = |first: Variable, second: Variable, gap: f64| Variable {
            sum: first.sum + second.sum,
            mean: first.mean + gap * share,
            squares: first.squares + second.squares + gap * gap * weight,
        };
        let products = self.products + later.products + y_gap * x_gap * weight;
        Moments { count, y: merge(self.y, later.y, y_gap), x: merge(self.x, later.x, x_gap), products }
    }

    fn of_sample(&self, total: f64) -> Option<f64> {
        (self.count > 1.0).then(|| total / (self.count - 1.0))
    }

    fn both_vary(&self) -> bool {
        self.x.squares != 0.0 && self.y.squares != 0.0
    }

    fn slope(&self) -> Option<f64> {
        (self.x.squares != 0.0).then(|| self.products / self.x.squares)
    }
}

/// A queue made of two stacks, in which a row costs the same however long the frame is.
#[derive(Debug)]
pub(super) struct MovingMoments {
    statistic: Statistic,
    /// The frame's older rows, with the oldest last. Each entry sums up its row and the newer ones of this stack.
    older: Vec<Moments>,
    /// The rows that came since `older` was filled. `None` is a row with a null.
    newer: Vec<Option<(f64, f64)>>,
    newer_total: Moments,
}

impl MovingMoments {
    pub(super) fn new(statistic: Statistic) -> MovingMoments {
        MovingMoments { statistic, older: Vec::new(), newer: Vec::new(), newer_total: Moments::default() }
    }
}

fn summary(row: Option<(f64, f64)>) -> Moments {
    row.map(|(y, x)| Moments::of_row(y, x)).unwrap_or_default()
}

impl Accumulator for MovingMoments {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let [y, x] = [values.first(), values.last()].map(|column| column?.as_primitive_opt::<Float64Type>());
        let (Some(y), Some(x)) = (y, x) else { return internal_err!("a moving statistic takes floats") };
        for row in y.iter().zip(x).map(|(y, x)| y.zip(x)) {
            self.newer.push(row);
            self.newer_total = self.newer_total.merge(summary(row));
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values.first().map_or(0, |first| first.len()) {
            if self.older.is_empty() {
                let mut total = Moments::default();
                for row in self.newer.drain(..).rev() {
                    total = summary(row).merge(total);
                    self.older.push(total);
                }
                self.newer_total = Moments::default();
            }
            self.older.pop();
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = self.older.last().copied().unwrap_or_default().merge(self.newer_total);
        let result = if all.count > 0.0 { (self.statistic)(&all) } else { None };
        // A NaN may come out with its sign set, and would then sort before all numbers.
        Ok(ScalarValue::Float64(result.map(|result| if result.is_nan() { f64::NAN } else { result })))
    }

    fn size(&self) -> usize {
        size_of_val(self) + size_of_val(self.older.as_slice()) + size_of_val(self.newer.as_slice())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a moving frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a moving frame has no partial state")
    }
}
