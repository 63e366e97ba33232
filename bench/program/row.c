/* Rows as they are written on the command line: CASE:BYTES[:OPTION,...]. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench.h"

void fail(const char *problem, const char *text) {
    fprintf(stderr, "mpibench: %s: %s\n", problem, text);
    exit(2);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) fail("cannot allocate", "out of memory");
    return memory;
}

static size_t number(const char *digits, const char *text) {
    char *end = NULL;
    long value = digits ? strtol(digits, &end, 10) : 0;
    if (value < 1 || value > INT_MAX || *end) fail("expected a number from 1 to 2^31 - 1", text);
    return (size_t)value;
}

static const Case *find_case(const char *name, const char *text) {
    const Case *tables[] = {point_to_point_cases, datatype_cases, collective_cases};
    for (size_t i = 0; name && i < sizeof tables / sizeof *tables; i++)
        for (const Case *what = tables[i]; what->name; what++)
            if (!strcmp(what->name, name)) return what;
    fail("unknown case", text);
}

static void set_option(Row *row, char *option) {
    char *value = NULL;
    const char *name = strtok_r(option, "=", &value);
    if (!name) fail("empty option", row->text);
    else if (!strcmp(name, "pool")) row->memory = POOL;
    else if (!strcmp(name, "vmm")) row->memory = VMM;
    else if (!strcmp(name, "managed")) row->memory = MANAGED;
    else if (!strcmp(name, "host")) row->memory = HOST;
    else if (!strcmp(name, "persistent")) row->persistent = true;
    else if (!strcmp(name, "wildcard")) row->wildcard = true;
    else if (!strcmp(name, "span")) row->span = true;
    else if (!strcmp(name, "kernel")) row->kernel = true;
    else if (!strcmp(name, "misalign")) row->misalign = number(value, row->text);
    else if (!strcmp(name, "block")) row->block = number(value, row->text);
    else if (!strcmp(name, "count")) row->count = (int)number(value, row->text);
    else fail("unknown option", row->text);
}

void row_parse(Row *row, const char *text) {
    char *copy = strdup(text), *rest = NULL;
    *row = (Row){.text = text, .memory = DEVICE, .block = sizeof(double), .operations = 1};
    row->what = find_case(strtok_r(copy, ":", &rest), text);
    row->bytes = number(strtok_r(NULL, ":", &rest), text);
    for (char *option; (option = strtok_r(NULL, ",", &rest));) set_option(row, option);
    free(copy);
    row->what->plan(row);
    if (row->memory != HOST && !job.cuda) fail("--no-cuda needs the host option", text);
    row->by_hand = job.by_hand && row->memory != HOST;
}

void row_expect(Row *row, Piece piece) {
    size_t count = row->piece_count;
    bool full = (count & (count - 1)) == 0; /* the array doubles at each power of two */
    if (full) row->pieces = realloc(row->pieces, (2 * count + 1) * sizeof piece);
    if (!row->pieces) fail("out of memory", row->text);
    row->pieces[row->piece_count++] = piece;
    if (row->recv_bytes < piece.at + piece.bytes) row->recv_bytes = piece.at + piece.bytes;
}
