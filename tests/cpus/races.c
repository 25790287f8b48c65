// Races among threads, each of which prints "held" or says what broke. Arguments: a race and a seed.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#define THREADS 4
#define PAGE 4096
#define CHECK(claim) ((claim) ? (void)0 : (printf("line %d: %s\n", __LINE__, #claim), exit(1)))

static unsigned seed;
static atomic_int is_over;
static pthread_t threads[THREADS];

static void start(int count, void *(*work)(void *)) {
    for (long i = 0; i < count; i++) CHECK(!pthread_create(&threads[i], 0, work, (void *)i));
}

static void join(int count) {
    is_over = 1;
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}

// Lets the threads drift against each other.
static void dawdle(unsigned *state) {
    int choice = rand_r(state) % 64;
    if (choice == 0) sched_yield();
    for (volatile int i = 0; i < choice * 20; i++) {}
}

static void *map(int protection, int flags) {
    void *page = mmap(0, PAGE, protection, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    return page;
}

// Waits for another thread, which may need this CPU.
#define AWAIT(claim) for (int spins = 1; !(claim); spins++) if (spins % 2000 == 0) sched_yield()

enum { TURNS = 1500 };
static pthread_mutex_t mutexes[2];
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static volatile long counts[2], turn;

static void *take_turns(void *number) {
    unsigned state = seed + (long)number;
    for (int i = 0; i < TURNS; i++) {
        int which = i % 2;
        CHECK(!pthread_mutex_lock(&mutexes[which]));
        long before = counts[which];
        dawdle(&state);
        counts[which] = before + 1;
        if (i % 10 == 0) {
            while (turn % THREADS != (long)number) pthread_cond_wait(&changed, &mutexes[0]);
            turn++;
            pthread_cond_broadcast(&changed);
        }
        CHECK(!pthread_mutex_unlock(&mutexes[which]));
    }
    return 0;
}

static void locks(void) {
    pthread_mutexattr_t inheriting;
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&mutexes[1], &inheriting);
    start(THREADS, take_turns);
    join(THREADS);
    CHECK(counts[0] == THREADS * TURNS / 2 && counts[1] == counts[0]);
}

static atomic_int handled;
static void count_signal(int) { handled++; }

static void *spin_or_call(void *number) {
    while (!is_over) if ((long)number % 2) CHECK(syscall(SYS_getpid) == getpid());
    return 0;
}

static void signals(void) {
    signal(SIGUSR1, count_signal);
    start(2, spin_or_call);
    for (int i = 1; i <= 150; i++) {
        pthread_kill(threads[rand_r(&seed) % 2], SIGUSR1);
        AWAIT(handled == i);
    }
    join(2);
}

// Two counters, pages apart, of which the first is never behind and at most one ahead.
static struct { volatile long first; char gap[64 * PAGE]; volatile long second; } pairs[2];

static void *count_in_pairs(void *number) {
    while (!is_over) pairs[(long)number].first++, pairs[(long)number].second++;
    return 0;
}

