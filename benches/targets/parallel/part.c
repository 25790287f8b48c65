// A table of words, with about the headers and the code of a small module.
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern int total;

struct entry {
    char *word;
    int count;
    struct entry *next;
};

static struct entry *buckets[61 + NUMBER];
#define BUCKETS (sizeof buckets / sizeof *buckets)

static size_t hash(const char *word) {
    size_t sum = NUMBER;
    while (*word) sum = sum * 31 + tolower((unsigned char)*word++);
    return sum % BUCKETS;
}

static struct entry *find_or_add(const char *word) {
    struct entry **link = &buckets[hash(word)];
    while (*link && strcasecmp((*link)->word, word)) link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof **link))) (*link)->word = strdup(word);
    return *link;
}

static void count_words(char *text) {
    for (char *rest, *word; (word = strtok_r(text, " ,.", &rest)); text = NULL) {
        struct entry *entry = find_or_add(word);
        if (!entry) perror("count"), _exit(errno);
        entry->count++;
    }
}

static size_t list_by_count(struct entry **into, size_t room) {
    size_t length = 0;
    for (size_t bucket = 0; bucket < BUCKETS; bucket++) {
        for (struct entry *entry = buckets[bucket]; entry && length < room; entry = entry->next) {
            size_t place = length++;
            for (; place && into[place - 1]->count < entry->count; place--) into[place] = into[place - 1];
            into[place] = entry;
        }
    }
    return length;
}

__attribute__((constructor)) static void add_number(void) {
    char text[64];
    struct entry *listed[8];
    snprintf(text, sizeof text, "part %d, and again %d.", NUMBER, NUMBER);
    count_words(text);
    if (list_by_count(listed, 8)) total += atoi(listed[0]->word);
}
