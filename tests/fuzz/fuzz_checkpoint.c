/* A checkpoint's files. Each shard is three lines: its description, its tensors and its data. The
 * last line describes the manifest, where $ stands for the next shard's checksum. A header gets its
 * length and checksum, as no mutation would; but after the word !, a line is the whole file. */
#include "checkpoints/arrays.h"
#include "checkpoints/folder.h"
#include "checkpoints/safetensors.h"
#include "roles/ps/spec.h"
#include "tests/fuzz/fuzz.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARDS = 2, MANIFEST = SHARDS, MAX_READ = 1 << 20 };

static char folder[] = "/tmp/zcoll-fuzz-XXXXXX";
static zcoll_path_t inside, names[SHARDS + 1];

static void remove_folder(void)
{
    for (int file = 0; file <= MANIFEST; file++)
        unlink(names[file].text);
    rmdir(inside.text);
    rmdir(folder);
}

/* Links to files in memory. */
static void make_folder(void)
{
    require(mkdtemp(folder) && atexit(remove_folder) == 0);
    inside = zcoll_path(folder, zcoll_checkpoint_entry(1).text);
    require(mkdir(inside.text, S_IRWXU) == 0);
    for (int file = 0; file <= MANIFEST; file++) {
        const zcoll_entry_name_t shard = zcoll_shard_entry(file);
        names[file] = zcoll_path(inside.text, file == MANIFEST ? ZCOLL_MANIFEST : shard.text);
        require(symlink(fuzz_file(file, "", 0), names[file].text) == 0);
    }
}

/* Returns the header's checksum. */
static uint64_t write_file(int file, const char *description, script_t tensors, script_t data)
{
    json_t *metadata =
        json_pack("{ss? so}", "zcoll", description, "zcoll_checksum",
                  zcoll_checksum_to_json(zcoll_hash(description, strlen(description), 0)));
    char *text = json_dumps(metadata, JSON_COMPACT), *bytes;
    const int size = asprintf(&bytes, "12345678{\"__metadata__\":%s%.*s}%*s", text ? text : "",
                              (int)script_size(tensors), tensors.at, (int)script_size(data), "");
    require(size > 0);
    const uint64_t header_size = (size_t)size - sizeof header_size - script_size(data);
    memcpy(bytes, &header_size, sizeof header_size);
    memcpy(bytes + sizeof header_size + header_size, data.at, script_size(data));
    fuzz_file(file, bytes, (size_t)size);
    const uint64_t checksum = zcoll_hash(bytes + sizeof header_size, header_size, 0);
    free(bytes);
    free(text);
    json_decref(metadata);
    return checksum;
}

static uint64_t write_shard(int file, script_t *input)
{
    script_t line, tensors, data;
    script_line(input, &line);
    if (script_word(&line, "!")) {
        fuzz_file(file, line.at, script_size(line));
        return 0;
    }
    script_line(input, &tensors);
    script_line(input, &data);
    char *description = script_text(&line);
    const uint64_t checksum = write_file(file, description, tensors, data);
    free(description);
    return checksum;
}

static void write_checkpoint(script_t input)
{
    uint64_t checksums[SHARDS];
    for (int file = 0; file < SHARDS; file++)
        checksums[file] = write_shard(file, &input);
    char description[512] = "";
    for (int shard = 0; input.at < input.end; input.at++) {
        if (*input.at == '$')
            zcoll_append(description, sizeof description, "\"%016" PRIx64 "\"",
                         checksums[shard++ % SHARDS]);
        else
            zcoll_append(description, sizeof description, "%c", *input.at);
    }
    write_file(MANIFEST, description, input, input);
}

/* What was opened as whole can be read whole. */
static void read_arrays(zcoll_checkpoint_t *checkpoint, bool whole)
{
    size_t count;
    const zcoll_array_t *arrays = zcoll_checkpoint_arrays(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        require(zcoll_checkpoint_find(checkpoint, arrays[i].name) == &arrays[i]);
        require(zcoll_array_size(&arrays[i]) <= MAX_READ);
        zcoll_ps_tensor_t tensor = {.name = arrays[i].name, .type = arrays[i].type};
        zcoll_spec_read_note(arrays[i].note, &tensor, &(uint64_t){0});
        (void)zcoll_spec_check(&tensor);
        zcoll_array_t wanted = arrays[i];
        wanted.data = malloc(zcoll_array_size(&wanted));
        const zcoll_status_t status = zcoll_checkpoint_read(checkpoint, &wanted, 1);
        require(status == ZCOLL_OK || status == ZCOLL_EINVAL || !whole);
        free(wanted.data);
    }
}

void fuzz_one(script_t input)
{
    if (!*inside.text)
        make_folder();
    write_checkpoint(input);
    for (int whole = 0; whole < 2; whole++) {
        zcoll_checkpoint_t *checkpoint;
        const zcoll_status_t status = whole ? zcoll_checkpoint_open_newest(&checkpoint, folder, 0)
                                            : zcoll_checkpoint_open(&checkpoint, folder, 1);
        if (status != ZCOLL_OK) {
            require(status == ZCOLL_EPROTO || status == ZCOLL_EMISMATCH);
            require_message(zcoll_last_error());
            return;
        }
        read_arrays(checkpoint, whole);
        zcoll_checkpoint_destroy(&checkpoint);
    }
}

void fuzz_add_seeds(void)
{
    char seed[1024] = "";
    for (int shard = 0; shard < SHARDS; shard++)
        zcoll_append(seed, sizeof seed,
                     "{\"a\":{\"first_row\":%d,\"rows\":2,\"checksum\":\"%016" PRIx64 "\"},"
                     "\"b%d\":{\"first_row\":0,\"rows\":1,\"checksum\":\"%016" PRIx64 "\","
                     "\"note\":\"{\\\"optimizer\\\":\\\"sgd\\\",\\\"mode\\\":\\\"sync\\\"}\"}}\n"
                     ",\"a\":{\"dtype\":\"F16\",\"shape\":[1,2],\"data_offsets\":[0,4]},"
                     "\"b%d\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[4,5]}\n"
                     "aaaab\n",
                     shard, zcoll_hash("aaaa", 4, 0), shard, zcoll_hash("b", 1, 0), shard);
    zcoll_append(seed, sizeof seed, "{\"version\":1,\"step\":7,\"final\":false,\"shards\":[$,$]}");
    fuzz_seed(seed);
    static const char raw[] = "! \x02\0\0\0\0\0\0\0{}\n! \n"
                              "{\"version\":1,\"step\":0,\"final\":true,\"shards\":[$]}";
    fuzz_seed_bytes(raw, sizeof raw - 1);
}
