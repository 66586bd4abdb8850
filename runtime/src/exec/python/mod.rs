//! Runs the Python step. `host.py` runs in the child process, and describes what passes between the two.

mod error;
mod fit;
mod replies;
mod step;

pub(crate) use step::PythonRunner;
