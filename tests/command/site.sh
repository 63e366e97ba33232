#!/usr/bin/env bash
# `make install`, and the modulefiles under real Lmod (`lmod`) and Environment Modules (`tcl`).
# shellcheck source=tests/command/common.sh
source "$(dirname "$0")/common.sh"

# Installs to one place and moves the tree to ./prefix, whose module is then available.
set_up_site() {
    install_to PREFIX=/opt/elsewhere DESTDIR="$PWD/stage"
    mv stage/opt/elsewhere prefix
    PATH=/usr/bin:/bin
    export MODULEPATH=$PWD/prefix/share/modulefiles LMOD_IGNORE_CACHE=1
    case $1 in
    lmod) module() { eval "$("$INSTALLED/lmod/lmod/lmod/libexec/lmod" bash "$@")"; } ;;
    tcl) module() { eval "$(/usr/bin/modulecmd bash "$@")"; } ;;
    esac
}

# Without the records that the module systems keep for themselves, whatever the module.
environment() {
    env -0 | grep -zvE '^(_|_ModuleTable.*|LMOD_.*|__LMOD_.*|__MODULES_.*)=' | sort -z | tr '\0' '\n'
}

installed_files() {
    local prefix="$PWD/it's \"my\" \$prefix"
    (umask 077 && install_to PREFIX="$prefix")
    same "$(find "$prefix" ! -perm -o+r)" ''
    same "$("$prefix/bin/mpistage" library)" "$prefix/lib/libmpistage.so"
    has "$(man -M "$prefix/share/man" mpistage-run)" 'Start a program with the library preloaded'

    # shellcheck source=/dev/null
    source "$prefix/share/bash-completion/completions/mpistage"
    local COMP_WORDS=(mpistage me) COMP_CWORD=1
    _mpistage mpistage me mpistage
    same "${COMPREPLY[*]}" merge

    mv "$prefix" 'a b'
    local flags
    eval "flags=($(PKG_CONFIG_PATH="$PWD/a b/lib/pkgconfig" pkg-config --cflags --libs mpistage))"
    printf '#include <mpistage.h>\nint main(void) { return 10 + mpistage_active(); }\n' >active.c
    for compiler in 'gcc -std=c99' 'g++ -std=c++11 -O2 -xc++'; do
        $compiler -pedantic -Wall -Wextra -Werror -o active active.c "${flags[@]}"
        same "$(./active || echo $?) $('a b/bin/mpistage' run ./active || echo $?)" '10 11'
    done
}

device_program() {
    set_up_site "$1"
    if "${launch[@]}" "$RING" &>/dev/null; then
        same 'a job that works without the library' 'a crash'
    fi
    module load mpistage
    passes "${launch[@]}" "$RING"
    same "$(command -v mpistage)" "$PWD/prefix/bin/mpistage"
    pkg-config --exists mpistage
}

unload() {
    set_up_site "$1"
    local before library=$PWD/prefix/lib/libmpistage.so
    for preload in '' libm.so.6 libm.so.6:librt.so.1 'libm.so.6 librt.so.1'; do
        [[ -z $preload ]] || export LD_PRELOAD=$preload MANPATH=/my/man PKG_CONFIG_PATH=/my/pc
        [[ $preload != *:* ]] || MANPATH+=:
        before=$(environment)
        module load mpistage
        module load mpistage
        same "$LD_PRELOAD" "${preload:+$preload:}$library"
        same "$(man -w mpistage)" "$PWD/prefix/share/man/man1/mpistage.1"
        module unload mpistage
        diff <(echo "$before") <(environment)
    done
}

bystanders() {
    set_up_site "$1"
    unset LD_LIBRARY_PATH
    printf '%s\n' 'lattice fcc 0.8442' 'region box block 0 5 0 5 0 5' 'create_box 1 box' 'create_atoms 1 box' \
        'mass 1 1' 'velocity all create 1.44 1 loop geom' 'pair_style lj/cut 2.5' 'pair_coeff * * 1 1' \
        'fix 1 all nve' 'thermo 10' 'run 50' >in.lj
    behaviour() {
        bash -c 'trap -p; ulimit -a; ls /proc/self/fd; grep -E "^(Threads|Sig(Blk|Ign|Cgt))" /proc/self/status'
        python3 -c 'import os, subprocess; print(len(os.listdir("/proc/self/task")), subprocess.call("true"))'
        gcc -O2 -o hello -xc - <<<'int main(void) { return 0; }'
        ./hello
        cksum hello
        "${launch[@]}" lmp -in in.lj -log none | sed -n '/^ *Step/,/^Loop/{/^Loop/!p}'
    }
    behaviour &>before
    has "$(<before)" 'TotEng'
    module load mpistage
    same "$(loaded_by env)" "$PWD/prefix/lib/libmpistage.so"
    behaviour &>after
    diff before after
}

odd_places() {
    set_up_site "$1"
    local before
    mkdir -p tree/mpistage
    for name in 'a b' "it's" "\"q\" \$x [y] {z} \`w\` é" linked; do
        mv prefix "$name"
        ln -sf "$PWD/$name"/share/modulefiles/mpistage/* tree/mpistage
        # Environment Modules expands `$x` in MODULEPATH itself.
        case $name in
        *\$* | linked) MODULEPATH=$PWD/tree ;;
        *) MODULEPATH=$PWD/$name/share/modulefiles ;;
        esac
        before=$(environment)
        module load mpistage
        same "$(loaded_by env)" "$PWD/$name/lib/libmpistage.so"
        same "$(command -v mpistage)" "$PWD/$name/bin/mpistage"
        module unload mpistage
        diff <(echo "$before") <(environment)
        mv "$name" prefix
    done

    load_fails() {
        module load mpistage 2>said || true
        has "$(tr -s ' \n' ' ' <said)" "$1"
        same "${LD_PRELOAD-}" ''
    }
    cp --remove-destination prefix/share/modulefiles/mpistage/* tree/mpistage
    load_fails 'do not copy it'
    mv prefix a:b
    ln -sf "$PWD"/a:b/share/modulefiles/mpistage/* tree/mpistage
    load_fails 'because the path has ":" in it'
}

"$@"
