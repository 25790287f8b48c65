//! Setting the sandbox's time of day, at once or as an NTP client does. The host's is never touched.

use super::{Clock, SECOND, Setting, Timer, Timespec, Timeval};
use crate::prelude::*;
use crate::sched::WaitQueue;

const DAY: u64 = 86_400 * SECOND;
/// Leaves room for centuries more before the nanoseconds overflow.
const LATEST: u64 = i64::MAX as u64 - 30 * 365 * DAY;
/// How fast an offset is worked off, in nanoseconds a second.
const SLEW_RATE: i64 = 500_000;
/// In microseconds.
const USUAL_TICK: i64 = 10_000;
/// 500 parts per million, with 16 bits after the point.
const MAX_FREQUENCY: i64 = 500 << 16;

bitflags::bitflags! {
    /// The `ADJ_` bits.
    #[derive(Clone, Copy)]
    struct Modes: u32 {
        const OFFSET = 1;
        const FREQUENCY = 1 << 1;
        const MAX_ERROR = 1 << 2;
        const ESTIMATED_ERROR = 1 << 3;
        const STATUS = 1 << 4;
        const TIME_CONSTANT = 1 << 5;
        const STEP = 1 << 8;
        const MICROSECONDS = 1 << 12;
        const NANOSECONDS = 1 << 13;
        const TICK = 1 << 14;
        const AS_ADJTIME = 1 << 15;
        /// The whole of a request that only asks what `adjtime` has left to do.
        const READ_ADJTIME = Self::AS_ADJTIME.bits() | Self::NANOSECONDS.bits() | Self::OFFSET.bits();
    }
}

// The `STA_` bits.
const FOLLOWS_OFFSETS: u32 = 1;
const INSERTS_LEAP: u32 = 1 << 4;
const DELETES_LEAP: u32 = 1 << 5;
const UNSYNCHRONISED: u32 = 1 << 6;
const SETTABLE: u32 = 0xff;
const IN_NANOSECONDS: u32 = 1 << 13;

/// `struct timex`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Adjustment {
    modes: u32,
    _padding: u32,
    offset: i64,
    frequency: i64,
    max_error: i64,
    estimated_error: i64,
    status: u32,
    _more_padding: u32,
    time_constant: i64,
    precision: i64,
    tolerance: i64,
    time: Timespec,
    tick: i64,
    _pulse_per_second: [u64; 14],
}

/// What is made only once a program asks.
struct Discipline {
    settings: Cell<Adjustment>,
    /// The sign of the offset that is being worked off, and when it will have been.
    slew: Cell<i64>,
    slew_end: Rc<Timer>,
    leap: Rc<Timer>,
}

frame::global! {
    /// Notified when the time of day is set.
    pub static STEPS: WaitQueue = WaitQueue::default();
    static DISCIPLINE: Discipline = Discipline::new();
}

/// Makes the time of day this many nanoseconds after 1970.
pub fn set_time_of_day(time: u64) -> Result {
    ensure((frame::clock::monotonic()..LATEST).contains(&time), EINVAL)?;
    frame::clock::step(time.wrapping_sub(frame::clock::realtime()) as i64);
    STEPS.wake();
    Ok(())
}

impl Adjustment {
    pub fn changes_anything(&self) -> bool {
        self.modes != 0 && self.modes != Modes::READ_ADJTIME.bits()
    }

    /// As `adjtimex`: makes the changes, takes the settings that then hold, and returns the clock's state.
    pub fn apply(&mut self) -> Result<u32> {
        let (modes, left) = (Modes::from_bits_retain(self.modes), DISCIPLINE.offset_left());
        if !modes.contains(Modes::AS_ADJTIME) {
            DISCIPLINE.change(self, modes)?;
        } else if self.changes_anything() {
            DISCIPLINE.slew(self.offset.saturating_mul(1000))?;
        }
        let settings = DISCIPLINE.settings.get();
        let unit = if settings.status & IN_NANOSECONDS != 0 { 1 } else { 1000 };
        let now = Timespec::now();
        let time = Timespec { fraction: now.fraction / unit, ..now };
        let offset = if modes.contains(Modes::AS_ADJTIME) {
            left / 1000
        } else {
            DISCIPLINE.offset_left() / unit
        };
        *self = Self { modes: self.modes, offset, time, ..settings };
        // The `TIME_` values.
        let states = [(UNSYNCHRONISED, 5), (INSERTS_LEAP, 1), (DELETES_LEAP, 2)];
        Ok(states.into_iter().find(|(bit, _)| settings.status & bit != 0).map_or(0, |it| it.1))
    }
}

