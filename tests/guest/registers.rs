//! A goroutine finds its registers as it left them, wherever it resumes.

use alloc::vec::Vec;
use core::{
    arch::asm,
    array,
    hint::black_box,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
};

use gobare::{Builder, chan, irq::Trigger, runtime, time::sleep, yield_now};

use crate::interrupts::spare;
use crate::support::{Rng, in_parallel, rounds, us};

/// The registers that preemption must preserve, which are more than a call does.
#[derive(Clone, Debug, PartialEq)]
#[repr(C)]
struct Registers {
    /// v0 to v31.
    vector: [u128; 32],
    /// x2 to x28, then x30.
    general: [u64; 28],
    fpcr: u64,
    fpsr: u64,
    nzcv: u64,
}

impl Registers {
    fn random(rng: &mut Rng) -> Self {
        Self {
            vector: array::from_fn(|_| u128::from(rng.word()) << 64 | u128::from(rng.word())),
            general: array::from_fn(|_| rng.word()),
            // The rounding mode, flush-to-zero and default NaN.
            fpcr: rng.word() & 0x03c0_0000,
            // The cumulative exception and saturation flags.
            fpsr: rng.word() & 0x0800_009f,
            nzcv: rng.word() & 0xf000_0000,
        }
    }

    /// Loads the registers, counts `steps` down, and stores what they then hold.
    fn hold(&mut self, steps: usize) {
        // SAFETY: x0 points at a whole `Registers`. x19 and FPCR are put back, and every other
        // register that changes is declared.
        unsafe {
            asm!(
                "mrs x2, fpcr",
                "stp x2, x19, [sp, #-16]!",
                "ldr x2, [x0, #{fpcr}]", "msr fpcr, x2",
                "ldr x2, [x0, #{fpsr}]", "msr fpsr, x2",
                "ldr x2, [x0, #{nzcv}]", "msr nzcv, x2",
                ".macro each_register op",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                "\\op q\\n, [x0, #16 * \\n]",
                ".endr",
                ".irp n,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28",
                "\\op x\\n, [x0, #{general} + 8 * (\\n - 2)]",
                ".endr",
                "\\op x30, [x0, #{general} + 8 * 27]",
                ".endm",
                "each_register ldr",
                "2: sub x1, x1, #1",
                "cbnz x1, 2b",
                "each_register str",
                ".purgem each_register",
                "mrs x2, fpcr", "str x2, [x0, #{fpcr}]",
                "mrs x2, fpsr", "str x2, [x0, #{fpsr}]",
                "mrs x2, nzcv", "str x2, [x0, #{nzcv}]",
                "ldp x2, x19, [sp], #16",
                "msr fpcr, x2",
                general = const core::mem::offset_of!(Self, general),
                fpcr = const core::mem::offset_of!(Self, fpcr),
                fpsr = const core::mem::offset_of!(Self, fpsr),
                nzcv = const core::mem::offset_of!(Self, nzcv),
                in("x0") &raw mut *self,
                inout("x1") steps => _,
                out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _,
                out("x25") _, out("x26") _, out("x27") _, out("x28") _,
                clobber_abi("C"),
            );
        }
    }
}

/// Checks that random values in every register outlast a loop of `steps`, which is not zero.
pub fn hold_a_pattern(rng: &mut Rng, steps: usize) {
    let pattern = Registers::random(rng);
    let mut held = pattern.clone();
    held.hold(steps);
    assert_eq!(held, pattern);
}

/// Has eight goroutines hold patterns in every register until enough preemptions, and on several
/// cores enough migrations, have happened.
pub fn hold_patterns_through(preemptions: u64) {
    let migrations = AtomicUsize::new(0);
    let wanted_migrations = if runtime::gomaxprocs() > 1 { 4 } else { 0 };
    in_parallel(8, |id| {
        let mut rng = Rng::new(id as u64);
        while runtime::sched_stats().preemptions < preemptions
            || migrations.load(SeqCst) < wanted_migrations
        {
            let core = runtime::core_id();
            hold_a_pattern(&mut rng, 1_000_000);
            migrations.fetch_add(usize::from(runtime::core_id() != core), SeqCst);
        }
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn preemption_and_migration_keep_every_register() {
    hold_patterns_through(30);
}

#[gobare::test(cores = [1, 4], boot_args = "gobare.slice_us=200 gobare.pack=always")]
fn constant_preemption_keeps_every_register() {
    hold_patterns_through(1_000);
}

#[gobare::test(cores = 2)]
fn a_handler_that_uses_the_registers_gives_them_back() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let mut rng = Rng::new(1);
    let handler = spare(Trigger::Edge).attach(move || {
        // Leaves its own pattern in all that a call may change.
        hold_a_pattern(&mut rng, 1);
        RUNS.fetch_add(1, SeqCst);
    });
    handler.aim_at(1).unwrap();
    let holder = Builder::new().core(1).go(|| {
        let mut rng = Rng::new(2);
        while RUNS.load(SeqCst) < 100 {
            hold_a_pattern(&mut rng, 1_000_000);
        }
    });
    let raiser = Builder::new().core(0).go(move || {
        while RUNS.load(SeqCst) < 100 {
            handler.raise();
            sleep(us(100));
        }
    });
    raiser.unwrap().join();
    holder.unwrap().join();
}

#[gobare::test(cores = 1, boot_args = "gobare.slice_us=200")]
fn a_preempted_goroutine_does_not_lend_its_rounding_mode() {
    let stop = AtomicUsize::new(0);
    in_parallel(3, |id| {
        if id == 0 {
            for _ in 0..200 {
                // Rounding down or towards zero gives the double just below.
                assert_eq!(black_box(1.0_f64) / black_box(10.0), 0.1);
                yield_now();
            }
            stop.store(1, SeqCst);
        }
        let mut registers = Registers::random(&mut Rng::new(0));
        registers.fpcr = 0x00c0_0000;
        while stop.load(SeqCst) == 0 {
            registers.hold(100_000);
        }
    });
}

#[gobare::test(cores = [1, 2, 4])]
fn locals_survive_every_way_of_switching() {
    rounds(100).for_each(|round| pass_tokens_round_a_ring(round as u64));
}

fn pass_tokens_round_a_ring(seed: u64) {
    const PLAYERS: usize = 8;
    const STEPS: usize = 5_000 / PLAYERS;
    // A ring that holds four tokens, so that wakes come from all sides at once.
    let ring: Vec<_> = (0..PLAYERS).map(|_| chan::bounded(4)).collect();
    for (sender, _) in ring.iter().step_by(2) {
        sender.send(()).unwrap();
    }
    let shared = [const { AtomicUsize::new(0) }; PLAYERS];
    let totals = in_parallel(PLAYERS, |id| {
        let mut rng = Rng::new(seed << 8 | id as u64);
        // Enough live floats to fill the registers that a call preserves.
        let mut floats: [f64; 8] = array::from_fn(|lane| (id * 8 + lane) as f64);
        for step in 0..STEPS {
            ring[id].1.recv().unwrap();
            match rng.below(1_000) {
                0 => sleep(us(20)),
                1..100 => yield_now(),
                _ => {}
            }
            assert_eq!(shared[id].fetch_add(1, SeqCst), step);
            floats = floats.map(|float| float + 1.0);
            ring[(id + 1) % PLAYERS].0.send(()).unwrap();
        }
        assert_eq!(
            floats,
            array::from_fn(|lane| (id * 8 + lane + STEPS) as f64)
        );
        shared[id].load(SeqCst)
    });
    assert_eq!(totals, [STEPS; PLAYERS]);
}
