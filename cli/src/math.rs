//! The few functions of C's mathematical library that the command's dependencies call, for charts,
//! progress bars and statistics. With these in the command, no start has to load `libm.so`.

#![allow(unsafe_code, reason = "they stand in for C's functions, under the same names")]

macro_rules! provide {
    ($($name:ident($($argument:ident),+): $float:ty;)+) => {$(
        // SAFETY: it has the signature and the meaning of the function whose name it takes.
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $float),+) -> $float {
            libm::$name($($argument),+)
        }
    )+};
}

provide! {
    exp(x): f64;
    hypotf(x, y): f32;
    log(x): f64;
    log10(x): f64;
    log2(x): f64;
    pow(x, y): f64;
}
