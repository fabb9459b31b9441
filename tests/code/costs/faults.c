// Does nothing but take page faults.
#include <sys/mman.h>

int main(void) {
    const long length = 256L << 20;
    for (int round = 0; round < 12; round++) {
        volatile char *memory = mmap(0, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise((void *)memory, length, MADV_NOHUGEPAGE);
        for (long offset = 0; offset < length; offset += 4096) memory[offset] = 1;
        munmap((void *)memory, length);
    }
}
