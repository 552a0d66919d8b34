//! `select!`.

#![forbid(unsafe_code)]

/// Waits until one of several channel operations can go ahead, and does that one.
///
/// | Arm | Runs when |
/// |---|---|
/// | `recv(receiver) -> result => ...` | a message has been received, or the channel is closed and empty |
/// | `send(sender, message) -> result => ...` | the message has been sent, or the channel is closed |
/// | `default => ...` | no operation is ready now |
/// | `default(timeout) => ...` | none has become ready in that time |
///
/// Each ready operation is equally likely to be chosen. As in Go, every channel and message
/// expression is evaluated once, in order, before the choice; the messages that lose are dropped.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::{chan, go, select, time::Duration};
///
/// # #[gobare::main]
/// # fn main() {
/// let (request, requests) = chan::bounded(0);
/// let (reply, replies) = chan::bounded(0);
/// go(move || requests.iter().for_each(|n: u32| reply.send(n * n).unwrap()));
/// let square = loop {
///     select! {
///         send(request, 7) -> sent => sent.unwrap(),
///         recv(replies) -> square => break square.unwrap(),
///         default(Duration::from_secs(10)) => panic!("no answer"),
///     }
/// };
/// assert_eq!(square, 49);
/// # }
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => { $crate::__select!(@parse [] [] [0] $($arms)*) };
}

/// The state is `[cases] [default] [next index]`. An arm takes one step, so that the default
/// recursion limit allows over a hundred. Each step's `slot` is a variable of its own, by hygiene.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    // A block needs no comma after it. Wrapping the body hides it from this rule next time.
    (@parse $cases:tt $default:tt $index:tt
        $kind:ident $(($($operands:tt)*))? $(-> $result:pat)? => { $($body:tt)* } $next:ident $($rest:tt)*
    ) => {
        $crate::__select!(@parse $cases $default $index
            $kind $(($($operands)*))? $(-> $result)? => { $($body)* }, $next $($rest)*)
    };
    (@parse [$($cases:tt)*] $default:tt [$($index:tt)*]
        recv($receiver:expr $(,)?) -> $result:pat => $body:expr $(, $($rest:tt)*)?
    ) => {
        $crate::__select!(@parse
            [$($cases)* ([$($index)*] recv slot ($receiver, ::core::option::Option::None)
                slot.ok_or($crate::chan::RecvError), $result, $body)]
            $default [$($index)* + 1] $($($rest)*)?)
    };
    (@parse [$($cases:tt)*] $default:tt [$($index:tt)*]
        send($sender:expr, $message:expr $(,)?) -> $result:pat => $body:expr $(, $($rest:tt)*)?
    ) => {
        $crate::__select!(@parse
            [$($cases)* ([$($index)*] send slot ($sender, ::core::option::Option::Some($message))
                $crate::__private::send_outcome(slot), $result, $body)]
            $default [$($index)* + 1] $($($rest)*)?)
    };
    (@parse $cases:tt [] $index:tt default $(())? => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@parse $cases [::core::time::Duration::ZERO, $body] $index $($($rest)*)?)
    };
    (@parse $cases:tt [] $index:tt default($timeout:expr $(,)?) => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@parse $cases [$timeout, $body] $index $($($rest)*)?)
    };
    (@parse $cases:tt [$($default:tt)+] $index:tt default $($rest:tt)*) => {
        ::core::compile_error!("`select!` can have only one `default` arm")
    };
    (@parse [$(([$($index:tt)*] $side:ident $slot:ident ($handle:expr, $filling:expr)
        $outcome:expr, $result:pat, $body:expr))*] [$($timeout:expr, $otherwise:expr)?] $next:tt
    ) => {{
        $(let mut $slot;)*
        // Temporaries in the operands live to the end of this statement, and no longer.
        let chosen = $crate::__private::select(
            [$($crate::__private::Case::$side($($index)*, &$handle, { $slot = $filling; &mut $slot })),*],
            ::core::option::Option::None$(.or(::core::option::Option::Some($timeout)))?,
        );
        $($crate::__private::discard_unless(chosen == ::core::option::Option::Some($($index)*), &mut $slot);)*
        $(if chosen == ::core::option::Option::Some($($index)*) {
            // A message that the pattern ignores still lives to the end of its arm.
            let outcome = $outcome;
            let $result = outcome;
            $body
        } else)* {
            $crate::__select!(@otherwise chosen $($otherwise)?)
        }
    }};
    (@otherwise $chosen:ident $otherwise:expr) => {{
        let _ = $chosen;
        $otherwise
    }};
    (@otherwise $chosen:ident) => {{
        let _ = $chosen;
        ::core::unreachable!()
    }};
    (@parse $cases:tt $default:tt $index:tt $($rest:tt)+) => {
        ::core::compile_error!(
            "an arm of `select!` is `recv(receiver) -> result => ...`, \
             `send(sender, message) -> result => ...`, `default => ...` or `default(timeout) => ...`"
        )
    };
}
