//! What must hold when a run is over: the accounts add up, and nothing has leaked.

use std::fs;

use gpu_lease::{Device, Engine, Memory, Pool, Span};
use gpu_lease_sim::Call;

use crate::support::{PAGE, Rig, assert_accounts, eventually, settled};

/// Nothing can be released on a GPU that cannot be made current, and memory that cannot be
/// deregistered has to stay, along with its GPU's spare events and streams.
pub const NEEDED_TO_RELEASE: [Call; 3] = [Call::GetDevice, Call::PushContext, Call::BufDeregister];

/// What the process has open.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Census {
    pub descriptors: usize,
    /// Without the simulator's, and those that only sleep until an engine's idle time is up.
    pub threads: usize,
}

/// The thread that gives an engine's idle memory back, and ends once it has.
pub const SWEEPER: &str = "gpu-lease-idle";

pub fn thread_names() -> impl Iterator<Item = String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.map(|name| name.trim().into())
}

impl Census {
    pub fn take() -> Self {
        let counts = |name: &String| !name.starts_with("sim-") && name != SWEEPER;
        let threads = thread_names().filter(counts).count();
        Self { descriptors: fs::read_dir("/proc/self/fd").unwrap().count(), threads }
    }
}

/// The bytes as they are now. Unlike `to_vec`, it does not wait for work that a call left behind.
pub fn peek(rig: &Rig, memory: &Span) -> Vec<u8> {
    if memory.memory() == Memory::Device && !memory.is_empty() {
        return rig.sim().read(memory.as_ptr(), memory.len());
    }
    // SAFETY: the range is borrowed host memory, or empty. Callers have seen its writers end.
    unsafe { std::slice::from_raw_parts(memory.as_ptr(), memory.len()) }.to_vec()
}

/// Drops the pools and the rig, and says what is left that no withheld block accounts for.
/// `before` is from before the rig was made.
pub fn leaks(mut rig: Rig, pools: Vec<Pool>, before: Census) -> Option<String> {
    let (mut device_segments, mut pinned_segments) = (0, 0);
    for pool in pools {
        settled(&pool);
        pool.trim();
        let stats = assert_accounts(&pool);
        assert!(stats.segments * PAGE <= stats.withheld, "{stats:?}");
        match pool.memory() {
            Memory::Device => device_segments += stats.segments,
            _ => pinned_segments += stats.segments,
        }
    }
    let staging_is_withheld = rig.engine.withheld_bytes() > 0;
    (rig.engine, rig.device) = (Engine::builder().build().unwrap(), Device::host());
    eventually("the library's threads end", || Census::take().threads <= before.threads);

    if rig.is_simulated() {
        let live = rig.sim().live();
        rig.sim().allow_leaks();
        // A withheld block keeps its segment, and through that the GPU's spare events and streams.
        let is_withheld = staging_is_withheld || device_segments + pinned_segments > 0;
        let explained = is_withheld
            && live.allocations.max(live.buffers) <= device_segments
            && (staging_is_withheld || live.host_registrations <= pinned_segments)
            && live.files == 0;
        if !live.is_empty() && !explained {
            return Some(format!("{live:?}"));
        }
    }
    drop(rig);
    let after = Census::take();
    (after.descriptors > before.descriptors).then(|| format!("{before:?} became {after:?}"))
}
