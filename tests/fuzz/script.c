#include "tests/fuzz/fuzz.h"

#include <ctype.h>

/* Deeper than records may nest. */
enum { MAX_DEPTH = 40 };

static script_t take_until(script_t *text, char separator)
{
    const char *found = memchr(text->at, separator, script_size(*text));
    const script_t piece = {text->at, found ? found : text->end};
    text->at = found ? found + 1 : text->end;
    return piece;
}

bool script_line(script_t *script, script_t *line)
{
    const bool more = script->at < script->end;
    *line = take_until(script, '\n');
    return more;
}

bool script_word(script_t *line, const char *word)
{
    script_t rest = *line;
    const script_t next = take_until(&rest, ' ');
    const bool found = script_size(next) == strlen(word) && !memcmp(next.at, word, strlen(word));
    if (found)
        *line = rest;
    return found;
}

uint64_t script_number(script_t *line)
{
    uint64_t number = 0;
    for (script_t word = take_until(line, ' '); word.at < word.end; word.at++)
        if (isdigit((unsigned char)*word.at))
            number = number * 10 + (uint64_t)(*word.at - '0');
    return number;
}

char *script_text(script_t *line)
{
    char *text = strndup(line->at, script_size(*line));
    line->at = line->end;
    return text;
}

static void pack_word(msgpack_packer *packer, script_t word)
{
    const int first = word.at < word.end ? (unsigned char)*word.at : 0;
    if (script_word(&word, "nil"))
        msgpack_pack_nil(packer);
    else if (script_word(&word, "true"))
        msgpack_pack_true(packer);
    else if (script_word(&word, "false"))
        msgpack_pack_false(packer);
    else if (first == '#')
        msgpack_pack_bin_with_body(packer, word.at + 1, script_size(word) - 1);
    else if (first == '-')
        msgpack_pack_int64(packer, (int64_t)-script_number(&word));
    else if (isdigit(first) && memchr(word.at, '.', script_size(word)))
        msgpack_pack_double(packer, (double)script_number(&word) / 10);
    else if (isdigit(first))
        msgpack_pack_uint64(packer, script_number(&word));
    else
        msgpack_pack_str_with_body(packer, word.at, script_size(word));
}

static void pack_value(msgpack_packer *packer, script_t *line, int depth)
{
    const msgpack_sbuffer *buffer = packer->data;
    const bool nested = depth < MAX_DEPTH && script_word(line, "(");
    const bool map = !nested && depth < MAX_DEPTH && script_word(line, "{");
    if (!nested && !map && !(depth < MAX_DEPTH && script_word(line, "["))) {
        pack_word(packer, take_until(line, ' '));
        return;
    }
    /* A head with a count of 16 bits, to fill in afterwards. */
    (nested ? msgpack_pack_bin : map ? msgpack_pack_map : msgpack_pack_array)(packer, UINT16_MAX);
    const size_t head_end = buffer->size;
    size_t count = 0;
    if (nested) {
        pack_value(packer, line, depth + 1);
        count = buffer->size - head_end;
    }
    for (; !nested && line->at < line->end && !script_word(line, map ? "}" : "]"); count++)
        for (int part = 0; part <= map; part++)
            pack_value(packer, line, depth + 1);
    buffer->data[head_end - 2] = (char)(count >> 8);
    buffer->data[head_end - 1] = (char)count;
}

zcoll_record_t script_value(script_t *line)
{
    static msgpack_sbuffer buffer;
    msgpack_sbuffer_clear(&buffer);
    if (script_word(line, "!") && line->at < line->end) {
        msgpack_sbuffer_write(&buffer, line->at, script_size(*line));
        line->at = line->end;
    } else {
        pack_value(&(msgpack_packer){&buffer, msgpack_sbuffer_write}, line, 0);
    }
    return (zcoll_record_t){.bytes = zcoll_duplicate(buffer.data, buffer.size),
                            .size = buffer.size};
}
