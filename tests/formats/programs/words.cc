// Spends its time in templates, lambdas and small functions, most of which -O2 inlines.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>
#include <vector>

namespace words
{

inline unsigned scramble(unsigned state)
{
    for (int round = 0; round < 40; round++)
        state = (state ^ state >> 15) * 0x2c1b3c6dU + 1; // The hot line.
    return state;
}

inline std::string spell(unsigned number)
{
    return std::to_string(scramble(number) % 5000);
}

__attribute__((noinline)) std::size_t tally(unsigned seed)
{
    std::map<std::string, int> counts;
    for (unsigned i = 0; i < 20000; i++)
        counts[spell(seed + i)]++;
    std::vector<std::pair<std::string, int>> ranked(counts.begin(), counts.end());
    std::sort(ranked.begin(), ranked.end(),
              [](const auto &a, const auto &b) { return a.second > b.second; });
    return std::accumulate(
        ranked.begin(), ranked.end(), std::size_t{0},
        [](std::size_t sum, const auto &pair) { return sum + pair.first.size(); });
}

} // namespace words

int main(int, char **arguments)
{
    std::size_t sum = 0;
    for (int i = std::atoi(arguments[1]); i > 0; i--)
        sum += words::tally(i);
    std::printf("%zu\n", sum);
}
