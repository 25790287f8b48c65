// Scenarios that must go the same way whether or not their system calls have been rewritten. The
// argument names one. If it passes, the program says whether its code has changed.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <unwind.h>
#endif

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define PAGE 4096
#define TRAP_FLAG 0x100
// More calls than any site needs to be rewritten.
#define OFTEN 100

typedef long Call(long number, long first, long second, long third);
Call by_move, by_padding, into_the_middle;
long by_load(long *number), in_doubt(long number), many(void);
void state_by_move(long *state, long flags), state_by_padding(long *state, long flags);
extern char sites_start[], sites_end[], by_move_site[], by_padding_site[], by_load_load[],
    in_doubt_site[], state_by_move_end[], state_by_padding_end[];

static Call *const shapes[] = {by_move, by_padding};
static char *const sites[] = {by_move_site, by_padding_site};
static char original[PAGE];
static long parent;

static void heat(void) {
    for (int i = 0; i < OFTEN; i++)
        CHECK(by_move(SYS_getppid, 0, 0, 0) == parent && by_padding(SYS_getppid, 0, 0, 0) == parent);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    CHECK(!sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags}, 0));
}

static greg_t *registers(void *context) { return ((ucontext_t *)context)->uc_mcontext.gregs; }

static void tick_every(long microseconds) {
    CHECK(!setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, 0));
}

static void state(void) {
    void (*const calls[])(long *, long) = {state_by_move, state_by_padding};
    char *const ends[] = {state_by_move_end, state_by_padding_end};
    // Carry, parity, zero, sign and overflow; direction; alignment check.
    const long flag_sets[] = {0x202, 0xac7, 0x602, 0x40202};
    for (int i = 0; i < 2 * OFTEN; i++) {
        long seen[32], flags = flag_sets[i / 2 % 4];
        calls[i % 2](seen, flags);
        for (int index = 0; index < 12; index++) CHECK(seen[index] == index + 1);
        CHECK(seen[12] == (long)ends[i % 2] && seen[13] == flags && seen[18] == flags);
        CHECK(seen[14] == 12 && seen[15] == 11 && seen[16] == 0x108 && seen[17] == 0x180);
        CHECK(seen[19] == parent);
    }
}

static void other_paths(void) {
    heat();
    for (int i = 0; i < OFTEN; i++) {
        CHECK(into_the_middle(SYS_getpid, 0, 0, 0) == getpid());
        CHECK(in_doubt(SYS_getppid) == parent && by_padding(SYS_close, -1, 0, 0) == -EBADF);
    }
    CHECK(!memcmp((char *)in_doubt, original + ((char *)in_doubt - sites_start), 256));
}

static greg_t steps[64];
static int step_count;

static void note_step(int, siginfo_t *, void *context);

static int walk(Call *call, greg_t *into) {
    step_count = 0;
    __asm__ volatile("sub $128, %%rsp; pushfq; orq %0, (%%rsp); popfq; add $128, %%rsp" : : "i"(TRAP_FLAG) : "memory", "cc");
    long answer = call(SYS_getppid, 0, 0, 0);
    __asm__ volatile("sub $128, %%rsp; pushfq; andq %0, (%%rsp); popfq; add $128, %%rsp" : : "i"(~TRAP_FLAG) : "memory", "cc");
    CHECK(answer == parent);
    memcpy(into, steps, sizeof steps);
    return step_count;
}

static void note_step(int signal, siginfo_t *info, void *context) {
    steps[step_count++ % 64] = registers(context)[REG_RIP];
}

// A signal after each instruction finds the program at the same places as before.
static void single_steps(void) {
    greg_t seen[2][2][64];
    volatile int counts[2][2];
    int (*volatile opaque_walk)(Call *, greg_t *) = walk;
    handle(SIGTRAP, note_step, 0);
    for (int round = 0; round < 2; round++) {
        for (int shape = 0; shape < 2; shape++) counts[round][shape] = opaque_walk(shapes[shape], seen[round][shape]);
        heat();
    }
    for (int shape = 0; shape < 2; shape++) {
        int count = counts[0][shape];
        CHECK(count > 6 && count < 64 && counts[1][shape] == count);
        CHECK(!memcmp(seen[0][shape], seen[1][shape], count * sizeof(greg_t)));
    }
}

