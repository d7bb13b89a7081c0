/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer comes back under its old name, or an unrelated process gets its process id. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "fault/traffic.h"

enum { CLIENT, SERVER, LIVES = 6, STEPS = 4, OLD_TAG = 1 };

static const char *service;

static void server(unsigned int life)
{
	struct ft_node *node = fault_serve(
		SERVER, &(struct ft_setup){ .host = ft_host(SERVER), .service = service });
	fi_addr_t client = fault_meet(node, CLIENT);
	struct ft_op unfinished = { 0 };

	fault_step(life * STEPS + 1);
	/* In turn, each side makes the new connection. */
	if (life % 2)
		fault_send(node, client, 8, life + 100);
	else
		fault_receive(node, client, 8, life + 100);
	fault_exchange(node, client, life);
	FT_POST(fi_tsend(node->ep, ft_pattern(4 * FT_MIB, life), 4 * FT_MIB, NULL, client, OLD_TAG,
			 &unfinished));
	fault_send(node, client, 8, life + 200);
	fault_await(life * STEPS + 2);
	if (life % 3 == 2)
		ft_close(node);
	fault_step(life * STEPS + 3);
	fault_wait_for_death();
}

static void use_one_address(struct ft_node *node, bool notices)
{
	char *buf = ft_alloc(4 * FT_MIB);
	fi_addr_t peer = FI_ADDR_NOTAVAIL;
	uint64_t lost = 0;

	for (unsigned int life = 0; life < LIVES; life++) {
		struct ft_op stale = { 0 };

		ft_case("life %u", life);
		fault_await_idle(life * STEPS + 1);
		if (!life)
			peer = ft_insert_service(node, ft_host(SERVER), service);
		if (life % 2) {
			fault_receive(node, FI_ADDR_UNSPEC, 8, life + 100);
		} else {
			/*
			 * Notice the old process's death first, or the next send could still go to
			 * it.
			 */
			FT_UNTIL(!life || ft_event(node, "peer_lost") > lost);
			fault_send(node, peer, 8, life + 100);
		}
		fault_exchange(node, peer, life);

		/* The last life's unfinished message is gone or fails; this life's is whole. */
		fault_receive(node, peer, 8, life + 200);
		if (life == LIVES - 1) {
			do {
				stale = (struct ft_op){ 0 };
				FT_POST(fi_trecv(node->ep, buf, 4 * FT_MIB, NULL, peer, OLD_TAG, 0,
						 &stale));
			} while (ft_wait(&stale));
			ft_verify(buf, 4 * FT_MIB, life);
		}
		ft_drive_for(0.02);
		lost = ft_event(node, "peer_lost");
		fault_step(life * STEPS + 2);
		if (notices) {
			fault_await(life * STEPS + 4);
			ft_drive_for(0.02);
		}
	}
	fault_expect_paths(node);
}

static void restart(bool notices)
{
	struct ft_node *node = NULL;

	service = ft_service();
	if (ft_rank == CLIENT)
		node = fault_serve(CLIENT, NULL);
	ft_barrier();
	if (node) {
		use_one_address(node, notices);
		return;
	}
	for (unsigned int life = 0; life < LIVES; life++) {
		pid_t child = fault_spawn(server, life);

		fault_await_idle(life * STEPS + 3);
		fault_kill(child);
		fault_step(life * STEPS + 4);
	}
}

FT_TEST(restart, while_the_client_polls)
{
	restart(true);
}

FT_TEST(restart, while_the_client_computes)
{
	restart(false);
}

