/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of faults under verbs: a network that loses, repeats or reorders packets or goes down, a
 * device that fails, and a peer that computes, closes or dies.
 */
#include <infiniband/verbs.h>

#include "verbs/lab.h"

/* Runs traffic of all kinds over a network that is impaired from before the probes. */
static struct ft_node *run_under(const char *netem_options)
{
	struct ft_node *node;

	lab_netem(netem_options);
	node = ft_start(NULL);
	STREAM(node, 30);
	xfer_window(node, LAB_LONG);
	DONE(WRITE(node, .len = LAB_LONG, .key = KEY, .seed = 1, .flags = FI_DELIVERY_COMPLETE));
	READ_AS(READ(node, .len = LAB_LONG, .key = KEY), 1);
	FT_EQ(lab_total(node, "peer_lost"), 0);
	return node;
}

/* The device's `counter` (RC) or zrndv's `event` (UD) proves that packets were affected. */
static void survive(const char *netem_options, const char *counter, const char *event)
{
	uint64_t before = lab_device_count(counter);
	struct ft_node *node = run_under(netem_options);

	if (ft_opt.transport == FT_RC) {
		FT_TRUE(lab_device_count(counter) > before);
	} else {
		FT_TRUE(lab_total(node, event));
		FT_TRUE(lab_total(node, "ud_repair"));
	}
	lab_restore();
}

LAB_TEST(link, loss, .on = LAB_VERBS)
{
	/* RC waits up to a seventh of this before it sends again. */
	lab_set("PEER_TIMEOUT", "3s");
	survive("loss 5%", "out_of_seq_request", "ud_resent");
}

LAB_TEST(link, reordering, .on = LAB_VERBS)
{
	lab_set("PEER_TIMEOUT", "7s");
	survive("delay 1ms reorder 5%", "out_of_seq_request", "ud_repair");
}

LAB_TEST(link, duplication, .on = LAB_VERBS)
{
	survive("duplicate 10%", "duplicate_request", "ud_duplicate");
}

LAB_TEST(link, all_at_once, .on = LAB_VERBS)
{
	lab_set("PEER_TIMEOUT", "7s");
	survive("loss 5% duplicate 5% delay 1ms reorder 5%", "duplicate_request", "ud_resent");
}

static struct ft_node *start_with_short_timeout(void)
{
	struct ft_node *node;

	lab_set("PEER_TIMEOUT", "1s");
	node = ft_start(NULL);
	xfer_window(node, LARGE);
	USABLE(node);
	return node;
}

static void expect_loss(struct xfer *xfer)
{
	if (!xfer->mine)
		return;
	FT_CHECK(ft_wait(&xfer->op) == FI_ECONNRESET, "%s: %s", fi_strerror(xfer->op.entry.err),
		 xfer->op.error);
	FT_CHECK(strstr(xfer->op.error, ft_host(!ft_rank)), "%s", xfer->op.error);
}

/*
 * TCP goes by loopback and survives, so only verbs can notice the outage. Afterwards the peers must
 * be able to connect again.
 */
static void outage(const char *command)
{
	struct ft_node *node = start_with_short_timeout();
	struct xfer *xfers[5];
	uint64_t unexpected;

	ft_barrier();
	unexpected = ft_event(node, "unexpected");
	ft_barrier();
	xfers[0] = TSEND(node, .len = LARGE);
	UNEXPECTED(node, 1, unexpected + 1);
	lab_impair(command);
	xfers[1] = TRECV(node, .len = LARGE);
	xfers[2] = SEND(node, .len = SMALL, .flags = FI_DELIVERY_COMPLETE);
	xfers[3] = READ(node, .len = LARGE, .key = KEY);
	xfers[4] = RECV(node, .from = 1, .len = SMALL, .directed = true);
	for (size_t i = 0; i < FT_COUNT(xfers); i++) {
		ft_case("operation %zu", i);
		expect_loss(xfers[i]);
	}
	ft_barrier();
	lab_restore();
	ft_case("after the outage");
	USABLE(node);
}

LAB_TEST(link, drops_everything, .on = LAB_VERBS)
{
	outage("for end in veth0 veth1; do tc qdisc replace dev $end root netem loss 100%; done");
}

LAB_TEST(link, goes_down, .on = LAB_VERBS)
{
	outage("ip link set veth1 down");
}

static int report_fatal_event(struct ibv_context *context, struct ibv_async_event *event)
{
	static bool reported;

	if (reported)
		return -1;
	reported = true;
	event->event_type = IBV_EVENT_DEVICE_FATAL;
	return 0;
}

