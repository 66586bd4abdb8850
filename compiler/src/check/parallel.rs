//! Shares independent work among several threads.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::checker::Checker;
use crate::diagnostic::Problem;

/// With fewer rules for each, a thread costs more time than it saves.
const MIN_RULES_PER_THREAD: usize = 3;
/// The same for files and queries, whose parsing takes much less time than typing a rule.
const MIN_TEXTS_PER_THREAD: usize = 20;

static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)));

/// One copy of the checker for each thread. The copies are made when they are first needed.
#[derive(Default)]
pub(super) struct Workers<'a>(Vec<Checker<'a>>);

impl<'a> Workers<'a> {
    /// `work` must change nothing in a checker except its problems. Those are returned, and not reported to `own`.
    pub(super) fn map<Item: Sync, Done: Send>(
        &mut self,
        own: &mut Checker<'a>,
        items: &[Item],
        work: impl Fn(&mut Checker<'a>, &Item) -> Done + Sync,
    ) -> Vec<(Done, Vec<Problem>)> {
        let work = |checker: &mut Checker<'a>, item: &Item| {
            let (errors, first) = (checker.errors, checker.problems.len());
            let done = work(checker, item);
            checker.errors = errors;
            (done, checker.problems.split_off(first))
        };
        let threads = threads_for(items.len() / MIN_RULES_PER_THREAD);
        if self.0.len() < threads - 1 {
            self.0.resize(threads - 1, Checker { problems: Vec::new(), ..own.clone() });
        }
        map_with(own, &mut self.0[..threads - 1], items, work)
    }
}

/// For parsing files or queries.
pub(super) fn map<Item: Sync, Done: Send>(items: &[Item], work: impl Fn(&Item) -> Done + Sync) -> Vec<Done> {
    let others = threads_for(items.len() / MIN_TEXTS_PER_THREAD) - 1;
    map_with(&mut (), &mut vec![(); others], items, |(), item| work(item))
}

fn threads_for(wanted: usize) -> usize {
    if wanted < 2 { 1 } else { wanted.min(*MAX_THREADS) }
}

/// This thread works with `own`, and a new one with each of `others`. The results are in the order of the items.
fn map_with<State: Send, Item: Sync, Done: Send>(
    own: &mut State,
    others: &mut [State],
    items: &[Item],
    work: impl Fn(&mut State, &Item) -> Done + Sync,
) -> Vec<Done> {
    let (next, finished) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_items = |state: &mut State| {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let done = Vec::from_iter(indices.map_while(|index| Some((index, work(state, items.get(index)?)))));
        finished.lock().unwrap_or_else(PoisonError::into_inner).extend(done);
    };
    std::thread::scope(|scope| {
        // If a thread cannot start, the others take its share.
        for state in others {
            let _ = std::thread::Builder::new().stack_size(crate::STACK_SIZE).spawn_scoped(scope, || take_items(state));
        }
        take_items(own);
    });
    let mut finished = finished.into_inner().unwrap_or_else(PoisonError::into_inner);
    finished.sort_by_key(|(index, _)| *index);
    finished.into_iter().map(|(_, done)| done).collect()
}
