/* A read-only view of a directory that behaves like a network file system: every metadata
 * call waits, nothing is cached, and writes made to the backing directory raise no inotify
 * events on the mount.
 *
 *   apt-get install fuse3 libfuse3-dev
 *   cc -O2 slowfs.c -o slowfs $(pkg-config --cflags --libs fuse3)
 *   ./slowfs BACKING MOUNTPOINT DELAY_MICROSECONDS     # undo: fusermount3 -u MOUNTPOINT
 *
 * It stays in the foreground, so that stopping the process makes the mount hang. While the file
 * named by SLOWFS_FAULT holds an errno, opening a directory fails with it.
 *
 * Directories' names and attributes are cached for a second, as an NFS client's are for
 * longer, so that walking a deep path does not pay for each of its components.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 312
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int backing;
static useconds_t delay;
static void *known_paths;
static pthread_mutex_t known_paths_lock = PTHREAD_MUTEX_INITIALIZER;

/* A node id is the address of its path, interned for the life of the mount. */
static const char *path_of(fuse_ino_t node) { return node == FUSE_ROOT_ID ? "." : (const char *)node; }

static fuse_ino_t intern(char *path) {
    pthread_mutex_lock(&known_paths_lock);
    char *kept = *(char **)tsearch(path, &known_paths, (__compar_fn_t)strcmp);
    pthread_mutex_unlock(&known_paths_lock);
    if (kept != path) free(path);
    return (fuse_ino_t)kept;
}

/* With SLOWFS_CACHE, the kernel keeps every answer for that many seconds, as an NFS client does. */
static double cache_seconds(const struct stat *st) {
    const char *seconds = getenv("SLOWFS_CACHE");
    return seconds ? atof(seconds) : S_ISDIR(st->st_mode) ? 1.0 : 0.0;
}

static void on_lookup(fuse_req_t req, fuse_ino_t parent, const char *name) {
    struct fuse_entry_param entry = {0};
    char *path;
    if (asprintf(&path, "%s/%s", path_of(parent), name) < 0) return (void)fuse_reply_err(req, ENOMEM);
    entry.ino = intern(path);
    if (fstatat(backing, path_of(entry.ino), &entry.attr, AT_SYMLINK_NOFOLLOW)) return (void)fuse_reply_err(req, errno);
    /* A file pays once, in the getattr or open that follows. */
    if (S_ISDIR(entry.attr.st_mode)) usleep(delay);
    entry.entry_timeout = 1.0;
    entry.attr_timeout = cache_seconds(&entry.attr);
    fuse_reply_entry(req, &entry);
}

static void on_getattr(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info) {
    struct stat st;
    usleep(delay);
    if (fstatat(backing, path_of(node), &st, AT_SYMLINK_NOFOLLOW)) return (void)fuse_reply_err(req, errno);
    fuse_reply_attr(req, &st, cache_seconds(&st));
}

static void on_readlink(fuse_req_t req, fuse_ino_t node) {
    char target[4096] = {0};
    if (readlinkat(backing, path_of(node), target, sizeof target - 1) < 0) return (void)fuse_reply_err(req, errno);
    fuse_reply_readlink(req, target);
}

static int injected_fault(void) {
    int code = 0;
    const char *path = getenv("SLOWFS_FAULT");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (file && fscanf(file, "%d", &code) != 1) code = 0;
    if (file) fclose(file);
    return code;
}

static void on_opendir(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info) {
    usleep(delay);
    int fault = injected_fault();
    if (fault) return (void)fuse_reply_err(req, fault);
    int fd = openat(backing, path_of(node), O_RDONLY | O_DIRECTORY);
    if (fd < 0) return (void)fuse_reply_err(req, errno);
    info->fh = (uint64_t)fdopendir(fd);
    fuse_reply_open(req, info);
}

static void on_readdir(fuse_req_t req, fuse_ino_t node, size_t size, off_t offset, struct fuse_file_info *info) {
    DIR *dir = (DIR *)info->fh;
    char *reply = malloc(size);
    size_t used = 0;
    seekdir(dir, offset);
    for (struct dirent *entry; (entry = readdir(dir));) {
        struct stat st = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        size_t needed = fuse_add_direntry(req, reply + used, size - used, entry->d_name, &st, entry->d_off);
        if (needed > size - used) break;
        used += needed;
    }
    if (used) usleep(delay);
    fuse_reply_buf(req, reply, used);
    free(reply);
}

static void on_releasedir(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info) {
    closedir((DIR *)info->fh);
    fuse_reply_err(req, 0);
}

static void on_open(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info) {
    usleep(delay);
    int fd = openat(backing, path_of(node), O_RDONLY);
    if (fd < 0) return (void)fuse_reply_err(req, errno);
    info->fh = fd;
    info->direct_io = 1;
    fuse_reply_open(req, info);
}

static void on_read(fuse_req_t req, fuse_ino_t node, size_t size, off_t offset, struct fuse_file_info *info) {
    char *reply = malloc(size);
    ssize_t got = pread(info->fh, reply, size, offset);
    got < 0 ? fuse_reply_err(req, errno) : fuse_reply_buf(req, reply, got);
    free(reply);
}

static void on_release(fuse_req_t req, fuse_ino_t node, struct fuse_file_info *info) {
    close(info->fh);
    fuse_reply_err(req, 0);
}

static void on_init(void *unused, struct fuse_conn_info *connection) { connection->want |= FUSE_CAP_PARALLEL_DIROPS & connection->capable; }

int main(int argc, char **argv) {
    static const struct fuse_lowlevel_ops operations = {
        .init = on_init, .lookup = on_lookup, .getattr = on_getattr, .readlink = on_readlink,
        .opendir = on_opendir, .readdir = on_readdir, .releasedir = on_releasedir,
        .open = on_open, .read = on_read, .release = on_release,
    };
    if (argc != 4) return fprintf(stderr, "usage: slowfs BACKING MOUNTPOINT DELAY_MICROSECONDS\n"), 2;
    if ((backing = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0) return perror(argv[1]), 1;
    char *mountpoint = realpath(argv[2], NULL);
    if (!mountpoint) return perror(argv[2]), 1;
    delay = atoi(argv[3]);

    char *options[] = {argv[0], "-oro,subtype=slowfs"};
    struct fuse_args args = FUSE_ARGS_INIT(2, options);
    struct fuse_session *session = fuse_session_new(&args, &operations, sizeof operations, NULL);
    if (!session || fuse_set_signal_handlers(session) || fuse_session_mount(session, mountpoint)) return 1;

    struct fuse_loop_config *loop = fuse_loop_cfg_create();
    fuse_loop_cfg_set_max_threads(loop, 256);
    int status = fuse_session_loop_mt(session, loop);
    fuse_session_unmount(session);
    return status != 0;
}
