#pragma once

#include <stdbool.h>
#include <stdio.h>

enum { WORD_SIZE = 32 };

struct entry {
    char word[WORD_SIZE];
    size_t count;
};

/* Words and their counts, by open addressing. A slot whose count is zero is free. */
struct table {
    struct entry *slots;
    size_t capacity, used;
};

void table_count(struct table *table, const char *word);

/* Puts the commonest words first, after which nothing more can be counted. */
void table_rank(struct table *table);

/* Reads the next run of letters, in lower case and cut to fit. */
bool read_word(FILE *file, char word[WORD_SIZE]);
