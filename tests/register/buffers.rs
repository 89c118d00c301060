//! Registered memory, the library's own and other people's.

use std::ptr;

use gpu_lease::alloc::Region;
use gpu_lease::register::{Buffer, Refused, code};
use gpu_lease::{Error, Memory};
use gpu_lease_sim::{Call, Fault, HipFile};

use crate::machine::{Machine, code_of};
use crate::support::PAGE;

fn borrow(machine: &Machine, address: *mut u8, len: usize) -> gpu_lease::Result<Region> {
    // SAFETY: the address is null, or of memory that lives as long as the simulator.
    unsafe { Region::from_raw_parts(&machine.device, Memory::Device, address, len, ()) }
}

#[test]
fn someone_elses_memory_is_registered_for_a_scope_and_never_freed() {
    for machine in Machine::all() {
        let address = machine.sim.allocate(1, PAGE).cast();
        let register = || Buffer::register(borrow(&machine, address, PAGE).unwrap(), 0);
        let buffer = register().unwrap();
        assert!(buffer.is_registered());
        assert_eq!(code_of(&register().unwrap_err().into()), Some(code::MEMORY_ALREADY_REGISTERED));
        drop(buffer);
        assert_eq!(machine.sim.live().buffers, 0);
        assert_eq!(register().unwrap().deregister().unwrap().as_ptr(), address);
        assert!(machine.sim.is_allocated(address));
    }
}

#[test]
fn null_never_reaches_the_vendor() {
    for machine in Machine::all() {
        assert!(matches!(borrow(&machine, ptr::null_mut(), PAGE), Err(Error::Invalid(_))));
        let empty = borrow(&machine, ptr::null_mut(), 0).unwrap();
        assert!(matches!(Buffer::register(empty, 0).unwrap_err().error, Error::Invalid(_)));
        assert_eq!(machine.sim.count(Call::BufRegister), 0);
    }
}

#[test]
fn a_refused_registration_hands_the_memory_back() {
    for machine in Machine::all() {
        machine.sim.inject(Fault::on(Call::BufRegister).code(code::GPU_MEMORY_PINNING_FAILED));
        let Refused { region, error } =
            Buffer::register(machine.region(Memory::Device, PAGE), 0).unwrap_err();
        assert_eq!(code_of(&error), Some(code::GPU_MEMORY_PINNING_FAILED));
        let mut buffer = Buffer::unregistered(region);
        assert!(!buffer.is_registered());
        assert_eq!(machine.file(PAGE).0.read_at(&mut buffer, 0..PAGE, 0).unwrap(), PAGE);
    }
}

#[test]
fn old_hipfile_refuses_pinned_memory() {
    let register =
        |machine: &Machine| Buffer::register(machine.region(Memory::Pinned, PAGE), 0).map(drop);
    let old = Machine::hipfile(HipFile::V0_4);
    assert_eq!(code_of(&register(&old).unwrap_err().error), Some(code::GPU_MEMORY_TYPE_INVALID));
    Machine::recent().for_each(|machine| register(&machine).unwrap());
}

#[test]
fn memory_that_cannot_be_deregistered_is_never_freed() {
    for machine in Machine::all() {
        let (explicit, dropped) = (machine.buffer(PAGE), machine.buffer(PAGE));
        machine.sim.inject(Fault::on(Call::BufDeregister).onwards());
        assert_eq!(code_of(&explicit.deregister().unwrap_err()), Some(code::INTERNAL_ERROR));
        drop(dropped);
        assert_eq!(machine.sim.count(Call::Free), 0);
    }
}
