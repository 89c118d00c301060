/* cuFileDriverOpen spins for ever on a kernel without /proc/modules. Preloaded there, this serves
 * an empty list of modules to cuFile (fopen) and to the library's own check (open64). */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *redirect(const char *path) {
    return strcmp(path, "/proc/modules") == 0 ? "/dev/null" : path;
}

FILE *fopen64(const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *) = dlsym(RTLD_NEXT, "fopen64");
    return next(redirect(path), mode);
}

FILE *fopen(const char *path, const char *mode) { return fopen64(path, mode); }

int open64(const char *path, int flags, ...) {
    int (*next)(const char *, int, ...) = dlsym(RTLD_NEXT, "open64");
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return next(redirect(path), flags, mode);
}
