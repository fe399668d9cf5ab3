// Correct programs that a careless recorder would break, or whose events it would lose.
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static char **arguments;

// The dynamic loader and the C library allocate through these too.
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static __thread volatile bool in_handler;

static void check_allocation(void) {
  if (in_handler) raise(SIGKILL);
}
void *malloc(size_t bytes) { return check_allocation(), __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return check_allocation(), __libc_calloc(count, bytes); }
void *realloc(void *old, size_t bytes) { return check_allocation(), __libc_realloc(old, bytes); }

static void (*in_the_handler)(void);
static void handle(int signal) { in_handler = true, in_the_handler(); }

// After many libraries with thread-locals are loaded, a thread's next use of a dynamic one calls realloc.
static void signal_after_loading(void (*action)(void)) {
  start_cuda();
  if (fork() == 0) execlp("true", "true", NULL);
  for (char **library = arguments; *library; library++) EXPECT(true, dlopen(*library, RTLD_NOW) != NULL);
  in_the_handler = action;
  signal(SIGUSR1, handle);
  raise(SIGUSR1);
}

static void leave(void) { _exit(0); }
static void reap_and_leave(void) { _exit(wait(NULL) < 0); }
static void replace(void) { execl("/bin/true", "true", NULL); }
static void exit_in_handler(void) { signal_after_loading(leave); }
static void wait_in_handler(void) { signal_after_loading(reap_and_leave); }
static void exec_in_handler(void) { signal_after_loading(replace); }
static void abort_in_handler(void) { signal_after_loading(abort); }

static off_t trace_bytes(void) {
  struct stat trace;
  return stat("trace.pb", &trace) ? 0 : trace.st_size;
}

static void allocate_and_await_the_writer(size_t bytes) {
  off_t before = trace_bytes();
  new_buffer(bytes);
  while (trace_bytes() == before) usleep(1000);
}

static void *keep_the_writer_busy(void *unused) {
  start_cuda();
  for (int write = 0; write < 25; write++) allocate_and_await_the_writer(256);
  return NULL;
}

// POSIX promises the lowest free descriptor, which is how programs redirect a standard stream.
static void lowest_descriptor(void) {
  pthread_t thread;
  start_cuda();
  allocate_and_await_the_writer(256);
  CHECK(pthread_create(&thread, NULL, keep_the_writer_busy, NULL));
  while (pthread_tryjoin_np(thread, NULL)) {
    CHECK(close(0));
    EXPECT(0, open("/dev/null", O_RDONLY));
  }
}

// A copy of the pipe's end in the recorder would keep the reader waiting.
static void closed_pipe(void) {
  int ends[2];
  CHECK(pipe(ends));
  start_cuda();
  allocate_and_await_the_writer(256);
  CHECK(close(ends[1]));
  EXPECT(0, read(ends[0], &(char){0}, 1));
}

static void begin(void) {
  start_cuda();
  allocate_and_await_the_writer(256);
}

static void no_descriptors(void) {
  begin();
  CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
  while (open("/dev/null", O_RDONLY) >= 0) continue;
  allocate_and_await_the_writer(512);
  abort();
}

static void dropped_privileges(void) {
  CHECK(chmod(".", 0755));
  begin();
  CHECK(chmod("trace.pb", 0444));
  if (geteuid() == 0) CHECK(setuid(65534));
  new_buffer(512);
  abort();
}

static void deleted_trace(void) {
  start_cuda();
  // Both allocations have one stack, which only the deleted file defines.
  for (int round = 1; round <= 2; round++) {
    allocate_and_await_the_writer(256 * round);
    if (round == 1) CHECK(unlink("trace.pb"));
  }
}

static void *run_a_shell(void *unused) { return (void *)(long)system("true"); }

static void small_stack(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  begin();
  CHECK(pthread_attr_init(&attributes));
  CHECK(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
  CHECK(pthread_create(&thread, &attributes, run_a_shell, NULL));
  CHECK(pthread_join(thread, NULL));
}

// Each library is closed before the next takes its place in memory.
static void plugins(void) {
  start_cuda();
  for (char **library = arguments; *library; library++) {
    void *handle = dlopen(*library, RTLD_NOW);
    int (*use_driver)(void) = dlsym(handle, "use_driver");
    CHECK(use_driver());
    CHECK(dlclose(handle));
  }
}

int main(int argc, char **argv) {
  Scenario scenarios[] = {
      SCENARIO(exit_in_handler),   SCENARIO(wait_in_handler), SCENARIO(exec_in_handler), SCENARIO(abort_in_handler),
      SCENARIO(lowest_descriptor), SCENARIO(closed_pipe),     SCENARIO(no_descriptors),  SCENARIO(dropped_privileges),
      SCENARIO(deleted_trace),     SCENARIO(small_stack),     SCENARIO(plugins),
  };
  arguments = argv + 2;
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
