/* Calls a C function of up to three pointers in a loop, so that the floor has no Python in it. */
int repeat(int (*function)(void *, void *, void *), void *a, void *b, void *c, int count) {
    int status = 0;
    while (count-- && !status) status = function(a, b, c);
    return status;
}
