/* SPDX-License-Identifier: BSD-2-Clause */
/* Closing a region or an endpoint that a peer reaches directly. */
#include "api/direct_common.h"
#include "api/mock_knem.h"
#include "harness/hook.h"

/* The initiator does not poll between the close and its next write, so it hears nothing of it. */
FT_TEST(direct, key_is_used_again, .on = DIRECT_ON)
{
	struct ft_node *node = START(0);
	char *buf[] = { ft_alloc(MEDIUM), ft_alloc(MEDIUM) };
	struct fid_mr *mr;

	for (uint64_t round = 0; round < 6; round++) {
		FT_OK(fi_mr_reg(node->domain, buf[round % 2], MEDIUM, REMOTE_ACCESS, 0, KEY, 0, &mr,
				NULL));
		ft_barrier_idle();
		for (int i = 0; i < 3; i++)
			DONE(WRITE(node, .len = MEDIUM, .key = KEY, .seed = round + 1));
		ft_barrier();
		ft_barrier_idle();
		FT_OK(fi_close(&mr->fid));
		if (ft_is(1)) {
			ft_verify(buf[round % 2], MEDIUM, round + 1);
			ft_verify_blank(buf[!(round % 2)], MEDIUM);
			memset(buf[round % 2], FT_BLANK, MEDIUM);
		}
	}
	ft_barrier_idle();
	FAILED(WRITE(node, .len = MEDIUM, .key = KEY), FI_EKEYREJECTED);
	FT_TRUE(ft_is(1) || direct_ops(node));
}

FT_TEST(direct, knem_key_is_used_again, .on = FT_SHM)
{
	with_mock_knem(direct_key_is_used_again);
}

static bool die_in_move;

/* Holds up a move of MEDIUM bytes until the target has been closing for a while. */
static void linger(const struct iovec *local)
{
	if (local->iov_len != MEDIUM)
		return;
	board->entered = true;
	while (!board->closing)
		ft_relax();
	ft_sleep(0.02);
	FT_CHECK(!board->closed, "the close did not wait");
	if (die_in_move)
		ft_kill(0);
}

static ssize_t slow_write(pid_t pid, const struct iovec *local, unsigned long local_count,
			  const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	linger(local);
	return process_vm_writev(pid, local, local_count, remote, remote_count, how);
}

static ssize_t slow_read(pid_t pid, const struct iovec *local, unsigned long local_count,
			 const struct iovec *remote, unsigned long remote_count, unsigned long how)
{
	linger(local);
	return process_vm_readv(pid, local, local_count, remote, remote_count, how);
}

static void close_during(enum xfer_kind kind, bool endpoint)
{
	struct ft_node *node = (need_cma(), START(0));
	char *buf = ft_pattern(MEDIUM, 1);
	struct fid_mr *mr, *other;

	FT_OK(fi_mr_reg(node->domain, buf, MEDIUM, REMOTE_ACCESS, 0, KEY, 0, &mr, NULL));
	FT_OK(fi_mr_reg(node->domain, buf, MEDIUM, REMOTE_ACCESS, 0, OTHER_KEY, 0, &other, NULL));
	FT_TRUE(ft_hook("process_vm_writev", slow_write) && ft_hook("process_vm_readv", slow_read));
	ft_barrier_idle();
	if (ft_is(0) && kind == XFER_READ)
		READ_AS(READ(node, .len = MEDIUM, .key = KEY), 1);
	else if (ft_is(0))
		DONE(WRITE(node, .len = MEDIUM, .key = KEY, .seed = 2));
	expect_direct(node, 1);
	while (!board->entered)
		ft_relax();
	/* A claim on one key holds up no other. */
	FT_OK(fi_close(&other->fid));
	if (ft_is(1)) {
		board->closing = true;
		FT_OK(fi_close(endpoint ? &node->ep->fid : &mr->fid));
		board->closed = true;
		node->ep = endpoint ? NULL : node->ep;
		ft_verify(buf, MEDIUM, kind == XFER_READ || die_in_move ? 1 : 2);
		memset(buf, FT_BLANK, MEDIUM);
	}
	ft_barrier_idle();
	FAILED(WRITE(node, .len = MEDIUM - 1, .key = KEY),
	       endpoint ? FI_ESHUTDOWN : FI_EKEYREJECTED);
	ft_barrier_idle();
	if (ft_is(1))
		ft_verify_blank(buf, MEDIUM);
	if (ft_is(0) || endpoint)
		FT_OK(fi_close(&mr->fid));
}

FT_TEST(direct, close_waits_out_a_write, .on = FT_SHM)
{
	close_during(XFER_WRITE, false);
}

FT_TEST(direct, close_waits_out_a_read, .on = FT_SHM)
{
	close_during(XFER_READ, false);
}

FT_TEST(direct, endpoint_waits_out_a_write, .on = FT_SHM)
{
	close_during(XFER_WRITE, true);
}

FT_TEST(direct, killed_initiator_holds_up_no_close, .on = FT_SHM)
{
	die_in_move = true;
	close_during(XFER_WRITE, false);
}

/*
 * A closing endpoint drops frames while it lingers for its own messages. A read must not pass a
 * write that was dropped, and succeed with the bytes from before it.
 */
FT_TEST(direct, ends_before_a_closing_target_drops_frames, .on = FT_SHM)
{
	enum { MESSAGES = 1000, LEN = 1000 };
	struct ft_node *node = START(FI_ORDER_RAW);
	char *bytes = ft_pattern(INJECT_SIZE, 1), *got = ft_alloc(MEDIUM);
	struct ft_op read = { 0 };

	window(node, MEDIUM);
	ft_barrier_idle();
	if (ft_is(1)) {
		for (int i = 0; i < MESSAGES; i++)
			FT_POST(fi_inject(node->ep, bytes, INJECT_SIZE, node->peer[0]));
		board->closing = true;
		FT_OK(fi_close(&node->ep->fid));
		node->ep = NULL;
		return;
	}
	while (!board->closing)
		ft_relax();
	FT_POST(fi_inject_writedata(node->ep, bytes, LEN, 0, node->peer[1], 0, KEY));
	ft_sleep(0.02);
	FT_POST(fi_read(node->ep, got, MEDIUM, NULL, node->peer[1], 0, KEY, &read));
	ft_failed(&read, FI_ESHUTDOWN);
	expect_direct(node, 0);
}
