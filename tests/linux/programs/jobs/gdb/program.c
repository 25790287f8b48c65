// Something to debug. Its argument says how it ends.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int total;
static pthread_barrier_t ready, finished;

double half(int number) { return number / 2.0; }

static int factorial(int n) {
    if (n == 1)
        return 1;
    return n * factorial(n - 1);
}

static void *idle(void *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&ready);
    pthread_barrier_wait(&finished);
    return NULL;
}

static void crash(int *nowhere, const char *note) { *nowhere = *note; }

static void sleep_for_two_seconds(void) {
    struct timespec start, end, span = {2};
    clock_gettime(CLOCK_MONOTONIC, &start);
    fclose(fopen("asleep", "w"));
    int result = nanosleep(&span, NULL);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("slept: %d, whole time: %d, total: %d\n", result, end.tv_sec - start.tv_sec >= 2, total);
}

int main(int count, char **arguments) {
    pthread_t first, second;
    pthread_barrier_init(&ready, NULL, 3);
    pthread_barrier_init(&finished, NULL, 3);
    pthread_create(&first, NULL, idle, "first");
    pthread_create(&second, NULL, idle, "second");
    pthread_barrier_wait(&ready);
    // Often enough for the call to be rewritten.
    for (int i = 0; i < 1000; i++)
        getppid();
    total = factorial(4);
    total += getppid() > 0;
    if (!strcmp(arguments[1], "crash"))
        crash(NULL, strdup("on the heap"));
    if (!strcmp(arguments[1], "sleep"))
        sleep_for_two_seconds();
    pthread_barrier_wait(&finished);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    return total;
}
