// usage: parent WAY PROGRAM ARGUMENT ARGUMENT. Starts the program in that way, and prints how it ended.
#include <spawn.h>
#include <sys/resource.h>

#include "work.h"

static char **command, line[8192];

static void report(int status) { printf("signal %d, exit %d\n", WTERMSIG(status), WEXITSTATUS(status)); }

static pid_t spawned(void) {
  pid_t child;
  CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ));
  return child;
}

#define IN_CHILD(start, exec) \
  pid_t child = start();      \
  if (!child) _exit(exec);    \
  report(status_of(child))

static void fork_execv(void) { IN_CHILD(fork, execv(command[0], command)); }
static void fork_execl(void) { IN_CHILD(fork, execl(command[0], command[0], command[1], command[2], NULL)); }
static void vfork_execve(void) { IN_CHILD(vfork, execve(command[0], command, environ)); }
static void vfork_execvp(void) { IN_CHILD(vfork, execvp(command[0], command)); }
static void vfork_execle(void) {
  IN_CHILD(vfork, execle(command[0], command[0], command[1], command[2], "4", "5", "6", "7", NULL, environ));
}
static void fork_without_library(void) { IN_CHILD(fork, execve(command[0], command, (char *[]){NULL})); }
static void fork_only(void) { IN_CHILD(fork, (write_to(NULL), 0)); }

static void spawn_wait(void) {
  int status;
  spawned();
  wait(&status);
  report(status);
}

static void spawnp_wait4(void) {
  int status;
  CHECK(posix_spawnp(NULL, command[0], NULL, NULL, command, environ));
  wait4(-1, &status, 0, &(struct rusage){0});
  report(status);
}

static void spawn_waitid(void) {
  siginfo_t info;
  CHECK(waitid(P_PID, spawned(), &info, WEXITED | WNOWAIT));
  CHECK(waitid(P_PID, info.si_pid, &info, WEXITED));
  printf("status %d\n", info.si_status);
}

static volatile sig_atomic_t reaped;
static void reap(int signal) { reaped = waitpid(-1, NULL, WNOHANG) > 0; }
static void spawn_reap_in_handler(void) {
  sigset_t blocked, before;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGCHLD);
  sigprocmask(SIG_BLOCK, &blocked, &before);
  signal(SIGCHLD, reap);
  spawned();
  while (!reaped) sigsuspend(&before);
}

static void by_system(void) { report(system(line)); }
static void by_popen(void) { report(pclose(popen(line, "w"))); }

static void kill_children(void) {
  for (int i = 0; i < 2; i++) {
    pid_t child = spawned();
    kill(child, i ? SIGKILL : SIGTERM);
    report(status_of(child));
  }
}

// As `timeout` does.
static void die_like_child(void) { raise(WTERMSIG(status_of(spawned()))); }

int main(int argc, char **argv) {
  static const Scenario scenarios[] = {
      SCENARIO(fork_execv), SCENARIO(fork_execl), SCENARIO(vfork_execve), SCENARIO(vfork_execvp),
      SCENARIO(vfork_execle), SCENARIO(fork_without_library), SCENARIO(fork_only), SCENARIO(spawn_wait),
      SCENARIO(spawnp_wait4), SCENARIO(spawn_waitid), SCENARIO(spawn_reap_in_handler), SCENARIO(by_system),
      SCENARIO(by_popen), SCENARIO(kill_children), SCENARIO(die_like_child),
  };
  command = argv + 2;
  snprintf(line, sizeof line, "exec '%s' '%s' '%s'", command[0], command[1], command[2]);
  int calls = getenv("PARENT_CALLS") ? atoi(getenv("PARENT_CALLS")) : 0;
  if (calls) fill(calls);
  int result = run_scenario(scenarios, COUNT(scenarios), argc, argv);
  if (calls) fill(calls);
  return result;
}
