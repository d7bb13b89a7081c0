/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Implements lab.h: control of the veth link and of the process, and the traffic that tests share.
 */
#include "verbs/lab.h"

#include <fcntl.h>
#include <grp.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/hook.h"

enum { NOBODY = 65534 };

/*
 * This file exists while the veth link is impaired. A test that fails cannot clean up, so the next
 * one looks for it.
 */
static const char impaired_marker[] = "/run/lab-impaired";

/* libfabric reads these once, before the first test. Some tests count the warnings. */
__attribute__((constructor)) static void show_warnings(void)
{
	setenv("FI_LOG_LEVEL", "warn", false);
	setenv("FI_LOG_PROV", "zrndv", false);
}

static void shell(const char *command)
{
	char *argv[] = { "sh", "-ec", (char *)command, NULL };
	int status;
	pid_t child;

	FT_OK(posix_spawnp(&child, "sh", NULL, NULL, argv, environ));
	FT_SYS(waitpid(child, &status, 0));
	FT_CHECK(!status, "failed: %s", command);
}

void lab_enter(void)
{
	struct utsname host;

	if (uname(&host) || strcmp(host.nodename, "zrndv-vm"))
		ft_skip("it needs the guest of contrib/vm-run");
	lab_restore();
}

void lab_impair(const char *command)
{
	ft_barrier();
	if (ft_rank == 0) {
		FT_SYS(close(creat(impaired_marker, 0600)));
		shell(command);
	}
	ft_barrier();
}

void lab_restore(void)
{
	if (ft_rank == 0 && !unlink(impaired_marker))
		shell("for end in veth0 veth1; do tc qdisc replace dev $end root noqueue;"
		      "ip link set $end mtu 9000 up; done");
	ft_barrier();
}

void lab_netem(const char *netem_options)
{
	char command[256];

	snprintf(command, sizeof(command),
		 "for end in veth0 veth1; do tc qdisc replace dev $end root netem %s; done",
		 netem_options);
	lab_impair(command);
}

void lab_drop_from(unsigned int size)
{
	char command[512];

	snprintf(command, sizeof(command),
		 "tc qdisc replace dev veth0 root handle 1: prio bands 2 priomap"
		 " 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0;"
		 "tc qdisc add dev veth0 parent 1:2 netem loss 100%%; bit=%u;"
		 "while [ $bit -le 4096 ]; do tc filter add dev veth0 parent 1: protocol ip u32"
		 " match u16 $bit $(printf %%x $bit) at 2 flowid 1:2; bit=$((2 * bit)); done",
		 size);
	lab_impair(command);
}

void lab_raise_gid_event(void)
{
	lab_impair(
		"ip address add 203.0.113.9/32 dev veth1; ip address del 203.0.113.9/32 dev veth1");
}

void lab_set(const char *name, const char *value)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_ZRNDV_%s", name);
	FT_SYS(setenv(variable, value, true));
}

void lab_hook(const char *name, void *replacement)
{
	FT_CHECK(ft_hook(name, replacement), "the plug-in does not call %s", name);
}

void lab_drop_root(size_t memlock)
{
	FT_SYS(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ memlock, memlock }));
	FT_SYS(setgroups(0, NULL));
	FT_SYS(setgid(NOBODY));
	FT_SYS(setuid(NOBODY));
	/* As if the user had started us. */
	FT_SYS(prctl(PR_SET_DUMPABLE, 1));
}

uint64_t lab_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[32];

	if (!file || !fgets(text, sizeof(text), file))
		ft_fail("cannot read %s", path);
	fclose(file);
	return strtoull(text, NULL, 10);
}

uint64_t lab_device_count(const char *name)
{
	uint64_t total = 0;

	for (int device = 0; device < 2; device++) {
		char path[128];

		snprintf(path, sizeof(path), "/sys/class/infiniband/rxe%d/ports/1/hw_counters/%s",
			 device, name);
		total += lab_number(path);
	}
	return total;
}

char *lab_map(size_t len)
{
	size_t page = getpagesize();
	char *at = mmap(NULL, len + 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	FT_TRUE(at != MAP_FAILED);
	FT_SYS(mprotect(at + page, len, PROT_READ | PROT_WRITE));
	return at + page;
}

void lab_move(struct ft_node *node, int from, void *buf, size_t len)
{
	static uint64_t seed;
	struct ft_op op = { 0 };
	ssize_t ret;

	seed++;
	if (ft_rank > 1)
		return;
	if (ft_rank == from)
		ft_fill(buf, len, seed);
	while ((ret = ft_rank == from ?
			      fi_send(node->ep, buf, len, NULL, node->peer[!from], &op) :
			      fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op)) == -FI_EAGAIN)
		ft_drive();
	ft_check_return(ret, 0, "posting");
	ft_op_expect(&op, 0);
	ft_check_pattern(buf, len, seed, 0);
}

void lab_stream(struct ft_node *node, size_t count)
{
	static const size_t sizes[] = { 0, 8, SMALL, 4096, MEDIUM, 1, 300, 5000, 64, LAB_LONG };
	struct xfer **send = ft_alloc(2 * count * sizeof(*send));
	struct xfer **recv = ft_alloc(2 * count * sizeof(*recv));

	for (size_t i = 0; i < 2 * count; i++) {
		size_t len = sizes[i / 2 % FT_COUNT(sizes)];

		recv[i] = RECV(node, .from = i % 2, .len = len, .form = i % 3);
		send[i] = SEND(node, .from = i % 2, .len = len, .form = i / 3 % 3);
		ft_drive();
	}
	for (size_t i = 0; i < 2 * count; i++) {
		ft_case("message %zu", i);
		DELIVERED(send[i], recv[i]);
	}
}

uint64_t lab_total(struct ft_node *node, const char *event)
{
	uint64_t mine, all[FT_RANKS_MAX], total = 0;

	ft_barrier_wait(true);
	mine = ft_event(node, event);
	ft_allgather(&mine, sizeof(mine), all);
	for (int rank = 0; rank < ft_ranks; rank++)
		total += all[rank];
	return total;
}

void lab_move_with_descriptor(struct ft_node *node, char *buf, void *desc, uint64_t seed)
{
	struct ft_op op = { 0 };

	if (ft_is(0)) {
		ft_fill(buf, LAB_LONG, seed);
		FT_POST(fi_send(node->ep, buf, LAB_LONG, desc, node->peer[1], &op));
	} else {
		FT_POST(fi_recv(node->ep, buf, LAB_LONG, desc, FI_ADDR_UNSPEC, &op));
	}
	ft_done(&op);
	ft_verify(buf, LAB_LONG, seed);
}
