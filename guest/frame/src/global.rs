//! Statics that need not be `Sync`, because only [one CPU at a time](crate::cpus) runs the kernel.

#![allow(unsafe_code, reason = "a static must be `Sync`")]

use core::ops::Deref;

/// Declares statics that are built on first use and may hold `Cell`s, `RefCell`s and `Rc`s.
///
/// With the feature `hosted`, each thread has its own, and they are never dropped.
#[macro_export]
macro_rules! global {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::global::Global<$type> = $crate::new_global!($type, $value);
    )*};
}

#[cfg(not(feature = "hosted"))]
mod storage {
    use core::cell::LazyCell;

    /// A static declared by [`global!`].
    pub struct Global<T: 'static>(LazyCell<T>);

    // SAFETY: only the CPU that holds the kernel's lock uses them, and interrupts never run Rust code.
    unsafe impl<T> Sync for Global<T> {}

    impl<T> Global<T> {
        pub const fn new(build: fn() -> T) -> Self {
            Self(LazyCell::new(build))
        }

        #[inline]
        pub(super) fn value(&self) -> &T {
            &self.0
        }
    }

    #[doc(hidden)]
    #[macro_export]
    macro_rules! new_global {
        ($type:ty, $value:expr) => {
            $crate::global::Global::new(|| $value)
        };
    }
}

#[cfg(feature = "hosted")]
mod storage {
    /// A static declared by [`global!`].
    pub struct Global<T: 'static>(&'static std::thread::LocalKey<&'static T>);

    impl<T> Global<T> {
        pub const fn new(key: &'static std::thread::LocalKey<&'static T>) -> Self {
            Self(key)
        }

        pub(super) fn value(&self) -> &T {
            self.0.with(|value| *value)
        }
    }

    #[doc(hidden)]
    #[macro_export]
    macro_rules! new_global {
        ($type:ty, $value:expr) => {{
            $crate::global::thread_local! {
                static PER_THREAD: &'static $type = $crate::global::leak::<$type>($value);
            }
            $crate::global::Global::new(&PER_THREAD)
        }};
    }
}

#[cfg(feature = "hosted")]
pub use std::thread_local;

pub use storage::Global;

#[cfg(feature = "hosted")]
pub fn leak<T>(value: T) -> &'static T {
    alloc::boxed::Box::leak(alloc::boxed::Box::new(value))
}

impl<T> Deref for Global<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.value()
    }
}
