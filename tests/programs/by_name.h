/* Calls an MPI function by its name, so that one piece of code reaches all its forms. Every MPI argument
 * takes one word on the 64-bit targets. */
#ifndef TEST_BY_NAME_H
#define TEST_BY_NAME_H

#include "test.h"
#include <dlfcn.h>

typedef intptr_t word;
typedef struct {
    word at[13];
    int count;
} words;

#define PUSH(list, value) ((list).at[(list).count++] = (word)(value))

HELPER void *function_named(const char *name) { return dlsym(dlopen(NULL, RTLD_LAZY), name); }

HELPER int call_by_name(const char *name, words list) {
    int (*function)(word, word, word, word, word, word, word, word, word, word, word, word, word);
    const word *w = list.at;
    *(void **)&function = function_named(name);
    if (!function)
        FAIL("there is no %s", name);
    return function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12]);
}

/* Whether MPI_`name` has a large-count form here. With the library it always has. */
HELPER int has_large_form(const char *name) {
    char full[64];
    snprintf(full, sizeof full, "MPI_%s_c", name);
    return function_named(full) != NULL;
}

/* Calls MPI_`name`, in its large-count form if `large` and if there is one. */
HELPER int call_sized(const char *name, int large, words list) {
    char full[64];
    snprintf(full, sizeof full, "MPI_%s%s", name, large && has_large_form(name) ? "_c" : "");
    return call_by_name(full, list);
}

#endif
