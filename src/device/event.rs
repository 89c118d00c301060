//! Events: points in a stream's work.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::api::{Handle, invoke};
use super::gpu::{Current, or_leak};
use super::stream::Timeline;
use crate::error::{Error, Result};

/// A point in a stream, made by [`Stream::record`](super::Stream::record). Clones share it.
#[derive(Clone)]
pub struct Event(Option<Arc<Point>>);

struct Point {
    timeline: Arc<Timeline>,
    order: u64,
    outcome: OnceLock<Result<()>>,
    /// Held for writing during a wait: on HIP, a query would block behind it.
    state: RwLock<State>,
    /// Whether a capture kept the last question from being asked.
    hidden: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Recorded(usize),
    /// The stream was capturing, so the event is recorded when that ends.
    Deferred,
    /// Recording failed. The stream as a whole stands in for the event.
    Unrecorded,
}

impl Event {
    pub(crate) const DONE: Self = Self(None);

    pub(super) fn record(timeline: &Arc<Timeline>) -> Result<Self> {
        let order = timeline.gpu.next_order();
        let raw = record(timeline, &timeline.gpu.enter()?)?;
        Ok(Self::new(timeline, order, State::Recorded(raw)))
    }

    /// An event for all the work queued so far, even where none can be recorded now. It never
    /// waits; a failure shows when the event is asked.
    pub(crate) fn cover(timeline: &Arc<Timeline>) -> Self {
        let order = timeline.gpu.next_order();
        if timeline.gpu.check_process().is_err() {
            return Self::new(timeline, order, State::Unrecorded);
        }
        let state = match *timeline.ended.read() {
            Some(Ok(())) => return Self::DONE,
            Some(Err(_)) => State::Unrecorded,
            None => timeline
                .gpu
                .enter()
                .map_or(State::Unrecorded, |current| attempt(timeline, &current)),
        };
        Self::new(timeline, order, state)
    }

    fn new(timeline: &Arc<Timeline>, order: u64, state: State) -> Self {
        Self(Some(Arc::new(Point {
            timeline: timeline.clone(),
            order,
            outcome: OnceLock::new(),
            state: RwLock::new(state),
            hidden: AtomicBool::new(false),
        })))
    }

    /// Whether the work before the event has finished. It never waits.
    pub fn is_done(&self) -> Result<bool> {
        self.resolve(|point, current| {
            if point.state.try_read().is_some_and(|state| *state == State::Deferred)
                && let Some(mut state) = point.state.try_write()
            {
                point.retry(&mut state, current);
            }
            let Some(state) = point.state.try_read() else { return Ok(false) };
            let api = current.api();
            match *state {
                State::Deferred => Ok(false),
                State::Recorded(_) if point.is_hidden(current) => Ok(false),
                State::Recorded(raw) => {
                    // SAFETY: the event is ours, and `resolve` keeps its stream alive.
                    current.is_ready(unsafe { invoke!(api.event_query, raw as Handle) })
                }
                State::Unrecorded
                    if matches!(point.timeline.refuse_capture(current), Err(Error::Capturing)) =>
                {
                    Ok(false)
                }
                State::Unrecorded => {
                    let stream = point.timeline.raw as Handle;
                    // SAFETY: `resolve` keeps the stream alive.
                    current.is_ready(unsafe { invoke!(api.stream_query, stream) })
                }
            }
        })
    }

    /// Waits until the work before the event has finished.
    pub fn synchronize(&self) -> Result<()> {
        let waited = self.resolve(|point, current| {
            let mut state = point.state.write();
            point.retry(&mut state, current);
            match *state {
                State::Deferred => Err(Error::Capturing),
                State::Recorded(_) if point.is_hidden(current) => Err(Error::Capturing),
                // SAFETY: the event is ours, and `resolve` keeps its stream alive.
                State::Recorded(raw) => current
                    .check(unsafe { invoke!(current.api().event_synchronize, raw as Handle) }),
                State::Unrecorded => point.timeline.synchronize(current),
            }
            .map(|()| true)
        });
        waited.map(drop)
    }

