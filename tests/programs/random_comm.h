/* Random communicators, made in every way that MPI has, and what each rank calls its peers in them. */
#ifndef TEST_RANDOM_COMM_H
#define TEST_RANDOM_COMM_H

#include "test.h"

enum { MOST_RANKS = 8 };

typedef struct {
    MPI_Comm comm;                    /* MPI_COMM_NULL on a rank outside it */
    int name[MOST_RANKS][MOST_RANKS]; /* [from][to], by world rank; MPI_UNDEFINED if out of reach */
} channel;

enum maker {
    DUP, IDUP, DUP_WITH_INFO, IDUP_WITH_INFO, SPLIT, MAKERS_FOR_ANY,
    SPLIT_TYPE = MAKERS_FOR_ANY, CREATE, CREATE_GROUP, CART, CART_SUB, GRAPH, DIST_GRAPH, DIST_GRAPH_ADJACENT,
    INTERCOMM, MERGED, MAKERS
};

/* Collective over MPI_COMM_WORLD. */
static channel channel_of(MPI_Comm comm) {
    channel made = {.comm = comm};
    int mine[MOST_RANKS], inter;
    for (int to = 0; to < MOST_RANKS; to++)
        mine[to] = MPI_UNDEFINED;
    if (comm != MPI_COMM_NULL) {
        MPI_Group world, peers;
        MPI_Comm_group(WORLD, &world);
        MPI_Comm_test_inter(comm, &inter);
        (inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &peers);
        for (int to = 0; to < ranks; to++)
            MPI_Group_translate_ranks(world, 1, &to, peers, &mine[to]);
        MPI_Group_free(&world);
        MPI_Group_free(&peers);
    }
    MPI_Allgather(mine, MOST_RANKS, MPI_INT, made.name, MOST_RANKS, MPI_INT, WORLD);
    return made;
}

static MPI_Comm without_first_rank(MPI_Comm parent, int own, int by_members_only) {
    MPI_Group all, rest;
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_group(parent, &all);
    MPI_Group_excl(all, 1, (int[]){0}, &rest);
    if (!by_members_only)
        MPI_Comm_create(parent, rest, &comm);
    else if (own > 0)
        MPI_Comm_create_group(parent, rest, 5, &comm);
    MPI_Group_free(&all);
    MPI_Group_free(&rest);
    return comm;
}

/* `dice` is the same on every rank. */
static MPI_Comm make_communicator(MPI_Comm parent, enum maker maker, uint64_t dice) {
    MPI_Comm comm = MPI_COMM_NULL, step;
    MPI_Request request;
    int own, size, inter, none[MOST_RANKS] = {0};
    if (parent == MPI_COMM_NULL)
        return comm;
    MPI_Comm_rank(parent, &own);
    MPI_Comm_size(parent, &size);
    MPI_Comm_test_inter(parent, &inter);
    if (inter && maker == MERGED) {
        MPI_Intercomm_merge(parent, 0, &comm);
        return comm;
    }
    if (inter || size == 1)
        maker %= MAKERS_FOR_ANY;
    if (maker == DIST_GRAPH && mpi_is("MVAPICH")) /* which hangs in it without the library */
        maker = DIST_GRAPH_ADJACENT;
    switch (maker) {
    case DUP: MPI_Comm_dup(parent, &comm); break;
    case DUP_WITH_INFO: MPI_Comm_dup_with_info(parent, MPI_INFO_NULL, &comm); break;
    case IDUP_WITH_INFO:
#if MPI_VERSION >= 4
        MPI_Comm_idup_with_info(parent, MPI_INFO_NULL, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
#endif
    case IDUP:
        MPI_Comm_idup(parent, &comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case SPLIT: {
        int color = dice >> 4 * rank & 7;
        MPI_Comm_split(parent, inter ? 0 : color == 7 ? MPI_UNDEFINED : color > 4, -own, &comm);
        break;
    }
    case SPLIT_TYPE: MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, -own, MPI_INFO_NULL, &comm); break;
    case CREATE:
    case CREATE_GROUP: comm = without_first_rank(parent, own, maker == CREATE_GROUP); break;
    case CART: MPI_Cart_create(parent, 1, (int[]){size - dice % 2}, (int[]){1}, 1, &comm); break;
    case CART_SUB:
        MPI_Cart_create(parent, 2, (int[]){size / (2 - size % 2), 2 - size % 2}, none, 0, &step);
        MPI_Cart_sub(step, (int[]){1, 0}, &comm);
        MPI_Comm_free(&step);
        break;
    case GRAPH: MPI_Graph_create(parent, size, none, none, 0, &comm); break;
    case DIST_GRAPH:
        MPI_Dist_graph_create(parent, 1, &own, (int[]){1}, (int[]){(own + 1) % size}, (int[]){1}, MPI_INFO_NULL, 0, &comm);
        break;
    case DIST_GRAPH_ADJACENT:
        MPI_Dist_graph_create_adjacent(parent, 1, &own, (int[]){1}, 1, &own, (int[]){1}, MPI_INFO_NULL, 0, &comm);
        break;
    default:
        MPI_Comm_split(parent, own % 2, own, &step);
        MPI_Intercomm_create(step, 0, parent, 1 - own % 2, 0, &comm);
        MPI_Comm_free(&step);
        if (maker == MERGED) {
            step = comm;
            MPI_Intercomm_merge(step, 1 - own % 2, &comm);
            MPI_Comm_free(&step);
        }
    }
    return comm;
}

#endif
