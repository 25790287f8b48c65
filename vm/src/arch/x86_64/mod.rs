//! x86-64.

mod cpuid;
mod raw;
mod state;
mod stub;
mod tables;
mod vcpu;

pub use self::cpuid::Features;
pub use self::raw::{Selectors, compare_page};
pub use self::state::{STATE_VERSION, State};
pub use self::stub::Stub;
pub use self::tables::write_first_tables;
pub use self::vcpu::{
    CAPABILITIES, FURTHER_CPU_REQUESTS, LOAD_REQUESTS, RUN_REQUESTS, START_REQUESTS,
    TRACK_REQUESTS, describe_exit, expose_triple_faults, has_interrupt_handler,
    instruction_pointer, interrupt, is_halted, make_disposable, restrict_vm, spare_other_slots,
    ticks_per_millisecond,
};
