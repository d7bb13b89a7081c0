/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests with a broken peer, which corrupts the frames that it sends or the memory that it shares.
 * The sound endpoint must stay within its buffers, end all its operations once that peer is gone,
 * and still serve a sound peer afterwards. Rank BROKEN forks one incarnation of the broken peer
 * after another, and the two ranks keep in step through fault_step, with STEPS steps for each.
 *
 * In the socket_* tests both peers are sound, but other code shuts down the socket between them.
 * Neither may then reuse memory that the other can still read or write (see nic/shm/lease.c).
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/confine.h"
#include "harness/hook.h"
#include "harness/usage.h"
#include "harness/xfer.h"

/* The ranks; and how far into a write, and into a shared mapping, the damage may reach. */
enum { SOUND, BROKEN, STEPS = 4, DAMAGE_MAX = 96, SCRIBBLE_MAX = 24 << 10 };

static uint64_t random_state;
/* Writes to leave intact at first, so that the damage also reaches what follows the handshake. */
static unsigned int calls_spared;

static void damage(uint8_t *bytes, size_t len)
{
	static const uint8_t edges[] = { 0, 1, 0x7f, 0x80, 0xff };
	size_t at = ft_below(&random_state, len);

	switch (ft_below(&random_state, 4)) {
	case 0:
		bytes[at] ^= 1 << ft_below(&random_state, 8);
		break;
	case 1:
		bytes[at] = ft_random(&random_state);
		break;
	case 2:
		bytes[at] = edges[ft_below(&random_state, FT_COUNT(edges))];
		break;
	default:
		memset(bytes + at, 0xff, MIN(8, len - at));
	}
}

/* Headers come first, and the first iovec is always the provider's own memory. */
static void damage_frame(void *bytes, size_t len)
{
	if (calls_spared)
		calls_spared--;
	else if (len && ft_below(&random_state, 2))
		damage(bytes, MIN(len, DAMAGE_MAX));
}

static ssize_t damaging_sendmsg(int sock, const struct msghdr *msg, int flags)
{
	damage_frame(msg->msg_iov->iov_base, msg->msg_iov->iov_len);
	return sendmsg(sock, msg, flags);
}

static ssize_t damaging_send(int sock, const void *bytes, size_t len, int flags)
{
	static uint8_t copy[128 << 10];

	len = MIN(len, sizeof(copy));
	damage_frame(memcpy(copy, bytes, len), len);
	return send(sock, copy, len, flags);
}

/* Damages a shared mapping, mostly in lines that are in use, since the rest is never read. */
static void scribble(char *start, size_t len)
{
	for (int i = 0; i < 16; i++) {
		size_t line = ft_below(&random_state, MIN(len, SCRIBBLE_MAX) / 64) * 64;

		if (*(volatile uint64_t *)(start + line) || !ft_below(&random_state, 64))
			damage((uint8_t *)start + line, 64);
	}
}

/* Truncating one of the provider's memfds must fail, or the other side would get SIGBUS. */
static void shrink(int fd)
{
	char path[64], target[64] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (readlink(path, target, sizeof(target) - 1) > 0 && strstr(target, "/memfd:zrndv"))
		FT_TRUE(ftruncate(fd, 0));
}

static void broken_peer(unsigned int incarnation, bool scribbles)
{
	struct fault_round round = { .node = fault_serve(BROKEN, NULL), .unchecked = true };

	random_state = ft_opt.seed << 32 | incarnation;
	/* With the right to write to our memory, it would need no help from the provider. */
	ft_deny(SYS_process_vm_writev, EPERM);
	if (!scribbles) {
		calls_spared = ft_below(&random_state, ft_opt.transport == FT_SHM ? 1 : 12);
		ft_hook("sendmsg", damaging_sendmsg);
		ft_hook("send", damaging_send);
	}
	round.peer = fault_meet(round.node, SOUND);
	fault_step(incarnation * STEPS + 1);
	for (;; round.number++) {
		fault_round_post(&round);
		if (scribbles)
			ft_descriptors(shrink);
		do {
			if (scribbles)
				ft_segments(scribble);
			ft_progress();
		} while (!fault_round_ended(&round));
		fault_round_finish(&round);
	}
}

static void corrupt_frames(unsigned int incarnation)
{
	broken_peer(incarnation, false);
}

static void corrupt_shared_memory(unsigned int incarnation)
{
	broken_peer(incarnation, true);
}

static void sound_peer(unsigned int incarnation)
{
	struct ft_node *node = fault_serve(BROKEN, NULL);
	fi_addr_t peer = fault_meet(node, SOUND);

	fault_step(incarnation * STEPS + 1);
	fault_send(node, peer, FAULT_LARGE, UINT32_MAX);
	fault_receive(node, peer, FAULT_LARGE, UINT32_MAX - 1);
	ft_close(node);
}

static void spawn_broken_peers(void (*body)(unsigned int), unsigned int incarnations)
{
	for (unsigned int incarnation = 0; incarnation < incarnations; incarnation++) {
		pid_t child = fault_spawn(body, incarnation);

		fault_await_idle(incarnation * STEPS + 2);
		ft_sleep(0.015);
		/*
		 * The child may already have crashed on its own damage, so its status is ignored.
		 */
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
		fault_step(incarnation * STEPS + 3);
		fault_await_idle(incarnation * STEPS + 4);
	}
	fault_join(fault_spawn(sound_peer, incarnations));
}