    /// Asks the driver, unless the answer is known, and remembers a final answer.
    fn resolve(&self, ask: impl FnOnce(&Point, &Current<'_>) -> Result<bool>) -> Result<bool> {
        let Some(point) = &self.0 else { return Ok(true) };
        if let Some(outcome) = point.outcome.get() {
            return outcome.clone().map(|()| true);
        }
        point.timeline.gpu.check_process()?;
        let ended = point.timeline.ended.read();
        let outcome = match &*ended {
            Some(end) => end.clone(),
            None => match point.timeline.gpu.enter().and_then(|current| ask(point, &current)) {
                open @ (Ok(false) | Err(Error::Capturing)) => return open,
                settled => settled.map(drop),
            },
        };
        point.outcome.get_or_init(|| outcome).clone().map(|()| true)
    }

    /// Makes `waiting` wait for this event, on the GPU where that is possible.
    pub(super) fn hold_back(&self, waiting: &Timeline) -> Result<()> {
        let Some(point) = self.0.as_ref().filter(|_| !self.is_known_done()) else { return Ok(()) };
        waiting.gpu.check_process()?;
        if point.timeline.gpu.runtime == waiting.gpu.runtime && point.outcome.get().is_none() {
            let ended = point.timeline.ended.read();
            if ended.is_none() && point.timeline.id() == waiting.id() {
                return Ok(());
            }
            if let (None, Some(State::Recorded(raw))) = (&*ended, point.state.try_read().as_deref())
            {
                let current = waiting.gpu.enter()?;
                // SAFETY: the caller's handle keeps one stream alive, and `ended` the other.
                return current.check(unsafe {
                    invoke!(
                        current.api().stream_wait_event,
                        waiting.raw as Handle,
                        *raw as Handle,
                        0
                    )
                });
            }
        }
        self.synchronize()
    }

    /// Whether someone has already seen the event finish. It makes no driver call.
    pub(crate) fn is_known_done(&self) -> bool {
        self.0.as_ref().is_none_or(|point| matches!(point.outcome.get(), Some(Ok(()))))
    }

    /// Whether someone has seen the work before the event fail.
    pub(crate) fn has_failed(&self) -> bool {
        self.0.as_ref().is_some_and(|point| matches!(point.outcome.get(), Some(Err(_))))
    }

    /// Whether it waits for a graph capture to end, which only the user can bring about.
    pub(crate) fn is_deferred(&self) -> bool {
        self.0.as_ref().is_some_and(|point| {
            point.hidden.load(Ordering::Relaxed)
                || point.state.try_read().is_some_and(|state| *state == State::Deferred)
        })
    }

    /// The event's stream, and its place among that stream's events.
    pub(crate) fn position(&self) -> Option<(&Arc<Timeline>, u64)> {
        self.0.as_ref().map(|point| (&point.timeline, point.order))
    }
}

fn record(timeline: &Timeline, current: &Current<'_>) -> Result<usize> {
    timeline.refuse_capture(current)?;
    let spares = &timeline.gpu.spare_events;
    let raw = spares.pop().map_or_else(|| current.new_event(), Ok)?;
    // SAFETY: the event is ours and not pending, and the stream is alive.
    let status =
        unsafe { invoke!(current.api().event_record, raw as Handle, timeline.raw as Handle) };
    current.check(status).map(|()| raw).inspect_err(|_| spares.push(raw))
}

fn attempt(timeline: &Timeline, current: &Current<'_>) -> State {
    match record(timeline, current) {
        Ok(raw) => State::Recorded(raw),
        Err(Error::Capturing) => State::Deferred,
        Err(error) => {
            tracing::warn!(%error, "cannot record an event; watching the whole stream instead");
            State::Unrecorded
        }
    }
}

impl Point {
    /// Whether asking about the event now would ruin a capture that began after it was recorded.
    fn is_hidden(&self, current: &Current<'_>) -> bool {
        let hidden = self.timeline.gpu.runtime.0.captures_hide_events
            && self.timeline.raw != 0
            && matches!(self.timeline.refuse_capture(current), Err(Error::Capturing));
        self.hidden.store(hidden, Ordering::Relaxed);
        hidden
    }

    fn retry(&self, state: &mut State, current: &Current<'_>) {
        if *state == State::Deferred {
            *state = attempt(&self.timeline, current);
        }
    }
}

impl Drop for Point {
    fn drop(&mut self) {
        let (gpu, State::Recorded(raw)) = (&self.timeline.gpu, *self.state.get_mut()) else {
            return;
        };
        // Recording an event again while it is pending is undefined on HIP.
        if gpu.check_process().is_ok() && matches!(self.outcome.get(), Some(Ok(()))) {
            gpu.spare_events.push(raw);
        } else if let Some(current) = or_leak("an event", gpu.enter()) {
            // SAFETY: the event is ours. Destroying it neither waits nor disturbs its stream.
            let _ = unsafe { invoke!(current.api().event_destroy, raw as Handle) };
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event").field("known_done", &self.is_known_done()).finish()
    }
}
