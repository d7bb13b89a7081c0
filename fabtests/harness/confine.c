/* SPDX-License-Identifier: BSD-2-Clause */
/* Confines a rank with namespaces or a seccomp filter, and configures its network with ip(8). */
#include "harness/confine.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/filter.h>
#include <linux/if.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COMMAND_MAX = 512, WORDS_MAX = 16 };

static FT_PRINTF(2) void write_file(const char *path, const char *format, ...)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	va_list args;

	va_start(args, format);
	if (fd < 0 || vdprintf(fd, format, args) < 0)
		ft_skip("cannot write %s: %s", path, strerror(errno));
	va_end(args);
	close(fd);
}

void ft_unshare(int namespaces)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER | namespaces))
		ft_skip("cannot make namespaces: %s", strerror(errno));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", "0 %u 1", uid);
	write_file("/proc/self/gid_map", "0 %u 1", gid);
}

void ft_ip(const char *format, ...)
{
	char command[COMMAND_MAX], copy[COMMAND_MAX], *rest, *words[WORDS_MAX] = { "ip" };
	va_list args;
	pid_t child;
	int status;

	va_start(args, format);
	vsnprintf(command, sizeof(command), format, args);
	va_end(args);
	rest = memcpy(copy, command, sizeof(copy));
	for (int i = 1; rest && i < WORDS_MAX - 1; i++)
		words[i] = strsep(&rest, " ");
	if (posix_spawnp(&child, "ip", NULL, NULL, words, environ) ||
	    TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || status)
		ft_fail("`ip %s` failed", command);
}

static bool a_link_is_starting(void)
{
	struct ifaddrs *all;
	bool starting = false;

	FT_SYS(getifaddrs(&all));
	for (const struct ifaddrs *link = all; link; link = link->ifa_next)
		starting |= link->ifa_flags & IFF_LOWER_UP && !(link->ifa_flags & IFF_RUNNING);
	freeifaddrs(all);
	return starting;
}

void ft_await_links(void)
{
	ft_barrier_idle();
	while (a_link_is_starting())
		ft_sleep(0.001);
	ft_barrier_idle();
}

void ft_deny(long number, int err)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | err),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { FT_COUNT(steps), steps };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		ft_skip("no seccomp: %s", strerror(errno));
}
