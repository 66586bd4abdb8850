//! Puts the shortcuts into a physical expression.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::decimal::DecimalArithmetic;
use super::like::LikePattern;
use super::widening::{is_widening, widen};

type Expression = Arc<dyn PhysicalExpr>;

pub(in crate::exec) fn with_shortcuts(expression: &Expression, schema: &Schema) -> Result<Expression> {
    let replace = |original: Expression| {
        let decimal = DecimalArithmetic::of(&original, schema).map(Method::Decimal);
        let like = || LikePattern::of(&original, schema).map(Method::Like);
        Ok(match decimal.or_else(like).or_else(|| is_widening(&original, schema).then_some(Method::Widening)) {
            Some(method) => {
                let field = original.return_field(schema)?;
                Transformed::yes(Arc::new(Shortcut { original, method, field }) as Expression)
            }
            None => Transformed::no(original),
        })
    };
    Ok(Arc::clone(expression).transform_up(replace)?.data)
}

#[derive(Clone, Debug)]
enum Method {
    Decimal(DecimalArithmetic),
    Like(LikePattern),
    Widening,
}

/// Has the operands and the text of the expression that it replaces.
#[derive(Clone, Debug)]
struct Shortcut {
    original: Expression,
    method: Method,
    field: FieldRef,
}

impl PartialEq for Shortcut {
    fn eq(&self, other: &Shortcut) -> bool {
        self.original.eq(&other.original)
    }
}

impl Eq for Shortcut {}

impl Hash for Shortcut {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.original.hash(state);
    }
}

impl fmt::Display for Shortcut {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.original, formatter)
    }
}

impl PhysicalExpr for Shortcut {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn evaluate(&self, rows: &RecordBatch) -> Result<ColumnarValue> {
        match (&self.method, &self.original.children()[..]) {
            (Method::Decimal(arithmetic), [left, right]) => {
                arithmetic.apply(&left.evaluate(rows)?, &right.evaluate(rows)?, self.field.data_type())
            }
            (Method::Like(pattern), [texts, _]) => pattern.apply(&texts.evaluate(rows)?.into_array(rows.num_rows())?),
            (Method::Widening, [values]) => match values.evaluate(rows)? {
                ColumnarValue::Array(values) => Ok(ColumnarValue::Array(widen(&values, self.field.data_type()))),
                ColumnarValue::Scalar(_) => self.original.evaluate(rows),
            },
            _ => self.original.evaluate(rows),
        }
    }

    fn children(&self) -> Vec<&Expression> {
        self.original.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expression>) -> Result<Expression> {
        let original = Arc::clone(&self.original).with_new_children(children)?;
        Ok(Arc::new(Shortcut { original, ..Arc::unwrap_or_clone(self) }))
    }

    fn fmt_sql(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.original.fmt_sql(formatter)
    }
}
