#include <stdio.h>

// Each part adds its number as the program starts.
int total;

int main(void) {
    printf("%d\n", total);
}
