// Threads touch their parts of arrays that the first thread reserved.
#include <stdlib.h>
#include <unistd.h>

#define MIB (1L << 17)
double *volatile kept[2];

int main(void) {
    double *density = kept[0] = malloc(360 * MIB * 8), *flux = kept[1] = malloc(160 * MIB * 8);
#pragma omp parallel for num_threads(4)
    for (long i = 0; i < 360 * MIB; i++) density[i] = i; // holds 360
#pragma omp parallel for num_threads(4)
    for (long i = 0; i < 160 * MIB; i++) flux[i] = density[i] * 2; // holds 160
    usleep(300000);
}
