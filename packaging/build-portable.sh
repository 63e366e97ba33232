#!/usr/bin/env bash
# Builds target/portable/{mpistage,libmpistage.so} against glibc 2.28, the oldest that clusters have.
set -euo pipefail
cd "$(dirname "$0")/.."
glibc=2.28
platform=linux-$(uname -m | sed s/x86_64/64/)
triple=$(rustc --print host-tuple)
conda=${XDG_CACHE_HOME:-$HOME/.cache}/mpistage-build/glibc-$glibc
sysroot=$conda/${triple%%-*}-conda-linux-gnu/sysroot

if [[ ! -e $sysroot/usr/lib64/libgcc_s.so ]]; then
    command -v micromamba >/dev/null ||
        { echo "$0: glibc $glibc comes from conda-forge. Put micromamba on PATH" >&2 && exit 1; }
    micromamba create -qy -p "$conda" -c conda-forge "sysroot_$platform=$glibc" "libgcc-devel_$platform"
    # This machine's own unwinder needs this machine's glibc.
    cp "$conda"/lib/gcc/*/*/libgcc_eh.a "$sysroot/usr/lib64"
    # rustc always asks for the shared one too.
    echo 'INPUT(-lgcc_eh)' >"$sysroot/usr/lib64/libgcc_s.so"
fi

flags=(
    "-Clink-arg=--sysroot=$sysroot" "-Clink-arg=-B$sysroot/usr/lib64" "-Lnative=$sysroot/usr/lib64"
    -Cstrip=symbols "--remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=cargo"
)
# With --target the flags spare the build scripts, which run on this machine's glibc.
CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}") \
    cargo build --release --locked --target "$triple" --target-dir target

mkdir -p target/portable
for file in mpistage libmpistage.so; do
    built=target/$triple/release/$file
    needed=$(objdump -p "$built" | grep -oE 'GLIBC_[A-Z0-9._]+')
    newest=$(printf '%s\n' "$needed" "GLIBC_$glibc" | sort -V | tail -n 1)
    [[ $newest == "GLIBC_$glibc" ]] || { echo "$0: $file needs $newest" >&2 && exit 1; }
    install "$built" target/portable
done
