// Starts 256 ranks, which take 12 MiB each. They go slowly, so that a few CPUs can stand for as many as there are ranks.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count == 1) {
        for (int rank = 0; rank < 256; rank++)
            if (fork() == 0) execl(words[0], words[0], "rank", NULL);
        while (wait(NULL) > 0) {}
        return 0;
    }
    sleep(1);
    volatile char *memory = malloc(12 << 20);
    for (int offset = 0; offset < 12 << 20; offset += 4096) {
        memory[offset] = 1;
        if (offset % (1 << 20) == 0) usleep(250000);
    }
    sleep(3);
}
