//! Reports how far a load or a save has come, and lets it be cancelled.

use std::ops::ControlFlow;

use crate::error::{Error, Result};
use crate::io::{Outcome, Report};

/// Takes the bytes done and the bytes in all, and breaks to cancel.
pub(super) struct Progress<'a>(Box<dyn FnMut(u64, u64) -> ControlFlow<()> + Send + 'a>);

impl<'a> Progress<'a> {
    pub fn new(show: impl FnMut(u64, u64) -> ControlFlow<()> + Send + 'a) -> Self {
        Self(Box::new(show))
    }

    pub fn show(&mut self, done: u64, total: u64) -> Result<()> {
        (self.0)(done, total).continue_value().ok_or(Error::Cancelled)
    }

    /// Runs a batch of `total` bytes. A break is an error, however little was left to cancel.
    pub fn follow(
        &mut self,
        total: u64,
        run: impl FnOnce(&mut dyn FnMut(u64) -> ControlFlow<()>) -> Outcome,
    ) -> Result<Report> {
        let mut flow = ControlFlow::Continue(());
        let outcome = run(&mut |done| {
            flow = (self.0)(done, total);
            flow
        });
        flow.continue_value().ok_or(Error::Cancelled)?;
        let report = outcome.into_result()?;
        self.show(total, total).map(|()| report)
    }
}

impl Default for Progress<'_> {
    fn default() -> Self {
        Self::new(|_, _| ControlFlow::Continue(()))
    }
}