impl Discipline {
    fn new() -> Self {
        let settings = Adjustment {
            time_constant: 2,
            precision: 1,
            tolerance: MAX_FREQUENCY,
            tick: USUAL_TICK,
            ..Adjustment::default()
        };
        Self {
            settings: Cell::new(settings),
            slew: Cell::new(0),
            slew_end: Timer::new(Clock::Monotonic, |_| DISCIPLINE.set_rate(0)),
            leap: Timer::new(Clock::Realtime, |_| DISCIPLINE.leap()),
        }
    }

    fn change(&self, asked: &Adjustment, modes: Modes) -> Result {
        let has = |mode| modes.contains(mode);
        ensure(
            !has(Modes::TICK) || asked.tick.abs_diff(USUAL_TICK) <= USUAL_TICK as u64 / 10,
            EINVAL,
        )?;
        if has(Modes::STEP) {
            let Timespec { seconds, fraction } = asked.time;
            let (fine, coarse) = (asked.time, Timeval { seconds, fraction });
            ensure(
                if has(Modes::NANOSECONDS) { fine.is_normal() } else { coarse.is_normal() },
                EINVAL,
            )?;
            let step = match has(Modes::NANOSECONDS) {
                true => fine.to_signed_nanoseconds(),
                false => coarse.to_signed_nanoseconds(),
            };
            set_time_of_day(frame::clock::realtime().saturating_add_signed(step))?;
        }
        let mut new = self.settings.get();
        for (mode, field, value) in [
            (
                Modes::FREQUENCY,
                &mut new.frequency,
                asked.frequency.clamp(-MAX_FREQUENCY, MAX_FREQUENCY),
            ),
            (Modes::MAX_ERROR, &mut new.max_error, asked.max_error),
            (Modes::ESTIMATED_ERROR, &mut new.estimated_error, asked.estimated_error),
            (Modes::TIME_CONSTANT, &mut new.time_constant, asked.time_constant.clamp(0, 10)),
            (Modes::TICK, &mut new.tick, asked.tick),
        ] {
            *field = if has(mode) { value } else { *field };
        }
        if has(Modes::STATUS) {
            new.status = new.status & !SETTABLE | asked.status & SETTABLE;
            let leaps = new.status & (INSERTS_LEAP | DELETES_LEAP) != 0;
            let midnight = (frame::clock::realtime() + SECOND).next_multiple_of(DAY);
            self.leap.set(once(if leaps { midnight } else { 0 }), true)?;
        }
        if has(Modes::NANOSECONDS) != has(Modes::MICROSECONDS) {
            new.status =
                new.status & SETTABLE | if has(Modes::NANOSECONDS) { IN_NANOSECONDS } else { 0 };
        }
        self.settings.set(new);
        if has(Modes::OFFSET) && new.status & FOLLOWS_OFFSETS != 0 {
            let unit = if new.status & IN_NANOSECONDS != 0 { 1 } else { 1000 };
            let half_a_second = SECOND as i64 / 2;
            self.slew(asked.offset.saturating_mul(unit).clamp(-half_a_second, half_a_second))?;
        } else if has(Modes::FREQUENCY) || has(Modes::TICK) {
            self.set_rate(self.slew.get());
        }
        Ok(())
    }

    /// Has the clocks gain `offset` nanoseconds, little by little.
    fn slew(&self, offset: i64) -> Result {
        let span = offset.unsigned_abs().saturating_mul(SECOND / SLEW_RATE as u64);
        self.slew_end.set(once(span), false).map(|_| self.set_rate(offset.signum()))
    }

    fn offset_left(&self) -> i64 {
        let span = self.slew_end.setting::<1>().value.to_signed_nanoseconds();
        self.slew.get() * (span / (SECOND as i64 / SLEW_RATE))
    }

    fn set_rate(&self, slew: i64) {
        self.slew.set(slew);
        let Adjustment { tick, frequency, .. } = self.settings.get();
        let by_tick = (tick - USUAL_TICK) * (SECOND as i64 / USUAL_TICK);
        frame::clock::set_skew(by_tick + ((frequency * 1000) >> 16) + slew * SLEW_RATE);
    }

    fn leap(&self) {
        let is_inserted = self.settings.get().status & INSERTS_LEAP != 0;
        frame::clock::step(if is_inserted { -(SECOND as i64) } else { SECOND as i64 });
        STEPS.wake();
    }
}

fn once(time: u64) -> Setting<1> {
    Setting { value: Timespec::from_nanoseconds(time), ..Setting::default() }
}
