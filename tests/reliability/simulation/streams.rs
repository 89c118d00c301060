//! The operations that copy, fill and launch kernels, and the one that plans driver faults.

use gpu_lease::{Error, Memory, Result, Span, Stream};
use gpu_lease_sim::{Call, Fault};

use super::actor::{Actor, Held};

/// None of [`NEEDED_TO_RELEASE`](crate::audit::NEEDED_TO_RELEASE), so no leak has that excuse.
const FALLIBLE: [Call; 20] = {
    use Call::*;
    [
        Alloc,
        Free,
        HostRegister,
        HostUnregister,
        EventCreate,
        EventRecord,
        EventQuery,
        EventSynchronize,
        StreamCreate,
        StreamQuery,
        StreamSynchronize,
        StreamWaitEvent,
        StreamIsCapturing,
        Memcpy,
        Memset,
        HandleRegister,
        BufRegister,
        EventDestroy,
        Read,
        Write,
    ]
};

fn is_on_gpu(memory: &Span) -> bool {
    memory.memory() == Memory::Device
}

impl<'a> Actor<'a> {
    /// A stream that may work on all of `memories`, with its index.
    pub fn stream_for(&mut self, memories: &[&Span]) -> Option<(usize, &'a Stream)> {
        let suits = |(_, stream): &(usize, &Stream)| {
            memories.iter().all(|memory| !is_on_gpu(memory) || *memory.device() == stream.device())
        };
        let streams: Vec<_> = self.world.streams.iter().enumerate().filter(suits).collect();
        self.rng.choice(streams)
    }

    pub fn overwrite(&mut self) -> Result<()> {
        self.change_lease(|actor, held| {
            let (range, byte) = (actor.range(held.bytes.len()), actor.rng.u8(..));
            held.bytes[range.clone()].fill(byte);
            let mut part = held.as_mut().slice_mut(range)?;
            match actor.rng.u8(..4) {
                0 => part.fill(byte),
                1 => {
                    let bytes = vec![byte; part.len()];
                    part.copy_from_host(&bytes)
                }
                _ => {
                    let (_, stream) = actor.stream_for(&[&part]).unwrap();
                    part.fill_on(byte, stream)
                }
            }
        })
    }

    pub fn copy(&mut self) -> Result<()> {
        self.change_lease(|actor, to| {
            let from = actor.take_any();
            let range = actor.range(to.bytes.len().min(from.bytes.len()));
            let source = from.as_ref().slice(range.clone())?;
            let mut part = to.as_mut().slice_mut(range.clone())?;
            match actor.stream_for(&[&part, &source]) {
                Some(_) if actor.one_in(4) => part.copy_from(&source)?,
                Some((_, stream)) => part.copy_from_on(&source, stream)?,
                None => {
                    assert!(matches!(part.copy_from(&source), Err(Error::WrongDevice { .. })));
                    return Ok(());
                }
            }
            to.bytes[range.clone()].copy_from_slice(&from.bytes[range]);
            actor.held.push(from);
            Ok(())
        })
    }

    /// The user's own kernel: a copy if there is a source for one, and otherwise a fill.
    pub fn launch(&mut self) -> Result<()> {
        let is_reachable =
            |held: &Held| held.as_ref().memory() != Memory::Host && !held.bytes.is_empty();
        self.change_lease(|actor, to| {
            if !is_reachable(to) {
                return Ok(());
            }
            let (index, stream) = actor.stream_for(&[to.as_ref()]).unwrap();
            let (sim, address) = (actor.world.rig.sim(), actor.address_on(to, index)?);
            let is_source =
                |held: &Held| is_reachable(held) && *held.as_ref().device() == stream.device();
            if let Some(mut from) = actor.take(is_source).filter(|_| is_on_gpu(to.as_ref())) {
                let len = to.bytes.len().min(from.bytes.len());
                sim.copy(stream.as_raw(), address, actor.address_on(&mut from, index)?, len);
                to.bytes[..len].copy_from_slice(&from.bytes[..len]);
                actor.held.extend(actor.rng.bool().then_some(from));
            } else {
                let byte = actor.rng.u8(..);
                sim.fill(stream.as_raw(), address, to.bytes.len(), byte);
                to.bytes.fill(byte);
            }
            Ok(())
        })
    }

    fn address_on(&self, held: &mut Held, index: usize) -> Result<*mut u8> {
        let streams = &self.world.streams;
        if let Some(earlier) = held.kernels.replace(index).filter(|&earlier| earlier != index) {
            streams[index].wait(&streams[earlier].record()?)?;
        }
        held.as_ref().use_on(&streams[index])
    }

    /// Queues a fill on a stream that is gone before the lease is.
    pub fn use_passing_stream(&mut self) -> Result<()> {
        self.change_lease(|actor, held| {
            let (device, byte) = (held.as_ref().device().clone(), actor.rng.u8(..));
            held.bytes.fill(byte);
            let Some(gpu) = device.ordinal().filter(|_| actor.rng.bool()) else {
                return held.as_mut().fill_on(byte, &Stream::new(&device)?);
            };
            let sim = actor.world.rig.sim();
            let raw = sim.create_stream(gpu);
            // SAFETY: the stream is the device's, and its one handle drops before it is destroyed.
            let filled = unsafe { Stream::from_raw(&device, raw) }.and_then(|stream| {
                held.as_mut().fill_on(byte, &stream)?;
                held.as_ref().use_on(&stream).map(drop)
            });
            sim.destroy_stream(raw);
            filled
        })
    }

    pub fn hold_until(&mut self) -> Result<()> {
        // A failed event leaks the object by design, and its pool would count it as leased.
        if !self.world.is_faulty() {
            let event = self.rng.choice(&self.world.streams).unwrap().record()?;
            self.world.pools[0].hold_until(&event, self.take_any());
        }
        Ok(())
    }

    pub fn inject(&mut self) -> Result<()> {
        if self.world.rig.is_simulated() {
            let fault = if self.world.is_faulty() {
                Fault::on(self.rng.choice(FALLIBLE).unwrap())
            } else {
                Fault::on(self.rng.choice([Call::Read, Call::Write]).unwrap()).short(4096)
            };
            self.world.rig.sim().inject(fault.nth(self.rng.usize(1..4)));
        }
        Ok(())
    }
}
