/* What musl does differently from glibc: threads, timers, spawning, stdio and the allocator. */

#include <assert.h>
#include <glob.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local long own;
static long total;
static sem_t rung;

static void *count(void *unused)
{
    for (; own < 200000; own++) {
        pthread_mutex_lock(&lock);
        total++;
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

static void *wait_for_ever(void *unused)
{
    pause();
    return unused;
}

static void ring(union sigval value)
{
    sem_post(value.sival_ptr);
}

int main(void)
{
    pthread_t threads[4];
    for (int index = 0; index < 4; index++)
        assert(pthread_create(&threads[index], NULL, index ? count : wait_for_ever, NULL) == 0);
    void *result;
    pthread_cancel(threads[0]);
    pthread_join(threads[0], &result);
    for (int index = 1; index < 4; index++)
        pthread_join(threads[index], NULL);
    printf("counted %ld, cancelled %d\n", total, result == PTHREAD_CANCELED);

    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &rung};
    event.sigev_notify_function = ring;
    sem_init(&rung, 0, 0);
    assert(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1000000}, NULL);
    printf("timer %d, ids %d\n", sem_wait(&rung), setgid(getgid()));

    char *block = strcpy(malloc(1 << 20), "kept");
    printf("%s\n", (char *)realloc(block, 64 << 20));

    char line[64];
    FILE *child = popen("touch b.made a.made; echo spawned; exit 3", "r");
    fputs(fgets(line, sizeof line, child), stdout);
    printf("status %d\n", WEXITSTATUS(pclose(child)));
    glob_t found;
    assert(glob("*.made", 0, NULL, &found) == 0);
    printf("%s %s\n", found.gl_pathv[0], realpath(found.gl_pathv[1], NULL));
}
