#include "support/basics.h"

#include <xxhash.h>

uint64_t zcoll_hash(const void *bytes, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, size, seed);
}

void *zcoll_duplicate(const void *bytes, size_t size)
{
    void *copy = size ? malloc(size) : NULL;
    return copy ? memcpy(copy, bytes, size) : NULL;
}

int zcoll_compare_ints(const void *left, const void *right)
{
    const int a = *(const int *)left, b = *(const int *)right;
    return (a > b) - (a < b);
}

const char *zcoll_trim(const char *text, size_t *length)
{
    static const char blanks[] = " \t\r\n", byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    text += strspn(text, blanks);
    *length = strlen(text);
    while (*length > 0 && strchr(blanks, text[*length - 1]))
        --*length;
    return text;
}
