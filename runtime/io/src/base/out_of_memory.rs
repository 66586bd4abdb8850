//! Says which part of a query did not fit in memory.

use super::error::{Cause, ErrorKind};

#[derive(Debug, thiserror::Error)]
pub(super) enum OutOfMemory {
    #[error(
        "the values that an aggregate such as `string_agg` or `array_agg` collects for one group do not fit in memory; \
         raise `--memory`, or make the groups smaller"
    )]
    Group,
    #[error(
        "a window function needs all rows of a partition at once, and they do not fit in memory; raise `--memory`, or \
         make the partitions smaller"
    )]
    Window,
    #[error("the ranges that overlap in a join do not fit in memory; raise `--memory`, or join on a key as well")]
    Ranges,
    #[error("the rows of a `with recursive` do not fit in memory; raise `--memory`, or start it from fewer rows")]
    Recursion,
    #[error("the query needs more memory than it may use; raise `--memory`, or split the rule")]
    Other,
}

impl OutOfMemory {
    /// DataFusion's message is all that names the operator which was refused memory.
    pub(super) fn from_message(message: &str) -> OutOfMemory {
        let operators = [
            ("AggregateStream", OutOfMemory::Group),
            ("WindowPartition", OutOfMemory::Window),
            ("RangeJoin", OutOfMemory::Ranges),
            ("RecursiveQuery", OutOfMemory::Recursion),
        ];
        operators.into_iter().find(|(name, _)| message.contains(name)).map_or(OutOfMemory::Other, |(_, cause)| cause)
    }
}

impl Cause for OutOfMemory {
    fn kind(&self) -> ErrorKind {
        ErrorKind::OutOfMemory
    }
}
