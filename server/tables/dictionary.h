/* The distinct words of a column, each with its count. A zeroed dictionary is empty. */
#ifndef BNND_SERVER_TABLES_DICTIONARY_H
#define BNND_SERVER_TABLES_DICTIONARY_H

#include "server/base/text.h"
#include "server/tables/span.h"

typedef enum {
    WORD_TEXT,
    WORD_NUMBER, /* this and the next come only from a file that has types */
    WORD_BOOLEAN,
    WORD_MISSING,        /* such as NA, which may yet prove to be a level */
    WORD_QUOTED_MISSING, /* the same in quotes */
} word_type;

typedef struct {
    size_t start, size; /* in the dictionary's `letters` */
    word_type type;
    int64_t count, first_row;
    double value; /* the word's number, date or level, once it is converted */
} table_word;

typedef struct {
    int count;
    table_word *words; /* in the order first seen */
    int bucket_count;  /* a power of two, at least twice `count` */
    int *buckets;      /* a word's index plus one, or 0 */
    text_buffer letters;
} table_dictionary;

/* Counts the word, and returns its index, or -1 if memory ran out. */
int dictionary_add(table_dictionary *dictionary, span text, word_type type, int64_t row);

/* The word's index, or -1. */
int dictionary_find(const table_dictionary *dictionary, span text, word_type type);

/* A word's text, which a NUL follows. It is valid until the next word is added. */
static inline span dictionary_text(const table_dictionary *dictionary, int index) {
    const char *start = dictionary->letters.bytes + dictionary->words[index].start;
    return (span){start, start + dictionary->words[index].size};
}

void dictionary_free(table_dictionary *dictionary);

#endif
