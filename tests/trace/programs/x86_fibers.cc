// A Boost fiber ends by running a function on top of the stack that resumed it.
#include <boost/context/fiber.hpp>

namespace context = boost::context;

static volatile int sink;

extern "C" __attribute__((noinline)) void inside()
{
    sink = 1;
}

extern "C" __attribute__((noinline)) void afterwards()
{
    sink = 2;
}

int main()
{
    for (int round = 0; round < 3; round++) {
        context::fiber fiber{[](context::fiber &&caller) {
            caller = std::move(caller).resume();
            inside();
            return std::move(caller);
        }};
        while (fiber)
            fiber = std::move(fiber).resume();
        afterwards();
    }
    return 0;
}
