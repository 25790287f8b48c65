/* Loaded into the command, where it runs at exit, in the jail. It names what it could do there. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

static void report(const char *name, long result) {
    /* Any other error comes from past the filter. */
    if (result >= 0 || errno != ENOSYS)
        dprintf(2, "%s ", name);
}

__attribute__((destructor)) static void last_words(void) {
    char *const argv[] = {"absent", NULL};
    report("exec", execv("./absent", argv));
    report("socket", socket(AF_UNIX, SOCK_STREAM, 0));
    report("listen", listen(-1, 1));
    report("connect", connect(-1, NULL, 0));
    report("accept", accept4(-1, NULL, NULL, 0));
    report("read", open("in", O_RDONLY));
    report("add", open("out/absent/new", O_WRONLY | O_CREAT | O_EXCL, 0600));
    report("remove", unlink("out/absent"));
    report("change", open("out/absent", O_WRONLY));
    report("set-terminal", ioctl(-1, TCSETS, NULL));
    report("type", ioctl(-1, TIOCSTI, NULL));
}
