fn main() {
    // Without -Bsymbolic a preloaded library could take over the driver's calls to itself.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libcuda.so.1,-Bsymbolic");
}