/* A rank that only receives gets no completion that would tell it. */
LAB_TEST(link, device_fails, .on = LAB_VERBS)
{
	struct ft_node *node = start_with_short_timeout();
	struct xfer *recv = RECV(node, .len = SMALL, .directed = true);

	ft_barrier();
	if (ft_is(1))
		lab_hook("ibv_get_async_event", report_fatal_event);
	lab_raise_gid_event();
	FAILED(recv, FI_EIO);
}

LAB_TEST(peer, computes, .on = LAB_VERBS)
{
	struct ft_node *node = start_with_short_timeout();
	struct xfer *send[100];

	ft_barrier();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		send[i] = SEND(node, .len = i ? SMALL : LARGE);
	if (ft_is(0))
		ft_progress_for(3);
	ft_barrier_idle();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		DELIVERED(send[i], RECV(node, .len = i ? SMALL : LARGE));
	FT_EQ(ft_event(node, "peer_lost"), 0);
}

static int die(void)
{
	ft_kill(1);
	return 0;
}

/* The peer dies inside its connect, after rank 0 has sent the address of its own end. */
LAB_TEST(peer, dies_on_its_way_to_verbs, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);

	if (ft_is(1)) {
		lab_hook(ft_opt.transport == FT_RC ? "ibv_modify_qp" : "ibv_create_ah", die);
		FT_UNTIL(false);
	}
	FAILED(SEND(node, .len = LARGE), FI_ECONNRESET);
	FT_EQ(ft_event(node, "peer_lost"), 1);
}

/* The peer does not poll, and the link loses packets. */
LAB_TEST(peer, closes_after_sending, .on = LAB_VERBS)
{
	struct ft_node *node = start_with_short_timeout();
	struct xfer *send[30];

	lab_netem("loss 5%");
	ft_barrier_idle();
	for (size_t i = 0; i < FT_COUNT(send); i++)
		send[i] = SEND(node, .len = 1000 + i, .form = INJECT);
	if (ft_is(0))
		ft_close(node);
	ft_barrier_idle();
	for (size_t i = 0; ft_is(1) && i < FT_COUNT(send); i++)
		RECEIVED(RECV(node, .len = 1000 + i), send[i]);
	FT_EQ(ft_output_count("gave up"), 0);
	lab_restore();
}

/* The sender has closed and reused its buffer: the receiver must not take that for the message. */
LAB_TEST(peer, withdraws_its_buffer, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send = TSEND(node, .len = LARGE), *recv;

	UNEXPECTED(node, 1, 1);
	ft_barrier_idle();
	if (ft_is(0)) {
		ft_close(node);
		memset(send->vec.block, 0, send->vec.block_len);
	}
	ft_barrier_idle();
	if (ft_is(0))
		return;
	recv = TRECV(node, .len = LARGE, .directed = true);
	FT_TRUE(ft_wait(&recv->op));
	ft_vec_verify(&recv->vec, 0, 0);
}

/* Checks the bytes that have landed, and blanks them. The pattern is never blank. */
static size_t take_landed(uint8_t *window, const uint8_t *expected, size_t len)
{
	size_t taken = 0;

	for (size_t i = 0; i < len; i++) {
		uint8_t byte = window[i];

		if (byte == FT_BLANK)
			continue;
		if (byte != expected[i])
			ft_fail("byte %zu was %#x for a moment, not %#x", i, byte, expected[i]);
		window[i] = FT_BLANK;
		taken++;
	}
	return taken;
}

/* A lost packet puts the rest of its segment at the wrong offset, which a region must not show. */
LAB_TEST(link, lossy_write_lands_once, .on = FT_UD)
{
	struct ft_node *node = ft_start(NULL);
	uint8_t *window = xfer_window(node, LARGE), *source = ft_pattern(LARGE, 1);
	atomic_bool *over = ft_shared();
	struct ft_op op = { 0 };
	size_t taken = 0;

	for (size_t i = 0; i < LARGE; i++)
		source[i] ^= source[i] == FT_BLANK;
	MOVE(node, 0, lab_map(SMALL), SMALL);
	lab_netem("loss 5%");
	if (ft_is(0)) {
		FT_POST(fi_write(node->ep, source, LARGE, NULL, node->peer[1], 0, KEY, &op));
		ft_done(&op);
		*over = true;
		return;
	}
	while (!*over) {
		ft_progress();
		taken += take_landed(window, source, LARGE);
	}
	FT_EQ(taken, LARGE);
	FT_TRUE(ft_event(node, "ud_repair"));
}
