// Stands between a process and KVM. It ends one whose guest has run outside a jail, and fails
// KVM_RUN with $RUN_ERRNO until more than $BAD_VMS VMs have been made. Workers do not inherit it.

#define _GNU_SOURCE
#include <errno.h>
#include <linux/kvm.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int vms;

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);

    const char *bad = getenv("BAD_VMS");
    vms += request == KVM_CREATE_VM;
    if (request == KVM_RUN && bad && vms <= atoi(bad)) {
        errno = atoi(getenv("RUN_ERRNO"));
        return -1;
    }
    long result = syscall(SYS_ioctl, fd, request, argument);
    // A jail refuses this question.
    if (request == KVM_RUN && result == 0 && prctl(PR_GET_DUMPABLE) >= 0) {
        _exit(99);
    }
    return result;
}
