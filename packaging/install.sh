#!/usr/bin/env bash
# Lays out an installation:  packaging/install.sh BUILD_DIRECTORY DESTINATION
# No file names the destination, so the tree can be moved. The tarball and the wheel hold the same tree.
set -euo pipefail
umask 022
source=$(dirname "$0")/..
built=$1
to=${2/#\~\//$HOME/}
version=$("$built/mpistage" --version)
version=${version#mpistage }

# put MODE PATH: writes standard input to PATH in one step, since any process may be loading the old file.
put() {
    mkdir -p -- "$(dirname -- "$to/$2")"
    cat >"$to/$2.new"
    chmod -- "$1" "$to/$2.new"
    mv -f -- "$to/$2.new" "$to/$2"
}

put 755 bin/mpistage <"$built/mpistage"
put 755 lib/libmpistage.so <"$built/libmpistage.so"
put 644 include/mpistage.h <"$source/c-headers/mpistage.h"
sed "s/@VERSION@/$version/" "$source/packaging/mpistage.pc" | put 644 lib/pkgconfig/mpistage.pc
put 644 "share/modulefiles/mpistage/$version" <"$source/wrappers/modulefiles/mpistage.tcl"
put 644 "share/modulefiles/mpistage/$version.lua" <"$source/wrappers/modulefiles/mpistage.lua"

"$built/mpistage" man -- "$to/share/man/man1"
"$built/mpistage" completions bash | put 644 share/bash-completion/completions/mpistage
"$built/mpistage" completions zsh | put 644 share/zsh/site-functions/_mpistage
"$built/mpistage" completions fish | put 644 share/fish/vendor_completions.d/mpistage.fish

put 644 share/doc/mpistage/LICENSE <"$source/LICENSE"
for example in "$source"/wrappers/examples/*; do
    put 755 "share/doc/mpistage/examples/${example##*/}" <"$example"
done
