#include "bench.h"

/* The Fortran build names rally_in_fortran here. */
#ifndef RALLY
#define RALLY rally_in_c
#endif

int main(int argc, char **argv) { return bench_run(argc, argv, RALLY); }
