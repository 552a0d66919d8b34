//! The accessors that `Sender` and `Receiver` share.

#![forbid(unsafe_code)]

/// The methods, for a type with a field `channel`.
macro_rules! accessors {
    () => {
        /// How many messages the channel holds.
        pub fn len(&self) -> usize {
            self.channel.len()
        }

        /// Whether the channel holds no message, as a rendezvous never does.
        pub fn is_empty(&self) -> bool {
            self.len() == 0
        }

        /// Whether the channel has no room, as a rendezvous never has.
        pub fn is_full(&self) -> bool {
            Some(self.len()) == self.capacity()
        }

        /// How many messages the channel can hold, unless it is unbounded.
        pub fn capacity(&self) -> Option<usize> {
            self.channel.capacity
        }

        /// Whether both belong to one channel.
        pub fn same_channel(&self, other: &Self) -> bool {
            alloc::sync::Arc::ptr_eq(&self.channel, &other.channel)
        }
    };
}
pub(super) use accessors;
