//! Events.

use super::Task;
use super::error::{self, Result, ensure};
use super::stream::Mark;
use crate::Rule;
use crate::machine::{Driver, unique_id};

#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub gpu: usize,
    record: Record,
}

#[derive(Clone, Copy)]
enum Record {
    /// Counts as complete.
    Never,
    At(Mark),
    Captured {
        stream: usize,
    },
}

impl Driver<'_> {
    pub(crate) fn create_event(&mut self) -> Result<usize> {
        let (gpu, id) = (self.use_current()?, unique_id());
        self.events.insert(id, Event { gpu, record: Record::Never });
        Ok(id)
    }

    fn event(&mut self, id: usize) -> Result<Event> {
        let event = self.events.get(&id).copied();
        event.ok_or_else(|| {
            self.refuse(
                error::INVALID_HANDLE,
                Rule::DeadHandle,
                format_args!("{id:#x} is no live event"),
            )
        })
    }

    pub(crate) fn record_event(&mut self, id: usize, stream: usize) -> Result {
        let (event, stream) = (self.event(id)?, self.stream(stream)?);
        ensure(self.streams[&stream].gpu == event.gpu, error::INVALID_HANDLE)?;
        self.expect_current(event.gpu)?;
        if self.config().is_amd()
            && matches!(event.record, Record::At(mark) if !self.has_passed(&mark))
        {
            self.violate(
                Rule::Undefined,
                format_args!("event {id:#x} was recorded again while it was pending"),
            );
        }
        let record =
            self.enqueue(stream, Task::default())?.map_or(Record::Captured { stream }, Record::At);
        self.events.insert(id, Event { record, ..event });
        Ok(())
    }

    /// The point that a query or a wait is about.
    fn event_mark(&mut self, id: usize) -> Result<Option<Mark>> {
        match self.event(id)?.record {
            Record::Never => Ok(None),
            Record::Captured { stream } => {
                self.invalidate_captures(|id, _, _| id == stream);
                Err(error::CAPTURED_EVENT)
            }
            Record::At(mark) => {
                // HIP follows the event's pointer to its stream without checking it.
                if self.config().is_amd() && !self.is_live_stream(mark.stream) {
                    self.violate(
                        Rule::DeadHandle,
                        format_args!("the stream of event {id:#x} has been destroyed"),
                    );
                }
                Ok(Some(mark))
            }
        }
    }

    pub(crate) fn query_event(&mut self, id: usize) -> Result {
        ensure(self.event_mark(id)?.is_none_or(|mark| self.has_passed(&mark)), error::NOT_READY)
    }

    pub(crate) fn synchronize_event(&mut self, id: usize) -> Result {
        self.event_mark(id).map(|mark| self.wait_for_marks(mark.as_slice()))
    }

    pub(crate) fn wait_for_event(&mut self, stream: usize, id: usize) -> Result {
        let stream = self.stream_for_work(stream)?;
        let after = self.event_mark(id)?.into_iter().collect();
        self.enqueue(stream, Task { after, ..Task::default() }).map(drop)
    }

    pub(crate) fn destroy_event(&mut self, id: usize) -> Result {
        self.event(id)?;
        self.events.remove(&id);
        Ok(())
    }
}
