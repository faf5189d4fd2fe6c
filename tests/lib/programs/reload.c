/* Loads the libraries that its arguments name, one after the other, at one address. With LATE, it
 * loads libtruestack only after the first of them. */
#include "truth.h"

#include <dlfcn.h>
#include <truestack.h>

static void *(*return_address)(unsigned level);
static void *decoy;

FUNCTION static void check(void *into_main)
{
    REQUIRE(return_address(1) == into_main);
    decoy = return_address(2);
    REQUIRE(decoy == truth.returns[0]);
}

int main(int count, char **paths)
{
    ENTER();
    void *first = NULL;
    for (int i = 1; i < count; i++) {
        void *library = dlopen(paths[i], RTLD_NOW);
#ifdef LATE
        return_address = dlsym(dlopen("libtruestack.so", RTLD_NOW), "truestack_return_address");
#else
        return_address = truestack_return_address;
#endif
        void (*call)(void (*)(void *), void *) = dlsym(library, "plugin_call");
        first = first ?: call;
        REQUIRE(call && call == first);
        for (volatile int round = 0; round < 2; round++)
            call(check, decoy);
        dlclose(library);
    }
    return 0;
}
