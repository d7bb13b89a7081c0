/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests that no file, socket, descriptor or memory stays behind after peers close or are killed. */
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/usage.h"

enum { SERVER, CLIENT };

static void talker(unsigned int slot)
{
	struct ft_node *node = fault_serve((int)slot, NULL);
	atomic_uint *step = &fault_board->step;
	fi_addr_t peer;

	++*step;
	fault_await(2);
	peer = fault_meet(node, !slot);
	fault_exchange(node, peer, 0);
	fault_expect_paths(node);
	++*step;
	for (uint64_t number = 1;; number++) {
		struct fault_round round = { .node = node, .peer = peer, .number = number };

		fault_round_post(&round);
		fault_round_finish(&round);
	}
}

static int no_file(const char *path, const struct stat *stat, int type, struct FTW *walk)
{
	FT_CHECK(!walk->level, "%s was left behind", path);
	return 0;
}

static size_t rows(const char *path)
{
	FILE *table = fopen(path, "re");
	size_t lines = 0;

	FT_CHECK(table, "%s: %s", path, strerror(errno));
	for (int c; (c = getc(table)) != EOF;)
		lines += c == '\n';
	fclose(table);
	return lines - 1;
}

FT_TEST(leftover, none_after_sigkill, .ranks = 1)
{
	static const char *const folders[] = { "/dev/shm", "/run", "/var/tmp", "/tmp" };
	pid_t child[2];

	ft_unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC);
	ft_ip("link set lo up");
	for (size_t i = 0; i < FT_COUNT(folders); i++)
		if (mount("empty", folders[i], "tmpfs", 0, NULL))
			ft_skip("cannot mount %s: %s", folders[i], strerror(errno));
	for (int i = 0; i < 2; i++)
		child[i] = fault_spawn(talker, i);
	fault_await_idle(4);
	FT_TRUE(rows("/proc/net/unix") + rows("/proc/net/tcp"));
	for (int i = 0; i < 2; i++)
		fault_kill(child[i]);

	for (size_t i = 0; i < FT_COUNT(folders); i++)
		FT_SYS(nftw(folders[i], no_file, 1, FTW_PHYS));
	FT_EQ(rows("/proc/sysvipc/shm"), 0);
	/* Descriptors that were in flight wait for the kernel's collector. */
	while (rows("/proc/net/unix"))
		ft_sleep(0.01);
}

FT_TEST(leftover, none_after_close)
{
	struct ft_usage before = ft_usage(), after;
	struct ft_node *node = fault_start(NULL);

	fault_exchange(node, node->peer[!ft_rank], 0);
	fault_expect_paths(node);
	FT_TRUE(ft_descriptors(NULL) > before.descriptors);
	FT_TRUE(ft_segments(NULL) || ft_opt.transport != FT_SHM);
	ft_barrier();
	ft_close(node);
	after = ft_usage();
	FT_EQ(after.descriptors, before.descriptors);
	FT_EQ(after.segments, 0);
}

enum { REQUEST = 1, REPLY, WARM_UP = 600, KILL_EVERY = 50 };

static unsigned int clients(void)
{
	return ft_scale(10000, 1000);
}

static struct ft_node *visit(unsigned int number)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct ft_name name = ft_name_of(node);
	struct ft_op op = { 0 };
	char reply[FAULT_SMALL];

	FT_POST(fi_trecv(node->ep, reply, sizeof(reply), NULL, FI_ADDR_UNSPEC, REPLY, 0, &op));
	FT_POST(fi_tinject(node->ep, &name, sizeof(name), fault_meet(node, SERVER), REQUEST));
	ft_sleep_until(node, &op);
	ft_verify(reply, sizeof(reply), number);
	return node;
}

static void visit_and_stay(unsigned int number)
{
	visit(number);
	fault_step(number + 1);
	fault_wait_for_death();
}

static void serve_one(struct ft_node *node, unsigned int number)
{
	char reply[FAULT_SMALL];
	struct ft_op op = { 0 };
	struct ft_name name;
	fi_addr_t client;

	FT_POST(fi_trecv(node->ep, &name, sizeof(name), NULL, FI_ADDR_UNSPEC, REQUEST, 0, &op));
	ft_sleep_until(node, &op);
	client = ft_insert(node, &name);
	ft_fill(reply, sizeof(reply), number);
	FT_POST(fi_tsend(node->ep, reply, sizeof(reply), NULL, client, REPLY, &op));
	ft_sleep_until(node, &op);
	fault_forget(node, client);
}

static void serve(struct ft_node *node)
{
	struct ft_usage idle = ft_usage(), warm = idle, last;

	for (unsigned int number = 0; number < clients(); number++) {
		ft_case("client %u", number);
		serve_one(node, number);
		/* By now the pool of chunks has been all the way round. */
		if (number == WARM_UP)
			warm = ft_usage();
	}
	ft_barrier();
	/* The first client made the NIC open, with one descriptor. */
	FT_UNTIL(ft_descriptors(NULL) <= idle.descriptors + 1);
	last = ft_usage();
	printf("memory grew by %zd KiB over the last %u clients\n",
	       (ssize_t)(last.memory - warm.memory) / 1024, clients() - WARM_UP);
	FT_TRUE(last.segments <= warm.segments);
	FT_TRUE(last.memory <= warm.memory + 256 * FT_KIB);
	FT_EQ(ft_path_ops(node, ft_opt.transport_name, "eager"), 2 * clients());
}

FT_TEST(leftover, none_after_many_clients, .seconds = 300)
{
	struct ft_node *node = NULL;

	if (ft_rank == SERVER)
		node = fault_open(SERVER, &(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	ft_barrier();
	if (node) {
		serve(node);
		return;
	}
	for (unsigned int number = 0; number < clients(); number++) {
		if (number % KILL_EVERY) {
			ft_close(visit(number));
		} else {
			pid_t child = fault_spawn(visit_and_stay, number);

			fault_await_idle(number + 1);
			fault_kill(child);
		}
	}
	ft_barrier();
}
