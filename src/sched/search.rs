//! The scheduler's slow path, on the system stack: finding work on other Ps.

use core::mem::ManuallyDrop;
use core::ptr::NonNull;
use core::time::Duration;

use super::attention::PACK;
use super::g::{G, GPtr};
use super::m::{M, count};
use super::p::{Held, P, gomaxprocs};
use super::priority::Priority;
use super::wake::{self, IDLE};
use super::{alarm, blocking, clock, housekeeping, lifecycle, observe, pick, preempt, rest};
use crate::arch::local::{self, TaskHead};
use crate::arch::{interrupts, switch};
use crate::cpu::{Guard, relax};

const STEAL_PASSES: usize = 4;

/// How long a core goes on searching while another holds a P. Meanwhile that one sends it no
/// interrupt, which would cost more than a hand-off does.
const LINGER: Duration = Duration::from_micros(20);

/// How long a P is given to switch to its own run-next before that may be stolen.
const GRACE: Duration = Duration::from_micros(5);

/// Turns this core over to running goroutines.
///
/// # Safety
/// The core is online and on its system stack, and nothing there is needed any more.
pub unsafe fn begin() -> ! {
    // SAFETY: a core's task is its own G0 until it has run a goroutine.
    unsafe { gobare_schedule(local::task()) }
}

/// # Safety
/// Runs masked, on the system stack, as the holder of `task`.
#[unsafe(no_mangle)]
unsafe extern "C" fn gobare_schedule(task: *const TaskHead) -> ! {
    // SAFETY: a task is the head of a descriptor. G0 is static and guarded for ever.
    let (chosen, guard) = unsafe {
        let chosen = GPtr(NonNull::new_unchecked(task.cast_mut().cast()));
        local::set_task(M::of(crate::cpu::core_index()).g0().task());
        (chosen, ManuallyDrop::new(Guard::adopt()))
    };
    let guard = &guard.proof().guard();
    let m = M::current(guard);
    preempt::unmark(guard);
    m.warm_stacks.destroy_abandoned();
    if m.attention.has(PACK) {
        housekeeping::pack_parked(guard);
    }
    let g = if chosen.is_stand_in() {
        let g = find(guard);
        m.usage.charge(m.g0());
        observe::started(guard, g);
        lifecycle::set_up(guard, g)
    } else {
        chosen
    };
    // SAFETY: this core is the holder of `g`, which has been set up.
    unsafe { switch::resume(g.task(), g.own_stack().claim()) }
}

fn find(guard: &Guard) -> GPtr {
    blocking::core_returns(guard);
    let mut spinning = false;
    loop {
        let at_hand = pick::carefully(guard, Priority::Normal, false);
        if let Some(g) = at_hand.or_else(|| spin(guard, &mut spinning)) {
            if spinning {
                IDLE.with(guard, |idle| idle.spinning -= 1);
                wake::for_waiting_work(guard);
            }
            return g;
        }
        spinning = rest::until_granted(guard, spinning);
    }
}

fn spin(guard: &Guard, spinning: &mut bool) -> Option<GPtr> {
    let mut until = None;
    for pass in (1..).take_while(|&pass| pass <= STEAL_PASSES || lingers(guard, &mut until)) {
        let held = Held::current(guard).filter(|_| gomaxprocs() > 1)?;
        if !*spinning {
            *spinning = true;
            IDLE.with(guard, |idle| idle.spinning += 1);
        }
        let (before, after) = P::all().split_at(held.m.random_below(P::all().len()));
        let mut victims = after
            .iter()
            .chain(before)
            .filter(|victim| victim.index != held.p.index);
        let found = victims
            .find_map(|victim| steal(held, victim, pass >= STEAL_PASSES))
            .or_else(|| pick::carefully(guard, Priority::Normal, false));
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Whether to make another pass, before the end of a [`LINGER`] that the first call starts.
fn lingers(guard: &Guard, until: &mut Option<u64>) -> bool {
    if P::all().iter().filter_map(P::holder).count() < 2 {
        return false;
    }
    let until = *until.get_or_insert_with(|| {
        alarm::end_slack(guard);
        alarm::rearm(guard);
        clock::after(LINGER)
    });
    relax();
    clock::now() < until && !interrupts::is_pending()
}

fn steal(held: Held, victim: &P, even_next: bool) -> Option<GPtr> {
    let (g, stolen) = if let Some(g) = victim.due.pop(held.guard) {
        (g, 1)
    } else if let stolen @ 1.. = held.queue().steal_half(&victim.queue) {
        (held.pop()?, stolen)
    } else if even_next {
        (
            GPtr(neglected_next(victim).filter(|&next| victim.queue.steal_next(next))?),
            1,
        )
    } else {
        return None;
    };
    count(&held.m.usage.steals, 1);
    observe::stole(held.guard, victim, stolen);
    Some(g)
}

/// The run-next of `p`, if `p` shows no sign of switching to it.
pub(super) fn neglected_next(p: &P) -> Option<NonNull<G>> {
    let next = p.queue.peek_next()?;
    let (switches, patience) = (p.switches(), clock::after(GRACE));
    while clock::now() < patience && p.switches() == switches {
        relax();
    }
    (p.switches() == switches).then_some(next)
}
