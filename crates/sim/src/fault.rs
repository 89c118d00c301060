//! Calls that fail, come back short or stall on request.

use crate::live::Object;
use crate::machine::Driver;
use crate::{Call, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// Fail in the way that is most usual for the call.
    Fail,
    Code(i32),
    Errno(i32),
    Short(usize),
    Stall,
}

/// A plan for [`Sim::inject`](crate::Sim::inject). Unless changed, the next matching call fails once.
///
/// It then gives a typical error: 2 for an allocation, 999 for other runtime calls, `EIO` for a storage read or
/// write, and 5030 for other storage calls. A call that fails has no effect.
///
/// ```
/// use gpu_lease_sim::{Call, Fault};
///
/// let third_registration = Fault::on(Call::BufRegister).nth(3).code(5036);
/// let short_reads = Fault::on(Call::Read).onwards().short(4096);
/// let one_step_of_a_sweep = Fault::any().nth(17);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Fault {
    call: Option<Call>,
    skip: usize,
    onwards: bool,
    effect: Effect,
}

impl Fault {
    /// Hits one kind of call.
    pub fn on(call: Call) -> Self {
        Self { call: Some(call), ..Self::any() }
    }

    /// Hits any call that can report a failure, except those that restore thread state: `SetDevice`, `PopContext`,
    /// `ExchangeCaptureMode` and `LastError`.
    pub fn any() -> Self {
        Self { call: None, skip: 0, onwards: false, effect: Effect::Fail }
    }

    /// Hits the `n`th matching call after the injection.
    ///
    /// # Panics
    ///
    /// If `n` is 0: the next call is number 1.
    pub fn nth(self, n: usize) -> Self {
        Self { skip: n.checked_sub(1).expect("calls are counted from 1"), ..self }
    }

    /// Hits every later matching call too.
    pub fn onwards(self) -> Self {
        Self { onwards: true, ..self }
    }

    /// Fails with this positive code, a runtime's or a storage library's, reported as the vendor would.
    pub fn code(self, code: i32) -> Self {
        Self { effect: Effect::Code(code), ..self }
    }

    /// Fails a storage read or write with -1 and this errno. Other calls give their typical error.
    pub fn errno(self, errno: i32) -> Self {
        Self { effect: Effect::Errno(errno), ..self }
    }

    /// Lets a storage read or write move at most this many bytes. Other calls succeed.
    pub fn short(self, bytes: usize) -> Self {
        Self { effect: Effect::Short(bytes), ..self }
    }

    /// Blocks the call until [`Sim::release_stalls`](crate::Sim::release_stalls). A storage read or write holds its
    /// memory and file meanwhile.
    pub fn stall(self) -> Self {
        Self { effect: Effect::Stall, ..self }
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    pub planned: Vec<Fault>,
    pub fired: usize,
    pub stalled: usize,
    releases: usize,
}

impl Faults {
    /// Every plan counts the call; of those that are due, the oldest decides.
    fn draw(&mut self, call: Call) -> Option<Effect> {
        let mut effect = None;
        self.planned.retain_mut(|fault| {
            if !fault.call.map_or(call.is_fallible(), |wanted| wanted == call) {
                return true;
            }
            if fault.skip > 0 {
                fault.skip -= 1;
                return true;
            }
            effect.get_or_insert(fault.effect);
            fault.onwards
        });
        self.fired += usize::from(effect.is_some());
        effect
    }
}

impl Driver<'_> {
    /// Counts a call, and says what should go wrong with it.
    pub(crate) fn begin(&mut self, call: Call) -> Option<Effect> {
        self.call = Some(call);
        *self.counts.entry(call).or_default() += 1;
        if self.thread().in_host_function {
            self.violate(Rule::Undefined, "a host function called the GPU runtime");
            // Going on could wait for the very stream that the function blocks.
            return Some(Effect::Fail);
        }
        self.faults.draw(call)
    }

    /// Begins a call other than a storage read or write. `typical` is its error when the fault names none.
    pub(crate) fn admit(
        &mut self,
        call: Call,
        typical: i32,
        releases: Option<Object>,
    ) -> Result<(), i32> {
        let code = match self.begin(call) {
            Some(Effect::Code(code)) => code,
            Some(Effect::Fail | Effect::Errno(_)) => typical,
            Some(Effect::Stall) => {
                self.stall();
                return Ok(());
            }
            Some(Effect::Short(_)) | None => return Ok(()),
        };
        if let Some(object) = releases {
            self.excuse(object);
        }
        Err(code)
    }

    pub(crate) fn stall(&mut self) {
        let releases = self.faults.releases;
        self.faults.stalled += 1;
        self.notify();
        self.wait_until(|state| state.faults.releases != releases);
    }

    pub(crate) fn release_stalls(&mut self) {
        self.faults.planned.retain(|fault| fault.effect != Effect::Stall);
        self.faults.stalled = 0;
        self.faults.releases += 1;
        self.notify();
    }
}
