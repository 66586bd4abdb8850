//! Makes the allocator give freed memory back sooner when `--memory` is small.
//!
//! mimalloc keeps freed pages for a second, in case they are needed again. That is faster, and adds up to 200 MiB to a
//! busy process. Without `unsafe`, its only settings are variables that it reads when the process starts.

/// In milliseconds.
const PURGE_DELAY: (&str, &str) = ("MIMALLOC_PURGE_DELAY", "10");

/// From this limit on, what operators leave unused has room for those pages.
const AMPLE_MEMORY: usize = 1 << 30;

/// May start this process again from its beginning, so call it before anything is read or written.
pub(super) fn fit_to(memory: Option<usize>) {
    let (variable, delay) = PURGE_DELAY;
    if memory.is_some_and(|bytes| bytes < AMPLE_MEMORY)
        && std::env::var_os(variable).is_none()
        && let Ok(program) = std::env::current_exe()
    {
        let mut again = std::process::Command::new(program);
        again.args(std::env::args_os().skip(1)).env(variable, delay);
        // This returns only if it fails, and the process can then go on as it is.
        #[cfg(unix)]
        let _ = std::os::unix::process::CommandExt::exec(&mut again);
    }
}
