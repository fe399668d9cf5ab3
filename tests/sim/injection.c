// Behaviour that a test asks for: faults, slow calls, blocked calls.
#include <errno.h>
#include <semaphore.h>
#include <time.h>

#include "driver.h"

static struct Injection {
  const char *call;
  CUresult (*_Atomic action)(void);
  atomic_uint delay_microseconds;
  atomic_bool blocks;
} injections[16];
static atomic_size_t injection_count;

static sem_t blocked, unblocked;
static _Atomic CUresult pending_fault, reported_fault;
static atomic_bool gpu_busy;
static _Atomic uint64_t clock_nanoseconds, replay_nanoseconds = 7000;

__attribute__((constructor)) static void make_semaphores(void) {
  sem_init(&blocked, 0, 0);
  sem_init(&unblocked, 0, 0);
}

static void wait_for(sem_t *semaphore) {
  while (sem_wait(semaphore) && errno == EINTR) {
  }
}

static struct Injection *injection_for(const char *call) {
  for (size_t i = 0; i < injection_count; i++)
    if (!strcmp(injections[i].call, call)) return &injections[i];
  if (injection_count == sizeof injections / sizeof *injections) abort();
  injections[injection_count].call = strdup(call);
  return &injections[injection_count++];
}

CUresult run_injections(const char *symbol) {
  for (size_t i = 0; i < injection_count; i++) {
    struct Injection *injection = &injections[i];
    if (!is_version_of(symbol, injection->call)) continue;
    if (atomic_exchange(&injection->blocks, false)) {
      sem_post(&blocked);
      wait_for(&unblocked);
    }
    unsigned delay = injection->delay_microseconds;
    if (delay) nanosleep(&(struct timespec){delay / 1000000, delay % 1000000 * 1000L}, NULL);
    CUresult (*action)(void) = injection->action;
    if (action) return action();
  }
  return CUDA_SUCCESS;
}

CUresult sticky_error(void) { return reported_fault; }

void clear_fault(void) { pending_fault = reported_fault = CUDA_SUCCESS; }

uint64_t gpu_clock(void) { return clock_nanoseconds; }
void run_replay(void) { clock_nanoseconds += replay_nanoseconds; }
bool gpu_is_busy(void) { return gpu_busy; }

CUresult wait_for_gpu(void) {
  if (!pending_fault) return CUDA_SUCCESS;
  reported_fault = pending_fault;
  return fail(reported_fault);
}

CUresult query_gpu(void) { return gpu_busy ? CUDA_ERROR_NOT_READY : wait_for_gpu(); }

void simIntercept(const char *call, CUresult (*action)(void)) { injection_for(call)->action = action; }
void simDelay(const char *call, unsigned microseconds) { injection_for(call)->delay_microseconds = microseconds; }
void simBlock(const char *call) { injection_for(call)->blocks = true; }
void simWaitUntilBlocked(void) { wait_for(&blocked); }
void simUnblock(void) { sem_post(&unblocked); }
void simFault(CUresult error) { pending_fault = error; }
void simSetBusy(bool busy) { gpu_busy = busy; }
void simSetReplayTime(uint64_t nanoseconds) { replay_nanoseconds = nanoseconds; }