static atomic_int ticks, strays, unwound;
static void *volatile outermost;

#ifdef __GLIBC__
static _Unwind_Reason_Code find_outermost(struct _Unwind_Context *frame, void *found) {
    *(int *)found |= (void *)_Unwind_GetIP(frame) == outermost;
    return _URC_NO_REASON;
}
#endif

static __attribute__((noinline)) void call_until(int enough) {
    outermost = __builtin_return_address(0);
    while (ticks < enough) by_move(SYS_getppid, 0, 0, 0), by_padding(SYS_getppid, 0, 0, 0);
    outermost = 0;
}

static void inspect(int signal, siginfo_t *info, void *context) {
    char *at = (char *)registers(context)[REG_RIP];
    if (!outermost) return;
    int is_in_loop = at >= (char *)call_until && at < (char *)call_until + 256, found = 1;
    for (int shape = 0; shape < 2; shape++) is_in_loop |= at >= (char *)shapes[shape] && at <= sites[shape] + 2;
#ifdef __GLIBC__
    found = 0;
    _Unwind_Backtrace(find_outermost, &found);
#endif
    ticks++, strays += !is_in_loop, unwound += found;
}

// Wherever a timer stops the program, the handler finds it in its own code, and can unwind from there.
static void signals(void) {
    heat();
    handle(SIGALRM, inspect, SA_RESTART);
    tick_every(200);
    call_until(2000);
    tick_every(0);
    CHECK(!strays && unwound == ticks);
}

static int ends[2];
static char *volatile interrupted_at;

static void feed(int signal, siginfo_t *info, void *context) {
    char *at = (char *)registers(context)[REG_RIP];
    for (int shape = 0; shape < 2; shape++)
        if (!interrupted_at && (at == sites[shape] || at == sites[shape] + 2)) {
            interrupted_at = at;
            CHECK(write(ends[1], "x", 1) == 1);
        }
}

static void restarts(void) {
    heat();
    CHECK(!pipe(ends));
    for (int i = 0; i < 40; i++) {
        int shape = i % 2, restarts = i / 2 % 2;
        char byte = 0;
        handle(SIGALRM, feed, restarts ? SA_RESTART : 0);
        interrupted_at = 0;
        tick_every(2000);
        long answer = shapes[shape](SYS_read, ends[0], (long)&byte, 1);
        tick_every(0);
        // A signal that comes just before the call looks like one that restarts it.
        if (interrupted_at == sites[shape]) CHECK(answer == 1 && byte == 'x');
        else CHECK(!restarts && answer == -EINTR && read(ends[0], &byte, 1) == 1);
    }
}

static sigjmp_buf escape;

static void escape_from(int signal, siginfo_t *info, void *context) {
    interrupted_at = (char *)registers(context)[REG_RIP];
    siglongjmp(escape, 1 + (registers(context)[REG_RSI] == 0x12345678));
}

