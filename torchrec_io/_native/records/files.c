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
#ifdef __linux__
#include <sys/uio.h>
#include <sys/vfs.h>
#endif

#include "records.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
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

/* A page fault there is a request that nothing can be queued behind, and a failed one is a signal. */
static bool is_on_network(int descriptor) {
#ifdef __linux__
    /* NFS, FUSE, CIFS, SMB2, Lustre, GPFS, Ceph, 9P, BeeGFS, WekaFS and AFS */
    static const uint32_t KINDS[] = {0x6969,     0x65735546, 0xff534d42, 0xfe534d42, 0x0bd00bd0, 0x47504653,
                                     0x00c36400, 0x01021997, 0x19830326, 0x18031977, 0x5346414f};
    struct statfs system;
    if (fstatfs(descriptor, &system) != 0) return true;
    for (size_t i = 0; i < sizeof KINDS / sizeof *KINDS; i++)
        if ((uint32_t)system.f_type == KINDS[i]) return true;
#endif
    return false;
}

static int64_t nanoseconds(struct timespec time) { return time.tv_sec * 1000000000ll + time.tv_nsec; }

/* Deleting a file renews its change time, and changes none of its bytes. */
static bool is_as_listed(PooledFile *file, const struct stat *found) {
    return found->st_size == file->size && nanoseconds(found->st_mtim) == LOAD(file->mtime_ns) &&
           (nanoseconds(found->st_ctim) == LOAD(file->ctime_ns) || !found->st_nlink);
}

/* Maps the file, or keeps it open if the pool has room. Returns a descriptor that the caller must close, or -1. */
static int open_file(const FilePool *pool, PooledFile *file) {
    int descriptor = open(pool->paths + file->path_offset, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return -1;
    struct stat found;
    bool unchanged = fstat(descriptor, &found) == 0 && is_as_listed(file, &found);
    if (unchanged) claim(&file->inode, 0, found.st_ino);
    void *address = MAP_FAILED;
    if (unchanged && file->wants_map && !is_on_network(descriptor))
        address = mmap(NULL, file->size, PROT_READ, MAP_SHARED, descriptor, 0);
#ifdef __linux__
    /* What is wanted is announced. The system's own guesses would read many times too much. */
    if (address != MAP_FAILED) madvise(address, file->size, MADV_RANDOM);
    else posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
#endif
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
        for (stop = row + 1;
             stop < into->count && files[stop] == files[row] &&
             (uint64_t)offsets[stop] == (uint64_t)offsets[row] + size && into->starts[stop] == into->starts[row] + size;
             stop++)
            size += into->sizes[stop];
        bool whole =
            read_range(pool, &pool->files[files[row]], (uint8_t *)into->data + into->starts[row], size, offsets[row]);
        memset(failed + row, !whole, stop - row);
        failures += whole ? 0 : stop - row;
    }
    return failures;
}

#ifdef __linux__
enum { PROBES = 8, LONGEST_ANNOUNCEMENT = 128 << 10, SMALL_SET_CALLS = 32 };

static bool is_cached(const FilePool *pool, PooledFile *file, int64_t offset) {
    int kept = LOAD(file->descriptor),
        descriptor = kept >= 0 ? kept : open(pool->paths + file->path_offset, O_RDONLY | O_CLOEXEC);
    uint8_t byte;
    bool cached = descriptor < 0 || preadv2(descriptor, &(struct iovec){&byte, 1}, 1, offset, RWF_NOWAIT) >= 0;
    uintptr_t mapped = LOAD(file->address);
    /* Not every file system can tell that way. */
    if (!cached && errno != EAGAIN && mapped)
        cached = mincore((void *)(mapped + (offset & -sysconf(_SC_PAGESIZE))), 1, &byte) || byte & 1;
    if (kept < 0 && descriptor >= 0) close(descriptor);
    return cached;
}

static void announce(const FilePool *pool, PooledFile *file, int64_t offset, int64_t stop) {
    int borrowed = !LOAD(file->address) && LOAD(file->descriptor) < 0 ? open_file(pool, file) : -1;
    uintptr_t mapped = LOAD(file->address);
    offset &= -sysconf(_SC_PAGESIZE);
    for (int64_t size; (size = stop - offset) > 0;
         offset += LONGEST_ANNOUNCEMENT) { /* The system cuts longer ones short. */
        size = size < LONGEST_ANNOUNCEMENT ? size : LONGEST_ANNOUNCEMENT;
        if (mapped) madvise((void *)(mapped + offset), size, MADV_WILLNEED);
        else posix_fadvise(borrowed >= 0 ? borrowed : LOAD(file->descriptor), offset, size, POSIX_FADV_WILLNEED);
    }
    if (borrowed >= 0) close(borrowed);
}

/* Whether a few calls like this one take all of the pool, which is then read sooner in sequence than page by page. */
static bool is_small_set(const FilePool *pool, const int64_t *sizes, size_t count) {
    uint64_t wanted = 0, total = 0;
    for (size_t row = 0; row < count; row++) wanted += sizes[row];
    for (size_t file = 0; file < pool->file_count && total / SMALL_SET_CALLS <= wanted; file++)
        total += pool->files[file].size;
    return total / SMALL_SET_CALLS <= wanted;
}

void announce_if_cold(const FilePool *pool, const int64_t *files, const int64_t *offsets, const int64_t *sizes,
                      size_t count) {
    if (!count) return;
    bool is_warm = true;
    size_t probes = count / PROBES + 1 < PROBES ? count / PROBES + 1 : PROBES;
    for (size_t probe = 0; is_warm && probe < probes; probe++) {
        size_t row = (2 * probe + 1) * count / (2 * probes);
        is_warm = (uint64_t)offsets[row] >= (uint64_t)pool->files[files[row]].size ||
                  is_cached(pool, &pool->files[files[row]], offsets[row]);
    }
    if (is_warm) return;
    if (is_small_set(pool, sizes, count)) {
        for (PooledFile *file = pool->files; file < pool->files + pool->file_count; file++)
            announce(pool, file, 0, file->size);
        return;
    }
    for (size_t row = 0, next; row < count; row = next) {
        PooledFile *file = &pool->files[files[row]];
        uint64_t stop = (uint64_t)offsets[row] + sizes[row];
        for (next = row + 1; next < count && files[next] == files[row] && (uint64_t)offsets[next] == stop; next++)
            stop += sizes[next];
        if ((uint64_t)offsets[row] < stop && stop <= (uint64_t)file->size) announce(pool, file, offsets[row], stop);
    }
}
#else
void announce_if_cold(const FilePool *pool, const int64_t *files, const int64_t *offsets, const int64_t *sizes,
                      size_t count) {}
#endif

size_t read_ranges(const FilePool *pool, const int64_t *files, const int64_t *offsets, const Spans *into, size_t known,
                   uint8_t *failed) {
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
