//! The GPU work that may still be using a lease.

use std::sync::Arc;

use crate::device::{Event, Timeline};
use crate::error::{Error, Result};
use crate::process::Origin;
use crate::sync::Mutex;

/// What is about to be done to some memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It must follow all writers.
    Read,
    /// It must follow readers too.
    Write,
}

#[derive(Clone, Default)]
struct List {
    /// Streams that were given the address. The user may launch more work with it at any time,
    /// so they stay for the life of the lease, and count as writers.
    streams: Vec<Arc<Timeline>>,
    /// The library's own copies, at most one per stream.
    copies: Vec<(Event, Access)>,
}

#[derive(Default)]
pub(super) struct Uses(Mutex<List>);

impl Uses {
    pub fn duplicate(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }

    pub fn note_stream(&self, stream: &Arc<Timeline>) {
        let mut list = self.0.lock();
        if !list.streams.iter().any(|known| known.stands_for(stream)) {
            list.streams.retain(|known| !known.has_ended_well());
            list.streams.push(stream.clone());
        }
    }

    pub fn note_copy(&self, event: Event, mut access: Access) {
        /// Beyond this many, it pays to ask the driver which have finished.
        const FEW: usize = 16;
        let Some((stream, order)) = event.position() else { return };
        let mut list = self.0.lock();
        let crowded = list.copies.len() >= FEW;
        list.copies.retain(|(old, old_access)| {
            if old.is_known_done() || crowded && matches!(old.is_done(), Ok(true)) {
                return false;
            }
            let superseded =
                old.position().is_some_and(|(on, at)| Arc::ptr_eq(on, stream) && at <= order);
            if superseded && *old_access == Access::Write {
                access = Access::Write;
            }
            !superseded || old.has_failed()
        });
        list.copies.push((event, access));
    }

    /// The library's copies that `access` must follow.
    pub fn copies(&self, access: Access) -> Vec<Event> {
        self.0.lock().copies(access)
    }

    /// Events for all the work so far that `access` must follow. `cover` makes a stream's.
    pub fn events(
        &self,
        access: Access,
        origin: Origin,
        cover: impl FnMut(&Arc<Timeline>) -> Event,
    ) -> Result<Vec<Event>> {
        // In a forked child, the lock may belong to a thread that no longer exists.
        let list = if origin.is_inherited() {
            self.0.try_lock().ok_or(Error::Forked)?
        } else {
            self.0.lock()
        };
        let (mut events, streams) = (list.copies(access), list.streams.clone());
        drop(list);
        events.extend(streams.iter().map(cover).filter(|event| !event.is_known_done()));
        Ok(events)
    }
}

impl List {
    fn copies(&self, access: Access) -> Vec<Event> {
        let conflicting = self
            .copies
            .iter()
            .filter(|(_, theirs)| access == Access::Write || *theirs == Access::Write);
        conflicting
            .map(|(event, _)| event)
            .filter(|event| !event.is_known_done())
            .cloned()
            .collect()
    }
}
