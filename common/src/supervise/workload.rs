//! What the watchdog needs to know of a session's own threads.

/// One thread's counts. Each is judged alone, so that a busy thread cannot hide a stalled one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ThreadProgress {
    pub(crate) completed: u64,
    pub(crate) arrived: u64,
    pub(crate) is_running: bool,
    /// Whether completions of its own sends are due.
    pub(crate) awaits_completions: bool,
    /// Whether arrivals are due that no acknowledgement vouches for.
    pub(crate) awaits_arrivals: bool,
}

/// What halted threads have to say.
#[derive(Default)]
pub(crate) struct Description {
    pub(crate) facts: Vec<String>,
    /// For a stall, if the facts show what caused it.
    pub(crate) remedy: Option<String>,
}

/// Threads that move traffic. The watchdog calls these methods, so they may call no provider, and
/// dropping the value may release nothing of a device.
pub(crate) trait Workload: Send + Sync {
    fn progress(&self) -> Vec<ThreadProgress>;

    /// Asks the threads to post no more, and to finish what they have posted.
    fn ask_to_stop(&self);

    /// Halts the threads for good, and gives their states as evidence for a failure.
    fn halt_and_describe(&self, stalled: bool) -> Description;
}
