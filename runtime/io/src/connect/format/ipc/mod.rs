//! Arrow's IPC format, as a stream or as a file. The file is also called Feather.

mod layouts;
mod messages;
mod reader;

pub(super) use reader::open;
