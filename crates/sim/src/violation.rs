//! Mistakes that a real GPU might let pass, or punish much later.

use std::fmt;

use crate::machine::Driver;

/// The rule that a [`Violation`] broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// The thread's current device or context was not the one that the call works on.
    WrongDevice,
    /// A stream, event, file, batch or context was used after its release, or never existed.
    DeadHandle,
    /// Device memory was used out of bounds or after its release, or memory was released twice.
    BadAddress,
    /// Memory was freed, a stream destroyed or a file closed while it was still registered.
    StillRegistered,
    /// Something was released while a transfer was using it.
    InUse,
    /// Two transfers overlapped, and at least one of them wrote.
    Overlap,
    /// The vendor leaves the call undefined, or accepts it and does nothing.
    Undefined,
}

/// One mistake by the code under test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// What kind of mistake.
    pub rule: Rule,
    /// What happened, and in which call.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.message)
    }
}

impl Driver<'_> {
    /// Records a violation. It cannot panic instead, since the caller is behind a C function.
    pub(crate) fn violate(&mut self, rule: Rule, what: impl fmt::Display) {
        let message = match self.call {
            Some(call) => format!("{what} (in {call:?})"),
            None => what.to_string(),
        };
        let violation = Violation { rule, message };
        if self.config().abort_on_violation {
            abort(violation);
        }
        self.violations.push(violation);
    }

    /// Records a violation, and passes on the code that the call fails with.
    pub(crate) fn refuse(&mut self, code: i32, rule: Rule, what: impl fmt::Display) -> i32 {
        self.violate(rule, what);
        code
    }
}

/// Ends the process, where there is no test to tell.
pub(crate) fn abort(why: impl fmt::Display) -> ! {
    let line = format!("gpu-lease-sim: {why}\n");
    // Not `eprintln`: a test harness would capture that and lose it, and a forked child may find its lock held.
    // SAFETY: the pointer and length are those of a live string.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
    std::process::abort()
}
