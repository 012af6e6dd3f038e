/* libFuzzer's entry points. The first argument is the corpus folder, which gets the seeds. */
#include "tests/fuzz/fuzz.h"

#include <limits.h>
#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const char *corpus;

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    corpus = *argc > 1 ? (*argv)[1] : NULL;
    if (corpus)
        fuzz_add_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    fuzz_one((script_t){(const char *)bytes, (const char *)bytes + size});
    return 0;
}

void fuzz_seed_bytes(const void *bytes, size_t size)
{
    static int count;
    char path[PATH_MAX] = "";
    zcoll_append(path, sizeof path, "%s/seed-%d", corpus, count++);
    FILE *file = fopen(path, "we");
    /* The argument may be one input to run again, and no folder. */
    if (file)
        require(fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

void fuzz_seed(const char *text)
{
    fuzz_seed_bytes(text, strlen(text));
}

void require_message(const char *text)
{
    require(*text);
    for (; *text; text++)
        require((unsigned char)*text >= ' ' && *text != 0x7f);
}

const char *fuzz_file(int number, const void *bytes, size_t size)
{
    static char paths[4][32];
    static int files[4];
    if (!*paths[number]) {
        files[number] = memfd_create("input", MFD_CLOEXEC);
        zcoll_append(paths[number], sizeof *paths, "/proc/self/fd/%d", files[number]);
    }
    require(ftruncate(files[number], 0) == 0);
    require(pwrite(files[number], bytes, size, 0) == (ssize_t)size);
    return paths[number];
}
