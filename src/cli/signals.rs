//! Ctrl-C and SIGTERM. The first asks the work to stop, and one a second later ends the process at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use super::{Failure, Outcome};

pub(super) struct Signals(Arc<AtomicUsize>);

impl Signals {
    /// Without its handler a signal is as `kill -9`, which is safe too, so a failure to set one is passed over.
    pub(super) fn stop(environment: &elt::Environment) -> Signals {
        let (caught, is_urgent, stop) =
            (Arc::default(), Arc::new(AtomicBool::new(false)), Arc::clone(&environment.stop));
        for signal in [SIGINT, SIGTERM] {
            let _ = flag::register_conditional_default(signal, Arc::clone(&is_urgent));
            let _ = flag::register_usize(signal, Arc::clone(&caught), signal as usize);
            let _ = flag::register(signal, Arc::clone(&environment.stop));
        }
        // `timeout` and some supervisors signal a process and then its group, which is one request and not two.
        let _ = std::thread::Builder::new().spawn(move || {
            while !stop.load(Ordering::Relaxed) {
                std::thread::sleep(Duration::from_millis(100));
            }
            std::thread::sleep(Duration::from_secs(1));
            is_urgent.store(true, Ordering::Relaxed);
        });
        // Caught, a limit on file size is an error that names the file. Otherwise it kills the process.
        #[cfg(unix)]
        let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
        Signals(caught)
    }

    pub(super) fn check(&self) -> Outcome {
        match self.0.load(Ordering::Relaxed) {
            0 => Ok(()),
            signal => Err(Failure::Stopped(signal as u8)),
        }
    }
}
