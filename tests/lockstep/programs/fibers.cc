// Boost.Context: fibers that switch back and forth, and then end.
#include <boost/context/fiber.hpp>

using boost::context::fiber;

static volatile int sink;

// The shadow stack tells a switch by how far sp moves.
struct far_stack {
    static boost::context::stack_context allocate()
    {
        alignas(256) static char bytes[1 << 17];
        boost::context::stack_context stack;
        stack.size = sizeof bytes;
        stack.sp = bytes + sizeof bytes;
        return stack;
    }

    static void deallocate(boost::context::stack_context &)
    {
    }
};

__attribute__((noinline)) static void work()
{
    for (int i = 0; i < 2000; i++)
        sink = sink + 1;
}

static fiber body(fiber &&back)
{
    for (int turn = 0; turn < 3; turn++) {
        work();
        back = std::move(back).resume();
    }
    return std::move(back);
}

int main()
{
    fiber running(std::allocator_arg, far_stack(), body);
    for (; running; running = std::move(running).resume())
        work();
}
