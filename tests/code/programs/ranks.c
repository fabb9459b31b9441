// Three MPI ranks, of which the first also gathers.
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1L << 20)
char *volatile kept;

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    kept = malloc(120 * MIB);
    memset(kept, 1, 120 * MIB); // holds 360
    if (rank == 0) {
        kept = malloc(150 * MIB);
        memset(kept, 2, 150 * MIB); // holds 150
    }
    MPI_Barrier(MPI_COMM_WORLD);
    usleep(300000);
    return MPI_Finalize();
}
