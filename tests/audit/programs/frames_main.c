long all_frames(long one);

long observe(long value)
{
    return value + 1;
}

int main(int count, char **arguments __attribute__((unused)))
{
    return all_frames(count) == 0;
}
