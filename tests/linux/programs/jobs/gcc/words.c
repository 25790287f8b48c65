/* Prints the commonest words of standard input, and the entropy of all of them. */

#include <math.h>
#include <stdlib.h>

#include "words.h"

int main(int argc, char **argv)
{
    size_t wanted = argc > 1 ? strtoul(argv[1], NULL, 10) : 10, total = 0;
    struct table table = {0};
    for (char word[WORD_SIZE]; read_word(stdin, word); total++)
        table_count(&table, word);
    table_rank(&table);

    double entropy = 0;
    for (size_t rank = 0; rank < table.used; rank++) {
        double share = (double)table.slots[rank].count / total;
        entropy -= share * log2(share);
        if (rank < wanted)
            printf("%6zu %s\n", table.slots[rank].count, table.slots[rank].word);
    }
    printf("%zu words, %zu different, %.3f bits each\n", total, table.used, entropy);
    free(table.slots);
}
