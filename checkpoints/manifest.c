#include "checkpoints/manifest.h"

#include "checkpoints/folder.h"

zcoll_status_t zcoll_manifest_write(const char *path, const zcoll_save_options_t *options,
                                    const zcoll_file_t *shards, int shard_count)
{
    json_t *description = json_pack("{si sI sb s[]}", "version", ZCOLL_CHECKPOINT_VERSION, "step",
                                    (json_int_t)options->step, "final", options->final, "shards");
    int failed = 0;
    for (int i = 0; i < shard_count; i++)
        failed |= json_array_append_new(json_object_get(description, "shards"),
                                        zcoll_checksum_to_json(shards[i].header_checksum));
    const zcoll_status_t status =
        failed ? zcoll_out_of_memory()
               : zcoll_file_write(path, ZCOLL_MANIFEST, description, NULL, 0);
    json_decref(description);
    return status;
}

static zcoll_status_t read_description(zcoll_manifest_t *manifest)
{
    json_t *description = manifest->file.description;
    const json_int_t version = json_integer_value(json_object_get(description, "version"));
    if (version > ZCOLL_CHECKPOINT_VERSION)
        return zcoll_fail(ZCOLL_EMISMATCH,
                          "it has format version %lld, and zcoll %s reads up to version %d",
                          version, ZCOLL_VERSION, ZCOLL_CHECKPOINT_VERSION);
    json_int_t step;
    int final;
    if (version < 1 ||
        json_unpack(description, "{sI sb so}", "step", &step, "final", &final, "shards",
                    &manifest->shards) != 0 ||
        step < 0 || json_array_size(manifest->shards) < 1 ||
        json_array_size(manifest->shards) > ZCOLL_MAX_SHARDS || manifest->file.data_size != 0)
        return zcoll_fail(ZCOLL_EPROTO, ZCOLL_MANIFEST " is malformed");
    manifest->step = (uint64_t)step;
    manifest->final = final;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_manifest_open(zcoll_manifest_t *manifest, const char *path)
{
    ZCOLL_TRY(zcoll_file_open(&manifest->file, path, ZCOLL_MANIFEST));
    const zcoll_status_t status = read_description(manifest);
    if (status != ZCOLL_OK)
        zcoll_file_close(&manifest->file);
    return status;
}

zcoll_checkpoint_info_t zcoll_info_of(uint64_t number, uint64_t step, bool final)
{
    zcoll_checkpoint_info_t info = {.number = number, .step = step, .final = final};
    zcoll_append(info.name, sizeof info.name, "%s", zcoll_checkpoint_entry(number).text);
    return info;
}
