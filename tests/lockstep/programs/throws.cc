// Exceptions through destructors, with a rethrow, and some of the standard library.
#include <map>
#include <sstream>
#include <stdexcept>

static volatile int sink;

struct Guard {
    __attribute__((noinline)) ~Guard()
    {
        sink = sink + 1;
    }
};

__attribute__((noinline)) static void descend(int depth)
{
    Guard guard;
    if (!depth)
        throw std::runtime_error("bottom");
    try {
        descend(depth - 1);
    } catch (const std::runtime_error &) {
        if (depth != 3)
            throw;
    }
}

int main()
{
    std::map<std::string, int> counts;
    for (int i = 0; i < 40; i++) {
        std::ostringstream text;
        text << i * 37 % 11 << ' ' << i / 3.0;
        counts[text.str()]++;
    }
    descend(4);
    return counts.size() != 40;
}
