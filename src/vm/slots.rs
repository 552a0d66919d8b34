//! Addresses and records for stacks.
//!
//! A *slot* is the addresses of one stack and its guard. A *group* is 8 GiB of equal slots, with
//! one frame for their records, which is freed with the last of them. So an address leads to its
//! record through one array, and a record to its group through its own address.

use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use super::PAGE;
use super::bitmap::{Bitmap, SummaryBitmap};
use super::frame::{Frame, FrameList};
use super::hardware::paging::entry_span;
use super::layout::STACKS;
use super::pool::Pool;
use super::relaxed::RelaxedAccess;
use super::stack::{DEFAULT_STACK_LIMIT, MAX_STACK_LIMIT, Stack};

const GROUP_SPAN: usize = 8 << 30;
const GROUPS: usize = (STACKS.end - STACKS.start) / GROUP_SPAN;
type GroupSet = SummaryBitmap<{ GROUPS / 64 }, { GROUPS.div_ceil(64 * 64) }>;

/// The most retired slots that share one invalidation.
const MAX_RETIRED: usize = 256;
/// The most retired slots that one step frees.
const RELEASES_PER_STEP: usize = 8;

/// Slots hold the default limit or a power of two above it.
const CLASSES: usize = (MAX_STACK_LIMIT / DEFAULT_STACK_LIMIT).ilog2() as usize + 1;
/// The size of a slot beyond its stack's limit. Up to half goes to staggering the top, and the rest
/// is guard. It keeps slots a multiple of what a last-level table maps, so that no two share one.
const MARGIN: usize = entry_span(2);
const MAX_SLOTS: usize = GROUP_SPAN / (DEFAULT_STACK_LIMIT + MARGIN);

/// A position among all slots, for scanning them over many steps.
#[derive(Clone, Copy)]
pub struct Cursor(usize);

impl Cursor {
    pub const START: Self = Self(0);
    const PER_GROUP: usize = 128;
}

#[repr(C, align(4096))]
struct Group {
    stacks: [Stack; MAX_SLOTS],
    taken: Bitmap<2>,
    /// The stacks that have pages mapped.
    resident: Bitmap<2>,
    index: AtomicUsize,
    class: AtomicUsize,
    slot_size: AtomicUsize,
    free_slots: AtomicUsize,
}

const _: () = assert!(size_of::<Group>() == PAGE && MAX_SLOTS <= Cursor::PER_GROUP);

impl Group {
    #[inline(always)]
    fn in_frame(frame: Frame) -> &'static Self {
        // SAFETY: this module owns the frame while it is a group, and any bits are a valid one.
        unsafe { frame.start().cast().as_ref() }
    }

    /// The group that holds `stack`, and its number there.
    #[inline(always)]
    fn of(stack: &Stack) -> (&'static Self, usize) {
        let address = ptr::from_ref(stack).addr();
        // SAFETY: records exist only in groups.
        let group = unsafe { &*ptr::with_exposed_provenance(address & !(PAGE - 1)) };
        (group, address % PAGE / size_of::<Stack>())
    }

    fn frame(&self) -> Frame {
        // SAFETY: groups exist only in frames.
        unsafe { Frame::containing(NonNull::from(self).cast()) }
    }

    #[inline(always)]
    fn start(&self) -> usize {
        STACKS.start + self.index.get() * GROUP_SPAN
    }
}

pub struct Slots {
    /// The frame of each group that exists.
    frames: [AtomicU32; GROUPS],
    /// The groups that existed once and do not now. They are used again before any other.
    vacant: GroupSet,
    with_residents: GroupSet,
    with_free_slots: [FrameList; CLASSES],
    /// A ring buffer of slots that must not be used again before an invalidation.
    queue: [Option<&'static Stack>; MAX_RETIRED],
    /// How many slots have ever been retired, invalidated and released.
    retired: usize,
    invalidated: usize,
    released: usize,
    groups: usize,
    residents: usize,
}

impl Slots {
    pub const fn new() -> Self {
        Self {
            frames: [const { AtomicU32::new(0) }; GROUPS],
            vacant: GroupSet::new(),
            with_residents: GroupSet::new(),
            with_free_slots: [const { FrameList::new() }; CLASSES],
            queue: [None; MAX_RETIRED],
            retired: 0,
            invalidated: 0,
            released: 0,
            groups: 0,
            residents: 0,
        }
    }

    /// How many frames hold records.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// How many stacks have pages mapped.
    pub fn residents(&self) -> usize {
        self.residents
    }

    /// Allocates a slot for a stack of up to `limit` bytes, and returns its record and its top.
    /// This may take a frame, and fails only when the addresses have run out.
    #[inline(always)]
    pub fn alloc(&mut self, pool: &mut Pool, limit: usize) -> Option<(&'static Stack, usize)> {
        let class = (usize::BITS - ((limit - 1) / DEFAULT_STACK_LIMIT).leading_zeros()) as usize;
        let frame = match self.with_free_slots[class].first() {
            Some(frame) => frame,
            None => self.find_group(pool, class)?,
        };
        let group = Group::in_frame(frame);
        let slot = group.taken.next_zero(0)?;
        group.taken.insert(slot);
        group.free_slots.modify(|count| count - 1);
        if group.free_slots.get() == 0 {
            self.with_free_slots[class].remove(frame);
        }
        // Tops at equal offsets would compete for the same few TLB entries.
        let stagger = (group.index.get() * MAX_SLOTS + slot) * 3 * PAGE % (MARGIN / 2);
        let end = group.start() + (slot + 1) * group.slot_size.get();
        Some((&group.stacks[slot], end - stagger))
    }

