// Prints what a program can learn about its own signals, threads and errors, for comparing with a bare run.
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>

#include "work.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

static void plain(int signal) {}
static void detailed(int signal, siginfo_t *info, void *context) { printf("code %d\n", info->si_code); }

static const char *name_of(void *handler) {
  return handler == SIG_DFL ? "default" : handler == SIG_IGN ? "ignored" : handler == SIG_ERR ? "error"
       : handler == plain   ? "plain"   : handler == detailed ? "detailed" : "unknown";
}

static void show_actions(void) {
  for (size_t i = 0; i < COUNT(FAULTS); i++) {
    struct sigaction action;
    CHECK(sigaction(FAULTS[i], NULL, &action));
    printf("%s %x %d %d, ", name_of(action.sa_handler), action.sa_flags, sigismember(&action.sa_mask, SIGUSR1),
           action.sa_restorer != NULL);
  }
  printf("\n");
}

static void *show_stack(void *unused) {
  stack_t stack;
  sigset_t mask;
  CHECK(sigaltstack(NULL, &stack));
  CHECK(pthread_sigmask(SIG_BLOCK, NULL, &mask));
  printf("stack %d %zu, mask empty %d, errno %d\n", stack.ss_flags, stack.ss_size, sigisemptyset(&mask), errno);
  return NULL;
}

static int entries(const char *folder) {
  int count = 0;
  DIR *listing = opendir(folder);
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

static void signals(void) {
  show_actions();
  struct sigaction action = {.sa_sigaction = detailed, .sa_flags = SA_SIGINFO | SA_RESTART};
  sigaddset(&action.sa_mask, SIGUSR1);
  CHECK(sigaction(SIGSEGV, &action, NULL));
  puts(name_of(signal(SIGBUS, plain)));
  puts(name_of(sysv_signal(SIGILL, plain)));
  puts(name_of(sigset(SIGFPE, SIG_IGN)));
  puts(name_of(signal(SIGKILL, plain)));
  show_actions();
  for (int i = 0; i < 4; i++) raise(FAULTS[i]);
  show_actions();
  action.sa_handler = SIG_DFL;
  CHECK(sigaction(SIGSEGV, &action, &action));
  puts(name_of(action.sa_handler));
  show_actions();
  fflush(stdout);

  pid_t child = vfork();
  if (!child) signal(SIGBUS, SIG_DFL), signal(SIGSEGV, plain), _exit(0);
  status_of(child);
  show_actions();
  fflush(stdout);
  execl("/proc/self/exe", "observer", "show_actions", NULL);
}

static void *leave_early(void *value) { pthread_exit(value); }
static void *wait_for(void *child) { return (void *)(long)waitpid(*(pid_t *)child, NULL, 0); }

static void threads(void) {
  static char own[1 << 16];
  show_stack(NULL);
  run_on_another_thread(show_stack, NULL);
  CHECK(sigaltstack(&(stack_t){.ss_sp = own, .ss_size = sizeof own}, NULL));
  show_stack(NULL);
  CHECK(sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
  show_stack(NULL);
  printf("%d threads, %d descriptors\n", entries("/proc/self/task"), entries("/proc/self/fd"));

  pthread_t thread;
  void *result;
  CHECK(pthread_create(&thread, NULL, leave_early, "left early"));
  CHECK(pthread_join(thread, &result));
  puts(result);

  pid_t child = fork();
  if (!child) pause();
  CHECK(pthread_create(&thread, NULL, wait_for, &child));
  CHECK(pthread_cancel(thread));
  CHECK(pthread_join(thread, &result));
  kill(child, SIGKILL);
  printf("cancelled %d, child %d\n", result == PTHREAD_CANCELED, status_of(child));
}

#define SHOW(call)                                              \
  do {                                                          \
    errno = EDOM;                                               \
    long result_ = (call);                                      \
    printf("%s = %ld, errno %d\n", #call, result_, errno);      \
  } while (0)

static void errors(void) {
  printf("errno %d, dlerror %d\n", errno, dlerror() != NULL);
  dlopen("no-such-library", RTLD_NOW);
  SHOW(signal(SIGSEGV, plain) == SIG_DFL);
  SHOW(sigaction(0, NULL, NULL));
  SHOW(waitpid(-1, NULL, WNOHANG));
  SHOW(execl("/no/such/program", "x", "2", "3", "4", "5", "6", "7", NULL));
  SHOW(execlp("no-such-program", "x", NULL));
  SHOW(execv("/", (char *[]){"x", NULL}));
  SHOW(system(NULL));
  SHOW(system("exit 3"));
  SHOW(pclose(popen("exit 4", "r")));
  puts(dlerror());
}

// The recorder must neither lose its file nor write into one of the program's.
static void closes_everything(void) {
  fill(100);
  for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
  for (int i = 0; i < 16; i++) open("own-file", O_CREAT | O_WRONLY, 0600);
  CHECK(chdir("/"));
  clearenv();
  fill(100);
}

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {SCENARIO(show_actions), SCENARIO(signals), SCENARIO(threads), SCENARIO(errors),
                                       SCENARIO(closes_everything)};
  return run_scenario(scenarios, COUNT(scenarios), argc, argv);
}
