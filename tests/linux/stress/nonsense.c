// Makes seeded random system calls with likely and unlikely arguments. It is for a guest only.
// Takes the first and the last seed, and prints how many of the rounds ran to their end.
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define PICK(array) array[random() % (sizeof array / sizeof *array)]
enum { WORDS = 1024, CALLS = 400, LAST_CALL = 452 };

static const char *paths[] = {"", ".", "..", "a", "b", "a/b", "a/", "user.a", "file", "/dev/zero",
                              "/dev/ptmx", "/proc/self/fd/4", "/proc/self/maps", "/proc/self"};
static const long edges[] = {-1, AT_FDCWD, INT_MAX, INT_MIN, UINT_MAX, LONG_MAX, LONG_MIN,
                             LONG_MAX - 4095, -4096, 4095, 4096, 8192, (1l << 47) - 4096};
static long *words;

static long argument(void) {
    switch (random() % 12) {
    case 0: case 1: return 0;
    case 2: case 3: case 4: return random() % 16;
    case 5: return 1l << random() % 32 | random() % 4;
    case 6: return random() % 2 ? random() % 64 : 1024 + random() % 12;
    case 7: return PICK(edges);
    case 8: return (long)PICK(paths);
    case 9: return (long)words;
    default: return (long)(words + random() % WORDS);
    }
}

// Those that would only end the round early, or reach the process that leads the rounds.
static int is_dull(int call) {
    static const int dull[] = {SYS_exit, SYS_exit_group, SYS_rt_sigreturn, SYS_fork, SYS_vfork,
                               SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_prlimit64,
                               SYS_rt_tgsigqueueinfo, SYS_pidfd_send_signal, SYS_clone, SYS_clone3,
                               SYS_setitimer, SYS_alarm, SYS_rt_sigprocmask, SYS_rt_sigsuspend};
    for (size_t index = 0; index < sizeof dull / sizeof *dull; index++)
        if (call == dull[index]) return 1;
    return call > 334 && call < 424;
}

static void interrupt(int signal) {}

static void play(int seed) {
    int pair[2];
    srandom(seed);
    close_range(0, ~0u, 0);
    int file = open("file", O_RDWR | O_CREAT, 0777);
    ftruncate(file, 8192);
    open(".", O_RDONLY), pipe(pair), socketpair(AF_UNIX, 1 + seed % 2, 0, pair);
    epoll_create(1), eventfd(1, 0), inotify_init(), timerfd_create(0, 0);
    memfd_create("", MFD_ALLOW_SEALING), socket(AF_INET, 1 + seed % 2, 0), open("/dev/ptmx", O_RDWR);
    words = mmap(0, WORDS * sizeof *words, PROT_READ | PROT_WRITE,
                 seed % 3 ? MAP_PRIVATE : MAP_SHARED, file, 0);
    signal(SIGPIPE, SIG_IGN), signal(SIGXFSZ, SIG_IGN);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, 0);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
    for (int round = 0; round < CALLS; round++) {
        int call = random() % (LAST_CALL + 1);
        for (int index = 0; index < WORDS; index++) words[index] = argument();
        for (int again = 0; again < 8 && !is_dull(call); again++)
            syscall(call, argument(), argument(), argument(), argument(), argument(), argument());
    }
}

int main(int count, char **arguments) {
    int first = atoi(arguments[1]), last = atoi(arguments[2]), finished = 0;
    sigset_t children;
    sigemptyset(&children), sigaddset(&children, SIGCHLD), sigprocmask(SIG_BLOCK, &children, 0);
    for (int seed = first; seed <= last; seed++) {
        int status, child = fork();
        if (child == 0) play(seed), _exit(0);
        if (sigtimedwait(&children, 0, &(struct timespec){2}) < 0)
            kill(child, SIGKILL), sigwaitinfo(&children, 0);
        waitpid(child, &status, 0);
        finished += status == 0;
    }
    printf("%d\n", finished);
}
