/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's one Yama ptracer: choosing it so that it covers every local peer, and clearing it.
 */
#include "nic/shm/yama.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/shm/backend.h"

/* The kernel keeps one ptracer for a process, so all NICs share this. zrndv_fd_lock guards it. */
static struct {
	_Atomic uint32_t flag;
	pid_t ptracer;
	size_t granted;
	unsigned int generation; /* zrndv_fork_generation: a forked child inherits no ptracer */
} grant;

/* The number in a file that follows `key` at the start of a line, or 0. */
static int read_number(const char *path, const char *key)
{
	FILE *file = fopen(path, "re");
	char line[128];
	long number = 0;

	if (!file && errno == EMFILE && zrndv_fd_raise_limit())
		file = fopen(path, "re");
	if (!file)
		return 0;
	while (fgets(line, sizeof(line), file)) {
		if (!strncmp(line, key, strlen(key))) {
			number = strtol(line + strlen(key), NULL, 10);
			break;
		}
	}
	fclose(file);
	return (int)number;
}

int zrndv_yama_scope(void)
{
	return read_number("/proc/sys/kernel/yama/ptrace_scope", "");
}

uint64_t zrndv_yama_flag(void)
{
	return (uintptr_t)&grant.flag;
}

static pid_t parent_of(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return read_number(path, "PPid:");
}

/* As for Yama, a process descends from itself. */
static bool descends(pid_t pid, pid_t ancestor)
{
	while (pid > 0 && pid != ancestor)
		pid = parent_of(pid);
	return pid > 0;
}

/*
 * Naming init, or a daemon such as sshd or a terminal server, would let in
 * processes that have nothing to do with the job. MPICH's proxy gives each
 * rank a session of its own, so our parent need not share ours.
 */
static bool is_launcher(pid_t pid)
{
	return pid > 1 && (getsid(pid) == getsid(0) || (pid == getppid() && parent_of(pid) > 1));
}

/* Names as ptracer the nearest process from which both `peer` and the present ptracer descend. */
static int widen_ptracer(pid_t peer)
{
	pid_t name = grant.ptracer && !kill(grant.ptracer, 0) ? grant.ptracer : peer;

	while (name > 0 && !descends(peer, name))
		name = parent_of(name);
	if (name == grant.ptracer && name)
		return 0;
	if (name <= 1 || (name != peer && !is_launcher(name))) {
		zrndv_info("Yama: process %d shares no launcher with our other peers", peer);
		return -FI_EPERM;
	}
	grant.flag = 1;
	if (prctl(PR_SET_PTRACER, name, 0, 0, 0))
		return -errno;
	zrndv_info("Yama: process %d and its descendants may now reach our memory", name);
	grant.ptracer = name;
	return 0;
}

/*
 * The program may have named a ptracer itself, as Open MPI does. We cannot ask the kernel, and
 * naming ours would replace it. So we grant only on a sign that the peer cannot reach us: we cannot
 * reach it; or it had to name a ptracer for us; or it is our descendant, so that our reaching it
 * proves nothing. An ancestor can always reach us.
 */
static bool needs_grant(pid_t pid, uint64_t flag)
{
	uint32_t ptracer = 0;

	return !descends(getpid(), pid) &&
	       (zrndv_cma_peek(pid, flag, &ptracer) || ptracer || descends(pid, getpid()));
}

int zrndv_yama_grant(pid_t pid, uint64_t flag)
{
	int err;

	if (!needs_grant(pid, flag))
		return 0;
	zrndv_fd_lock();
	if (grant.generation != zrndv_fork_generation()) {
		grant.generation = zrndv_fork_generation();
		grant.ptracer = 0;
		grant.granted = 0;
	}
	err = widen_ptracer(pid);
	grant.granted += !err;
	zrndv_fd_unlock();
	return err ? err : 1;
}

void zrndv_yama_revoke(void)
{
	zrndv_fd_lock();
	assert(grant.granted || grant.generation != zrndv_fork_generation());
	if (!--grant.granted) {
		prctl(PR_SET_PTRACER, 0, 0, 0, 0);
		grant.ptracer = 0;
	}
	zrndv_fd_unlock();
}
