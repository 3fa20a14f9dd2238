/* Two ranks exchange messages of every protocol's size, and use each other's memory. Each checks every byte.
 * usage: mpi-exchange ROUNDS */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 1 << 20, INCREMENTS = 50 };

static int rank, peer;
static long verified;
static uint8_t outgoing[LARGEST], incoming[LARGEST], exposed[LARGEST];

static uint8_t pattern(int owner, int seed, int index)
{
    return ((uint32_t)(index + seed * 2 + owner + 1) * 2654435761u) >> 24;
}

static void fill(uint8_t *bytes, int size, int seed)
{
    for (int index = 0; index < size; index++)
        bytes[index] = pattern(rank, seed, index);
}

static void expect(int holds, const char *what, long detail)
{
    if (!holds) {
        fprintf(stderr, "rank %d: %s is wrong: %ld\n", rank, what, detail);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static void verify(const uint8_t *bytes, int size, int seed, const char *what)
{
    for (int index = 0; index < size; index++)
        expect(bytes[index] == pattern(peer, seed, index), what, index);
    verified += size;
}

static void exchange(int size, int seed)
{
    fill(outgoing, size, seed);
    MPI_Sendrecv(outgoing, size, MPI_BYTE, peer, 0, incoming, size, MPI_BYTE, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    verify(incoming, size, seed, "a message's byte");
}

static void put_and_get(MPI_Win window, int size, int seed)
{
    fill(outgoing, size, seed);
    MPI_Win_fence(0, window);
    MPI_Put(outgoing, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(exposed, size, seed, "a put's byte");

    fill(exposed, size, seed + 1);
    MPI_Win_fence(0, window);
    MPI_Get(incoming, size, MPI_BYTE, peer, 0, size, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    verify(incoming, size, seed + 1, "a get's byte");
}

/* Both add to the counter of rank 0. Between them they must find each value once. */
static void count(void)
{
    static int64_t counter;
    int64_t one = 1, found, own_sum = 0, sum;
    MPI_Win window;

    MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (int step = 0; step < INCREMENTS; step++) {
        MPI_Fetch_and_op(&one, &found, MPI_INT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        own_sum += found;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&own_sum, &sum, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    expect(sum == INCREMENTS * (2 * INCREMENTS - 1), "the sum of the values found", sum);
    expect(rank != 0 || counter == 2 * INCREMENTS, "the counter", counter);
}

int main(int argc, char **argv)
{
    int ranks, seed = 0;
    long total;
    MPI_Win window;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    expect(ranks == 2, "the number of ranks", ranks);
    expect(argc == 2, "the number of arguments", argc - 1);
    peer = 1 - rank;

    MPI_Win_create(exposed, LARGEST, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < atoi(argv[1]); round++) {
        for (int size = 1; size <= LARGEST; size *= 4, seed += 3) {
            exchange(size, seed);
            put_and_get(window, size, seed + 1);
        }
    }
    MPI_Win_free(&window);
    count();

    MPI_Reduce(&verified, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0)
        printf("verified %ld bytes\n", total);
    return MPI_Finalize();
}
