/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests under the restrictions of containers: denied system calls, separate PID and user
 * namespaces, and a small or missing /dev/shm.
 */
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <newer_linux.h>

#include "fault/traffic.h"
#include "harness/confine.h"

/* Whatever is denied, the bytes must come; and over shared memory, not the network. */
static struct ft_node *exchange(void)
{
	struct ft_node *node = fault_start(NULL);

	for (uint64_t number = 0; number < 3; number++)
		fault_exchange(node, node->peer[!ft_rank], number);
	ft_expect_path(node, "eager");
	return node;
}

static void deny_cma(int err)
{
	ft_deny(SYS_process_vm_readv, err);
	ft_deny(SYS_process_vm_writev, err);
}

static void expect_copy(struct ft_node *node)
{
	ft_expect_path(node, "copy");
	FT_EQ(ft_event(node, "cma_move"), 0);
}

FT_TEST(container, denies_cma, .on = FT_SHM)
{
	deny_cma(EPERM);
	expect_copy(exchange());
}

FT_TEST(container, denies_cma_to_one_side, .on = FT_SHM)
{
	if (ft_rank == 0) {
		deny_cma(ENOSYS);
		expect_copy(exchange());
	} else {
		exchange();
	}
}

FT_TEST(container, denies_cma_in_mid_run, .on = FT_SHM)
{
	struct fault_round round = { .node = exchange(), .number = 3 };
	uint64_t copied = ft_path_bytes(round.node, "shm", "copy");

	ft_expect_rendezvous(round.node);
	ft_barrier();
	round.peer = round.node->peer[!ft_rank];
	fault_round_post(&round);
	ft_progress();
	deny_cma(EPERM);
	FT_CHECK(!fault_round_finish(&round), "%s", round.error);
	ft_barrier();
	fault_exchange(round.node, round.peer, 4);
	FT_TRUE(ft_path_bytes(round.node, "shm", "copy") >= copied + FAULT_LARGE);
}

FT_TEST(container, denies_newer_calls)
{
	ft_deny(SYS_pidfd_open, ENOSYS);
	ft_deny(SYS_userfaultfd, EPERM);
	ft_deny(SYS_membarrier, EPERM);
	exchange();
}

/* Without TCP to fall back to, the error must name its cause and its cure, and that must work. */
static void do_without_shared_memory(const char *cause)
{
	struct fault_round round = { .undirected = true };
	struct ft_node *node;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "300ms", true);
	node = round.node = fault_start(&(struct ft_setup){ .any_path = true });
	round.peer = node->peer[!ft_rank];
	fault_round_post(&round);
	FT_UNTIL(fault_round_sent(&round));
	fault_round_cancel(&round);
	FT_TRUE(fault_round_finish(&round));
	ft_barrier();
	FT_TRUE(ft_output_count(cause) && ft_output_count("FI_ZRNDV_TRANSPORTS"));
	ft_close(node);
	setenv("FI_ZRNDV_TRANSPORTS", ft_rank ? "self,shm,tcp" : "self,tcp", true);
	ft_expect_rendezvous(exchange());
}

FT_TEST(container, denies_shared_memory, .on = FT_TCP)
{
	setenv("FI_ZRNDV_TRANSPORTS", "self,shm", true);
	if (ft_rank == 0)
		ft_deny(SYS_memfd_create, EPERM);
	do_without_shared_memory(strerror(EPERM));
}

/* Growing a memfd past this limit raises SIGXFSZ. */
FT_TEST(container, limits_the_size_of_files, .on = FT_TCP)
{
	setenv("FI_ZRNDV_TRANSPORTS", "self,shm", true);
	if (ft_rank == 0)
		FT_SYS(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ FT_MIB, FT_MIB }));
	do_without_shared_memory("ulimit -f");
}

/* The ranks are forked from one parent, so their buffers are at the same addresses too. */
FT_TEST(container, has_equal_pids)
{
	fault_become_init();
	FT_EQ(getpid(), 1);
	expect_copy(exchange());
}

FT_TEST(container, hides_one_side)
{
	if (ft_rank == 0)
		fault_become_init();
	exchange();
}

FT_TEST(container, has_its_own_users)
{
	ft_unshare(0);
	exchange();
}

FT_TEST(container, has_a_tiny_dev_shm, .on = FT_SHM)
{
	ft_unshare(CLONE_NEWNS);
	if (mount("tiny", "/dev/shm", "tmpfs", 0, "size=4k"))
		ft_skip("cannot mount a tmpfs: %s", strerror(errno));
	exchange();
}

FT_TEST(container, has_no_dev_shm)
{
	ft_unshare(CLONE_NEWNS);
	if (mount("none", "/dev", "tmpfs", MS_RDONLY, NULL))
		ft_skip("cannot mount a tmpfs: %s", strerror(errno));
	FT_TRUE(access("/dev/shm", F_OK));
	exchange();
}
