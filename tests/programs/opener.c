/* Runs a program that was built as a shared object, and with it its MPI, privately as Python does. */
#include "check.h"
#include <dlfcn.h>

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        FAIL("%s", dlerror());
    int (*plugin_main)(int, char **) = dlsym(plugin, "main");
    return plugin_main(argc - 1, argv + 1);
}