static void survive_broken_peer(struct ft_node *node, unsigned int incarnation)
{
	struct fault_round round = { .node = node, .unchecked = true };

	round.peer = fault_meet(node, BROKEN);
	fault_step(incarnation * STEPS + 2);
	for (; fault_board->step < incarnation * STEPS + 3; round.number++) {
		fault_round_post(&round);
		FT_UNTIL(fault_round_ended(&round) || fault_board->step == incarnation * STEPS + 3);
		FT_UNTIL(fault_round_sent(&round));
		fault_round_cancel(&round);
		fault_round_finish(&round);
	}
	fault_forget(node, round.peer);
}

static void run_with_broken_peers(void (*body)(unsigned int))
{
	const unsigned int incarnations = ft_scale(60, 30);
	struct ft_node *node = NULL;
	fi_addr_t peer;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "50ms", true);
	if (ft_rank == SOUND)
		node = fault_serve(SOUND, NULL);
	ft_barrier();
	if (!node) {
		spawn_broken_peers(body, incarnations);
		return;
	}
	for (unsigned int incarnation = 0; incarnation < incarnations; incarnation++) {
		ft_case("broken peer %u", incarnation);
		fault_await(incarnation * STEPS + 1);
		survive_broken_peer(node, incarnation);
		fault_step(incarnation * STEPS + 4);
	}
	fault_await(incarnations * STEPS + 1);
	peer = fault_meet(node, BROKEN);
	fault_receive(node, peer, FAULT_LARGE, UINT32_MAX);
	fault_send(node, peer, FAULT_LARGE, UINT32_MAX - 1);
	FT_TRUE(ft_event(node, "peer_lost"));
	ft_expect_path(node, "eager");
}

FT_TEST(broken, frames)
{
	run_with_broken_peers(corrupt_frames);
}

FT_TEST(broken, shared_memory, .on = FT_SHM)
{
	run_with_broken_peers(corrupt_shared_memory);
}

static unsigned int sockets_shut;

/* Shuts down our sockets to the other rank, as would a library that mistook them for its own. */
static void shut_if_to_a_peer(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	if (fd > STDERR_FILENO && !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) &&
	    peer.pid == ft_pid(!ft_rank))
		sockets_shut += !shutdown(fd, SHUT_RDWR);
}

/*
 * Rank 0 sends to rank 1, loses the socket, and then sends rank 2 more than its pool holds. Rank 1
 * reads only after that, and must find its message's chunks intact.
 */
static void read_after_shutdown(bool connected)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *recv;
	char *sent = ft_pattern(MEDIUM, 1);
	struct ft_op op = { 0 };

	if (connected)
		DELIVERED(SEND(node, .len = SMALL), RECV(node, .len = SMALL));
	recv = RECV(node, .len = MEDIUM);
	ft_barrier();
	ft_barrier_idle();
	if (ft_rank == 0) {
		FT_POST(fi_send(node->ep, sent, MEDIUM, NULL, node->peer[1], &op));
		ft_done(&op);
		ft_descriptors(shut_if_to_a_peer);
		FT_TRUE(sockets_shut);
		ft_progress_for(0.05);
		FT_TRUE(!connected || ft_event(node, "peer_lost"));
	}
	for (int i = 0; ft_rank != 1 && i < 600; i++)
		DELIVERED(SEND(node, .to = 2, .len = MEDIUM, .seed = 2),
			  RECV(node, .to = 2, .len = MEDIUM));
	ft_barrier_idle();
	if (ft_rank == 1) {
		ft_done(&recv->op);
		ft_vec_verify(&recv->vec, MEDIUM, 1);
	}
	xfer_free(recv);
	ft_expect_path(node, "eager");
}

FT_TEST(broken, socket_with_chunks_unread, .on = FT_SHM, .ranks = 3)
{
	read_after_shutdown(true);
}

FT_TEST(broken, socket_with_its_hello_unread, .on = FT_SHM, .ranks = 3)
{
	read_after_shutdown(false);
}

struct put_race {
	atomic_bool begun, taken_back;
};

/*
 * Replaces process_vm_writev, so it runs while the put has claimed the buffer. It shuts the socket
 * down, and then gives the buffer's owner time to take the buffer back too soon.
 */
static ssize_t late_put(pid_t pid, const struct iovec *local, unsigned long local_count,
			const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	struct put_race *race = ft_shared();
	double start = ft_now();

	ft_descriptors(shut_if_to_a_peer);
	race->begun = true;
	while (!race->taken_back && ft_now() - start < 0.3)
		ft_relax();
	return process_vm_writev(pid, local, local_count, remote, remote_count, flags);
}

FT_TEST(broken, socket_during_a_put, .on = FT_SHM)
{
	/* Several puts long, so that the sender cannot finish by copy before it sees the break. */
	const size_t len = 4 * (size_t)LARGE;
	struct put_race *race = ft_shared();
	char *buf = ft_pattern(len, 1);
	struct ft_op op = { 0 };
	struct ft_node *node;

	setenv("FI_ZRNDV_RNDV", "put", true);
	setenv("FI_ZRNDV_SINGLE_COPY", "cma", true);
	node = ft_start(NULL);
	DELIVERED(SEND(node, .len = LARGE), RECV(node, .len = LARGE));
	if (!ft_path_bytes(node, "shm", "put"))
		ft_skip("this host does not allow process_vm_writev");
	FT_TRUE(ft_hook("process_vm_writev", late_put));
	if (ft_rank == 0)
		FT_POST(fi_send(node->ep, buf, len, NULL, node->peer[1], &op));
	else
		FT_POST(fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, &op));
	FT_TRUE(ft_wait(&op));
	if (ft_rank == 1) {
		memset(buf, FT_BLANK, len);
		race->taken_back = true;
	}
	ft_barrier();
	FT_TRUE(race->begun);
	if (ft_rank == 1)
		ft_verify_blank(buf, len);
}
