/* Built with two values of ROOM, it makes two libraries whose code lies alike but whose frames
 * differ. The larger frame is full of what would be a fine return address for the smaller. */
#ifndef ROOM
#define ROOM 4
#endif

void plugin_call(void (*function)(void *), void *decoy)
{
    void *volatile words[ROOM];
    for (volatile int i = 0; i < ROOM; i++)
        words[i] = decoy;
    function(__builtin_return_address(0));
    (void)words[0];
}
