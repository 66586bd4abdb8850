//! The error of a function that cannot take one of its values.

use std::fmt;

use datafusion_common::DataFusionError;

/// A value may have a privacy label, so it is kept apart from the message. The runtime decides which text to show.
#[derive(Debug)]
pub struct RowError {
    /// Quotes no value.
    pub message: String,
    pub with_value: Option<String>,
}

impl fmt::Display for RowError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.with_value.as_ref().unwrap_or(&self.message))
    }
}

impl std::error::Error for RowError {}

/// `message` quotes no value.
pub(crate) fn row_error(message: impl Into<String>) -> DataFusionError {
    DataFusionError::External(Box::new(RowError { message: message.into(), with_value: None }))
}

/// `text` makes the message from the value, or from `stand_in` where the value may not be shown.
pub(crate) fn row_error_with(value: &str, stand_in: &str, text: impl Fn(&str) -> String) -> DataFusionError {
    DataFusionError::External(Box::new(RowError { message: text(stand_in), with_value: Some(text(value)) }))
}
