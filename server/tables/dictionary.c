/* A hash table of words, with open addressing. */
#include "server/tables/dictionary.h"

#include <stdlib.h>
#include <xxhash.h>

/* The bucket that holds the word, or the empty one where it belongs. The table's address seeds the
 * hash, so that no file can be prepared to collide. */
static int *find_bucket(const table_dictionary *dictionary, span text, word_type type) {
    const uint64_t mask = (uint64_t)dictionary->bucket_count - 1;
    uint64_t at = XXH3_64bits_withSeed(text.at, span_size(text), (uintptr_t)dictionary->buckets);
    for (;; at++) {
        int *bucket = &dictionary->buckets[at & mask];
        if (*bucket == 0)
            return bucket;
        const table_word *word = &dictionary->words[*bucket - 1];
        if (word->type == type && word->size == span_size(text) &&
            memcmp(dictionary->letters.bytes + word->start, text.at, word->size) == 0)
            return bucket;
    }
}

static bool grow(table_dictionary *dictionary) {
    const int bucket_count = dictionary->bucket_count ? 2 * dictionary->bucket_count : 16;
    table_word *words = realloc(dictionary->words, bucket_count / 2 * sizeof *words);
    if (!words)
        return false;

    dictionary->words = words;
    int *buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return false;

    free(dictionary->buckets);
    dictionary->buckets = buckets;
    dictionary->bucket_count = bucket_count;
    for (int i = 0; i < dictionary->count; i++)
        *find_bucket(dictionary, dictionary_text(dictionary, i), words[i].type) = i + 1;
    return true;
}

int dictionary_add(table_dictionary *dictionary, span text, word_type type, int64_t row) {
    if (dictionary->count == dictionary->bucket_count / 2 && !grow(dictionary))
        return -1;
    int *bucket = find_bucket(dictionary, text, type);
    if (*bucket == 0) {
        dictionary->words[dictionary->count] = (table_word){.start = dictionary->letters.size,
                                                            .size = span_size(text),
                                                            .type = type,
                                                            .first_row = row};
        text_bytes(&dictionary->letters, text.at, span_size(text));
        text_bytes(&dictionary->letters, "", 1);
        if (dictionary->letters.failed)
            return -1;
        *bucket = ++dictionary->count;
    }
    dictionary->words[*bucket - 1].count++;
    return *bucket - 1;
}

int dictionary_find(const table_dictionary *dictionary, span text, word_type type) {
    return dictionary->count ? *find_bucket(dictionary, text, type) - 1 : -1;
}

void dictionary_free(table_dictionary *dictionary) {
    free(dictionary->words);
    free(dictionary->buckets);
    text_free(&dictionary->letters);
    *dictionary = (table_dictionary){0};
}
