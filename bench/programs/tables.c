/* tables ROUNDS: fills, searches and empties one of libc's trees, with keys that it formats. */
#define _GNU_SOURCE
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS = 1000 };

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

int main(int count, char **arguments)
{
    long found = 0;
    for (long rounds = count > 1 ? atol(arguments[1]) : 1; rounds > 0; rounds--) {
        void *tree = NULL;
        for (int i = 0; i < KEYS; i++) {
            char key[32];
            snprintf(key, sizeof key, "%ld", random() % KEYS);
            if (tfind(key, &tree, compare))
                found += strtol(key, NULL, 10);
            else
                tsearch(strdup(key), &tree, compare);
        }
        tdestroy(tree, free);
    }
    printf("%ld\n", found);
    return 0;
}
