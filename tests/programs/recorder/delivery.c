// Scenarios that strain the way from a call to the file. Built with -rdynamic, so the library calls the functions here.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sim.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

static enum { HEALTHY, STALLED, FULL } _Atomic disk;
static atomic_int refused_writes;
static bool out_of_threads;

ssize_t write(int descriptor, const void *bytes, size_t count) {
  while (descriptor > 2 && disk == STALLED) usleep(1000);
  if (descriptor <= 2 || disk == HEALTHY) return syscall(SYS_write, descriptor, bytes, count);
  refused_writes++;
  errno = ENOSPC;
  return -1;
}

int pthread_attr_init(pthread_attr_t *attributes) {
  __typeof__(pthread_attr_init) *real = dlsym(RTLD_NEXT, "pthread_attr_init");
  return out_of_threads ? ENOMEM : real(attributes);
}

static void launch_many(int count) {
  CUfunction scale = load_scale();
  for (int n = 0; n < count; n++) CHECK(launch_scale(scale, NULL, 0, 0, n % 100));
}

static void *allocate_and_free(void *unused) {
  pthread_setname_np(pthread_self(), "allocator");
  start_cuda();
  for (int round = 0; round < 2000; round++) CHECK(cuMemFree(new_buffer(256)));
  return NULL;
}

static void reused_addresses(void) {
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_create(&threads[i], NULL, allocate_and_free, NULL));
  for (size_t i = 0; i < COUNT(threads); i++) CHECK(pthread_join(threads[i], NULL));
}

static void *free_one(void *unused) {
  start_cuda();
  CHECK(cuMemFree(new_buffer(256)));
  return NULL;
}

// Never ends.
static void stuck_release(void) {
  start_cuda();
  simBlock("cuMemFree");
  CHECK(pthread_create(&(pthread_t){0}, NULL, free_one, NULL));
  simWaitUntilBlocked();
  CHECK(cuCtxSynchronize());
  pause();
}

static void stalled_disk(void) {
  disk = STALLED;
  start_cuda();
  launch_many(300000);
  disk = HEALTHY;
}

static void full_disk(void) {
  disk = FULL;
  start_cuda();
  launch_many(1000);
  while (!refused_writes) usleep(1000);
  disk = HEALTHY;
}

static void no_writer_thread(void) {
  out_of_threads = true;
  errno = 77;
  start_cuda();
  launch_many(10);
  EXPECT(77, errno);
}

static void close_all(void) {
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
}

static void closes_descriptors(void) {
  close_all();
  start_cuda();
  struct stat file;
  while (stat("trace.pb", &file) || !file.st_size || fcntl(3, F_GETFD) != -1) usleep(1000);
  close_all();
  for (int descriptor = 3; descriptor < 64; descriptor++) open("mine", O_WRONLY | O_CREAT, 0600);
  CHECK(mkdir("elsewhere", 0700) || chdir("elsewhere"));
  launch_many(10);
}

static CUdeviceptr freed_by_handler, freed_by_destructor;

static void free_in_handler(void) { cuMemFree(freed_by_handler); }

static void __attribute__((destructor)) free_in_destructor(void) {
  if (freed_by_destructor) cuMemFree(freed_by_destructor);
}

static void frees_at_exit(void) {
  atexit(free_in_handler);
  start_cuda();
  freed_by_handler = new_buffer(256);
  freed_by_destructor = new_buffer(256);
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {SCENARIO(reused_addresses), SCENARIO(stuck_release),      SCENARIO(stalled_disk), SCENARIO(full_disk),
                          SCENARIO(no_writer_thread), SCENARIO(closes_descriptors), SCENARIO(frees_at_exit)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
