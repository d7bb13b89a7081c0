/* SPDX-License-Identifier: BSD-2-Clause */
/* Local peers that cannot share memory go on by TCP, with all that they had sent by then. */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fault/network.h"
#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/hook.h"

enum { BOTH = 2, FIRST_TAG = 1000 };

/* In the ring itself, in one chunk, and in several. */
static const size_t early[] = { 8, 3000, 12000, 0, 200 };

static struct ft_node *start(void)
{
	setenv("FI_ZRNDV_TRANSPORTS", "self,shm,tcp", true);
	return fault_start(&(struct ft_setup){ .any_path = true });
}

static void send_early(struct ft_node *node)
{
	for (size_t i = 0; i < FT_COUNT(early); i++)
		fault_send(node, node->peer[!ft_rank], early[i], FIRST_TAG + i);
}

/* A receive for any tag shows the order. */
static void receive_early(struct ft_node *node)
{
	for (size_t i = 0; i < FT_COUNT(early); i++) {
		char *buf = ft_alloc(early[i] + 1);
		struct ft_op op = { 0 };

		FT_POST(fi_trecv(node->ep, buf, early[i] + 1, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX,
				 &op));
		ft_done(&op);
		FT_EQ(op.entry.tag, FIRST_TAG + i);
		FT_EQ(op.entry.len, early[i]);
		ft_verify(buf, early[i], FIRST_TAG + i);
	}
}

/* `client` completes sends, and begins a rendezvous, before the other rank has heard of it. */
static void talk(struct ft_node *node, int client)
{
	bool calls = client == BOTH || client == ft_rank;
	struct ft_op large = { 0 };

	FT_TRUE(ft_hook("accept4", fault_accept_nothing));
	ft_barrier();
	if (calls) {
		send_early(node);
		FT_POST(fi_tsend(node->ep, ft_pattern(FAULT_LARGE, 1), FAULT_LARGE, NULL,
				 node->peer[!ft_rank], 1, &large));
	}
	ft_barrier();
	ft_hook("accept4", accept4);
	if (client != ft_rank) {
		receive_early(node);
		fault_receive(node, node->peer[!ft_rank], FAULT_LARGE, 1);
	}
	if (calls)
		ft_done(&large);
	ft_barrier();
	fault_exchange(node, node->peer[!ft_rank], 0);
	ft_expect_path(node, "copy");
	FT_EQ(ft_event(node, "peer_lost"), 0);
	ft_barrier();
	ft_close(node);
}

static bool making_own;

static int noting_memfd_create(const char *name, unsigned int flags)
{
	making_own = true;
	return memfd_create(name, flags);
}

static void *choosy_mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
	bool allowed = fd < 0 || making_own;

	making_own &= fd < 0;
	errno = ENOMEM;
	return allowed ? mmap(at, size, protection, flags, fd, offset) : MAP_FAILED;
}

static void fail_to_map(void)
{
	FT_TRUE(ft_hook("memfd_create", noting_memfd_create) && ft_hook("mmap", choosy_mmap));
}

FT_TEST(fallback, when_one_side_cannot_map, .on = FT_TCP)
{
	if (ft_rank == 0)
		fail_to_map();
	for (int client = 0; client <= BOTH; client++) {
		ft_case("client %d", client);
		talk(start(), client);
	}
}

FT_TEST(fallback, when_neither_side_can_map, .on = FT_TCP)
{
	fail_to_map();
	talk(start(), 0);
	talk(start(), BOTH);
}

/* The listener has answered, and written to its own ring, before the client tries to map that. */
FT_TEST(fallback, keeps_the_listeners_messages, .on = FT_TCP)
{
	struct ft_node *node = start();

	ft_barrier_idle();
	if (ft_rank == 0) {
		fail_to_map();
		send_early(node);
	}
	ft_barrier_idle();
	if (ft_rank == 1) {
		receive_early(node);
		send_early(node);
	}
	ft_barrier_idle();
	if (ft_rank == 0)
		receive_early(node);
	ft_barrier();
	fault_exchange(node, node->peer[!ft_rank], 0);
	FT_EQ(ft_event(node, "shm_fallback"), 1);
	ft_expect_path(node, "copy");
}

/* Rank 0 is hampered, and first polls once the client has sent and closed. */
static void outlast_the_client(void (*hamper)(void), uint64_t fallbacks)
{
	struct ft_node *node = start();

	if (ft_rank == 0)
		hamper();
	ft_barrier_idle();
	if (ft_rank == 1) {
		send_early(node);
		ft_close(node);
	}
	ft_barrier_idle();
	if (ft_rank == 0) {
		receive_early(node);
		FT_EQ(ft_event(node, "shm_fallback"), fallbacks);
		ft_expect_path(node, "eager");
	}
}

FT_TEST(fallback, reads_the_ring_of_a_client_that_has_gone, .on = FT_SHM)
{
	outlast_the_client(fail_to_map, 1);
}

/* Rank 0 is hampered once its endpoints are open, and also opens some afterwards. */
static void hampered_by(void (*hamper)(void))
{
	struct ft_node *before[BOTH + 1];

	for (int client = 0; client <= BOTH; client++)
		before[client] = start();
	if (ft_rank == 0)
		hamper();
	for (int client = 0; client <= BOTH; client++) {
		ft_case("client %d", client);
		talk(before[client], client);
		talk(start(), client);
	}
}

static void deny_memfd(void)
{
	ft_deny(SYS_memfd_create, EPERM);
}

FT_TEST(fallback, when_memfd_create_is_denied, .on = FT_TCP)
{
	hampered_by(deny_memfd);
}

/* Growing a memfd past this limit raises SIGXFSZ. */
static void limit_files(void)
{
	FT_SYS(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ FT_MIB, FT_MIB }));
}

FT_TEST(fallback, when_files_must_be_small, .on = FT_TCP)
{
	hampered_by(limit_files);
}

static void become_nobody(void)
{
	if (seteuid(65534))
		ft_skip("cannot change the uid: %s", strerror(errno));
}

FT_TEST(fallback, when_a_server_has_changed_its_uid, .on = FT_TCP)
{
	hampered_by(become_nobody);
	FT_SYS(seteuid(getuid()));
}

/* It cannot connect again, so its ring is read after all. */
FT_TEST(fallback, is_not_asked_of_a_client_that_has_gone, .on = FT_SHM)
{
	outlast_the_client(become_nobody, 0);
	FT_SYS(seteuid(getuid()));
}
