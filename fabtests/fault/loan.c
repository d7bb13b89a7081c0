/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An ordinary user may have only RLIMIT_NOFILE descriptors on their way between processes. Local
 * peers must connect all the same when unread handshakes have used those up.
 */
#include <linux/capability.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/hook.h"
#include "harness/usage.h"

static const struct ft_setup sleeper = { .wait = FI_WAIT_UNSPEC, .waiting = FT_IN_SREAD };

/* The limit does not bind a process that has CAP_SYS_RESOURCE or CAP_SYS_ADMIN. */
static void become_ordinary(rlim_t descriptors)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { { 0 } };

	FT_SYS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ descriptors, descriptors }));
	FT_SYS(syscall(SYS_capset, &header, none));
	ft_barrier_idle();
}

static uint64_t sum_of_event(struct ft_node *node, const char *name)
{
	uint64_t all[FT_RANKS_MAX], sum = 0;

	ft_allgather(&(uint64_t){ ft_event(node, name) }, sizeof(*all), all);
	for (int rank = 0; rank < ft_ranks; rank++)
		sum += all[rank];
	return sum;
}

/*
 * The ranks that compute do so until the others are done. What waits for them is the others'
 * requests or, if they have called first, the replies.
 */
static void compute_among_others(bool calls_first)
{
	enum { COMPUTING = 10 };
	bool computes = ft_rank < COMPUTING;
	struct ft_node *node = ft_start(&sleeper);
	int first = computes ? COMPUTING : 0, end = computes ? ft_ranks : COMPUTING;

	become_ordinary(1024);
	for (int rank = first; rank < end && computes == calls_first; rank++)
		fault_send(node, node->peer[rank], 8, 1);
	ft_barrier_idle();
	for (int rank = first; rank < end && !computes && calls_first; rank++)
		fault_receive(node, node->peer[rank], 8, 1);
	ft_barrier_idle();
	if (!computes)
		fault_connect(node, node->peer[ft_rank ^ 1]);
	ft_barrier_idle();
	for (int rank = first; rank < end && computes && !calls_first; rank++)
		fault_receive(node, node->peer[rank], 8, 1);
	for (int rank = first; rank < end; rank++)
		fault_send(node, node->peer[rank], 8, 2);
	for (int rank = first; rank < end; rank++)
		fault_receive(node, node->peer[rank], 8, 2);
	ft_expect_path(node, "eager");
	FT_TRUE(sum_of_event(node, "memory_lent") || calls_first);
	FT_EQ(ft_output_count("RLIMIT_NOFILE"), 0);
}

FT_TEST(loan, ten_computing_ranks_of_64_delay_no_others, .ranks = 64, .on = FT_SHM)
{
	compute_among_others(false);
}

FT_TEST(loan, nor_do_ten_that_have_called_first, .ranks = 64, .on = FT_SHM)
{
	compute_among_others(true);
}

enum { FEW = 100 };

/* Passes descriptors to nobody until the kernel refuses. Closing the result gives them back. */
static int use_up_passing(void)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr msg = { .msg_iov = &(struct iovec){ "", 1 },
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = sizeof(rights) };
	int pair[2];

	memcpy(CMSG_DATA(&rights.header), &(int){ STDERR_FILENO }, sizeof(int));
	FT_SYS(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair));
	while (sendmsg(pair[0], &msg, 0) > 0)
		;
	FT_EQ(errno, ETOOMANYREFS);
	close(pair[0]);
	return pair[1];
}

static bool refusing;

/* Other processes of this user share the kernel's count, so a test cannot rely on its falling. */
static ssize_t refusing_sendmsg(int sock, const struct msghdr *msg, int flags)
{
	errno = ETOOMANYREFS;
	return refusing && msg->msg_controllen ? -1 : sendmsg(sock, msg, flags);
}

static struct ft_node *start_refusing(const struct ft_setup *setup)
{
	struct ft_node *node = fault_start(setup);

	refusing = true;
	FT_TRUE(ft_hook("sendmsg", refusing_sendmsg));
	ft_barrier_idle();
	return node;
}

FT_TEST(loan, serves_every_protocol_and_leaves_no_descriptor, .on = FT_SHM)
{
	struct ft_node *passed = fault_start(NULL), *node = fault_start(NULL);
	size_t before = ft_usage().descriptors, cost;
	int held;

	fault_connect(passed, passed->peer[!ft_rank]);
	ft_drive_for(0.02);
	cost = ft_usage().descriptors - before;
	become_ordinary(FEW);
	held = use_up_passing();
	ft_barrier_idle();
	before = ft_usage().descriptors;
	fault_connect(node, node->peer[!ft_rank]);
	FT_UNTIL(ft_usage().descriptors - before <= cost);
	ft_barrier();
	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
	ft_barrier();
	close(held);
}

/* The lender's descriptors close with its endpoint, so it must pass them after all. */
FT_TEST(loan, outlasts_a_lender_that_closes, .on = FT_SHM)
{
	struct ft_node *node = start_refusing(NULL);

	if (ft_rank == 1) {
		fault_send(node, node->peer[0], 8, 1);
		fault_send(node, node->peer[0], FAULT_SMALL, 2);
		FT_EQ(ft_event(node, "memory_lent"), 1);
		refusing = false;
		ft_close(node);
	}
	ft_barrier_idle();
	if (ft_rank == 0) {
		fault_receive(node, node->peer[1], 8, 1);
		fault_receive(node, node->peer[1], FAULT_SMALL, 2);
		FT_EQ(ft_event(node, "peer_lost"), 0);
		ft_expect_path(node, "eager");
	}
}

FT_TEST(loan, goes_by_tcp_from_a_process_that_hides_its_descriptors, .on = FT_TCP)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_TRANSPORTS", "shm,tcp", true);
	node = start_refusing(&(struct ft_setup){ .any_path = true });
	become_ordinary(FEW);
	if (ft_rank == 1) {
		FT_SYS(prctl(PR_SET_DUMPABLE, 0));
		fault_send(node, node->peer[0], FAULT_SMALL, 1);
	}
	ft_barrier_idle();
	if (ft_rank == 0)
		fault_receive(node, node->peer[1], FAULT_SMALL, 1);
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_EQ(ft_event(node, "shm_fallback"), 1);
	ft_expect_path(node, "copy");
	ft_barrier();
	FT_SYS(prctl(PR_SET_DUMPABLE, 1));
}
