#%Module1.0
# It finds its prefix from its own place, PREFIX/share/modulefiles/mpistage/VERSION, so the tree can
# be moved. Link to this file from another module tree: a copy cannot find the library.

module-whatis "Makes any MPI take CUDA device pointers"
proc ModulesHelp {} {
    puts stderr "Preloads mpistage into every program. MPISTAGE_MODE=off turns it off. See: man mpistage"
}
conflict mpistage

# The last component of a path is the only link that `file normalize` does not follow.
set root [file normalize [file join $ModulesCurrentModulefile below]]
for {set level 0} {$level < 5} {incr level} {
    set root [file dirname $root]
}
set library [file join $root lib libmpistage.so]
set spaced [string match "* *" $root]

if {[module-info mode load]} {
    if {![file exists $library]} {
        puts stderr "mpistage: $library is missing; link to the installed modulefile and do not copy it"
        break
    }
    if {[regexp {:|\$(ORIGIN|LIB|PLATFORM|\{)} $root sign] || ($spaced && [regexp {;} $root sign])} {
        puts stderr "mpistage: the loader cannot preload $library, because the path has \"$sign\" in it"
        break
    }
}

prepend-path PATH [file join $root bin]
prepend-path PKG_CONFIG_PATH [file join $root lib pkgconfig]
# man follows PATH by itself, unless MANPATH is set and has no empty entry.
if {[info exists env(MANPATH)] && ![string match *::* :$env(MANPATH):]} {
    prepend-path MANPATH [file join $root share man]
}

# Last, since profilers must come first. A space would split the path, but not in LD_LIBRARY_PATH.
if {$spaced} {
    prepend-path LD_LIBRARY_PATH [file join $root lib]
    append-path LD_PRELOAD libmpistage.so
} else {
    append-path LD_PRELOAD $library
}
