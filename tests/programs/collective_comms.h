/* Communicators for collectives, and whom the parts of a buffer are for. Up to four ranks. */
#ifndef TEST_COLLECTIVE_COMMS_H
#define TEST_COLLECTIVE_COMMS_H

#include "test.h"

enum { MOST_PARTS = 8 };

typedef struct {
    const char *name;
    MPI_Comm comm;
    int own, size, inter;
    /* By world rank. -1 stands for no neighbour. */
    int sources[MOST_PARTS], destinations[MOST_PARTS], ins, outs;
} team;

static team plain_teams[4], neighbourhoods[5];
static int plain_team_count;

static team team_of(const char *name, MPI_Comm comm) {
    team t = {.name = name, .comm = comm};
    MPI_Group world, peers;
    MPI_Comm_rank(comm, &t.own);
    MPI_Comm_size(comm, &t.size);
    MPI_Comm_test_inter(comm, &t.inter);
    MPI_Comm_group(WORLD, &world);
    (t.inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &peers);
    MPI_Group_size(peers, &t.ins);
    t.outs = t.ins;
    for (int i = 0; i < t.ins; i++) {
        MPI_Group_translate_ranks(peers, 1, &i, world, &t.sources[i]);
        t.destinations[i] = t.sources[i];
    }
    MPI_Group_free(&world);
    MPI_Group_free(&peers);
    return t;
}

static team grid(const char *name, int dimensions, int periodic) {
    int lengths[2] = {0, 0};
    MPI_Comm comm;
    MPI_Dims_create(ranks, dimensions, lengths);
    MPI_Cart_create(WORLD, dimensions, lengths, (int[]){periodic, 0}, 0, &comm);
    team t = team_of(name, comm);
    t.ins = t.outs = 2 * dimensions;
    for (int i = 0; i < dimensions; i++)
        MPI_Cart_shift(comm, i, 1, &t.sources[2 * i], &t.sources[2 * i + 1]);
    for (int i = 0; i < t.ins; i++)
        t.destinations[i] = t.sources[i] = t.sources[i] == MPI_PROC_NULL ? -1 : t.sources[i];
    return t;
}

/* Rank 0 is every other rank's only neighbour. */
static team star(void) {
    int index[MOST_PARTS], edges[2 * MOST_PARTS] = {0};
    MPI_Comm comm;
    for (int i = 0; i < ranks; i++) {
        index[i] = ranks - 1 + i;
        edges[i] = i + 1 < ranks ? i + 1 : 0;
    }
    MPI_Graph_create(WORLD, ranks, index, edges, 0, &comm);
    team t = team_of("a star", comm);
    t.ins = t.outs = rank ? 1 : ranks - 1;
    for (int i = 0; i < t.ins; i++)
        t.destinations[i] = t.sources[i] = rank ? 0 : i + 1;
    return t;
}

/* Each rank sends to itself and to all higher ones. */
static team cascade(void) {
    team t = team_of("a cascade", WORLD);
    int weights[MOST_PARTS] = {0};
    t.ins = rank + 1;
    t.outs = ranks - rank;
    for (int i = 0; i < t.outs; i++)
        t.destinations[i] = ranks - 1 - i;
    MPI_Dist_graph_create_adjacent(WORLD, t.ins, t.sources, weights, t.outs, t.destinations, weights,
                                   MPI_INFO_NULL, 0, &t.comm);
    return t;
}

static void make_teams(void) {
    MPI_Comm reversed, half, both;
    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    plain_teams[plain_team_count++] = team_of("the world", WORLD);
    plain_teams[plain_team_count++] = team_of("the world reversed", reversed);
    plain_teams[plain_team_count++] = team_of("half the world", half);
    if (ranks > 1) {
        MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 0, &both);
        plain_teams[plain_team_count++] = team_of("an intercommunicator", both);
    }
    neighbourhoods[0] = grid("a line", 1, 0);
    neighbourhoods[1] = grid("a plane", 2, 0);
    /* MPIs disagree on the order of the parts where one rank is the neighbour on both sides. */
    neighbourhoods[2] = grid("a ring", 1, ranks > 2);
    neighbourhoods[3] = star();
    neighbourhoods[4] = cascade();
}

static void free_teams(void) {
    for (int i = 1; i < plain_team_count; i++)
        MPI_Comm_free(&plain_teams[i].comm);
    for (int i = 0; i < LENGTH(neighbourhoods); i++)
        MPI_Comm_free(&neighbourhoods[i].comm);
}

#endif
