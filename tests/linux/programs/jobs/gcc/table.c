#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "words.h"

static struct entry *find(const struct table *table, const char *word)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *letter = word; *letter; letter++)
        hash = (hash ^ (unsigned char)*letter) * 0x100000001b3;
    for (;; hash++) {
        struct entry *slot = &table->slots[hash % table->capacity];
        if (slot->count == 0 || strcmp(slot->word, word) == 0)
            return slot;
    }
}

static void grow(struct table *table)
{
    struct table old = *table;
    table->capacity = 2 * old.capacity + 15;
    table->slots = calloc(table->capacity, sizeof *table->slots);
    if (!table->slots)
        err(1, "cannot grow the table");
    for (size_t index = 0; index < old.capacity; index++)
        if (old.slots[index].count > 0)
            *find(table, old.slots[index].word) = old.slots[index];
    free(old.slots);
}

void table_count(struct table *table, const char *word)
{
    if (2 * table->used >= table->capacity)
        grow(table);
    struct entry *slot = find(table, word);
    if (slot->count++ == 0) {
        strcpy(slot->word, word);
        table->used++;
    }
}

static int by_rank(const void *one, const void *other)
{
    const struct entry *a = one, *b = other;
    return a->count == b->count ? strcmp(a->word, b->word) : a->count < b->count ? 1 : -1;
}

void table_rank(struct table *table)
{
    if (table->slots)
        qsort(table->slots, table->capacity, sizeof *table->slots, by_rank);
}
