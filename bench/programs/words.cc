// Counts the matches of a regular expression: much of libstdc++'s inlined code, in deep stacks.
#include <cstdio>
#include <map>
#include <regex>
#include <sstream>

int main()
{
    std::map<std::string, long> counts;
    for (long round = 0; round < 3000; round++) {
        std::ostringstream out;
        for (long i = 0; i < 200; i++)
            out << "user" << (round * i) % 1009 << "@host" << i % 17 << ".example said " << i * 0.37
                << ' ';
        const std::string text = out.str();
        const std::regex address(R"(([a-z]+\d*)@(\w+)\.(example|test))");
        for (std::sregex_iterator at(text.begin(), text.end(), address), end; at != end; ++at)
            counts[(*at)[1].str() + (*at)[2].str()]++;
    }
    std::printf("%zu\n", counts.size());
}
