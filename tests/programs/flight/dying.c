// usage: dying SCENARIO [CALLS]. Makes that many driver calls, then ends in the scenario's way.
#include <dlfcn.h>
#include <link.h>
#include <semaphore.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <time.h>

#include "sim.h"
#include "work.h"

static void *page(int protection) { return mmap(NULL, 4096, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void handle(int signal, void (*handler)(int), int flags) {
  CHECK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

// ---- Faults.

static void null_write(void) { write_to((void *)8); }
static void read_only_write(void) { write_to(page(PROT_READ)); }
static void wild_write(void) { write_to((void *)0xdead00000000beef); }
static void bus_error(void) { write_to(mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, memfd_create("empty", 0), 0)); }
static void illegal_instruction(void) { __builtin_trap(); }
static void arithmetic(void) { raise(SIGFPE); }

static void null_call(void) {
  void (*volatile function)(void) = NULL;
  function();  // the bad call
}

static int recurse(int depth) {
  volatile char frame[256] = {0};
  return depth < 0 ? 0 : recurse(depth + 1) + frame[0];
}
static void *overflow_thread(void *unused) { return (void *)(long)recurse(0); }
static void overflow(void) { recurse(0); }
static void overflow_on_thread(void) { run_on_another_thread(overflow_thread, NULL); }

// glibc aborts with the arena's lock held, which it takes once there is a second thread.
static void *idle(void *unused) { return NULL; }
static void corrupt_heap(void) {
  run_on_another_thread(idle, NULL);
  char *volatile block = malloc(4000), *volatile fence = malloc(4000);
  (void)fence;
  free(block);
  free(block);
}

static void smashed_stack(void) {
  memset(__builtin_frame_address(0), 0x41, 256);
  null_write();
}

static pthread_barrier_t together;
static void *fault_together(void *unused) {
  pthread_barrier_wait(&together);
  null_write();
  return NULL;
}
static void many_threads(void) {
  pthread_barrier_init(&together, NULL, 9);
  for (int i = 0; i < 8; i++) CHECK(pthread_create(&(pthread_t){0}, NULL, fault_together, NULL));
  fault_together(NULL);
}

static sem_t lock_held;
static int hold_lock(struct dl_phdr_info *object, size_t size, void *unused) {
  sem_post(&lock_held);
  return pause();
}
static void *hold_loader_lock(void *unused) { return (void *)(long)dl_iterate_phdr(hold_lock, NULL); }
static void loader_locked(void) {
  CHECK(pthread_create(&(pthread_t){0}, NULL, hold_loader_lock, NULL));
  sem_wait(&lock_held);
  null_write();
}

static void *fault(void *unused) { return null_write(), NULL; }

// Bare, the process is dead before it gets to exit, and a slow report must not change that.
static void exit_overtakes(void) {
  signal(SIGILL, SIG_IGN);
  CHECK(pthread_create(&(pthread_t){0}, NULL, hold_loader_lock, NULL));
  sem_wait(&lock_held);
  CHECK(pthread_create(&(pthread_t){0}, NULL, fault, NULL));
  // The report has begun once it has taken over the signal that this program ignores.
  for (struct { void *handler; long rest[3]; } action = {.handler = SIG_IGN}; action.handler == SIG_IGN; sched_yield())
    syscall(SYS_rt_sigaction, SIGILL, NULL, &action, 8);
  _exit(0);
}

static void unloaded_library(void) {
  void *library = dlopen(getenv("PLUGIN"), RTLD_NOW);
  void (*function)(void) = dlsym(library, "plugin_function");
  dlclose(library);
  function();
}

// The kernel then kills the process without running any handler.
static void fault_while_blocked(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  null_write();
}

// Prints the signal that finally kills a child, which is what a core dump records.
static void watched_by_a_debugger(void) {
  siginfo_t info = {0};
  pid_t child = fork();
  if (!child) ptrace(PTRACE_TRACEME, 0, NULL, NULL), null_write();
  for (int status; WIFSTOPPED(status = status_of(child)); ptrace(PTRACE_CONT, child, NULL, WSTOPSIG(status)))
    ptrace(PTRACE_GETSIGINFO, child, NULL, &info);
  printf("signal %d, code %d, address %p\n", info.si_signo, info.si_code, info.si_addr);
}

// As `dying --compile SOURCE -o OUTPUT`: crashes only if it can read the one and write the other.
static int compile(const char *source, const char *output) {
  if (fopen(source, "r") && fopen(output, "w")) null_write();
  return 1;
}

// ---- The program's own handlers.

static void raise_again(int number) {
  say("handler\n");
  signal(number, SIG_DFL);
  raise(number);
}
static void only_speak(int signal) { say("handler\n"); }
static void call_abort(int signal) { abort(); }
static void call_exit(int signal) { _exit(7); }

static void handler_raises(void) { handle(SIGSEGV, raise_again, SA_NODEFER), null_write(); }
static void handler_raises_blocked(void) { signal(SIGSEGV, raise_again), null_write(); }
static void handler_runs_once(void) { handle(SIGSEGV, only_speak, SA_RESETHAND), null_write(); }
static void handler_aborts(void) { handle(SIGSEGV, call_abort, 0), null_write(); }
static void handler_exits(void) { handle(SIGSEGV, call_exit, 0), null_write(); }

// As Rust reports a stack overflow: the stack has room for one signal and not for two.
static void *handler_top, *handler_frame;
static void measure(int signal) { handler_frame = __builtin_frame_address(0); }
static void handler_aborts_on_small_stack(void) {
  size_t size = 1 << 16;
  char *stack = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = size}, NULL));
  handler_top = stack + size;
  handle(SIGUSR1, measure, SA_ONSTACK);
  raise(SIGUSR1);
  size_t needed = 2 * ((char *)handler_top - (char *)handler_frame) + 256;
  // The kernel may insist on more.
  while (sigaltstack(&(stack_t){.ss_sp = stack + size - needed, .ss_size = needed}, NULL)) needed += 256;
  handle(SIGSEGV, call_abort, SA_ONSTACK);
  overflow();
}

