/* Checks and seeded random numbers. Needs neither MPI nor CUDA. */
#ifndef TEST_CHECK_H
#define TEST_CHECK_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
/* Out of line, so that programs compile quickly. */
#define HELPER static __attribute__((noipa, unused))
#define KiB ((size_t)1 << 10)
#define MiB ((size_t)1 << 20)

static int rank __attribute__((unused)), ranks __attribute__((unused));
static __thread char test_doing[256];

/* Says what this thread is about to check; a failure prints it, and TEST_TRACE=1 prints it at once. */
__attribute__((format(printf, 1, 2))) static inline void doing(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(test_doing, sizeof test_doing, format, arguments);
    va_end(arguments);
    if (getenv("TEST_TRACE"))
        fprintf(stderr, "rank %d: %s\n", rank, test_doing);
}

__attribute__((noreturn, format(printf, 3, 4))) static inline void test_fail(const char *file, int line,
                                                                            const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "FAIL rank %d, %s:%d, in '%s': %s\n", rank, file, line, test_doing, message);
    _exit(1);
}

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("not true: %s", #condition))
#define CHECK_EQ(got, want)                                                                        \
    do {                                                                                           \
        long long got_ = (long long)(got), want_ = (long long)(want);                              \
        if (got_ != want_)                                                                         \
            FAIL("%s is %lld, expected %lld", #got, got_, want_);                                  \
    } while (0)

/* SplitMix64: any value is a good seed. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t z = (*state += 0x9e3779b97f4a7c15u);
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9u;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebu;
    return z ^ (z >> 31);
}

static inline size_t random_below(uint64_t *state, size_t limit) { return random_next(state) % limit; }

/* The first `bytes` bytes of the sequence that `seed` names. */
HELPER void pattern(void *to, size_t bytes, uint64_t seed) {
    uint64_t state = random_next(&seed);
    size_t at = 0;
    for (; at + 8 <= bytes; at += 8) {
        uint64_t word = random_next(&state);
        memcpy((char *)to + at, &word, 8);
    }
    uint64_t last = random_next(&state);
    memcpy((char *)to + at, &last, bytes - at);
}

static inline void *host_new(size_t bytes) {
    void *memory = malloc(bytes);
    CHECK(memory);
    return memory;
}

HELPER void check_bytes(const char *file, int line, const void *got, const void *want, size_t bytes) {
    if (!memcmp(got, want, bytes))
        return;
    const unsigned char *a = got, *b = want;
    size_t first = 0, wrong = 0;
    while (a[first] == b[first])
        first++;
    for (size_t i = first; i < bytes; i++)
        wrong += a[i] != b[i];
    test_fail(file, line, "wrong bytes: %zu of %zu, first at %zu (0x%02x, expected 0x%02x)", wrong, bytes,
              first, a[first], b[first]);
}
#define CHECK_BYTES(got, want, bytes) check_bytes(__FILE__, __LINE__, got, want, bytes)

#endif
