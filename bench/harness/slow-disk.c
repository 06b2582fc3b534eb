// Preloaded into a contender, so that each of its syncs takes 2 ms longer, like one of a network disk.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int delayed(long call, int file) {
  nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
  return syscall(call, file);
}

int fsync(int file) { return delayed(SYS_fsync, file); }

int fdatasync(int file) { return delayed(SYS_fdatasync, file); }
