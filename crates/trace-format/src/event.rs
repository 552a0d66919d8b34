//! The events of an execution trace: the one list that the guest and the host tool share.

use heapless::Vec;

/// The most numbers that an event carries.
pub const MAX_ARGS: usize = 3;
/// The most texts that an event carries.
pub const MAX_TEXTS: usize = 3;
/// The longest text in bytes, which is also the limit of Go's format.
pub const MAX_TEXT_BYTES: usize = 1024;
/// The deepest call stack that an event carries; outer calls are left out.
pub const MAX_STACK_DEPTH: usize = 64;

/// Defines an enum whose variants have a number and `u64` fields, with conversions both ways.
#[macro_export]
macro_rules! numbered_events {
    ($(#[$enum_doc:meta])* $enum:ident {
        $($(#[$doc:meta])* $kind:literal $name:ident { $($field:ident),* })*
    }) => {
        $(#[$enum_doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the fields are described together")]
        pub enum $enum {
            $($(#[$doc])* $name { $($field: u64),* },)*
        }

        impl $enum {
            /// The number that stands for this variant.
            #[inline(always)]
            pub fn kind(self) -> u8 {
                match self {
                    $(Self::$name { .. } => $kind,)*
                }
            }

            /// Visits the fields in order.
            #[inline(always)]
            pub fn for_each_arg(self, mut visit: impl FnMut(u64)) {
                match self {
                    $(Self::$name { $($field),* } => { $(visit($field);)* })*
                }
            }

            /// The inverse of [`kind`](Self::kind) and [`for_each_arg`](Self::for_each_arg).
            pub fn read(kind: u8, mut next_arg: impl FnMut() -> Option<u64>) -> Option<Self> {
                match kind {
                    $($kind => Some(Self::$name { $($field: next_arg()?),* }),)*
                    _ => None,
                }
            }
        }
    };
}

// A change here changes the wire format: raise `VERSION`. Numbers stay below 32.
numbered_events! {
    /// Something that happened on a core. `g` is a goroutine's id, or 0 for none.
    Event {
        /// `parent` started `g`. Texts: its name and the file of the call at `line`. Has a stack.
        1 Create { g, parent, line }
        /// `g` was alive when the goroutines were listed. Texts: as for `Create`, then what it was
        /// waiting for, if anything.
        2 Exists { g, line }
        /// `g` began to run.
        3 Start { g }
        /// `g` parked. Text: the reason. Has a stack.
        4 Block { g }
        /// `g` was made runnable. Has the waker's stack.
        5 Unblock { g }
        /// `g` was preempted. Has a stack.
        6 Preempt { g }
        /// `g` yielded. Has a stack.
        7 Yield { g }
        /// `g` returned.
        8 End { g }
        /// The core took the P numbered `p`.
        9 ProcStart { p }
        /// The core gave up `p`.
        10 ProcStop { p }
        /// `g` entered a blocking call. Has a stack.
        11 BlockingEnter { g }
        /// The blocking call of `g` returned.
        12 BlockingExit { g }
        /// The core took `count` goroutines from the P numbered `victim`.
        13 Steal { victim, count }
        /// The core began to handle an interrupt.
        14 Interrupt { number }
        /// The timer found `g` running. Has a stack.
        15 Sample { g }
        /// A stack grew to `bytes`.
        16 StackGrow { bytes }
        /// A parked stack was packed into `bytes`.
        17 StackPack { bytes }
        /// A packed stack was mapped again.
        18 StackUnpack {}
        /// The heap now holds `bytes`.
        19 HeapSize { bytes }
        /// There are now `count` Ps.
        20 Gomaxprocs { count }
        /// `g` began `task` within `parent` (or 0). Text: its name. Has a stack.
        21 TaskBegin { g, task, parent }
        /// `g` ended `task`. Has a stack.
        22 TaskEnd { g, task }
        /// `g` entered a region of `task` (or 0). Text: its name. Has a stack.
        23 RegionBegin { g, task }
        /// `g` left that region. Text: its name. Has a stack.
        24 RegionEnd { g, task }
        /// `g` logged within `task` (or 0). Texts: the category and the message. Has a stack.
        25 Log { g, task }
        /// From here on, `count` events of this ring were dropped.
        26 Lost { count }
        /// The ring's earlier events were overwritten by later ones.
        27 Overwritten {}
    }
}

/// An event with everything that was recorded beside it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// What happened.
    pub event: Event,
    /// When, in ticks of the system counter.
    pub time: u64,
    /// The event's texts, in UTF-8.
    pub texts: Vec<Vec<u8, MAX_TEXT_BYTES>, MAX_TEXTS>,
    /// Code addresses, the innermost first.
    pub stack: Vec<u64, MAX_STACK_DEPTH>,
}

impl Record {
    /// A record without texts or a stack.
    #[inline]
    pub const fn new(event: Event, time: u64) -> Self {
        Self {
            event,
            time,
            texts: Vec::new(),
            stack: Vec::new(),
        }
    }

    /// Like [`new`](Self::new), but in place, because a record is too large to move cheaply.
    #[inline]
    pub fn reset(&mut self, event: Event, time: u64) {
        (self.event, self.time) = (event, time);
        self.texts.clear();
        self.stack.clear();
    }

    /// Appends as much of `text` as a record can hold.
    #[inline]
    pub fn push_text(&mut self, text: &str) {
        self.texts.extend(Vec::from_slice(clip(text)));
    }
}

/// The longest run of whole characters at the start of `text` that an event can carry.
#[inline]
pub fn clip(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