static void faults(void) {
    long *number = mmap(0, 64 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *number = SYS_getppid;
    for (int i = 0; i < OFTEN; i++) CHECK(by_load(number) == parent);
    // An untouched page holds the number of `read`, and the descriptor is no descriptor.
    CHECK(by_load(number + (1 << 20) + 1) < 0);
    handle(SIGSEGV, escape_from, 0);
    switch (sigsetjmp(escape, 1)) {
    case 0: by_load(0);
    case 1: CHECK(!"the fault comes after the first instruction");
    }
    CHECK(interrupted_at == by_load_load);
}

static atomic_int started, cleaned;

static void clean(void *unused) { cleaned++; }

static void *wait_for_cancel(void *kind) {
    char byte;
    pthread_cleanup_push(clean, 0);
    started++;
    if (kind == (void *)2) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (;;)
        if (kind == (void *)0) CHECK(read(ends[0], &byte, 1) < 0);
        else if (kind == (void *)1) CHECK(read(ends[0], &byte, 0) == 0);
        else by_move(SYS_getppid, 0, 0, 0), by_padding(SYS_getppid, 0, 0, 0);
    pthread_cleanup_pop(0);
}

// Threads are cancelled while they block, between calls that return at once, and at any instruction.
static void cancellation(void) {
    heat();
    CHECK(!pipe(ends));
    for (long i = 0; i < 150; i++) {
        pthread_t thread;
        void *result;
        CHECK(!pthread_create(&thread, 0, wait_for_cancel, (void *)(i % 3)));
        while (started == i) usleep(100 + i);
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
        CHECK(result == PTHREAD_CANCELED && cleaned == i + 1);
    }
}

static void *call_many(void *unused) {
    for (int i = 0; i < 3000; i++) {
        CHECK(many() == 64 * parent);
        if (i < OFTEN) by_move(SYS_sched_yield, 0, 0, 0), by_padding(SYS_sched_yield, 0, 0, 0);
    }
    return 0;
}

static void *read_one(void *call) { return (void *)((Call *)call)(SYS_read, ends[0], (long)&(char){0}, 1); }

// Some threads run the sites as they are rewritten, and others sleep in them throughout.
static void threads(void) {
    pthread_t all[6];
    CHECK(!pipe(ends));
    for (int i = 0; i < 6; i++) CHECK(!pthread_create(&all[i], 0, i < 2 ? read_one : call_many, shapes[i % 2]));
    for (long i = 5; i >= 0; i--) {
        void *result;
        if (i == 1) CHECK(write(ends[1], "xx", 2) == 2);
        CHECK(!pthread_join(all[i], &result) && result == (void *)(long)(i < 2));
    }
}

static void children(void) {
    for (int i = 0; i < OFTEN; i++) {
        int status;
        pid_t child = i % 2 ? vfork() : fork();
        if (!child) {
            if (i % 4 < 2) execl("/proc/self/exe", "calls", NULL);
            by_padding(SYS_exit_group, by_move(SYS_close, -1, 0, 0) != -EBADF, 0, 0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    heat();
}

// The file, another mapping of it, and the code once it is writable all have the original bytes.
static void own_bytes(void) {
    heat();
    int file = open("/proc/self/exe", O_RDONLY);
    size_t size = lseek(file, 0, SEEK_END);
    char *bytes = malloc(size), *mapped = mmap(0, size, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    CHECK(pread(file, bytes, size, 0) == size && !memcmp(bytes, mapped, size));
    char *twin = 0;
    for (size_t at = 0; at + PAGE <= size; at += PAGE) twin = memcmp(mapped + at, original, PAGE) ? twin : mapped + at;
    CHECK(twin);
    Call *moved = (Call *)(twin + ((char *)by_move - sites_start));
    for (int i = 0; i < OFTEN; i++) CHECK(moved(SYS_getppid, 0, 0, 0) == parent);

    CHECK(!mprotect(sites_start, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
    heat();
    CHECK(!memcmp(sites_start, original, PAGE));
    // What the program has written there is never replaced.
    sites_start[PAGE - 1] = 'x';
    CHECK(!mprotect(sites_start, PAGE, PROT_READ | PROT_EXEC));
    heat();
    CHECK(sites_start[PAGE - 1] == 'x');
}

// Pointers near null fault, and a program can have all the low addresses for itself.
static void low_addresses(void) {
    heat();
    handle(SIGSEGV, escape_from, 0);
    for (volatile long at = 0; at < 1 << 20; at += PAGE)
        if (!sigsetjmp(escape, 1)) CHECK(*(volatile char *)at * 0);
    char *low = mmap((void *)(1 << 20), 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (int at = 0; at < 1 << 20; at += 64) CHECK(low[at]++ == 0);
    heat();
    CHECK(!memcmp(sites_start, original, PAGE) || sites_start > (char *)(1L << 32));
    for (int at = 0; at < 1 << 20; at += 64) CHECK(low[at] == 1);
    CHECK(!munmap(low, 1 << 20) && !madvise(sites_start, PAGE, MADV_DONTNEED));
    heat();
}

// mov eax, NUMBER; syscall; ret
#define ASK(number) {0xb8, number, 0, 0, 0, 0x0f, 0x05, 0xc3}

static void ask_often(void *code, long expected) {
    for (int i = 0; i < OFTEN; i++) CHECK(((long (*)(void))code)() == expected);
}

static void generated_code(void) {
    char *code = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ask[] = ASK(SYS_getppid);
    memcpy(code, ask, sizeof ask);
    CHECK(!mprotect(code, PAGE, PROT_READ | PROT_EXEC));
    ask_often(code, parent);
    CHECK(!memcmp(code, ask, sizeof ask));

    // A compiler that writes to a file and runs it from another mapping, which it then moves.
    int file = memfd_create("code", 0);
    CHECK(!ftruncate(file, PAGE) && pwrite(file, ask, sizeof ask, 0) == sizeof ask);
    code = mmap(0, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    ask_often(code, parent);
    CHECK(pwrite(file, (char[])ASK(SYS_getpid), sizeof ask, 0) == sizeof ask);
    ask_often(code, getpid());
    code = mremap(code, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, mmap(0, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    ask_often(code, getpid());
    CHECK(pwrite(file, ask, sizeof ask, 0) == sizeof ask);
    ask_often(code, parent);
    char *writable = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (int i = 0; i < 4; i++) {
        writable[1] = i % 2 ? SYS_getppid : SYS_getpid;
        ask_often(code, i % 2 ? parent : getpid());
    }
    heat();
}

// Answers each line of `/tmp/ask` with a count, from a blocked call of each shape in turn, beside a
// thread that never stops calling.
static void *call_for_ever(void *unused) {
    for (;;) CHECK(by_move(SYS_getpid, 0, 0, 0) == by_padding(SYS_getpid, 0, 0, 0));
}

static void serve(void) {
    int ask = open("/tmp/ask", O_RDWR), answer = open("/tmp/answer", O_RDWR);
    CHECK(!pthread_create(&(pthread_t){0}, 0, call_for_ever, 0));
    for (int i = 0; i < OFTEN; i++) by_move(SYS_getpid, 0, 0, 0), by_padding(SYS_getpid, 0, 0, 0);
    for (int count = 1;; count++) {
        CHECK(shapes[count % 2](SYS_read, ask, (long)&(char){0}, 1) == 1);
        dprintf(answer, "%d %s\n", count, memcmp(sites_start, original, PAGE) ? "rewritten" : "unchanged");
    }
}

// The program's own page, from its file: an earlier process may have had it rewritten already.
static void read_original(void) {
    extern char __ehdr_start[];
    CHECK(sites_end - sites_start == PAGE);
    CHECK(pread(open("/proc/self/exe", O_RDONLY), original, PAGE, sites_start - __ehdr_start) == PAGE);
}

int main(int count, char **arguments) {
#define SCENARIO(name) {#name, name}
    const struct { char *name; void (*run)(void); } scenarios[] = {
        SCENARIO(state), SCENARIO(other_paths), SCENARIO(single_steps), SCENARIO(signals),
        SCENARIO(restarts), SCENARIO(faults), SCENARIO(cancellation), SCENARIO(threads),
        SCENARIO(children), SCENARIO(own_bytes), SCENARIO(generated_code), SCENARIO(serve), SCENARIO(heat),
        SCENARIO(low_addresses),
    };
    if (count < 2) return 0;
    parent = getppid();
    read_original();
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (!strcmp(arguments[1], scenarios[i].name)) {
            scenarios[i].run();
            return puts(memcmp(sites_start, original, PAGE) ? "changed" : "unchanged") < 0;
        }
    return 2;
}
