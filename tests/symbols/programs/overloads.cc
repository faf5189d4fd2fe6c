/* Functions that share their names. Some are always inlined, some never, and some both. */
static volatile long sink;

void score(int n)
{
    sink = n;
}

inline void score(double n)
{
    sink = sink + static_cast<long>(n);
}

struct Box {
    void get()
    {
        sink = 1;
    }
    void get() const
    {
        sink = 2;
    }
};

void alone(int n)
{
    sink = sink ^ n;
}

int main(int count, char **)
{
    auto first = [](int n) { sink = sink * n; };
    auto second = [](int n) { sink = sink - n; };
    Box box;
    first(count);
    second(count);
    score(count);
    score(count / 3.0);
    box.get();
    static_cast<const Box &>(box).get();
    alone(count);
}
