// Preloaded into a compiler and its children, to log what they ask of the C library. It changes no result.
// A record is one letter, a path or a name, and a zero byte. `traces.py` names the letters.
// The headers of the wrapped functions are left out: their declarations differ between glibc versions.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <linux/fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/syscall.h>

extern char **environ;
long syscall(long, ...);

#define CALLER __builtin_return_address(0)
#define NEXT(type, name, ...)                                                                                          \
    static type (*next)();                                                                                             \
    if (!next) next = dlsym(RTLD_NEXT, #name);                                                                         \
    type result = next ? next(__VA_ARGS__) : (errno = ENOSYS, (type)-1)

static char log_path[PATH_MAX];

static char *value_of(const char *name) {
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry && length; entry++)
        if (!strncmp(*entry, name, length) && (*entry)[length] == '=') return *entry + length + 1;
    return NULL;
}

static void append(const char *record) {
    if (!*log_path) return;
    int saved = errno;
    long size = strlen(record) + 1, file = syscall(SYS_openat, AT_FDCWD, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    // An incomplete log must not be used.
    if (file < 0 || syscall(SYS_write, file, record, size) != size) syscall(SYS_unlinkat, AT_FDCWD, log_path, 0);
    if (file >= 0) syscall(SYS_close, file);
    errno = saved;
}

static void note_path(char kind, int folder, const char *path) {
    if (!path || !*path || !*log_path) return;
    char record[2 * PATH_MAX + 2] = {kind};
    int saved = errno;
    if (*path != '/') {
        char link[] = "/proc/self/fd/0000000000", *digit = link + sizeof link - 1;
        for (int rest = folder; rest > 0; rest /= 10) *--digit = '0' + rest % 10;
        memmove(link + strlen("/proc/self/fd/"), digit, strlen(digit) + 1);
        if (syscall(SYS_readlinkat, AT_FDCWD, folder == AT_FDCWD ? "/proc/self/cwd" : link, record + 1, PATH_MAX) < 0)
            *record = '?';
        strcat(record, "/");
    }
    errno = saved;
    append(strncat(record, path, PATH_MAX - 1));
}

static int is_foreign_library(struct dl_phdr_info *library, size_t size, void *address) {
    const char *name = library->dlpi_name;
    if (!*name || !strncmp(name, "/opt/wheelyard/", 15) || !strncmp(name, "/usr/", 5) || !strncmp(name, "/lib", 4))
        return 0;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < library->dlpi_phdr + library->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && (size_t)address - library->dlpi_addr - part->p_vaddr < part->p_memsz) return 1;
    return 0;
}

// A macro or a plug-in may put anything that it learns into the output, such as the time.
static int is_macro(void *caller) { return dl_iterate_phdr(is_foreign_library, caller); }

static void note_result(int succeeded, char kind, int folder, const char *path) {
    note_path(succeeded ? kind : errno == ENOENT || errno == ENOTDIR ? 'a' : 'p', folder, path);
}

static char kind_of_flags(int flags) {
    if (flags & (O_TRUNC | O_EXCL)) return 'w';
    return flags & (O_WRONLY | O_RDWR) ? 'm' : 'r';
}

static char kind_of_mode(const char *mode) { return *mode == 'w' ? 'w' : *mode == 'a' || strchr(mode, '+') ? 'm' : 'r'; }

#define WRAP(type, name, parameters, succeeded, kind, folder, path, ...)                                               \
    type name parameters {                                                                                             \
        NEXT(type, name, __VA_ARGS__);                                                                                 \
        note_result(succeeded, kind, folder, path);                                                                    \
        return result;                                                                                                 \
    }
#define WRAP_INT(name, parameters, ...) WRAP(int, name, parameters, result >= 0, __VA_ARGS__)
#define WRAP_POINTER(name, parameters, ...) WRAP(void *, name, parameters, result != NULL, __VA_ARGS__)
#define PROBE (is_macro(CALLER) ? 't' : 'p')
#define HERE AT_FDCWD
typedef const char *Text;

