fn main() {
    // slurmstepd unloads its plugins before it exits, and a thread that missed its deadline may still run then.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
