/* The basic types, the operations on each, and operands whose result is exact in any order. */
#ifndef TEST_OPERATIONS_H
#define TEST_OPERATIONS_H

#include "datatype.h"

enum family { SIGNED, UNSIGNED, REAL, COMPLEX, BYTE, LOGICAL, PAIR, AFFINE };

typedef struct {
    const char *name;
    MPI_Datatype type;
    enum family family;
} basic;

typedef struct {
    const char *name;
    MPI_Op op;
} operation;

#define NAMED(name) #name, MPI_##name

HELPER basic random_basic(uint64_t *dice) {
    const basic all[] = {
        {NAMED(SIGNED_CHAR), SIGNED}, {NAMED(SHORT), SIGNED}, {NAMED(INT), SIGNED}, {NAMED(LONG), SIGNED},
        {NAMED(LONG_LONG), SIGNED}, {NAMED(INT8_T), SIGNED}, {NAMED(INT16_T), SIGNED},
        {NAMED(INT32_T), SIGNED}, {NAMED(INT64_T), SIGNED},
        {NAMED(UNSIGNED_CHAR), UNSIGNED}, {NAMED(UNSIGNED_SHORT), UNSIGNED}, {NAMED(UNSIGNED), UNSIGNED},
        {NAMED(UNSIGNED_LONG), UNSIGNED}, {NAMED(UNSIGNED_LONG_LONG), UNSIGNED}, {NAMED(UINT8_T), UNSIGNED},
        {NAMED(UINT16_T), UNSIGNED}, {NAMED(UINT32_T), UNSIGNED}, {NAMED(UINT64_T), UNSIGNED},
        {NAMED(FLOAT), REAL}, {NAMED(FLOAT), REAL}, {NAMED(FLOAT), REAL},
        {NAMED(DOUBLE), REAL}, {NAMED(DOUBLE), REAL}, {NAMED(DOUBLE), REAL}, {NAMED(LONG_DOUBLE), REAL},
        {NAMED(C_FLOAT_COMPLEX), COMPLEX}, {NAMED(C_DOUBLE_COMPLEX), COMPLEX},
        {NAMED(BYTE), BYTE}, {NAMED(C_BOOL), LOGICAL},
        {NAMED(2INT), PAIR}, {NAMED(FLOAT_INT), PAIR}, {NAMED(DOUBLE_INT), PAIR}, {NAMED(LONG_INT), PAIR},
    };
    return all[random_below(dice, LENGTH(all))];
}

HELPER operation random_operation(enum family family, uint64_t *dice) {
    const operation all[] = {
        {NAMED(SUM)}, {NAMED(PROD)}, {NAMED(MIN)}, {NAMED(MAX)}, {NAMED(LAND)}, {NAMED(LOR)},
        {NAMED(LXOR)}, {NAMED(BAND)}, {NAMED(BOR)}, {NAMED(BXOR)}, {NAMED(MINLOC)}, {NAMED(MAXLOC)},
    };
    static const int first_and_count[][2] = {
        [SIGNED] = {0, 10}, [UNSIGNED] = {0, 10}, [REAL] = {0, 4}, [COMPLEX] = {0, 1},
        [BYTE] = {7, 3}, [LOGICAL] = {4, 3}, [PAIR] = {10, 2},
    };
    return all[first_and_count[family][0] + random_below(dice, first_and_count[family][1])];
}

/* Composes maps x -> a x + b, which is associative but not commutative. An element is {a, gap, b}. */
HELPER void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    unsigned *first = in, *second = inout;
    CHECK_EQ(extent_of(*type), 3 * sizeof *first);
    for (int i = 0; i < *count; i++, first += 3, second += 3) {
        second[2] += second[0] * first[2];
        second[0] *= first[0];
    }
}

HELPER void put_real(char *to, size_t size, int value) {
    memset(to, 0, size);
    if (size == sizeof(float))
        *(float *)to = value;
    else if (size == sizeof(double))
        *(double *)to = value;
    else
        *(long double *)to = value;
}

/* Turns random bytes into operands. Integers do not overflow, and unsigned ones keep their top bit clear
 * for comparisons, since MPIs differ from C in both. */
HELPER void make_operands(char *data, size_t bytes, basic b, MPI_Op op) {
    size_t extent = extent_of(b.type), size = size_of(b.type);
    int compares = op == MPI_MIN || op == MPI_MAX, is_bitwise = op == MPI_BAND || op == MPI_BOR || op == MPI_BXOR;
    for (char *at = data; b.family != AFFINE && !is_bitwise && at + size <= data + bytes; at += extent) {
        int64_t small = (unsigned char)at[0] % 7 - 3, other = (unsigned char)at[size - 1] % 5;
        if (b.family == REAL) {
            put_real(at, size, small);
        } else if (b.family == COMPLEX) {
            put_real(at, size / 2, small);
            put_real(at + size / 2, size / 2, other);
        } else if (b.family == PAIR) {
            memcpy(at, &small, size - sizeof(int));
            if (b.type == MPI_FLOAT_INT || b.type == MPI_DOUBLE_INT)
                put_real(at, size - sizeof(int), small);
            memcpy(at + size - sizeof(int), &other, sizeof(int));
        } else if (!compares) {
            small = b.family == SIGNED ? small : small & (b.family == LOGICAL ? 1 : 3);
            memcpy(at, &small, size);
        } else if (b.family == UNSIGNED) {
            at[size - 1] &= 0x7f;
        }
    }
}

#endif
