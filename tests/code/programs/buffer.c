// The kernel fills a buffer, at the addresses of scratch that was freed and next to an array.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB (1L << 20)
char *volatile kept;

int main(void) {
    kept = malloc(100 * MIB);
    memset(kept, 1, 100 * MIB); // holds 100
    kept = malloc(200 * MIB);
    memset(kept, 1, 200 * MIB);
    free(kept);
    kept = malloc(250 * MIB);
    long length = read(open("/dev/zero", O_RDONLY), kept, 250 * MIB); // holds 250
    usleep(300000);
    return length != 250 * MIB;
}
