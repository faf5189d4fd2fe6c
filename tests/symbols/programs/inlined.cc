// Templates, lambdas and local classes, which -O2 inlines several levels deep.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace shapes
{
template <typename Number> struct Point {
    Number x, y;
    Number norm() const
    {
        return x * x + y * y;
    }
};

[[gnu::noinline]] long order(std::vector<Point<long>> &points)
{
    struct Weigher {
        [[gnu::noinline]] static long weigh(const Point<long> &point)
        {
            return point.norm() % 7;
        }
    };
    std::sort(points.begin(), points.end(),
              [](const auto &a, const auto &b) { return a.norm() < b.norm(); });
    return Weigher::weigh(points.at(3));
}
} // namespace shapes

int main(int count, char **arguments)
{
    for (long rounds = count > 1 ? std::atol(arguments[1]) : 1; rounds > 0; rounds--) {
        std::vector<shapes::Point<long>> points;
        for (long i = 0; i < 100000; i++)
            points.push_back({i * 7919 % 10007, i % 7});
        std::printf("%ld\n", shapes::order(points));
    }
}
