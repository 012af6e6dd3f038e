#include "status_text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_RANGES = 6, MAX_COLUMNS = 16, MAX_PADDED_WIDTH = 40, MAX_LINE = 4096 };

const char *text_in(const json_t *item, const char *key)
{
    const char *text = json_string_value(json_object_get(item, key));
    return text ? text : "";
}

json_int_t number_in(const json_t *item, const char *key)
{
    const json_t *number = json_object_get(item, key);
    return json_is_integer(number) ? json_integer_value(number) : -1;
}

bool flag_in(const json_t *item, const char *key)
{
    return json_is_true(json_object_get(item, key));
}

phrase_t phrase(const char *format, ...)
{
    phrase_t result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof result.text, format, arguments);
    va_end(arguments);
    return result;
}

phrase_t value_in(const json_t *item, const char *key)
{
    const json_t *value = json_object_get(item, key);
    if (json_is_integer(value))
        return phrase("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (json_is_real(value))
        return phrase("%g", json_real_value(value));
    return phrase("%s", text_in(item, key));
}

json_t *group_by(const json_t *items, key_maker_t *key_of, const json_t *context)
{
    json_t *groups = json_object(), *item;
    for_each_item(item, items) {
        const phrase_t key = key_of(context, item);
        if (!json_object_get(groups, key.text))
            json_object_set_new_nocheck(groups, key.text, json_array());
        json_array_append(json_object_get(groups, key.text), item);
    }
    return groups;
}

/* ---- Ranks ---- */

bool ranks_hold(const ranks_t *ranks, json_int_t rank)
{
    return rank >= 0 && rank < ZCOLL_MAX_RANKS && ranks->holds[rank];
}

void ranks_add(ranks_t *ranks, json_int_t rank)
{
    if (rank < 0 || rank >= ZCOLL_MAX_RANKS || ranks->holds[rank])
        return;
    ranks->holds[rank] = true;
    ranks->count++;
}

void ranks_read(ranks_t *ranks, const json_t *list)
{
    *ranks = (ranks_t){0};
    const json_t *rank;
    for_each_item(rank, list)
        ranks_add(ranks, json_integer_value(rank));
}

phrase_t ranks_listed(const ranks_t *ranks)
{
    phrase_t list = {""};
    int left = ranks->count;
    for (int first = 0, ranges = 0; left > 0 && ranges < MAX_RANGES; first++) {
        if (!ranks->holds[first])
            continue;
        int last = first;
        while (ranks_hold(ranks, last + 1))
            last++;
        list = phrase("%s%s%d", list.text, ranges++ ? "," : "", first);
        if (last > first)
            list = phrase("%s-%d", list.text, last);
        left -= last - first + 1;
        first = last;
    }
    return left > 0 ? phrase("%s and %d more", list.text, left) : list;
}

phrase_t ranks_named(const ranks_t *ranks)
{
    return phrase("rank%s %s", ranks->count == 1 ? "" : "s", ranks_listed(ranks).text);
}

/* ---- Printing ---- */

static bool is_continuation(char byte)
{
    return (byte & 0xc0) == 0x80;
}

/* The texts were valid UTF-8, but may have been cut since: what is left of a character gives 0. */
static unsigned next_character(const char **text)
{
    const unsigned char lead = (unsigned char)*(*text)++;
    if (lead < 0x80)
        return lead;
    int missing = (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    unsigned code = missing ? lead & (0x3fU >> missing) : 0;
    for (; missing > 0 && is_continuation(**text); missing--)
        code = code << 6 | (*(*text)++ & 0x3f);
    return missing ? 0 : code;
}

/* Controls, line separators, and the marks that change the direction of writing. */
static bool needs_escape(unsigned code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x061c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* Returns the number of characters shown. A NULL stream only counts them. */
static int put_plain(const char *text, FILE *stream)
{
    int width = 0;
    while (*text) {
        const char *start = text;
        const unsigned code = next_character(&text);
        if (code == 0)
            continue;
        char shown[16];
        if (needs_escape(code)) {
            width += snprintf(shown, sizeof shown, code < 0x80 ? "\\x%02x" : "\\u%04x", code);
        } else {
            snprintf(shown, sizeof shown, "%.*s", (int)(text - start), start);
            width++;
        }
        if (stream)
            fputs(shown, stream);
    }
    return width;
}

void print_line(const char *format, ...)
{
    char line[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    put_plain(line, stdout);
    putchar('\n');
}

void table_add(json_t *rows, ...)
{
    json_t *row = json_array();
    va_list cells;
    va_start(cells, rows);
    for (const char *cell; (cell = va_arg(cells, const char *));)
        json_array_append_new(row, json_string_nocheck(cell));
    va_end(cells);
    json_array_append_new(rows, row);
}

static const char *cell_at(const json_t *rows, size_t row, size_t column)
{
    const char *text = json_string_value(json_array_get(json_array_get(rows, row), column));
    return text ? text : "";
}

/* 0 for a column to leave out. One very long cell does not widen the others. */
static int column_width(const json_t *rows, size_t row_count, size_t column)
{
    int width = 0;
    for (size_t row = row_count; row-- > 0 && (row > 0 || width > 0);) {
        const int needed = put_plain(cell_at(rows, row, column), NULL);
        width = needed > width ? needed : width;
    }
    return width < MAX_PADDED_WIDTH ? width : MAX_PADDED_WIDTH;
}

void print_table(json_t *rows, size_t limit)
{
    const size_t total = json_array_size(rows) - 1, shown = total < limit ? total : limit;
    int widths[MAX_COLUMNS];
    for (size_t column = 0; column < MAX_COLUMNS; column++)
        widths[column] = column_width(rows, shown + 1, column);

    for (size_t row = 0; shown > 0 && row <= shown; row++) {
        if (row == 0)
            putchar('\n');
        int padding = 0;
        for (size_t column = 0; column < MAX_COLUMNS; column++) {
            const char *cell = cell_at(rows, row, column);
            if (widths[column] == 0)
                continue;
            padding += 2;
            if (*cell) {
                printf("%*s", padding, "");
                padding = 0;
            }
            const int width = put_plain(cell, stdout);
            padding += width < widths[column] ? widths[column] - width : 0;
        }
        putchar('\n');
    }
    if (shown < total)
        print_line("  and %zu more (--all shows them)", total - shown);
    json_decref(rows);
}
