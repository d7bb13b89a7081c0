/* SPDX-License-Identifier: BSD-2-Clause */
/* The target clears a flag in each block as soon as it is set, as a program that polls them would.
 */
#include "harness/watch.h"

enum { BLOCK = 4096, SET = 0x5a, CLEARED = 0 };

struct board {
	atomic_size_t landed;
	atomic_bool disturbed, written;
};

static size_t clear_flags(volatile uint8_t *window, size_t len)
{
	size_t cleared = 0;

	for (size_t at = 0; at < len; at += BLOCK) {
		if (window[at] == SET) {
			window[at] = CLEARED;
			cleared++;
		}
	}
	return cleared;
}

void ft_write_watched(struct ft_node *node, size_t len, void (*midway)(void))
{
	uint8_t *window = xfer_window(node, len), *source = ft_pattern(len, 1);
	struct board *board = ft_shared();
	struct xfer *send, *recv = XFER(node, XFER_RECV, .len = len);
	bool posted = false;
	struct ft_op write = { 0 };

	for (size_t at = 0; at < len; at += BLOCK)
		source[at] = ft_is(0) ? SET : CLEARED;
	if (ft_is(0))
		FT_POST(fi_write(node->ep, source, len, NULL, node->peer[1], 0, KEY, &write));
	send = SEND(node, .len = len);
	for (bool last = false; !last; ft_progress()) {
		last = board->written;
		if (ft_is(0) && write.done)
			board->written = true;
		if (ft_is(1))
			board->landed += clear_flags(window, len);
		if (midway && board->landed >= len / BLOCK / 4) {
			midway();
			midway = NULL;
			board->disturbed = true;
		}
		/* Only now, so that the bytes on their way at that moment are the write's. */
		if (board->disturbed && !posted)
			posted = xfer_post(recv);
	}
	FT_TRUE(posted);
	if (ft_is(0))
		ft_done(&write);
	DELIVERED(send, recv);
	ft_barrier();
	FT_EQ(board->landed, (len + BLOCK - 1) / BLOCK);
	FT_TRUE(ft_is(0) || !memcmp(window, source, len));
}
