//! The ways to wait for room in the budget.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::block::Blocks;
use super::store::{Store, Waiter, wake_first};
use super::supply::{Order, Rights, Supplied};
use super::watcher::Backoff;
use crate::error::{Error, Result};
use crate::sync::{self, Condvar, Mutex};

impl Store {
    /// One attempt, after a look at the events. An order that can never fit is an error.
    fn attempt(self: &Arc<Self>, order: &Order, rights: Rights) -> Supplied {
        self.refuse_impossible(order)?;
        self.watcher.poll();
        self.supply(order, rights)
    }

    fn refuse_impossible(&self, order: &Order) -> Result<()> {
        self.origin.check()?;
        let usable = self.settings.budget - self.ledger.lock().withheld;
        if order.least > usable {
            Err(Error::Exhausted(self.shortage(order.requested)))
        } else {
            Ok(())
        }
    }

    pub fn obtain_now(self: &Arc<Self>, order: &Order) -> Result<Blocks> {
        let supplied = self.attempt(order, Rights { free: false, first_in_line: false })?;
        supplied.ok_or_else(|| Error::Exhausted(self.shortage(order.requested)))
    }

    /// Waits only for memory that comes back by itself, so it cannot deadlock.
    pub fn obtain(self: &Arc<Self>, order: &Order) -> Result<Blocks> {
        self.origin.check()?;
        let mut backoff = Backoff::new();
        // Each look at what is returning comes before an attempt, so that nothing slips between.
        let mut last_attempt = false;
        loop {
            match self.attempt(order, Rights { free: true, first_in_line: false }) {
                Ok(None) if last_attempt => {
                    return Err(Error::Exhausted(self.shortage(order.requested)));
                }
                Ok(None) | Err(Error::OutOfMemory { .. }) if !last_attempt => {}
                done => return done.map(Option::unwrap_or_default),
            }
            last_attempt = !self.is_worth_waiting(order);
            if !last_attempt {
                sync::sleep(backoff.next());
            }
        }
    }

    fn is_worth_waiting(&self, order: &Order) -> bool {
        let stuck = self.watcher.is_stuck();
        let ledger = self.ledger.lock();
        let stats = self.stats(&ledger);
        let could_fit = order.least <= stats.budget - stats.leased - stats.withheld;
        ledger.abandoned > 0 || stats.pending > 0 && could_fit && !stuck
    }

    /// Waits in line without a thread of its own, so the watcher's has to poll for it.
    pub async fn obtain_async(self: &Arc<Self>, order: Order) -> Result<Blocks> {
        let mut turn = Turn::new(self, order);
        let poll = |context: &mut Context<'_>| {
            let poll = turn.poll(context.waker());
            if poll.is_pending() {
                self.watcher.poll_in_background();
            }
            poll
        };
        std::future::poll_fn(poll).await
    }

    /// Waits in line, for other holders too.
    pub fn obtain_within(self: &Arc<Self>, order: Order, limit: Duration) -> Result<Blocks> {
        let deadline = sync::now().checked_add(limit);
        let alarm = Arc::new(Alarm::default());
        let waker = Waker::from(alarm.clone());
        let mut turn = Turn::new(self, order);
        let mut backoff = Backoff::new();
        loop {
            if let Poll::Ready(blocks) = turn.poll(&waker) {
                return blocks;
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(sync::now()));
            if left == Some(Duration::ZERO) {
                return Err(Error::Timeout(self.shortage(turn.order.requested)));
            }
            let next_poll = (!self.watcher.is_idle()).then(|| backoff.next());
            alarm.sleep(left.into_iter().chain(next_poll).min());
        }
    }
}

/// An order's place in the line. Dropping it leaves the line.
pub(super) struct Turn {
    store: Arc<Store>,
    order: Order,
    ticket: Option<u64>,
}

impl Turn {
    pub fn new(store: &Arc<Store>, order: Order) -> Self {
        Self { store: store.clone(), order, ticket: None }
    }

    pub fn poll(&mut self, waker: &Waker) -> Poll<Result<Blocks>> {
        let outcome = self.advance(waker).transpose();
        if outcome.is_some() {
            self.leave();
        }
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    fn advance(&mut self, waker: &Waker) -> Supplied {
        self.store.refuse_impossible(&self.order)?;
        if self.ticket.is_none()
            && (self.order.least == 0 || self.store.ledger.lock().waiters.is_empty())
        {
            // Joining the line empties every cache, so it is worth trying without.
            if let Some(blocks) = self.attempt(false)? {
                return Ok(Some(blocks));
            }
        }
        if self.stand_in_line(waker) { self.attempt(true) } else { Ok(None) }
    }

    fn attempt(&self, first_in_line: bool) -> Supplied {
        let outcome = self.store.attempt(&self.order, Rights { free: true, first_in_line });
        if !matches!(outcome, Err(Error::OutOfMemory { .. })) {
            return outcome;
        }
        // The device is full. That may change only while some of its memory is ours.
        let ledger = self.store.ledger.lock();
        if ledger.heap.carved() > ledger.withheld { Ok(None) } else { outcome }
    }

    /// Joins the line or renews the waker, and says whether this order is first.
    fn stand_in_line(&mut self, waker: &Waker) -> bool {
        let mut waker = waker.clone();
        let mut ledger = self.store.ledger.lock();
        if let Some(ticket) = self.ticket {
            let index = ledger.waiters.partition_point(|waiter| waiter.ticket < ticket);
            // The old waker is dropped after the lock, as that may run any code.
            std::mem::swap(&mut ledger.waiters[index].waker, &mut waker);
            return index == 0;
        }
        let ticket = ledger.waiters.back().map_or(0, |last| last.ticket + 1);
        self.ticket = Some(ticket);
        ledger.waiters.push_back(Waiter { ticket, bytes: self.order.least, waker });
        // From here on every release comes to the ledger, and so wakes the first waiter.
        self.store.caches.bypass(true);
        self.store.drain(&mut ledger);
        ledger.waiters.len() == 1
    }

    fn leave(&mut self) {
        let Some(ticket) = self.ticket.take().filter(|_| !self.store.origin.is_inherited()) else {
            return;
        };
        let mut ledger = self.store.ledger.lock();
        let index = ledger.waiters.partition_point(|waiter| waiter.ticket < ticket);
        let _waiter = ledger.waiters.remove(index);
        // The pool is not closed: whoever waits holds a handle to it.
        self.store.caches.bypass(!ledger.waiters.is_empty());
        wake_first(ledger);
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Lets a thread sleep until a [`Waker`] is woken.
#[derive(Default)]
struct Alarm {
    rung: Mutex<bool>,
    changed: Condvar,
}

impl Alarm {
    fn sleep(&self, limit: Option<Duration>) {
        let mut rung = self.rung.lock();
        if !*rung {
            rung = self.changed.wait(rung, limit);
        }
        *rung = false;
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        *self.rung.lock() = true;
        self.changed.notify_one();
    }
}
