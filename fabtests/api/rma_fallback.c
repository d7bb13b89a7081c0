/* SPDX-License-Identifier: BSD-2-Clause */
/* Single copies that fail half-way through a write, which must store no byte twice. */
#include <stdlib.h>

#include "api/mock_knem.h"
#include "harness/hook.h"
#include "harness/xfer.h"

/* The first single copy stops early. The target takes and clears what came; the rest is refused. */
enum { LANDED = 20000, FILLER = 0x5a };

static unsigned int cma_calls;

static ssize_t copy_part(pid_t pid, struct iovec local, struct iovec remote, bool writes)
{
	static char zeros[LANDED];

	if (cma_calls++) {
		errno = EFAULT;
		return -1;
	}
	FT_TRUE(local.iov_len > LANDED && remote.iov_len > LANDED);
	remote.iov_len = LANDED;
	if (writes)
		return process_vm_writev(pid, &(struct iovec){ zeros, LANDED }, 1, &remote, 1, 0);
	memset(local.iov_base, 0, LANDED);
	return LANDED;
}

static ssize_t partial_read(pid_t pid, const struct iovec *local, unsigned long local_count,
			    const struct iovec *remote, unsigned long remote_count,
			    unsigned long flags)
{
	return copy_part(pid, *local, *remote, false);
}

static ssize_t partial_write(pid_t pid, const struct iovec *local, unsigned long local_count,
			     const struct iovec *remote, unsigned long remote_count,
			     unsigned long flags)
{
	return copy_part(pid, *local, *remote, true);
}

static void copy_after_half_a_move(const char *mover, const char *call, void *replacement)
{
	uint8_t *source = memset(ft_alloc(LARGE), FILLER, LARGE), *window;
	size_t cleared = 0, written = 0;
	struct ft_op op = { 0 };
	struct ft_node *node;

	setenv("FI_ZRNDV_RNDV", mover, true);
	setenv("FI_ZRNDV_SINGLE_COPY", "cma", true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "", true);
	node = ft_start(NULL);
	window = xfer_window(node, LARGE);
	DELIVERED(SEND(node, .len = SMALL), RECV(node, .len = SMALL));
	ft_barrier();
	FT_TRUE(ft_hook(call, replacement));
	ft_barrier_idle();
	if (ft_is(0)) {
		FT_POST(fi_write(node->ep, source, LARGE, NULL, node->peer[1], 0, KEY, &op));
		ft_done(&op);
	}
	ft_barrier();
	for (size_t i = 0; ft_is(1) && i < LARGE; i++) {
		cleared += !window[i];
		written += window[i] == FILLER;
	}
	if (ft_is(1)) {
		FT_EQ(cleared, LANDED);
		FT_EQ(written, LARGE - LANDED);
	}
	ft_expect_path(node, "copy");
}

FT_TEST(rma, copy_skips_what_a_failed_get_stored, .on = FT_SHM)
{
	copy_after_half_a_move("get", "process_vm_readv", partial_read);
}

FT_TEST(rma, copy_skips_what_a_failed_put_stored, .on = FT_SHM)
{
	copy_after_half_a_move("put", "process_vm_writev", partial_write);
}

/* Frames could store some bytes for a second time, so the write fails. A read goes on by copy. */
static void write_fails_half_way(const char *mover)
{
	struct ft_node *node;
	char *window;

	setenv("FI_ZRNDV_RNDV", mover, true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "", true);
	use_failing_knem();
	node = ft_start(NULL);
	window = xfer_window(node, LARGE);
	/* The write brings a grant, where one is wanted. */
	DELIVERED(SEND(node, .len = SMALL), RECV(node, .len = SMALL));
	DELIVERED(SEND(node, .from = 1, .len = SMALL), RECV(node, .from = 1, .len = SMALL));
	DONE(WRITE(node, .len = SMALL, .key = KEY));
	FAILED(WRITE(node, .len = LARGE, .key = KEY), FI_EIO);
	ft_barrier();
	if (ft_is(1)) {
		ft_verify_blank(window + LARGE / 2, LARGE / 2);
		ft_fill(window, LARGE, 1);
	}
	ft_barrier();
	READ_AS(READ(node, .len = LARGE, .key = KEY), 1);
	ft_expect_path(node, "copy");
	if (ft_is(0))
		FT_EQ(ft_event(node, "direct_failed") > 0, !strcmp(mover, "auto"));
}

FT_TEST(rma, write_fails_with_a_half_done_get, .on = FT_SHM)
{
	write_fails_half_way("get");
}

FT_TEST(rma, write_fails_with_a_half_done_put, .on = FT_SHM)
{
	write_fails_half_way("put");
}

FT_TEST(rma, write_fails_with_a_half_done_direct_move, .on = FT_SHM)
{
	write_fails_half_way("auto");
}