// The optional `mode` is passed in a register, so it can be declared as a plain parameter.
#define WITH_SUFFIX(S)                                                                                                 \
    WRAP_INT(open##S, (Text path, int flags, int mode), kind_of_flags(flags), HERE, path, path, flags, mode)           \
    WRAP_INT(__open##S##_2, (Text path, int flags), kind_of_flags(flags), HERE, path, path, flags)                     \
    WRAP_INT(openat##S, (int at, Text path, int flags, int mode), kind_of_flags(flags), at, path, at, path, flags, mode) \
    WRAP_INT(__openat##S##_2, (int at, Text path, int flags), kind_of_flags(flags), at, path, at, path, flags)         \
    WRAP_INT(creat##S, (Text path, int mode), 'w', HERE, path, path, mode)                                             \
    WRAP_POINTER(fopen##S, (Text path, Text mode), kind_of_mode(mode), HERE, path, path, mode)                         \
    WRAP_POINTER(freopen##S, (Text path, Text mode, void *file), kind_of_mode(mode), HERE, path, path, mode, file)     \
    WRAP_INT(mkstemp##S, (char *path), 'w', HERE, path, path)                                                          \
    WRAP_INT(mkstemps##S, (char *path, int kept), 'w', HERE, path, path, kept)                                         \
    WRAP_INT(mkostemp##S, (char *path, int flags), 'w', HERE, path, path, flags)                                       \
    WRAP_INT(stat##S, (Text path, void *to), PROBE, HERE, path, path, to)                                              \
    WRAP_INT(lstat##S, (Text path, void *to), PROBE, HERE, path, path, to)                                             \
    WRAP_INT(fstatat##S, (int at, Text path, void *to, int flags), PROBE, at, path, at, path, to, flags)               \
    WRAP_INT(__xstat##S, (int abi, Text path, void *to), PROBE, HERE, path, abi, path, to)                             \
    WRAP_INT(__lxstat##S, (int abi, Text path, void *to), PROBE, HERE, path, abi, path, to)                            \
    WRAP_INT(__fxstatat##S, (int abi, int at, Text path, void *to, int flags), PROBE, at, path, abi, at, path, to, flags)
WITH_SUFFIX()
WITH_SUFFIX(64)

WRAP_INT(statx, (int at, Text path, int flags, int mask, void *to), PROBE, at, path, at, path, flags, mask, to)
WRAP_INT(access, (Text path, int mode), 'p', HERE, path, path, mode)
WRAP_INT(faccessat, (int at, Text path, int mode, int flags), 'p', at, path, at, path, mode, flags)
WRAP_POINTER(opendir, (Text path), 'd', HERE, path, path)
WRAP_POINTER(__realpath_chk, (Text path, char *to, size_t size), 'l', HERE, path, path, to, size)
WRAP_POINTER(mkdtemp, (char *path), 'w', HERE, path, path)
WRAP_INT(mkdir, (Text path, int mode), 'w', HERE, path, path, mode)
WRAP_INT(rename, (Text from, Text path), 'w', HERE, path, from, path)
WRAP_INT(renameat, (int from_at, Text from, int at, Text path), 'w', at, path, from_at, from, at, path)
WRAP_INT(symlink, (Text from, Text path), 'w', HERE, path, from, path)

int linkat(int from_at, Text from, int at, Text path, int flags) {
    NEXT(int, linkat, from_at, from, at, path, flags);
    note_result(result == 0, 'r', from_at, from);
    note_result(result == 0, 'w', at, path);
    return result;
}

int link(Text from, Text path) { return linkat(HERE, from, HERE, path, 0); }

// dlsym would find an older version, which needs a buffer.
char *realpath(Text path, char *to) {
    static char *(*next)();
    if (!next) next = dlvsym(RTLD_NEXT, "realpath", "GLIBC_2.3");
    char *result = next(path, to);
    note_result(result != NULL, 'l', HERE, path);
    return result;
}

// rustc's allocator calls the next three while it starts. dlsym would call the allocator.
long readlink(Text path, char *to, size_t size) {
    long result = syscall(SYS_readlinkat, HERE, path, to, size);
    note_result(result >= 0, 'l', HERE, path);
    return result;
}

char *getenv(Text name) {
    char record[256] = "v";
    append(strncat(record, name, sizeof record - 2));
    return value_of(name);
}

static int (*next_clock_gettime)();

int clock_gettime(int clock, void *to) {
    if (clock == 0 && is_macro(CALLER)) append("?a macro read the clock");
    return next_clock_gettime ? next_clock_gettime(clock, to) : syscall(SYS_clock_gettime, clock, to);
}

int connect(int socket, const void *address, unsigned size) {
    append("?it used the network");
    NEXT(int, connect, socket, address, size);
    return result;
}

static void note_start(Text program, int searches_path, void *caller) {
    append(is_macro(caller) ? "?a macro started a program" : "s");
    if (!searches_path || strchr(program, '/')) return;
    for (Text rest = getenv("PATH"), end; rest; rest = *end ? end + 1 : NULL) {
        char path[2 * PATH_MAX] = "";
        end = strchrnul(rest, ':');
        strcat(strncat(path, rest, (end - rest) % PATH_MAX), end == rest ? "" : "/");
        if (access(strncat(path, program, NAME_MAX), 1) == 0) return;
    }
}

#define STARTING(name, parameters, searches_path, real, ...)                                                           \
    int name parameters {                                                                                              \
        note_start(program, searches_path, CALLER);                                                                    \
        NEXT(int, real, __VA_ARGS__);                                                                                  \
        if (result) append("f");                                                                                       \
        return result;                                                                                                 \
    }
#define SPAWN_PARAMETERS (void *child, Text program, void *actions, void *options, void *argv, void *env)
STARTING(execve, (Text program, void *argv, void *env), 0, execve, program, argv, env)
STARTING(execv, (Text program, void *argv), 0, execve, program, argv, environ)
STARTING(execvpe, (Text program, void *argv, void *env), 1, execvpe, program, argv, env)
STARTING(execvp, (Text program, void *argv), 1, execvpe, program, argv, environ)
STARTING(posix_spawn, SPAWN_PARAMETERS, 0, posix_spawn, child, program, actions, options, argv, env)
STARTING(posix_spawnp, SPAWN_PARAMETERS, 1, posix_spawnp, child, program, actions, options, argv, env)

__attribute__((constructor)) static void begin(void) {
    char program[PATH_MAX] = "";
    Text given = value_of("WHEELYARD_TRACE");
    strncat(log_path, given ? given : "", PATH_MAX - 1);
    next_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    syscall(SYS_readlinkat, HERE, "/proc/self/exe", program, PATH_MAX - 1);
    note_path('x', HERE, program);
}

static int note_library(struct dl_phdr_info *library, size_t size, void *unused) {
    if (strchr(library->dlpi_name, '/')) note_path('r', HERE, library->dlpi_name);
    return 0;
}

// The loader opens libraries without the functions above.
__attribute__((destructor)) static void end(void) { dl_iterate_phdr(note_library, NULL); }