    /// A group with a free slot: one that a retired slot goes back to, or else a new one.
    #[cold]
    fn find_group(&mut self, pool: &mut Pool, class: usize) -> Option<Frame> {
        self.release_some(pool);
        let listed = self.with_free_slots[class].first();
        listed.or_else(|| self.new_group(pool, class))
    }

    fn new_group(&mut self, pool: &mut Pool, class: usize) -> Option<Frame> {
        // With none vacant, the groups are numbered from zero without a gap.
        let index = self.vacant.next(0).unwrap_or(self.groups);
        if index == GROUPS {
            return None;
        }
        let frame = pool.alloc_zeroed();
        let group = Group::in_frame(frame);
        let slot_size = (DEFAULT_STACK_LIMIT << class) + MARGIN;
        group.index.set(index);
        group.class.set(class);
        group.slot_size.set(slot_size);
        group.free_slots.set(GROUP_SPAN / slot_size);
        Frame::store(&self.frames[index], Some(frame));
        self.vacant.remove(index);
        self.with_free_slots[class].insert(frame);
        self.groups += 1;
        Some(frame)
    }

    /// Frees the slot of a stack that has nothing mapped, some time after the next invalidation.
    #[inline(always)]
    pub fn retire(&mut self, pool: &mut Pool, stack: &'static Stack) {
        if self.retired - self.released == MAX_RETIRED {
            assert!(
                self.release_some(pool),
                "a full batch is invalidated before the next slot is retired"
            );
        }
        self.queue[self.retired % MAX_RETIRED] = Some(stack);
        self.retired += 1;
    }

    /// Whether any slot has been retired and is not free yet.
    pub fn has_retired(&self) -> bool {
        self.retired > self.released
    }

    #[inline(always)]
    pub fn awaiting_invalidation(&self) -> usize {
        self.retired - self.invalidated
    }

    /// Whether an invalidation must come before the next slot is retired.
    #[inline(always)]
    pub fn is_batch_full(&self) -> bool {
        self.awaiting_invalidation() == MAX_RETIRED
    }

    /// Notes that every TLB has just been invalidated.
    pub fn invalidated(&mut self) {
        self.invalidated = self.retired;
    }

    /// Frees a few of the slots that have been invalidated. Returns whether there were any.
    pub fn release_some(&mut self, pool: &mut Pool) -> bool {
        let due = self.released..self.invalidated.min(self.released + RELEASES_PER_STEP);
        self.released = due.end;
        for number in due.clone() {
            let stack = self.queue[number % MAX_RETIRED].expect("the slot was retired");
            let (group, slot) = Group::of(stack);
            group.taken.remove(slot);
            group.free_slots.modify(|count| count + 1);
            if group.free_slots.get() == 1 {
                self.with_free_slots[group.class.get()].insert(group.frame());
            }
            if group.taken.is_empty() {
                self.with_free_slots[group.class.get()].remove(group.frame());
                Frame::store(&self.frames[group.index.get()], None);
                self.vacant.insert(group.index.get());
                self.groups -= 1;
                pool.free(group.frame());
            }
        }
        !due.is_empty()
    }

    /// The stack whose slot holds `address`.
    #[inline]
    pub fn find(&self, address: usize) -> Option<&'static Stack> {
        let offset = address.checked_sub(STACKS.start)?;
        let group = self.group(offset / GROUP_SPAN)?;
        let slot = offset % GROUP_SPAN / group.slot_size.get();
        group
            .stacks
            .get(slot)
            .filter(|_| group.taken.contains(slot))
    }

    #[inline(always)]
    fn group(&self, index: usize) -> Option<&'static Group> {
        Frame::load(self.frames.get(index)?).map(Group::in_frame)
    }

    /// Notes that `stack` has pages mapped, having had none.
    #[inline(always)]
    pub fn add_resident(&mut self, stack: &Stack) {
        let (group, slot) = Group::of(stack);
        if group.resident.is_empty() {
            self.with_residents.insert(group.index.get());
        }
        group.resident.insert(slot);
        self.residents += 1;
    }

    /// Notes that `stack` has no pages mapped any more.
    #[inline(always)]
    pub fn remove_resident(&mut self, stack: &Stack) {
        let (group, slot) = Group::of(stack);
        group.resident.remove(slot);
        if group.resident.is_empty() {
            self.with_residents.remove(group.index.get());
        }
        self.residents -= 1;
    }

    /// The first resident stack from `cursor` on, which is moved to it. Past the last, the cursor
    /// goes back to the start.
    #[inline]
    pub fn seek_resident(&self, cursor: &mut Cursor) -> Option<&'static Stack> {
        let (mut index, mut from) = (cursor.0 / Cursor::PER_GROUP, cursor.0 % Cursor::PER_GROUP);
        loop {
            if let Some(group) = self.group(index)
                && let Some(slot) = group.resident.next(from)
            {
                cursor.0 = index * Cursor::PER_GROUP + slot;
                return Some(&group.stacks[slot]);
            }
            let Some(next) = self.with_residents.next(index + 1) else {
                *cursor = Cursor::START;
                return None;
            };
            (index, from) = (next, 0);
        }
    }
}

impl Cursor {
    /// Moves past the stack that [`Slots::seek_resident`] returned.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.0 += 1;
    }
}
