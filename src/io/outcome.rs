//! The results of a batch.

use std::collections::BTreeMap;

use super::Report;
use crate::error::{Error, Result};

/// What became of each item of a [`Batch`](super::Batch).
#[derive(Debug, Clone)]
#[must_use = "an item may have failed: call `into_result` or `results`"]
pub struct Outcome {
    pub(super) items: usize,
    /// Set if the batch was refused as a whole, before anything moved.
    pub(super) refusal: Option<Error>,
    pub(super) failures: BTreeMap<usize, Error>,
    pub(super) report: Report,
}

impl Outcome {
    pub(super) fn refused(items: usize, error: Error) -> Self {
        Self { items, refusal: Some(error), failures: BTreeMap::new(), report: Report::default() }
    }

    /// The report if every item succeeded, and otherwise the error of the first that did not.
    pub fn into_result(mut self) -> Result<Report> {
        self.refusal
            .or_else(|| self.failures.pop_first().map(|(_, error)| error))
            .map_or(Ok(self.report), Err)
    }

    /// Each item's result, in the order that they were pushed.
    pub fn results(&self) -> impl ExactSizeIterator<Item = Result<(), &Error>> {
        (0..self.items)
            .map(|item| self.refusal.as_ref().or(self.failures.get(&item)).map_or(Ok(()), Err))
    }

    /// The bytes that moved, whether or not all did.
    pub fn report(&self) -> Report {
        self.report
    }
}