static void forks(void) {
    memset(pairs, 0, sizeof pairs);
    start(2, count_in_pairs);
    for (int i = 0; i < 40; i++) {
        // A large process shares its pages instead of copying them.
        if (i == 20) CHECK(mmap(0, 24 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
        dawdle(&seed);
        int status, child = fork();
        if (!child) {
            long seen = pairs[0].first + pairs[1].first;
            usleep(200);
            for (int j = 0; j < 2; j++) if ((unsigned long)(pairs[j].first - pairs[j].second) > 1) _exit(1);
            _exit(seen != pairs[0].first + pairs[1].first);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    join(2);
    CHECK(pairs[0].first == pairs[0].second && pairs[1].first == pairs[1].second);
}

static volatile long *shared;

static void *count_shared(void *) {
    for (;;) ++*shared, getppid();
    return 0;
}

// Has the kernel keep changing `shared[2]`.
static void *call_for_ever(void *) {
    for (;;) CHECK(!syscall(SYS_clock_gettime, CLOCK_MONOTONIC, shared + 1));
    return 0;
}

static void execs(void) {
    shared = map(PROT_READ | PROT_WRITE, MAP_SHARED);
    for (int i = 0; i < 20; i++) {
        int status, ends[2], child;
        char byte;
        CHECK(!pipe2(ends, O_CLOEXEC));
        if (!(child = fork())) {
            start(1, count_shared), start(3, call_for_ever);
            usleep(rand_r(&seed) % 3000 + 100 * i);
            _exit(execl("/bin/true", "true", NULL));
        }
        close(ends[1]);
        CHECK(read(ends[0], &byte, 1) == 0);
        long at_exec = *shared, time = shared[2];
        CHECK(waitpid(child, &status, 0) == child && status == 0 && *shared == at_exec && shared[2] == time);
        close(ends[0]);
    }
}

static volatile long *target;
static __thread sigjmp_buf retry;
static void go_back(int) { siglongjmp(retry, 1); }

static void *write_for_ever(void *) {
    sigsetjmp(retry, 1);
    while (!is_over) ++*target;
    return 0;
}

static void protection(void) {
    target = map(PROT_READ | PROT_WRITE, MAP_PRIVATE);
    signal(SIGSEGV, go_back);
    start(2, write_for_ever);
    for (int i = 0; i < 100; i++) {
        long before = *target;
        AWAIT(*target != before);
        mprotect((void *)target, PAGE, PROT_READ);
        before = *target;
        dawdle(&seed), dawdle(&seed);
        CHECK(*target == before);
        mprotect((void *)target, PAGE, PROT_READ | PROT_WRITE);
    }
    join(2);
}

static atomic_long published, acknowledged[2];

static void *read_each_version(void *number) {
    while (!is_over) {
        long version = published;
        CHECK(*target >= version);
        acknowledged[(long)number] = version;
    }
    return 0;
}

static void remapping(void) {
    target = map(PROT_READ | PROT_WRITE, MAP_PRIVATE);
    start(2, read_each_version);
    for (long version = 1; version <= 100; version++) {
        long *page = map(PROT_READ | PROT_WRITE, MAP_PRIVATE);
        *page = version;
        if (rand_r(&seed) % 2) {
            CHECK(mremap(page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
        } else {
            // A write to a page of a file moves it to a private copy.
            int file = memfd_create("page", 0);
            long older = version - 1;
            CHECK(write(file, &older, sizeof older) == sizeof older);
            CHECK(mmap((void *)target, PAGE, 3, MAP_PRIVATE | MAP_FIXED, file, 0) == target);
            dawdle(&seed);
            *target = version;
            close(file), munmap(page, PAGE);
        }
        published = version;
        AWAIT(acknowledged[0] == version && acknowledged[1] == version);
    }
    join(2);
}

// Each side sets its flag and reads the other's. With a barrier, at least one sees the other's.
static volatile int flags[2][16], saw;
static atomic_int begun, ended;

static void *fast_side(void *) {
    for (int round = 1; round <= 300; round++) {
        AWAIT(begun == round);
        flags[0][0] = round;
        saw = flags[1][0];
        ended = round;
    }
    return 0;
}

static void barriers(void) {
    CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0));
    start(1, fast_side);
    for (int round = 1; round <= 300; round++) {
        begun = round;
        flags[1][0] = round;
        CHECK(!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0));
        int own = flags[0][0];
        AWAIT(ended == round);
        CHECK(own == round || saw == round);
    }
    join(1);
}

static __thread long own_number;

static void *wander(void *argument) {
    long number = own_number = (long)argument, base = 0, word = 1000 + number;
    unsigned state = seed + number;
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    _MM_SET_ROUNDING_MODE(number << 13);
    // Half of the threads take the GS base for themselves.
    if (number % 2) CHECK(!syscall(SYS_arch_prctl, ARCH_SET_GS, &word));
    for (int i = 0; i < 100; i++) {
        int cpu = rand_r(&state) % CPU_SETSIZE;
        while (!CPU_ISSET(cpu, &all)) cpu = rand_r(&state) % CPU_SETSIZE;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        CHECK(!sched_setaffinity(0, sizeof one, &one) && sched_getcpu() == cpu);
        CHECK(getppid() > 0 && close(-1) == -1 && errno == EBADF);
        CHECK(own_number == number && _MM_GET_ROUNDING_MODE() == number << 13);
        CHECK(!syscall(SYS_arch_prctl, ARCH_GET_GS, &base) && base == (number % 2 ? (long)&word : 0));
        if (base) __asm__ volatile("mov %%gs:0, %0" : "=r"(base));
        CHECK(base == (number % 2 ? word : 0));
    }
    return 0;
}

static void registers(void) {
    start(THREADS, wander);
    join(THREADS);
}

static void stops(void) {
    shared = map(PROT_READ | PROT_WRITE, MAP_SHARED);
    int status, child = fork();
    if (!child) start(3, call_for_ever), count_shared(0);
    for (int i = 0; i < 60; i++) {
        long before = *shared;
        AWAIT(*shared != before);
        kill(child, SIGSTOP);
        CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
        long time = shared[2];
        before = *shared;
        usleep(rand_r(&seed) % 1000);
        CHECK(*shared == before && shared[2] == time);
        kill(child, SIGCONT);
    }
    kill(child, SIGKILL);
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

static void move_to(int cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
}

static const long MARK = 0x1234567887654321;

// Has the mark in a register only after its last system call.
static void *hold_mark(void *) {
    move_to(1);
    __asm__ volatile("mov %1, %%rax; not %%rax; movl $1, %0; 1: jmp 1b" : "=m"(is_over) : "r"(~MARK) : "rax");
    return 0;
}

static void cores(void) {
    int status, child = fork();
    if (!child) {
        CHECK(!setrlimit(RLIMIT_CORE, &(struct rlimit){1 << 24, 1 << 24}));
        move_to(0);
        start(1, hold_mark);
        AWAIT(is_over);
        abort();
    }
    CHECK(waitpid(child, &status, 0) == child && WCOREDUMP(status));
    static char core[1 << 16];
    CHECK(read(open("core", O_RDONLY), core, sizeof core) > 0);
    Elf64_Phdr *notes = (void *)(core + sizeof(Elf64_Ehdr));
    CHECK(memmem(core + notes->p_offset, notes->p_filesz, &MARK, sizeof MARK));
}

#define RACE(name) {#name, name}

int main(int, char **arguments) {
    struct { const char *name; void (*run)(void); } races[] = {
        RACE(locks), RACE(signals), RACE(forks), RACE(execs), RACE(protection),
        RACE(remapping), RACE(barriers), RACE(registers), RACE(stops), RACE(cores),
    };
    seed = atoi(arguments[2]);
    for (size_t i = 0; i < sizeof races / sizeof *races; i++) {
        if (strcmp(races[i].name, arguments[1]) == 0) races[i].run(), puts("held");
    }
}
