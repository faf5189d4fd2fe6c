int in_library(int (*callback)(void))
{
    return callback() + 1;
}
