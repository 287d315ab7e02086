/* Many byte ranges from many local files in one call. Threads share a pool without a lock. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "records.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)

enum { PREFETCH_ROWS = 3, PREFETCH_BYTES = 768 };

/* Reading a mapped file that has shrunk, or whose disk fails, raises SIGBUS. We turn that into a failed row. */
static pthread_key_t recovery_point;
static struct sigaction previous_handler;
static volatile sig_atomic_t passed_on;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    sigjmp_buf *recovery = pthread_getspecific(recovery_point);
    if (recovery) siglongjmp(*recovery, 1);
    /* Not ours. The previous handler may hand it back, so it gets one turn only. */
    if (passed_on) signal(SIGBUS, SIG_DFL);
    else sigaction(SIGBUS, &previous_handler, NULL);
    passed_on = 1;
    if (info->si_code <= 0) raise(number); /* A fault repeats by itself; a sent signal does not. */
}

void guard_mapped_reads(void) {
    static bool has_key;
    if (!has_key) has_key = pthread_key_create(&recovery_point, NULL) == 0;
    /* DataLoader workers and faulthandler install handlers of their own at any time. */
    struct sigaction current, ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_NODEFER};
    sigaction(SIGBUS, NULL, &current);
    if (current.sa_sigaction != on_bus_error) sigaction(SIGBUS, &ours, &previous_handler);
}

static bool claim(int64_t *field, int64_t unset, int64_t value) {
    return __atomic_compare_exchange_n(field, &unset, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static bool is_as_listed(PooledFile *file, const struct stat *found) {
    return found->st_size == file->size && found->st_mtim.tv_sec * 1000000000ll + found->st_mtim.tv_nsec == LOAD(file->mtime_ns);
}

/* Maps the file, or keeps it open if the pool has room. Returns a descriptor that the caller must close, or -1. */
static int open_file(const FilePool *pool, PooledFile *file) {
    int descriptor = open(pool->paths + file->path_offset, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    struct stat found;
    bool unchanged = fstat(descriptor, &found) == 0 && is_as_listed(file, &found);
    if (unchanged) claim(&file->inode, 0, found.st_ino);
    void *address = MAP_FAILED;
    if (unchanged && file->wants_map) address = mmap(NULL, file->size, PROT_READ, MAP_SHARED, descriptor, 0);
    if (address != MAP_FAILED && !claim(&file->address, 0, (intptr_t)address)) munmap(address, file->size);
    if (!unchanged || address != MAP_FAILED) {
        close(descriptor);
        return -1;
    }
    if (__atomic_sub_fetch(pool->spare_descriptors, 1, __ATOMIC_RELAXED) >= 0 &&
        claim(&file->descriptor, -1, descriptor))
        return -1;
    __atomic_add_fetch(pool->spare_descriptors, 1, __ATOMIC_RELAXED);
    return descriptor;
}

static bool read_whole(int descriptor, uint8_t *out, int64_t size, int64_t offset) {
    while (size > 0) {
        ssize_t got = pread(descriptor, out, size < 1 << 30 ? size : 1 << 30, offset);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) return false;
        out += got, offset += got, size -= got;
    }
    return true;
}

static bool read_range(const FilePool *pool, PooledFile *file, uint8_t *out, int64_t size, int64_t offset) {
    if (offset < 0 || offset > file->size || size > file->size - offset) return false;
    int borrowed = !LOAD(file->address) && LOAD(file->descriptor) < 0 ? open_file(pool, file) : -1;
    if (borrowed >= 0) {
        bool whole = read_whole(borrowed, out, size, offset);
        close(borrowed);
        return whole;
    }
    const uint8_t *mapped = (const uint8_t *)(intptr_t)LOAD(file->address);
    if (mapped) return memcpy(out, mapped + offset, size), true;
    return LOAD(file->descriptor) >= 0 && read_whole(LOAD(file->descriptor), out, size, offset);
}

__attribute__((noinline)) static size_t read_all(const FilePool *pool, const int64_t *files, const int64_t *offsets,
                                                 const Spans *into, size_t known, uint8_t *failed) {
    size_t failures = 0;
    for (size_t row = 0, stop; row < into->count; row = stop) {
        size_t ahead = row + PREFETCH_ROWS;
        uintptr_t mapped = ahead < known ? LOAD(pool->files[files[ahead]].address) : 0;
        for (int64_t at = 0; mapped && at < into->sizes[ahead] + 63 && at < PREFETCH_BYTES; at += 64)
            __builtin_prefetch((const void *)(mapped + offsets[ahead] + at));

        int64_t size = into->sizes[row];
        for (stop = row + 1; stop < into->count && files[stop] == files[row] &&
                             (uint64_t)offsets[stop] == (uint64_t)offsets[row] + size &&
                             into->starts[stop] == into->starts[row] + size; stop++)
            size += into->sizes[stop];
        bool whole = read_range(pool, &pool->files[files[row]], (uint8_t *)into->data + into->starts[row], size,
                                offsets[row]);
        memset(failed + row, !whole, stop - row);
        failures += whole ? 0 : stop - row;
    }
    return failures;
}

size_t read_ranges(const FilePool *pool, const int64_t *files, const int64_t *offsets, const Spans *into,
                   size_t known, uint8_t *failed) {
    sigjmp_buf recovery;
    size_t failures;
    if (sigsetjmp(recovery, 0) == 0) {
        pthread_setspecific(recovery_point, &recovery);
        failures = read_all(pool, files, offsets, into, known, failed);
    } else {
        memset(failed, 1, into->count);
        failures = into->count;
    }
    pthread_setspecific(recovery_point, NULL);
    return failures;
}

/* One that was deleted or replaced is still there for whoever has it open. */
static bool is_unchanged(const FilePool *pool, PooledFile *file) {
    struct stat found;
    int descriptor = LOAD(file->descriptor);
    if (descriptor >= 0) return fstat(descriptor, &found) == 0 && is_as_listed(file, &found);
    if (stat(pool->paths + file->path_offset, &found) != 0) return errno == ENOENT;
    return (int64_t)found.st_ino != LOAD(file->inode) || is_as_listed(file, &found);
}

bool are_unchanged(const FilePool *pool, const int64_t *files, size_t count, uint8_t *failed) {
    enum { UNKNOWN, SAME, CHANGED };
    uint8_t *states = calloc(pool->file_count, 1);
    bool all = true;
    for (size_t row = 0; row < count; row++) {
        uint8_t state = states ? states[files[row]] : UNKNOWN;
        if (state == UNKNOWN) state = is_unchanged(pool, &pool->files[files[row]]) ? SAME : CHANGED;
        if (states) states[files[row]] = state;
        if (state == CHANGED && failed) failed[row] = 1;
        all &= state == SAME;
    }
    free(states);
    return all;
}

void release_files(PooledFile *files, size_t count, int64_t *spare_descriptors) {
    for (PooledFile *file = files; file < files + count; file++) {
        if (file->address) munmap((void *)(intptr_t)file->address, file->size);
        if (file->descriptor >= 0) {
            close(file->descriptor);
            __atomic_add_fetch(spare_descriptors, 1, __ATOMIC_RELAXED);
        }
        file->address = file->inode = 0, file->descriptor = -1;
    }
}