/* The name had a token, so the new owner of the port is another peer, and no send may succeed. */
FT_TEST(restart, is_not_another_endpoint_on_the_same_port, .ranks = 3)
{
	enum { NEW_OWNER = 2 };
	struct ft_node *node = fault_start(NULL);
	struct ft_op op = { 0 };
	char port[8];

	if (ft_rank != NEW_OWNER)
		fault_connect(node, node->peer[!ft_rank]);
	ft_barrier();
	if (ft_rank == SERVER)
		ft_kill(SERVER);
	FT_UNTIL(ft_gone(SERVER) && (ft_rank == NEW_OWNER || ft_event(node, "peer_lost")));
	if (ft_rank == NEW_OWNER) {
		snprintf(port, sizeof(port), "%u", ft_port(&node->name[SERVER]));
		ft_open(&(struct ft_setup){ .host = ft_host(SERVER), .service = port });
	}
	ft_barrier_idle();
	if (ft_rank == CLIENT) {
		FT_POST(fi_tsend(node->ep, NULL, 0, NULL, node->peer[SERVER], 0, &op));
		ft_progress_for(0.02);
	}
	ft_barrier_idle();
	if (ft_rank == CLIENT) {
		ft_failed(&op, FI_ECONNRESET);
		ft_expect_path(node, "eager");
	}
}

/* At one address in all three processes. */
static char send_buf[FAULT_LARGE], recv_buf[FAULT_LARGE];

enum { OPENED = 1, MET, ANNOUNCED, MATCHED, REPLACED, TRIED };
enum { TO_CLIENT = 1, TO_SERVER, DECOY };

static void first_owner(unsigned int unused)
{
	struct ft_node *node = fault_serve(SERVER, NULL);
	struct ft_op send = { 0 }, recv = { 0 };
	fi_addr_t client = fault_meet(node, CLIENT);

	fault_step(MET);
	fault_exchange(node, client, 0);
	fault_await(ANNOUNCED);
	ft_fill(send_buf, sizeof(send_buf), TO_CLIENT);
	FT_POST(fi_tsend(node->ep, send_buf, sizeof(send_buf), NULL, client, TO_CLIENT, &send));
	FT_POST(fi_trecv(node->ep, recv_buf, sizeof(recv_buf), NULL, client, TO_SERVER, 0, &recv));
	ft_drive_for(0.02);
	fault_step(MATCHED);
	fault_wait_for_death();
}

static void second_owner(unsigned int unused)
{
	ft_fill(send_buf, sizeof(send_buf), DECOY);
	memset(recv_buf, FT_BLANK, sizeof(recv_buf));
	fault_step(REPLACED);
	fault_await_idle(TRIED);
	ft_verify_blank(recv_buf, sizeof(recv_buf));
}

static void bereaved(unsigned int unused)
{
	struct ft_node *node = fault_serve(CLIENT, NULL);
	struct ft_op send = { 0 }, recv = { 0 };
	char *decoy = ft_pattern(FAULT_LARGE, DECOY), *got = ft_alloc(FAULT_LARGE);
	fi_addr_t server;

	fault_step(OPENED);
	fault_await(MET);
	server = fault_meet(node, SERVER);
	fault_exchange(node, server, 0);
	ft_drive_for(0.02);
	fault_expect_paths(node);
	FT_POST(fi_trecv(node->ep, got, FAULT_LARGE, NULL, server, TO_CLIENT, 0, &recv));
	FT_POST(fi_tsend(node->ep, ft_pattern(FAULT_LARGE, TO_SERVER), FAULT_LARGE, NULL, server,
			 TO_SERVER, &send));
	fault_step(ANNOUNCED);
	fault_await_idle(REPLACED);

	ft_failed(&recv, FI_ECONNRESET);
	ft_wait(&send);
	for (size_t at = 0; at + 64 <= FAULT_LARGE; at += 64)
		FT_CHECK(memcmp(got + at, decoy + at, 64), "byte %zu came from another process",
			 at);
	fault_step(TRIED);
	ft_close(node);
}

FT_TEST(restart, spares_a_reused_pid, .ranks = 1, .on = FT_SHM)
{
	pid_t client, old;
	int fd;

	fault_become_init();
	client = fault_spawn(bereaved, 0);
	fault_await_idle(OPENED);
	old = fault_spawn(first_owner, 0);
	fault_await_idle(MATCHED);
	fault_kill(old);
	fd = open("/proc/sys/kernel/ns_last_pid", O_WRONLY | O_CLOEXEC);
	if (fd < 0 || dprintf(fd, "%d", old - 1) < 0)
		ft_skip("cannot choose a pid: %s", strerror(errno));
	close(fd);
	FT_EQ(fault_spawn(second_owner, 0), old);
	fault_join(client);
	fault_join(old);
}
