// Makes many system calls in two threads, and then the mistakes that the sanitizers exist to find.

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int shared;

static void *work(void *unused) {
    int ends[2];
    char byte = 0;
    if (pipe(ends)) abort();
    for (int i = 0; i < 1000; i++)
        if (write(ends[1], &byte, 1) != 1 || read(ends[0], &byte, 1) != 1) abort();
    return 0;
}

static void *race(void *unused) {
    shared++;
    return 0;
}

static void in_two_threads(void *(*job)(void *)) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, job, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
}

int main(void) {
    in_two_threads(work);
    fputs("worked\n", stderr);
    in_two_threads(race);
    volatile int most = INT_MAX;
    most++;
    volatile char *volatile bytes = malloc(8);
    return bytes[8];
}