static void unprotect(int signal, siginfo_t *info, void *context) { mprotect(info->si_addr, 1, PROT_WRITE); }
static sigjmp_buf recovery;
static void jump_back(int signal) { siglongjmp(recovery, 1); }
static void handlers_recover(void) {
  CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = unprotect, .sa_flags = SA_SIGINFO}, NULL));
  for (int i = 0; i < 100; i++) read_only_write();
  signal(SIGSEGV, jump_back);
  if (!sigsetjmp(recovery, 1)) null_write();
  say("recovered\n");
}

// ---- With CUDA.

static CUresult fault_in_driver(void) { return null_write(), CUDA_SUCCESS; }
static void in_launch_during_capture(void) {
  CUstream stream = new_stream();
  CUfunction scale = load_function(strdup(SCALE_PTX), SCALE_NAME);
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));  // the capture
  simIntercept("cuLaunchKernel", fault_in_driver);
  launch_scale(scale, stream, 0, 0, 1);
}

static void device_pointer(void) { write_to((void *)new_buffer(64)); }

static void freed_pinned_memory(void) {
  void *pinned;
  CHECK(cuMemAllocHost(&pinned, 1 << 20));
  CHECK(cuMemFreeHost(pinned));  // the free
  munmap(pinned, 1 << 20);
  write_to(pinned);
}

// ---- No crash.

static void normal_exit(void) { exit(3); }
static void immediate_exit(void) { _exit(3); }
static void quick(void) { quick_exit(3); }
static void replaced(void) { execlp("sh", "sh", "-c", "exit $#", "0", "1", "2", "3", NULL); }

static void waits_quietly(void) {
  for (;;) pause();
}
static void waits(void) { say("ready\n"), waits_quietly(); }

// Makes a call about every millisecond for $LIFETIME ms, prints the time, and is killed.
static void killed_at_work(void) {
  for (int i = atoi(getenv("LIFETIME")); i > 0; i--) {
    usleep(1000);
    CHECK(cuCtxSynchronize());
  }
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  dprintf(STDOUT_FILENO, "%ld%09ld", now.tv_sec, now.tv_nsec);
  raise(SIGKILL);
}

static void failed_exec(void) {
  execl("/", "a folder", NULL);
  fill(5);
  waits();
}

static void stuck_after_replays(void) {
  CUstream stream = new_stream();
  CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CHECK(cuMemsetD32Async(0, 0, 0, stream));
  CUgraphExec exec = finish_capture(stream);
  for (int i = atoi(getenv("REPLAYS")); i > 0; i--) CHECK(cuGraphLaunch(exec, stream));
  simBlock("cuStreamSynchronize");
  cuStreamSynchronize(stream);  // the hang
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(null_write), SCENARIO(read_only_write), SCENARIO(wild_write), SCENARIO(bus_error),
      SCENARIO(illegal_instruction), SCENARIO(arithmetic), SCENARIO(abort), SCENARIO(null_call), SCENARIO(overflow),
      SCENARIO(overflow_on_thread), SCENARIO(corrupt_heap), SCENARIO(smashed_stack), SCENARIO(many_threads),
      SCENARIO(loader_locked), SCENARIO(unloaded_library), SCENARIO(handler_raises), SCENARIO(handler_raises_blocked),
      SCENARIO(handler_runs_once), SCENARIO(handler_aborts), SCENARIO(handler_exits),
      SCENARIO(handler_aborts_on_small_stack), SCENARIO(handlers_recover), SCENARIO(in_launch_during_capture),
      SCENARIO(device_pointer), SCENARIO(freed_pinned_memory), SCENARIO(normal_exit), SCENARIO(immediate_exit),
      SCENARIO(quick), SCENARIO(replaced), SCENARIO(waits), SCENARIO(stuck_after_replays),
      SCENARIO(fault_while_blocked), SCENARIO(watched_by_a_debugger), SCENARIO(waits_quietly), SCENARIO(killed_at_work),
      SCENARIO(failed_exec), SCENARIO(exit_overtakes),
  };
  if (argc == 5 && !strcmp(argv[1], "--compile")) return compile(argv[2], argv[4]);
  if (argc > 2) fill(atoi(argv[2]));
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
