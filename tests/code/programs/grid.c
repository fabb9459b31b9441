// malloc and memset, with small and with huge pages, after scratch that was freed.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1L << 20)
char *volatile kept;

__attribute__((noinline)) static void fill_huge(void) {
    kept = aligned_alloc(2 * MIB, 400 * MIB);
    madvise(kept, 400 * MIB, MADV_HUGEPAGE);
    memset(kept, 2, 400 * MIB); // holds 400
    kept[0] = 0;
}

int main(void) {
    kept = malloc(300 * MIB);
    memset(kept, 1, 300 * MIB);
    free(kept);
    kept = calloc(3000, MIB);
    kept = malloc(200 * MIB);
    memset(kept, 1, 200 * MIB); // holds 200
    fill_huge();
    usleep(300000);
}
