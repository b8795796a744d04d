/* Makes a sandbox pose as a machine of another processor, with no binfmt handler.
 *
 * The loader adds this to every process. It starts that processor's programs under qemu, and has uname name that
 * processor. It is compiled for both processors, so the children of emulated programs get the same.
 *
 * The compiler defines MACHINE, ELF_MACHINE, QEMU, PROCESSOR and GUEST_FILES.
 * Only the constructors allocate memory, since the rest may run between vfork and exec.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

/* The kernel's limits on a #! line, and on scripts whose interpreter is a script. */
enum { LONGEST_LINE = 256, MOST_SCRIPTS = 4 };

/* With no `spawning`, the program replaces this process. */
struct start {
    char *const *environment;
    int spawning;
    pid_t *child;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static __typeof__(posix_spawn) *libc_spawn, *libc_spawnp;
static __typeof__(execvpe) *libc_execvpe;

__attribute__((constructor)) static void find_libc(void) {
    libc_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    libc_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    libc_execvpe = dlsym(RTLD_NEXT, "execvpe");
}

/* A build often replaces PYTHONPATH for a script that imports what it has made. That script needs `posing/` most. */
__attribute__((constructor)) static void keep_python_posing(void) {
    const char *posing = getenv("WHEELYARD_POSING"), *own = getenv("PYTHONPATH") ?: "";
    if (!posing || strstr(own, posing) || strncmp(program_invocation_short_name, "python", 6) != 0) return;
    char both[strlen(own) + strlen(posing) + 2];
    strcpy(stpcpy(stpcpy(both, own), *own ? ":" : ""), posing);
    setenv("PYTHONPATH", both, 1);
}

static int start_natively(const char *path, char *const argv[], const struct start *how) {
    if (!how->spawning) return syscall(SYS_execve, path, argv, how->environment);
    if (!libc_spawn) find_libc();
    return libc_spawn(how->child, path, how->actions, how->attributes, argv, how->environment);
}

/* Write `first`, and then all of argv but its name, into `joined`. */
static void join(char *joined[], char *const first[], char *const argv[]) {
    while (*first) *joined++ = *first++;
    while (*argv && *++argv) *joined++ = *argv;
    *joined = NULL;
}

static size_t count(char *const argv[]) {
    size_t length = 0;
    while (argv[length]) length++;
    return length;
}

/* Start the file if it, or its interpreter, needs qemu. Return whether it does. */
static int emulates(const char *path, char *const argv[], const struct start *how, int scripts, int *result) {
    union { char line[LONGEST_LINE + 1]; Elf64_Ehdr elf; } head = {0};
    int file = argv && access(path, X_OK) == 0 ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    if (file < 0) return 0;
    ssize_t length = read(file, head.line, LONGEST_LINE);
    close(file);

    if (length > 0 && memcmp(head.line, ELFMAG, SELFMAG) == 0 && head.elf.e_machine == ELF_MACHINE) {
        /* LD_PRELOAD names x86-64 libraries, such as the shifted clock's. They still reach qemu itself. */
        char *qemu[] = {QEMU, "-cpu", PROCESSOR, "-L", GUEST_FILES, "-U", "LD_PRELOAD",
                        "-0", *argv ? *argv : "", "--", (char *)path, NULL};
        char *joined[count(qemu) + count(argv) + 1];
        join(joined, qemu, argv);
        *result = start_natively(QEMU, joined, how);
        return 1;
    }
    if (strncmp(head.line, "#!", 2) != 0 || scripts == MOST_SCRIPTS) return 0;
    char *end = head.line + strcspn(head.line, "\n");
    do *end-- = '\0'; while (*end == ' ' || *end == '\t');
    char *interpreter = head.line + 2 + strspn(head.line + 2, " \t");
    char *option = interpreter + strcspn(interpreter, " \t");
    if (*option) *option++ = '\0';
    option += strspn(option, " \t");
    char *with_option[] = {interpreter, option, (char *)path, NULL}, *alone[] = {interpreter, (char *)path, NULL};
    char *joined[count(with_option) + count(argv) + 1];
    join(joined, *option ? with_option : alone, argv);
    return emulates(interpreter, joined, how, scripts + 1, result);
}

static int start(const char *path, char *const argv[], const struct start *how) {
    int result;
    return emulates(path, argv, how, 0, &result) ? result : start_natively(path, argv, how);
}

static int start_from_path(const char *name, char *const argv[], const struct start *how) {
    char found[PATH_MAX];
    const char *path = strchr(name, '/') ? name : NULL, *folder = getenv("PATH") ?: "/bin:/usr/bin";
    for (size_t length; !path; folder += length + 1) {
        length = strcspn(folder, ":");
        if (length + strlen(name) + 2 <= sizeof found) {
            strcpy(stpcpy(mempcpy(found, folder, length), length ? "/" : ""), name);
            if (access(found, X_OK) == 0) path = found;
        }
        if (!folder[length]) break;
    }
    int result;
    if (path && emulates(path, argv, how, 0, &result)) return result;
    if (!libc_spawnp) find_libc();
    if (!how->spawning) return libc_execvpe(name, argv, how->environment);
    return libc_spawnp(how->child, name, how->actions, how->attributes, argv, how->environment);
}

/* glibc's functions call each other directly, so each one must be replaced. */

int execve(const char *path, char *const argv[], char *const environment[]) {
    return start(path, argv, &(struct start){.environment = environment});
}

int execvpe(const char *name, char *const argv[], char *const environment[]) {
    return start_from_path(name, argv, &(struct start){.environment = environment});
}

int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

int execvp(const char *name, char *const argv[]) { return execvpe(name, argv, environ); }

#define LISTED(function, with_vector, environment)                           \
    int function(const char *program, const char *first, ...) {              \
        va_list rest;                                                        \
        size_t length = 1;                                                   \
        va_start(rest, first);                                               \
        while (va_arg(rest, char *)) length++;                               \
        va_end(rest);                                                        \
        char *argv[length + 1];                                              \
        argv[0] = (char *)first;                                             \
        va_start(rest, first);                                               \
        for (size_t n = 1; n <= length; n++) argv[n] = va_arg(rest, char *); \
        int result = with_vector(program, argv, environment);                \
        va_end(rest);                                                        \
        return result;                                                       \
    }
LISTED(execl, execve, environ)
LISTED(execlp, execvpe, environ)
LISTED(execle, execve, va_arg(rest, char **))

int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return start(path, argv, &(struct start){environment, 1, child, actions, attributes});
}

int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const argv[], char *const environment[]) {
    return start_from_path(name, argv, &(struct start){environment, 1, child, actions, attributes});
}

int uname(struct utsname *names) {
    int result = syscall(SYS_uname, names);
    if (result == 0) strcpy(names->machine, MACHINE);
    return result;
}
