// A buffer that realloc moves again and again, beside a list of small nodes.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node {
    struct node *next;
    char name[48];
};
struct node *volatile list;
char *volatile text;

int main(void) {
    for (long used = 0, room = 0; used < 320L << 20; used += 4096) {
        if (used == room) text = realloc(text, room += room / 8192 * 4096 + 4096);
        memset(text + used, 'a', 4096); // holds 320
        for (int i = 0; i < 24; i++) {
            struct node *node = malloc(sizeof *node); // holds 120
            node->next = list;
            list = node;
        }
    }
    usleep(300000);
}
