// With an argument, it loses a block. Another is held only by a thread's stack, and is no leak.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_barrier_t ready;

static void *hold(void *unused) {
    char *volatile held = malloc(100);
    pthread_barrier_wait(&ready);
    for (;;)
        pause();
    return held;
}

static void *lose(void *unused) {
    char *volatile lost = malloc(4242);
    return lost = NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_barrier_init(&ready, NULL, 2);
    pthread_create(&thread, NULL, hold, NULL);
    pthread_barrier_wait(&ready);
    if (count > 1) {
        pthread_create(&thread, NULL, lose, NULL);
        pthread_join(thread, NULL);
    }
    puts("done");
    fflush(stdout);
}
