/* Loads the libraries that its arguments name, one after the other, at one address. */
#include "truth.h"

#include <dlfcn.h>
#include <truestack.h>

static void *decoy;

FUNCTION static void check(void *into_main)
{
    REQUIRE(truestack_return_address(1) == into_main);
    decoy = truestack_return_address(2);
    REQUIRE(decoy == truth.returns[0]);
}

int main(int count, char **paths)
{
    ENTER();
    void *first = NULL;
    truestack_return_address(0); /* Or the library's own memory would take the place. */
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_NOW);
        void (*call)(void (*)(void *), void *) = dlsym(library, "plugin_call");
        first = first ?: call;
        REQUIRE(call && call == first);
        for (volatile int round = 0; round < 2; round++)
            call(check, decoy);
        dlclose(library);
    }
    return 0;
}
