#include <ctype.h>

#include "words.h"

bool read_word(FILE *file, char word[WORD_SIZE])
{
    size_t length = 0;
    for (int byte; (byte = getc(file)) != EOF && (isalpha(byte) || length == 0);)
        if (isalpha(byte) && length < WORD_SIZE - 1)
            word[length++] = tolower(byte);
    word[length] = '\0';
    return length > 0;
}
