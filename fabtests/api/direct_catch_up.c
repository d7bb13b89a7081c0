/* SPDX-License-Identifier: BSD-2-Clause */
/* RMA that cannot go directly, to a target that polls rarely. */
#include "api/direct_common.h"

/*
 * The target sleeps between its polls, and each has to serve far more than one quota. The initiator
 * must get the processor during those polls, so the fewest of several rounds count.
 */
FT_TEST(direct, rare_polls_serve_what_has_come, .on = FT_SHM | FT_TCP)
{
	enum { LEN = 4 << 20, QUOTA = 64 << 10, ENOUGH = LEN / QUOTA / 8 };
	struct ft_node *node;

	setenv("FI_ZRNDV_SINGLE_COPY", "none", true);
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	node = ft_start(NULL);
	ft_fill(xfer_window(node, LEN), LEN, 1);
	USABLE(node);
	for (int reads = 0; reads < 2; reads++) {
		unsigned int fewest = UINT32_MAX;

		for (int round = 0; round < 20 && fewest > ENOUGH; round++) {
			struct xfer *xfer = XFER(node, reads ? XFER_READ : XFER_WRITE, .len = LEN,
						 .key = KEY, .seed = 1);

			board->entered = board->done = 0;
			ft_barrier_idle();
			xfer_post(xfer);
			if (ft_is(0)) {
				ft_done(&xfer->op);
				board->done = true;
			}
			while (ft_is(1) && !board->done) {
				ft_sleep(0.005);
				fi_cq_read(node->cq, NULL, 0);
				board->entered++;
			}
			ft_barrier_idle();
			fewest = board->entered < fewest ? board->entered : fewest;
			if (reads)
				READ_AS(xfer, 1);
			else
				DONE(xfer);
			ft_barrier_idle();
		}
		FT_CHECK(fewest <= ENOUGH, "it took %u polls", fewest);
	}
	ft_expect_path(node, "copy");
}
