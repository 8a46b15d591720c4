//! What a thread can be doing, and the kinds of system call that tell which.

/// Indexes of [`ThreadTime::micros`](crate::events::ThreadTime::micros).
pub mod activity {
    /// The first five may come with a [`Note`](crate::events::Note).
    pub const RUNNABLE: usize = 0;
    pub const THROTTLED: usize = 1;
    pub const DISK: usize = 2;
    pub const LOCK: usize = 3;
    pub const UPSTREAM: usize = 4;
    pub const NOTED: usize = 5;

    pub const RUNNING: usize = 5;
    pub const MEMORY: usize = 6;
    pub const SLEEP: usize = 7;
    /// At work on other requests.
    pub const BUSY: usize = 8;
    /// Idle, or waiting for something that did not show.
    pub const OTHER: usize = 9;
    pub const COUNT: usize = 10;
}

/// Values of the global `CALLS`, which the agent fills, since each architecture numbers its calls differently.
pub mod call {
    pub const OTHER: u8 = 0;
    /// Reads or writes a file, or flushes one. The same calls on a socket or a pipe sleep interruptibly.
    pub const FILE: u8 = 1;
    /// Waits for a time, and nothing else.
    pub const SLEEP: u8 = 1 << 1;
    /// Waits for a futex, a semaphore or a file's lock.
    pub const LOCK: u8 = 1 << 2;
    /// Can wake another task: it unlocks, signals or writes.
    pub const WAKES: u8 = 1 << 3;
}

/// Calls with higher numbers are of no kind.
pub const CALL_COUNT: usize = 512;
