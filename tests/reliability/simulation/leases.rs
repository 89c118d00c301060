//! The operations on pools, leases and views.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use gpu_lease::{Error, Lease, Memory, Pool, Result};

use super::actor::{Actor, Held, Holder};
use crate::support::{PAGE, assert_accounts, poll_once};

/// The model does not know what other threads hold, so a refusal may always be right.
fn unless_refused<T: Default>(result: Result<T>) -> Result<T> {
    match result {
        Err(Error::Exhausted(_) | Error::Timeout(_)) => Ok(T::default()),
        result => result,
    }
}

impl<'a> Actor<'a> {
    fn pool(&mut self) -> &'a Pool {
        self.rng.choice(&self.world.pools).unwrap()
    }

    fn patience(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..3000))
    }

    pub fn lease(&mut self) -> Result<()> {
        let (pool, len, kind) = (self.pool(), self.size(), self.rng.u8(..7));
        let lease = match kind {
            0 => pool.lease_zeroed(len).map(Some),
            1 => pool.try_lease(len).map(Some),
            2 => pool.lease_timeout(len, self.patience()).map(Some),
            3 => match poll_once(pin!(pool.lease_async(len))) {
                Poll::Ready(lease) => lease.map(Some),
                Poll::Pending => Ok(None),
            },
            _ => pool.lease(len).map(Some),
        };
        let Some(lease) = unless_refused(lease)? else { return Ok(()) };
        if kind == 0 {
            self.world.assert_shows(&lease, &vec![0; len]);
        }
        self.adopt(lease, len, PAGE)
    }

    pub fn lease_several(&mut self) -> Result<()> {
        let sizes: Vec<_> = (0..self.rng.u8(1..5)).map(|_| self.size()).collect();
        let (leases, alignment) = match (self.pool(), self.rng.bool()) {
            (pool, true) => (pool.lease_many(&sizes, self.patience()), PAGE),
            (pool, false) => (pool.lease_packed(&sizes), 256),
        };
        let leases = unless_refused(leases)?;
        assert!(leases.is_empty() || leases.len() == sizes.len());
        leases.into_iter().zip(sizes).try_for_each(|(lease, len)| self.adopt(lease, len, alignment))
    }

    /// Writes to a new lease at once, which shows up any work that its last holder left running.
    fn adopt(&mut self, mut lease: Lease, len: usize, alignment: usize) -> Result<()> {
        assert_eq!((lease.len(), lease.as_ptr() as usize % alignment), (len, 0));
        let bytes = self.fresh_bytes(len);
        lease.copy_from_host(&bytes).map(|()| self.held.push(Held::new(lease, bytes)))
    }

    pub fn release(&mut self) -> Result<()> {
        let held = self.take_any();
        if self.one_in(3) { self.world.verify(&held) } else { Ok(()) }
    }

    pub fn release_all(&mut self) -> Result<()> {
        Lease::release_all(self.held.drain(..).filter_map(|held| match held.holder {
            Holder::Lease(lease) => Some(lease),
            Holder::View(_) => None,
        }));
        Ok(())
    }

    pub fn split(&mut self) -> Result<()> {
        self.change_lease(|actor, head| {
            let Holder::Lease(lease) = &mut head.holder else { unreachable!() };
            let at = actor.rng.usize(..=lease.len());
            let tail = Held::new(lease.split_off(at)?, head.bytes.split_off(at));
            actor.held.push(Held { kernels: head.kernels, ..tail });
            Ok(())
        })
    }

    /// Leaves two views of some memory.
    pub fn share(&mut self) -> Result<()> {
        let Held { holder, bytes, kernels } = self.take_any();
        let view = match holder {
            Holder::Lease(lease) => lease.freeze(),
            Holder::View(view) => view,
        };
        let range = self.range(bytes.len());
        let part = Holder::View(view.slice(range.clone())?);
        self.held.push(Held { holder: part, bytes: bytes[range].to_vec(), kernels });
        self.held.push(Held { holder: Holder::View(view), bytes, kernels });
        Ok(())
    }

    pub fn exchange(&mut self) -> Result<()> {
        let (held, mut mailbox) = (self.take_any(), self.world.mailbox.lock().unwrap());
        self.held.extend(mailbox.pop());
        mailbox.push(held);
        Ok(())
    }

    pub fn check(&mut self) -> Result<()> {
        let held = self.take_any();
        let range = self.range(held.bytes.len());
        let (part, expected) = (held.as_ref().slice(range.clone())?, &held.bytes[range]);
        match self.rng.u8(..3) {
            0 if part.memory() != Memory::Device => self.world.compare(part.as_slice()?, expected),
            1 => part.synchronize().map(|()| self.world.assert_shows(&part, expected))?,
            _ => self.world.compare(&part.to_vec()?, expected),
        }
        self.held.push(held);
        Ok(())
    }

    pub fn tend_pool(&mut self) -> Result<()> {
        let pool = self.pool();
        match self.rng.u8(..3) {
            0 => pool.trim(),
            1 => unless_refused(pool.reserve(self.size(), self.rng.usize(..4)))?,
            _ => {}
        }
        assert_accounts(pool);
        Ok(())
    }
}
