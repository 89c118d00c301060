//! What the code under test has yet to release.

use std::collections::BTreeSet;

use crate::machine::State;
use crate::runtime::Kind;

/// Counts of the objects that were made through the C functions and still exist.
///
/// Left out are objects that the test made through [`Sim`](crate::Sim), and those whose release was made to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Live {
    /// Device allocations.
    pub allocations: usize,
    /// Their total size.
    pub device_bytes: usize,
    /// Allocations of pinned host memory.
    pub host_allocations: usize,
    /// Host ranges registered with the runtime.
    pub host_registrations: usize,
    /// The total size of both kinds of pinned memory.
    pub pinned_bytes: usize,
    /// Streams, other than the default ones.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Buffers registered with the storage library.
    pub buffers: usize,
    /// Files registered with it.
    pub files: usize,
    /// Streams registered with it.
    pub registered_streams: usize,
    /// Its batches.
    pub batches: usize,
}

impl Live {
    /// Whether everything has been released.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Something that must be released, by its address or handle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Object {
    Memory(usize),
    Buffer(usize),
    StreamRegistration(usize),
    /// A stream, event, file or batch.
    Handle(usize),
}

/// The objects that the code under test is not to blame for.
pub(crate) type Excused = BTreeSet<Object>;

impl State {
    /// Notes that releasing `object` was made to fail. What must outlive it may then stay as well.
    pub fn excuse(&mut self, object: Object) {
        let needed = match object {
            Object::Buffer(base) => {
                self.region_at(base).map(|region| Object::Memory(region.range.start))
            }
            Object::StreamRegistration(stream) => Some(Object::Handle(stream)),
            Object::Memory(_) | Object::Handle(_) => None,
        };
        self.excused.insert(object);
        self.excused.extend(needed);
    }

    pub fn live(&self) -> Live {
        let created =
            self.streams.iter().filter(|(_, stream)| !stream.implicit && !stream.destroyed);
        let mut live = Live {
            streams: self.owed(created.map(|(id, _)| id), Object::Handle),
            events: self.owed(self.events.keys(), Object::Handle),
            buffers: self.owed(self.storage.buffers.keys(), Object::Buffer),
            files: self.owed(self.storage.files.keys(), Object::Handle),
            registered_streams: self.owed(self.storage.streams.keys(), Object::StreamRegistration),
            batches: self.owed(self.storage.batches.keys(), Object::Handle),
            ..Live::default()
        };
        for region in self
            .regions
            .values()
            .filter(|region| !self.excused.contains(&Object::Memory(region.range.start)))
        {
            let (count, bytes) = match region.kind {
                Kind::Device => (&mut live.allocations, &mut live.device_bytes),
                Kind::HostAllocated => (&mut live.host_allocations, &mut live.pinned_bytes),
                Kind::HostRegistered => (&mut live.host_registrations, &mut live.pinned_bytes),
            };
            *count += 1;
            *bytes += region.range.len();
        }
        live
    }

    /// Whether resetting this GPU's context would take memory or events from under their owner.
    pub fn owes_anything_on(&self, gpu: usize) -> bool {
        let regions =
            self.regions.iter().filter(|(_, region)| region.gpu == gpu).map(|(start, _)| start);
        let events = self.events.iter().filter(|(_, event)| event.gpu == gpu).map(|(id, _)| id);
        self.owed(regions, Object::Memory) + self.owed(events, Object::Handle) > 0
    }

    fn owed<'a>(
        &self,
        keys: impl Iterator<Item = &'a usize>,
        object: fn(usize) -> Object,
    ) -> usize {
        keys.filter(|&&key| !self.excused.contains(&object(key))).count()
    }
}
