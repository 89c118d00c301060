//! Waits that release the GIL and still answer Ctrl-C.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// How often signals are looked at. Each look takes the GIL, which another thread may hold for 5 ms.
const PERIOD: Duration = Duration::from_millis(50);

/// A transfer below this size is over before anyone could interrupt it.
pub const BRIEF: usize = 1 << 20;

/// Runs Python's signal handlers from a progress callback.
pub struct Signals {
    last_look: Instant,
    raised: Option<PyErr>,
}

impl Signals {
    /// Breaks once a handler has raised.
    pub fn check(&mut self) -> ControlFlow<()> {
        if self.raised.is_none() && self.last_look.elapsed() >= PERIOD {
            self.raised = Python::try_attach(|py| py.check_signals().err()).flatten();
            self.last_look = Instant::now();
        }
        if self.raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Runs `work` without the GIL. A handler's exception takes the place of its result.
pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce(&mut Signals) -> T + Send) -> PyResult<T> {
    let mut signals = Signals { last_look: Instant::now(), raised: None };
    let result = py.detach(|| work(&mut signals));
    signals.raised.map_or(Ok(result), Err)
}

/// When a wait of this many seconds ends. `None` is never.
pub fn deadline(seconds: f64) -> PyResult<Option<Instant>> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!("a timeout cannot be {seconds} seconds")));
    }
    Ok(Duration::try_from_secs_f64(seconds)
        .ok()
        .and_then(|limit| Instant::now().checked_add(limit)))
}

/// Calls `attempt`, with the time that it may take, until it succeeds or the deadline has passed.
pub fn repeat<T: Send>(
    py: Python<'_>,
    deadline: Option<Instant>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<Option<T>> {
    loop {
        let left = deadline.map_or(PERIOD, |end| end.saturating_duration_since(Instant::now()));
        match py.detach(|| attempt(left.min(PERIOD))) {
            None if !left.is_zero() => py.check_signals()?,
            result => return Ok(result),
        }
    }
}

/// Waits for a future, which is dropped at the deadline or at a signal.
pub fn block_on<T: Send>(
    py: Python<'_>,
    deadline: Option<Instant>,
    future: impl Future<Output = T> + Send,
) -> PyResult<Option<T>> {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    repeat(py, deadline, |limit| match future.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => {
            thread::park_timeout(limit);
            None
        }
    })
}

/// Waits for a call that cannot be cancelled. After a signal it ends alone, and its result is dropped.
pub fn on_thread<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::Builder::new()
        .name("gpu-lease-wait".into())
        .spawn(move || drop(sender.send(work())))?;
    let answer = repeat(py, None, move |limit| match receiver.recv_timeout(limit) {
        Err(std::sync::mpsc::RecvTimeoutError::Timeout) => None,
        answer => Some(answer.expect("the waiting thread panicked")),
    });
    Ok(answer?.expect("there is no deadline"))
}
