/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The kernel features that zrndv can do without, and what is lost without each. They are tried,
 * not read from the version: vendors backport features, and seccomp filters take them away.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <newer_linux.h>

#include "base/gate.h"
#include "info/check.h"
#include "info/finding.h"
#include "nic/table.h"

/* The headers of RHEL 8 lack this. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

/* Each of these returns NULL if the feature works, and otherwise why it does not. */
static const char *opened(long fd)
{
	if (fd < 0)
		return strerror(errno);
	close((int)fd);
	return NULL;
}

static const char *try_membarrier(void)
{
	return zrndv_gates_have_barrier() ? NULL : "no private expedited barrier";
}

static const char *try_pidfd(void)
{
	return opened(syscall(SYS_pidfd_open, getpid(), 0));
}

static const char *try_populate(void)
{
	/* The kernel checks the advice before it looks at the range. */
	return madvise(NULL, 0, MADV_POPULATE_WRITE) ? strerror(errno) : NULL;
}

static const char *try_userfaultfd(void)
{
	return opened(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY));
}

static const char *try_rto_max(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	const char *why = NULL;

	if (fd < 0)
		return strerror(errno);
	if (setsockopt(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, &(int){ 1000 }, sizeof(int)))
		why = strerror(errno);
	close(fd);
	return why;
}

static const struct feature {
	const char *finding, *name, *since;
	unsigned int users; /* a bit for each transport that uses it */
	const char *(*try)(void);
	const char *loss;
} features[] = {
	{ "membarrier", "membarrier", "4.14", ~0U, try_membarrier,
	  "every data call takes a mutex" },
	{ "pidfd", "pidfd_open", "5.3", 1U << ZRNDV_SHM, try_pidfd,
	  "before a single copy, only its socket shows that a local peer still lives" },
	{ "populate", "MADV_POPULATE_WRITE", "5.14", 1U << ZRNDV_SHM, try_populate,
	  "the first messages through shared memory take a page fault for each page" },
	{ "uffd", "userfaultfd's UFFD_USER_MODE_ONLY", "5.11", 1U << ZRNDV_RC | 1U << ZRNDV_UD,
	  try_userfaultfd,
	  "verbs caches no registration outside regions, unless vm.unprivileged_userfaultfd is 1" },
	{ "rto-max", "TCP_RTO_MAX_MS", "6.15", 1U << ZRNDV_TCP | 1U << ZRNDV_RC | 1U << ZRNDV_UD,
	  try_rto_max,
	  "if a host falls silent while its socket is full, the error can come 4 minutes late" },
};

void check_kernel(const struct zrndv_params *params)
{
	struct utsname system;
	bool complete = true;

	for (size_t i = 0; i < ZRNDV_COUNT(features); i++) {
		const struct feature *feature = &features[i];
		const char *why = params->transports & feature->users ? feature->try() : NULL;
		char cure[128];

		if (!why)
			continue;
		complete = false;
		snprintf(cure, sizeof(cure), "Linux %s or later, and no seccomp filter against it",
			 feature->since);
		finding(feature->finding, FINDING_NOTE, cure, "without %s (%s), %s", feature->name,
			why, feature->loss);
	}
	if (complete && !uname(&system))
		finding("kernel", FINDING_OK, NULL, "Linux %s has all that these transports use",
			system.release);
}
