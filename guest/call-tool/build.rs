//! Links the program with no C library, so that it runs in any image.

fn main() {
    for argument in ["-nostartfiles", "-nostdlib", "-static", "-no-pie", "-s", "-Wl,--no-pie"] {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
    for (name, ours) in [
        ("memcpy", "memcpy"),
        ("memset", "memset"),
        ("memcmp", "memcmp"),
        ("bcmp", "memcmp"),
        ("rust_eh_personality", "unreachable"),
        ("_Unwind_Resume", "unreachable"),
    ] {
        println!("cargo::rustc-link-arg-bins=-Wl,--defsym={name}=frame_{ours}");
    }
}
