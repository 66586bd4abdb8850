//! The ways in which a Python step fails.

use elt_io::base::Cause;
use elt_plan::Type;

/// A column's name may be a value of a row, as after a pivot in pandas. It is known not to be if the project has it.
fn named(column: &str, is_known: bool) -> String {
    if is_known { format!("the column `{column}`") } else { "a column".to_owned() }
}

#[derive(Debug, thiserror::Error)]
#[error("`{script}` {fault}")]
pub(super) struct PythonError {
    pub(super) script: String,
    pub(super) fault: Fault,
}

/// Its text continues a sentence that starts with the script's name.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(
        "needs `pyarrow`, which {python} cannot import: {cause}; install it with `{python} -m pip install pyarrow`, \
        or name another interpreter with `project NAME {{ python = '.venv/bin/python' }}`"
    )]
    NoPyarrow { python: String, cause: String },
    #[error("has no function to call; define `transform(table)` or `transform_batches(batches)`")]
    NoFunction,
    #[error("raised {exception}\n{without_values}")]
    Raised { exception: String, traceback: String, without_values: String, printed: String },
    #[error("ended before its result was complete; return the rows from its function, and do not exit")]
    Incomplete,
    #[error("returned `{found}`; return a table, a data frame or a dict of columns")]
    NotATable { found: String },
    #[error("returned columns of different lengths; give each a value for every row")]
    UnevenColumns,
    #[error("returned {} with values that Arrow cannot take; give them one type", named(column, *is_known))]
    NotArrow { column: String, is_known: bool, cause: String },
    #[error("returned no column `{column}`, which `returns` declares; return it, or remove it there")]
    Missing { column: String, undeclared: Vec<String> },
    #[error("returned {}, which `returns` does not declare; leave it out, or declare it", named(column, *is_known))]
    Undeclared { column: String, is_known: bool },
    #[error("returned the column `{column}` twice; leave one out")]
    Repeated { column: String },
    #[error("returned `{column}` as {found}, and `returns` declares {wanted}; convert it, or change `returns`")]
    WrongType { column: String, found: String, wanted: Type },
    #[error("returned `{column}` with other fields than {wanted}; return exactly those, or change `returns`")]
    WrongFields { column: String, found: Vec<String>, wanted: Type },
    #[error(
        "returned `{column}` as {found}, with a value that {wanted} cannot hold exactly; round it, or change `returns`"
    )]
    Inexact { column: String, found: String, wanted: Type },
    #[error(
        "returned `{column}` as {found}, with a number so large that it may have lost digits; keep it as {wanted}, \
        which pandas does with `to_pandas(types_mapper=pd.ArrowDtype)`"
    )]
    LargeFloat { column: String, found: String, wanted: Type },
    #[error("returned a text in `{column}` that is longer than string({length}); shorten it, or change `returns`")]
    TooLong { column: String, length: u32 },
    #[error("returned a null in `{column}`; fill it, or write `{wanted}?` in `returns`")]
    Null { column: String, wanted: Type },
}

impl Cause for PythonError {
    fn with_values(&self) -> Option<String> {
        let (script, listed) = (&self.script, |names: &[String]| format!("`{}`", names.join("`, `")));
        Some(match &self.fault {
            Fault::Raised { exception, traceback, printed, .. } => {
                let printed = if printed.is_empty() { String::new() } else { format!("\nit last printed:\n{printed}") };
                format!("`{script}` raised {exception}\n{traceback}{printed}")
            }
            Fault::NotArrow { column, cause, .. } => {
                format!(
                    "`{script}` returned `{column}` with values that Arrow cannot take: {cause}; give them one type"
                )
            }
            Fault::Missing { undeclared, .. } if !undeclared.is_empty() => {
                format!("{self}\nit also returned {}, which `returns` does not declare", listed(undeclared))
            }
            Fault::Undeclared { column, .. } => format!(
                "`{script}` returned the column `{column}`, which `returns` does not declare; leave it out, or declare it"
            ),
            Fault::WrongFields { found, .. } => format!("{self}\nits fields are {}", listed(found)),
            _ => return None,
        })
    }
}
