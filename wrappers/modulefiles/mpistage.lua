-- It finds its prefix from its own place, PREFIX/share/modulefiles/mpistage/VERSION.lua, so the tree
-- can be moved. Link to this file from another module tree: a copy cannot find the library.

whatis("Makes any MPI take CUDA device pointers")
help("Preloads mpistage into every program. MPISTAGE_MODE=off turns it off. See: man mpistage")

-- Lmod gives modulefiles no function that follows links.
local quoted = "'" .. myFileName():gsub("'", "'\\''") .. "'"
local root = subprocess("readlink -f " .. quoted):match("^(.*)/[^/]*/[^/]*/[^/]*/[^/]*$") or ""
local library = root .. "/lib/libmpistage.so"
local spaced = root:find(" ", 1, true)

if mode() == "load" then
    if not isFile(library) then
        LmodError("mpistage: " .. library .. " is missing; link to the installed modulefile and do not copy it")
    end
    for _, sign in ipairs({ ":", "$ORIGIN", "$LIB", "$PLATFORM", "${", spaced and ";" }) do
        if root:find(sign, 1, true) then
            LmodError("mpistage: the loader cannot preload " .. library .. ', because the path has "' .. sign .. '" in it')
        end
    end
end

prepend_path("PATH", root .. "/bin")
prepend_path("PKG_CONFIG_PATH", root .. "/lib/pkgconfig")
-- man follows PATH by itself, unless MANPATH is set and has no empty entry.
if not (":" .. (os.getenv("MANPATH") or "") .. ":"):find("::") then
    prepend_path("MANPATH", root .. "/share/man")
end

-- Last, since profilers must come first. A space would split the path, but not in LD_LIBRARY_PATH.
if spaced then
    prepend_path("LD_LIBRARY_PATH", root .. "/lib")
    append_path("LD_PRELOAD", "libmpistage.so")
else
    append_path("LD_PRELOAD", library)
end
