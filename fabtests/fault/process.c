/* SPDX-License-Identifier: BSD-2-Clause */
#include "fault/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LINE_MAX_LEN = 512, WORDS_MAX = 16 };

void fault_step(unsigned int step)
{
	fault_board->step = step;
}

void fault_await(unsigned int step)
{
	while (fault_board->step < step)
		ft_progress();
}

void fault_await_idle(unsigned int step)
{
	while (fault_board->step < step)
		ft_sleep(0.0002);
}

struct ft_node *fault_open(int slot, const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);

	fault_board->name[slot] = ft_name_of(node);
	return node;
}

fi_addr_t fault_meet(struct ft_node *node, int slot)
{
	return ft_insert(node, &fault_board->name[slot]);
}

void fault_forget(struct ft_node *node, fi_addr_t peer)
{
	FT_OK(fi_av_remove(node->av, &peer, 1, 0));
}

void fault_sleep_until(struct ft_node *node, struct ft_op *op)
{
	struct fi_cq_tagged_entry entry;

	FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, -1), 1);
	FT_TRUE(entry.op_context == op);
}

void fault_set_aside(struct ft_node *node)
{
	LIST_REMOVE(node, link);
	node->link.le_next = NULL;
	node->link.le_prev = &node->link.le_next;
}

pid_t fault_spawn(void (*body)(unsigned int), unsigned int argument)
{
	pid_t child = fork();

	FAULT_SYS(child);
	if (child)
		return child;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	body(argument);
	exit(EXIT_SUCCESS);
}

static int reap(pid_t child)
{
	int status;

	FAULT_SYS(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
	return status;
}

void fault_join(pid_t child)
{
	int status = reap(child);

	FT_CHECK(!status, "a child ended with status %#x", status);
}

void fault_kill(pid_t child)
{
	int status;

	fault_board->killed_at = ft_now();
	kill(child, SIGKILL);
	status = reap(child);
	FT_CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL,
		 "a child had already ended with status %#x", status);
}

void fault_wait_for_death(void)
{
	for (;;)
		pause();
}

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

void fault_unshare(int namespaces)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER | namespaces))
		ft_skip("cannot make namespaces: %s", strerror(errno));
	write_file("/proc/self/setgroups", "deny");
	write_file("/proc/self/uid_map", "0 %u 1", uid);
	write_file("/proc/self/gid_map", "0 %u 1", gid);
}

void fault_become_init(void)
{
	pid_t child;

	fault_unshare(CLONE_NEWPID | CLONE_NEWNS);
	FAULT_SYS(child = fork());
	if (child) {
		fault_join(child);
		_exit(EXIT_SUCCESS);
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL))
		ft_skip("cannot mount /proc: %s", strerror(errno));
}

void fault_ip(const char *format, ...)
{
	char line[LINE_MAX_LEN], *rest = line, *words[WORDS_MAX] = { "ip" };
	va_list args;
	pid_t child;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	for (int i = 1; rest && i < WORDS_MAX - 1; i++)
		words[i] = strsep(&rest, " ");
	if (posix_spawnp(&child, "ip", NULL, NULL, words, environ) || reap(child))
		ft_skip("`ip %s` does not work here", format);
}

void fault_deny(long number, int err)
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

static FILE *open_proc(const char *path)
{
	FILE *file = fopen(path, "re");

	if (!file)
		ft_fail("%s: %s", path, strerror(errno));
	return file;
}

static size_t resident(const char *field)
{
	FILE *status = open_proc("/proc/self/status");
	char line[LINE_MAX_LEN];
	size_t kib = 0;

	while (fgets(line, sizeof(line), status))
		if (!strncmp(line, field, strlen(field)))
			kib = strtoull(line + strlen(field), NULL, 10);
	fclose(status);
	return kib * FT_KIB;
}

#ifdef __SANITIZE_ADDRESS__
/* AddressSanitizer pads each block and holds freed ones back, so ask it instead. */
size_t __sanitizer_get_current_allocated_bytes(void);
#define private_memory() __sanitizer_get_current_allocated_bytes()
#else
#define private_memory() resident("RssAnon:")
#endif

size_t fault_segments(void (*visit)(char *start, size_t len))
{
	FILE *maps = open_proc("/proc/self/maps");
	char line[LINE_MAX_LEN], *start, *end, writable;
	size_t count = 0;

	while (fgets(line, sizeof(line), maps)) {
		if (!strstr(line, "/memfd:zrndv") ||
		    sscanf(line, "%p-%p r%c", (void **)&start, (void **)&end, &writable) != 3)
			continue;
		count++;
		if (visit && writable == 'w')
			visit(start, end - start);
	}
	fclose(maps);
	return count;
}

size_t fault_descriptors(void (*visit)(int fd))
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	if (!folder)
		ft_fail("/proc/self/fd: %s", strerror(errno));
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] == '.' || fd == dirfd(folder))
			continue;
		count++;
		if (visit)
			visit(fd);
	}
	closedir(folder);
	return count;
}

struct fault_usage fault_usage(void)
{
	return (struct fault_usage){ private_memory() + resident("RssShmem:"),
				     fault_descriptors(NULL), fault_segments(NULL) };
}
