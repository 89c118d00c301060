//! Finds transfers that race for the same memory.

use std::fmt;
use std::ops::Range;

use crate::Rule;
use crate::machine::{Driver, unique_id};

/// One transfer's use of a range of addresses.
#[derive(Clone)]
pub(crate) struct Access {
    pub by: &'static str,
    pub range: Range<usize>,
    pub writes: bool,
}

impl Access {
    fn touches(&self, range: &Range<usize>) -> bool {
        self.range.start.max(range.start) < self.range.end.min(range.end)
    }

    fn races(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.touches(&other.range)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} that {} {:#x?}",
            self.by,
            if self.writes { "writes" } else { "reads" },
            self.range
        )
    }
}

impl Driver<'_> {
    /// Runs `transfer`, which may let go of the lock, with its memory claimed.
    pub(crate) fn claiming<T>(
        &mut self,
        accesses: &[Access],
        transfer: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let claim = unique_id();
        for access in accesses {
            if let Some((_, other)) =
                self.claims.iter().find(|(_, other)| other.races(access)).cloned()
            {
                self.violate(Rule::Overlap, format_args!("{access} ran during {other}"));
            }
            self.claims.push((claim, access.clone()));
        }
        let result = transfer(self);
        self.claims.retain(|(owner, _)| *owner != claim);
        result
    }

    /// For a transfer that no stream orders: work that is only queued might as well be running.
    pub(crate) fn check_against_queues(&mut self, access: &Access) {
        let mut queued =
            self.streams.values().flat_map(|stream| &stream.queue).flat_map(|task| &task.accesses);
        if let Some(other) = queued.find(|other| other.races(access)).cloned() {
            self.violate(
                Rule::Overlap,
                format_args!("{access} did not wait for {other}, which is still queued"),
            );
        }
    }

    /// For memory that is going away. Queued work on it is dropped, so that the test fails and does not crash.
    pub(crate) fn check_unused(&mut self, range: &Range<usize>) {
        let mut user = self
            .claims
            .iter()
            .map(|(_, access)| access)
            .find(|access| access.touches(range))
            .cloned();
        for task in self.streams.values_mut().flat_map(|stream| &mut stream.queue) {
            if let Some(access) = task.accesses.iter().find(|access| access.touches(range)) {
                user = Some(access.clone());
                task.work = None;
            }
        }
        if let Some(user) = user {
            self.violate(Rule::InUse, format_args!("{range:#x?} was released under {user}"));
        }
    }
}
